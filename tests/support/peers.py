"""For the tests of the drop-in classes that hold one list of clips: their trainers' side."""

import warnings
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from support.reference import Robot


@pytest.fixture(params=["cpu", "standin"])
def on_each_back_end(request, has_passed):
    """Gives a class's keywords: none for the CPU, or a deck of the same files on the stand-in."""
    if request.param == "cpu":
        yield lambda *_, **__: {}
        return
    gpu = request.getfixturevalue("gpu")

    def keywords(sources, **options):
        with warnings.catch_warnings(action="ignore"):
            return {
                "deck": decks.enter_context(motiondeck.open(sources, device=gpu.name, **options))
            }

    with ExitStack() as decks, gpu.counting() as work:
        yield keywords
    if has_passed():
        assert work.launches > 0


def assert_close(got, expected, limit):
    """Quaternions, which are whatever has four values in a row, may differ in sign."""
    assert got.dtype == torch.float32 and got.is_contiguous()
    got, expected = got.numpy(), np.asarray(expected)
    assert got.shape == expected.shape
    if got.shape[-1] == 4:
        expected = expected * np.sign((got * expected).sum(-1, keepdims=True))
    np.testing.assert_allclose(got, expected, rtol=0, atol=limit)


def lerp(early, late, share):
    share = share.reshape(-1, *[1] * (early.ndim - 1))
    return (1 - share) * early + share * late


def slerp(early, late, share):
    """Exactly, for xyzw rotations of shape [B, ..., 4]."""
    first, second = (Rotation.from_quat(it.reshape(-1, 4)) for it in (early, late))
    share = np.repeat(share, len(first) // len(share))[:, None]
    step = Rotation.from_rotvec((first.inv() * second).as_rotvec() * share)
    return (first * step).as_quat().reshape(early.shape)


def held_clips(deck):
    return deck.stats()["caches"][0]["held_clips"]


class Character:
    """What MimicKit's `KinCharModel` knows of a robot, as MuJoCo reads it."""

    def __init__(self, path):
        self.robot = Robot(path)
        self._model = model = self.robot.model
        self._local_translation = torch.tensor(model.body_pos[1:]).float()
        self._local_rotation = torch.tensor(np.roll(model.body_quat[1:], -1, axis=1)).float()

    def get_body_names(self):
        return self.robot.body_names

    def get_num_joints(self):
        return len(self.robot.body_names)

    def get_dof_size(self):
        return len(self.robot.dof_names)

    def get_parent_id(self, body):
        return torch.tensor(self.robot.parents[body])

    def get_joint_dof_dim(self, body):
        return int(self._model.body_dofnum[body + 1])

    def get_joint_dof_idx(self, body):
        return sum(map(self.get_joint_dof_dim, range(1, body)))

    def get_joint(self, body):
        joint = self._model.joint(self._model.body_jntadr[body + 1])
        if self.get_joint_dof_dim(body) == 3:
            return SimpleNamespace(name=joint.name.rpartition("_")[0], axis=None)
        return SimpleNamespace(name=joint.name, axis=torch.tensor(joint.axis).float())

    def rotations(self, dof_pos):
        """[T, J - 1, 4] for [T, D]."""
        vectors = np.zeros((len(dof_pos), self.get_num_joints() - 1, 3))
        for body in range(1, self.get_num_joints()):
            first, count = self.get_joint_dof_idx(body), self.get_joint_dof_dim(body)
            if count:
                axis = 1 if count == 3 else self.get_joint(body).axis.numpy()
                vectors[:, body - 1] = dof_pos[:, first : first + count] * axis
        return Rotation.from_rotvec(vectors.reshape(-1, 3)).as_quat().reshape(len(dof_pos), -1, 4)

    def rot_to_dof(self, joint_rot):
        dofs = []
        for body in range(1, self.get_num_joints()):
            vector = torch.tensor(Rotation.from_quat(joint_rot[:, body - 1].numpy()).as_rotvec())
            if self.get_joint_dof_dim(body) == 3:
                dofs.append(vector.float())
            elif self.get_joint_dof_dim(body):
                dofs.append(vector.float() @ self.get_joint(body).axis[:, None])
        return torch.cat(dofs, dim=1)
