"""Keeps what a few environments did, to show their failures in the viewer."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from motiondeck import Deck

_WATCHED_ENVS = 8
_KEPT_FRAMES = 256
_XYZW = [4, 5, 6, 3]


class Ghosts:
    """A ring of the latest poses of the first environments, indexed by their clips' frames."""

    def __init__(
        self, deck: Deck, joint_names: list[str], qpos: Tensor, origins: Tensor, dt: float
    ) -> None:
        self._deck = deck
        self._dt = dt
        self._qpos = qpos[:_WATCHED_ENVS]
        self._origins = origins
        self._dofs = [7 + joint_names.index(name) for name in deck.dof_names]
        count, width = self._qpos.shape
        self._envs = torch.arange(count, device=qpos.device)
        self._ring = qpos.new_zeros(count, _KEPT_FRAMES, width)

    def record(self, frames: Tensor) -> None:
        self._ring[self._envs, frames[:_WATCHED_ENVS] % _KEPT_FRAMES] = self._qpos

    def show(self, failed: Tensor, clips: Tensor, starts: Tensor, ends: Tensor) -> None:
        """Logs those of the ids `failed` that are watched. The other arrays are by environment."""
        for env in failed[failed < _WATCHED_ENVS].tolist():
            end = int(ends[env])
            frames = np.arange(max(int(starts[env]), end - _KEPT_FRAMES), end)
            poses = self._ring[env].cpu().numpy()[frames % _KEPT_FRAMES]
            # An episode that ended in an explosion has nothing to show, and must not end the run.
            if len(poses) > 1 and (np.abs(poses) < 1e4).all():
                self._deck.log_rollout(
                    int(clips[env]),
                    start=float(frames[0] * self._dt),
                    dt=self._dt,
                    root_pos=poses[:, :3] - self._origins[env].cpu().numpy(),
                    root_rot=poses[:, _XYZW],
                    dof_pos=poses[:, self._dofs],
                )
