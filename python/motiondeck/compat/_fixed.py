"""The base of the libraries that keep one list of clips for life."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from motiondeck import Deck
from motiondeck.compat._slots import Load, Query, SlotLibrary, State

# Frames read at a time, which bounds the memory that a pass over a whole library takes.
_CHUNK = 1 << 16


class FixedLibrary(SlotLibrary[Load]):
    """A library that keeps one list of clips for life. A clip that is listed twice is held once."""

    _NOT_LOADED = "the library has no motions; give it a `motion_file`"

    def __init__(self, deck: Deck | None, clips: list[int], device: Any) -> None:
        super().__init__(device)
        self._frame_counts = self._tensor(deck.num_frames[clips] if deck else [], torch.int64)
        if deck:
            self._replace_load(Load(deck, clips, self._on))

    def _tensor(self, values: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self._on)

    def _sample(self, ids: Any, when: Any, *, in_frames: bool = False, **options: Any) -> State:
        """`Pin.sample`, for ids and times or frames of any shapes that broadcast."""
        query = Query(self._on, ids, when)
        options["frames" if in_frames else "times"] = query.when
        return query.shaped(self._read(lambda load: load.sample(query.slots, **options)))

    def _every_frame(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The motion id and number of each frame of each motion, a chunk at a time."""
        ends = self._frame_counts.cumsum(0)
        starts = ends - self._frame_counts
        total = int(ends[-1])
        for first in range(0, total, _CHUNK):
            rows = torch.arange(first, min(first + _CHUNK, total), device=self._on)
            ids = torch.bucketize(rows, ends, right=True)
            yield ids, rows - starts[ids]
