"""What PHC's libraries keep for each slot of one load, and how that changes a read.

The originals bake a slot's heading and crop into its own copy of the clip. Here slots share the
clip, and those are applied as it is read.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck._errors import QueryError
from motiondeck.compat._slots import Frames, State, by_slot


@dataclass
class Batch:
    """Every tensor has a row for each slot. An optional one is `None` where it would be zeros."""

    # Indices into the library's list of clips, of which there are `num_clips`.
    clips: torch.Tensor
    num_clips: int
    keys: NDArray[np.str_]
    # How many slots each slot's clip was expected to get.
    expected: torch.Tensor
    num_frames: torch.Tensor
    fps: torch.Tensor
    dt: torch.Tensor
    lengths: torch.Tensor
    # In float64 seconds of the whole clip: where a crop starts and ends.
    window: torch.Tensor | None = None
    yaw: torch.Tensor | None = None
    shift: torch.Tensor | None = None
    # Whatever else one library keeps.
    more: dict[str, torch.Tensor] = field(default_factory=dict)

    @classmethod
    def cropped(
        cls, num_frames: NDArray[Any], fps: NDArray[Any], max_len: int, **rest: Any
    ) -> Batch:
        """One whose clips are cut to random windows of `max_len` frames, unless that is -1."""
        if max_len != -1 and max_len < 1:
            raise QueryError(f"the longest clip is set to {max_len} frames; give -1 for no limit")
        whole, rate = torch.tensor(num_frames.astype(np.int64)), torch.tensor(fps).double()
        kept = whole if max_len == -1 else whole.clamp(max=max_len)
        device, window = rest["clips"].device, None
        if not torch.equal(kept, whole):
            first = (torch.rand(len(whole), dtype=torch.float64) * (whole - kept + 1)).floor()
            window = (torch.stack([first, first + kept - 1], dim=1) / rate[:, None]).to(device)
        return cls(
            num_frames=kept.to(device),
            fps=rate.to(device, torch.float32),
            dt=(1 / rate).to(device, torch.float32),
            lengths=(1 / rate * (kept - 1)).to(device, torch.float32),
            window=window,
            **rest,
        )

    @cached_property
    def slots(self) -> torch.Tensor:
        return torch.arange(len(self.clips), device=self.clips.device)

    @cached_property
    def key_list(self) -> list[str]:
        return [str(key) for key in self.keys]

    @cached_property
    def length_starts(self) -> torch.Tensor:
        return self.num_frames.cumsum(0) - self.num_frames

    @cached_property
    def one_hot(self) -> torch.Tensor:
        """Large, and few tasks read it."""
        return torch.nn.functional.one_hot(self.clips, self.num_clips)

    def sample(
        self, frames: Frames, slots: Any, times: Any, offset: Any = None, **options: Any
    ) -> State:
        """`Pin.sample` at [B] slots and times, of the clips as the slots have them."""
        blending: str | None = "phc"
        if self.window is not None:
            # Float32 is too coarse for a time that is counted from before the window.
            start, end = by_slot(self.window, slots).unbind(1)
            times, blending = torch.minimum(start + times.clamp(min=0), end), None
        return frames.sample(
            slots, times, blending=blending, **self.placement(slots, offset), **options
        )

    def placement(self, slots: Any, offset: Any = None) -> dict[str, Any]:
        """The `yaw` and `offset` of a sample."""
        if self.shift is not None:
            shift = by_slot(self.shift, slots)
            offset = shift if offset is None else shift.add_(offset)
        return {"yaw": None if self.yaw is None else by_slot(self.yaw, slots), "offset": offset}

    def at_start(self, frames: Frames, name: str) -> torch.Tensor:
        """A field or channel in each slot's first frame."""
        return self.sample(frames, self.slots, torch.zeros_like(self.lengths), fields=name)[name]

    def turn_at_random(self) -> None:
        self.yaw = (2 * torch.rand_like(self.lengths) - 1) * math.pi

    def turn_to(self, frames: Frames, heading: Any) -> None:
        """Makes each slot start out facing as this xyzw rotation does."""
        target = torch.as_tensor(heading, dtype=torch.float32, device=self.clips.device).flatten()
        if len(target) != 4 or not 0.9 < float(target.norm()) < 1.1:
            raise QueryError(f"`target_heading` is {heading}; give one unit quaternion, as xyzw")
        self.yaw = None
        self.yaw = _heading(target) - _heading(self.at_start(frames, "root_rot"))

    def move(self, shift: torch.Tensor) -> None:
        self.shift = shift if self.shift is None else self.shift + shift

    def stand_on_floor(self, frames: Frames) -> None:
        """Import has put each clip's first frame on the floor, so only crops are left to move."""
        if self.window is not None:
            self.move(torch.nn.functional.pad(-self.at_start(frames, "floor")[:, None], (2, 0)))


def _heading(rot: torch.Tensor) -> torch.Tensor:
    """The angle about Z of the X axis of xyzw rotations."""
    x, y, z, w = rot.unbind(-1)
    return torch.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
