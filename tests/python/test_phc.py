"""PHC's and ASAP's drop-in classes for robots, on generated clips."""

import glob
from enum import Enum

import joblib
import numpy as np
import pytest
import torch
from easydict import EasyDict
from omegaconf import OmegaConf
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck import FormatError, QueryError
from motiondeck.compat.asap import MotionLibRobot
from motiondeck.compat.phc import FixHeightMode, MotionLibReal
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import (
    EXTENDED,
    asap_config,
    assert_near,
    load,
    phc_config,
    random_motions,
    robot_tables,
)

MOTIONS = random_motions({"walk": 40, "0-a/b": 90, "hop": 12, "crawl": 40})
KEYS = {"body_pos": "rg_pos_t", "body_rot": "rg_rot_t"}
KEYS |= {"body_vel": "body_vel_t", "body_ang_vel": "body_ang_vel_t"}
CORNERS = np.array([[0.2, 0, -0.1], [-0.1, 0.1, -0.15], [-0.1, -0.1, -0.1], [0, 0, 0.1]])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_phc(tmp_path_factory.mktemp("phc") / "clips.pkl", MOTIONS)


@pytest.fixture
def library(file):
    return load(MotionLibReal(phc_config(file, extended=EXTENDED)), 4)


def frames_of(library, slot, count=None):
    count = count or int(library._motion_num_frames[slot])
    times = torch.arange(count) * library._motion_dt[slot]
    return library.get_motion_state(torch.full([count], slot), times)


def check(state, tables, layout=None):
    for name, expected in tables.items():
        assert_near(name, state[KEYS.get(name, name)], expected, layout)


@pytest.mark.parametrize("layout", [None, "bodies"])
@pytest.mark.parametrize("form", [dict, EasyDict, OmegaConf.create])
def test_every_frame_has_the_originals_tables(file, form, layout):
    """The demo robot has negative axes, and its root turns through a change of sign."""
    phc = load(MotionLibReal(form(phc_config(file, extended=EXTENDED)), layout=layout), 4)
    asap = MotionLibRobot(form(asap_config(file, extended=EXTENDED)), 4, "cpu", layout=layout)
    asap.load_motions(random_sample=False)
    for library in (phc, asap):
        assert library.curr_motion_keys.tolist() == list(MOTIONS)
        for slot, motion in enumerate(MOTIONS.values()):
            state = frames_of(library, slot)
            check(state, robot_tables(motion, EXTENDED), layout)
            assert torch.equal(state["rb_rot"], state["rg_rot_t"][:, :-2])
    assert np.array_equal(asap.mesh_parsers.dof_axis, motion.robot.model.jnt_axis[1:])


def test_an_extended_body_turns_by_its_row_of_pose_aa(tmp_path):
    path, motion = write_phc(tmp_path / "one.pkl", {"walk": MOTIONS["walk"]}), MOTIONS["walk"]
    clips, bodies = joblib.load(path), len(motion.robot.body_names)
    pose = clips["walk"]["pose_aa"]
    pose = clips["walk"]["pose_aa"] = np.pad(
        pose, [(0, 0), (0, bodies + 2 - pose.shape[1]), (0, 0)]
    )
    pose[:, -1] = [0, 0, 0.5]
    clips["walk"]["action"] = np.arange(80.0).reshape(40, 2)
    joblib.dump(clips, path)
    library = load(MotionLibReal(phc_config(path, extended=EXTENDED)), 1)
    unturned = Rotation.from_quat(robot_tables(motion, EXTENDED)["body_rot"][:, -1])
    turned = unturned * Rotation.from_rotvec([0, 0, 0.5])
    assert_near("rot", frames_of(library, 0)["rg_rot_t"][:, -1], turned.as_quat())
    assert library._motion_data_keys.tolist() == ["walk"]
    assert library.get_motion_actions([0], [3.9 / 30]).tolist() == [[6, 7]]


@pytest.mark.parametrize("count", [0, 1, 5])
def test_results_can_be_viewed_and_changed_in_place(library, count):
    query = torch.zeros(count, dtype=torch.int64), torch.full([count], 0.2)
    state, before = library.get_motion_state(*query), library.get_motion_state(*query)
    for values in state.values():
        values.view(-1).add_(1)
    library.get_motion_length().zero_()
    for name, values in library.get_motion_state(*query).items():
        assert torch.equal(values, before[name])
        assert torch.equal(state[name], before[name] + 1), name


def test_arguments_may_be_whatever_can_index(library):
    ids, times = torch.tensor([[0, 1, 2], [3, 3, 0]]), torch.rand(2, 3)
    flat = library.get_motion_state(ids.view(-1), times.view(-1), torch.ones(6, 3))
    shaped = library.get_motion_state(ids.int(), times.double().numpy(), [1.0, 1, 1])
    for name, values in flat.items():
        assert torch.equal(shaped[name], values.view(2, 3, *values.shape[1:]))
    assert flat["motion_limb_weights"][:, 0].tolist() == [0, 1, 2, 3, 3, 0]
    root = library.get_root_pos_smpl(ids.view(-1).tolist(), times.view(-1))["root_pos"]
    assert torch.allclose(root + 1, flat["root_pos"])


def test_clips_are_listed_as_the_original_lists_them(file, tmp_path):
    def keys(source, **changes):
        return MotionLibReal(phc_config(source, **changes))._motion_data_keys.tolist()

    assert keys(file, im_eval=True) == ["0-a/b", "walk", "crawl", "hop"]
    assert keys(file, min_length=40, im_eval=True) == ["walk", "0-a/b", "crawl"]
    with pytest.raises(FormatError, match="leave no clip"):
        keys(file, min_length=91)

    for name in ("walk", "hop", "below/crawl"):
        write_phc(tmp_path / f"{name}.pkl", {"any": MOTIONS[name.split("/")[-1]]})
    write_phc(tmp_path / "crawl.pkl", {"hop": MOTIONS["hop"], "crawl": MOTIONS["crawl"]})
    paths = glob.glob(f"{tmp_path}/*.pkl")
    library = load(MotionLibReal(phc_config(tmp_path)), 4, start_idx=2)
    assert library._motion_data_keys.tolist() == paths
    assert library._curr_motion_ids.tolist() == [2, 0, 1, 2]
    assert library.one_hot_motions.tolist() == np.eye(3)[[2, 0, 1, 2]].tolist()
    lengths = [12 if "hop.pkl" in key else 40 for key in library.curr_motion_keys]
    assert library._motion_num_frames.tolist() == lengths


def test_odd_rates_and_short_clips_play(tmp_path):
    motions = random_motions({"one": 1, "two": 2, "long": 300}, fps=29.97)
    library = load(MotionLibReal(phc_config(write_phc(tmp_path / "odd.pkl", motions))), 3)
    assert library.get_motion_length().tolist() == pytest.approx([0, 1 / 29.97, 299 / 29.97])
    assert library.get_motion_num_steps(torch.tensor([2, 0])).tolist() == [501, 2]
    assert not frames_of(library, 0)["body_vel"].any()
    steps = np.diff(motions["two"].dof_pos, axis=0) * 29.97
    assert_near("dof_vel", frames_of(library, 1)["dof_vel"], np.vstack([steps, steps]))
    assert_near("root_pos", frames_of(library, 2)["root_pos"], motions["long"].root_pos)


def test_a_crop_is_a_random_window(file):
    library = load(MotionLibReal(phc_config(file)), 40, max_len=20)
    assert library._motion_num_frames[:4].tolist() == [20, 20, 12, 20]
    whole, starts = MOTIONS["0-a/b"].root_pos, set()
    for slot in range(1, 40, 4):
        found = frames_of(library, slot, 25)["root_pos"].numpy()
        start = int(np.linalg.norm(whole - found[0], axis=1).argmin())
        assert_near("root_pos", found, whole[start + np.minimum(np.arange(25), 19)])
        assert_near("root_pos", library.get_root_pos_smpl([slot], [-1.0])["root_pos"], found[:1])
        starts.add(start)
    assert len(starts) > 3


def test_target_heading_turns_a_clip_and_keeps_it_upright(file):
    target = Rotation.from_euler("z", 2.0)
    library = load(
        MotionLibReal(phc_config(file), layout="bodies"), 1, target_heading=target.as_quat()
    )
    motion, state = MOTIONS["walk"], frames_of(library, 0)
    turn = Rotation.from_euler("z", 2.0 - motion.root_rot[0].as_euler("ZYX")[0])
    assert_near("root_rot", state["root_rot"], (turn * motion.root_rot).as_quat())
    assert_near("root_pos", state["root_pos"], turn.apply(motion.root_pos))
    assert_near("root_vel", state["root_vel"], turn.apply(robot_tables(motion)["root_vel"]))


def shod_robot(folder, scale):
    """The demo robot, with a mesh on each foot."""
    lines = [f"v {x} {y} {z}" for x, y, z in CORNERS * scale]
    (folder / "shoe.obj").write_text("\n".join([*lines, "f 1 2 3", "f 1 2 4", "f 2 3 4"]))
    model = DEMO_ROBOT.read_text().replace(
        "<worldbody>", '<asset><mesh name="shoe" file="shoe.obj"/></asset><worldbody>'
    )
    for side in ("left", "right"):
        foot = f'<body name="{side}_foot">'
        model = model.replace(foot, f'{foot}<geom type="mesh" mesh="shoe" pos="0.05 0 0"/>')
    if not (folder / "shod.xml").exists():
        (folder / "shod.xml").write_text(model)
    return folder / "shod.xml"


@pytest.mark.parametrize("layout", ["compact", "bodies", "joints"])
def test_the_height_fix_stands_each_first_frame_on_the_floor(file, tmp_path, layout):
    theirs = Enum("FixHeightMode", ["no_fix", "full_fix"])
    for scale, max_len in [(1, -1), (2, 10)]:
        config = phc_config(file, shod_robot(tmp_path, scale), EXTENDED, fix_height=theirs.full_fix)
        library = load(MotionLibReal(config, layout=layout), 8, max_len=max_len)
        state = library.get_motion_state(torch.arange(8), torch.zeros(8))
        heights = [
            state["rg_pos"][:, foot, 2].numpy()
            + Rotation.from_quat(state["rb_rot"][:, foot]).apply(corner)[:, 2]
            for foot in map(library.mesh_parsers.body_names.index, ("left_foot", "right_foot"))
            for corner in CORNERS * scale + [0.05, 0, 0]
        ]
        assert np.abs(np.min(heights, axis=0)).max() < 1e-4
        del library


def test_the_height_fix_needs_the_meshes(file, tmp_path):
    robot = shod_robot(tmp_path, 1)
    (tmp_path / "shoe.obj").unlink()
    for robot_file, why in [(robot, "shoe.obj` is missing"), (DEMO_ROBOT, "names none")]:
        with pytest.raises(FormatError, match=f"{why}.*no_fix"):
            MotionLibReal(phc_config(file, robot_file, fix_height=FixHeightMode.full_fix))


def test_drawn_slots_follow_the_weights_once(library):
    torch.manual_seed(0)
    library._sampling_prob[:] = torch.tensor([0.9, 0.1, 0, 0])
    for options in ({"random_sample": True}, {"random_sample": False, "start_idx": 1}):
        load(library, 4000 if options["random_sample"] else 5, **options)
        clips = library._curr_motion_ids[library.sample_motions(20_000)]
        assert (clips.bincount(minlength=4) / 20_000).tolist() == pytest.approx(
            [0.9, 0.1, 0, 0], abs=0.02
        )


def test_the_weight_rules_and_their_checkpoint(file, library):
    library.update_hard_sampling_weight(["hop", "walk", "hop"])
    assert library._sampling_prob.tolist() == [0.5, 0, 0.5, 0]
    library.update_soft_sampling_weight(np.array(["hop"]))
    library.update_soft_sampling_weight(["hop", "crawl"])
    soft = [0.025, 0.025, 0.625, 0.325]
    assert library._sampling_prob.tolist() == pytest.approx(soft)
    library.update_soft_sampling_weight([])
    assert library._sampling_prob.tolist() == [0.25] * 4
    assert library._termination_history.tolist() == [0, 0, 2, 1]

    resumed = MotionLibReal(phc_config(file))
    assert not resumed.update_sampling_prob(torch.ones(3))
    assert not resumed.update_sampling_prob(torch.zeros(4))
    assert resumed.update_sampling_prob(library._termination_history)
    assert resumed._sampling_prob.tolist() == pytest.approx(soft)


def test_random_times_stay_inside_their_clips(library):
    ids = torch.tensor([1, 2]).repeat(2000)
    times = library.sample_time(ids, truncate_time=1.0)
    assert 0 <= times[::2].min() < 0.05 and 59 / 30 - 0.05 < times[::2].max() <= 59 / 30
    assert not times[1::2].any()
    steps = library.sample_time_interval(ids)[1::2] * 30
    assert steps.round().unique().tolist() == list(range(11))
    assert (steps - steps.round()).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.get_motion_state([-1], [0.0]), "-1"),
        (lambda it: it.get_motion_state([4], [0.0]), "4"),
        (lambda it: it.get_motion_state([0], [float("nan")]), "finite"),
        (lambda it: it.get_motion_state([0, 1], [0.0] * 3), r"\[2\] and \[3\]"),
        (lambda it: it.get_motion_length([-1]), "no slot -1.* 0 to 3"),
        (lambda it: it.sample_time([0.5]), "int64"),
        (lambda it: it.sample_time([0], -1), "truncate_time"),
        (lambda it: it.get_motion_actions([0], [0.0]), "action"),
        (lambda it: it.update_hard_sampling_weight(["fly"]), "no clip `fly`"),
        (lambda it: load(it, 2, target_heading=[0, 1]), "target_heading"),
        (lambda it: load(it, 2, limb_weights=torch.zeros(1, 10)), "limb_weights"),
        (lambda it: load(it, 2, max_len=0), "-1 for no limit"),
        (lambda it: load(it, 0), "at least one"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(library, call, message):
    with pytest.raises(QueryError, match=message):
        call(library)
    check(frames_of(library, 3), robot_tables(MOTIONS["crawl"], EXTENDED))


def test_a_bad_config_is_refused(file):
    with pytest.raises(QueryError, match=r"no `robot\.asset\.assetFileName`"):
        MotionLibReal(phc_config(file, robot={}))
    with pytest.raises(QueryError, match="fix_height"):
        MotionLibReal(phc_config(file, fix_height="feet"))
    with pytest.raises(FormatError, match=r"`tail`.*choose from pelvis"):
        MotionLibReal(phc_config(file, extended=[EXTENDED[0] | {"parent_name": "tail"}]))
    with pytest.raises(QueryError, match="load_motions"):
        MotionLibReal(phc_config(file)).get_motion_state([0], [0.0])
    with (
        motiondeck.open(file, robot=DEMO_ROBOT, device="cpu") as deck,
        pytest.raises(QueryError, match="budget"),
    ):
        MotionLibReal(phc_config(file), deck=deck, budget="1GiB")
