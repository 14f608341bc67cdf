"""A library object's slots: a clip each, replaced all at once while other threads read."""

from __future__ import annotations

import threading
from contextlib import contextmanager, suppress
from typing import Any, Callable, Dict, Generic, Iterator, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck._arrays import torch_stream, usable_gpu
from motiondeck._deck import Deck
from motiondeck._errors import BudgetError, Error, QueryError
from motiondeck._pin import Pin

State = Dict[str, torch.Tensor]
Tables = TypeVar("Tables")

# One change at a time among all libraries. A swap holds two loads for a moment, and must not make
# another library's fail then.
_changing = threading.RLock()


class Frames:
    """The pinned clips of one load, as tensors on the trainer's device."""

    def __init__(self, deck: Deck, clips: NDArray[np.int64], device: torch.device) -> None:
        self._pin: Pin = deck.slots(clips)
        self._device = device
        self._goes_by_host = device.type != "cpu" and str(device) != deck.device

    def sample(self, slots: Any, times: Any = None, **options: Any) -> State:
        """`Pin.sample` by slot. `times` or `frames` is a tensor on the trainer's device."""
        if not self._goes_by_host:
            return self._pin.sample(slots, times, **options)
        options = {name: _on_host(value) for name, value in options.items()}
        state = self._pin.sample(_on_host(slots), _on_host(times), **options)
        return {name: values.to(self._device) for name, values in state.items()}

    def release(self) -> None:
        self._pin.release()


class Slots(Generic[Tables]):
    """The current load: its frames, and the `Tables` of whatever else a library keeps by slot."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Frames reach any other GPU by way of the host, which torch itself refuses to capture.
        self._port = usable_gpu(device.index) if device.type == "cuda" else None
        self._gate = _Gate()
        self._load: _Load[Tables] | None = None
        # `None` while the load is not pinned.
        self._frames: Frames | None = None

    @property
    def is_loaded(self) -> bool:
        return self._load is not None

    @property
    def tables(self) -> Tables:
        """Those of the current load, for a call that needs no frames."""
        return self._current().tables

    def load(self, deck: Deck, clips: Any, tabulate: Callable[[Frames], Tables]) -> None:
        """Puts these clips in the slots, with the tables made from them, or else changes nothing.

        Readers go on with the old load meanwhile, unless the two do not fit together.
        """
        self._refuse_capture("loading motions")
        clips = np.array(clips, np.int64)
        with _changing:
            try:
                frames, load = self._prepare(deck, clips, tabulate)
            except BudgetError:
                if self._frames is None:
                    raise
            else:
                with self._gate.alone():
                    self._unpin()
                    self._frames, self._load = frames, load
                return
            with self._gate.alone():
                self._unpin()
                try:
                    self._frames, self._load = self._prepare(deck, clips, tabulate)
                except Error:
                    with suppress(Error):
                        self._pinned()
                    raise

    @contextmanager
    def reading(self) -> Iterator[tuple[Frames, Tables]]:
        """The frames and tables of one load, which stays for as long as the block runs."""
        self._refuse_capture("reading a drop-in motion library")
        self._gate.enter()
        try:
            if self._frames is not None:
                yield self._frames, self.tables
                return
        finally:
            self._gate.leave()
        with _changing:
            yield self._pinned(), self.tables

    def clear(self) -> None:
        """Releases the clips and returns their memory. The next read pins them again."""
        self._refuse_capture("`clear_cache`")
        with _changing:
            with self._gate.alone():
                self._unpin()
            if self._load is not None:
                self._load.deck.trim()

    def _refuse_capture(self, what: str) -> None:
        """A replay runs no host code, so it would go on reading a load after that was replaced."""
        if self._port and self._port.is_capturing(torch_stream(self._device.index)):
            raise QueryError(
                f"{what} cannot be captured in a CUDA graph, since a reload moves its frames; call "
                "it outside the graph, or capture `Pin.sample` with `out=`"
            )

    def _prepare(
        self, deck: Deck, clips: NDArray[np.int64], tabulate: Callable[[Frames], Tables]
    ) -> tuple[Frames, _Load[Tables]]:
        frames = Frames(deck, clips, self._device)
        try:
            return frames, _Load(deck, clips, tabulate(frames))
        except BaseException:
            frames.release()
            raise

    def _current(self) -> _Load[Tables]:
        if self._load is None:
            raise QueryError("no motions are loaded yet; call `load_motions` first")
        return self._load

    def _pinned(self) -> Frames:
        if self._frames is None:
            load = self._current()
            self._frames = Frames(load.deck, load.clips, self._device)
        return self._frames

    def _unpin(self) -> None:
        frames, self._frames = self._frames, None
        if frames is not None:
            frames.release()


class _Load(Generic[Tables]):
    def __init__(self, deck: Deck, clips: NDArray[np.int64], tables: Tables) -> None:
        self.deck, self.clips, self.tables = deck, clips, tables


class _Gate:
    """Lets in any number of readers, or one writer, who goes before readers that come later."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._readers: set[int] = set()
        self._is_shut = False

    def enter(self) -> None:
        with self._changed:
            while self._is_shut:
                self._changed.wait()
            self._readers.add(threading.get_ident())

    def leave(self) -> None:
        with self._changed:
            self._readers.discard(threading.get_ident())
            if self._is_shut:
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        try:
            with self._changed:
                self._is_shut = True
                # Ctrl-C may have ended a read of this thread's before it could leave.
                self._readers.discard(threading.get_ident())
                self._changed.wait_for(lambda: not self._readers)
            yield
        finally:
            with self._changed:
                self._is_shut = False
                self._changed.notify_all()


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


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, torch.Tensor) else value
