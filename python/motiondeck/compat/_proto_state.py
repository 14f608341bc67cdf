"""The states that ProtoMotions' `MotionLib` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Callable

import torch


def state_maker() -> Callable[..., Any]:
    """Makes ProtoMotions' own `RobotState` from its fields, or ours where it is not installed."""
    if find_spec("protomotions") is None:
        return RobotState
    module = import_module("protomotions.simulator.base_simulator.simulator_state")
    return partial(module.RobotState, state_conversion=module.StateConversion.COMMON)


@dataclass
class RobotState:
    """The same fields, for reading ProtoMotions' files without ProtoMotions."""

    dof_pos: torch.Tensor
    dof_vel: torch.Tensor
    rigid_body_pos: torch.Tensor
    rigid_body_rot: torch.Tensor
    rigid_body_vel: torch.Tensor
    rigid_body_ang_vel: torch.Tensor
    rigid_body_contacts: torch.Tensor | None = None
    local_rigid_body_rot: torch.Tensor | None = None

    def __getitem__(self, field: str) -> Any:
        return getattr(self, field)

    @property
    def root_pos(self) -> torch.Tensor:
        return self.rigid_body_pos[..., 0, :]

    @property
    def root_rot(self) -> torch.Tensor:
        return self.rigid_body_rot[..., 0, :]

    @property
    def root_vel(self) -> torch.Tensor:
        return self.rigid_body_vel[..., 0, :]

    @property
    def root_ang_vel(self) -> torch.Tensor:
        return self.rigid_body_ang_vel[..., 0, :]
