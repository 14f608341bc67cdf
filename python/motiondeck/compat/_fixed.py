"""The base of the libraries that keep one list of clips for life.

A list that fits is pinned whole. Otherwise each call reads its motion ids on the host, and loads
the clips that are not held yet. Slot i is motion i either way, so the ids go to the pin unchanged.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import BudgetError, Deck, QueryError, ReleasedError
from motiondeck.compat._holder import load_lock
from motiondeck.compat._load import Load, State, on_host
from motiondeck.compat._slots import Query, SlotLibrary, by_slot

# Makes an answer from a load, with a row for each of [B] motion ids and [B] times or frames.
Reader = Callable[[Load, torch.Tensor, torch.Tensor], State]

# Frames read at a time, which bounds the memory that a pass over a whole library takes.
_CHUNK = 1 << 16
# How many calls a clip stays held after its last read. The later ones apply when room is short.
_LIFETIMES = (64, 8, 0)


class FixedLibrary(SlotLibrary[Load]):
    """A library that keeps one list of clips for life. A clip that is listed twice is held once."""

    _NOT_LOADED = "the library has no motions; give it a `motion_file`"

    def __init__(self, deck: Deck | None, clips: list[int], device: Any) -> None:
        super().__init__(device)
        self._clips = np.array(clips, np.int64)
        self._host_ids = torch.arange(len(clips), device="cpu")
        self._frame_counts = self._tensor(deck.num_frames[clips] if deck else [], torch.int64)
        if deck:
            try:
                self._replace_load(Load(deck, clips, self._on))
            except BudgetError:
                # The longest clip is tried now, so that it cannot end the run later.
                self._hold_only(deck, int(deck.num_frames[clips].argmax()))

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self._on)

    def _sample(self, ids: Any, when: Any, *, in_frames: bool = False, **options: Any) -> State:
        """`Pin.sample`, for ids and times or frames of any shapes that broadcast."""
        key = "frames" if in_frames else "times"
        return self._answer(
            lambda load, ids, when: load.sample(ids, **{key: when}, **options), ids, when
        )

    def _answer(self, reader: Reader, ids: Any, when: Any) -> State:
        """The reader's answer for ids and times or frames of any shapes that broadcast."""
        query = Query(self._on, ids, when)
        try:
            state = self._read(partial(self._hold_and_read, reader, query.slots, query.when))
        except BudgetError:
            with load_lock():
                state = self._answer_in_parts(reader, query.slots, query.when)
        return query.shaped(state)

    def _hold_and_read(
        self, reader: Reader, ids: torch.Tensor, when: torch.Tensor, load: Load
    ) -> State:
        if not isinstance(load, _PartialLoad):
            return reader(load, ids, when)
        motions = self._motions_on_host(ids)
        # No other thread may change the slots between holding the clips and sampling them.
        with load_lock():
            load.include(motions)
            return reader(load, ids, when)

    def _motions_on_host(self, ids: torch.Tensor) -> NDArray[np.int64]:
        """The ids, checked. For ids on a GPU this is the one sync of a call that is not split."""
        return by_slot(self._host_ids, on_host(ids)).numpy()

    def _answer_in_parts(self, reader: Reader, ids: torch.Tensor, when: torch.Tensor) -> State:
        """Answers for as many motions at a time as fit, starting with those that are held."""
        deck = self._loaded.deck
        if self._holder.pinned is None:
            # The library gave way to another, which still has some of the room.
            self._hold_only(deck, 0)
        motions = self._motions_on_host(ids)
        left = np.unique(motions)
        is_missing = self._loaded.ids[left] != self._clips[left]
        left = left[np.argsort(is_missing, kind="stable")]
        count = len(left)
        state: State = {}
        while len(left) or not state:
            rows = torch.from_numpy(np.flatnonzero(np.isin(motions, left[:count]))).to(self._on)
            try:
                part = self._read(partial(self._hold_and_read, reader, ids[rows], when[rows]))
            except BudgetError:
                if count == 1:
                    self._hold_only(deck, int(left[0]))
                count = (count + 1) // 2
                continue
            for name, values in part.items():
                if name not in state:
                    state[name] = values.new_empty((len(motions), *values.shape[1:]))
                state[name][rows] = values
            left = left[count:]
        return state

    def _hold_only(self, deck: Deck, motion: int) -> None:
        """Starts afresh with one motion's clip, for which other libraries give way."""
        try:
            self._replace_load(_PartialLoad(deck, self._clips, motion, self._on))
        except BudgetError as error:
            name = deck.names[self._clips[motion]]
            raise BudgetError(f"there is no room even for clip `{name}` alone: {error}") from None

    def _every_frame(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The motion id and number of each frame of each motion, a chunk at a time."""
        ends = self._frame_counts.cumsum(0)
        starts = ends - self._frame_counts
        total = int(ends[-1])
        for first in range(0, total, _CHUNK):
            rows = torch.arange(first, min(first + _CHUNK, total), device=self._on)
            ids = torch.bucketize(rows, ends, right=True)
            yield ids, rows - starts[ids]


class _PartialLoad(Load):
    """The motions that were read lately. A slot cannot be empty, so the others share one clip."""

    def __init__(self, deck: Deck, clips: NDArray[Any], first: int, device: torch.device) -> None:
        super().__init__(deck, np.full(len(clips), clips[first]), device)
        self._clips = clips
        self._shortest = clips[deck.num_frames[clips].argmin()]
        self._calls = 0
        self._last_calls = np.full(len(clips), -_LIFETIMES[0])

    def include(self, motions: NDArray[Any]) -> None:
        """Holds these motions, and lets go of stale ones if any is new. It is all or nothing."""
        if not self.is_held:
            raise ReleasedError("the library has let go of this load")
        self._calls += 1
        self._last_calls[motions] = self._calls
        if (self.ids[motions] == self._clips[motions]).all():
            return
        is_wanted = self.ids == self._clips
        is_wanted[motions] = True
        for lifetime in _LIFETIMES:
            is_kept = is_wanted & (self._last_calls >= self._calls - lifetime)
            try:
                return self._assign(np.where(is_kept, self._clips, self._shortest))
            except BudgetError:
                if not lifetime:
                    raise

    def release(self) -> None:
        """Forgets the motions too, so that a later read loads only its own."""
        self.ids = np.full_like(self.ids, self._shortest)
        super().release()

    def _assign(self, ids: NDArray[Any]) -> None:
        rows = np.flatnonzero(ids != self.ids)
        stream = torch.cuda.current_stream(self.device) if self.is_in_torchs_gpu else None
        # Ctrl-C may come just after the assignment, so meanwhile these rows count as not held.
        self.ids[rows] = -1
        self.pin.assign(ids[rows], rows, stream=stream)
        self.ids = ids


def has_channel(deck: Deck, clip: int, name: str) -> bool:
    """Whether a clip has this channel."""
    try:
        deck.read(clip, fields=name)
    except QueryError:
        return False
    return True
