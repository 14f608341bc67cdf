"""Formats of a root and joint values, SONIC's deployment pickle, and `--keys`."""

import json
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.process import info, run
from support.reference import Motion, Robot
from support.settings import real_data

ROBOT = ["--robot", DEMO_ROBOT]
WALK = Motion.from_csv(DEMO_CLIPS / "walk.csv", Robot(DEMO_ROBOT), 30)
POS, XYZW, JOINTS = WALK.root_pos, WALK.root_rot.as_quat(), WALK.dof_pos
WXYZ = np.roll(XYZW, 1, axis=1)
QPOS, NAMES = np.hstack([POS, WXYZ, JOINTS]), WALK.robot.dof_names


def legged_gym(rows, **others):
    return {"LoopMode": "Wrap", "FrameDuration": 0.03333, "Frames": rows.tolist()} | others


def save(path, content):
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".txt":
        path.write_text(json.dumps(content))
    else:
        path.write_bytes(pickle.dumps(content))
    return path


def assert_walks(server, clip=0):
    assert (server.clip(clip)["frames"], server.clip(clip)["fps"]) == (WALK.frames, 30)
    played = server.frames(clip, count=WALK.frames)["body_pos"]
    assert_allclose(played, WALK.at_frames["body_pos"], atol=3e-4)


FILES = {
    "qpos.npz": ({"qpos": QPOS, "fps": 30}, []),
    "qpos.npy": (QPOS, ["--fps", 30]),
    "named_qpos.npz": ({"qpos": QPOS, "frequency": 30.0, "joint_names": ["root", *NAMES]}, []),
    "drake.npz": ({"qpos": np.hstack([WXYZ, POS, JOINTS]), "fps": 30}, []),
    "phuma.npy": ({"root_trans": POS, "root_ori": XYZW, "dof_pos": JOINTS, "fps": 30}, []),
    "pyroki.npz": (
        {"base_frame_pos": POS, "base_frame_wxyz": WXYZ, "joint_angles": JOINTS},
        ["--fps", 30],
    ),
    "base_pos_w.npz": (
        {"base_pos_w": POS, "base_quat_w": WXYZ, "framerate": 30}
        | {"joint_pos": JOINTS[:, ::-1], "joint_names": NAMES[::-1]},
        [],
    ),
    "legged_gym.txt": (legged_gym(np.hstack([POS, XYZW, JOINTS])), []),
    "parts.npz": (
        {"p": POS, "r": XYZW, "q": JOINTS, "fps": 30},
        ["--keys", "root_pos=p,root_rot=r,dof_pos=q"],
    ),
    "named_order.npz": (
        {"p": POS, "r_wxyz": WXYZ, "q": JOINTS, "fps": 30},
        ["--keys", "root_pos=p,root_rot=r_wxyz,dof_pos=q"],
    ),
    "rows.pkl": ({"take": {"states": QPOS.tolist(), "fps": 30}}, ["--keys", "qpos=states"]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_root_and_joints_play_as_mujoco_poses_them(name, serve, tmp_path):
    content, options = FILES[name]
    assert_walks(serve(save(tmp_path / name, content), *ROBOT, *options))


def test_keys_apply_to_the_files_that_have_them(serve, tmp_path):
    for name in ("rows.pkl", "phuma.npy"):
        save(tmp_path / name, FILES[name][0])
    server = serve(tmp_path, *ROBOT, "--keys", "qpos=states", "--strict")
    assert_walks(server, 0)
    assert_walks(server, 1)


def test_legged_gym_keeps_its_weight_and_loop(tmp_path):
    path = save(tmp_path / "a.txt", legged_gym(np.hstack([POS, XYZW, JOINTS]), MotionWeight=0.5))
    (clip,) = info(path, *ROBOT)[0]["clips"]
    assert (clip["weight"], clip["loop"]) == (0.5, True)


REFUSED = {
    "unknown.npz": ({"p": POS, "r": XYZW, "q": JOINTS}, "`p`, `r`, `q`", "--keys root_pos="),
    "fixed_base.npz": ({"qpos": JOINTS}, "`qpos` do not start with a root", "free joint"),
    "features.npy": (np.ones((9, 263)), "shape [9, 263]", "docs/formats.md"),
    "short.npz": (FILES["phuma.npy"][0] | {"root_ori": XYZW[1:]}, "`root_ori` is", "save it as"),
    "feet.txt": (legged_gym(np.hstack([POS, XYZW, JOINTS, POS])), "37 numbers", "keep only"),
    "joints.txt": (legged_gym(np.hstack([JOINTS, POS, XYZW])), "root's pose", "keep only"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_arrays_are_refused_with_a_way_on(name, tmp_path):
    content, cause, way_on = REFUSED[name]
    done = run("info", save(tmp_path / name, content), *ROBOT, "--fps", 30)
    assert done.returncode == 2
    assert cause in done.stderr
    assert way_on in done.stderr


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_sonics_deployment_pickle_has_clips_of_some_bodies(layout, serve, tmp_path):
    isaac = np.load(real_data("beyondmimic_npz/soccer-standard-009_right.npz"))
    tracked = np.array([0, 4, 10, 18, 5, 11, 19, 9, 16, 22, 28, 17, 23, 29])

    def clip(frames):
        bodies = {key: isaac[key][frames][:, tracked] for key in isaac if key.startswith("body_")}
        joints = {key: isaac[key][frames] for key in ("joint_pos", "joint_vel")}
        return bodies | joints | {"_body_indexes": tracked}

    joblib.dump({"kick": clip(slice(100, 140)), "start": clip(slice(20))}, tmp_path / "deploy.pkl")
    robot = real_data("robots/g1_29dof/g1_29dof_rev_1_0.xml")
    server = serve(tmp_path / "deploy.pkl", "--robot", robot, "--layout", layout)
    clips = [(it["name"], it["frames"], it["fps"]) for it in server.clips()]
    assert clips == [("deploy/kick", 40, 50), ("deploy/start", 20, 50)]
    # Isaac's body 26, which the pickle leaves out.
    wrist = Robot(robot).body_names.index("left_wrist_pitch_link")
    played = server.frames(0, count=40)["body_pos"][:, wrist]
    assert_allclose(played, isaac["body_pos_w"][100:140, 26], atol=3e-4)
    assert "by position" not in server.stderr
