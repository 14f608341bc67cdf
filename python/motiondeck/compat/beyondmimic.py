"""The `MotionLoader` of BeyondMimic and of mjlab, from `tasks/tracking/mdp/commands.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck.compat._files import PathLike, open_clip

__all__ = ["MotionLoader"]


class MotionLoader:
    """One clip as real tensors, which the trainer indexes by frame. Quaternions are wxyz.

    The tensors are the caller's and lie outside the budget, and nothing stays pinned.

    Args:
        motion_file: The clip's file. With `deck`, its path ends in the name of one of its clips.
        body_indexes: The bodies to keep, by their place in the file.
        device: Where the tensors are.
        budget: The cache's hard limit.
        deck: An open or connected deck to read from.
        layout: `"joints"` leaves out the tables of all bodies, `_body_pos_w` and the like. The
            others have the file's numbers in either layout.
    """

    def __init__(
        self,
        motion_file: PathLike,
        body_indexes: Any,
        device: Any = "cpu",
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str = "bodies",
    ) -> None:
        if layout not in ("bodies", "joints"):
            raise QueryError(f"`layout` is {layout!r}; give 'bodies' or 'joints'")
        deck, clip = open_clip(
            motion_file,
            deck=deck,
            profile="as-stored",
            device="cpu",
            budget=budget,
            layout="bodies",
        )
        skeleton = deck.skeleton(clip)
        if set(skeleton.dof_kinds) - {"unknown"}:
            # We would give the model's order, and Isaac Lab numbers joints and bodies otherwise.
            raise QueryError(
                f"{motion_file} does not store its bodies in a simulator's order; convert it with "
                "`motiondeck export --format beyondmimic`, and for mjlab `--joint-order mjcf`"
            )
        kept = _indexes(body_indexes, len(skeleton.body_names))
        clip_state = deck.read(clip, quat="wxyz")

        def table(field: str, columns: Any = slice(None)) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(clip_state[field][:, columns])).to(device)

        self.fps = np.array([deck.fps[clip]])
        self.time_step_total = int(deck.num_frames[clip])
        self.joint_pos, self.joint_vel = table("dof_pos"), table("dof_vel")
        self.body_pos_w, self.body_quat_w = table("body_pos", kept), table("body_rot", kept)
        self.body_lin_vel_w = table("body_vel", kept)
        self.body_ang_vel_w = table("body_ang_vel", kept)
        self._body_indexes = body_indexes
        if layout == "bodies":
            self._body_pos_w, self._body_quat_w = table("body_pos"), table("body_rot")
            self._body_lin_vel_w, self._body_ang_vel_w = table("body_vel"), table("body_ang_vel")


def _indexes(body_indexes: Any, count: int) -> Any:
    given = body_indexes.cpu().numpy() if isinstance(body_indexes, torch.Tensor) else body_indexes
    try:
        return np.arange(count)[list(given) if isinstance(given, tuple) else given]
    except IndexError as error:
        raise QueryError(
            f"`body_indexes` does not fit the file's {count} bodies ({error}); use a file that was "
            "made for this robot"
        ) from None
