"""One simulated robot, pulled towards a reference by PD control of its joints and of its root."""

from __future__ import annotations

import mujoco
import numpy as np
from robot import Array, difference, to_qpos

DT, SUBSTEPS = 0.02, 4
# For the root's position, its rotation and each joint, in body weights per metre or radian.
STIFFNESS = (20, 5, 0.5)
DAMPING_SECONDS = 0.1
BODY_FIELDS = "body_pos", "body_rot", "body_vel", "body_ang_vel"


class Env:
    """A target is one row of a sample or of a tracker's targets, with wxyz rotations."""

    def __init__(self, model: mujoco.MjModel) -> None:
        weight = -model.opt.gravity[2] * model.body_subtreemass[0]
        self.stiffness = weight * np.repeat(STIFFNESS, [3, 3, model.nv - 6])
        # The damping is the model's, since MuJoCo integrates that stably at any strength.
        model.dof_damping, model.jnt_stiffness = DAMPING_SECONDS * self.stiffness, 0
        model.opt.timestep = DT / SUBSTEPS
        self.model, self.data = model, mujoco.MjData(model)

    def reset(self, target: dict[str, Array]) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos, self.data.qvel = self._generalised(target)
        mujoco.mj_kinematics(self.model, self.data)

    def step(self, target: dict[str, Array], residual: Array) -> Array:
        """Advances by DT, and returns what each dof still lacks."""
        model, data = self.model, self.data
        qpos, qvel = self._generalised(target)
        # The target is a step ahead, which already makes up for that much of the damping.
        pull = difference(model, data.qpos, qpos) + (DAMPING_SECONDS - DT) * qvel
        data.qfrc_applied = self.stiffness * (pull + residual)
        mujoco.mj_step(model, data, SUBSTEPS)
        mujoco.mj_kinematics(model, data)
        return difference(model, data.qpos, qpos)

    def pose(self) -> Array:
        """Root position, root rotation as xyzw, and dofs."""
        qpos = self.data.qpos
        zero = to_qpos(self.model, qpos[:3], qpos[3:7], np.zeros(self.model.nv - 6))
        return np.concatenate([qpos[[0, 1, 2, 4, 5, 6, 3]], difference(self.model, zero, qpos)[6:]])

    def _generalised(self, target: dict[str, Array]) -> tuple[Array, Array]:
        pos, rot, vel, ang_vel = (target[name][0].astype(float) for name in BODY_FIELDS)
        qpos = to_qpos(self.model, pos, rot, target["dof_pos"])
        # MuJoCo keeps the root's angular velocity in the root's own frame.
        spin = np.empty(3)
        mujoco.mju_rotVecQuat(spin, ang_vel, qpos[3:7] * [1, -1, -1, -1])
        return qpos, np.concatenate([vel, spin, target["dof_vel"]])


def bodies(envs: list[Env]) -> tuple[Array, Array]:
    """By environment and body: positions, and wxyz rotations. MuJoCo's body 0 is the world."""
    positions = np.array([env.data.xpos[1:] for env in envs])
    return positions, np.array([env.data.xquat[1:] for env in envs])
