"""Which of a process's libraries hold their clips, and which give way.

A library that gives way releases its clips and trims the cache, and loads them again at its next
read. Time is counted here in reads, of all libraries together. A library gives way:

- when it has gone unread for longer than its patience;
- when another that is loading lacks room;
- with no budget, as soon as another takes its turn, so that the device never holds both.

One that is read again after another's read made it give way is in use too. Its patience then grows
to twice that pause, and it is no longer the first to go.
"""

from __future__ import annotations

import copy
import itertools
import os
import threading
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Generic, Iterator, Literal, TypeVar

import torch

from motiondeck import BudgetError, Error, ReleasedError
from motiondeck.compat._load import Load

_Result = TypeVar("_Result")
_Load = TypeVar("_Load", bound=Load)
# What another library was doing when one gave way to it.
_Cause = Literal["load", "read"]

# In reads. The least is also how often a read looks for idle libraries.
_LEAST_PATIENCE = 32
_MOST_PATIENCE = 10_000
# After this many short turns in a row, a library stops taking the room of others to be read.
_MOST_SHORT_TURNS = 3
# With no budget, a cache that holds more than this drops the old load before it takes the new one.
_SMALL_BYTES = 64 << 20

_reads = itertools.count(1)
_holders: weakref.WeakSet[Holder[Any]] = weakref.WeakSet()
# Libraries open and load one at a time, because a reload holds its old and new clips for a moment,
# and another library's load must not fail for that.
_locks = [threading.RLock()]


def load_lock() -> threading.RLock:
    """This process's lock for opening decks and changing slots. Ordinary reads do not wait."""
    return _locks[-1]


def _start_afresh() -> None:
    """In a forked child, the lock and the pins are the parent's."""
    _locks.append(threading.RLock())
    _holders.clear()


os.register_at_fork(after_in_child=_start_afresh)


class Holder(Generic[_Load]):
    """A library's current load, which it holds unless it has given way."""

    def __init__(self) -> None:
        self.load: _Load | None = None
        # The same load while it holds its clips. Otherwise `None`, and reads take the lock.
        self.pinned: _Load | None = None
        self.name = ""
        self.last_read = 0
        # Zero until the library proves to be in use beside another.
        self.patience = 0
        self._turn_start = 0
        self._short_turns = 0
        self._gave_way_to: _Cause | None = None

    def read(self, read: Callable[[_Load], _Result]) -> _Result:
        """Calls `read` on one load, and calls it again if a reload or a release got in its way."""
        load = self.pinned
        if load is not None:
            now = self.last_read = next(_reads)
            try:
                result = read(load)
            except ReleasedError:
                pass
            else:
                if self.pinned is load:
                    # A release waits for the device, which would ruin a capture in progress.
                    if not now % _LEAST_PATIENCE and not load.was_captured:
                        self._release_idle(load, now)
                    return result
        with load_lock():
            load = self.pinned or self._resume()
            self.last_read = next(_reads)
            return read(load)

    def replace(self, load: _Load, name: str, finish: Callable[[_Load], None] | None) -> None:
        """Holds a load, lets `finish` complete it, and makes it current, or changes nothing."""
        with load_lock():
            self._take(load, name, "load", finish, is_new_turn=self.pinned is None)
            self._short_turns = 0

    def clear(self) -> None:
        """Releases the clips and returns their memory."""
        with load_lock():
            self.pinned = None
            if self.load is not None:
                self.load.release()
                self.load.trim()

    def give_way(self, cause: _Cause) -> None:
        """Clears for the sake of another library, whose caller has the lock."""
        was_short = cause == "read" and self.last_read - self._turn_start < _LEAST_PATIENCE
        self._short_turns = self._short_turns + 1 if was_short else 0
        self._gave_way_to = cause
        self.clear()

    def restore(self, load: _Load) -> None:
        """Holds again what was released for a failed load. If it cannot, the next read tries."""
        if not load.is_held:
            load = copy.copy(load)
            with suppress(Error):
                load.hold(self.name)
        if load.is_held:
            self.load = self.pinned = load
            self._gave_way_to = None

    def _resume(self) -> _Load:
        assert self.load is not None
        if self._gave_way_to == "read":
            pause = next(_reads) - self.last_read
            self.patience = min(max(self.patience, 2 * pause), _MOST_PATIENCE)
        # A copy, so that a read which began on the earlier pin can tell.
        load = copy.copy(self.load)
        load.is_held = False
        self._take(load, self.name, "read", None, is_new_turn=self._gave_way_to == "load")
        return load

    def _release_idle(self, load: _Load, now: int) -> None:
        lock = load_lock()
        if lock.acquire(blocking=False):
            try:
                for other, theirs in self._others(load):
                    is_idle = now - other.last_read > max(other.patience, _LEAST_PATIENCE)
                    if is_idle and not theirs.was_captured:
                        other.give_way("read")
            finally:
                lock.release()

    def _others(self, load: _Load) -> list[tuple[Holder[Any], Load]]:
        """The other holders on a load's device and their loads, the longest unread first."""
        holding = [(it, it.pinned) for it in _holders if it is not self and it.pinned is not None]
        near = [(it, theirs) for it, theirs in holding if theirs.deck.device == load.deck.device]
        return sorted(near, key=lambda pair: pair[0].last_read)

    def _take(
        self,
        load: _Load,
        name: str,
        cause: _Cause,
        finish: Callable[[_Load], None] | None,
        is_new_turn: bool,
    ) -> None:
        old = self.pinned
        others = self._others(load)
        try:
            if load.is_unbounded:
                self._spare_the_device(load, cause, is_new_turn)
            self._hold(load, name, cause)
            if finish:
                finish(load)
        except BaseException:
            load.release()
            if load.is_unbounded:
                load.trim()
            if old is not None:
                self.restore(old)
            for other, theirs in others:
                other.restore(theirs)
            raise
        self.load = self.pinned = load
        self.name = name
        self._turn_start = self.last_read = next(_reads)
        self._gave_way_to = None
        _holders.add(self)
        if old is not None:
            old.release()
            # Clips that were made for the old load can never be used again.
            if old.is_unbounded or old.parts or old.deck is not load.deck:
                old.trim()

    def _spare_the_device(self, load: _Load, cause: _Cause, is_new_turn: bool) -> None:
        """With no budget nothing is ever evicted, so room is made before it is known to be short.

        An old load goes first too, since the clips that both have would keep all its slabs in use.
        """
        if is_new_turn:
            for other, theirs in self._others(load):
                if theirs.is_unbounded and not other.patience and not theirs.was_captured:
                    other.give_way(cause)
        if self.pinned is None:
            # A library that has been dropped leaves its clips in the cache.
            load.trim()
        elif load.deck.stats()["caches"][0]["held_bytes"] > _SMALL_BYTES:
            self.clear()

    def _hold(self, load: _Load, name: str, cause: _Cause) -> None:
        for attempt in self._attempts(load, name, cause):
            try:
                return attempt()
            except BudgetError as error:
                why = str(error)
        raise BudgetError(self._refusal(load, name, why))

    def _attempts(self, load: _Load, name: str, cause: _Cause) -> Iterator[Callable[[], None]]:
        """Ways to hold a load. Before each, more room is made than before the last."""
        attempt = partial(load.hold, name)
        yield attempt
        if load.is_in_torchs_gpu:
            # The original would have used the blocks that torch keeps for reuse.
            torch.cuda.empty_cache()
            yield attempt
        old = self.pinned
        if old is not None:
            self.pinned = None
            if load.can_take_over(old):
                attempt = partial(load.take_over, old)
            else:
                old.release()
            yield attempt
        if cause == "load" or self._short_turns < _MOST_SHORT_TURNS:
            for other, theirs in self._others(load):
                if not theirs.was_captured:
                    other.give_way(cause)
                    yield attempt

    def _refusal(self, load: _Load, name: str, why: str) -> str:
        """The cache's reason, with the libraries in the way and what a bare import can set."""
        lines = [f"{name} does not fit: {why}"]
        lines += [f"{it.name} is in use, and keeps its room" for it, _ in self._others(load)]
        if load.is_unbounded:
            lines.append("MOTIONDECK_BUDGET is not set, so the cache may take the whole device")
        else:
            lines.append("raise MOTIONDECK_BUDGET, or the `budget` that was passed in its place")
        lines.append("MOTIONDECK_LAYOUT=joints takes the least memory, but has other velocities")
        return "\n".join(lines)
