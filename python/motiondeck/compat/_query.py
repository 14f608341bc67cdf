"""The arguments of a read, which the originals take in any form that can index a tensor."""

from __future__ import annotations

from typing import Any

import torch

from motiondeck._errors import QueryError
from motiondeck.compat._slots import State


class Query:
    """Slots, times and offsets of any shapes that broadcast, as rows on the trainer's device."""

    def __init__(self, device: torch.device, slots: Any, when: Any, offset: Any = None) -> None:
        self.slots, self.when = _tensor(slots, device), _tensor(when, device)
        self.offset = None if offset is None else _tensor(offset, device)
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
        self._shape, self.slots, self.when = slots.shape, slots.reshape(-1), when.reshape(-1)

    def shaped(self, state: State) -> State:
        """The rows of an answer in the shape of the arguments."""
        if self._shape is None:
            return state
        return {name: rows.view(self._shape + rows.shape[1:]) for name, rows in state.items()}


def _tensor(value: Any, device: torch.device) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and value.device == device:
        return value
    return torch.as_tensor(value, device=device)
