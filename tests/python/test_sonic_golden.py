"""SONIC's drop-in class against answers recorded from the original, with paired SMPL motion."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from motiondeck.compat.sonic import MotionLibRobot
from support import peers
from support.reference import Robot
from support.settings import golden
from support.sonic import tables_of

pytestmark = pytest.mark.filterwarnings("ignore:.*meshes")
on_each_back_end = peers.on_each_back_end

# By a part of a name: the recording's limits for its 50 fps clip and for the resampled ones, and
# what the compact layout may add.
LIMITS = {
    "smpl": (1e-5, 1e-5, 2e-4),
    "feet": (0, 0, 0),
    "motion_": (0, 0, 0),
    "dof_pos": (1e-5, 2e-3, 2e-4),
    "dof_vel": (1e-4, 0.12, 1e-2),
    "ang_vel": (1e-2, 5e-2, 1e-2),
    "vel": (1e-4, 2e-2, 5e-3),
    "between": (1e-3, 1e-3, 2e-4),
    "": (1e-5, 1e-3, 2e-4),
}


class Recording:
    """The answers, and a library that holds their clips in the same slots."""

    def __init__(self, layout, keywords):
        self.answers = dict(np.load(golden("sonic/golden.npz")))
        self.names = self.answers["clip_names"].tolist()
        self.is_compact = layout is None
        folder = golden("sonic")
        self.model = folder / "g1_29dof_rev_1_0.xml"
        config = self.config = json.loads((folder / "config.json").read_text())
        config["asset"]["assetRoot"] = str(folder)
        config["filter_motion_keys"] = self.names
        config.update(
            {key: str(folder / config[key]) for key in ("motion_file", "smpl_motion_file")}
        )
        keywords = keywords(config["motion_file"], robot=self.model)
        self.library = MotionLibRobot(config, 3, "cpu", layout=layout, **keywords)
        self.library.load_motions_for_training(3)

    def tensors(self, *names):
        return [torch.from_numpy(self.answers[name]) for name in names]

    def check(self, name, found, expected, ids):
        """Quaternions must agree in sign too."""
        exact, resampled, more = next(limits for part, limits in LIMITS.items() if part in name)
        limit = np.where(ids == self.names.index("kick"), exact, resampled) + more * self.is_compact
        assert found.shape == expected.shape, name
        errors = np.abs(np.asarray(found, float) - expected).reshape(len(ids), -1).max(axis=1)
        assert (errors <= limit).all(), (name, errors.max())

    def corrected_ang_vel(self):
        """Every frame of every clip, for Isaac Lab's bodies. None is reversed."""
        robot = Robot(self.model)
        clips = [np.load(golden(f"sonic/clips/{name}.npz")) for name in self.names]
        ang_vel = np.concatenate([tables_of(robot, clip)["body_ang_vel"] for clip in clips])
        return ang_vel[:, self.config["mujoco_to_isaaclab_body"]]


@pytest.fixture(params=[None, "bodies"])
def recording(request, on_each_back_end):
    return Recording(request.param, on_each_back_end)


def test_the_getters(recording):
    library, answers = recording.library, recording.answers
    ids = answers["step_motion_ids"]
    full = recording.corrected_ang_vel()
    reversed_by = np.abs(full - answers["get_body_ang_vel_w_full"]).max(axis=(1, 2))
    assert reversed_by.max() > 8 and reversed_by[ids == recording.names.index("walk")].max() < 0.05
    expected = answers | {
        "get_body_ang_vel_w_full": full,
        "get_body_ang_vel_w": full[:, recording.config["body_indexes_data"]],
        "get_root_ang_vel_w": full[:, 0],
    }
    by_slot = {"get_time_step_total", "get_motion_num_steps"}
    getters = {name for name in answers if name.startswith("get_")} - by_slot
    assert len(getters) == 19
    for name in getters:
        found = getattr(library, name)(*recording.tensors("step_motion_ids", "step_frames"))
        assert found.dtype == torch.float32
        recording.check(name, found, expected[name], ids)
    for name in by_slot:
        assert getattr(library, name)(torch.arange(3)).tolist() == answers[name].tolist()
    for name in ("motion_has_smpl", "motion_has_soma"):
        assert getattr(library, name).tolist() == answers[name].tolist()
    assert library.get_motion_length().tolist() == answers["lengths"].tolist()


def test_the_state(recording):
    answers = recording.answers
    ids = answers["motion_ids"]
    state = recording.library.get_motion_state(
        *recording.tensors("motion_ids", "motion_times", "offset")
    )
    starts = (np.cumsum(answers["num_frames"]) - answers["num_frames"])[ids]
    tracked = recording.corrected_ang_vel()[:, recording.config["body_indexes_data"]]
    early, late = (tracked[starts + answers[frame]] for frame in ("frame0", "frame1"))
    spin = peers.lerp(early, late, answers["blend"])
    corrected = {"body_ang_vel_w": spin, "body_ang_vel_t": spin, "root_ang_vel": spin[:, 0]}
    queries = {"motion_ids", "motion_times", "kind", "offset", "frame0", "frame1", "blend"}
    assert set(state) == {name for name, it in answers.items() if len(it) == len(ids)} - queries
    for name, found in state.items():
        assert found.numpy().dtype == answers[name].dtype, name
        kind = f"{name} between frames" if "quat" in name or "rot" in name else name
        recording.check(kind, found, (answers | corrected)[name], ids)


def test_the_smpl_encoders_inputs(recording):
    library, answers = recording.library, recording.answers
    ids, first = recording.tensors("encoder_motion_ids", "encoder_frames")
    query = ids[:, None], first[:, None] + torch.arange(10)
    pose, joints = library.get_smpl_pose(*query), library.get_smpl_joints(*query)

    def rotations(wxyz):
        return Rotation.from_quat(np.reshape(wxyz, (-1, 4)), scalar_first=True)

    turn = Rotation.from_rotvec(pose[..., :3].reshape(-1, 3).numpy())
    root = Rotation.from_euler("x", 90, degrees=True) * turn * rotations([0.5] * 4).inv()
    anchor = rotations(np.repeat(answers["encoder_anchor_quat"], 10, axis=0))
    inputs = {
        "encoder_root_quat": root.as_quat(scalar_first=True),
        "encoder_joints": joints.reshape(-1, 24, 3).numpy() @ root.as_matrix(),
        "encoder_root_ori": (anchor.inv() * root).as_matrix()[..., :2],
    }
    for name, found in inputs.items():
        expected = answers[name]
        recording.check(f"smpl {name}", found.reshape(expected.shape), expected, ids.numpy())
    wrists = library.get_dof_pos(*query)[..., 23:29]
    recording.check("dof_pos", wrists, answers["encoder_wrists"], ids.numpy())
