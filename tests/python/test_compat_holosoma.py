"""The drop-in for holosoma's `MotionLoader`."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck.compat.holosoma import MotionLoader
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.peers import assert_close, held_clips
from support.reference import Motion, Robot
from support.settings import real_data

BODY_KEYS = {
    "body_pos_w": "body_pos",
    "body_quat_w": "body_rot",
    "body_lin_vel_w": "body_vel",
    "body_ang_vel_w": "body_ang_vel",
}
OBJECT_KEYS = ("object_pos_w", "object_quat_w", "object_lin_vel_w")
BODIES, JOINTS = ["pelvis", "right_hand", "head_top", "right_hand"], ["right_wrist", "left_hip_yaw"]


@pytest.fixture
def file(tmp_path):
    """A demo clip with an object, MuJoCo's `world` body, and the root among the joints."""
    robot = Robot(DEMO_ROBOT)
    state = Motion.from_csv(DEMO_CLIPS / "kick.csv", robot, 30).at_frames
    tables = {key: np.insert(state[it], 0, 0, axis=1) for key, it in BODY_KEYS.items()}
    tables["body_quat_w"][:, 0, 3] = 1
    tables["body_quat_w"] = np.roll(tables["body_quat_w"], 1, axis=-1)
    root = [tables[key][:, 1] for key in BODY_KEYS]
    np.savez(
        tmp_path / "kick.npz",
        fps=[30],
        body_names=["world", *robot.body_names],
        joint_names=robot.dof_names,
        joint_pos=np.hstack([*root[:2], state["dof_pos"]]),
        joint_vel=np.hstack([*root[2:], state["dof_vel"]]),
        object_pos_w=root[0] + 1,
        object_quat_w=Rotation.from_rotvec(root[0]).as_quat(),
        object_lin_vel_w=root[2] - 1,
        **tables,
    )
    return tmp_path / "kick.npz"


def assert_has_the_files_tables(loader, path, bodies, joints):
    file = np.load(path)
    bodies = [file["body_names"].tolist().index(name) for name in bodies]
    joints = [file["joint_names"].tolist().index(name) for name in joints]
    assert (loader.time_step_total, loader.fps) == (len(file["joint_pos"]), file["fps"])
    assert loader.has_object == ("object_pos_w" in file)
    expected = {key: file[key][:, bodies] for key in BODY_KEYS}
    expected["joint_pos"] = file["joint_pos"][:, 7:][:, joints]
    expected["joint_vel"] = file["joint_vel"][:, 6:][:, joints]
    for key, width in zip(OBJECT_KEYS, (3, 4, 3), strict=True):
        expected[key] = file.get(key, np.zeros((0, width)))
    for key, table in expected.items():
        xyzw = np.roll(table, -1, axis=-1) if "quat" in key else table
        assert_close(getattr(loader, key), np.float32(xyzw), 1e-6 if "quat" in key else 0)


def test_a_real_file_comes_in_the_trainers_order():
    path = real_data("beyondmimic_npz/holosoma_sub3_largebox_003_mj.npz")
    bodies, joints = (np.load(path)[key].tolist()[:0:-1] for key in ("body_names", "joint_names"))
    assert_has_the_files_tables(MotionLoader(str(path), bodies, joints), path, bodies, joints)


def test_an_object_and_a_repeated_body_outlive_the_deck(file, gpu):
    with motiondeck.open(file, robot=DEMO_ROBOT, device=gpu.name) as deck:
        loader = MotionLoader(file, BODIES, JOINTS, device="cpu", deck=deck)
        assert held_clips(deck) == 0
    assert_has_the_files_tables(loader, file, BODIES, JOINTS)


@pytest.mark.parametrize("prepend", [True, False])
def test_a_transition_is_laid_out_as_holosoma_does_it(file, prepend):
    loader = MotionLoader(file, BODIES, JOINTS)
    frames = loader.time_step_total
    before, added, segments = {}, {}, {}
    for key in ("joint_pos", "joint_vel", *BODY_KEYS, *OBJECT_KEYS):
        before[key] = getattr(loader, key)
        added[key] = before[key][5:7] + 1
        columns = {"body": loader._body_indexes, "joint": loader._joint_indexes}
        segment = torch.zeros(2, *getattr(loader, f"_{key}").shape[1:])
        segment[:, columns.get(key.split("_")[0], slice(None))] = added[key]
        segments[key.removesuffix("_w")] = segment

    assert loader.extend_with_segments(segments, prepend=prepend) is loader
    assert loader.time_step_total == frames + 2
    for key, table in before.items():
        expected = torch.cat([added[key], table] if prepend else [table, added[key]])
        assert getattr(loader, key).equal(expected) and getattr(loader, f"_{key}").equal(expected)


def test_holosoma_finds_the_file(file, monkeypatch):
    for name, members in {
        "": {"__spec__": ModuleSpec("holosoma", None)},
        ".utils.path": {"resolve_data_file_path": {"holosoma/data/kick.npz": "found"}.get},
        ".utils.file_cache": {"get_cached_file_path": {"found": str(file)}.get},
    }.items():
        monkeypatch.setitem(sys.modules, f"holosoma{name}", SimpleNamespace(**members))
    loader = MotionLoader("holosoma/data/kick.npz", BODIES, JOINTS)
    assert_has_the_files_tables(loader, file, BODIES, JOINTS)


def test_a_missing_name_is_refused(file):
    with pytest.raises(motiondeck.QueryError, match="lacks the trainer's body `tail`"):
        MotionLoader(file, ["tail"], JOINTS)
    with pytest.raises(motiondeck.QueryError, match="lacks the trainer's joint `wag`"):
        MotionLoader(file, BODIES, ["wag"])
