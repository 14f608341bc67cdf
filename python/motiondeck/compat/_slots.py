"""The base of the drop-in libraries: clips in slots, replaced together while other threads read."""

from __future__ import annotations

from typing import Any, Callable, Generic, TypeVar

import torch

from motiondeck import QueryError
from motiondeck.compat._holder import Holder
from motiondeck.compat._load import Load, State

_Result = TypeVar("_Result")
_Load = TypeVar("_Load", bound=Load)


class SlotLibrary(Generic[_Load]):
    """A library whose motion ids are the slots of its current load."""

    _NOT_LOADED = "no motions are loaded yet; call `load_motions` first"

    def __init__(self, device: Any) -> None:
        self._on = device_of(device)
        self._holder: Holder[_Load] = Holder()
        self._is_on_gpu = self._on.type == "cuda"

    def clear_cache(self) -> None:
        """Releases the clips and returns their memory. The next read loads them again."""
        self._refuse_change("`clear_cache`")
        self._holder.clear()

    @property
    def _load(self) -> _Load | None:
        return self._holder.load

    @property
    def _loaded(self) -> _Load:
        load = self._holder.load
        if load is None:
            raise QueryError(self._NOT_LOADED)
        return load

    def _read(self, read: Callable[[_Load], _Result]) -> _Result:
        """Calls `read` on one load, and calls it again if a reload or a release got in its way."""
        self._refuse_capture("reading a drop-in motion library")
        if self._holder.load is None:
            raise QueryError(self._NOT_LOADED)
        return self._holder.read(read)

    def _replace_load(self, load: _Load, finish: Callable[[_Load], None] | None = None) -> None:
        """Pins a load, lets `finish` complete it, and makes it current. A failure keeps the old."""
        self._refuse_change("loading motions")
        name = f"{type(self).__name__}({load.source}, slots={len(load.ids)})"
        self._holder.replace(load, name, finish)

    def _refuse_change(self, what: str) -> None:
        """Torch before 1.12 lets a read be captured, and a change would leave that graph stale."""
        self._refuse_capture(what)
        load = self._holder.pinned
        if load is not None and load.was_captured:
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


def _on_device(value: Any, device: torch.device) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and value.device == device:
        return value
    return torch.as_tensor(value, device=device)
