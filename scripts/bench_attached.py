"""Measure attached mode on the CPU against the project's targets, and print its rates.

The clips are one real G1 clip many times over, each copy with an id and pages of its own. It needs
the motiondeck package, and exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

MOST_MEMORY = MOST_TIME = 1.1
MOST_SECONDS_TO_RELEASE = 1
PROCESSES = 8
QUERIES = ENVIRONMENTS = 4096
ROUNDS = 301
# The mean of a dataset of 142,000 clips and 52 million frames.
FRAMES = 366
CLIP_BYTES = 32 << 10
FPS = 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("binary", type=Path, help="a release build of motiondeck")
parser.add_argument("data", type=Path, help="the folder of real clips and robots")
parser.add_argument("--megabytes", type=float, default=200, help="of clips that each process pins")
parser.add_argument("--index", type=int, default=142_000, help="clips to connect to; 0 skips it")
parser.add_argument("--drawn", type=int, default=40_000, help="clips to reset onto; 0 skips it")
arguments = parser.parse_args()

# These are read on import.
os.environ |= {"MOTIONDECK_BIN": str(arguments.binary), "RAYON_NUM_THREADS": "1"}
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import motiondeck  # noqa: E402
from support.attached import PIN_AND_READ_ALL, Client, cache_bytes, proportional_bytes  # noqa: E402
from support.process import Server  # noqa: E402

OPTIONS = {
    "robot": arguments.data.resolve() / "robots/g1_29dof/g1_29dof_rev_1_0.xml",
    "fps": FPS,
    "source_quat": "xyzw",
    "source_joint_order": "mjcf",
}


def manifest(folder: Path, clips: int, frames: int) -> Path:
    real = max((arguments.data / "dataset_g1_29dof_csv").glob("*.csv"), key=os.path.getsize)
    (folder / f"{frames}.csv").write_text("".join(real.read_text().splitlines(True)[:frames]))
    motions = [{"file": f"{frames}.csv", "name": f"clip_{number:06}"} for number in range(clips)]
    path = folder / f"{clips}x{frames}.yaml"
    path.write_text(json.dumps({"version": 1, "motions": motions}))
    return path


def serve(source: Path, socket: Path, budget: int) -> Server:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    return Server(source, *flags, "--socket", socket, "--budget", budget, store=source.parent)


def seconds(work: Callable[..., object], *given: object, **options: object) -> float:
    start = time.perf_counter()
    work(*given, **options)
    return time.perf_counter() - start


def verdict(met: bool, claim: str) -> bool:
    print("ok    " if met else "MISSED", claim, flush=True)
    return met


def note(claim: str) -> None:
    print("      ", claim, flush=True)


def bench_memory(server: Server, socket: Path) -> list[bool]:
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(socket)) for _ in range(PROCESSES)]
        pids = [server.process.pid, *(client.pid for client in clients)]

        def totals(pinning: list[Client]) -> tuple[int, int]:
            for client in pinning:
                client.run(PIN_AND_READ_ALL)
            return cache_bytes(*pids), sum(map(proportional_bytes, pids))

        for client in clients:
            client.run("")
        idle, one, all_of_them = totals([]), totals(clients[:1]), totals(clients[1:])
        held = server.cache()["held_bytes"]

        clients[0].run("import ctypes, time; ctypes.CDLL(None)._Fork() or time.sleep(999)")
        start = time.perf_counter()
        clients[0].kill()
        while len(server.stats()["holders"]) == PROCESSES and time.perf_counter() < start + 10:
            pass
        release = time.perf_counter() - start

    met = []
    for which, what in enumerate(["the cache's memory", "all their memory, beyond idle"]):
        first, last = one[which] - idle[which], all_of_them[which] - idle[which]
        claim = (
            f"{PROCESSES} processes that pin {held / 1e6:.0f} MB take {last / first:.3f} times the "
            f"PSS of one in {what}: {last / 1e6:.0f} MB against {first / 1e6:.0f}"
        )
        met.append(verdict(first > 0.9 * held and last <= MOST_MEMORY * first, claim))
    claim = f"a killed client whose child lives on holds nothing after {1000 * release:.0f} ms"
    return [*met, verdict(release < MOST_SECONDS_TO_RELEASE, claim)]


def bench_sampling(decks: dict[str, motiondeck.Deck]) -> bool:
    """The two take turns, each on new queries, so that both meet the same noise."""
    random, pins = np.random.default_rng(0), {mode: deck.pin() for mode, deck in decks.items()}
    took: dict[str, list[float]] = {mode: [] for mode in decks}
    out = pins["embedded"].sample(np.zeros(QUERIES, int), np.zeros(QUERIES))
    for turn in range(ROUNDS):
        for mode in sorted(decks, reverse=bool(turn % 2)):
            clips = random.integers(len(decks[mode]), size=QUERIES)
            times = random.uniform(0, (FRAMES - 1) / FPS, QUERIES)
            took[mode].append(seconds(pins[mode].sample, clips, times, out=out))
    for pin in pins.values():
        pin.release()
    attached, embedded = (1000 * statistics.median(took[mode]) for mode in ("attached", "embedded"))
    claim = (
        f"{QUERIES} queries on one thread take {attached:.3f} ms attached and {embedded:.3f} ms "
        f"embedded: {attached / embedded:.3f} times"
    )
    return verdict(attached <= MOST_TIME * embedded, claim)


def print_rates(mode: str, deck: motiondeck.Deck) -> None:
    def cold_pin() -> float:
        deck.trim()
        return seconds(lambda: deck.pin().release())

    cold = statistics.median(cold_pin() for _ in range(5))
    warm = statistics.median(seconds(lambda: deck.pin([0]).release()) for _ in range(ROUNDS))
    note(
        f"{mode}: a cold pin loads {len(deck) / cold:,.0f} clips/s "
        f"({len(deck) * CLIP_BYTES / cold / 1e6:,.0f} MB/s); pinning and releasing a cached clip "
        f"takes {1e6 * warm:.0f} us"
    )


def print_resets(mode: str, deck: motiondeck.Deck, batch: int = 64) -> None:
    random = np.random.default_rng(0)
    with deck.sampler(num_envs=ENVIRONMENTS) as sampler:
        sampler.reset()
        batches = [random.choice(ENVIRONMENTS, batch, replace=False) for _ in range(2000)]
        before = deck.stats()["caches"][0]["misses"]
        took = sum(seconds(sampler.reset, envs) for envs in batches)
        loaded = deck.stats()["caches"][0]["misses"] - before
    note(
        f"{mode}: back-to-back resets of {batch} of {ENVIRONMENTS} environments take "
        f"{1e6 * took / len(batches):.0f} us each: {batch * len(batches) / took:,.0f} "
        f"environments/s, {loaded / (batch * len(batches)):.0%} of them on a clip that had to load"
    )


def open_both(stack: ExitStack, source: Path, budget: int) -> dict[str, motiondeck.Deck]:
    embedded = motiondeck.open(source, **OPTIONS, store=source.parent, device="cpu", budget=budget)
    attached = motiondeck.connect(source.with_suffix(".sock"))
    return {"attached": stack.enter_context(attached), "embedded": stack.enter_context(embedded)}


def print_connecting(folder: Path, clips: int) -> None:
    """Only the index crosses the socket, so the clips can be short."""
    source = manifest(folder, clips, frames=4)
    socket = source.with_suffix(".sock")
    with serve(source, socket, 1 << 20), ExitStack() as stack:
        took = seconds(lambda: stack.enter_context(motiondeck.connect(socket)))
        note(f"connecting to {clips:,} clips takes {1000 * took:.0f} ms")


def print_turnover(folder: Path, clips: int) -> None:
    """The budget has room for the environments and their look-ahead, and no more."""
    source, budget = manifest(folder, clips, FRAMES), 2 * ENVIRONMENTS * CLIP_BYTES + (1 << 20)
    with serve(source, source.with_suffix(".sock"), budget), ExitStack() as stack:
        for mode, deck in open_both(stack, source, budget).items():
            print_resets(mode, deck)


def main() -> int:
    clips = int(arguments.megabytes * 1e6 / CLIP_BYTES) + 1
    with tempfile.TemporaryDirectory() as scratch:
        source, budget = manifest(Path(scratch), clips, FRAMES), 1 << 30
        socket = source.with_suffix(".sock")
        with serve(source, socket, budget) as server, ExitStack() as stack:
            assert server.clip(0)["bytes"] == CLIP_BYTES
            met, decks = bench_memory(server, socket), open_both(stack, source, budget)
            met.append(bench_sampling(decks))
            for mode, deck in decks.items():
                print_rates(mode, deck)
        if arguments.index:
            print_connecting(Path(scratch), arguments.index)
        if arguments.drawn:
            print_turnover(Path(scratch), arguments.drawn)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
