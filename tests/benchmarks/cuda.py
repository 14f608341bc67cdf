"""What can be said of the CUDA kernels with no GPU: ptxas's report, and the stand-in's counts."""

from collections.abc import Iterator

import numpy as np

import motiondeck
import ptx
from benchmarks.figure import Figure, Target
from support import standin
from support.settings import STANDIN

QUERIES, CALLS = 4096, 3
NONE = Target("most", 0)
SECTOR_BYTES = 32
# Unaligned runs of floats move a quarter more than they write. Strided vectors move three times.
COALESCED = Target("most", 1.5)


def kernels() -> Iterator[Figure]:
    files = [source.with_suffix(".ptx") for source in ptx.SOURCES]
    usages = [it for file in files for sm in ptx.ARCHITECTURES for it in ptx.assemble(file, sm)]
    work = f"Local memory and spills, the most of {len(ptx.ARCHITECTURES)} architectures"
    yield Figure(work, max(it.local_bytes for it in usages), "bytes", target=NONE)
    yield Figure("Registers a thread, likewise", max(it.registers for it in usages), "")


def calls() -> Iterator[Figure]:
    assert STANDIN.exists(), f"there is no {STANDIN}; build the package motiondeck-standin"
    random = np.random.default_rng(0)
    with standin.Gpu() as gpu, motiondeck.open(device=gpu.name) as deck, deck.pin() as pin:
        stream = gpu.stream()
        ids = gpu.array(random.integers(len(deck), size=QUERIES), stream)
        times = gpu.array(random.random(QUERIES, np.float32), stream)
        out = pin.sample(ids, times, stream=stream)
        gpu.catch_up()
        with gpu.counting() as work:
            for _ in range(CALLS):
                pin.sample(ids, times, stream=stream, out=out)
            gpu.catch_up()
    assert work.launches >= CALLS, "the stand-in saw too few launches"
    yield Figure("Launches a call", work.launches / CALLS, "", target=Target("most", 1))
    others = (work.syncs + work.allocations + work.copies) / CALLS
    yield Figure("Syncs, allocations and copies a call, with `out=`", others, "", target=NONE)
    moved = SECTOR_BYTES * work.stored_sectors / work.stored_bytes
    yield Figure("Bytes that stores move, for each that they write", moved, "", target=COALESCED)
