"""The drop-in for MimicKit's `MotionLib`."""

import pickle

import numpy as np
import pytest
import torch
import yaml
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck.compat.mimickit import MotionLib, extract_pose_data
from support import peers
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.peers import Character, assert_close, held_clips, lerp, slerp
from support.settings import golden, real_data

on_each_back_end = peers.on_each_back_end

RETURNED = ("root_pos", "root_rot", "root_vel", "root_ang_vel", "joint_rot", "dof_vel")
# Those of the recorded answers' README, and for 16-bit angles those of docs/sampling.md.
LIMITS = {
    "bodies": (1e-5, 1e-3, 1e-4, 3e-2, 1e-3, 1e-4),
    "joints": (1e-5, 1e-3, 1e-4, 3e-2, 1e-3, 1e-2),
    None: (1e-5, 1e-3, 1e-4, 3e-2, 1e-3, 1e-2),
}


def write_list(path, files, weights=None):
    entries = zip(files, weights or [1] * len(files), strict=True)
    path.write_text(yaml.dump({"motions": [{"file": str(f), "weight": w} for f, w in entries]}))
    return str(path)


def demo_frames(name):
    rows = np.loadtxt(DEMO_CLIPS / f"{name}.csv", delimiter=",")
    return np.hstack([rows[:, :3], Rotation.from_quat(rows[:, 3:7]).as_rotvec(), rows[:, 7:]])


@pytest.fixture(scope="module")
def humanoid():
    return Character(DEMO_ROBOT)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Three demo clips, by paths from the working directory. Only the first loops."""
    monkeypatch.chdir(tmp_path)
    files = {"walk": "b/take.pkl", "kick": "a/take.pkl", "bow": "bow.pkl"}
    for name, file in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        clip = {"frames": demo_frames(name), "fps": 30, "loop_mode": int(name == "walk")}
        (tmp_path / file).write_bytes(pickle.dumps(clip))
    return list(files.values())


def test_our_own_manifest_keeps_its_parts_and_mirrors(tmp_path, humanoid):
    entry = {"file": str(DEMO_CLIPS / "kick.csv"), "start_s": 0.5, "end_s": 1.5, "mirror": True}
    manifest = {"version": 1, "fps": 30, "robot": str(DEMO_ROBOT), "motions": [entry]}
    (tmp_path / "train.yaml").write_text(yaml.dump(manifest))
    library = MotionLib(str(tmp_path / "train.yaml"), humanoid, "cpu")
    assert library.get_motion_length(torch.arange(2)).tolist() == pytest.approx([1, 1])


def assert_follows_its_frames(library, motion, frames, fps, character, layout):
    """Between frames, and in the last, which repeats the velocities of the step before it."""
    last = len(frames) - 1
    early, share = np.append(np.arange(last), last - 1), np.append(np.full(last, 0.3), 1)
    times = torch.tensor((early + share * (1 - 1e-7 * last)) / fps).float()
    share = times.double().numpy() * fps - early
    root, joints = Rotation.from_rotvec(frames[:, 3:6]), character.rotations(frames[:, 6:])
    before, after = (Rotation.from_quat(joints[early + n].reshape(-1, 4)) for n in (0, 1))
    steps = torch.tensor((before.inv() * after).as_quat().reshape(len(early), -1, 4))
    # MimicKit takes the smallest steps for none.
    steps[steps[..., :3].norm(dim=-1) <= 1e-5] = torch.eye(4).double()[3]
    expected = (
        lerp(frames[early, :3], frames[early + 1, :3], share),
        slerp(root[early].as_quat(), root[early + 1].as_quat(), share),
        (frames[early + 1, :3] - frames[early, :3]) * fps,
        (root[early + 1] * root[early].inv()).as_rotvec() * fps,
        slerp(joints[early], joints[early + 1], share),
        character.rot_to_dof(steps) * fps,
    )
    got = library.calc_motion_frame(torch.full(times.shape, motion), times)
    for *pair, limit in zip(got, expected, LIMITS[layout], strict=True):
        assert_close(*pair, limit)


@pytest.mark.parametrize("layout", LIMITS)
def test_it_gives_the_recorded_answers(layout, on_each_back_end, tmp_path):
    folder = golden("mimickit")
    answers, robot = np.load(folder / "golden.npz"), folder / "g1_23dof.xml"
    clips = [folder / f"clips/{name}.npz" for name in answers["clip_names"]]
    listed = write_list(tmp_path / "set.yaml", clips)
    keywords = on_each_back_end(listed, robot=robot)
    library = MotionLib(listed, Character(robot), "cpu", layout=layout, **keywords)

    ids, times = (torch.from_numpy(answers[key]) for key in ("motion_ids", "motion_times"))
    state = dict(zip(RETURNED, library.calc_motion_frame(ids, times), strict=True))
    for (name, got), limit in zip(state.items(), LIMITS[layout], strict=True):
        assert_close(got, answers[name], limit)
    assert_close(library.joint_rot_to_dof(state["joint_rot"]), answers["dof_pos"], 2e-3)
    assert library.get_motion_lengths().tolist() == answers["lengths"].tolist()
    places = library.calc_motion_phase(ids, times) * torch.tensor(answers["num_frames"] - 1)[ids]
    assert places.long().tolist() == answers["frame0"].tolist()


@pytest.mark.parametrize("layout", LIMITS)
def test_a_character_of_balls_hinges_and_fixed_bodies(layout, tmp_path):
    # MuJoCo refuses the file as it is, since it never defines this material.
    model = real_data("robots/mimickit/humanoid.xml").read_text().replace('material="grid"', "")
    (tmp_path / "humanoid.xml").write_text(model)
    path = real_data("mimickit_pkl/humanoid_spinkick.pkl")
    character, clip = Character(tmp_path / "humanoid.xml"), pickle.loads(path.read_bytes())
    library = MotionLib(str(path), character, "cpu", layout=layout)
    frames = np.array(clip["frames"], np.float32).astype(np.float64)
    assert_follows_its_frames(library, 0, frames, clip["fps"], character, layout)


@pytest.mark.parametrize("layout", LIMITS)
def test_motions_are_numbered_as_listed_even_twice(layout, files, humanoid, tmp_path):
    listed = write_list(tmp_path / "set.yaml", [*files, files[0]], [1, 0, 2, 5])
    library = MotionLib(motion_file=listed, kin_char_model=humanoid, device="cpu", layout=layout)

    assert [library.get_motion_file(at) for at in range(4)] == [*files, files[0]]
    assert library.get_motion_weights().tolist() == [1 / 8, 0, 2 / 8, 5 / 8]
    assert library.get_motion_loop_mode(torch.arange(4)).tolist() == [1, 0, 0, 1]
    for motion, name in enumerate(["walk", "kick", "bow", "walk"]):
        frames = demo_frames(name).astype(np.float32).astype(np.float64)
        assert_follows_its_frames(library, motion, frames, 30, humanoid, layout)


@pytest.mark.parametrize("layout", LIMITS)
def test_a_hinge_that_jumps_by_a_whole_turn_makes_no_spike(layout, humanoid, tmp_path):
    frames = demo_frames("kick")
    frames[20:, 9] += 2 * np.pi
    frames = np.float32(frames).astype(np.float64)
    np.savez(tmp_path / "kick.npz", frames=frames, fps=30, loop_mode=0)
    library = MotionLib(tmp_path / "kick.npz", humanoid, "cpu", layout=layout)
    assert_follows_its_frames(library, 0, frames, 30, humanoid, layout)


@pytest.mark.filterwarnings("ignore:.*past the limits")
@pytest.mark.parametrize(("fps", "most_bytes"), [(30, 100), (120, 100), (240, 240), (480, 240)])
def test_the_default_is_small_and_right_at_any_rate(fps, most_bytes, humanoid, tmp_path):
    frames = np.tile(demo_frames("kick")[20], (600, 1))
    frames[:, 9] = 2.2 * np.sin(np.arange(600) * np.pi / 200 + 0.1)
    frames = np.float32(frames).astype(np.float64)
    np.savez(tmp_path / "swing.npz", frames=frames, fps=fps, loop_mode=0)
    with motiondeck.open(tmp_path / "swing.npz", robot=DEMO_ROBOT, device="cpu") as deck:
        library = MotionLib(None, humanoid, "cpu", deck=deck)
        assert deck.stats()["caches"][0]["held_bytes"] <= 600 * most_bytes + 8192
        assert_follows_its_frames(library, 0, frames, fps, humanoid, None)


def test_the_members_for_mimickits_tools(files, humanoid):
    library, frames = MotionLib(files[0], humanoid, "cpu"), demo_frames("kick")
    frames[:, 9] += 4
    assert (library.get_motion_frame_size(), library.get_num_joints()) == (frames.shape[1], 37)
    assert [part.shape[1] for part in extract_pose_data(frames)] == [3, 3, frames.shape[1] - 6]
    root_pos, root_rot, joint_rot = library._extract_frame_data(frames)
    assert_close(root_pos, frames[:, :3], 1e-6)
    assert_close(root_rot, Rotation.from_rotvec(frames[:, 3:6]).as_quat(), 1e-6)
    assert_close(joint_rot, humanoid.rotations(frames[:, 6:]), 1e-6)
    assert (joint_rot[..., 3] >= 0).all()


def test_a_looping_motion_travels_and_another_clamps(files, humanoid, tmp_path):
    library = MotionLib(write_list(tmp_path / "set.yaml", files), humanoid, "cpu")
    walk, kick = demo_frames("walk")[:, :3], demo_frames("kick")[:, :3]
    ids = torch.tensor([[0], [1]])
    times = 0.5 + library.get_motion_length(ids) * torch.tensor([-1, 2])

    travel = (walk[-1] - walk[0]) * [1, 1, 0]
    expected = [[walk[15] - travel, walk[15] + 2 * travel], [kick[0], kick[-1]]]
    assert_close(library.calc_motion_frame(ids, times)[0], expected, 1e-5)


def test_a_clip_of_one_frame_stands_still(humanoid, tmp_path):
    frames = demo_frames("run")[9:10]
    np.savez(tmp_path / "pose.npz", frames=frames, fps=30, loop_mode=1)
    library, query = MotionLib(tmp_path / "pose.npz", humanoid, "cpu"), ([0], torch.tensor([0.5]))
    root_pos, _, root_vel, _, _, dof_vel = library.calc_motion_frame(*query)
    assert_close(root_pos, frames[:, :3], 1e-6)
    assert not (root_vel.any() or dof_vel.any() or library.calc_motion_phase(*query).any())


def test_draws_take_the_same_random_numbers(files, humanoid, tmp_path):
    library = MotionLib(write_list(tmp_path / "set.yaml", files, [1, 0, 3]), humanoid, "cpu")
    torch.manual_seed(3)
    ids = library.sample_motions(100)
    times = library.sample_time(ids, truncate_time=0.5)

    torch.manual_seed(3)
    assert ids.equal(torch.multinomial(torch.tensor([0.25, 0, 0.75]), 100, replacement=True))
    assert times.equal(torch.rand(100) * (library.get_motion_length(ids) - 0.5))
    assert library.sample_time(ids, truncate_time=1e3).tolist() == [0] * 100
    none = library.sample_motions(0)
    assert library.calc_motion_frame(none, library.sample_time(none))[4].shape[0] == 0


@pytest.mark.parametrize(("ranks", "shares"), [(2, [[0, 1], [2]]), (4, [[0, 1, 2]] * 4)])
def test_each_rank_takes_its_slice(ranks, shares, files, humanoid, tmp_path, monkeypatch):
    listed = write_list(tmp_path / "set.yaml", files)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: ranks)
    for rank, share in enumerate(shares):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        library = MotionLib(listed, humanoid, "cpu")
        assert library._motion_files == [files[at] for at in share]
        assert library.get_motion_weights().tolist() == pytest.approx([1 / len(share)] * len(share))


def test_clear_cache_lets_go_and_the_next_read_pins_again(humanoid, deck):
    library = MotionLib(None, humanoid, "cpu", deck=deck)
    query = torch.arange(12), torch.full((12,), 0.51)
    before = library.calc_motion_frame(*query)
    assert held_clips(deck) == 12
    library.clear_cache()
    assert held_clips(deck) == 0
    assert all(map(torch.equal, library.calc_motion_frame(*query), before))


def test_bad_files_are_refused(files, humanoid, tmp_path):
    def load(files, weights=None, **keywords):
        return MotionLib(
            write_list(tmp_path / "set.yaml", files, weights), humanoid, "cpu", **keywords
        )

    (tmp_path / "cut.pkl").write_bytes((tmp_path / files[0]).read_bytes()[:500])
    for bad in ("gone.pkl", "cut.pkl"):
        with pytest.raises(motiondeck.FormatError, match=bad):
            load([bad, *files])
    with pytest.raises(motiondeck.FormatError, match=r"a/take\.pkl.*weight is -1"):
        load(files, [1, -1, 1])
    with pytest.raises(motiondeck.FormatError, match="all 0"):
        load(files, [0, 0, 0])
    with pytest.raises(motiondeck.FormatError, match="lists no motions"):
        load([])
    with pytest.raises(motiondeck.BudgetError):
        load(files, budget="8KiB")
    with pytest.raises(motiondeck.QueryError, match="`layout` is 'small'"):
        load(files, layout="small")
    other = tmp_path / "other.xml"
    other.write_text(DEMO_ROBOT.read_text().replace('<body name="head_top" pos="0 0 0.115"/>', ""))
    with pytest.raises(motiondeck.QueryError, match="not those of `kin_char_model`"):
        load(files, robot=other)


def test_bad_queries_are_refused(files, humanoid):
    library = MotionLib(files[0], humanoid, "cpu")
    for ids, times in [([-1], [0.0]), ([1], [0.0]), ([0], [np.nan]), ([0, 0], [0.0] * 3)]:
        with pytest.raises(motiondeck.QueryError):
            library.calc_motion_frame(torch.tensor(ids), torch.tensor(times))
    with pytest.raises(motiondeck.QueryError, match="no slot -1"):
        library.get_motion_length(torch.tensor([-1]))
    with pytest.raises(motiondeck.QueryError, match="truncate_time"):
        library.sample_time(torch.tensor([0]), -1)
