"""A step of an adaptive sampler on a large dataset beside a small one, and its checkpoint.

Clips are seven bins long and one page each, so loading is not what is measured.
"""

import json
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import motiondeck
from benchmarks.figure import Figure, Target
from benchmarks.timing import seconds
from support.datasets import DEMO_CLIPS, DEMO_ROBOT

FEW, MANY = 10_000, 142_000
NUM_ENVS, DT, STEPS = 4096, 0.02, 2000


def open_deck(folder: Path, clips: int) -> motiondeck.Deck:
    rows = (DEMO_CLIPS / "walk.csv").read_text().splitlines()[:8]
    (folder / "clip.csv").write_text("\n".join(rows))
    random = np.random.default_rng(0)
    names = (
        f"session_{n // 400:04}/motion_{random.integers(1 << 32):08x}_{n}" for n in range(clips)
    )
    manifest = folder / f"{clips}.yaml"
    entries = "".join(f"- {{file: clip.csv, name: {name}}}\n" for name in names)
    manifest.write_text(f"version: 1\nmotions:\n{entries}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That it assumed the CSV's orders.
        return motiondeck.open(
            manifest, robot=DEMO_ROBOT, fps=1, device="cpu", budget="64MiB", store=folder / "store"
        )


def seconds_a_step(sampler: motiondeck.Sampler, clips: int) -> float:
    random = np.random.default_rng(0)
    # Every bin is tried, which makes the state as large as it gets.
    for ids in np.resize(np.arange(clips), (-(-clips // NUM_ENVS), NUM_ENVS)):
        sampler.reset(clips=ids, starts=0)
        sampler.report(None, random.uniform(5, 7, NUM_ENVS), random.random(NUM_ENVS) < 0.3)

    envs, times, taken = np.arange(NUM_ENVS), sampler.reset()[1], []
    for _ in range(STEPS):
        times += DT
        failed = random.random(NUM_ENVS) < 0.005
        done = failed | (times >= sampler.durations)
        start = time.perf_counter()
        sampler.report(envs, times, failed)
        times[done] = sampler.reset(done)[1]
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def step() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        with open_deck(Path(folder), FEW) as deck:
            baselines = {f"on {FEW:,}": seconds_a_step(deck.sampler(NUM_ENVS, "adaptive"), FEW)}
        with open_deck(Path(folder), MANY) as deck:
            sampler = deck.sampler(NUM_ENVS, "adaptive")
            work, taken = f"`report` and `reset` on {MANY:,} clips", seconds_a_step(sampler, MANY)
            yield Figure(work, taken, "s", baselines, Target("within", 3))
            state = sampler.state_dict()
            yield Figure("The state, as JSON", len(json.dumps(state)) / 1e6, "MB")
            yield Figure("Saving it", seconds(sampler.state_dict))
            yield Figure("Loading it", seconds(sampler.load_state_dict, state))
