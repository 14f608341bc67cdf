"""The `MotionLoader` of BeyondMimic and of mjlab, from `tasks/tracking/mdp/commands.py`."""

from __future__ import annotations

import inspect
from typing import Any, Sequence

import numpy as np
import torch

from motiondeck import Deck, QueryError
from motiondeck.compat._sources import PathLike, open_clip

__all__ = ["MotionLoader"]

_FIX = "use a file that was exported for the trainer's robot"


class MotionLoader:
    """One clip as real tensors, which the trainer indexes by frame. Quaternions are wxyz.

    The tensors are the caller's and lie outside the budget, and nothing stays pinned.

    Where the file names its joints and bodies, they are put in the trainer's order, and a file
    whose names are not the trainer's is refused. The trainer's names are those of `self.robot` in
    the `MotionCommand` that makes this loader, unless they are given here.

    Args:
        motion_file: The clip's file. With `deck`, its path ends in the name of one of its clips.
        body_indexes: The bodies to keep, by their place in the trainer's robot. With no trainer,
            or in a file with no names, by their place in the file.
        device: Where the tensors are.
        budget: The cache's hard limit.
        deck: An open or connected deck to read from.
        layout: `"joints"` leaves out the tables of all bodies, `_body_pos_w` and the like. The
            others have the file's numbers in either layout.
        joint_names: The trainer's joints, in its order.
        body_names: The trainer's bodies, in its order.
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
        joint_names: Sequence[str] | None = None,
        body_names: Sequence[str] | None = None,
    ) -> None:
        if layout not in ("bodies", "joints"):
            raise QueryError(f"`layout` is {layout!r}; give 'bodies' or 'joints'")
        deck, clip = open_clip(motion_file, deck=deck, device="cpu", budget=budget, layout="bodies")
        skeleton = deck.skeleton(clip)
        if set(skeleton.dof_kinds) - {"unknown"}:
            # Its tables would be in the model's order, which is not the order that Isaac Lab uses.
            raise QueryError(
                f"{motion_file} does not store its bodies in a simulator's order; convert it with "
                "`motiondeck export --format beyondmimic`, and for mjlab `--joint-order mjcf`"
            )
        robot = _callers_robot()
        if robot is not None:
            joint_names = robot.joint_names if joint_names is None else joint_names
            body_names = robot.body_names if body_names is None else body_names
        joints = _joint_columns(motion_file, skeleton.dof_names, joint_names)
        kept, every_body = _body_columns(motion_file, skeleton.body_names, body_names, body_indexes)
        clip_state = deck.read(clip, quat="wxyz")

        def table(field: str, columns: Any) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(clip_state[field][:, columns])).to(device)

        self.fps = np.array([deck.fps[clip]])
        self.time_step_total = int(deck.num_frames[clip])
        self.joint_pos = table("dof_pos", joints)
        self.joint_vel = table("dof_vel", joints)
        self.body_pos_w = table("body_pos", kept)
        self.body_quat_w = table("body_rot", kept)
        self.body_lin_vel_w = table("body_vel", kept)
        self.body_ang_vel_w = table("body_ang_vel", kept)
        self._body_indexes = body_indexes
        if layout == "bodies" and every_body is not None:
            self._body_pos_w = table("body_pos", every_body)
            self._body_quat_w = table("body_rot", every_body)
            self._body_lin_vel_w = table("body_vel", every_body)
            self._body_ang_vel_w = table("body_ang_vel", every_body)


def _callers_robot() -> Any:
    """The `robot` of the nearest object on the call stack that has one, or `None`.

    Both trainers make their loader in `MotionCommand.__init__`, after setting `self.robot`, and
    pass it no names. Looking there lets the class be swapped in with no other edit.
    """
    frame = inspect.currentframe()
    while frame is not None:
        robot = inspect.getattr_static(frame.f_locals.get("self"), "robot", None)
        if hasattr(robot, "joint_names") and hasattr(robot, "body_names"):
            return robot
        frame = frame.f_back
    return None


def _are_unnamed(names: Sequence[str], kind: str) -> bool:
    """Whether these are the names that import makes up for a file that has none."""
    return all(name == f"{kind}_{index}" for index, name in enumerate(names))


def _joint_columns(file: PathLike, stored: Sequence[str], wanted: Sequence[str] | None) -> Any:
    """The file's column for each of the trainer's joints."""
    if wanted is None:
        return slice(None)
    if _are_unnamed(stored, "dof"):
        if len(stored) != len(wanted):
            counts = f"{len(stored)} joints, and the trainer's robot has {len(wanted)}"
            raise QueryError(f"{file} has {counts}; {_FIX}")
        return slice(None)
    for name in wanted:
        if name not in stored:
            raise QueryError(f"{file} lacks the trainer's joint `{name}`; {_FIX}")
    for name in stored:
        if name not in wanted:
            raise QueryError(f"{file} has joint `{name}`, which the trainer's robot lacks; {_FIX}")
    return [stored.index(name) for name in wanted]


def _body_columns(
    file: PathLike, stored: Sequence[str], wanted: Sequence[str] | None, body_indexes: Any
) -> tuple[Any, Any]:
    """The file's columns for `body_indexes`, and for all the trainer's bodies if it has them."""
    if wanted is None or _are_unnamed(stored, "body"):
        return _indexes(body_indexes, len(stored), "the file's"), slice(None)
    columns = np.array([stored.index(name) if name in stored else -1 for name in wanted])
    tracked = _indexes(body_indexes, len(wanted), "the trainer's")
    for body in np.ravel(tracked):
        if columns[body] < 0:
            raise QueryError(f"{file} lacks the tracked body `{wanted[body]}`; {_FIX}")
    return columns[tracked], columns if np.all(columns >= 0) else None


def _indexes(body_indexes: Any, count: int, owner: str) -> Any:
    given = body_indexes.cpu().numpy() if isinstance(body_indexes, torch.Tensor) else body_indexes
    try:
        return np.arange(count)[list(given) if isinstance(given, tuple) else given]
    except IndexError as error:
        raise QueryError(
            f"`body_indexes` does not fit {owner} {count} bodies ({error}); {_FIX}"
        ) from None
