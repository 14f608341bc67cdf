"""Isaac Lab's `MotionLoader` for AMP, from `direct/humanoid_amp/motions/motion_loader.py`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import Deck, QueryError
from motiondeck.compat._fixed import FixedLibrary
from motiondeck.compat._load import State, on_host
from motiondeck.compat._sources import PathLike, layout_of, open_clip

__all__ = ["MotionLoader"]

_FIELDS = ("dof_pos", "dof_vel", "body_pos", "body_rot", "body_vel", "body_ang_vel")
# Frames past the end, beyond which the original's rounding would ruin the pose.
_MAX_SHARE = 1000


def _whole_table(field: str) -> cached_property[torch.Tensor]:
    """An attribute with a field at every frame. It is a copy, made when it is first asked for."""

    def table(self: MotionLoader) -> torch.Tensor:
        options: dict[str, Any] = {"in_frames": True, "fields": field, "quat": "wxyz"}
        return torch.cat([self._sample(*at, **options)[field] for at in self._every_frame()])

    return cached_property(table)


class MotionLoader(FixedLibrary):
    """One clip, with named dofs and bodies. Quaternions are wxyz.

    Args:
        motion_file: The clip's file. With `deck`, its path ends in the name of one of its clips.
        device: Where results are.
        budget: The cache's hard limit.
        deck: An open or connected deck to read from.
        layout: `"compact"` and `"bodies"` both give the file's own names and numbers, and
            `"joints"` the robot's.
        robot: Its MJCF or URDF, which `"joints"` needs unless `deck` has one.
    """

    dof_positions = _whole_table("dof_pos")
    dof_velocities = _whole_table("dof_vel")
    body_positions = _whole_table("body_pos")
    body_rotations = _whole_table("body_rot")
    body_linear_velocities = _whole_table("body_vel")
    body_angular_velocities = _whole_table("body_ang_vel")

    def __init__(
        self,
        motion_file: PathLike,
        device: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
        robot: PathLike | None = None,
    ) -> None:
        # The original extrapolates, which would multiply the rounding of 16 bits without bound.
        layout = "joints" if layout_of(layout) == "joints" else "bodies"
        options = {"device": device, "budget": budget, "layout": layout, "robot": robot}
        deck, clip = open_clip(motion_file, deck=deck, on_demand=True, **options)
        super().__init__(deck, [clip], device)
        skeleton = deck.skeleton(clip)
        self.device = device
        self.dof_names = list(skeleton.dof_names)
        self.body_names = list(skeleton.body_names)
        self.num_dofs = len(self.dof_names)
        self.num_bodies = len(self.body_names)
        self.num_frames = int(deck.num_frames[clip])
        self.dt = 1 / float(deck.fps[clip])
        self.duration = self.dt * (self.num_frames - 1)

    def sample_times(self, num_samples: int, duration: float | None = None) -> NDArray[np.float64]:
        """Uniform times up to `duration` or the clip's end, from NumPy's global generator."""
        if duration is None:
            duration = self.duration
        if not 0 <= duration <= self.duration:
            raise QueryError(f"`duration` is {duration}; give 0 to {self.duration}, the clip's own")
        return duration * np.random.uniform(size=num_samples)

    def sample(
        self, num_samples: int, times: Any = None, duration: float | None = None
    ) -> tuple[torch.Tensor, ...]:
        """The state at `times`, or else at `sample_times(num_samples, duration)`.

        Returns:
            Dof positions and velocities, then the bodies' positions, rotations, and linear and
            angular velocities.
        """
        if times is None:
            times = self.sample_times(num_samples, duration)
        times = np.asarray(on_host(times)).astype(np.float64)
        state = self._sample(
            0, torch.from_numpy(times), fields=_FIELDS, quat="wxyz", blending="amp"
        )
        if (times > self.duration).any():
            self._blend_past_the_end(state, times)
        return tuple(state[field] for field in _FIELDS)

    def _blend_past_the_end(self, state: State, times: NDArray[np.float64]) -> None:
        """The original blends the last frame with itself, by shares whose rounding shows."""
        shares = self._tensor(((times - self.duration) / self.dt).round(5).clip(0, _MAX_SHARE))
        for field in set(_FIELDS) - {"body_rot"}:
            last = state[field]
            share = shares.view(shares.shape + (1,) * (last.ndim - shares.ndim))
            state[field] = (1 - share) * last + share * last

    def get_dof_index(self, dof_names: Iterable[str]) -> list[int]:
        """Each name's place among the clip's dofs."""
        return _indices(dof_names, self.dof_names, "dof")

    def get_body_index(self, body_names: Iterable[str]) -> list[int]:
        """Each name's place among the clip's bodies."""
        return _indices(body_names, self.body_names, "body")


def _indices(wanted: Iterable[str], names: list[str], kind: str) -> list[int]:
    wanted = list(wanted)
    for name in wanted:
        if name not in names:
            raise QueryError(f"the clip has no {kind} `{name}`; choose from {', '.join(names)}")
    return [names.index(name) for name in wanted]
