"""Time cold pins over loopback, from a server and from a `.deck` that is read by range.

Each stands beside a plain download of the same `.deck` from the same S3 server. Loopback has no
latency to speak of, so these are the limits that motiondeck and the two servers set, not a network.
It needs the `motiondeck` package, the binary (MOTIONDECK_BIN) and SeaweedFS's `weed`.
"""

import argparse
import http.client
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

import motiondeck

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import datasets
from support.process import Server, run
from support.seaweed import Seaweed

ROUNDS = 5
# About 20 KiB each, as a G1 clip of eight seconds is.
FRAMES = 270
SCATTERED_SHARE = 20


def make_deck(folder: Path, clips: int) -> Path:
    source = datasets.generated(folder / "clips", [FRAMES])
    (folder / "clips.yaml").write_text(
        "version: 1\nmotions:\n"
        + "".join(f"- {{file: clips/clip0000.csv, name: c{clip:06}}}\n" for clip in range(clips))
    )
    out = folder / "clips.deck"
    done = run("export", folder / "clips.yaml", *source.options, "--format", "deck", "--out", out)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return out


def median_seconds(job: Callable[[], Any], before: Callable[[], Any] = lambda: None) -> float:
    seconds = []
    for _ in range(ROUNDS):
        before()
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def download(url: str, into: bytearray) -> None:
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}")
        if connection.getresponse().readinto(into) != len(into):
            sys.exit("error: the download is short")


def pin(deck: motiondeck.Deck, clips: Any) -> None:
    deck.pin(clips).release()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=10_000)
    count = parser.parse_args().clips
    scattered = np.random.default_rng(0).choice(count, count // SCATTERED_SHARE, replace=False)

    with tempfile.TemporaryDirectory() as scratch:
        path = make_deck(Path(scratch), count)
        size = path.stat().st_size
        print(f"{count} clips, {size / 1e6:.0f} MB; the median of {ROUNDS} rounds")
        print(f"{'':44}{'ms':>9}{'clips/s':>10}{'MB/s':>8}")

        def report(label: str, seconds: float, clips: int = 0) -> None:
            rates = f"{clips / seconds:10.0f}{size * clips / count / seconds / 1e6:8.0f}"
            print(f"{label:44}{seconds * 1e3:9.1f}{rates if clips else ''}")

        (storage := Path(scratch) / "s3").mkdir()
        with Seaweed(storage) as seaweed, Server(path) as server:
            in_bucket = seaweed.put("clips.deck", path.read_bytes())
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            os.environ.update(seaweed.environment())
            whole = partial(download, seaweed.signed("GET", "clips.deck"), bytearray(size))
            report("plain download from the bucket", median_seconds(whole), count)

            sources = {"local file": str(path), "server": server.url, "bucket": in_bucket}
            for label, source in sources.items():
                open_deck = partial(motiondeck.open, source, device="cpu", budget=2 * size)
                report(f"{label}: open", median_seconds(open_deck))
                with open_deck() as deck:
                    for what, clips in [("every clip", range(count)), ("random clips", scattered)]:
                        seconds = median_seconds(partial(pin, deck, clips), before=deck.trim)
                        report(f"{label}: cold pin of {what}", seconds, len(clips))


if __name__ == "__main__":
    main()
