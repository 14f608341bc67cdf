"""Processes attached to a server's cache on the CPU, beside a deck of their own."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Target
from benchmarks.scale import full_deck
from benchmarks.timing import race, seconds
from support.attached import PIN_AND_READ_ALL, Client, cache_bytes, proportional_bytes
from support.process import Server

PROCESSES = 8
QUERIES = ENVIRONMENTS = 4096
RESETS_AT_ONCE = 64
NEARLY_THE_SAME = Target("within", 1.1)

Decks = dict[str, motiondeck.Deck]


@contextmanager
def serving(source: Path, budget: str) -> Iterator[tuple[Server, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        socket = Path(scratch, "deck.sock")
        with Server(source, "--socket", socket, "--budget", budget) as server:
            yield server, socket


@contextmanager
def both_ways(source: Path, socket: Path, budget: str) -> Iterator[Decks]:
    with (
        motiondeck.connect(socket) as attached,
        motiondeck.open(source, device="cpu", budget=budget) as embedded,
    ):
        yield {"attached": attached, "embedded": embedded}


def compared(work: str, taken: dict[str, float], target: Target | None = None) -> Figure:
    return Figure(work, taken.pop("attached"), baselines=taken, target=target)


def memory(server: Server, socket: Path) -> Iterator[Figure]:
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

    for which, what in enumerate(["The cache's PSS", "All their PSS, beyond idle,"]):
        first, last = one[which] - idle[which], all_of_them[which] - idle[which]
        assert first > 0.9 * held, "the first process should have read every page"
        work = f"{what} with {PROCESSES} processes on the same clips"
        yield Figure(work, last / 1e6, "MB", {"with one": first / 1e6}, NEARLY_THE_SAME)
    work = "Releasing the pins of a killed process whose child lives on"
    yield Figure(work, release, target=Target("most", 1))


def sampling(decks: Decks) -> Figure:
    random, durations = np.random.default_rng(0), decks["embedded"].durations

    def query() -> tuple[object, object]:
        ids = random.integers(len(durations), size=QUERIES)
        return ids, random.random(QUERIES) * durations[ids]

    with decks["attached"].pin() as attached, decks["embedded"].pin() as embedded:
        taken = race({"attached": attached.sample, "embedded": embedded.sample}, query, turns=31)
    return compared("4,096 queries", taken, NEARLY_THE_SAME)


def pinning(decks: Decks) -> Iterator[Figure]:
    def cold(deck: motiondeck.Deck) -> float:
        deck.trim()
        return seconds(lambda: deck.pin().release())

    def warm(deck: motiondeck.Deck) -> None:
        deck.pin([0]).release()

    taken = {mode: statistics.median(cold(deck) for _ in range(5)) for mode, deck in decks.items()}
    yield compared(f"A cold pin of {len(decks['embedded']):,} clips", taken)
    taken = race({mode: partial(warm, deck) for mode, deck in decks.items()})
    yield compared("Pinning and releasing a cached clip", taken)


def resetting(decks: Decks) -> Figure:
    """With no pause between resets, so it is loading that sets the pace."""
    random, taken = np.random.default_rng(0), {}
    batches = [random.choice(ENVIRONMENTS, RESETS_AT_ONCE, replace=False) for _ in range(2000)]
    for mode, deck in decks.items():
        with deck.sampler(ENVIRONMENTS) as sampler:
            sampler.reset()
            taken[mode] = statistics.mean(seconds(sampler.reset, envs) for envs in batches)
    return compared(f"Resetting {RESETS_AT_ONCE} environments onto clips that must load", taken)


def processes() -> Iterator[Figure]:
    source, budget = clips.g1_deck_file(4000), "512MiB"
    with serving(source, budget) as (server, socket):
        yield from memory(server, socket)
        with both_ways(source, socket, budget) as decks:
            yield sampling(decks)
            yield from pinning(decks)
    with serving(full_deck(), budget) as (_, socket):
        taken = seconds(motiondeck.connect, socket)
        yield Figure(f"Connecting to {clips.FULL_CLIPS:,} clips", taken)
        with both_ways(full_deck(), socket, budget) as decks:
            yield resetting(decks)
