"""Each exported format, read as its consumer reads it, against MuJoCo and SciPy."""

import pickle
import pickletools
from dataclasses import dataclass

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from support import datasets
from support.datasets import DEMO_CLIPS, DEMO_ROBOT, ODD_ROBOT, wander, write_csv
from support.exports import (
    EXTENSIONS,
    angle_between,
    export,
    export_one,
    play_bvh,
    play_rotation_vectors,
    refusal,
)
from support.reference import Motion, Robot
from support.settings import real_data

GIMBAL_ROBOT = ODD_ROBOT.with_name("gimbal_robot.xml")
G1 = "robots/g1_29dof/g1_29dof_rev_1_0.xml"
# Exports keep float32, and not the 16 bits of the store.
METRES, RADIANS, RATE = 1e-5, 1e-5, 1e-3
BEYONDMIMIC_BODIES = ("body_pos_w", "body_quat_w", "body_lin_vel_w", "body_ang_vel_w")
AMP_BODIES = (
    "body_positions",
    "body_rotations",
    "body_linear_velocities",
    "body_angular_velocities",
)


@dataclass
class Source:
    arguments: list
    robot_file: object
    motion: Motion

    @classmethod
    def csv(cls, path, robot_file, fps=30):
        arguments = [path, "--robot", robot_file, "--fps", fps]
        return cls(arguments, robot_file, Motion.from_csv(path, Robot(robot_file), fps))

    @property
    def robot(self):
        return self.motion.robot

    def assert_poses(self, pos, xyzw, bodies=slice(None), metres=METRES, radians=RADIANS):
        expected = self.motion.at_frames
        assert_allclose(pos, expected["body_pos"][:, bodies], atol=metres, rtol=0)
        assert angle_between(xyzw, expected["body_rot"][:, bodies]) < radians


def exponential_maps(dof_pos):
    """The gimbal robot's angles, as the formats with balls hold them."""
    hip = Rotation.from_euler("XYZ", dof_pos[:, :3]).as_rotvec()
    shoulder = Rotation.from_euler("ZXY", dof_pos[:, 4:7] * [1, -1, 1]).as_rotvec()
    return np.hstack([hip, dof_pos[:, 3:4], shoulder, dof_pos[:, 7:]])


def make_source(kind, folder):
    if kind == "demo":
        return Source.csv(DEMO_CLIPS / "turn.csv", DEMO_ROBOT)
    if kind == "g1":
        return Source.csv(
            real_data("dataset_g1_29dof_csv/idle_turn_360_R_002__A234.csv"), real_data(G1)
        )
    robot_file = ODD_ROBOT if kind == "odd" else GIMBAL_ROBOT
    rows = wander(60, len(Robot(robot_file).dof_names), seed=3)
    source = Source.csv(write_csv(folder / "clip.csv", rows), robot_file)
    if kind == "balls":
        root_rot = source.motion.root_rot.as_rotvec()
        frames = np.hstack([rows[:, :3], root_rot, exponential_maps(rows[:, 7:])])
        (folder / "clip.pkl").write_bytes(
            pickle.dumps({"loop_mode": 1, "fps": 30, "frames": frames})
        )
        source.arguments = [folder / "clip.pkl", "--robot", robot_file]
    return source


@pytest.fixture
def source(request, tmp_path):
    return make_source(request.param, tmp_path)


def sources(*kinds):
    return pytest.mark.parametrize("source", kinds, indirect=True)


def load_pickle(path):
    """With `pickle`, after checking that `joblib`, NumPy 1 and Python 3.8 can load it too."""
    opcodes = list(pickletools.genops(path.read_bytes()))
    assert max(opcode.proto for opcode, _, _ in opcodes) <= 4
    assert {name for opcode, name, _ in opcodes if "GLOBAL" in opcode.name} == {
        "numpy.core.multiarray _reconstruct",
        "numpy ndarray",
        "numpy dtype",
    }
    loaded = pickle.loads(path.read_bytes())
    np.testing.assert_equal(joblib.load(path), loaded)
    return loaded


def assert_states(file, keys, source, bodies, vel_at="link"):
    pos, wxyz, vel, ang_vel = (file[key] for key in keys)
    assert {it.dtype for it in (pos, wxyz, vel, ang_vel)} == {np.dtype("float32")}
    source.assert_poses(pos, np.roll(wxyz, -1, axis=-1), bodies)
    assert np.all(np.sum(wxyz[1:] * wxyz[:-1], axis=-1) > 0)
    expected = source.motion.sample(frames=np.arange(source.motion.frames), vel_at=vel_at)
    assert_allclose(vel, expected["body_vel"][:, bodies], atol=RATE, rtol=0)
    assert_allclose(ang_vel, expected["body_ang_vel"][:, bodies], atol=RATE, rtol=0)


def breadth_first(robot):
    """The bodies that Isaac keeps once it has merged the fixed ones away, and their dofs."""
    bodies, model = [0], robot.model
    merged_parents = model.body_weldid[model.body_parentid[1:]] - 1
    for body in bodies:
        children = np.flatnonzero((merged_parents == body) & (model.body_jntnum[1:] > 0))
        bodies += sorted(children, key=lambda it: model.joint(model.body_jntadr[it + 1]).name)
    owners = model.jnt_bodyid[1:] - 1
    return bodies, [dof for body in bodies for dof in np.flatnonzero(owners == body)]


@sources("demo", "odd", "balls", "g1")
@pytest.mark.parametrize("order", ["isaac", "mjcf"])
def test_beyondmimic_is_what_each_simulator_would_record(source, order, tmp_path):
    options = [] if order == "isaac" else ["--joint-order", order]
    report = export(source.arguments, "beyondmimic", tmp_path / "out.npz", *options)
    assert report["joint_order"] == order
    file, robot, expected = np.load(tmp_path / "out.npz"), source.robot, source.motion.at_frames
    bodies, dofs = breadth_first(robot) if order == "isaac" else (slice(None), slice(None))

    assert file["fps"].tolist() == [30]
    assert "--resample 50" in report["warnings"]
    assert_array_equal(file["joint_names"], np.array(robot.dof_names)[dofs])
    assert_array_equal(file["body_names"], np.array(robot.body_names)[bodies])
    assert_allclose(file["joint_pos"], expected["dof_pos"][:, dofs], atol=RADIANS)
    assert_allclose(file["joint_vel"], expected["dof_vel"][:, dofs], atol=RATE)
    assert_states(file, BEYONDMIMIC_BODIES, source, bodies, "com" if order == "isaac" else "link")


@sources("demo", "g1")
def test_amp_names_its_joints_and_bodies(source, tmp_path):
    file = np.load(export_one(source.arguments, "amp", tmp_path))
    assert (file["fps"].shape, file["fps"]) == ((), 30)
    assert file["dof_names"].tolist() == source.robot.dof_names
    assert file["body_names"].tolist() == source.robot.body_names
    assert_allclose(file["dof_positions"], source.motion.dof_pos, atol=RADIANS)
    assert_allclose(file["dof_velocities"], source.motion.at_frames["dof_vel"], atol=RATE)
    assert_states(file, AMP_BODIES, source, slice(None))


@sources("chains", "balls")
def test_amp_and_mimickit_hold_three_hinges_as_an_exponential_map(source, tmp_path):
    expected = exponential_maps(source.motion.dof_pos)
    assert np.abs(expected - source.motion.dof_pos).max() > 0.1

    file = np.load(export_one(source.arguments, "amp", tmp_path))
    assert_allclose(file["dof_positions"], expected, atol=RADIANS)
    source.assert_poses(file["body_positions"], np.roll(file["body_rotations"], -1, axis=-1))
    hip = Rotation.from_rotvec(expected[:, :3])
    spin = (hip[:-2].inv() * hip[2:]).as_rotvec() * 30 / 2
    assert_allclose(file["dof_velocities"][1:-1, :3], spin, atol=RATE)

    clip = load_pickle(export_one(source.arguments, "mimickit", tmp_path))
    assert_allclose(clip["frames"][:, 6:], expected, atol=RADIANS)
    assert clip["loop_mode"] == (source.arguments[0].suffix == ".pkl")


@sources("demo", "g1")
def test_mimickit_rows_start_with_the_root(source, tmp_path):
    clip, motion = load_pickle(export_one(source.arguments, "mimickit", tmp_path)), source.motion
    assert (clip["loop_mode"], clip["fps"], clip["dof_names"]) == (0, 30, source.robot.dof_names)
    expected = np.hstack([motion.root_pos, motion.root_rot.as_rotvec(), motion.dof_pos])
    assert_allclose(clip["frames"], expected, atol=RADIANS)


@sources("demo", "chains", "balls", "g1")
def test_phc_plays_through_its_own_kinematics(source, tmp_path):
    file = load_pickle(export_one(source.arguments, "phc", tmp_path, "--extra-bodies", 3))
    ((name, clip),), motion, robot = file.items(), source.motion, source.robot
    assert name == source.arguments[0].stem
    assert clip["pose_aa"].shape == (motion.frames, len(robot.body_names) + 3, 3)
    assert not clip["pose_aa"][:, -3:].any()
    played = play_rotation_vectors(robot, clip["root_trans_offset"], clip["pose_aa"])
    source.assert_poses(played.body_pos, played.body_rot)
    has_balls = source.robot_file == GIMBAL_ROBOT
    dofs = exponential_maps(motion.dof_pos) if has_balls else motion.dof_pos
    assert_allclose(clip["dof"], dofs, atol=RADIANS)
    assert angle_between(clip["root_rot"], motion.root_rot.as_quat()) < RADIANS
    assert (type(clip["fps"]), clip["fps"], clip["dof_names"]) == (int, 30, robot.dof_names)


@sources("demo", "odd", "balls", "g1")
def test_gmr_has_bodies_in_the_roots_frame(source, tmp_path):
    clip, motion = load_pickle(export_one(source.arguments, "gmr", tmp_path)), source.motion
    assert (clip["fps"], clip["link_body_list"]) == (30, source.robot.body_names)
    assert_allclose(clip["root_pos"], motion.root_pos, atol=METRES)
    assert angle_between(clip["root_rot"], motion.root_rot.as_quat()) < RADIANS
    assert_allclose(clip["dof_pos"], motion.dof_pos, atol=RADIANS)
    arms = motion.at_frames["body_pos"] - motion.root_pos[:, None]
    local = np.einsum("tij,tbi->tbj", motion.root_rot.as_matrix(), arms)
    assert_allclose(clip["local_body_pos"], local, atol=METRES)


@sources("demo", "g1")
@pytest.mark.parametrize("order", ["mjcf", "isaac"])
def test_csv_loses_no_bit_of_float32(source, order, tmp_path):
    options = [] if order == "mjcf" else ["--joint-order", order]
    report = export(source.arguments, "csv", tmp_path / "out.csv", *options)
    assert "no frame rate; read it back with --fps 30" in report["warnings"]
    rows, motion = np.loadtxt(tmp_path / "out.csv", np.float32, delimiter=","), source.motion
    dofs = breadth_first(source.robot)[1] if order == "isaac" else slice(None)
    assert_array_equal(rows[:, :3], motion.root_pos.astype(np.float32))
    assert_array_equal(rows[:, 7:], motion.dof_pos[:, dofs].astype(np.float32))
    assert angle_between(rows[:, 3:7], motion.root_rot.as_quat()) < 1e-6


@sources("demo", "odd", "balls", "g1")
def test_bvh_puts_every_body_where_mujoco_does(source, tmp_path):
    path, robot = export_one(source.arguments, "bvh", tmp_path), source.robot
    played, text = play_bvh(path), path.read_text()
    assert played.names == [name.replace(" ", "_") for name in robot.body_names]
    source.assert_poses(played.body_pos, played.body_rot)
    assert f"Frames: {source.motion.frames}\nFrame Time: {1 / 30}\n" in text
    assert text.count("End Site") == len(set(range(len(played.names))) - set(robot.parents))


def test_bvh_angles_do_not_jump_at_gimbal_lock_or_after_a_whole_turn(tmp_path):
    rows = wander(241, 8, seed=1)
    rows[:, 7:] = 0
    rows[:, 7] = np.radians(3) * np.arange(241)
    rows[:, 3:7] = Rotation.from_rotvec(np.outer(rows[:, 7], [0, 0, 1])).as_quat()
    source = Source.csv(write_csv(tmp_path / "spin.csv", rows), GIMBAL_ROBOT)
    path = export_one(source.arguments, "bvh", tmp_path)
    played, angles = play_bvh(path), np.loadtxt(path.read_text().splitlines()[-241:])[:, 3:]
    source.assert_poses(played.body_pos, played.body_rot)
    assert np.abs(np.diff(angles, axis=0)).max() < 3.01


@sources("demo", "odd", "chains", "balls", "g1")
@pytest.mark.parametrize("kind", EXTENSIONS)
def test_exports_round_trip(source, kind, serve, tmp_path):
    if source.robot_file == ODD_ROBOT and kind in ("phc", "mimickit", "protomotions"):
        assert "`two_hinges` has 2 joints" in refusal(source.arguments, kind, tmp_path / "out")
        return
    out = export_one(source.arguments, kind, tmp_path)
    options = {"deck": [], "bvh": [], "csv": ["--robot", source.robot_file, "--fps", 30]}
    server = serve(out, *options.get(kind, ["--robot", source.robot_file]))
    assert (server.clip(0)["frames"], server.clip(0)["fps"]) == (source.motion.frames, 30)
    names = [name.replace(" ", "_") for name in server.get("/v1/skeletons/0")["body_names"]]
    bodies = [names.index(name.replace(" ", "_")) for name in source.robot.body_names]
    state = server.frames(0, count=source.motion.frames)
    pos, rot = state["body_pos"][:, bodies], state["body_rot"][:, bodies]
    source.assert_poses(pos, rot, metres=2e-4, radians=4e-4)


@sources("demo")
@pytest.mark.parametrize("robot", [True, False])
def test_the_bodies_layout_exports_what_the_source_recorded(source, robot, tmp_path):
    recorded = dict(np.load(export_one(source.arguments, "amp", tmp_path)))
    for key in ("dof_velocities", "body_linear_velocities", "body_angular_velocities"):
        recorded[key] *= 0.5
    recorded["body_positions"][:, 1:] += 0.002
    np.savez(tmp_path / "recorded.npz", **recorded)
    arguments = [tmp_path / "recorded.npz", "--layout", "bodies"]
    arguments += ["--robot", DEMO_ROBOT] if robot else []

    file = np.load(export_one(arguments, "beyondmimic", tmp_path, "--joint-order", "mjcf"))
    keys = ("joint_pos", "joint_vel", *BEYONDMIMIC_BODIES)
    for ours, theirs in zip(keys, ("dof_positions", "dof_velocities", *AMP_BODIES), strict=True):
        assert_allclose(file[ours], recorded[theirs], atol=1e-6)
    if not robot:
        for kind in (
            "beyondmimic",
            "phc",
            "gmr",
            "mimickit",
            "protomotions",
            "sonic",
            "csv",
            "bvh",
        ):
            assert "pass its model with --robot" in refusal(arguments, kind, tmp_path / "out")


def test_slides_are_written_or_refused_by_name(tmp_path):
    robot_file = tmp_path / "piston.xml"
    robot_file.write_text(GIMBAL_ROBOT.read_text().replace('"knee"', '"piston" type="slide"'))
    source = Source.csv(write_csv(tmp_path / "clip.csv", wander(20, 8, seed=2)), robot_file)
    played = play_bvh(export_one(source.arguments, "bvh", tmp_path))
    source.assert_poses(played.body_pos, played.body_rot)
    file = np.load(export_one(source.arguments, "beyondmimic", tmp_path, "--joint-order", "mjcf"))
    assert_states(file, BEYONDMIMIC_BODIES, source, slice(None))
    for kind in ("phc", "mimickit", "protomotions"):
        assert "clip `clip`: joint `piston` slides" in refusal(
            source.arguments, kind, tmp_path / "out"
        )


@sources("balls")
@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"hip_y" axis="0 1 0"', '"hip_y" axis="1 1 0"', "`thigh` are not at right angles"),
        ('"hip_y"', '"hip_y" pos="0 0 0.1"', "`thigh` do not meet in one point"),
    ],
)
def test_hinges_that_cannot_make_a_rotation_are_refused(source, old, new, why, tmp_path):
    (tmp_path / "robot.xml").write_text(GIMBAL_ROBOT.read_text().replace(old, new))
    arguments = [source.arguments[0], "--robot", tmp_path / "robot.xml"]
    assert why in refusal(arguments, "gmr", tmp_path / "out")


def test_channels_and_loops_are_kept_or_dropped_with_one_warning(tmp_path):
    motion = datasets.demo().motions[0]
    path = datasets.write_phc(tmp_path / "pack.pkl", {"a": motion, "b": motion})
    pack, random = joblib.load(path), np.random.default_rng(0)
    for clip in pack.values():
        clip["contact_mask"] = random.integers(2, size=(motion.frames, 2)).astype(float)
        clip["action"] = random.random((motion.frames, 27), np.float32)
    joblib.dump(pack, path)
    arguments = [path, "--robot", DEMO_ROBOT]

    assert "dropped" not in export(arguments, "phc", tmp_path / "out.pkl")["warnings"]
    for key in ("contact_mask", "action"):
        assert_array_equal(joblib.load(tmp_path / "out.pkl")["pack/b"][key], pack["b"][key])
    warnings = export(arguments, "gmr", tmp_path / "gmr")["warnings"]
    (dropped,) = [line for line in warnings.splitlines() if "dropped" in line]
    assert "`contacts`" in dropped
    looping = make_source("balls", tmp_path).arguments
    assert "the loop flag" in export(looping, "gmr", tmp_path / "gmr")["warnings"]
    assert "dropped" not in export(looping, "mimickit", tmp_path / "mimickit")["warnings"]


def test_isaac_merges_a_urdfs_fixed_links_with_their_mass(tmp_path):
    def link(name, mass, com):
        inertia = '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
        inertial = f'<origin xyz="{com}"/><mass value="{mass}"/>{inertia}'
        return f'<link name="{name}"><inertial>{inertial}</inertial></link>'

    def joint(kind, parent, child):
        ends = f'<parent link="{parent}"/><child link="{child}"/>'
        pose = '<origin xyz="0.1 0 0.3" rpy="0.2 0.4 0"/><axis xyz="0 1 0"/>'
        return f'<joint name="to_{child}" type="{kind}">{ends}{pose}</joint>'

    urdf = tmp_path / "robot.urdf"
    urdf.write_text(
        '<robot name="arm"><link name="world"/>'
        + "".join(link(name, at + 1, f"0 0.{at} 0.1") for at, name in enumerate("abcdef"))
        + joint("floating", "world", "a")
        + joint("fixed", "a", "b")
        + joint("continuous", "b", "c")
        + joint("continuous", "a", "d")
        + joint("fixed", "d", "e")
        + joint("fixed", "e", "f")
        + "</robot>"
    )
    # MuJoCo merges a URDF's fixed links too.
    source = Source.csv(write_csv(tmp_path / "clip.csv", wander(30, 2, seed=5)), urdf)
    file = np.load(export_one(source.arguments, "beyondmimic", tmp_path))
    assert file["body_names"].tolist() == source.robot.body_names == ["a", "c", "d"]
    assert_states(file, BEYONDMIMIC_BODIES, source, slice(None), "com")


def test_an_object_keeps_holosomas_keys_and_quaternion_order(tmp_path):
    source = make_source("chains", tmp_path)
    file = dict(np.load(export_one(source.arguments, "beyondmimic", tmp_path)))
    file["object_pos_w"] = source.motion.root_pos + 1
    file["object_quat_w"] = source.motion.root_rot.inv().as_quat(scalar_first=True)
    np.savez(tmp_path / "object.npz", **file)
    arguments = [tmp_path / "object.npz", "--robot", GIMBAL_ROBOT]
    again = np.load(export_one(arguments, "beyondmimic", tmp_path, "--force"))
    for key in ("object_pos_w", "object_quat_w"):
        assert_allclose(again[key], file[key], atol=1e-6)


@sources("balls")
def test_a_deck_of_balls_needs_its_robot_for_hinge_angles(source, tmp_path):
    deck = export_one(source.arguments, "deck", tmp_path)
    assert "as an exponential map" in export([deck], "csv", tmp_path / "maps.csv")["warnings"]
    out = export_one([deck, "--robot", GIMBAL_ROBOT], "csv", tmp_path)
    assert_allclose(np.loadtxt(out, delimiter=",")[:, 7:], source.motion.dof_pos, atol=4e-4)


@pytest.mark.parametrize("kind", EXTENSIONS)
def test_one_frame_at_an_odd_rate_is_a_clip_too(kind, serve, tmp_path):
    source = Source.csv(write_csv(tmp_path / "pose.csv", wander(1, 8, seed=4)), GIMBAL_ROBOT, 29.97)
    options = ["--fps", 29.97] if kind == "csv" else []
    options += [] if kind == "bvh" else ["--robot", GIMBAL_ROBOT]
    server = serve(export_one(source.arguments, kind, tmp_path), *options)
    assert (server.clip(0)["frames"], server.clip(0)["fps"]) == (1, pytest.approx(29.97))
    assert_allclose(server.frames(0)["root_pos"], source.motion.root_pos, atol=METRES)
