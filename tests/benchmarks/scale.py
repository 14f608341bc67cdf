"""A server on a dataset as large as any that is public: its restarts and its memory."""

import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Target
from benchmarks.timing import seconds
from support.process import Server

RESTARTS = 5


def full_deck() -> Path:
    return clips.g1_deck_file(clips.FULL_CLIPS)


def imported_folder() -> Path:
    folder = clips.g1_folder(clips.FULL_CLIPS)
    with motiondeck.open(folder, **clips.g1_options(), device="cpu") as deck:
        assert (len(deck), deck.num_frames.sum()) == (clips.FULL_CLIPS, clips.FULL_FRAMES)
    return folder


def serve(source: Path) -> Server:
    options = clips.g1_options()
    store = options.pop("store")
    flags = clips.flags(options) if source.is_dir() else []
    return Server(source, *flags, "--budget=6GB", store=store)


def seconds_to_serve(source: Path) -> float:
    """From starting the process to holding its first sample."""
    start = time.perf_counter()
    with serve(source) as server:
        server.sample([clips.FULL_CLIPS - 1], [0.5])
        return time.perf_counter() - start


def restart() -> Iterator[Figure]:
    folder, deck = imported_folder(), full_deck()
    find = ["find", "-H", folder, "-type", "f", "-printf", "%s %T@\n"]
    rounds = [
        (
            seconds_to_serve(deck),
            seconds_to_serve(folder),
            seconds(subprocess.run, find, check=True, stdout=subprocess.DEVNULL),
        )
        for _ in range(RESTARTS)
    ]
    from_deck, from_folder, finding = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("Restart from a `.deck`", from_deck, target=Target("most", 2))
    baselines = {"`find`": finding}
    yield Figure("Restart from a folder", from_folder, "s", baselines, Target("beyond", 2))


def memory() -> Iterator[Figure]:
    for name, source in [("a `.deck`", full_deck()), ("a folder", imported_folder())]:
        with serve(source) as server:
            server.lease(range(clips.FULL_CLIPS))
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            cache = server.cache()
        assert cache["held_clips"] == clips.FULL_CLIPS
        if source.is_file():
            each = cache["allocated_bytes"] / clips.FULL_FRAMES
            yield Figure("A frame, with every clip held", each, "bytes", target=Target("most", 96))
        # Only the pages in use are taken off, since the rest of a slab may not be in memory.
        beside = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) - cache["resident_bytes"]
        work = f"Host memory beside that cache, from {name}"
        yield Figure(work, beside / 1e6, "MB", target=Target("most", 150))
