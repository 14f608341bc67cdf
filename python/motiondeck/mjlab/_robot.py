"""The simulated robot, as a model file to import clips with and as arrays for the tracker."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from uuid import uuid4

import torch
from mjlab.entity import Entity, EntityCfg
from mjlab.envs import ManagerBasedRlEnv
from torch import Tensor

# Its first three axes are y, z, x, and its last three z, x, y.
_YZXY = [1, 2, 0, 1]


def model_file(cfg: EntityCfg) -> Path:
    """The entity's MJCF, in the user's cache folder.

    The store knows an import by its robot's path, so equal robots get the same file in every run.
    """
    # The scene's own entity has been attached, which put a prefix on each of its names.
    entity = cfg.build()
    spec = entity.spec
    spec.meshdir = os.path.abspath(os.path.join(spec.modelfiledir, spec.meshdir))
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "motiondeck/robots")
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{uuid4()}.part"
    try:
        entity.write_xml(draft)
        path = folder / f"{hashlib.sha256(draft.read_bytes()).hexdigest()[:16]}.xml"
        if not path.exists():
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


class RobotState:
    """Views of MuJoCo's own arrays. mjlab's getters copy every body on each read.

    Attributes:
        body_names: The rows of the body arrays, which cover the whole scene.
    """

    def __init__(self, env: ManagerBasedRlEnv, robot: Entity, tracked: Tensor) -> None:
        data = env.sim.data
        indexing = robot.indexing
        self.body_pos: Tensor = data.xpos[:]
        self.body_rot: Tensor = data.xquat[:]
        self.body_ang_vel: Tensor = data.cvel[:, :, :3]
        self.dof_pos: Tensor = data.qpos[:, _span(indexing.joint_q_adr)]
        self.dof_vel: Tensor = data.qvel[:, _span(indexing.joint_v_adr)]
        # The free joint's seven values come just before the other joints'.
        self.qpos: Tensor = data.qpos[:, _span(indexing.joint_q_adr, before=7)]
        names = dict(zip(indexing.body_ids.tolist(), robot.body_names))
        self.body_names = [names.get(id, f"#{id}") for id in range(self.body_pos.shape[1])]

        ids = indexing.body_ids[tracked].long()
        roots = torch.full_like(ids, indexing.root_body_id)
        self._spin = _Columns(data.cvel[:], ids, _YZXY)
        self._origin = _Columns(data.xpos[:], ids, _YZXY)
        self._centre = _Columns(data.subtree_com[:], roots, _YZXY)
        self._vel_at_centre = _Columns(data.cvel[:], ids, [3, 4, 5])
        self._body_vel = torch.zeros_like(self.body_pos)
        self._vel_at_origin = _Columns(self._body_vel, ids, [0, 1, 2])

    def body_vel(self) -> Tensor:
        """At the tracked links' origins. MuJoCo keeps velocities at the robot's centre of mass."""
        # This is a cross product by whole columns, since `torch.cross` is slow on a CPU.
        spin = self._spin.read()
        arm = self._origin.read().sub_(self._centre.read())
        velocity = self._vel_at_centre.read()
        velocity.addcmul_(spin[:, :3], arm[:, 1:]).addcmul_(spin[:, 1:], arm[:, :3], value=-1)
        self._vel_at_origin.write(velocity)
        return self._body_vel


class _Columns:
    """Some axes of some bodies of an [N, bodies, axes] array, as [N, axes, bodies]."""

    def __init__(self, array: Tensor, bodies: Tensor, axes: list[int]) -> None:
        self._rows = array.view(len(array), -1)
        self._shape = len(array), len(axes), len(bodies)
        self._columns = torch.cat([bodies * array.shape[2] + axis for axis in axes])

    def read(self) -> Tensor:
        return self._rows.index_select(1, self._columns).view(self._shape)

    def write(self, values: Tensor) -> None:
        self._rows.index_copy_(1, self._columns, values.flatten(1))


def _span(addresses: Tensor, before: int = 0) -> slice:
    return slice(int(addresses[0]) - before, int(addresses[-1]) + 1)
