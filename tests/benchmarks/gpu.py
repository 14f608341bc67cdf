"""Where the time goes on a real GPU: in the kernel, on the host, in a reset and in opening."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import motiondeck
from benchmarks import clips
from benchmarks.bookkeeping import reset_among_many
from benchmarks.figure import Figure
from benchmarks.sampling import CLIPS, QUERIES, g1_deck, need_gpu, smpl_deck
from benchmarks.timing import Call, race

NUM_ENVS, RESET_ENVS, RESETS = 4096, 32, 1000
TURNS, LAUNCHES = 15, 20
# Long enough for the host to queue a turn's launches behind it, so that no gap is timed.
SPIN_CYCLES = 20_000_000


def query_of(deck: motiondeck.Deck, queries: int) -> Callable[[], tuple[Tensor, Tensor]]:
    durations = torch.tensor(deck.durations, dtype=torch.float32, device=deck.device)

    def draw() -> tuple[Tensor, Tensor]:
        ids = torch.randint(len(deck), (queries,), device=deck.device)
        return ids, torch.rand(queries, device=deck.device) * durations[ids]

    return draw


def on_device(call: Call, draw: Callable[[], tuple[Tensor, ...]]) -> float:
    """The median over the turns of a launch's mean time, by CUDA events."""
    taken = []
    for _ in range(TURNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        queries = [draw() for _ in range(LAUNCHES)]
        torch.cuda._sleep(SPIN_CYCLES)
        start.record()
        for query in queries:
            call(*query)
        end.record()
        end.synchronize()
        taken.append(start.elapsed_time(end) / 1000 / LAUNCHES)
    return float(statistics.median(taken))


def kernel_time(work: str, deck: motiondeck.Deck, queries: int) -> Figure:
    draw = query_of(deck, queries)
    with deck.pin() as pin:
        out = pin.sample(*draw())
        source = torch.cat([values.flatten() for values in out.values()])
        copying = on_device(partial(torch.empty_like(source).copy_, source), tuple)
        taken = on_device(partial(pin.sample, out=out), draw)
    return Figure(work, taken, baselines={"copying its output": copying})


def kernel() -> Iterator[Figure]:
    device = need_gpu()
    deck = g1_deck(device)
    for queries in (256, QUERIES, 32_768):
        yield kernel_time(f"The kernel, {queries:,} queries", deck, queries)
    source = clips.g1_folder(CLIPS)
    bodies = motiondeck.open(source, **clips.g1_options(), layout="bodies", device=device)
    yield kernel_time("The kernel, 4,096 queries, `bodies` layout", bodies, QUERIES)
    yield kernel_time("The kernel, 4,096 queries, SMPL", smpl_deck(device), QUERIES)


def host() -> Iterator[Figure]:
    """A turn is too short to fill the GPU's queue, so the host never waits in it."""
    deck = g1_deck(need_gpu())
    pin, draw = deck.pin(), query_of(deck, QUERIES)
    out = pin.sample(*draw())

    def settled() -> tuple[Tensor, Tensor]:
        query = draw()
        torch.cuda.synchronize()
        return query

    contenders: dict[str, Call] = {
        "Host time of `pin.sample`": pin.sample,
        "The same with `out=`": partial(pin.sample, out=out),
        "one torch operation": torch.add,
    }
    taken = race(contenders, settled, calls=50)
    baselines = {"one torch operation": taken.pop("one torch operation")}
    for work, value in taken.items():
        yield Figure(work, value, baselines=baselines)


def each_call(call: Call, draw: Callable[[], tuple[object, ...]]) -> list[float]:
    """Seconds from an idle GPU until the call's own work there has ended."""
    taken = []
    for _ in range(RESETS):
        arguments = draw()
        torch.cuda.synchronize()
        start = time.perf_counter()
        call(*arguments)
        torch.cuda.synchronize()
        taken.append(time.perf_counter() - start)
    return taken


def reset() -> Iterator[Figure]:
    device = need_gpu()
    envs = torch.arange(NUM_ENVS, device=device)

    def mask() -> tuple[Tensor]:
        return (torch.randperm(NUM_ENVS, device=device) < RESET_ENVS,)

    baselines = {"`nonzero`": statistics.median(each_call(torch.nonzero, mask))}
    for label, budget in [("that fit", "2GiB"), ("under eviction", "112MiB")]:
        source = clips.g1_folder(CLIPS)
        with motiondeck.open(source, **clips.g1_options(), device=device, budget=budget) as deck:
            if budget == "2GiB":
                deck.pin().release()
            sampler = deck.sampler(NUM_ENVS, weights="adaptive")
            _, times = sampler.reset(envs)
            assert sampler.clips.is_cuda and sampler.durations.is_cuda
            median, slow = np.percentile(each_call(sampler.reset, mask), [50, 99])
            evictions = deck.stats()["caches"][0]["evictions"]
            assert (evictions > 0) == (budget != "2GiB"), f"{evictions} evictions, {label}"
            work = f"`reset` of {RESET_ENVS} in {NUM_ENVS:,} environments, clips {label}"
            yield Figure(work, median, baselines=baselines)
            yield Figure("Its 99th percentile", slow)
            if evictions:
                continue
            failed = torch.zeros(NUM_ENVS, dtype=torch.bool, device=device)
            strided = torch.stack([times, times], 1)[:, 0]
            for work, column in [("`report`", times), ("`report` of a strided column", strided)]:
                taken = each_call(partial(sampler.report, envs, column, failed), tuple)
                yield Figure(work, statistics.median(taken))


def reset_scale() -> Iterator[Figure]:
    """With either kind of ids, `sampler.clips` and `sampler.durations` are on the GPU."""
    device = need_gpu()
    for ids, place in [("ids on the host", "cpu"), ("ids on the GPU", device)]:
        convert = partial(torch.tensor, device=place)
        yield reset_among_many(device, ids, convert, torch.cuda.synchronize)


def first_open() -> Iterator[Figure]:
    """The driver compiles the PTX once, and keeps the result under ~/.nv."""
    script = (
        "import time, motiondeck; start = time.perf_counter(); "
        f"deck = motiondeck.open(device={need_gpu()!r}); print(time.perf_counter() - start)"
    )

    def opening(**environment: str) -> float:
        command = [sys.executable, "-c", script]
        return float(subprocess.check_output(command, env=os.environ | environment))

    opening()
    baselines = {"with that cache": opening()}
    taken = opening(CUDA_CACHE_DISABLE="1")
    yield Figure("Opening the demo with no compiled kernel cached", taken, baselines=baselines)
