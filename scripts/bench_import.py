"""Measure `motiondeck info` on generated datasets against the project's targets for import.

Both are made of the real ASAP clips: one huge joblib file, plain and compressed, and a folder of
many small ones. It exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np

MOST_ANONYMOUS_MIB = 512
ROUNDS = 3
POLL_SECONDS = 0.005

Clip = dict[str, Any]


@dataclass
class Importer:
    binary: Path
    robot: Path
    scratch: Path

    def run(self, source: Path, clips: int, watch_memory: bool) -> tuple[float, float]:
        """Imports into an empty store, and gives the seconds and the peak of anonymous MiB."""
        store, report = self.scratch / "store", self.scratch / "report.json"
        options: list[str | Path] = ["--robot", self.robot, "--store", store, "--strict", "--json"]
        peaks = [0.0]
        with report.open("wb") as out:
            start = time.perf_counter()
            process = subprocess.Popen([self.binary, "info", source, *options], stdout=out)
            watcher = threading.Thread(target=lambda: peaks.extend(anonymous_mib(process.pid)))
            if watch_memory:
                watcher.start()
            status = process.wait()
            seconds = time.perf_counter() - start
        if watch_memory:
            watcher.join()
        if status != 0 or len(json.loads(report.read_text())["clips"]) != clips:
            sys.exit(f"error: {source.name} did not import as {clips} clips")
        shutil.rmtree(store)
        return seconds, max(peaks)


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


def distinct_clips(folder: Path) -> Iterator[tuple[str, Clip]]:
    """The real clips over and over, each copy moved aside so that no two are equal."""
    real = [clip for path in sorted(folder.iterdir()) for clip in joblib.load(path).values()]
    for number, clip in enumerate(itertools.cycle(real)):
        root = clip["root_trans_offset"]
        moved = root + np.array([number / 1000, 0, 0], root.dtype)
        yield f"clip_{number:06}", clip | {"root_trans_offset": moved}


def seconds_to_load(paths: list[Path]) -> float:
    start = time.perf_counter()
    for path in paths:
        joblib.load(path)
    return time.perf_counter() - start


def verdict(met: bool, claim: str) -> bool:
    print("ok    " if met else "MISSED", claim, flush=True)
    return met


def bench_folder(importer: Importer, real: Path, count: int) -> bool:
    folder = importer.scratch / "folder"
    folder.mkdir()
    for name, clip in itertools.islice(distinct_clips(real), count):
        joblib.dump({name: clip}, folder / f"{name}.pkl")
    os.sync()
    paths = sorted(folder.iterdir())
    rounds = [
        (importer.run(folder, count, watch_memory=False)[0], seconds_to_load(paths))
        for _ in range(ROUNDS)
    ]
    shutil.rmtree(folder)
    ours, theirs = (1000 * min(seconds) / count for seconds in zip(*rounds, strict=True))
    claim = f"{count} files import in {ours:.3f} ms a clip; joblib.load reads in {theirs:.3f}"
    return verdict(ours < theirs, claim)


def bench_file(importer: Importer, real: Path, size: float, compress: int) -> bool:
    clips, total = {}, 0
    for name, clip in distinct_clips(real):
        clips[name] = clip
        total += sum(value.nbytes for value in clip.values() if isinstance(value, np.ndarray))
        if total >= size:
            break
    path = importer.scratch / "dataset.pkl"
    joblib.dump(clips, path, compress=compress)
    os.sync()
    seconds, peak = importer.run(path, len(clips), watch_memory=True)
    claim = (
        f"one {'zlib' if compress else 'plain'} file of {len(clips)} clips ({total / 1e9:.2f} GB) "
        f"imports in {peak:.0f} MiB (under {MOST_ANONYMOUS_MIB}) and {seconds:.1f} s; "
        f"joblib.load reads in {seconds_to_load([path]):.1f} s"
    )
    path.unlink()
    return verdict(0 < peak < MOST_ANONYMOUS_MIB, claim)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of motiondeck")
    parser.add_argument("data", type=Path, help="the folder of real clips and robots")
    parser.add_argument("--clips", type=int, default=5000, help="files in the folder; 0 skips it")
    parser.add_argument("--gigabytes", type=float, default=2, help="of the one file; 0 skips it")
    arguments = parser.parse_args()
    real = arguments.data / "dataset_g1_23dof_asap"
    robot = arguments.data / "robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml"

    met = []
    with tempfile.TemporaryDirectory() as scratch:
        importer = Importer(arguments.binary.resolve(), robot, Path(scratch))
        if arguments.clips:
            met.append(bench_folder(importer, real, arguments.clips))
        if size := arguments.gigabytes * 1e9:
            met += [bench_file(importer, real, size, compress) for compress in (0, 3)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
