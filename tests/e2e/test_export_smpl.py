"""SMPL skeletons in PHC's SMPL layout, against PHC's own recipe done in SciPy."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from support import containers
from support.exports import angle_between, export
from support.humans import SMPL_JOINTS, UPRIGHT, Tree

# In SMPL's order.
NAMES = SMPL_JOINTS[72]
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
DEPTH_FIRST = [0, 1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12, 15, 13, 16, 18, 20, 22, 14, 17, 19, 21, 23]


def upright_body(joint):
    name = NAMES[joint]
    pos = {"L_": "0 0.1 0", "R_": "0 -0.1 0"}.get(name[:2], "0 0 0.1")
    axes = {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
    hinges = "".join(f'<joint name="{name}_{it}" axis="{axis}"/>' for it, axis in axes.items())
    children = "".join(upright_body(it) for it, parent in enumerate(PARENTS) if parent == joint)
    return f'<body name="{name}" pos="{pos}">{hinges if joint else "<freejoint/>"}{children}</body>'


@pytest.mark.parametrize("options", [[], ["--torch"]])
def test_amass_becomes_what_phcs_converter_makes(options, serve, tmp_path):
    robot, source, out = tmp_path / "smpl.xml", tmp_path / "clip.npz", tmp_path / "out.pkl"
    robot.write_text(f"<mujoco><worldbody>{upright_body(0)}</worldbody></mujoco>")
    random = np.random.default_rng(0)
    poses, trans = random.uniform(-1, 1, (9, 24, 3)), random.random((9, 3))
    np.savez(source, poses=poses.reshape(9, 72), trans=trans, mocap_framerate=30)

    report = export([source, "--robot", robot], "phc", out, *options)
    assert ("pass --torch" not in report["warnings"]) == bool(options)
    assert (b"_rebuild_tensor_v2" in out.read_bytes()) == bool(options)
    clip = (containers.load if options else joblib.load)(out)["clip"]
    turns = [Rotation.from_rotvec(poses[:, joint]) for joint in range(24)]
    smpl = Tree(NAMES, PARENTS, [np.zeros(3)] * 24).pose(trans, turns).body_rot[:, DEPTH_FIRST]
    upright = (Rotation.from_quat(smpl.reshape(-1, 4)) * UPRIGHT.inv()).as_quat()
    assert clip["pose_quat_global"].shape == clip["pose_quat"].shape == (9, 24, 4)
    assert angle_between(clip["pose_quat_global"], upright) < 1e-5
    local = [UPRIGHT * turns[joint] * UPRIGHT.inv() for joint in DEPTH_FIRST[1:]]
    assert (
        angle_between(clip["pose_quat"][:, 1:], np.stack([it.as_quat() for it in local], 1)) < 1e-5
    )
    assert_allclose(clip["pose_aa"], poses.reshape(9, 72), atol=1e-5)
    assert (clip["fps"], clip["gender"], clip["beta"].shape) == (30, "neutral", (16,))

    before, after = (serve(path, "--robot", robot).frames(0, count=9) for path in (source, out))
    assert clip["root_trans_offset"].dtype == np.float64
    assert_allclose(clip["root_trans_offset"], before["root_pos"], atol=1e-6)
    assert_allclose(after["body_pos"], before["body_pos"], atol=2e-4)
