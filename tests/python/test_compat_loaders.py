"""The drop-ins for the loaders of one clip: Isaac Lab's for AMP, and BeyondMimic's and mjlab's."""

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck.compat import amp, beyondmimic
from support import peers
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.peers import assert_close, held_clips, lerp, slerp
from support.reference import Motion, Robot
from support.settings import golden, real_data

on_each_back_end = peers.on_each_back_end

# What `sample` returns, with the limits of the recorded answers' README.
AMP_LIMITS = {
    "dof_positions": 1e-5,
    "dof_velocities": 1e-4,
    "body_positions": 1e-5,
    "body_rotations": 1e-3,
    "body_linear_velocities": 1e-4,
    "body_angular_velocities": 3e-2,
}
FIELDS = ("dof_pos", "dof_vel", "body_pos", "body_rot", "body_vel", "body_ang_vel")
BODY_KEYS = ("body_pos_w", "body_quat_w", "body_lin_vel_w", "body_ang_vel_w")


@pytest.fixture(scope="module")
def kick():
    """A demo clip's tables in wxyz, with its joints and all bodies but the root in reverse."""
    robot = Robot(DEMO_ROBOT)
    state = dict(Motion.from_csv(DEMO_CLIPS / "kick.csv", robot, 30).at_frames)
    state["body_rot"] = np.roll(state["body_rot"], 1, axis=-1)
    bodies = [0, *range(len(robot.body_names) - 1, 0, -1)]
    tables = [state[it][:, bodies if "body" in it else slice(None, None, -1)] for it in FIELDS]
    names = {"dof_names": robot.dof_names[::-1], "body_names": np.array(robot.body_names)[bodies]}
    return [np.float32(table) for table in tables], names


@pytest.fixture
def amp_file(kick, tmp_path):
    tables, names = kick
    np.savez(tmp_path / "kick.npz", fps=30, **dict(zip(AMP_LIMITS, tables, strict=True)), **names)
    return tmp_path / "kick.npz"


@pytest.fixture
def beyondmimic_file(kick, tmp_path):
    tables = dict(zip(("joint_pos", "joint_vel", *BODY_KEYS), kick[0], strict=True))
    names = {"joint_names": kick[1]["dof_names"], "body_names": kick[1]["body_names"]}
    np.savez(tmp_path / "motion.npz", fps=[30], **tables, **names)
    return tmp_path / "motion.npz"


@pytest.mark.parametrize("layout", [None, "bodies"])
def test_amp_gives_the_recorded_answers(layout, on_each_back_end):
    folder = golden("isaaclab_amp")
    answers, keywords = (
        np.load(folder / "golden.npz"),
        on_each_back_end(folder / "clips", layout="bodies"),
    )
    for clip, name in enumerate(answers["clip_names"]):
        loader = amp.MotionLoader(
            str(folder / f"clips/{name}.npz"), "cpu", layout=layout, **keywords
        )
        rows = answers["motion_ids"] == clip
        state = loader.sample(rows.sum(), times=answers["motion_times"][rows])
        for got, (key, limit) in zip(state, AMP_LIMITS.items(), strict=True):
            assert_close(got, answers[key][rows], limit)
        assert loader.body_names == answers["body_names"].tolist()
        assert (loader.num_frames, loader.duration) == (
            answers["num_frames"][clip],
            answers["lengths"][clip],
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("robot", [None, DEMO_ROBOT])
def test_amp_starts_from_the_nearest_frame_and_extrapolates(robot, amp_file, kick):
    loader = amp.MotionLoader(motion_file=amp_file, device=torch.device("cpu"), robot=robot)
    nearest, share = np.array([0, 20, 21, 35]), np.array([-2, 0.3, -0.4, -0.1])
    state = loader.sample(num_samples=1, times=(nearest + share) / 30)

    for got, table, (key, limit) in zip(state, kick[0], AMP_LIMITS.items(), strict=True):
        # Slerp does not care which of the four numbers is w.
        blend = slerp if key == "body_rotations" else lerp
        assert_close(got, blend(table[nearest], table[nearest + 1], share), limit)
        assert_close(getattr(loader, key), table, 1e-6)
    assert loader.get_dof_index(["right_wrist", "left_hip_yaw"]) == [0, 26]
    assert loader.get_body_index(["pelvis", "right_hand"]) == [0, 1]


def test_amp_keeps_the_files_order_in_a_deck_that_has_a_robot(amp_file, kick):
    with motiondeck.open(amp_file.parent, robot=DEMO_ROBOT, device="cpu") as deck:
        loader = amp.MotionLoader(amp_file, "cpu", deck=deck)
        assert loader.dof_names == kick[1]["dof_names"]
        assert_close(loader.dof_positions, kick[0][0], 0)


def test_amp_in_the_joints_layout_is_found_by_name(amp_file, kick):
    loader = amp.MotionLoader(amp_file, "cpu", layout="joints", robot=DEMO_ROBOT)
    dofs = loader.get_dof_index(kick[1]["dof_names"])
    bodies = loader.get_body_index(kick[1]["body_names"])
    state = [getattr(loader, key) for key in AMP_LIMITS]

    limits = (2e-4, 1e-2, 1e-4, 2e-4, 5e-3, 1e-2)
    for got, table, field, limit in zip(state, kick[0], FIELDS, limits, strict=True):
        assert_close(got[:, bodies if "body" in field else dofs].contiguous(), table, limit)
    between = loader.sample(1, times=np.array([20.4 / 30]))[0][:, dofs].contiguous()
    assert_close(between, lerp(kick[0][0][20:21], kick[0][0][21:22], np.array([0.4])), 2e-4)


def test_amp_draws_times_from_numpys_generator(amp_file):
    loader = amp.MotionLoader(amp_file, "cpu")
    np.random.seed(1)
    drawn = loader.sample(50, duration=1.5)
    np.random.seed(1)
    assert all(map(torch.equal, drawn, loader.sample(50, 1.5 * np.random.uniform(size=50))))


def test_amp_refuses_bad_input(amp_file):
    loader = amp.MotionLoader(amp_file, "cpu")
    with pytest.raises(motiondeck.QueryError, match="no body `tail`; choose from pelvis"):
        loader.get_body_index(["pelvis", "tail"])
    with pytest.raises(motiondeck.QueryError, match="`duration` is 100"):
        loader.sample(1, duration=100)
    with pytest.raises(motiondeck.QueryError, match="finite"):
        loader.sample(1, times=np.array([np.inf]))
    with pytest.raises(motiondeck.FormatError, match=r"gone\.npz"):
        amp.MotionLoader("gone.npz", "cpu")
    with pytest.raises(motiondeck.FormatError, match="robot"):
        amp.MotionLoader(amp_file, "cpu", layout="joints")
    with (
        motiondeck.open(device="cpu") as deck,
        pytest.raises(motiondeck.QueryError, match="no clip"),
    ):
        amp.MotionLoader("moonwalk.npz", "cpu", deck=deck)


def assert_has_the_files_tables(loader, path, bodies):
    file = np.load(path)
    assert loader.time_step_total == len(file["joint_pos"])
    assert loader.fps.tolist() == file["fps"].tolist()
    for key in ("joint_pos", "joint_vel"):
        assert_close(getattr(loader, key), np.float32(file[key]), 0)
    for key in BODY_KEYS:
        limit = 1e-6 if key == "body_quat_w" else 0
        assert_close(getattr(loader, key), np.float32(file[key][:, bodies]), limit)


@pytest.mark.parametrize(
    "name", ["jog_forward_loop_003__A022", "soccer-standard-009_right", "right_kick"]
)
def test_beyondmimic_gives_real_files_as_they_are(name):
    path, bodies = real_data(f"beyondmimic_npz/{name}.npz"), [0, 4, 10, 18, 5, 29]
    loader = beyondmimic.MotionLoader(str(path), torch.tensor(bodies), device="cpu")
    assert_has_the_files_tables(loader, path, bodies)
    assert_close(loader._body_lin_vel_w, np.float32(np.load(path)["body_lin_vel_w"]), 0)


def test_beyondmimic_keeps_a_world_body_in_its_place():
    path = real_data("beyondmimic_npz/holosoma_sub3_largebox_003_mj.npz")
    loader = beyondmimic.MotionLoader(path, [0, 1, 50])
    assert_close(loader.body_pos_w, np.float32(np.load(path)["body_pos_w"][:, [0, 1, 50]]), 0)


@pytest.mark.parametrize("layout", ["bodies", "joints"])
def test_beyondmimics_tensors_outlive_the_deck(layout, beyondmimic_file, gpu):
    with motiondeck.open(beyondmimic_file, robot=DEMO_ROBOT, device=gpu.name) as deck:
        loader = beyondmimic.MotionLoader(beyondmimic_file, (3, 0), deck=deck, layout=layout)
        assert held_clips(deck) == 0
    assert_has_the_files_tables(loader, beyondmimic_file, [3, 0])
    assert hasattr(loader, "_body_pos_w") == (layout == "bodies")


def test_beyondmimic_refuses_bad_input(beyondmimic_file, open_deck, demo):
    with pytest.raises(motiondeck.QueryError, match="does not fit the file's 37 bodies"):
        beyondmimic.MotionLoader(beyondmimic_file, [0, 37])
    with pytest.raises(motiondeck.QueryError, match="`layout`"):
        beyondmimic.MotionLoader(beyondmimic_file, [0], layout="small")
    with pytest.raises(motiondeck.QueryError, match="export --format beyondmimic"):
        beyondmimic.MotionLoader("walk", [0], deck=open_deck(demo))
