"""What the libraries share that hold one list of clips for life, and never reload."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np
import torch

from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck.compat._decks import device_of
from motiondeck.compat._slots import Slots, State

# Frames read at a time, which bounds the memory that a pass over a whole library takes.
_CHUNK = 1 << 16


class FixedLibrary:
    """Clips by motion id. One that is listed twice is held once."""

    def __init__(self, deck: Deck | None, clips: list[int], device: Any) -> None:
        self._on = device_of(device)
        self._slots: Slots[None] = Slots(self._on)
        self._frame_counts = self._tensor(deck.num_frames[clips] if deck else [], torch.int64)
        if deck:
            self._slots.load(deck, clips, lambda _: None)

    def clear_cache(self) -> None:
        """Releases the clips and returns their memory. The next read pins them again."""
        self._slots.clear()

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self._on)

    def _sample(self, ids: Any, when: Any, *, in_frames: bool = False, **options: Any) -> State:
        """`Pin.sample`, for ids and times of any shapes that broadcast."""
        if not self._slots.is_loaded:
            raise QueryError("the library has no motions; give it a `motion_file`")
        ids, when = (torch.as_tensor(it, device=self._on) for it in (ids, when))
        is_usual = ids.ndim == when.ndim == 1 and ids.shape == when.shape
        if not is_usual:
            ids, when = broadcast(ids, when)
            shape, ids, when = when.shape, ids.reshape(-1), when.reshape(-1)
        with self._slots.reading() as (frames, _):
            state = frames.sample(ids, **{"frames" if in_frames else "times": when}, **options)
        if is_usual:
            return state
        return {name: values.view(shape + values.shape[1:]) for name, values in state.items()}

    def _has(self, channel: str) -> bool:
        """Whether the first motion has this channel. It is an error if another then lacks it."""
        # Arrays on the host, so that the answer comes at once.
        ids = torch.arange(len(self._frame_counts))
        with self._slots.reading() as (frames, _):
            try:
                frames.sample(ids[:1], frames=ids[:1], fields=channel)
            except QueryError:
                return False
            frames.sample(ids, frames=torch.zeros_like(ids), fields=channel)
        return True

    def _every_frame(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The motion id and number of each frame of each motion, a chunk at a time."""
        ends = self._frame_counts.cumsum(0)
        starts = ends - self._frame_counts
        total = int(ends[-1])
        for first in range(0, total, _CHUNK):
            rows = torch.arange(first, min(first + _CHUNK, total), device=self._on)
            ids = torch.bucketize(rows, ends, right=True)
            yield ids, rows - starts[ids]

    def _table(self, field: str, **options: Any) -> torch.Tensor:
        """A field at every frame, with the motions joined along time."""
        options.update(in_frames=True, fields=field)
        return torch.cat([self._sample(*at, **options)[field] for at in self._every_frame()])


def broadcast(ids: torch.Tensor, when: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    try:
        shape = np.broadcast_shapes(ids.shape, when.shape)
    except ValueError:
        shapes = f"{list(ids.shape)} and {list(when.shape)}"
        raise QueryError(f"motion ids and times have shapes {shapes}; give one of each") from None
    return ids.expand(shape), when.expand(shape)
