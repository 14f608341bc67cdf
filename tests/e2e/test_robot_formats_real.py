"""Real GMR, MimicKit, BeyondMimic, AMP and ProtoMotions files, against what Python reads."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.accuracy import LIMITS, error
from support.containers import load
from support.process import run
from support.settings import real_data

G1, G1_URDF = "g1_29dof/g1_29dof_rev_1_0.xml", "g1_29dof/g1_29dof_rev_1_0.urdf"
G1_OLD, G1_MOCAP, G1_PROTO, G1_HOLOSOMA = (
    f"g1_29dof_variants/{name}.xml"
    for name in ("g1_29dof_old", "g1_mocap_29dof", "g1_holo_compat", "holosoma_g1_29dof")
)
G1_ASAP = "g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml"
HUMANOID = "amp_humanoid/amp_humanoid.xml"
# The MJCF joint in each of Isaac's columns.
G1_ISAAC = "0 6 12 1 7 13 2 8 14 3 9 15 22 4 10 16 23 5 11 17 24 18 25 19 26 20 27 21 28"
G1_ISAAC = np.array(G1_ISAAC.split(), int)

SOCCER = "beyondmimic_npz/soccer-standard-009_right.npz"
KICK = "beyondmimic_npz/right_kick.npz"
JOG = "beyondmimic_npz/jog_forward_loop_003__A022.npz"
HOLOSOMA = "beyondmimic_npz/holosoma_sub3_largebox_003_mj.npz"
DANCE = "isaaclab_amp_npz/G1_dance.npz"
JUMPJACK = "protomotions/kimodo_output_jumpjack.motion"
ATOM = "gmr_pkl/atom01_gmr_127_06.pkl"

# Robot, frames, rate, and words of the one thing that is worth a note.
FILES = {
    "gmr_pkl/0807_yanjie_walk_010.pkl": (G1_MOCAP, 170, 29.878, None),
    "gmr_pkl/accad_A3___Swing_t2.pkl": (G1_MOCAP, 245, 30, None),
    "gmr_pkl/gmt_walk_stand.pkl": ("g1_23dof_gmt/g1.xml", 222, 29.932, None),
    "gmr_pkl/pi_plus_fallAndGetUp2_subject2.pkl": (
        "pi_plus/pi_22dof_0826.xml",
        4918,
        30,
        None,
    ),
    ATOM: ("atom01/atom01.xml", 172, 120, "used `root_pos`"),
    "mimickit_pkl/humanoid_spinkick.pkl": ("mimickit/humanoid.xml", 78, 60, None),
    "mimickit_pkl/humanoid_getup_faceup.pkl": ("mimickit/humanoid.xml", 227, 60, None),
    "mimickit_pkl/g1_walk.pkl": ("mimickit/g1.xml", 125, 120, None),
    "mimickit_pkl/smpl_run.pkl": ("mimickit/smpl.xml", 25, 30, None),
    "mimickit_pkl/go2_trot.pkl": ("mimickit/go2.xml", 33, 60, None),
    SOCCER: (G1, 205, 50, None),
    KICK: (G1, 612, 50, None),
    JOG: (G1, 286, 50, None),
    HOLOSOMA: (G1_HOLOSOMA, 325, 50, None),
    "isaaclab_amp_npz/humanoid_run.npz": (HUMANOID, 82, 60, None),
    "isaaclab_amp_npz/humanoid_walk.npz": (HUMANOID, 154, 60, None),
    "isaaclab_amp_npz/G1_walk.npz": (G1, 399, 60, None),
    DANCE: (G1_URDF, 601, 60, "about 4 cm"),
    JUMPJACK: (G1_PROTO, 120, 30, None),
    "protomotions/g1_crouch_to_run.motion": (G1_PROTO, 97, 30, "about 1 cm"),
    "protomotions/smplx_C3___Run_stageii.motion": ("smpl/smplx_humanoid.xml", 51, 30, None),
    "protomotions/soma_output.motion": ("soma23/soma23_humanoid.xml", 150, 30, None),
    "protomotions/v2_g1_walk.npy": (G1_PROTO, 810, 30, "about 1 cm"),
}
AT_CENTRES_OF_MASS = {SOCCER, KICK, HOLOSOMA, DANCE}

FIELDS = ("body_pos", "body_rot", "body_vel", "body_ang_vel", "dof_pos", "dof_vel")
WXYZ_KEYS = [
    "body_pos_w body_quat_w body_lin_vel_w body_ang_vel_w joint_pos joint_vel",
    "body_positions body_rotations body_linear_velocities body_angular_velocities "
    "dof_positions dof_velocities",
]
XYZW_KEYS = [
    "rigid_body_pos rigid_body_rot rigid_body_vel rigid_body_ang_vel dof_pos dof_vel",
    "global_translation global_rotation global_velocity global_angular_velocity dof_pos dof_vels",
]


def robots(*names):
    return [word for name in names for word in ("--robot", real_data(f"robots/{name}"))]


def notes(stderr):
    """What was said of the motion. Most of the models come without their meshes."""
    lines = stderr.splitlines()
    return "".join(line for line in lines if line.startswith("warning") and "mesh" not in line)


def stored(name):
    """A file's values by field, in its own order, and its names for dofs and bodies."""
    file = load(real_data(name))
    if "frames" in file:
        rows = file["frames"].astype(np.float64)
        root_rot = Rotation.from_rotvec(rows[:, 3:6]).as_quat()
        return {"root_pos": rows[:, :3], "root_rot": root_rot, "dof_pos": rows[:, 6:]}, None, None
    bodies = file.get("body_names", file.get("link_body_list"))
    if "root_pos" in file:
        state = {key: file[key].astype(np.float64) for key in ("root_pos", "root_rot", "dof_pos")}
        root = Rotation.from_quat(state["root_rot"])
        if name == ATOM:
            arms = file["body_positions"] - file["body_positions"][:, :1]
            state["body_pos"] = state["root_pos"][:, None] + arms
        elif bodies:
            arms = np.einsum("tij,tbj->tbi", root.as_matrix(), file["local_body_pos"])
            state["body_pos"] = state["root_pos"][:, None] + arms
        return state | {"root_rot": root.as_quat()}, None, bodies

    keys = next(keys for keys in WXYZ_KEYS + XYZW_KEYS if keys.split()[0] in file)
    state = {field: file[key] for field, key in zip(FIELDS, keys.split(), strict=True)}
    if keys in WXYZ_KEYS:
        state["body_rot"] = np.roll(state["body_rot"], -1, axis=-1)
    if name == HOLOSOMA:
        extras = zip(FIELDS, (1, 1, 1, 1, 7, 6), strict=True)
        state, bodies = {field: state[field][:, extra:] for field, extra in extras}, bodies[1:]
    state |= {"root_pos": state["body_pos"][:, 0], "root_rot": state["body_rot"][:, 0]}
    return state, file.get("dof_names", file.get("joint_names")), bodies


def frames(server, clip=0, **options):
    count = server.clip(clip)["frames"]
    return server.sample([clip] * count, frames=np.arange(count), **options)


def side_by_side(name, server, **options):
    """Our values and the file's, by field, for the dofs and bodies that both have."""
    skeleton, got = server.get("/v1/skeletons/0"), frames(server, **options)
    expected, dofs, bodies = stored(name)
    ours = {"dof": skeleton["dof_names"], "body": skeleton["body_names"]}
    if name in (SOCCER, KICK):
        dofs, bodies = np.take(ours["dof"], G1_ISAAC), np.take(ours["body"], [0, *G1_ISAAC + 1])
    for field, values in expected.items():
        kind = field.split("_")[0]
        names = {"dof": dofs, "body": bodies}.get(kind)
        if names is None:
            yield field, got[field], values
        else:
            shared = [place for place, name in enumerate(names) if name in ours[kind]]
            assert len(shared) >= 9
            places = [ours[kind].index(names[place]) for place in shared]
            yield field, got[field][:, places], values[:, shared]


@pytest.mark.parametrize("name", FILES)
def test_the_joints_layout_gives_the_files_joints_and_bodies(serve, name):
    robot, count, fps, note = FILES[name]
    server = serve(real_data(name), *robots(robot))
    clip = server.clip(0)
    assert (clip["frames"], round(clip["fps"], 3)) == (count, fps)
    assert note in notes(server.stderr) if note else not notes(server.stderr)

    # Twice the limits is what holds for ball joints. The noted files are further off than that.
    limits = {field: 2 * limit for field, limit in LIMITS.items() if not field.endswith("_vel")}
    if name == DANCE:
        limits |= {"body_pos": 0.09, "body_rot": 0.35}
    elif "humanoid_run" in name:
        # By SciPy, its left shin is 4.9e-4 from where its own knee angle turns it.
        limits["body_rot"] += 4.9e-4
    elif note == "about 1 cm":
        limits["body_pos"] = 0.011
    for field, got, expected in side_by_side(name, server):
        assert field not in limits or error(field, got, expected) <= limits[field], field


@pytest.mark.parametrize("name", FILES)
def test_the_bodies_layout_gives_the_files_own_numbers(serve, name):
    server = serve(real_data(name), *robots(FILES[name][0]), "--layout", "bodies")
    vel_at = "com" if name in AT_CENTRES_OF_MASS else "link"
    for field, got, expected in side_by_side(name, server, vel_at=vel_at):
        assert error(field, got, expected) < 2e-5, field


@pytest.mark.parametrize("name", [SOCCER, JOG, HOLOSOMA, DANCE, JUMPJACK])
def test_stored_bodies_need_no_robot(serve, name):
    server = serve(real_data(name), "--layout", "bodies")
    expected, dofs, bodies = stored(name)
    got, skeleton = frames(server), server.get("/v1/skeletons/0")
    for field, values in expected.items():
        assert error(field, got[field], values) < 2e-5, field
    assert skeleton["body_names"][1] == ("body_1" if bodies is None else bodies[1])
    assert skeleton["dof_names"][1] == ("dof_1" if dofs is None else dofs[1])


def test_isaacs_centres_of_mass_count_the_links_that_it_merged(serve):
    server = serve(real_data(SOCCER), *robots(G1_URDF), "--layout", "bodies")
    got, skeleton = frames(server), server.get("/v1/skeletons/0")
    torso, waist = map(skeleton["body_names"].index, ("torso_link", "waist_roll_link"))
    # The two share an origin, and the torso carries the head.
    assert error("body_vel", got["body_vel"][:, torso], got["body_vel"][:, waist]) < 1e-4


def test_a_robot_with_the_files_count_of_bodies_comes_first(serve):
    server = serve(real_data("protomotions/v2_g1_walk.npy"), *robots(G1_OLD, G1_PROTO))
    assert len(server.get("/v1/skeletons/0")["body_names"]) == 33


def test_contacts_are_kept(serve):
    got = frames(serve(real_data(JUMPJACK), *robots(G1_PROTO)), fields=["contacts"])
    assert np.array_equal(got["contacts"], load(real_data(JUMPJACK))["rigid_body_contacts"])
    path = real_data("phc_robot_pkl/Roundhouse_kick.pkl")
    server = serve(path, *robots("g1_23dof_pbhc/g1_23dof_lock_wrist_fitmotionONLY.xml"))
    (clip,) = load(path).values()
    assert np.array_equal(frames(server, fields=["contacts"])["contacts"], clip["contact_mask"])


@pytest.mark.parametrize("robot", ["atom01/atom01.xml", "atom01/atom01.urdf"])
def test_the_two_dialects_of_gmr_agree(serve, robot):
    server = serve(real_data("gmr_pkl/atom01_lab_127_06.pkl"), *robots(robot))
    assert (server.clip(0)["frames"], server.clip(0)["fps"]) == (172, 120)
    assert not notes(server.stderr)
    for field, got, expected in side_by_side(ATOM, server):
        # The model that placed the stored bodies has the arms a millimetre from the URDF's.
        assert error(field, got, expected) < (2e-3 if field == "body_pos" else 2e-4), field


def csv(serve, name, *options):
    return serve(real_data(f"g1_csv/{name}.csv"), *robots(G1), "--fps", *options)


def test_jumpjack_is_its_csv_but_higher(serve):
    table = frames(csv(serve, "kimodo_output_jumpjack", 30, "--source-quat", "wxyz"))
    got = frames(serve(real_data(JUMPJACK), *robots(G1)))
    lift = got["root_pos"] - table["root_pos"]
    assert np.abs(lift[:, :2]).max() < 1e-6
    assert lift[:, 2].min() > -1e-6
    assert lift[:, 2].max() == pytest.approx(0.011, abs=1e-3)
    assert error("body_pos", got["body_pos"] - lift[:, None], table["body_pos"]) < 2e-4


def test_jog_is_its_csv_at_another_rate(serve):
    got = frames(serve(real_data(JOG), *robots(G1)))
    table = csv(serve, "jog_forward_loop_003__A022", 120).sample([0] * 286, np.arange(286) / 50)
    for field in ("root_pos", "dof_pos"):
        assert error(field, got[field], table[field]) < 2e-4
    # By SciPy, the two files' root rotations are up to 1.8e-3 apart.
    assert error("root_rot", got["root_rot"], table["root_rot"]) < 2e-3


def test_right_kick_is_its_csv_turned_about(serve):
    server = csv(serve, "right_kick_reference", 50, "--source-joint-order", "isaac")
    table, got = frames(server, yaw=[np.pi] * 612), frames(serve(real_data(KICK), *robots(G1)))
    # Whoever turned it left the root's x as it was.
    assert error("root_pos", got["root_pos"] * [-1, 1, 1], table["root_pos"]) < 1e-5
    arms = [state["body_pos"] - state["root_pos"][:, None] for state in (got, table)]
    assert error("body_pos", *arms) < 2e-4


@pytest.mark.parametrize(("name", "right", "wrong"), [(SOCCER, G1, G1_OLD), (HOLOSOMA, G1_OLD, G1)])
def test_the_revisions_of_g1_are_told_apart(name, right, wrong):
    assert "about 1 cm" in run("info", real_data(name), *robots(wrong)).stderr
    for order in ((right, wrong), (wrong, right)):
        done = run("info", real_data(name), *robots(*order))
        assert (done.returncode, notes(done.stderr)) == (0, "")


@pytest.mark.parametrize("name", [SOCCER, JOG, HOLOSOMA, "gmr_pkl/accad_A3___Swing_t2.pkl"])
def test_models_with_other_fixed_links_give_the_same_motion(serve, name):
    first, *others = (
        serve(real_data(name), *robots(robot)) for robot in (G1, G1_URDF, G1_HOLOSOMA)
    )
    for server in others:
        assert np.array_equal(frames(server)["dof_pos"], frames(first)["dof_pos"])


@pytest.mark.parametrize(
    "other", ["g1_23dof_asap/g1_29dof_anneal_23dof.urdf", "g1_23dof_gmt/g1.xml"]
)
def test_an_asap_clip_plays_on_models_with_fixed_links(serve, other):
    path = min(real_data("dataset_g1_23dof_asap").iterdir())
    (clip,) = load(path).values()
    assert error("dof_pos", frames(serve(path, *robots(other)))["dof_pos"], clip["dof"]) < 2e-4


@pytest.mark.parametrize(
    ("name", "robot", "words"),
    [
        ("gmr_pkl/gmt_walk_stand.pkl", "atom01/atom01.xml", "names body `pelvis`"),
        ("gmr_pkl/atom01_lab_127_06.pkl", G1_ASAP, "cm off"),
        (ATOM, G1_ASAP, "names joint `left_thigh_yaw_joint`"),
        (HOLOSOMA, G1_ASAP, "names joint `left_wrist_roll_joint`"),
        (KICK, "h1/h1.xml", "has 29 joint values"),
        ("isaaclab_amp_npz/humanoid_run.npz", G1, "names joint `abdomen_x`"),
        ("mimickit_pkl/go2_trot.pkl", G1, "has 12 joint values"),
    ],
)
def test_another_robot_is_refused(name, robot, words):
    done = run("info", real_data(name), *robots(robot))
    assert done.returncode == 2
    assert words in done.stderr
    assert "--robot" in done.stderr
