"""Cold pins over loopback, from a server and from a `.deck` that is read by range.

Loopback has no latency to speak of, so these are the limits that motiondeck and the two servers
set, not a network.
"""

import http.client
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure
from benchmarks.timing import seconds
from support.process import Server
from support.seaweed import Seaweed

CLIPS, SCATTERED = 4000, 200
ROUNDS = 5


def median_seconds(job: Callable[[], object], before: Callable[[], object] = tuple) -> float:
    taken = []
    for _ in range(ROUNDS):
        before()
        taken.append(seconds(job))
    return statistics.median(taken)


def download(url: str, into: bytearray) -> None:
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}")
        assert connection.getresponse().readinto(into) == len(into), "the download is short"


def pin(deck: motiondeck.Deck, ids: Any) -> None:
    deck.pin(ids).release()


def cold_pins() -> Iterator[Figure]:
    path = clips.g1_deck_file(CLIPS)
    size = path.stat().st_size
    scattered = np.random.default_rng(0).choice(CLIPS, SCATTERED, replace=False)
    with (
        tempfile.TemporaryDirectory() as storage,
        Seaweed(Path(storage)) as seaweed,
        Server(path) as server,
    ):
        in_bucket = seaweed.put("clips.deck", path.read_bytes())
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(seaweed.environment())
        whole = partial(download, seaweed.signed("GET", "clips.deck"), bytearray(size))
        baselines = {"downloading": median_seconds(whole)}

        for name, source in [("a file", path), ("a server", server.url), ("a bucket", in_bucket)]:
            with motiondeck.open(source, device="cpu", budget=2 * size) as deck:
                taken = median_seconds(partial(pin, deck, None), before=deck.trim)
                work = f"{CLIPS:,} clips ({size / 1e6:.0f} MB) from {name}"
                yield Figure(work, taken, baselines=baselines)
                taken = median_seconds(partial(pin, deck, scattered), before=deck.trim)
                yield Figure(f"{SCATTERED} of them at random", taken)
