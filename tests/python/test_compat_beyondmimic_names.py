"""BeyondMimic's drop-in matches a file's names to those of the trainer's robot."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import motiondeck
from motiondeck.compat.beyondmimic import MotionLoader

JOINTS, BODIES = ["hip", "knee", "neck"], ["pelvis", "thigh", "shin", "head"]
TRAINERS_JOINTS, TRAINERS_BODIES = ["neck", "hip", "knee"], ["pelvis", "head", "thigh", "shin"]


class MotionCommand:
    """Makes its loader as both trainers do: with a robot at hand, and passing no names."""

    def __init__(self, file, tracked, joints=TRAINERS_JOINTS, bodies=TRAINERS_BODIES):
        self.robot = SimpleNamespace(joint_names=joints, body_names=bodies)
        body_indexes = torch.tensor([bodies.index(name) for name in tracked])
        self.motion = MotionLoader(file, body_indexes, device="cpu")


@pytest.fixture
def arrays():
    random = np.random.default_rng(0).random
    vectors = ("body_pos_w", "body_lin_vel_w", "body_ang_vel_w")
    return (
        {key: random((5, 3), np.float32) for key in ("joint_pos", "joint_vel")}
        | {key: random((5, 4, 3), np.float32) for key in vectors}
        | {"body_quat_w": np.tile(np.eye(4, dtype=np.float32), (5, 1, 1)), "fps": [50]}
    )


@pytest.fixture
def named(arrays, tmp_path):
    np.savez(tmp_path / "named.npz", **arrays, joint_names=JOINTS, body_names=BODIES)
    return tmp_path / "named.npz"


@pytest.mark.parametrize("names_from", ["caller", "keywords"])
def test_a_named_file_comes_in_the_trainers_order(names_from, named, arrays):
    if names_from == "caller":
        loader = MotionCommand(named, ["head", "shin"]).motion
    else:
        names = {"joint_names": tuple(TRAINERS_JOINTS), "body_names": tuple(TRAINERS_BODIES)}
        loader = MotionLoader(named, [1, 3], **names)
    for key in ("joint_pos", "joint_vel"):
        assert_array_equal(getattr(loader, key), arrays[key][:, [2, 0, 1]])
    for key in ("body_pos_w", "body_quat_w", "body_lin_vel_w", "body_ang_vel_w"):
        assert_array_equal(getattr(loader, key), arrays[key][:, [3, 2]])
        assert_array_equal(getattr(loader, f"_{key}"), arrays[key][:, [0, 3, 1, 2]])


def test_the_file_may_lack_a_body_only_if_it_is_not_tracked(named, arrays):
    bodies = ["pelvis", "imu", "head", "thigh", "shin"]
    loader = MotionCommand(named, ["head"], bodies=bodies).motion
    assert_array_equal(loader.body_pos_w, arrays["body_pos_w"][:, [3]])
    assert not hasattr(loader, "_body_pos_w")
    with pytest.raises(motiondeck.QueryError, match="lacks the tracked body `imu`"):
        MotionCommand(named, ["imu"], bodies=bodies)


def test_a_file_with_other_joints_is_refused(named):
    with pytest.raises(motiondeck.QueryError, match="lacks the trainer's joint `ankle`"):
        MotionCommand(named, ["head"], joints=["neck", "hip", "ankle"])
    with pytest.raises(motiondeck.QueryError, match="joint `knee`, which the trainer's robot"):
        MotionCommand(named, ["head"], joints=["neck", "hip"])


def test_a_file_with_no_names_keeps_its_order_and_must_have_as_many_joints(arrays, tmp_path):
    np.savez(tmp_path / "bare.npz", **arrays)
    loader = MotionCommand(tmp_path / "bare.npz", ["head"]).motion
    assert_array_equal(loader.joint_pos, arrays["joint_pos"])
    assert_array_equal(loader.body_pos_w, arrays["body_pos_w"][:, [1]])
    with pytest.raises(motiondeck.QueryError, match="3 joints, and the trainer's robot has 2"):
        MotionCommand(tmp_path / "bare.npz", ["head"], joints=["neck", "hip"])
