"""mjlab's tracking terms, under the same names and with the same parameters, read from the tracker.

Observations are views of the tracker's arrays, which mjlab's observation manager copies.
"""

from __future__ import annotations

from typing import Optional, Sequence

from mjlab.envs import ManagerBasedRlEnv as Env
from mjlab.managers.scene_entity_config import SceneEntityCfg
from torch import Tensor

from motiondeck.mjlab._command import command_of

__all__ = [
    "bad_anchor_ori",
    "bad_anchor_pos",
    "bad_anchor_pos_z_only",
    "bad_motion_body_pos",
    "bad_motion_body_pos_z_only",
    "motion_anchor_ori_b",
    "motion_anchor_pos_b",
    "motion_global_anchor_orientation_error_exp",
    "motion_global_anchor_position_error_exp",
    "motion_global_body_angular_velocity_error_exp",
    "motion_global_body_linear_velocity_error_exp",
    "motion_relative_body_orientation_error_exp",
    "motion_relative_body_position_error_exp",
    "robot_body_ori_b",
    "robot_body_pos_b",
]

Names = Optional[Sequence[str]]


def motion_anchor_pos_b(env: Env, command_name: str) -> Tensor:
    return command_of(env, command_name).targets["anchor_pos_b"]


def motion_anchor_ori_b(env: Env, command_name: str) -> Tensor:
    return command_of(env, command_name).targets["anchor_rot6d_b"]


def robot_body_pos_b(env: Env, command_name: str) -> Tensor:
    return command_of(env, command_name).targets["robot_pos_b"].flatten(1)


def robot_body_ori_b(env: Env, command_name: str) -> Tensor:
    return command_of(env, command_name).targets["robot_rot6d_b"].flatten(1)


def motion_global_anchor_position_error_exp(env: Env, command_name: str, std: float) -> Tensor:
    return _reward(command_of(env, command_name).anchor_error("body_pos").square(), std)


def motion_global_anchor_orientation_error_exp(env: Env, command_name: str, std: float) -> Tensor:
    return _reward(command_of(env, command_name).anchor_error("body_rot").square(), std)


def motion_relative_body_position_error_exp(
    env: Env, command_name: str, std: float, body_names: Names = None
) -> Tensor:
    return _body_reward(command_of(env, command_name).body_errors("anchored_pos", body_names), std)


def motion_relative_body_orientation_error_exp(
    env: Env, command_name: str, std: float, body_names: Names = None
) -> Tensor:
    return _body_reward(command_of(env, command_name).body_errors("anchored_rot", body_names), std)


def motion_global_body_linear_velocity_error_exp(
    env: Env, command_name: str, std: float, body_names: Names = None
) -> Tensor:
    return _body_reward(command_of(env, command_name).body_errors("body_vel", body_names), std)


def motion_global_body_angular_velocity_error_exp(
    env: Env, command_name: str, std: float, body_names: Names = None
) -> Tensor:
    return _body_reward(command_of(env, command_name).body_errors("body_ang_vel", body_names), std)


def bad_anchor_pos(env: Env, command_name: str, threshold: float) -> Tensor:
    return command_of(env, command_name).anchor_error("body_pos") > threshold


def bad_anchor_pos_z_only(env: Env, command_name: str, threshold: float) -> Tensor:
    return command_of(env, command_name).anchor_error("height") > threshold


def bad_anchor_ori(
    env: Env, asset_cfg: SceneEntityCfg, command_name: str, threshold: float
) -> Tensor:
    """mjlab reads only the direction of gravity from `asset_cfg`, and that is always down."""
    return command_of(env, command_name).errors["tilt"] > threshold


def bad_motion_body_pos(
    env: Env, command_name: str, threshold: float, body_names: Names = None
) -> Tensor:
    return (command_of(env, command_name).body_errors("anchored_pos", body_names) > threshold).any(
        -1
    )


def bad_motion_body_pos_z_only(
    env: Env, command_name: str, threshold: float, body_names: Names = None
) -> Tensor:
    return (command_of(env, command_name).body_errors("height", body_names) > threshold).any(-1)


def _body_reward(errors: Tensor, std: float) -> Tensor:
    return _reward(errors.square().mean(-1), std)


def _reward(squared: Tensor, std: float) -> Tensor:
    return squared.mul_(-1 / std**2).exp_()
