"""Datasets of any size, made of the real clips. Each is written once and kept for the next run."""

import itertools
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from support.settings import BINARY, real_data

Clip = dict[str, Any]

G1 = "robots/g1_29dof/g1_29dof_rev_1_0.xml"
ASAP_G1 = "robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml"
SMPL = "robots/smpl/smpl_humanoid.xml"
# The largest public dataset for the G1, at 50 fps.
FULL_CLIPS, FULL_FRAMES, G1_FPS = 142_220, 52_000_000, 50
MEAN_SECONDS = FULL_FRAMES / FULL_CLIPS / G1_FPS
REAL_FPS = 30


def folder() -> Path:
    """Where generated data is kept."""
    return Path(os.environ["BENCH_DATA"])


def kept(name: str, write: Callable[[Path], object]) -> Path:
    """A file or folder that `write` makes, unless an earlier run has. It is whole or absent."""
    path, draft = folder() / name, folder() / f"draft-{name}"
    if not path.exists():
        print(f"generating {path}", file=sys.stderr)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft / name)
        (draft / name).rename(path)
        draft.rmdir()
    return path


def lengths(count: int, fps: float) -> NDArray[np.int64]:
    """Frames by clip: log-normal, so most last a few seconds and a few over a minute."""
    ends = np.random.default_rng(0).lognormal(sigma=0.7, size=count).cumsum()
    ends *= count * MEAN_SECONDS * fps / ends[-1]
    return np.asarray(np.diff(np.rint(ends), prepend=0), np.int64)


def back_and_forth(places: NDArray[Any], frames: int) -> Any:
    """Folds places into a clip, which plays backwards on reaching its end."""
    last = frames - 1
    return np.abs((places + last) % (2 * last) - last)


def g1_clips(count: int) -> Iterator[Clip]:
    """Parts of the real clips, each with its own start, speed, heading, place and reach."""
    files = sorted(real_data("dataset_g1_29dof_csv").glob("*.csv"))
    real = [np.loadtxt(file, np.float32, delimiter=",") for file in files]
    for rows in real:
        flips = np.sign((rows[1:, 3:7] * rows[:-1, 3:7]).sum(1, keepdims=True))
        rows[1:, 3:7] *= flips.cumprod(0)
    random = np.random.default_rng(0)
    for rows, frames in zip(itertools.cycle(real), lengths(count, G1_FPS).tolist()):
        start, speed, yaw, x, y, reach = random.uniform(
            [0, 0.8, -np.pi, -2, -2, 0.9], [len(rows), 1.2, np.pi, 2, 2, 1]
        ).tolist()
        places = back_and_forth(start + np.arange(frames) * speed * REAL_FPS / G1_FPS, len(rows))
        early = np.minimum(places.astype(int), len(rows) - 2)
        part = rows[early]
        part += (rows[early + 1] - part) * (places - early).astype(np.float32)[:, None]
        c, s = np.cos(yaw), np.sin(yaw)
        root_pos = part[:, :3] @ [[c, s, 0], [-s, c, 0], [0, 0, 1]] + [x, y, 0]
        c, s = np.cos(yaw / 2), np.sin(yaw / 2)
        root_rot = part[:, 3:7] @ [[c, s, 0, 0], [-s, c, 0, 0], [0, 0, c, -s], [0, 0, s, c]]
        root_rot /= np.linalg.norm(root_rot, axis=1, keepdims=True)
        yield {
            "root_pos": root_pos.astype(np.float32),
            "root_rot": root_rot.astype(np.float32),
            "dof_pos": part[:, 7:] * reach,
            "fps": G1_FPS,
        }


def smpl_clips(count: int) -> Iterator[Clip]:
    """Parts of PHC's clips, each with its own start and place."""
    real, random = read_all("phc_smpl_pkl"), np.random.default_rng(0)
    for clip, frames in zip(itertools.cycle(real), lengths(count, REAL_FPS).tolist()):
        root = np.asarray(clip["root_trans_offset"])
        part = back_and_forth(random.integers(len(root)) + np.arange(frames), len(root))
        arrays = {name: clip[name][part] for name in ("pose_quat_global", "pose_aa")}
        arrays["root_trans_offset"] = root[part] + [*random.uniform(-2, 2, 2), 0]
        yield {name: it.astype(np.float32) for name, it in arrays.items()} | {"fps": REAL_FPS}


def asap_clips() -> Iterator[Clip]:
    """ASAP's clips over and over, each with its own place and reach."""
    random = np.random.default_rng(0)
    for clip in itertools.cycle(read_all("dataset_g1_23dof_asap")):
        pose, reach = clip["pose_aa"].copy(), random.uniform(0.9, 1)
        pose[:, 1:] *= reach
        root = clip["root_trans_offset"] + np.append(random.uniform(-2, 2, 2), 0).astype(np.float32)
        yield clip | {"root_trans_offset": root, "pose_aa": pose, "dof": clip["dof"] * reach}


def read_all(name: str) -> list[Clip]:
    files = sorted(real_data(name).glob("*.pkl"))
    return [clip for file in files for clip in joblib.load(file).values()]


def g1_folder(count: int) -> Path:
    """A GMR file for each clip, 400 to a folder."""

    def write(path: Path) -> None:
        for number, clip in enumerate(g1_clips(count)):
            session = path / f"session_{number // 400:03}"
            if number % 400 == 0:
                session.mkdir(parents=True)
            (session / f"walk_{number:06}__A{number % 500:03}.pkl").write_bytes(pickle.dumps(clip))

    return kept(f"g1-{count}", write)


def g1_deck_file(count: int) -> Path:
    """The same clips, exported."""

    def export(path: Path) -> None:
        options = flags(g1_options() | {"format": "deck", "out": path})
        command = [str(BINARY), "export", str(g1_folder(count)), *options]
        subprocess.run(command, check=True, stdout=sys.stderr)

    return kept(f"g1-{count}.deck", export)


def joblib_file(name: str, clips: Iterator[Clip], count: int) -> Path:
    """One file of many clips, as PHC keeps them."""
    keys = (f"{number:06}" for number in range(count))
    return kept(
        f"{name}-{count}.pkl", lambda path: joblib.dump(dict(zip(keys, clips, strict=False)), path)
    )


def g1_options() -> dict[str, Any]:
    """The keywords of `motiondeck.open` for a generated folder."""
    orders = {"source_quat": "xyzw", "source_joint_order": "mjcf"}
    return {"robot": real_data(G1), "store": folder() / "store"} | orders


def flags(options: dict[str, Any]) -> list[str]:
    """The same options for the command line."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
