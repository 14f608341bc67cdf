"""What both examples need: a deck from the command line, and its robot in MuJoCo."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

import motiondeck

Array = NDArray[Any]

ASSETS = Path(__file__).resolve().parents[1] / "assets"


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--clips", help="a file, folder or manifest (default: the demo's)")
    parser.add_argument("--robot", default=str(ASSETS / "humanoid.xml"), help="its MJCF model")
    parser.add_argument("--fps", type=float, help="for files that store no frame rate")
    parser.add_argument("--budget", default="64MiB", help="the cache's hard limit")
    return parser


def open_deck(options: argparse.Namespace) -> motiondeck.Deck:
    source: dict[str, Any] = {"fps": options.fps}
    if options.clips is None:
        source = {"fps": 30, "source_quat": "xyzw", "source_joint_order": "mjcf"}
    clips = options.clips or ASSETS / "clips"
    return motiondeck.open(
        clips, robot=options.robot, device="cpu", budget=options.budget, **source
    )


def load_model(path: str, skeleton: motiondeck.Skeleton) -> mujoco.MjModel:
    """The robot on a floor, with no actuators, and with balls where the clips have them."""
    spec = mujoco.MjSpec.from_file(path)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    for part in [*spec.sensors, *spec.actuators, *spec.keys]:
        spec.delete(part)
    for name, kind in zip(skeleton.dof_names, skeleton.dof_kinds):
        # Where three hinges hold one rotation, each names a dof of a ball.
        hinge = spec.joint(name)
        if kind == "ball" and hinge is not None:
            hinge.type, hinge.limited = (
                mujoco.mjtJoint.mjJNT_BALL,
                mujoco.mjtLimited.mjLIMITED_FALSE,
            )
            for other in hinge.parent.joints[1:]:
                spec.delete(other)
    return spec.compile()


def to_qpos(model: mujoco.MjModel, root_pos: Array, root_wxyz: Array, dof_pos: Array) -> Array:
    """Moving by `dof_pos` from zero turns each ball's three dofs into MuJoCo's quaternion."""
    qpos = np.concatenate([root_pos, root_wxyz, np.zeros(model.nq - 7)])
    mujoco.mj_normalizeQuat(model, qpos)
    mujoco.mj_integratePos(model, qpos, np.concatenate([np.zeros(6), dof_pos]), 1)
    return qpos


def difference(model: mujoco.MjModel, start: Array, end: Array) -> Array:
    """From one qpos to another, by dof."""
    step = np.empty(model.nv)
    mujoco.mj_differentiatePos(model, step, 1, start, end)
    return step
