"""Each dialect of the robot formats, in files made from MuJoCo's kinematics."""

import json
import pickle
import re

import joblib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import datasets
from support.accuracy import error
from support.datasets import ODD_ROBOT
from support.process import run
from support.reference import BODY_FIELDS, Robot

FRAMES, FPS = 12, 50
ODD = ("--robot", ODD_ROBOT)
BODIES = ("--layout", "bodies")
ROBOT = Robot(ODD_ROBOT)
BALL = slice(3, 6)
# Breadth first, by hand: the robot's body or dof in each of Isaac's places.
ISAAC_BODIES, MERGED_BODIES, ISAAC_DOFS = (
    [0, 1, 5, 2, 6, 3, 4],
    [0, 1, 5, 3, 6],
    [0, 3, 4, 5, 1, 2, 6],
)
UNMERGED_DOFS = [0, 3, 4, 5, 6, 1, 2]
EVERY = slice(None)


def simulate(robot=ROBOT, vel_at="link"):
    """A clip's fields. Its velocities are random, so they cannot be derived from its poses."""
    rows = datasets.wander(FRAMES, 7, seed=1, fps=5)
    qvel = np.random.default_rng(0).normal(size=(FRAMES, 13))
    dofs = joints = rows[:, 7:]
    if robot.model.nq == 15:
        ball = Rotation.from_rotvec(dofs[:, BALL]).as_quat(scalar_first=True)
        joints = np.hstack([dofs[:, : BALL.start], ball, dofs[:, BALL.stop :]])
    qpos = np.hstack([rows[:, :3], wxyz(rows[:, 3:7]), joints])
    state = dict(zip(BODY_FIELDS, robot.bodies(qpos, qvel, vel_at), strict=True))
    root = {"root_pos": rows[:, :3], "root_rot": rows[:, 3:7]}
    return state | root | {"dof_pos": dofs, "dof_vel": qvel[:, 6:]}


def wxyz(xyzw):
    return np.roll(xyzw, 1, axis=-1)


def edited(folder, pattern, replacement):
    text, count = re.subn(pattern, replacement, ODD_ROBOT.read_text(), flags=re.DOTALL)
    assert count
    path = folder / f"robot{len(list(folder.glob('*.xml')))}.xml"
    path.write_text(text)
    return path


CHAIN, AT_CENTRES = simulate(), simulate(vel_at="com")


@pytest.fixture(scope="module")
def balled(tmp_path_factory):
    """The clip where the three hinges hold a rotation vector."""
    hinges = r'<joint name="three_hinges_x".*?_z" axis="0 0 1"/>'
    return simulate(Robot(edited(tmp_path_factory.mktemp("ball"), hinges, '<joint type="ball"/>')))


@pytest.fixture
def save(tmp_path):
    def save(content, name="clip.npz"):
        if name.endswith(".npz"):
            np.savez(tmp_path / name, **content)
        else:
            joblib.dump(content, tmp_path / name)
        return tmp_path / name

    return save


def arrays(keys, state, bodies=EVERY, dofs=EVERY, quat=wxyz):
    values = [state[field][:, bodies] for field in BODY_FIELDS]
    values += [state[field][:, dofs] for field in ("dof_pos", "dof_vel")]
    values[1] = quat(values[1])
    return dict(zip(keys.split(), values, strict=True)) | {"fps": FPS}


def beyondmimic(state=CHAIN, **orders):
    keys = "body_pos_w body_quat_w body_lin_vel_w body_ang_vel_w joint_pos joint_vel"
    return arrays(keys, state, **orders)


def amp(state, bodies, dofs):
    keys = "body_positions body_rotations body_linear_velocities body_angular_velocities"
    return arrays(keys + " dof_positions dof_velocities", state, bodies, dofs) | {
        "body_names": np.take(ROBOT.body_names, bodies),
        "dof_names": np.take(ROBOT.dof_names, dofs),
    }


def gmr(state=CHAIN, dofs=EVERY, quat=np.asarray, **more):
    root = {"root_pos": state["root_pos"], "root_rot": quat(state["root_rot"])}
    return root | {"dof_pos": state["dof_pos"][:, dofs], "fps": FPS} | more


def local_bodies(state):
    arms = state["body_pos"] - state["root_pos"][:, None]
    local = np.einsum("tji,tbj->tbi", Rotation.from_quat(state["root_rot"]).as_matrix(), arms)
    return {"local_body_pos": local, "link_body_list": ROBOT.body_names}


def sample(server, *fields, clip=0):
    options = {"fields": fields} if fields else {}
    count = server.clip(clip)["frames"]
    return server.sample([clip] * count, frames=np.arange(count), **options)


def assert_plays(server, state=CHAIN, *, velocities=False, note=None, clip=0):
    got = sample(server, clip=clip)
    assert server.clip(clip)["fps"] == FPS
    for field in state:
        if velocities or not field.endswith("_vel"):
            assert error(field, got[field], state[field]) < 2e-4, field
    assert note in server.stderr if note else "warning" not in server.stderr


def assert_refused(path, *arguments, naming):
    done = run("info", path, *arguments)
    assert done.returncode == 2
    for words in naming:
        assert words in done.stderr


@pytest.mark.parametrize(
    "orders",
    [
        {},
        {"bodies": ISAAC_BODIES, "dofs": UNMERGED_DOFS},
        {"bodies": MERGED_BODIES, "dofs": ISAAC_DOFS},
        {"dofs": ISAAC_DOFS},
        {"quat": np.asarray},
    ],
    ids=["mjcf", "isaac", "isaac-merged", "isaac-joints", "xyzw"],
)
def test_stored_bodies_settle_every_order(serve, save, orders):
    assert_plays(serve(save(beyondmimic(**orders)), *ODD))


def test_siblings_may_be_in_alphabetical_order(serve, save, tmp_path):
    robot = edited(tmp_path, "off_centre_hinge", "z_hinge")
    path = save(beyondmimic(bodies=[0, 5, 1, 6, 3], dofs=[3, 4, 5, 0, 6, 1, 2]))
    assert_plays(serve(path, "--robot", robot))


def test_stored_bodies_tell_a_ball_from_a_chain(serve, save, balled):
    assert error("body_pos", balled["body_pos"], CHAIN["body_pos"]) > 0.01
    assert_plays(serve(save(beyondmimic(balled)), *ODD), balled)
    assert_plays(serve(save(amp(CHAIN, range(7), range(7)), "amp.npz"), *ODD))


@pytest.mark.parametrize("option", [("--source-quat", "xyzw"), ("--source-joint-order", "isaac")])
def test_an_option_that_the_bodies_contradict_is_refused(save, option):
    done = run("info", save(beyondmimic()), *ODD, *option)
    assert done.returncode == 2
    assert f"no file takes {' '.join(option)}" in done.stderr


@pytest.mark.parametrize("state", [CHAIN, AT_CENTRES], ids=["origins", "centres"])
def test_recorded_velocities_become_those_of_the_origins(serve, save, state):
    server = serve(save(beyondmimic(state, bodies=ISAAC_BODIES, dofs=UNMERGED_DOFS)), *ODD, *BODIES)
    assert_plays(server, velocities=True)


def test_velocities_of_unknown_centres_are_made_anew(serve, save, tmp_path):
    robot = edited(tmp_path, '<geom pos="0.1 0 0"/>', '<geom type="mesh" mesh="absent"/>')
    server = serve(save(beyondmimic(AT_CENTRES)), "--robot", robot, *BODIES)
    expected = CHAIN["body_vel"].copy()
    expected[:, 6] = np.gradient(CHAIN["body_pos"][:, 6], axis=0) * FPS
    assert error("body_vel", sample(server)["body_vel"], expected) < 1e-4
    assert "centres of mass" in server.stderr


def test_amp_names_a_few_bodies_in_any_order(serve, save, balled):
    bodies = [6, 0, 4]
    server = serve(save(amp(balled, bodies, [6, 5, 4, 3, 2, 1, 0])), *ODD, *BODIES)
    assert_plays(server, balled)
    assert error("dof_vel", sample(server)["dof_vel"], balled["dof_vel"]) < 1e-5


def test_unnamed_bodies_that_the_model_lacks_are_found_by_position(serve, save):
    file = beyondmimic(bodies=[0, 1, 2, 3, 3, 4, 5, 6])
    file["body_pos_w"][:, 4] += 0.1
    assert_plays(serve(save(file), *ODD, *BODIES), velocities=True, note="matched by position")


def test_the_best_robot_wins_and_a_near_one_is_noted(serve, save, tmp_path):
    path, near = save(beyondmimic()), edited(tmp_path, 'pos="0 0 0.25"', 'pos="0 0 0.27"')
    assert "`inherits` is about 2 cm" in run("info", path, "--robot", near).stderr
    assert_plays(serve(path, "--robot", near, *ODD))
    far = edited(tmp_path, 'pos="0 0 0.25"', 'pos="0 0 0.55"')
    assert_refused(path, "--robot", far, naming=["`inherits` is 30 cm off", "--robot"])


def test_a_fixed_link_that_the_model_puts_elsewhere_is_only_noted(serve, save, tmp_path):
    robot = edited(tmp_path, 'pos="0.12 0 0"', 'pos="0.57 0 0"')
    server = serve(save(gmr(**local_bodies(CHAIN)), "clip.pkl"), "--robot", robot)
    assert_plays(server, simulate(Robot(robot)), note="`welded_tip` is about 45 cm")
    # Without its parent, it is all that shows where the limb is.
    few = save(amp(CHAIN, [0, 4, 6], range(7)))
    assert_refused(few, "--robot", robot, naming=["`welded_tip` is 45 cm off"])


def test_mujocos_world_body_is_left_out_though_unnamed(serve, save):
    file = beyondmimic(bodies=[0, *range(7)])
    file["body_pos_w"][:, 0], file["body_quat_w"][:, 0] = 0, [1, 0, 0, 0]
    assert_plays(serve(save(file), *ODD))


def test_without_bodies_only_robots_that_move_alike_are_no_ambiguity(serve, save, tmp_path):
    path = save(gmr(), "clip.pkl")
    tipless = edited(tmp_path, '<body name="welded_tip".*?</body>', "")
    assert_plays(serve(path, *ODD, "--robot", tipless), note="assumed")
    longer = edited(tmp_path, 'pos="0 0 0.25"', 'pos="0 0 0.27"')
    assert_refused(path, *ODD, "--robot", longer, naming=["equally"])


def test_another_robots_names_are_refused(save):
    file = amp(CHAIN, range(7), range(7))
    renamed = {"dof_names": ["elbow", *ROBOT.dof_names[1:]]}
    assert_refused(save(file | renamed), *ODD, naming=["joint `elbow`", "--robot"])
    assert_refused(save(file | {"body_names": list("abcdefg")}), *ODD, naming=["body `a`"])
    assert_refused(save(amp(CHAIN, range(7), range(6))), *ODD, naming=["not `slanted_hinge`"])
    assert_refused(save(file | {"body_names": ["base"]}), *ODD, naming=["names 1 bodies"])


@pytest.mark.parametrize("quat", [wxyz, np.asarray])
def test_with_no_robot_bodies_play_in_the_files_order(serve, save, tmp_path, quat):
    # The order of a quaternion shows in angular velocities that follow from it.
    rot = Rotation.from_quat(CHAIN["root_rot"])
    spin = (rot[1:] * rot[:-1].inv()).as_rotvec() * FPS
    state = CHAIN | {"body_ang_vel": CHAIN["body_ang_vel"].copy()}
    state["body_ang_vel"][:, 0] = np.vstack([spin, spin[-1]])
    for name in ("a.npz", "b.npz"):
        path = save(beyondmimic(state, quat=quat), name)
    assert_refused(path, naming=["--robot", "--layout bodies"])
    server = serve(tmp_path, *BODIES)
    assert_plays(server, state, velocities=True, note="no --robot")
    assert {clip["skeleton"] for clip in server.clips()} == {0}


def test_holosoma_with_an_object(serve, save):
    file, random = beyondmimic(AT_CENTRES), np.random.default_rng(2)
    for key in ("body_pos_w", "body_quat_w", "body_lin_vel_w", "body_ang_vel_w"):
        file[key] = np.concatenate([np.zeros_like(file[key][:, :1]), file[key]], axis=1)
    box = {key: random.normal(size=(FRAMES, 3)) for key in ("object_pos", "object_vel")}
    box["object_rot"] = Rotation.random(FRAMES, random).as_quat()
    file |= {
        "joint_pos": np.hstack([CHAIN["root_pos"], wxyz(CHAIN["root_rot"]), file["joint_pos"]]),
        "joint_vel": np.hstack([np.ones((FRAMES, 6)), file["joint_vel"]]),
        "body_names": ["world", *ROBOT.body_names],
        "joint_names": ROBOT.dof_names,
        "object_pos_w": box["object_pos"],
        "object_quat_w": wxyz(box["object_rot"]),
        "object_lin_vel_w": box["object_vel"],
    }
    server = serve(save(file), *ODD, *BODIES)
    assert_plays(server, velocities=True)
    for name, values in sample(server, *box).items():
        assert error(name, values, box[name]) < 1e-5


def test_hdmi_keeps_names_beside_the_clip_and_objects_among_its_bodies(serve, save, tmp_path):
    file = beyondmimic(bodies=[*range(7), 4], dofs=[*range(7), 2])
    touching = np.arange(FRAMES)[:, None] % 3 == 0
    del file["fps"]
    path = save(file | {"object_contact": touching}, "motion.npz")
    assert_refused(path, *ODD, naming=["--fps"])
    names = {"body_names": [*ROBOT.body_names, "door"], "joint_names": [*ROBOT.dof_names, "hinge"]}
    (tmp_path / "meta.json").write_text(json.dumps(names | {"fps": FPS}))
    server = serve(tmp_path, *ODD)
    assert_plays(server)
    door = {f"object_{part}": CHAIN[f"body_{part}"][:, 4] for part in ("pos", "rot", "vel")}
    door |= {"object_dof_pos": CHAIN["dof_pos"][:, 2:3], "object_contacts": touching}
    for name, values in sample(server, *door).items():
        assert values.shape == door[name].shape
        assert error(name, values, door[name]) < 1e-5

    (tmp_path / "meta.json").write_text("{")
    assert_refused(path, *ODD, naming=["meta.json"])


def test_gmr(serve, save, balled):
    assert_plays(serve(save(gmr(**local_bodies(CHAIN)), "own.pkl"), *ODD, *BODIES))
    assert_plays(serve(save(gmr(balled, **local_bodies(balled)), "ball.pkl"), *ODD), balled)
    lab = gmr(dofs=ISAAC_DOFS, quat=wxyz, loop_mode=0, key_body_pos=CHAIN["body_pos"][:, [4, 6]])
    assert_plays(serve(save(lab, "lab.pkl"), *ODD))
    source = {"poses": np.zeros((FRAMES, 72)), "trans": np.zeros((FRAMES, 3))}
    assert_plays(serve(save(lab | {"smpl": source, "betas": np.zeros(10)}, "kept.pkl"), *ODD))


@pytest.mark.parametrize("nothing", [None, np.zeros((FRAMES, 7, 3))], ids=["none", "zeros"])
def test_gmr_without_bodies_says_what_it_assumed(serve, save, nothing):
    server = serve(save(gmr(local_body_pos=nothing, link_body_list=None), "bare.pkl"), *ODD)
    assert_plays(server, note="--source-quat wxyz")
    assert "--source-joint-order isaac" in server.stderr
    options = ("--source-quat", "wxyz", "--source-joint-order", "isaac")
    assert_plays(serve(save(gmr(dofs=ISAAC_DOFS, quat=wxyz), "told.pkl"), *ODD, *options))


def test_the_motion_overrules_a_wrong_assumption(save, demo):
    motion = demo.motions[demo.names.index("walk")]
    state = {"root_pos": motion.root_pos, "root_rot": motion.root_rot.as_quat()}
    for quat in (wxyz, np.asarray):
        path = save(gmr(state | {"dof_pos": motion.dof_pos}, quat=quat), "walk.pkl")
        warnings = run("info", path, "--robot", datasets.DEMO_ROBOT).stderr
        assert ("needs --source-quat wxyz" in warnings) == (quat is wxyz)


@pytest.mark.parametrize(("convert", "loop_mode"), [(np.float32, 0), (np.ndarray.tolist, 1)])
def test_mimickit(serve, tmp_path, balled, convert, loop_mode):
    root_rot = Rotation.from_quat(balled["root_rot"]).as_rotvec()
    rows = convert(np.hstack([balled["root_pos"], root_rot, balled["dof_pos"]]))
    path = tmp_path / "clip.pkl"
    path.write_bytes(pickle.dumps({"loop_mode": loop_mode, "fps": FPS, "frames": rows}))
    server = serve(path, *ODD)
    assert_plays(server, balled)
    late = server.sample([0], [(FRAMES + 1) / FPS], loop="clip")["dof_pos"][0]
    assert error("dof_pos", late, balled["dof_pos"][2 if loop_mode else -1]) < 2e-4


@pytest.mark.parametrize(
    "keys",
    [
        "rigid_body_pos rigid_body_rot rigid_body_vel rigid_body_ang_vel dof_pos dof_vel",
        "global_translation global_rotation global_velocity global_angular_velocity "
        "dof_pos dof_vels",
    ],
)
def test_protomotions(serve, save, balled, keys):
    contacts = np.random.default_rng(3).random((FRAMES, 5)) < 0.5
    file = arrays(keys, balled, bodies=[0, 1, 3, 5, 6], quat=np.asarray)
    server = serve(save(file | {"rigid_body_contacts": contacts}, "clip.motion"), *ODD)
    assert_plays(server, balled)
    expected = np.zeros((FRAMES, 7))
    expected[:, [0, 1, 3, 5, 6]] = contacts
    assert np.array_equal(sample(server, "contacts")["contacts"], expected)


def test_a_packaged_library_gives_each_clip_that_is_sound(serve, save, balled):
    file = arrays("gts grs gvs gavs dps dvs", balled, quat=np.asarray)
    file["gts"] = file["gts"].copy()
    file["gts"][5] = np.nan
    file |= {
        "length_starts": np.array([0, 4, 7]),
        "motion_num_frames": np.array([4, 3, 5]),
        "motion_dt": np.float32([1 / FPS, 1 / FPS, 1 / FPS]),
        "motion_weights": np.float32([0.5, 0.25, 0.25]),
        "motion_files": ("a.motion", "b.motion", "a.motion"),
        "contacts": None,
    }
    path = save(file, "all.pt")
    report = json.loads(run("info", path, *ODD, "--json").stdout)
    assert [clip["weight"] for clip in report["clips"]] == [0.5, 0.25]
    server = serve(path, *ODD, *BODIES)
    assert [clip["name"] for clip in server.clips()] == ["all/a.motion", "all/a.motion#2"]
    for clip, rows in enumerate([slice(0, 4), slice(7, 12)]):
        part = {field: values[rows] for field, values in balled.items()}
        assert_plays(server, part, velocities=True, note="b.motion", clip=clip)


def phc(state, rows, **more):
    root = Rotation.from_quat(state["root_rot"]).as_rotvec()
    pose = {"pose_aa": np.stack([root, *rows], axis=1), "dof": state["dof_pos"]}
    return pose | {"root_trans_offset": state["root_pos"], "fps": FPS} | more


def hinge_rows(state):
    return list(state["dof_pos"].T[..., None] * ROBOT.model.jnt_axis[1:, None])


def test_phc_keeps_actions_and_contacts_and_skips_only_a_bad_clip(serve, save):
    action = np.random.default_rng(4).normal(size=(FRAMES, 7)).astype(np.float32)
    mask = action[:, :2] > 0
    good = phc(CHAIN, hinge_rows(CHAIN), action=action, contact_mask=mask)
    server = serve(save({"bad": good | {"dof": np.zeros(3)}, "good": good}, "all.pkl"), *ODD)
    assert_plays(server, note="bad")
    got = server.sample(
        [0] * FRAMES, (np.arange(FRAMES) + 0.5) / FPS, fields=["action", "contacts"]
    )
    assert np.array_equal(got["action"], action)
    assert np.array_equal(got["contacts"][:-1], mask[:-1] | mask[1:])


def test_phc_with_a_row_for_a_ball_or_with_names(serve, save, balled):
    rows = hinge_rows(balled)
    rows[BALL] = [balled["dof_pos"][:, BALL]]
    assert_plays(serve(save({"take": phc(balled, rows)}, "ball.pkl"), *ODD), balled)
    reverse = {"dof": CHAIN["dof_pos"][:, ::-1], "dof_names": ROBOT.dof_names[::-1]}
    named = phc(CHAIN, hinge_rows(CHAIN)[::-1], **reverse)
    assert_plays(serve(save({"take": named}, "named.pkl"), *ODD))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda values: values[:0], "no frames"),
        (lambda values: values[:, :0], "0 bodies"),
        (lambda values: values * 1e30, "--robot"),
        (lambda values: values * np.nan, "NaN"),
    ],
)
def test_unsound_arrays_are_refused(save, damage, words):
    file = {key: damage(values) for key, values in beyondmimic().items() if key != "fps"}
    assert_refused(save(file | {"fps": FPS}), *ODD, naming=[words])
