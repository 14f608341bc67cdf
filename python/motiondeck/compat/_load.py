"""One load of a drop-in library: its clips, and the pins that hold them."""

from __future__ import annotations

import weakref
from contextlib import ExitStack, suppress
from typing import Any, Dict, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import Deck, Error, ReleasedError, ServerGoneError, Slots

State = Dict[str, torch.Tensor]


class Origin(NamedTuple):
    """How a library's deck was opened."""

    # The motion file or files, for messages.
    source: str
    # Whether the cache may take the whole device. It then evicts nothing, so libraries trim it.
    is_unbounded: bool = False
    # What a deck must have been opened with to share the cache.
    key: object = None
    budget: int | str | None = None


origins: weakref.WeakKeyDictionary[Deck, Origin] = weakref.WeakKeyDictionary()


class Load:
    """The clip in each slot, from one call that loads motions."""

    # Its `sample` takes slot numbers.
    pin: Slots

    def __init__(self, deck: Deck, ids: Any, device: torch.device) -> None:
        self.deck = deck
        self.ids: NDArray[np.int64] = np.array(ids, np.int64)
        self.device = device
        # Clips that were made for this load, and are held with it. Add them before it is held.
        self.parts: dict[str, Load] = {}
        self.is_held = False
        origin = origins.get(deck, Origin("the given deck"))
        self.source = origin.source
        self.is_unbounded = origin.is_unbounded
        self._goes_by_host = device.type != "cpu" and str(device) != deck.device

    @property
    def is_in_torchs_gpu(self) -> bool:
        """Whether the clips are on the trainer's GPU, where torch's streams read them."""
        return self.device.type == "cuda" and not self._goes_by_host

    @property
    def was_captured(self) -> bool:
        """Whether a CUDA graph has captured a read, which torch before 1.12 cannot prevent."""
        return self.pin.was_captured or any(part.was_captured for part in self.parts.values())

    def sample(self, slots: Any, times: Any = None, **options: Any) -> State:
        """`Pin.sample` with tensors on the trainer's device, wherever the cache is."""
        if not self._goes_by_host:
            return self.pin.sample(slots, times, **options)
        options = {name: on_host(value) for name, value in options.items()}
        state = self.pin.sample(on_host(slots), on_host(times), **options)
        return {name: values.to(self.device) for name, values in state.items()}

    def hold(self, name: str) -> None:
        """Pins the clips and the parts in the name of a library: all of them, or none."""
        with ExitStack() as undo:
            self.pin = self.deck.slots(self.ids, name=name)
            undo.push(self.pin)
            for part in self.parts.values():
                part.hold(name)
                undo.callback(part.release)
            undo.pop_all()
        self.is_held = True

    def can_take_over(self, old: Load) -> bool:
        """Whether `take_over` applies. A pin's deck and its number of slots are fixed."""
        is_alike = self.deck is old.deck and len(self.ids) == len(old.ids)
        return is_alike and not (self.parts or old.parts or self.is_unbounded)

    def take_over(self, old: Load) -> None:
        """Moves the pin of `old` to these clips in one step, so no other process gets its room."""
        try:
            old.pin.assign(self.ids)
        except Error:
            raise
        except BaseException:
            # Ctrl-C may have come just after the assignment.
            old.release()
            raise
        old.is_held = False
        self.pin = old.pin
        self.is_held = True

    def release(self) -> None:
        """Releases every pin, even if one of them reports an earlier bad row."""
        if self.is_held:
            self.is_held = False
            with ExitStack() as pins:
                pins.push(self.pin)
                for part in self.parts.values():
                    pins.callback(part.release)

    def trim(self) -> None:
        """Gives the cache's unheld memory back to the device."""
        if self.is_in_torchs_gpu:
            # A trim leaves the pages of a released pin while a stream may still read them.
            torch.cuda.synchronize(self.device)
        # A deck that has closed, or lost its server, has nothing to give back.
        with suppress(ReleasedError, ServerGoneError):
            self.deck.trim()


def on_host(value: Any) -> Any:
    """A tensor on the CPU, and any other value as it is."""
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value
