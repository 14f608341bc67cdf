"""Exports against the files that other converters made from the same motions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from support import containers
from support.exports import angle_between, export_one, play_bvh
from support.settings import real_data

G1 = "robots/g1_29dof/g1_29dof_rev_1_0"


def assert_close(ours, theirs, limits):
    for key, limit in limits.items():
        assert_allclose(ours[key], theirs[key], atol=limit, rtol=0, err_msg=key)


def xyzw(file):
    return np.roll(file["body_quat_w"], -1, axis=-1)


def test_a_resampled_csv_gives_mjlabs_npz(tmp_path):
    robot = real_data("robots/g1_29dof_variants/mjlab_g1.xml")
    arguments = [real_data("g1_csv/jog_forward_loop_003__A022.csv"), "--robot", robot, "--fps", 120]
    options = ["--resample", 50, "--joint-order", "mjcf"]
    ours = np.load(export_one(arguments, "beyondmimic", tmp_path, *options))
    theirs = np.load(real_data("beyondmimic_npz/jog_forward_loop_003__A022.npz"))
    assert_close(ours, theirs, {"fps": 0, "joint_pos": 1e-5, "joint_vel": 1e-3})
    # Their root's rotation is up to 0.002 rad off a true slerp, which all of these inherit.
    assert angle_between(xyzw(ours), xyzw(theirs)) < 2e-3
    assert_close(ours, theirs, {"body_pos_w": 2e-3, "body_lin_vel_w": 0.05, "body_ang_vel_w": 0.05})


def test_a_csv_in_isaacs_order_gives_isaacs_npz(tmp_path):
    arguments = [real_data("g1_csv/right_kick_reference.csv"), "--robot", real_data(f"{G1}.xml")]
    arguments += ["--fps", 50, "--source-joint-order", "isaac"]
    ours = np.load(export_one(arguments, "beyondmimic", tmp_path))
    theirs = np.load(real_data("beyondmimic_npz/right_kick.npz"))
    assert_close(ours, theirs, {"fps": 0, "joint_pos": 1e-6, "joint_vel": 1e-4})
    # Theirs faces the other way, and its root takes another path.
    arms = [file["body_pos_w"] - file["body_pos_w"][:, :1] for file in (ours, theirs)]
    assert_allclose(arms[0] * [-1, -1, 1], arms[1], atol=1e-5)


@pytest.mark.parametrize("model", ["xml", "urdf"])
def test_velocities_are_those_that_isaac_recorded(model, tmp_path):
    path = real_data("beyondmimic_npz/soccer-standard-009_right.npz")
    arguments = [path, "--robot", real_data(f"{G1}.{model}")]
    ours, theirs = (
        dict(np.load(export_one(arguments, "beyondmimic", tmp_path))),
        dict(np.load(path)),
    )
    assert_close(ours, theirs, {"joint_pos": 1e-6, "joint_vel": 1e-4, "body_pos_w": 1e-5})
    assert angle_between(xyzw(ours), xyzw(theirs)) < 1e-5
    for file in (ours, theirs):
        # Their script gives the root's centre of mass the velocity of its origin, and repeats the
        # root's angular velocity at both ends.
        file["body_lin_vel_w"] = (file["body_lin_vel_w"] - file["body_lin_vel_w"][:, :1])[1:-1]
        file["body_ang_vel_w"] = file["body_ang_vel_w"][1:-1]
    assert_close(ours, theirs, {"body_lin_vel_w": 1e-3, "body_ang_vel_w": 1e-3})


def test_an_asap_clip_comes_back_as_it_was(tmp_path):
    path = min(real_data("dataset_g1_23dof_asap").iterdir())
    robot = real_data("robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml")
    out = export_one([path, "--robot", robot], "phc", tmp_path, "--extra-bodies", 3)
    ((name, ours),), ((_, theirs),) = containers.load(out).items(), containers.load(path).items()
    assert name == path.stem
    assert_close(ours, theirs, dict.fromkeys(["fps", "root_trans_offset", "pose_aa", "dof"], 1e-5))


def test_a_phc_smpl_clip_comes_back_as_it_was(tmp_path):
    path = real_data("phc_smpl_pkl/cmu_mocap_05_06.pkl")
    arguments = [path, "--robot", real_data("robots/smpl/smpl_0_humanoid.xml")]
    (ours,) = containers.load(export_one(arguments, "phc", tmp_path, "--torch")).values()
    (theirs,) = containers.load(path).values()
    assert_close(ours, theirs, {"fps": 0, "root_trans_offset": 1e-6})
    assert angle_between(ours["pose_quat_global"], theirs["pose_quat_global"]) < 1e-5
    poses = [Rotation.from_rotvec(it["pose_aa"].reshape(-1, 3)).as_quat() for it in (ours, theirs)]
    assert angle_between(*poses) < 1e-5


def test_a_bvh_file_comes_back_as_it_was(tmp_path):
    """This one has position channels on every joint."""
    path = real_data("bvh/bandai_dataset-1_walk_normal_002.bvh")
    ours, theirs = play_bvh(export_one([path], "bvh", tmp_path)), play_bvh(path)
    assert ours.names == theirs.names
    assert_allclose(ours.body_pos, theirs.body_pos, atol=1e-5)
