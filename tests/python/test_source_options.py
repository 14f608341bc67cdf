"""Options are obeyed or refused, and evidence decides what files and options leave open."""

import json
import pickle
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import motiondeck
from support.datasets import DEMO_CLIPS, DEMO_ROBOT, write_csv
from support.exports import export_one
from support.humans import Y_TO_Z
from support.process import run
from support.reference import Motion, Robot
from support.settings import real_data

ROBOT = Robot(DEMO_ROBOT)
WALK = np.loadtxt(DEMO_CLIPS / "walk.csv", delimiter=",")
ROOT_NAMES = ["x", "y", "z", "qx", "qy", "qz", "qw"]
BVH = """HIERARCHY
ROOT Hips { OFFSET 0 0 0 CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
JOINT Leg { OFFSET 0 -90 0 CHANNELS 3 Zrotation Xrotation Yrotation End Site { OFFSET 0 0 9 } } }
MOTION
Frames: 1
Frame Time: 0.04
0 90 0 0 0 0 0 0 0
"""


@pytest.fixture
def opened(tmp_path_factory):
    """Opens sources for the demo robot at 30 fps, and keeps the warnings as `deck.warned`."""
    store = tmp_path_factory.mktemp("store")
    with ExitStack() as decks:

        def opened(source, **options):
            options = {"robot": DEMO_ROBOT, "fps": 30, "device": "cpu", "store": store} | options
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                deck = decks.enter_context(motiondeck.open(source, **options))
            deck.warned = caught
            return deck

        yield opened


def said(deck, name=""):
    """The notes on the files whose paths have `name` in them. Most real models lack meshes."""
    return "\n".join(text for path, text in deck.notes if name in path and "mesh" not in text)


def assert_plays(deck, clip, rows):
    got = deck.read(clip)
    np.testing.assert_allclose(got["root_pos"], rows[:, :3], atol=1e-3)
    turns = Rotation.from_quat(got["root_rot"]) * Rotation.from_quat(rows[:, 3:7]).inv()
    assert turns.magnitude().max() < 1e-3
    np.testing.assert_allclose(got["dof_pos"], rows[:, 7:], atol=1e-3)


def wxyz(rows):
    return np.hstack([rows[:, :3], np.roll(rows[:, 3:7], 1, axis=1), rows[:, 7:]])


def y_up(rows):
    root_rot = (Y_TO_Z.inv() * Rotation.from_quat(rows[:, 3:7])).as_quat()
    return np.hstack([Y_TO_Z.inv().apply(rows[:, :3]), root_rot, rows[:, 7:]])


def in_centimetres(rows):
    return np.hstack([100 * rows[:, :3], rows[:, 3:]])


def write_gmr(path, rows, **others):
    clip = {"fps": 30, "root_pos": rows[:, :3], "root_rot": rows[:, 3:7], "dof_pos": rows[:, 7:]}
    path.write_bytes(pickle.dumps(clip | others))
    return path


def write_named(path, names, rows):
    np.savetxt(path, rows, fmt="%.6f", delimiter=",", header=",".join(names), comments="")
    return path


def write_bones_seed(path):
    root = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "XYZ"]
    euler = Rotation.from_quat(WALK[:, 3:7]).as_euler("xyz", degrees=True)
    rows = np.hstack([100 * WALK[:, :3], euler, np.degrees(WALK[:, 7:])])
    return write_named(path, root + [f"{name}_dof" for name in ROBOT.dof_names], rows)


def test_python_sees_what_was_changed_and_skipped(opened, tmp_path):
    write_csv(tmp_path / "good.csv", WALK)
    write_csv(tmp_path / "other.csv", wxyz(WALK))
    (tmp_path / "broken.csv").write_bytes((tmp_path / "good.csv").read_bytes()[:-100])
    deck = opened(tmp_path)
    assert_plays(deck, "good", WALK)
    assert_plays(deck, "other", WALK)
    ((path, reason),) = deck.skipped
    assert path == str(tmp_path / "broken.csv")
    assert "truncated" in reason
    ((path, text),) = deck.notes
    assert path == str(tmp_path / "other.csv")
    assert 'needs source_quat="wxyz"' in text
    assert [warning.category for warning in deck.warned] == [motiondeck.SourceWarning] * 2


def test_an_attached_deck_sees_them_too(serve, tmp_path):
    write_csv(tmp_path / "clips/other.csv", wxyz(WALK))
    (tmp_path / "clips/empty.csv").touch()
    serve(tmp_path / "clips", "--robot", DEMO_ROBOT, "--fps", 30, "--socket", tmp_path / "socket")
    with pytest.warns(motiondeck.SourceWarning):
        deck = motiondeck.connect(tmp_path / "socket", device="cpu")
    with deck:
        names = [Path(path).name for path, _ in deck.skipped + deck.notes]
    assert names == ["empty.csv", "other.csv"]


def test_the_demo_clips_raise_no_warning(opened):
    deck = opened(DEMO_CLIPS)
    assert (deck.warned, deck.notes, deck.skipped) == ([], [], [])


def test_as_is_goes_by_the_options_alone(opened, tmp_path):
    path = write_csv(tmp_path / "walk.csv", wxyz(WALK))
    assert_plays(opened(path, as_is=True), "walk", wxyz(WALK))
    assert_plays(opened(path, as_is=True, source_quat="wxyz"), "walk", WALK)
    (tmp_path / "list.yaml").write_text("version: 1\nmotions: [{file: walk.csv, as_is: true}]")
    assert_plays(opened(tmp_path / "list.yaml"), "walk", wxyz(WALK))


def test_a_statement_comes_before_an_option_and_an_option_before_evidence(opened, tmp_path):
    write_gmr(tmp_path / "says.pkl", wxyz(WALK), meta={"root_rot_convention": "wxyz"})
    assert opened(tmp_path / "says.pkl").warned == []
    assert_plays(opened(tmp_path / "says.pkl", as_is=True), "says", WALK)
    with pytest.raises(motiondeck.FormatError, match='no file takes source_quat="xyzw"'):
        opened(tmp_path / "says.pkl", source_quat="xyzw")

    write_csv(tmp_path / "bare.csv", wxyz(WALK))
    deck = opened(tmp_path, source_quat="xyzw")
    assert_plays(deck, "says", WALK)
    assert_plays(deck, "bare", wxyz(WALK))
    assert 'suggests that it needs source_quat="wxyz"' in said(deck, "bare.csv")


@pytest.mark.parametrize(
    ("option", "value", "rewrite"),
    [("source_quat", "wxyz", wxyz), ("up", "y", y_up), ("scale", 0.01, in_centimetres)],
)
@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_in_a_mixed_import_an_option_is_for_the_files_that_agree(
    opened, tmp_path, option, value, rewrite, layout
):
    write_csv(tmp_path / "needs.csv", rewrite(WALK))
    write_gmr(tmp_path / "needs_too.pkl", rewrite(WALK))
    write_csv(tmp_path / "plain.csv", WALK)
    deck = opened(tmp_path, layout=layout, **{option: value})
    for clip in ("needs", "needs_too", "plain"):
        assert_plays(deck, clip, WALK)
    assert said(deck, "needs") == ""


def test_an_option_that_every_file_disputes_is_obeyed_with_a_warning(opened, tmp_path):
    for name in "ab":
        write_csv(tmp_path / f"{name}.csv", WALK)
    deck = opened(tmp_path, scale=100)
    assert_plays(deck, "b", in_centimetres(WALK))
    assert "suggests that it is in metres" in said(deck, "b.csv")
    arguments = [tmp_path / "a.csv", "--robot", DEMO_ROBOT, "--fps", 30, "--scale", 100]
    exported = np.loadtxt(export_one(arguments, "csv", tmp_path), delimiter=",")
    np.testing.assert_allclose(exported[:, :3], 100 * WALK[:, :3], atol=1e-3)


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_stored_bodies_are_turned_and_scaled_with_their_root(opened, tmp_path, layout):
    motion = Motion.from_csv(write_csv(tmp_path / "y.csv", y_up(WALK)), ROBOT, 30)
    state = motion.at_frames
    np.savez(
        tmp_path / "walk.npz",
        fps=30,
        joint_pos=state["dof_pos"],
        body_pos_w=100 * state["body_pos"],
        body_quat_w=np.roll(state["body_rot"], 1, axis=-1),
        body_lin_vel_w=100 * state["body_vel"],
        body_ang_vel_w=state["body_ang_vel"],
    )
    got = opened(tmp_path / "walk.npz", scale=0.01, layout=layout).read(0)
    expected = Motion.from_csv(DEMO_CLIPS / "walk.csv", ROBOT, 30).at_frames
    for field in ("body_pos", "body_vel", "body_ang_vel"):
        np.testing.assert_allclose(got[field], expected[field], atol=2e-2, err_msg=field)


@pytest.mark.parametrize("up", [None, "y"])
def test_amass_with_y_up_is_turned(opened, tmp_path, up):
    source, robot = (
        real_data("amass_npz/smplx_walk.npz"),
        real_data("robots/smpl/smpl_humanoid.xml"),
    )
    with np.load(source) as file:
        poses, trans, fps = file["poses"][:, :66], file["trans"], file["mocap_frame_rate"]
    pelvis = np.array([-0.0018, -0.2233, 0.0282])
    poses[:, :3] = (Y_TO_Z.inv() * Rotation.from_rotvec(poses[:, :3])).as_rotvec()
    trans = Y_TO_Z.inv().apply(trans + pelvis) - pelvis
    np.savez(tmp_path / "y.npz", poses=poses, trans=trans, mocap_frame_rate=fps)
    got = opened(tmp_path / "y.npz", robot=robot, fps=None, up=up).read(0)["body_pos"]
    expected = opened(source, robot=robot, fps=None).read(0)["body_pos"]
    np.testing.assert_allclose(got, expected, atol=1e-3)


@pytest.mark.parametrize(
    "option",
    [["--robot", DEMO_ROBOT], ["--source-quat", "wxyz"], ["--source-joint-order", "isaac"]],
    ids=lambda option: option[0],
)
def test_an_option_that_no_file_takes_is_refused(tmp_path, option):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/pose.bvh").write_text(BVH)
    out = tmp_path / "out.deck"
    done = run("export", tmp_path / "clips", *option, "--format", "deck", "--out", out)
    assert (done.returncode, out.exists()) == (2, False)
    assert f"no file takes {option[0]}" in done.stderr

    deck = export_one([tmp_path / "clips"], "deck", tmp_path)
    assert f"no file takes {option[0]}" in run("info", deck, *option).stderr
    write_csv(tmp_path / "clips/walk.csv", WALK)
    options = [*option, "--robot", DEMO_ROBOT, "--fps", 30]
    assert run("info", tmp_path / "clips", *options).returncode == 0


@pytest.mark.parametrize(
    ("option", "rows"), [({"scale": 0.01}, in_centimetres(WALK)), ({"up": "z"}, WALK)]
)
def test_a_bvh_file_declines_an_option_that_is_for_another_file(opened, tmp_path, option, rows):
    bvh, csv = real_data("bvh/cmu_example.bvh"), write_csv(tmp_path / "walk.csv", rows)
    expected = opened(bvh, robot=None, fps=None).read(0)["body_pos"]
    assert 1 < np.ptp(expected[20, :, 2]) < 2, "a person stands"
    mixed = opened([bvh, csv], **option)
    np.testing.assert_array_equal(mixed.read("cmu_example")["body_pos"], expected)
    assert_plays(mixed, "walk", WALK)
    assert "its motion suggests" in said(opened(bvh, robot=None, fps=None, **option))


def test_match_joints_is_refused_where_no_file_names_its_joints(opened, tmp_path):
    with pytest.raises(motiondeck.Error, match="no file takes"):
        opened(write_csv(tmp_path / "walk.csv", WALK), match_joints=True)


def test_a_clip_of_another_robot_is_refused_or_named(opened, tmp_path):
    knees = [7 + ROBOT.dof_names.index(name) for name in ROBOT.dof_names if "knee" in name]
    elbows = [7 + ROBOT.dof_names.index(name) for name in ROBOT.dof_names if "elbow" in name]
    rows, low = WALK.copy(), np.r_[np.zeros(7), ROBOT.model.jnt_range[1:, 0]]
    rows[:, elbows[0]] = low[elbows[0]] - 0.3
    text = said(opened(write_csv(tmp_path / "one.csv", rows)))
    assert f"`{ROBOT.dof_names[elbows[0] - 7]}` past the limits" in text
    assert "may be another robot's" in text

    rows[:, knees + elbows] = low[knees + elbows] - 0.4
    path = write_csv(tmp_path / "many.csv", rows)
    with pytest.raises(motiondeck.FormatError, match=r"probably another robot's.*as_is=True"):
        opened(path, source_quat="xyzw", source_joint_order="mjcf")
    assert_plays(opened(path, as_is=True), "many", rows)

    spiked = WALK.copy()
    spiked[5] = rows[5]
    assert opened(write_csv(tmp_path / "spike.csv", spiked)).warned == []


def test_a_g1_clip_on_another_robot_of_as_many_joints_gets_a_warning(opened, tmp_path):
    name = "0-motions_raw_tairantestbed_smpl_video_walk_level1_filter_amass.pkl"
    g1 = real_data("robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml")
    path = export_one([real_data(f"dataset_g1_23dof_asap/{name}"), "--robot", g1], "csv", tmp_path)
    assert said(opened(path, robot=g1)) == ""
    text = said(opened(path, robot=real_data("robots/atom01/atom01.xml")), ".csv")
    assert "takes `right_thigh_yaw_joint` past the limits" in text


def test_a_files_own_rate_beats_the_option_and_an_entry_beats_both(opened, tmp_path):
    times = np.arange(len(WALK)) / 120
    names = ["time", *ROOT_NAMES, *ROBOT.dof_names]
    write_named(tmp_path / "timed.csv", names, np.column_stack([times, WALK]))
    write_gmr(tmp_path / "own.pkl", WALK, fps=50)
    write_csv(tmp_path / "plain.csv", WALK)
    write_bones_seed(tmp_path / "seed.csv")
    deck = opened(tmp_path)
    rates = dict(zip(deck.names, deck.fps, strict=True))
    assert rates == {"own": 50, "plain": 30, "seed": 120, "timed": 120}
    assert "kept BONES-SEED's 120 frames a second, since fps=30" in said(deck, "seed.csv")

    entries = [{"file": name, "fps": 25} for name in ("own.pkl", "plain.csv", "seed.csv")]
    (tmp_path / "list.yaml").write_text(json.dumps({"version": 1, "motions": entries}))
    deck = opened(tmp_path / "list.yaml")
    assert list(deck.fps) == [25] * 3
    assert "it has 50 frames a second, and plays at its entry's `fps` of 25" in said(deck, "own")
    assert "it has 120 frames a second" in said(deck, "seed")
    assert said(deck, "plain") == ""


def test_a_customary_rate_gives_way_but_never_in_a_rescan(opened, tmp_path):
    for name in ("a", "b"):
        write_bones_seed(tmp_path / f"{name}.csv")
    first = opened(tmp_path)
    assert list(first.fps) == [30, 30]
    assert "used fps=30 in place of BONES-SEED's 120" in said(first)

    write_csv(tmp_path / "plain.csv", WALK)
    first.refresh()
    assert list(first.fps) == [30, 30, 30]
    second = opened(tmp_path)
    assert list(second.fps) == [120, 120, 30]

    # The store that the other deck has just written suits only that one.
    write_csv(tmp_path / "plain2.csv", WALK)
    for deck in (second, first):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            deck.refresh()
    assert (list(first.fps), list(second.fps)) == ([30] * 4, [120, 120, 30, 30])


@pytest.mark.parametrize("keyword", ["fps", "resample"])
def test_the_time_between_frames_is_no_rate(opened, keyword):
    with pytest.raises(motiondeck.FormatError, match="not the time between frames"):
        opened(DEMO_CLIPS, **{keyword: 1 / 30})
    with pytest.raises(motiondeck.QueryError, match="not the time between frames"):
        opened(DEMO_CLIPS).add("new", 1 / 30, WALK[:, :3], WALK[:, 3:7], WALK[:, 7:])


@pytest.mark.parametrize("lowest", [-np.pi, 0])
@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_a_hinge_that_wraps_is_unwrapped(opened, tmp_path, lowest, layout):
    robot = tmp_path / "wheel.xml"
    robot.write_text(
        "<mujoco><worldbody><body><freejoint/><body pos='0 0 1'><joint name='wheel'/>"
        "<joint name='lever' axis='1 0 0' range='-40 40'/></body></body></worldbody></mujoco>"
    )
    time = np.arange(90) / 30
    angles = np.column_stack([0.5 + 6 * time, -0.5 * np.cos(3 * time)])
    root = np.tile([0, 0, 1, 0, 0, 0, 1], (len(time), 1))
    wrapped = (angles - lowest) % (2 * np.pi) + lowest
    path = write_csv(tmp_path / "spin.csv", np.hstack([root, wrapped]))
    deck = opened(path, robot=robot, layout=layout)
    added = deck.add("added", 30, root[:, :3], root[:, 3:], wrapped)
    for clip in (0, added):
        got = deck.read(clip)
        np.testing.assert_allclose(got["dof_pos"], angles, atol=1e-3)
        np.testing.assert_allclose(got["dof_vel"][:, 0], 6, atol=2e-2)


@pytest.mark.parametrize("kind", ["pkl", "csv"])
def test_match_joints_drops_and_fills_named_joints(opened, tmp_path, kind):
    lacking, names = ROBOT.dof_names[-1], ["tail", *ROBOT.dof_names[-2::-1]]
    rows = np.column_stack([WALK[:, :7], np.ones(len(WALK)), WALK[:, -2:6:-1]])
    if kind == "pkl":
        path = write_gmr(tmp_path / "walk.pkl", rows, dof_names=names)
    else:
        path = write_named(tmp_path / "walk.csv", ROOT_NAMES + names, rows)
    with pytest.raises(motiondeck.FormatError, match="match_joints=True"):
        opened(path)
    (tmp_path / "list.yaml").write_text(f"motions: [{{file: {path.name}, match_joints: true}}]")
    for deck in (opened(path, match_joints=True), opened(tmp_path / "list.yaml")):
        assert_plays(deck, "walk", np.column_stack([WALK[:, :-1], np.zeros(len(WALK))]))
        assert f"stay at zero: `{lacking}`" in said(deck)
        assert "lacks: `tail`" in said(deck)

    foreign = write_gmr(tmp_path / "other.pkl", WALK, dof_names=[f"m{n}" for n in range(27)])
    with pytest.raises(motiondeck.FormatError, match="names joint `m0`"):
        opened(foreign, match_joints=True)


def test_a_free_joint_that_is_listed_first_is_passed_over(opened, tmp_path):
    rows = np.insert(WALK, 7, 0, axis=1)
    deck = opened(write_gmr(tmp_path / "walk.pkl", rows, dof_names=["root", *ROBOT.dof_names]))
    assert_plays(deck, "walk", WALK)
    assert deck.warned == []


@pytest.mark.parametrize("column", [0, 9, 34])
def test_a_column_of_labels_is_skipped(opened, tmp_path, column):
    table = [ROOT_NAMES + ROBOT.dof_names, *WALK.astype(str).tolist()]
    labels = ["phase", "stance", "", "3", *["swing"] * (len(WALK) - 3)]
    lines = [
        [*row[:column], label, *row[column:]] for row, label in zip(table, labels, strict=True)
    ]
    (tmp_path / "walk.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    deck = opened(tmp_path / "walk.csv")
    assert_plays(deck, "walk", WALK)
    assert said(deck) == "skipped column `phase`, which is text"


@pytest.mark.parametrize("keys", ["root_pos=a", {"qpos": ""}, {"qpos": "a", "dof_pos": "b"}])
def test_keys_that_do_not_make_a_pose_are_refused(opened, keys):
    with pytest.raises(motiondeck.FormatError, match="root_pos=KEY,root_rot=KEY,dof_pos=KEY"):
        opened(DEMO_CLIPS, keys=keys)
