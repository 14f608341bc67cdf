"""SONIC's paired SMPL and SOMA motion, which the import keeps as channels of the robot's clips."""

from __future__ import annotations

import os
import warnings
from typing import Any

import torch

from motiondeck import SourceWarning
from motiondeck.compat._load import State
from motiondeck.compat._sources import setting


class Pairs:
    """The paired motion that a config asks for, and the device of the trainer that reads it.

    Attributes:
        paths: For `smpl` and `soma`, if the config names files: their folder or file.
        channels: The fields that come from those files.
        flags: For each of `paths`: the channel that is 1 in a clip that has a pair.
        dummies: For each field that is asked for and has no files: its one row.
    """

    def __init__(self, config: Any, device: torch.device) -> None:
        self.soma_joints: int = setting(config, "num_soma_joints", 26)
        smpl = {
            "smpl_pose": torch.zeros(72),
            "smpl_joints": torch.zeros(24, 3),
            "smpl_transl": torch.zeros(3),
        }
        soma = {
            "soma_joints": torch.zeros(self.soma_joints, 3),
            "soma_root_quat": torch.tensor([1.0, 0, 0, 0]),
            "soma_transl": torch.zeros(3),
        }
        self.paths: dict[str, Any] = {}
        self.channels: list[str] = []
        self.dummies: State = {}
        for human, rows in (("smpl", smpl), ("soma", soma)):
            path = setting(config, f"{human}_motion_file", None)
            if path is None:
                continue
            if _has_files(human, path):
                self.paths[human] = path
                self.channels += rows
            else:
                self.dummies.update({name: row.to(device) for name, row in rows.items()})
        self.flags = [f"has_{human}" for human in self.paths]

    def dummy(self, field: str, rows: int) -> torch.Tensor:
        row = self.dummies[field]
        return row.repeat(rows, *[1] * row.ndim)


def with_hands(smpl_pose: torch.Tensor) -> torch.Tensor:
    """The channel `smpl_pose` with the last two joints, which SONIC sets to zero."""
    return torch.nn.functional.pad(smpl_pose, (0, 6))


def _has_files(human: str, path: Any) -> bool:
    if path in ("dummy", "zeros"):
        return False
    if not os.path.exists(path):
        message = f"`{human}_motion_file` is {path}, which does not exist, so no clip has a pair"
        warnings.warn(message, SourceWarning, stacklevel=4)
        return False
    return True
