"""The base of the drop-in libraries: clips in slots, replaced together while other threads read."""

from __future__ import annotations

import copy
import os
import threading
from typing import Any, Callable, Dict, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import BudgetError, Deck, Error, QueryError, ReleasedError, Slots

State = Dict[str, torch.Tensor]
_Result = TypeVar("_Result")
_Load = TypeVar("_Load", bound="Load")

# Libraries open and load one at a time, because a reload holds its old and new clips for a moment,
# and another library's load must not fail for that. A forked child starts with a new lock.
_locks = [threading.RLock()]
os.register_at_fork(after_in_child=lambda: _locks.append(threading.RLock()))


def load_lock() -> threading.RLock:
    """This process's lock for opening decks and changing slots. Ordinary reads do not take it."""
    return _locks[-1]


class Load:
    """The clip in each slot, from one call that loads motions."""

    # Set by `SlotLibrary`. Its `sample` takes slot numbers.
    pin: Slots

    def __init__(self, deck: Deck, ids: Any, device: torch.device) -> None:
        self.deck = deck
        self.ids: NDArray[np.int64] = np.array(ids, np.int64)
        self.device = device
        self._goes_by_host = device.type != "cpu" and str(device) != deck.device

    def sample(self, slots: Any, times: Any = None, **options: Any) -> State:
        """`Pin.sample` with tensors on the trainer's device, wherever the cache is."""
        if not self._goes_by_host:
            return self.pin.sample(slots, times, **options)
        options = {name: on_host(value) for name, value in options.items()}
        state = self.pin.sample(on_host(slots), on_host(times), **options)
        return {name: values.to(self.device) for name, values in state.items()}


class SlotLibrary(Generic[_Load]):
    """A library whose motion ids are the slots of its current load."""

    _NOT_LOADED = "no motions are loaded yet; call `load_motions` first"

    def __init__(self, device: Any) -> None:
        self._on = device_of(device)
        self._load: _Load | None = None
        # The same load while its pin holds its clips. Otherwise `None`, and reads take the lock.
        self._pinned: _Load | None = None
        self._is_on_gpu = self._on.type == "cuda"

    def clear_cache(self) -> None:
        """Releases the clips and returns their memory. The next read loads them again."""
        self._refuse_change("`clear_cache`")
        with load_lock():
            load = self._pinned
            self._pinned = None
            if load is not None:
                load.pin.release()
            if self._load is not None:
                self._load.deck.trim()

    @property
    def _loaded(self) -> _Load:
        if self._load is None:
            raise QueryError(self._NOT_LOADED)
        return self._load

    def _read(self, read: Callable[[_Load], _Result]) -> _Result:
        """Calls `read` on one load, and calls it again if a reload or a clear got in its way."""
        self._refuse_capture("reading a drop-in motion library")
        load = self._pinned
        if load is not None:
            try:
                result = read(load)
            except ReleasedError:
                pass
            else:
                if self._pinned is load:
                    return result
        with load_lock():
            return read(self._pinned or self._pin_again())

    def _replace_load(self, load: _Load, finish: Callable[[_Load], None] | None = None) -> None:
        """Pins a load, lets `finish` complete it, and makes it current. A failure keeps the old.

        Readers go on with the old load meanwhile, unless the two do not fit together.
        """
        self._refuse_change("loading motions")
        with load_lock():
            old = self._pinned
            try:
                load.pin = load.deck.slots(load.ids)
            except BudgetError:
                if old is None:
                    raise
                load.pin = self._exchange(old, load)
            try:
                if finish:
                    finish(load)
            except BaseException:
                load.pin.release()
                raise
            self._load = self._pinned = load
            if old is not None and old.pin is not load.pin:
                old.pin.release()

    def _exchange(self, old: _Load, new: _Load) -> Slots:
        """A pin for the new load in the room of the old one, whose readers wait."""
        self._pinned = None
        if new.deck is old.deck and len(new.ids) == len(old.ids):
            try:
                old.pin.assign(new.ids)
            except Error:
                self._pinned = old
                raise
            except BaseException:
                # Ctrl-C may have come just after the assignment.
                old.pin.release()
                raise
            return old.pin
        # A pin's deck and its number of slots are fixed.
        old.pin.release()
        try:
            return new.deck.slots(new.ids)
        except BudgetError:
            self._pin_again()
            raise

    def _pin_again(self) -> _Load:
        # A copy, so that a read which began on the earlier pin can tell.
        load = copy.copy(self._loaded)
        load.pin = load.deck.slots(load.ids)
        self._load = self._pinned = load
        return load

    def _refuse_change(self, what: str) -> None:
        """Torch before 1.12 lets a read be captured, and a change would leave that graph stale."""
        self._refuse_capture(what)
        load = self._pinned
        if load is not None and load.pin.was_captured:
            raise QueryError(
                f"{what} is refused, since a CUDA graph has captured a read of this library; read "
                "it outside the graph, or capture `Pin.sample` with `out=`"
            )

    def _refuse_capture(self, what: str) -> None:
        """A graph's replay runs no host code, so it would go on reading a replaced load."""
        # Torch tells whether it is capturing from version 1.12.
        is_capturing = self._is_on_gpu and getattr(torch.cuda, "is_current_stream_capturing", None)
        if is_capturing and is_capturing():
            raise QueryError(
                f"{what} cannot be captured in a CUDA graph, since a reload moves its frames; call "
                "it outside the graph, or capture `Pin.sample` with `out=`"
            )


class Query:
    """A read's slots, times and offsets, flattened to rows on the trainer's device.

    The originals index tensors with these, so they take any shapes that broadcast.
    """

    def __init__(self, device: torch.device, slots: Any, when: Any, offset: Any = None) -> None:
        self.slots = _on_device(slots, device)
        self.when = _on_device(when, device)
        self.offset = None if offset is None else _on_device(offset, device)
        self._shape: torch.Size | None = None
        if not self.slots.numel():
            self.slots = self.slots.long()
        are_rows = self.slots.ndim == 1 and self.slots.shape == self.when.shape
        if are_rows and (self.offset is None or self.offset.shape == (len(self.slots), 3)):
            return
        try:
            slots, when = torch.broadcast_tensors(self.slots, self.when)
            if self.offset is not None:
                self.offset = self.offset.expand(*slots.shape, 3).reshape(-1, 3)
        except RuntimeError:
            given = [it.shape for it in (self.slots, self.when, self.offset) if it is not None]
            shapes = " and ".join(str(list(shape)) for shape in given)
            raise QueryError(
                f"the arguments have shapes {shapes}; give [B] motion ids, [B] times and any "
                "`offset` as [B, 3]"
            ) from None
        self._shape = slots.shape
        self.slots = slots.reshape(-1)
        self.when = when.reshape(-1)

    def shaped(self, state: State) -> State:
        """The rows of an answer in the shape of the arguments."""
        if self._shape is None:
            return state
        return {name: rows.view(self._shape + rows.shape[1:]) for name, rows in state.items()}


def by_slot(table: torch.Tensor, slots: Any) -> torch.Tensor:
    """A copy of these slots' rows. Unlike indexing, it does not take -1 for the last slot."""
    slots = torch.as_tensor(slots, device=table.device)
    if slots.dtype not in (torch.int64, torch.int32):
        if slots.numel():
            raise QueryError(f"motion ids are of type {slots.dtype}; give int64 or int32")
        slots = slots.long()
    try:
        if slots.ndim == 1:
            return table.index_select(0, slots)
        return table.index_select(0, slots.reshape(-1)).view(slots.shape + table.shape[1:])
    except (IndexError, RuntimeError):
        wrong = slots[(slots < 0) | (slots >= len(table))]
        if not len(wrong):
            raise
        message = f"there is no slot {int(wrong[0])}; motion ids run from 0 to {len(table) - 1}"
        raise QueryError(message) from None


def random_times(lengths: torch.Tensor, truncate_time: float | None) -> torch.Tensor:
    """Overwrites each length with a uniform time short of its last `truncate_time`, or with 0."""
    if truncate_time is not None:
        if not truncate_time >= 0:
            raise QueryError(f"`truncate_time` is {truncate_time}; give 0 or more seconds")
        lengths.sub_(truncate_time).clamp_(min=0)
    return lengths.mul_(torch.rand_like(lengths))


def device_of(device: Any) -> torch.device:
    """A trainer's device, with the number of its GPU filled in."""
    found = torch.device(device)
    if found.type == "cuda" and found.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return found


def on_host(value: Any) -> Any:
    """A tensor on the CPU, and any other value as it is."""
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def _on_device(value: Any, device: torch.device) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and value.device == device:
        return value
    return torch.as_tensor(value, device=device)
