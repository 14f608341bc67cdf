"""Times a sampler's step on a large dataset beside a small one, and weighs its state.

A step must not grow with the dataset, so this fails if the large one's takes over three times as
long. Clips are seven bins long and one page each, so loading is not what is measured.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

import motiondeck

ASSETS = Path(__file__).resolve().parents[1] / "assets"
NUM_ENVS, DT, STEPS = 4096, 0.02, 2000
MOST_GROWTH = 3


def open_deck(folder: Path, clips: int) -> motiondeck.Deck:
    rows = (ASSETS / "clips/walk.csv").read_text().splitlines()[:8]
    (folder / "clip.csv").write_text("\n".join(rows))
    random = np.random.default_rng(0)
    names = (
        f"session_{n // 400:04}/motion_{random.integers(1 << 32):08x}_{n}" for n in range(clips)
    )
    manifest = folder / f"{clips}.yaml"
    entries = "".join(f"- {{file: clip.csv, name: {name}}}\n" for name in names)
    manifest.write_text(f"version: 1\nmotions:\n{entries}")
    robot, store = ASSETS / "humanoid.xml", folder / "store"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That it assumed the CSV's orders.
        return motiondeck.open(
            manifest, robot=robot, fps=1, device="cpu", budget="64MiB", store=store
        )


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure(deck: motiondeck.Deck) -> dict[str, float]:
    sampler, random = deck.sampler(NUM_ENVS, "adaptive"), np.random.default_rng(0)
    # Every bin is tried, which makes the state as large as it gets.
    for clips in np.resize(np.arange(len(deck)), (-(-len(deck) // NUM_ENVS), NUM_ENVS)):
        sampler.reset(clips=clips, starts=0)
        sampler.report(None, random.uniform(5, 7, NUM_ENVS), random.random(NUM_ENVS) < 0.3)

    envs, times, reports, resets = np.arange(NUM_ENVS), sampler.reset()[1], [], []
    for _ in range(STEPS):
        times += DT
        failed = random.random(NUM_ENVS) < 0.005
        done = failed | (times >= sampler.durations)
        began = time.perf_counter()
        sampler.report(envs, times, failed)
        reported = time.perf_counter()
        times[done] = sampler.reset(done)[1]
        reports.append(reported - began)
        resets.append(time.perf_counter() - reported)
    state = sampler.state_dict()
    return {
        "report_ms": 1e3 * float(np.median(reports)),
        "reset_ms": 1e3 * float(np.median(resets)),
        "state_mb": len(json.dumps(state)) / 1e6,
        "save_s": seconds(sampler.state_dict),
        "load_s": seconds(lambda: sampler.load_state_dict(state)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=142_000)
    steps = []
    with tempfile.TemporaryDirectory() as folder:
        for clips in (10_000, parser.parse_args().clips):
            with open_deck(Path(folder), clips) as deck:
                found = measure(deck)
            print(f"{clips:>7} clips:", *(f"{name} {value:.3f}" for name, value in found.items()))
            steps.append(found["report_ms"] + found["reset_ms"])
    return int(steps[1] > MOST_GROWTH * steps[0])


if __name__ == "__main__":
    sys.exit(main())
