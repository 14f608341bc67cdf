"""Evaluating as many clips as PHC does: whether memory stays flat, and what a step costs."""

import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Target
from benchmarks.gpu import NUM_ENVS, on_device, query_of
from benchmarks.sampling import g1_deck, need_gpu
from support import standin
from support.settings import STANDIN

CLIPS, ENVS, DT = 11_000, 1024, 1 / clips.G1_FPS
# The stand-in checks every access of a kernel, so it runs only the start of each batch.
STANDIN_STEPS = 10
# The positions of these clips alone are 1,400 MB.
FLAT = Target("most", 5)


def sweep(
    device: str,
    put: Callable[[Any], Any],
    taken: Callable[[dict[str, int]], int],
    most_steps: int | None = None,
) -> tuple[float, float]:
    """Scores robots that stand still. `taken` is given the cache's stats after each batch.

    Gives the MB by which `taken` grew after the first batch, and the seconds for a row's step.
    """
    with motiondeck.open(clips.g1_deck_file(CLIPS), device=device, budget="128MiB") as deck:
        evaluator = deck.evaluator("phc", DT)
        robots = put(np.repeat(deck.read(0)["body_pos"][:1], ENVS, 0))
        readings, seconds = [], 0.0
        for ids, pin in deck.batches(max_clips=ENVS, longest_first=True):
            rows = np.resize(ids, ENVS)
            active = np.arange(ENVS) < len(ids)
            start = time.perf_counter()
            for step in range(most_steps or deck.num_frames[ids].max()):
                evaluator.record(pin, rows, step * DT, robots, active=active)
            evaluator.summary()
            seconds += time.perf_counter() - start
            readings.append(taken(deck.stats()["caches"][0]))
        steps = evaluator.table()["steps"]
        expected = np.minimum(deck.num_frames, most_steps or np.inf) - 1
    assert len(readings) > 10 and np.array_equal(steps, expected)
    return (max(readings) - readings[0]) / 1e6, seconds / steps.sum()


def memory() -> Iterator[Figure]:
    def on_host(cache: dict[str, int]) -> int:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return 4096 * pages - cache["resident_bytes"]

    grown, seconds = sweep("cpu", np.asarray, on_host)
    work = f"Evaluating {CLIPS:,} clips: growth of host memory beside the cache"
    yield Figure(work, grown, "MB", target=FLAT)
    yield Figure("Its step of 4,096 environments, one thread", 4096 * seconds)

    assert STANDIN.exists(), f"there is no {STANDIN}; build the package motiondeck-standin"
    with standin.Gpu() as gpu:

        def on_gpu(cache: dict[str, int]) -> int:
            gpu.catch_up()
            return int(gpu.counts().device_bytes) - cache["allocated_bytes"]

        grown, _ = sweep(gpu.name, gpu.array, on_gpu, STANDIN_STEPS)
    work = f"Growth of device memory, by the stand-in's count over {STANDIN_STEPS} steps of each"
    yield Figure(work, grown, "MB", target=Target("most", 0))


def gpu_step() -> Iterator[Figure]:
    with g1_deck(need_gpu()) as deck, deck.pin() as pin:
        ids, times = query_of(deck, NUM_ENVS)()
        robots = pin.sample(ids, times, fields=["body_pos", "body_rot"])

        def seconds(protocol: str) -> float:
            evaluator = deck.evaluator(protocol, DT)
            steps = itertools.cycle(range(20))
            return on_device(lambda: evaluator.record(pin, ids, next(steps) * DT, **robots), tuple)

        for protocol in ("phc", "sonic"):
            yield Figure(
                f"An evaluator's step, 4,096 environments, `{protocol}`", seconds(protocol)
            )
