"""`motiondeck info` into an empty store, beside `joblib.load`, which only reads the same files."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np

from benchmarks import clips
from benchmarks.figure import Figure, Target
from benchmarks.timing import seconds
from support.settings import BINARY, real_data

FILES, LARGE_FILE_BYTES = 5000, 2e9
ROUNDS = 3
POLL_SECONDS = 0.005


def run_import(source: Path, count: int, watch_memory: bool) -> tuple[float, float]:
    """Gives the seconds and the peak of anonymous MiB."""
    store, report = source.with_name("store"), source.with_name("report.json")
    options = clips.flags({"robot": real_data(clips.ASAP_G1), "store": store})
    peaks: list[float] = []
    log = source.with_name("log")
    with report.open("wb") as out, log.open("wb") as errors:
        start = time.perf_counter()
        command = [str(BINARY), "info", str(source), *options, "--strict", "--json"]
        process = subprocess.Popen(command, stdout=out, stderr=errors)
        watcher = threading.Thread(target=lambda: peaks.extend(anonymous_mib(process.pid)))
        if watch_memory:
            watcher.start()
        status = process.wait()
        taken = time.perf_counter() - start
    if watch_memory:
        watcher.join()
    assert status == 0, log.read_text()
    assert len(json.loads(report.read_text())["clips"]) == count
    shutil.rmtree(store)
    return taken, max(peaks) if watch_memory else 0


def anonymous_mib(pid: int) -> Iterator[float]:
    """Samples a process until it ends."""
    while True:
        try:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        except OSError:
            return
        if found is None:
            return
        yield int(found[1]) / 1024
        time.sleep(POLL_SECONDS)


def load_all(paths: list[Path]) -> None:
    for path in paths:
        joblib.load(path)


def many_files(folder: Path) -> Figure:
    folder.mkdir()
    paths = [folder / f"{number:06}.pkl" for number in range(FILES)]
    for path, clip in zip(paths, clips.asap_clips(), strict=False):
        joblib.dump({path.stem: clip}, path)
    os.sync()
    rounds = [
        (run_import(folder, FILES, watch_memory=False)[0], seconds(load_all, paths))
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(min, zip(*rounds, strict=True))
    baselines = {"`joblib.load`": theirs}
    return Figure(f"{FILES:,} files of one clip", ours, "s", baselines, Target("faster", 1))


def one_file(path: Path, compress: int) -> Iterator[Figure]:
    contents, total = {}, 0
    for number, clip in enumerate(clips.asap_clips()):
        contents[f"{number:06}"] = clip
        total += sum(value.nbytes for value in clip.values() if isinstance(value, np.ndarray))
        if total >= LARGE_FILE_BYTES:
            break
    joblib.dump(contents, path, compress=compress)
    os.sync()
    taken, peak = run_import(path, len(contents), watch_memory=True)
    work = "The same with zlib" if compress else f"One 2 GB file of {len(contents):,} clips"
    yield Figure(work, taken, baselines={"`joblib.load`": seconds(joblib.load, path)})
    yield Figure("Its peak of anonymous memory", peak, "MiB", target=Target("most", 512))


def files() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield many_files(Path(scratch, "folder"))
        for compress in (0, 3):
            yield from one_file(Path(scratch, "dataset.pkl"), compress)
