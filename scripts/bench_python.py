"""Time `pin.sample` from Python beside a PyTorch library that gathers and blends full tables.

The baseline works as PHC, ASAP and ProtoMotions do. The clips are real G1 ones, varied and repeated
to size. It exits with 1 if motiondeck is less than ten times faster.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
from torch import Tensor

import motiondeck

LEAST_SPEEDUP = 10
ROBOT = "robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml"
CLIPS = "dataset_g1_23dof_asap"
LERPED = ("body_pos", "body_vel", "body_ang_vel", "dof_pos", "dof_vel")
# Float32 times place a frame less exactly, and that slerp takes the midpoint of a small turn.
TOLERANCE = 2e-3

State = dict[str, Tensor]
Contenders = dict[str, Callable[[Tensor, Tensor], State]]


class Tables:
    """Every field of every frame, with the clips end to end."""

    def __init__(self, deck: motiondeck.Deck) -> None:
        self.frames = torch.tensor(deck.num_frames)
        self.starts = self.frames.cumsum(0) - self.frames
        self.lengths = torch.tensor(deck.durations, dtype=torch.float32)
        self.dt = torch.tensor(1 / deck.fps, dtype=torch.float32)
        clips = [deck.read(clip, fields=[*LERPED, "body_rot"]) for clip in range(len(deck))]
        self.tables = {
            name: torch.from_numpy(np.concatenate([clip[name] for clip in clips]))
            for name in clips[0]
        }

    def sample(self, clips: Tensor, times: Tensor) -> State:
        last, dt, starts = self.frames[clips] - 1, self.dt[clips], self.starts[clips]
        frame = ((times / self.lengths[clips]).clamp(0, 1) * last).long()
        share = ((times.clamp(min=0) - frame * dt) / dt).clamp(0, 1)
        early, late = starts + frame, starts + torch.minimum(frame + 1, last)
        state = {}
        for name, table in self.tables.items():
            ends = table.index_select(0, early), table.index_select(0, late)
            blend = slerp if name == "body_rot" else torch.lerp
            state[name] = blend(*ends, share.view(-1, *[1] * (table.ndim - 1)))
        for part in ("pos", "rot", "vel", "ang_vel"):
            state[f"root_{part}"] = state[f"body_{part}"][:, 0].clone()
        return state


def slerp(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    cosine = (first * second).sum(-1, keepdim=True)
    second = torch.where(cosine < 0, -second, second)
    cosine = cosine.abs()
    angle, sine = cosine.acos(), (1 - cosine * cosine).sqrt()
    turned = ((1 - share) * angle).sin() / sine * first + (share * angle).sin() / sine * second
    return torch.where(cosine >= 1, first, torch.where(sine < 1e-3, (first + second) / 2, turned))


def write_clips(data: Path, count: int, path: Path) -> None:
    """Each copy of a real clip is shifted and scaled, so that no two have the same bytes."""
    files = sorted((data / CLIPS).rglob("*.pkl"))
    real = [clip for file in files for clip in joblib.load(file).values()]
    random, clips = np.random.default_rng(0), {}
    for index in range(count):
        clip = real[index % len(real)]
        pose, shift = clip["pose_aa"].copy(), np.append(random.uniform(-2, 2, 2), 0)
        scale = np.float32(random.uniform(0.9, 1))
        pose[:, 1:] *= scale
        varied = {"root_trans_offset": clip["root_trans_offset"] + shift, "pose_aa": pose}
        kept = {"root_rot": clip["root_rot"].copy(), "fps": clip["fps"]}
        clips[f"{index:06}"] = {**varied, **kept, "dof": clip["dof"] * scale}
    joblib.dump(clips, path)


def check(ours: State, theirs: State) -> None:
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        other = theirs[name]
        if name.endswith("_rot"):
            other = other * (values * other).sum(-1, keepdim=True).sign()
        torch.testing.assert_close(values, other, atol=TOLERANCE, rtol=0)


def median_seconds(
    contenders: Contenders, batches: list[tuple[Tensor, Tensor]]
) -> dict[str, float]:
    """They take turns, so that a busy machine slows all alike. Every call has new queries."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for first in range(0, len(batches), 10):
        for name, sample in contenders.items():
            for batch in batches[first : first + 10]:
                start = time.perf_counter()
                sample(*batch)
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {CLIPS}")
    parser.add_argument("--clips", type=int, default=4000)
    parser.add_argument("--queries", type=int, default=4096)
    parser.add_argument("--calls", type=int, default=200)
    arguments = parser.parse_args()
    os.environ["MOTIONDECK_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.manual_seed(0)

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "clips.pkl")
        write_clips(arguments.data, arguments.clips, source)
        open_as = partial(motiondeck.open, source, robot=arguments.data / ROBOT, store=scratch)
        joints, bodies = open_as(device="cpu"), open_as(device="cpu", layout="bodies")
        tables, pin, bodies_pin = Tables(bodies), joints.pin(), bodies.pin()

    clips = torch.randint(len(joints), (arguments.calls, arguments.queries))
    batches = list(zip(clips, torch.rand(clips.shape) * tables.lengths[clips], strict=True))
    check(bodies_pin.sample(*batches[0]), tables.sample(*batches[0]))
    # Between frames the default layout follows the joints, where tables cut the corner.
    some, frames = clips[0], (torch.rand(arguments.queries) * tables.frames[clips[0]]).long()
    at_frames = tables.sample(some, frames * tables.dt[some])
    poses = ["body_pos", "body_rot", "dof_pos", "dof_vel"]
    check(pin.sample(some, frames=frames, fields=poses), {name: at_frames[name] for name in poses})

    contenders: Contenders = {
        "PyTorch tables": tables.sample,
        "pin.sample": pin.sample,
        "pin.sample, out=": partial(pin.sample, out=pin.sample(*batches[0])),
        'pin.sample, layout="bodies"': bodies_pin.sample,
    }
    seconds = median_seconds(contenders, batches)
    speedups = {name: seconds["PyTorch tables"] / taken for name, taken in seconds.items()}
    print(
        f"{arguments.queries} queries of {len(joints)} clips ({joints.num_frames.sum()} frames, "
        f"{len(joints.body_names)} bodies), ten fields, one thread, torch {torch.__version__}"
    )
    for name, taken in seconds.items():
        print(f"{name:28} {taken * 1e3:7.3f} ms {speedups[name]:6.1f}x")

    one = [(clips[:1], times[:1]) for clips, times in batches] * 10
    smallest: Contenders = {
        "new arrays": pin.sample,
        "out=": partial(pin.sample, out=pin.sample(*one[0])),
    }
    for name, taken in median_seconds(smallest, one).items():
        print(f"{'one query, ' + name:28} {taken * 1e6:7.1f} us")
    if speedups["pin.sample"] < LEAST_SPEEDUP:
        print(f"MISSED: pin.sample must be at least {LEAST_SPEEDUP} times faster", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
