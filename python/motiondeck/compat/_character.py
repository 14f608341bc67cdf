"""MimicKit's `KinCharModel`, which has a robot's bodies and joints but not its file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

from motiondeck.compat._files import cached_file


def as_mjcf(character: Any) -> Path:
    """A model with the same kinematics, and no shapes."""
    model = ElementTree.Element("mujoco", model="character")
    bodies = [ElementTree.SubElement(model, "worldbody")]
    positions, rotations = character._local_translation.tolist(), character._local_rotation.tolist()
    for index, name in enumerate(character.get_body_names()):
        parent = bodies[int(character.get_parent_id(index)) + 1]
        x, y, z, w = rotations[index]
        place = {"pos": _numbers(positions[index]), "quat": _numbers([w, x, y, z])}
        body = ElementTree.SubElement(parent, "body", place, name=name)
        bodies.append(body)
        if index == 0:
            ElementTree.SubElement(body, "freejoint")
        elif character.get_joint_dof_dim(index):
            joint = character.get_joint(index)
            is_ball = character.get_joint_dof_dim(index) == 3
            kind = {"type": "ball"} if is_ball else {"axis": _numbers(joint.axis.tolist())}
            ElementTree.SubElement(body, "joint", kind, name=joint.name or name)
    text = ElementTree.tostring(model, encoding="unicode")
    return cached_file(text, ".xml", key=text)


class JointRotations:
    """Turns dofs into a rotation for each body after the root, in a few calls for all joints."""

    def __init__(self, character: Any, device: torch.device) -> None:
        dofs, axes = [], []
        for body in range(1, character.get_num_joints()):
            first, count = character.get_joint_dof_idx(body), character.get_joint_dof_dim(body)
            if count == 3:
                dofs.append([first, first + 1, first + 2])
                axes.append([1.0] * 3)
            else:
                axis = character.get_joint(body).axis if count else torch.zeros(3)
                dofs.append([first if count else 0] * 3)
                axes.append(torch.nn.functional.normalize(axis, dim=0).tolist())
        self._dofs = torch.tensor(dofs, device=device)
        self._axes = torch.tensor(axes, dtype=torch.float32, device=device)

    def __call__(self, dof_pos: torch.Tensor) -> torch.Tensor:
        half = 0.5 * dof_pos[..., self._dofs] * self._axes
        angle = torch.linalg.norm(half, dim=-1, keepdim=True)
        return torch.cat([half * torch.sinc(angle / math.pi), angle.cos()], dim=-1)


def _numbers(values: list[float]) -> str:
    return " ".join(map(repr, values))
