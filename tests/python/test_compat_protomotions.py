"""The drop-in for ProtoMotions' `MotionLib`."""

import pickle
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from scipy.ndimage import uniform_filter1d
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck.compat.protomotions import MotionLib
from support import peers
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.peers import assert_close, lerp, slerp
from support.reference import Motion, Robot
from support.settings import golden, real_data

on_each_back_end = peers.on_each_back_end

# By a state's field: its table in a package, and the limit for PHC's recorded answers.
FIELDS = {
    "rigid_body_pos": ("gts", 1e-5),
    "rigid_body_rot": ("grs", 1e-3),
    "rigid_body_vel": ("gvs", 1e-4),
    "rigid_body_ang_vel": ("gavs", 3e-2),
    "dof_pos": ("dps", 1e-5),
    "dof_vel": ("dvs", 1e-4),
}
CONTACTS, LOCAL_ROT = "rigid_body_contacts", "local_rigid_body_rot"
# By a state's field: the limit for the recorded answers, and what the compact layout adds to it.
RECORDED = {
    "rigid_body_pos": (1e-5, 2e-4),
    "rigid_body_rot": (2e-3, 2e-4),
    "rigid_body_vel": (2e-4, 5e-3),
    "rigid_body_ang_vel": (2e-4, 1e-2),
    "dof_pos": (1e-5, 2e-4),
    "dof_vel": (2e-4, 1e-2),
}


def load(path, *arguments, settings=None, **keywords):
    return MotionLib(
        SimpleNamespace(motion_file=str(path), **settings or {}), *arguments, **keywords
    )


@pytest.fixture(scope="module")
def clips():
    """Three demo clips, as `.motion` files hold them."""
    clips, robot = {}, Robot(DEMO_ROBOT)
    for name in ("walk", "jump", "bow"):
        state = Motion.from_csv(DEMO_CLIPS / f"{name}.csv", robot, 30).at_frames
        clip = {key: torch.tensor(state[key.removeprefix("rigid_")]).float() for key in FIELDS}
        clips[name] = clip | {"fps": 30, CONTACTS: clip["rigid_body_pos"][..., 2] < 0.01}
    return clips


@pytest.fixture
def folder(clips, tmp_path):
    (tmp_path / "clips").mkdir()
    for name, clip in clips.items():
        torch.save(clip, tmp_path / f"clips/{name}.motion")
    return tmp_path / "clips"


def package(clips, path, **more):
    counts = torch.tensor([len(clip["dof_pos"]) for clip in clips.values()])
    tables = {key: table for key, (table, _) in FIELDS.items()} | {CONTACTS: "contacts"}
    joined = {name: torch.cat([it[key] for it in clips.values()]) for key, name in tables.items()}
    by_motion = {
        "length_starts": counts.cumsum(0) - counts,
        "motion_num_frames": counts,
        "motion_lengths": ((counts - 1).double() / 30).float(),
        "motion_dt": torch.full(counts.shape, 1 / 30),
        "motion_weights": torch.arange(len(counts)) + 0.5,
        "motion_files": tuple(f"data/{name}.motion" for name in clips),
    }
    torch.save(joined | by_motion | more, path)
    return path


def assert_blends(library, motion, clip, contacts=None):
    """Before the start, between every two frames, and past the end."""
    last = len(clip["dof_pos"]) - 1
    times = torch.tensor([-1, *(np.arange(last) + 0.7), last + 2]).float() / clip["fps"]
    place = np.clip(times.double().numpy() * clip["fps"], 0, last)
    early = place.astype(int)
    late, share = np.minimum(early + 1, last), place - early
    state = library.get_motion_state(torch.full(times.shape, motion), times)

    def ends(key):
        return clip[key].double().numpy()[early], clip[key].double().numpy()[late]

    for key, (_, limit) in FIELDS.items():
        expected = (slerp if key == "rigid_body_rot" else lerp)(*ends(key), share)
        if key == "dof_pos" and LOCAL_ROT in clip:
            joints = Rotation.from_quat(slerp(*ends(LOCAL_ROT), share)[:, 1:].reshape(-1, 4))
            expected, limit = joints.as_rotvec().reshape(expected.shape), 2e-3
            assert_close(state[LOCAL_ROT], ends(LOCAL_ROT)[0], 1e-6)
        assert_close(state[key], expected, limit)
    if not clip[CONTACTS].any():
        assert state[CONTACTS] is None
    elif contacts is None:
        assert state[CONTACTS].equal(clip[CONTACTS][early] | clip[CONTACTS][late])
    else:
        assert_close(state[CONTACTS], (contacts[early] + contacts[late]) / 2, 1e-6)


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return str if module.startswith("protomotions") else super().find_class(module, name)


@pytest.mark.filterwarnings("ignore:every contact label")
@pytest.mark.parametrize("name", ["g1_crouch_to_run", "soma_output", "smplx_C3___Run_stageii"])
def test_real_files_blend_as_in_the_original(name, on_each_back_end):
    path = real_data(f"protomotions/{name}.motion")
    lenient = SimpleNamespace(__name__="lenient", Unpickler=Unpickler)
    clip = torch.load(path, weights_only=False, pickle_module=lenient)
    assert_blends(load(path, **on_each_back_end(path, layout="bodies")), 0, clip)


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
@pytest.mark.parametrize("layout", [None, "bodies"])
@pytest.mark.parametrize(
    ("name", "model"),
    [("g1", "g1_29dof_variants/g1_holo_compat.xml"), ("soma", "soma23/soma23_humanoid.xml")],
)
def test_it_gives_the_recorded_answers(name, model, layout, on_each_back_end):
    folder, robot = golden("protomotions"), real_data(f"robots/{model}")
    path, recorded = folder / f"{name}.yaml", np.load(folder / "golden.npz")
    answers = {key.partition(".")[2]: recorded[key] for key in recorded if key.startswith(name)}
    library = load(path, layout=layout, robot=robot, **on_each_back_end(path, robot=robot))
    query = (torch.from_numpy(answers[key]) for key in ("motion_ids", "motion_times"))
    state = library.get_motion_state(*query)

    for key, (limit, rounding) in RECORDED.items():
        limit = 2e-3 if (name, key) == ("soma", "dof_pos") else limit
        assert_close(state[key], answers[key], limit if layout else limit + rounding)
    assert state[CONTACTS].tolist() == answers[CONTACTS].tolist()
    if name == "soma":
        assert_close(state[LOCAL_ROT], answers[LOCAL_ROT], 1e-6)
    for key in ("lengths", "dt", "num_frames", "weights"):
        assert getattr(library, f"motion_{key}").tolist() == answers[key].tolist()
    # The G1's second clip is for an earlier revision of the robot, and keeps its tables.
    assert (held_by_frame(library) < 1300) == (layout is None)


def held_by_frame(library):
    return library._loaded.deck.stats()["caches"][0]["held_bytes"] / library.motion_num_frames.sum()


@pytest.mark.parametrize("holder", ["robot_config", "agent"])
def test_it_finds_the_robot_of_its_caller_and_shrinks(holder, clips, folder, monkeypatch):
    def matrix_to_quaternion(matrix, w_last):
        return torch.tensor(Rotation.from_matrix(matrix).as_quat(scalar_first=not w_last))

    def build_all_components(robot_config=None, agent=None):
        return load(folder / "jump.motion")

    rotations = SimpleNamespace(matrix_to_quaternion=matrix_to_quaternion)
    monkeypatch.setitem(sys.modules, "protomotions.utils.rotations", rotations)
    robot = Robot(DEMO_ROBOT)
    model = robot.model
    hinges = zip(model.jnt_bodyid[1:] - 1, torch.tensor(model.jnt_axis[1:, None]), strict=True)
    turns = Rotation.from_quat(model.body_quat[1:], scalar_first=True)
    kinematics = SimpleNamespace(
        body_names=robot.body_names,
        parent_indices=list(robot.parents),
        local_pos=torch.tensor(model.body_pos[1:]),
        local_rot_ref_mat=torch.tensor(turns.as_matrix()),
        hinge_axes_map=dict(hinges),
    )
    config = SimpleNamespace(kinematic_info=kinematics)
    owner = SimpleNamespace(env=SimpleNamespace(robot_config=config))
    library = build_all_components(**{holder: owner if holder == "agent" else config})

    assert held_by_frame(library) < held_by_frame(build_all_components()) / 2.5
    for key, (table, _) in FIELDS.items():
        assert_close(getattr(library, table), clips["jump"][key], RECORDED[key][1])


def test_motions_of_another_robot_keep_their_tables(clips, folder, tmp_path):
    other = tmp_path / "other.xml"
    other.write_text(DEMO_ROBOT.read_text().replace('<body name="head_top" pos="0 0 0.115"/>', ""))
    with pytest.warns(motiondeck.SourceWarning, match="keeps its float32 tables"):
        assert_blends(load(folder / "jump.motion", robot=other), 0, clips["jump"])


def test_a_package_keeps_its_order_and_saves_back(clips, tmp_path):
    path = package(clips, tmp_path / "all.pt")
    library = load(path)
    library.save_to_file(tmp_path / "again/all.pt")

    saved = torch.load(tmp_path / "again/all.pt")
    assert saved.keys() == torch.load(path).keys()
    for key, value in torch.load(path).items():
        for got in (getattr(library, key), saved[key]):
            if key == "motion_files":
                assert got == value
            elif value.is_floating_point():
                assert_close(got, value, 1e-6)
            else:
                assert got.dtype == value.dtype and got.equal(value)
    for motion, clip in enumerate(clips.values()):
        assert_blends(library, motion, clip)
    assert (library.motion_file, library.num_motions(), library.lrs) == (str(path), 3, None)


def test_our_own_manifest_keeps_its_parts(clips, folder):
    entries = [{"file": "bow.motion", "start_s": 0.5, "end_s": 1.5}]
    (folder / "train.yaml").write_text(yaml.dump({"version": 1, "motions": entries}))
    assert load(folder / "train.yaml").motion_lengths.tolist() == pytest.approx([1])


def test_a_list_gives_files_and_weights_and_nothing_else(clips, folder):
    part = [{"timings": {"start": 0.5, "end": 1}, "weight": 9}]
    entries = [
        {"file": "walk.motion", "weight": 2, "fps": 120, "sub_motions": part},
        {"file": "bow.motion"},
        {"file": "walk.motion", "weight": 0.5},
    ]
    (folder / "list.yaml").write_text(yaml.dump({"motions": entries}))
    library = load(folder / "list.yaml")

    assert library.motion_weights.tolist() == [2, 1, 0.5]
    assert library.motion_files == tuple(str(folder / entry["file"]) for entry in entries)
    for motion, name in enumerate(["walk", "bow", "walk"]):
        assert_blends(library, motion, clips[name])


def test_a_folder_is_in_the_file_systems_order(clips, folder):
    (folder / "stray.npz").write_text("not a motion")
    library, files = load(folder), list(folder.rglob("*.motion"))
    assert library.motion_files == tuple(map(str, files))
    counts = [len(clips[file.stem]["dof_pos"]) for file in files]
    assert library.get_motion_num_frames(None).tolist() == counts


def test_contacts_are_smoothed_within_each_motion(clips, tmp_path, on_each_back_end):
    path = package(clips, tmp_path / "all.pt")
    library = load(path, **on_each_back_end(path, layout="bodies"))
    assert library.contacts.dtype == torch.bool
    library.smooth_contacts(7)

    flags = [clip[CONTACTS].double().numpy() for clip in clips.values()]
    smooth = [uniform_filter1d(values, 7, axis=0, mode="nearest") for values in flags]
    for motion, clip in enumerate(clips.values()):
        assert_blends(library, motion, clip, smooth[motion])
    assert_close(library.contacts, np.concatenate(smooth), 1e-6)
    frames = torch.arange(len(smooth[1]))
    exact = library.get_motion_state_exact_frame(torch.ones_like(frames), frames)
    assert_close(exact[CONTACTS], smooth[1], 1e-6)

    library.save_to_file(tmp_path / "smooth.pt")
    assert_blends(load(tmp_path / "smooth.pt"), 1, clips["jump"], smooth[1])
    for window, why in [(7, "smooth already"), (4, "odd")]:
        with pytest.raises(motiondeck.QueryError, match=why):
            library.smooth_contacts(window)


def test_contacts_that_are_all_zero_are_dropped(clips, tmp_path):
    torch.save(clips["bow"] | {CONTACTS: clips["bow"][CONTACTS] & False}, tmp_path / "bow.motion")
    with pytest.warns(UserWarning, match="every contact label is 0"):
        library = load(tmp_path / "bow.motion")
    library.smooth_contacts(3)
    assert library.contacts is None
    assert library.get_motion_state(torch.tensor([0]), torch.zeros(1))[CONTACTS] is None


def test_exact_frames_goals_and_translation(clips, tmp_path):
    walk, jump = clips["walk"]["rigid_body_pos"], clips["jump"]["rigid_body_pos"]
    goals = torch.zeros(sum(len(clip["dof_pos"]) for clip in clips.values()), dtype=torch.bool)
    goals[len(walk) + 10 : len(walk) + 15] = True
    path = package(clips, tmp_path / "all.pt", goal_states=goals)
    library, other = load(path), load(path)
    assert_close(library.get_goal_state_times(torch.tensor([1, 0])), [12 / 30, -1], 1e-6)

    library.translate_all_motions_to_origin(torch.tensor([3.0, -2.0]))
    shift = torch.tensor([3 - jump[0, 0, 0], -2 - jump[0, 0, 1], 0])
    one = torch.tensor(1), torch.tensor(20)
    assert_close(library.get_motion_state_exact_frame(*one).rigid_body_pos, jump[20] + shift, 1e-6)
    assert_close(library.get_motion_positions([1], [1.0]), jump[30:31] + shift, 1e-5)
    assert_close(library.gts[len(walk)], jump[0] + shift, 1e-6)
    assert_close(other.get_motion_state_exact_frame(*one).root_pos, jump[20, 0], 0)
    with pytest.raises(IndexError, match=f"frame {len(walk)} is out of range"):
        library.get_motion_state_exact_frame(torch.tensor([0]), torch.tensor([len(walk)]))


def test_the_joints_layout_is_small_and_near(clips, folder):
    with motiondeck.open(folder / "jump.motion", robot=DEMO_ROBOT, device="cpu") as deck:
        held = []
        for layout in ("bodies", "joints"):
            library = load("", deck=deck, layout=layout)
            held.append(deck.stats()["caches"][0]["held_bytes"])
            frames = torch.arange(len(clips["jump"]["dof_pos"]))
            state = library.get_motion_state_exact_frame(torch.zeros_like(frames), frames)
            for key, limit in zip(FIELDS, (1e-4, 2e-4, 5e-3, 1e-2, 2e-4, 1e-2), strict=True):
                assert_close(state[key], clips["jump"][key], limit)
            dof_pos = library.get_motion_state([0], [20.25 / 30]).dof_pos[0]
            assert_close(
                dof_pos, clips["jump"]["dof_pos"][20:22].T @ torch.tensor([0.75, 0.25]), 2e-4
            )
            library.clear_cache()
    assert held[1] < held[0] / 5


def test_an_empty_library():
    library = MotionLib.empty()
    assert (library.num_motions(), library.motion_file, library.has_goal_states()) == (
        0,
        None,
        False,
    )
    assert (library.gts.shape, library.motion_weights.shape) == ((0, 0, 3), (0,))
    library.smooth_contacts(3)
    library.clear_cache()
    with pytest.raises(motiondeck.QueryError, match="no motions"):
        library.get_motion_state(torch.tensor([0]), torch.zeros(1))


def test_it_uses_the_state_class_and_shard_rule_of_protomotions(clips, tmp_path, monkeypatch):
    def select(pattern, *, rank, world_size, cycle, shard_indices):
        index = shard_indices[(cycle * world_size + rank) % len(shard_indices)]
        return pattern.replace("slurmrank", str(index)), index

    conversions = SimpleNamespace(COMMON="common")
    for name, members in {
        "": {"__spec__": ModuleSpec("protomotions", None)},
        ".components.motion_lib": {"select_motion_shard": select},
        ".simulator.base_simulator.simulator_state": {
            "RobotState": dict,
            "StateConversion": conversions,
        },
    }.items():
        monkeypatch.setitem(sys.modules, f"protomotions{name}", SimpleNamespace(**members))
    shard = package({"bow": clips["bow"], "walk": clips["walk"]}, tmp_path / "part_7.pt")
    pattern, settings = tmp_path / "part_slurmrank.pt", {"motion_file_shard_indices": [7, 4, 9]}
    with pytest.raises(motiondeck.QueryError, match="needs a rank"):
        load(pattern, settings=settings)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)

    library = load(pattern, "cpu", 1, settings=settings)
    assert (library.motion_file, library.motion_file_shard_index) == (str(shard), 7)
    assert library.selection_for_cycle(2) == (str(tmp_path / "part_9.pt"), 9)
    state = library.get_motion_state(torch.tensor([0]), torch.zeros(1))
    assert state.pop("state_conversion") == "common"
    assert state.keys() == {*FIELDS, CONTACTS}


def test_bad_input_is_refused(clips, folder, tmp_path):
    with pytest.raises(motiondeck.QueryError, match="does not support `max_seconds`"):
        load(folder, settings={"max_seconds": 10})
    with pytest.raises(motiondeck.FormatError, match="robot"):
        load(folder, layout="joints")
    with pytest.raises(motiondeck.FormatError, match=r"no \.motion files"):
        load(DEMO_CLIPS)
    with pytest.raises(motiondeck.QueryError, match=r"slot|row"):
        load(folder).get_motion_state(torch.tensor([3]), torch.zeros(1))

    torch.save({key: clips["jump"][key] for key in (*FIELDS, "fps")}, folder / "bare.motion")
    (folder / "list.yaml").write_text("motions: [{file: bow.motion}, {file: bare.motion}]")
    with pytest.raises(motiondeck.QueryError, match="contacts"):
        load(folder / "list.yaml")

    # Leaving it out would give the later motions other ids.
    broken = clips | {"jump": clips["jump"] | {"dof_pos": clips["jump"]["dof_pos"] * np.nan}}
    with pytest.raises(motiondeck.FormatError, match="jump"):
        load(package(broken, tmp_path / "all.pt"))
