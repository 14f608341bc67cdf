"""Loading from the full dataset, whose `.deck` is in the page cache: cold pins, and the sampler."""

import itertools
import mmap
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import motiondeck
from benchmarks.figure import Figure, Target
from benchmarks.scale import full_deck
from benchmarks.timing import seconds

CLIPS = ENVIRONMENTS = 4096
ROUNDS = 21
STEPS_A_SECOND, RESETS_A_SECOND = 50, 2000
# Long enough to fill the budget, so that every load evicts.
WARM_UP_SECONDS = 5
SECONDS = 20


def in_page_cache() -> Path:
    path, buffer = full_deck(), bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return path


def huge_pages(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def cold_pin() -> Iterator[Figure]:
    """An empty cache takes new memory and a full one reuses its own, and so does the baseline."""
    path, random, budget = in_page_cache(), np.random.default_rng(0), 160 << 20
    with motiondeck.open(path, device="cpu", budget=budget) as deck, path.open("rb") as file:
        # Where the clips lie, give or take the index.
        edges = np.append(0, deck.num_frames.cumsum())
        edges = edges * path.stat().st_size // edges[-1]

        def seconds_to_read(ids: NDArray[np.int64], memory: mmap.mmap) -> float:
            ends = np.append(0, np.diff(edges)[ids].cumsum()).tolist()
            parts = [[memoryview(memory)[start:end]] for start, end in itertools.pairwise(ends)]
            reads = map(os.preadv, itertools.repeat(file.fileno()), parts, edges[ids].tolist())
            return seconds(sum, reads)

        for cache, is_empty in [("an empty cache", True), ("a full one", False)]:
            pins, reads = [], []
            for _ in range(ROUNDS):
                if is_empty:
                    deck.trim()
                    memory = huge_pages(budget)
                # Clips for each side, so that neither finds the other's in the processor's cache.
                ours, theirs = np.sort(random.choice(len(deck), (2, CLIPS), replace=False))
                start = time.perf_counter()
                with deck.pin(ours):
                    pins.append(time.perf_counter() - start)
                reads.append(seconds_to_read(theirs, memory))
            work = f"Pinning {CLIPS:,} cold clips into {cache}"
            baselines = {"reading": statistics.median(reads)}
            yield Figure(work, statistics.median(pins), "s", baselines, Target("within", 2))


def sampler() -> Iterator[Figure]:
    """Seconds with resets alternate with seconds that have none, and so load nothing."""
    random, threads = np.random.default_rng(0), os.environ["MOTIONDECK_THREADS"]
    deck = motiondeck.open(in_page_cache(), device="cpu", budget="512MiB")
    sampler = deck.sampler(ENVIRONMENTS)
    times = sampler.reset()[1]

    def one_second(resets: int) -> list[float]:
        taken = []
        for _ in range(STEPS_A_SECOND):
            next_step = time.perf_counter() + 1 / STEPS_A_SECOND
            if resets:
                done = random.choice(ENVIRONMENTS, resets // STEPS_A_SECOND, replace=False)
                times[done] = sampler.reset(done)[1]
            # Straight after the reset, which has just set the loader going.
            taken.append(seconds(sampler.sample, times))
            times[:] = (times + 1 / STEPS_A_SECOND) % sampler.durations
            while time.perf_counter() < next_step:
                pass  # A simulator would keep this core busy.
        return taken

    for _ in range(WARM_UP_SECONDS):
        one_second(RESETS_A_SECOND)
    stalls, evictions = sampler.stats()["stalls"], deck.stats()["caches"][0]["evictions"]
    loading, quiet = zip(
        *((one_second(RESETS_A_SECOND), one_second(0)) for _ in range(SECONDS)), strict=True
    )
    evictions = deck.stats()["caches"][0]["evictions"] - evictions
    assert evictions > 0.8 * RESETS_A_SECOND * SECONDS, "most resets should have loaded a clip"

    name = {"1": "one thread", "2": "two threads"}[threads]
    stalls = sampler.stats()["stalls"] - stalls
    yield Figure(f"The sampler's stalls, {name}", stalls, "", target=Target("most", 0))
    baselines = {"not loading": float(np.percentile(quiet, 99))}
    slowest = float(np.percentile(loading, 99))
    yield Figure("Its `sample`, 99th percentile", slowest, "s", baselines, Target("within", 1.5))
