"""What a frame costs in each drop-in class, in the default layout and in `bodies`."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.request import urlopen

import numpy as np
from numpy.typing import NDArray

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Target
from motiondeck.compat import phc, sonic
from support.phc import phc_config
from support.settings import golden, real_data

SMPL_CLIPS = 400


def encoded_bytes(deck: motiondeck.Deck) -> NDArray[np.int64]:
    """Each clip's size before it is rounded up to whole pages."""
    with deck.serve(0, no_auth=True) as server:
        urls = (f"{server.url}/v1/clips/{clip}/data" for clip in range(len(deck)))
        return np.array([len(urlopen(url).read()) for url in urls])


def a_frame(deck: motiondeck.Deck) -> float:
    return float(encoded_bytes(deck).sum() / deck.num_frames.sum())


def robot(layout: str | None) -> float:
    extended = json.loads(golden("phc_robot/extend_config.json").read_text())
    config = phc_config(real_data("dataset_g1_23dof_asap"), real_data(clips.ASAP_G1), extended)
    return a_frame(phc.MotionLibReal(config, layout=layout)._deck)


def smpl(layout: str | None) -> float:
    source = clips.joblib_file("smpl", clips.smpl_clips(SMPL_CLIPS), SMPL_CLIPS)
    deck = motiondeck.open(source, robot=real_data(clips.SMPL), device="cpu")
    return a_frame(phc.MotionLibSMPL(phc_config(source), deck=deck, layout=layout)._deck)


def sonic_library(layout: str | None, is_paired: bool) -> Any:
    folder = golden("sonic")
    config = json.loads((folder / "config.json").read_text())
    config["asset"]["assetRoot"] = str(folder)
    config["motion_file"] = str(folder / "robot")
    config["smpl_motion_file"] = str(folder / "smpl") if is_paired else None
    return sonic.MotionLibRobot(config, 1, "cpu", layout=layout)


def sonic_robot(layout: str | None) -> float:
    return a_frame(sonic_library(layout, is_paired=False)._deck)


def sonic_pair(layout: str | None) -> float:
    plain = sonic_library(layout, is_paired=False)._deck
    paired = sonic_library(layout, is_paired=True)._deck
    ids = paired.ids([file.stem for file in golden("sonic/smpl").iterdir()])
    added = encoded_bytes(paired) - encoded_bytes(plain)
    return float(added[ids].sum() / paired.num_frames[ids].sum())


def sizes() -> Iterator[Figure]:
    rows: list[tuple[str, Callable[[str | None], float], int | None]] = [
        ("PHC's SMPL", smpl, 640),
        ("PHC's G1, with 23 dofs and 3 extended bodies", robot, 450),
        ("SONIC's G1", sonic_robot, None),
        ("SONIC's paired SMPL, beside that", sonic_pair, 300),
    ]
    for work, measure, most in rows:
        target = Target("most", most) if most else None
        yield Figure(work, measure(None), "bytes", {"in `bodies`": measure("bodies")}, target)
