"""PHC's drop-in class for SMPL figures, on generated clips."""

import sys
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from motiondeck import FormatError
from motiondeck.compat.phc import MotionLibSMPL
from support.humans import UPRIGHT
from support.phc import allowance, assert_near, body_tables, load, phc_config, poselib_tree
from support.smpl import Clip, figure, frames_of

CLIPS = [Clip(0), Clip(1)]
TREE = poselib_tree(figure())


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("smpl") / "amass.pkl"
    joblib.dump(
        {"shaped": CLIPS[0].stored(beta=np.zeros(10), fps=30), "bare": CLIPS[1].stored()}, path
    )
    return path


@pytest.fixture(params=[None, "bodies"])
def layout(request):
    return request.param


def test_every_frame_has_the_originals_tables(file, layout):
    library = load(
        MotionLibSMPL(phc_config(file, im_eval=True), layout=layout),
        2,
        TREE,
        shapes=torch.ones(2, 17),
    )
    for slot, clip in enumerate(CLIPS):
        state = frames_of(library, slot)
        state["body_pos"], state["body_rot"] = state["rg_pos"], state["rb_rot"]
        for name, expected in body_tables(clip.pos, clip.rot, 30).items():
            assert_near(name, state[name], expected, layout)
        steps = np.hstack([(it[:-1].inv() * it[1:]).as_rotvec() * 30 for it in clip.local])
        assert_near("dof_vel", state["dof_vel"], np.vstack([steps, steps[-1:]]), layout)
        assert np.abs(state["dof_pos"].numpy() - clip.dof_pos).max() < 2e-3 + allowance(
            "dof_pos", layout
        )
        has_beta = slot == 0
        assert_near("pose_aa", state["motion_aa"], clip.pose_aa * has_beta, layout)
        assert state["motion_bodies"].unique().tolist() == [has_beta]


def test_headings_are_new_at_each_load_and_turn_everything(file, layout):
    library, clip, headings = MotionLibSMPL(phc_config(file), layout=layout), CLIPS[0], set()
    generator = np.random.get_state()[1].copy()
    for _ in range(3):
        load(library, 4, TREE)
        assert not frames_of(library, 1)["motion_aa"].any()
        for slot in (0, 2):
            state, root = frames_of(library, slot), Rotation.from_quat(clip.rot[:, 0])
            yaw = (Rotation.from_quat(state["root_rot"][0]) * root[0].inv()).as_rotvec()[2]
            turn = Rotation.from_euler("z", yaw)
            assert_near("pos", state["rg_pos"][:, 4], turn.apply(clip.pos[:, 4]), layout)
            assert_near(
                "pose_aa", state["motion_aa"][:, :3], (turn * root * UPRIGHT).as_rotvec(), layout
            )
            assert_near("pose_aa", state["motion_aa"][:, 3:], clip.pose_aa[:, 3:], layout)
            headings.add(round(yaw, 4))
    assert len(headings) == 6
    assert np.array_equal(np.random.get_state()[1], generator)


def test_the_trainers_flags_stop_the_headings_and_a_crop_covers_motion_aa(
    file, layout, monkeypatch
):
    flags = SimpleNamespace(test=False, im_eval=True)
    monkeypatch.setitem(sys.modules, "phc.utils.flags", SimpleNamespace(flags=flags))
    library, clip = (
        load(MotionLibSMPL(phc_config(file, max_length=8), layout=layout), 20, TREE),
        CLIPS[0],
    )
    for slot in range(0, 20, 2):
        state = frames_of(library, slot)
        start = np.linalg.norm(clip.pos[:, 0] - state["root_pos"][0].numpy(), axis=1).argmin()
        assert_near("pos", state["rg_pos"], clip.pos[start : start + 8], layout)
        assert_near("pose_aa", state["motion_aa"], clip.pose_aa[start : start + 8], layout)


def test_the_list_and_its_weights_are_there_before_the_skeleton(file):
    config = phc_config(file)
    library = MotionLibSMPL(config)
    config["min_length"] = 1000
    assert library._motion_data_keys.tolist() == ["shaped", "bare"]
    library.update_hard_sampling_weight(["bare"])
    for size in (1, 2):
        load(library, 9, poselib_tree(figure(size)), random_sample=True)
        assert set(library.curr_motion_keys) == {"bare"}
        pos = frames_of(library, 0)["rg_pos"]
        assert (pos[0, 1] - pos[0, 0]).norm() == pytest.approx(size * np.hypot(0.07, 0.2), abs=1e-5)


def test_a_missing_file_is_refused_at_once(tmp_path):
    with pytest.raises(FormatError, match="motion_file"):
        MotionLibSMPL(phc_config(tmp_path / "absent.pkl"))
