"""holosoma's `MotionLoader`, from `holosoma/managers/command/terms/wbt.py`."""

from __future__ import annotations

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Mapping, Sequence

import numpy as np
import torch

from motiondeck import Deck, QueryError
from motiondeck.compat._fixed import has_channel
from motiondeck.compat._sources import PathLike, open_clip

__all__ = ["MotionLoader"]

# By each table's name, less any `_w`: its field, and for an object's its width.
_JOINTS = {"joint_pos": "dof_pos", "joint_vel": "dof_vel"}
_BODIES = {
    "body_pos": "body_pos",
    "body_quat": "body_rot",
    "body_lin_vel": "body_vel",
    "body_ang_vel": "body_ang_vel",
}
_OBJECT = {
    "object_pos": ("object_pos", 3),
    "object_quat": ("object_rot", 4),
    "object_lin_vel": ("object_vel", 3),
}


class MotionLoader:
    """One clip as real tensors, in the order of the trainer's robot. Quaternions are xyzw.

    The tensors are the caller's and lie outside the budget, and nothing stays pinned. They are
    `joint_pos`, `joint_vel`, `body_pos_w`, `body_quat_w`, `body_lin_vel_w`, `body_ang_vel_w`, and
    `object_pos_w`, `object_quat_w` and `object_lin_vel_w`, which are empty unless `has_object`.

    Args:
        motion_file: The clip's file. With `deck`, its path ends in the name of one of its clips.
        robot_body_names: The trainer's bodies. A name may be repeated.
        robot_joint_names: The trainer's joints.
        device: Where the tensors are.
        budget: The cache's hard limit.
        deck: An open or connected deck to read from.
    """

    def __init__(
        self,
        motion_file: PathLike,
        robot_body_names: Sequence[str],
        robot_joint_names: Sequence[str],
        device: Any = "cpu",
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
    ) -> None:
        path = _local_path(motion_file) if deck is None else motion_file
        deck, clip = open_clip(path, deck=deck, device="cpu", budget=budget, layout="bodies")
        skeleton = deck.skeleton(clip)
        joints = _columns(motion_file, "joint", skeleton.dof_names, robot_joint_names)
        bodies = _columns(motion_file, "body", skeleton.body_names, robot_body_names)
        self.fps = np.array([deck.fps[clip]])
        self.time_step_total = int(deck.num_frames[clip])
        self.has_object = has_channel(deck, clip, "object_pos")
        # holosoma lays out a transition by these, so a repeated name has one column there too.
        self._joint_indexes = _first_places(robot_joint_names, device)
        self._body_indexes = _first_places(robot_body_names, device)

        state = deck.read(clip)
        tables: dict[str, Any] = {}
        tables.update({name: state[field][:, joints] for name, field in _JOINTS.items()})
        tables.update({name: state[field][:, bodies] for name, field in _BODIES.items()})
        for name, (channel, width) in _OBJECT.items():
            absent = np.zeros((0, width), np.float32)
            tables[name] = deck.read(clip, fields=channel)[channel] if self.has_object else absent
        for name, table in tables.items():
            self._set_table(name, torch.from_numpy(np.ascontiguousarray(table)).to(device))

    def extend_with_segments(
        self, segments: Mapping[str, torch.Tensor], prepend: bool
    ) -> MotionLoader:
        """Adds frames before or after the clip, and returns this loader."""
        added = {name: segments[name][:, self._joint_indexes] for name in _JOINTS}
        added.update({name: segments[name][:, self._body_indexes] for name in _BODIES})
        added.update({name: segments[name] for name in _OBJECT if self.has_object})
        for name, frames in added.items():
            table = getattr(self, _attribute(name))
            self._set_table(name, torch.cat([frames, table] if prepend else [table, frames]))
        self.time_step_total += len(added["joint_pos"])
        return self

    def _set_table(self, name: str, table: torch.Tensor) -> None:
        """holosoma reads each table under a private name too."""
        setattr(self, _attribute(name), table)
        setattr(self, f"_{_attribute(name)}", table)


def _attribute(name: str) -> str:
    return name if name in _JOINTS else f"{name}_w"


def _local_path(file: PathLike) -> PathLike:
    """holosoma finds the files of its package and downloads remote ones, where it is installed."""
    if find_spec("holosoma") is None:
        return file
    found = import_module("holosoma.utils.path").resolve_data_file_path(os.fspath(file))
    path: str = import_module("holosoma.utils.file_cache").get_cached_file_path(found)
    return path


def _columns(file: PathLike, kind: str, stored: Sequence[str], wanted: Sequence[str]) -> list[int]:
    for name in wanted:
        if name not in stored:
            raise QueryError(
                f"{file} lacks the trainer's {kind} `{name}`; use a file that was made for the "
                "trainer's robot, and that names its joints and bodies"
            )
    return [stored.index(name) for name in wanted]


def _first_places(names: Sequence[str], device: Any) -> torch.Tensor:
    return torch.tensor([names.index(name) for name in names], dtype=torch.int64, device=device)
