"""An adaptive sampler with many clips or environments beside one with few, and its checkpoint.

Clips are seven bins long and one page each, so loading is not what is measured.
"""

import json
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import motiondeck
from benchmarks.figure import Figure, Target
from benchmarks.timing import race, seconds
from support.datasets import DEMO_CLIPS, DEMO_ROBOT

FEW, MANY = 10_000, 142_000
NUM_ENVS, DT, STEPS = 4096, 0.02, 2000
FEW_ENVS, MANY_ENVS, RESET_ENVS = 1024, 102_400, 8


def open_deck(
    folder: Path, clips: int, device: str = "cpu", budget: str = "64MiB"
) -> motiondeck.Deck:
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
            manifest, robot=DEMO_ROBOT, fps=1, device=device, budget=budget, store=folder / "store"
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
            yield Figure("`stats`", seconds(sampler.stats))
            state = sampler.state_dict()
            yield Figure("The state, as JSON", len(json.dumps(state)) / 1e6, "MB")
            yield Figure("Saving it", seconds(sampler.state_dict))
            yield Figure("Loading it", seconds(sampler.load_state_dict, state))


def reset_among_many(
    device: str,
    ids: str,
    convert: Callable[[np.ndarray], Any],
    wait: Callable[[], object] = lambda: None,
) -> Figure:
    """`convert` makes the ids that a reset is given. `wait` lets a GPU finish."""
    random = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_deck(Path(folder), FEW, device, "512MiB") as deck,
    ):
        deck.pin().release()
        few, many = (deck.sampler(count, "adaptive") for count in (FEW_ENVS, MANY_ENVS))
        for sampler in (few, many):
            sampler.reset(convert(np.arange(sampler.num_envs)))
            # From their first use on, each reset also updates these arrays.
            assert len(sampler.clips) == len(sampler.durations) == sampler.num_envs

        def draw() -> list[Any]:
            counts = FEW_ENVS, MANY_ENVS
            return [convert(random.choice(count, RESET_ENVS, replace=False)) for count in counts]

        contenders = {
            "few": lambda envs, _: few.reset(envs),
            "many": lambda _, envs: many.reset(envs),
        }
        taken = race(contenders, draw, turns=31, calls=50, wait=wait)
    work = f"`reset` of {RESET_ENVS} among {MANY_ENVS:,} environments, {ids}"
    return Figure(
        work, taken["many"], "s", {f"among {FEW_ENVS:,}": taken["few"]}, Target("within", 1.5)
    )


def reset() -> Iterator[Figure]:
    yield reset_among_many("cpu", "on the CPU", np.asarray)
