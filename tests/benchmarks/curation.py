"""Selecting from a dataset as large as any that is public, and from a tenth of it."""

import json
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import motiondeck
from benchmarks import varied
from benchmarks.figure import Figure, Target
from benchmarks.timing import seconds
from support.settings import BINARY

MOST_MEMORY = Target("most", 1024)
QUERIES = 21


@dataclass
class Run:
    seconds: float
    peak_mib: float
    kept: set[str]


def dataset() -> Path:
    """Another process makes the clips, so that their memory does not count as this one's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(varied.folder).result()


def run_select(deck: Path, scratch: Path, *steps: str) -> Run:
    report = scratch / "report.json"
    options = [f"--store={scratch}/store", f"--out={scratch}/out.yaml", "--force", "--json"]
    with report.open("wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen([BINARY, "select", deck, *steps, *options], stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        taken = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"select {' '.join(steps)} failed"
    return Run(taken, usage.ru_maxrss / 1024, set(json.loads(report.read_text())["clips"]))


def features_and_unique(deck: Path) -> tuple[Run, Run]:
    """The first run has an empty store, and the second finds the features there."""
    with tempfile.TemporaryDirectory() as scratch:
        features = run_select(deck, Path(scratch), "--like", "000000", "--count", "1")
        assert list(Path(scratch, "store").glob("derived-*.data"))
        return features, run_select(deck, Path(scratch), "--unique")


def recovery(deck: Path, kept: set[str]) -> Iterator[Figure]:
    with motiondeck.open(deck, device="cpu") as opened:
        names = set(opened.names)
    copies = {name for name in names if "_copy_" in name}
    distinct = names - copies
    none = Target("most", 0)
    yield Figure(f"Planted copies kept, of {len(copies):,}", len(copies & kept), "", target=none)
    work = f"Distinct clips and other takes dropped, of {len(distinct):,}"
    yield Figure(work, len(distinct - kept), "", target=none)


def select() -> Iterator[Figure]:
    folder = dataset()
    decks = [folder / f"{size}.deck" for size in varied.SIZES]
    tenth, full = map(features_and_unique, decks)
    steps = [("Features, once", 300), ("`select --unique`, after that", 60)]
    for (work, limit), few, many in zip(steps, tenth, full, strict=True):
        yield Figure(work, many.seconds, target=Target("most", limit))
        baselines = {"for a tenth of the clips": few.seconds}
        yield Figure("The same", many.seconds, "s", baselines, Target("within", 15))
        yield Figure("Its peak of memory", many.peak_mib, "MiB", target=MOST_MEMORY)
    yield from recovery(decks[-1], full[-1].kept)


def queries() -> Iterator[Figure]:
    folder = dataset()
    source = folder / f"{varied.SIZES[-1]}.deck"
    with motiondeck.open(source, labels=folder / "labels.csv", device="cpu") as deck:

        def label_filter() -> None:
            found = deck.table("clip", where=f"category={varied.CATEGORIES[1]}")["clip"]
            assert len(found) == len(range(1, len(deck), len(varied.CATEGORIES)))

        deck.similar(0)
        label_filter()
        clips = np.random.default_rng(0).integers(len(deck), size=QUERIES).tolist()
        similar = statistics.median(seconds(deck.similar, clip, 10) for clip in clips)
        yield Figure("`deck.similar`, on an open deck", similar, target=Target("most", 0.1))
        filtering = statistics.median(seconds(label_filter) for _ in range(QUERIES))
        yield Figure("A label filter, likewise", filtering, target=Target("most", 0.2))
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    yield Figure("That process's peak of memory", peak, "MiB", target=MOST_MEMORY)
