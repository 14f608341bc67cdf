"""Real mjlab on the CPU, with the checkout's entry point as if the package were installed."""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import torchscript
from support.settings import MJLAB_ENV, REPO, real_data

os.environ |= {"CUDA_VISIBLE_DEVICES": "", "MUJOCO_GL": "disable", "WANDB_MODE": "disabled"}
os.environ.setdefault("WARP_CACHE_PATH", str(MJLAB_ENV / "warp"))


def pytest_configure(config):
    torchscript.restore()
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    groups = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = ["[mjlab.tasks]", *map(" = ".join, groups["mjlab.tasks"].items())]
    installed = Path(scratch.name, "motiondeck-0.dist-info")
    installed.mkdir()
    (installed / "METADATA").write_text("Name: motiondeck\nVersion: 0\n")
    (installed / "entry_points.txt").write_text("\n".join(lines))
    sys.path.append(scratch.name)
    os.environ["PYTHONPATH"] = os.pathsep.join([f"{REPO}/python", f"{REPO}/tests", scratch.name])
    os.environ["XDG_CACHE_HOME"] = scratch.name


@pytest.fixture(scope="session")
def folder():
    """Twenty raw CSVs at 30 fps."""
    return real_data("dataset_g1_29dof_csv")


@pytest.fixture(scope="session")
def csv(folder):
    return folder / "idle_turn_270_R_002__A234.csv"


@pytest.fixture(scope="session")
def npz(csv, tmp_path_factory):
    """That clip as mjlab's converter makes it, without the converter's upload."""
    import mujoco
    from mjlab.asset_zoo.robots.unitree_g1.g1_constants import get_spec
    from mjlab.scripts.csv_to_npz import MotionLoader
    from mjlab.utils.lab_api.math import quat_apply_inverse

    class Converter(MotionLoader):
        def _slerp(self, first, second, shares):
            """mjlab's does not blend small turns, which puts its velocities 0.04 rad/s off."""
            start, end = (Rotation.from_quat(it, scalar_first=True) for it in (first, second))
            turn = (start.inv() * end).as_rotvec() * shares.numpy()[:, None]
            return first.new_tensor((start * Rotation.from_rotvec(turn)).as_quat(scalar_first=True))

    motion = Converter(str(csv), input_fps=30, output_fps=50, device="cpu")
    spin = quat_apply_inverse(motion.motion_base_rots, motion.motion_base_ang_vels)
    qpos = np.hstack([motion.motion_base_poss, motion.motion_base_rots, motion.motion_dof_poss])
    qvel = np.hstack([motion.motion_base_lin_vels, spin, motion.motion_dof_vels])
    model = get_spec().compile()
    data = mujoco.MjData(model)
    bodies = np.empty((len(qpos), model.nbody, 13))
    for frame, rows in enumerate(bodies):
        data.qpos = qpos[frame]
        data.qvel = qvel[frame]
        mujoco.mj_forward(model, data)
        rows[:, :7] = np.hstack([data.xpos, data.xquat])
        for body, row in enumerate(rows):
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, row[7:], 0)
    names = ["body_pos_w", "body_quat_w", "body_ang_vel_w", "body_lin_vel_w"]
    tables = dict(zip(names, np.split(bodies[:, 1:], [3, 7, 10], -1), strict=True))
    tables |= {"joint_pos": qpos[:, 7:], "joint_vel": qvel[:, 6:]}
    path = tmp_path_factory.mktemp("npz") / "motion.npz"
    np.savez(path, fps=[50], **{name: it.astype(np.float32) for name, it in tables.items()})
    return path
