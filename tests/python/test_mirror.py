"""`mirror=True`. Partners are found here by name, and bodies are placed by MuJoCo or SciPy."""

import re
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck import FormatError, Profile, SourceWarning
from support import datasets, humans, sonic
from support.datasets import DEMO_CLIPS, DEMO_ROBOT, ODD_ROBOT, write_csv, write_phc
from support.exports import angle_between
from support.process import run
from support.reference import Motion, Robot
from support.settings import real_data

pytestmark = pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")

FLIP = np.array([1, -1, 1])
FLIP_QUAT = np.array([-1, 1, -1, 1])
KICK = DEMO_CLIPS / "kick.csv"
DEMO = {"robot": DEMO_ROBOT, "fps": 30}
G1 = "robots/g1_29dof/g1_29dof_rev_1_0.xml"
SMPL = "robots/smpl/smpl_humanoid.xml"
SIDES = [("left", "right"), ("Left", "Right"), ("^L_", "R_"), ("_L$", "_R"), ("^L(?=[HT])", "R")]


def opened(source, **options):
    return motiondeck.open(source, device="cpu", budget="64MiB", **{"mirror": True} | options)


def partners(names):
    found = list(range(len(names)))
    for left, name in enumerate(names):
        for other in {re.sub(*side, name) for side in SIDES} & set(names) - {name}:
            found[left], found[names.index(other)] = names.index(other), left
    assert found != sorted(found)
    return found


def both(deck, **options):
    """The first clip, and its mirror."""
    name = deck.names[deck.source_order[0]]
    return deck.read(name, **options), deck.read(f"{name}_mirror", **options)


def by_mujoco(robot, state):
    """The bodies of a state's root and joints. SMPL's three hinges come as a rotation vector."""
    dof_pos = state["dof_pos"].astype(float)
    if "L_Hip" in robot.body_names:
        dof_pos = Rotation.from_rotvec(dof_pos.reshape(-1, 3)).as_euler("XYZ")
        dof_pos = dof_pos.reshape(state["dof_pos"].shape)
    root_rot = Rotation.from_quat(state["root_rot"])
    return Motion(robot, 30, state["root_pos"].astype(float), root_rot, dof_pos).at_frames


def asymmetry(robot):
    """By body: how far its chain of bones can put it from the reflection of its partner."""
    bones = robot.model.body_pos[1:]
    gaps = np.linalg.norm(bones - bones[partners(robot.body_names)] * FLIP, axis=1)
    gaps[0] = 0
    for body, parent in list(enumerate(robot.parents))[1:]:
        gaps[body] += gaps[parent]
    return gaps


def notes(deck):
    return "\n".join(text for _, text in deck.notes)


@pytest.mark.parametrize("layout", ["joints", "compact", "bodies"])
@pytest.mark.parametrize(
    ("clip", "model"),
    [
        (None, None),
        ("isaaclab_amp_npz/G1_walk.npz", G1),
        ("phc_robot_pkl/h1_stable_punch.pkl", "robots/h1/h1.xml"),
        ("phc_smpl_pkl/martial_arts.pkl", SMPL),
    ],
    ids=["demo", "g1", "h1", "smpl"],
)
def test_bodies_are_reflected_and_twice_gives_the_clip_back(clip, model, layout, tmp_path):
    options = {"robot": real_data(model)} if model else DEMO
    deck = opened(real_data(clip) if clip else KICK, layout=layout, **options)
    robot = Robot(options["robot"])
    swap = partners(robot.body_names)
    original, mirror = both(deck)
    ours, theirs = by_mujoco(robot, mirror), by_mujoco(robot, original)
    gaps = np.linalg.norm(ours["body_pos"] - theirs["body_pos"][:, swap] * FLIP, axis=-1)
    assert (gaps < asymmetry(robot) + 3e-4).all()
    assert angle_between(ours["body_rot"], theirs["body_rot"][:, swap] * FLIP_QUAT) < 1e-3
    # Recorded bodies stay as near to the joints as the original's are.
    slack = np.abs(original["body_pos"] - theirs["body_pos"]).max()
    np.testing.assert_allclose(mirror["body_pos"], ours["body_pos"], atol=slack + 3e-4)
    assert ("not symmetric" in notes(deck)) == (model == SMPL)

    name = deck.names[deck.source_order[0]]
    deck.export(tmp_path / "mirror.deck", clips=f"{name}_mirror")
    twice = opened(tmp_path / "mirror.deck").read(f"{name}_mirror_mirror")
    for field, limit in {"body_pos": 3e-4, "dof_pos": 3e-4, "body_vel": 2e-2}.items():
        np.testing.assert_allclose(twice[field], original[field], atol=limit, err_msg=field)


def test_recorded_velocities_are_reflected_and_not_made_anew():
    deck = opened(real_data("beyondmimic_npz/right_kick.npz"), robot=real_data(G1), layout="bodies")
    original, mirror = both(deck)
    swap = partners(deck.body_names)
    signs = [-1 if re.search("roll|yaw", name) else 1 for name in deck.dof_names]
    expected = {
        "body_vel": original["body_vel"][:, swap] * FLIP,
        "body_ang_vel": original["body_ang_vel"][:, swap] * -FLIP,
        "dof_vel": original["dof_vel"][:, partners(deck.dof_names)] * signs,
    }
    for field, values in expected.items():
        np.testing.assert_allclose(mirror[field], values, atol=1e-5, err_msg=field)


def test_the_mirrors_of_bones_seed_agree_with_ours_and_get_a_warning():
    with pytest.warns(SourceWarning, match="_M` is a mirror by its name.*leave mirror=True out"):
        deck = opened(real_data("dataset_g1_29dof_csv"), robot=real_data(G1), fps=30)
    theirs = [name for name in deck.names if name.endswith("_M") and name[:-2] in deck.names]
    assert theirs
    for name in theirs:
        pair = [deck.read(it)["dof_pos"] for it in (name, f"{name[:-2]}_mirror")]
        frames = min(map(len, pair))
        assert np.sqrt(np.mean((pair[0][:frames] - pair[1][:frames]) ** 2)) < 0.03


@pytest.mark.parametrize(
    ("file", "limit"),
    [
        ("Boxing_Toes", 1e-3),
        ("lafan1_push1_subject2", 1e-3),
        ("bandai_dataset-1_walk_normal_002", 1e-3),
        ("mixamo_Walk-In-Circle", 0.02),
        ("cmu_example", 0.06),
    ],
)
def test_human_skeletons(file, limit):
    deck = opened(real_data(f"bvh/{file}.bvh"))
    original, mirror = both(deck)
    expected = original["body_pos"][:, partners(deck.body_names)] * FLIP
    assert np.abs(mirror["body_pos"] - expected).max() < limit
    assert ("twist" in notes(deck)) == file.startswith("bandai")


def test_an_inferred_twist_leaves_a_walk_looking_like_itself():
    deck = opened(real_data("bvh/bandai_dataset-1_walk_normal_002.bvh"))
    original, mirror = (it["local_rot"][:, 1:] for it in both(deck, fields=["local_rot"]))
    for body in range(original.shape[1]):
        ours, theirs = (Rotation.from_quat(it[:, body]).mean() for it in (mirror, original))
        assert (ours * theirs.inv()).magnitude() < 0.6, deck.body_names[body + 1]


def test_legs_and_arms_both_swap_where_the_pelvis_and_the_chest_have_other_planes(tmp_path):
    def joint(name, offset, *children):
        channels = "CHANNELS 3 Zrotation Xrotation Yrotation"
        return f"JOINT {name}\n{{\nOFFSET {offset}\n{channels}\n{''.join(children)}}}\n"

    def limbs(name, left, right):
        sides = (("Left", left), ("Right", right))
        return [joint(it + name, at, joint(f"{it}{name}End", "40 0 0")) for it, at in sides]

    chest = joint("Chest", "30 0 0", *limbs("Arm", "15 0 18", "15 0 -18"))
    root = joint("Hips", "0 0 0", chest, *limbs("Leg", "0 10 0", "0 -10 0"))
    rows = np.random.default_rng(0).uniform(-40, 40, (2, 30))
    frames = "\n".join(" ".join(map(str, row)) for row in rows)
    hierarchy = root.replace("JOINT", "ROOT", 1)
    text = f"HIERARCHY\n{hierarchy}MOTION\nFrames: 2\nFrame Time: 0.1\n{frames}\n"
    (tmp_path / "rig.bvh").write_text(text)
    deck = opened(tmp_path / "rig.bvh", scale=0.01, up="y")
    original, mirror = both(deck)
    expected = original["body_pos"][:, partners(deck.body_names)] * FLIP
    np.testing.assert_allclose(mirror["body_pos"], expected, atol=3e-4)


def test_a_quadruped_is_not_reflected_from_front_to_back():
    deck = opened(
        real_data("mimickit_pkl/go2_trot.pkl"), robot=real_data("robots/mimickit/go2.xml")
    )
    names = deck.body_names
    swap = [names.index(re.sub("^(.)([LR])_", other_side, name)) for name in names]
    original, mirror = both(deck)
    np.testing.assert_allclose(mirror["body_pos"], original["body_pos"][:, swap] * FLIP, atol=3e-4)


def other_side(match):
    return match[1] + {"L": "R_", "R": "L_"}[match[2]]


def crab(path, right_x=0.0, right_axis="0 0.6 0.8"):
    """Its sides are along x, and have unlike frames, axes and references. It has one camera."""
    path.write_text(f"""<mujoco><default><geom size="0.03"/></default><worldbody>
      <body name="shell"><freejoint/><geom/>
        <body name="camera" pos="0.1 0.2 0.1"><geom/></body>
        <body name="left_arm" pos="0.2 0.1 0" euler="0 0 90"><geom/>
          <joint name="left_turn" axis="0.6 0 0.8" pos="0.02 0 0" ref="20"/>
          <body name="left_claw" pos="0.1 -0.3 0"><geom/>
            <joint name="left_reach" type="slide" axis="0 1 0" ref="0.1"/></body></body>
        <body name="right_arm" pos="-0.2 0.1 0"><geom/>
          <joint name="right_turn" axis="{right_axis}" pos="0 0.02 0" ref="-5"/>
          <body name="right_claw" pos="{right_x - 0.3} 0.1 0"><geom/>
            <joint name="right_reach" type="slide" axis="-1 0 0"/></body></body>
      </body></worldbody></mujoco>""")
    return path


def open_crab(folder, **shape):
    clip = write_csv(folder / "scuttle.csv", datasets.wander(20, 4, 0))
    return opened(clip, robot=crab(folder / "crab.xml", **shape), fps=30, as_is=True)


@pytest.mark.parametrize("gap", [0, 0.04])
def test_geometry_gives_the_plane_the_pairs_and_the_signs(gap, tmp_path):
    deck = open_crab(tmp_path, right_x=gap)
    robot = Robot(tmp_path / "crab.xml")
    original, mirror = (by_mujoco(robot, it)["body_pos"] for it in both(deck))
    gaps = np.linalg.norm(mirror - original[:, partners(robot.body_names)] * FLIP, axis=-1)
    np.testing.assert_allclose(gaps.max(0), [0, 0.2, 0, gap, 0, gap], atol=3e-4)
    assert ("`left_claw` is 4.0 cm from the reflection of `right_claw`" in notes(deck)) == bool(gap)


@pytest.mark.parametrize(
    ("shape", "why"),
    [
        ({"right_x": 0.06}, "`left_claw` is 6.0 cm from the reflection of `right_claw`"),
        ({"right_axis": "0 0 1"}, "`left_turn` does not move as a reflection of `right_turn`"),
    ],
)
def test_a_model_that_does_not_pair_is_refused(shape, why, tmp_path):
    with pytest.raises(FormatError, match=f"{why}.*leave mirror=True out"):
        open_crab(tmp_path, **shape)


def test_a_clip_with_no_robot_is_refused():
    with pytest.raises(FormatError, match="pass the model with robot="):
        opened(real_data("beyondmimic_npz/right_kick.npz"), layout="bodies")


def test_a_mixed_import_skips_only_the_mirrors_that_cannot_be_made(tmp_path):
    odd = write_csv(tmp_path / "odd.csv", datasets.wander(20, 7, 0))
    entries = [
        {"file": KICK, "name": "kick", **DEMO},
        {"file": odd, "name": "odd", "robot": ODD_ROBOT},
    ]
    deck = opened(entries, fps=30)
    assert deck.names == ["kick", "kick_mirror", "odd"]
    ((path, reason),) = deck.skipped
    assert path == str(odd) and reason.startswith("its mirror: the joints of `odd` do not pair")


def test_channels(tmp_path):
    deck = opened(KICK, mirror=False, **DEMO)
    state, random = deck.read("kick"), np.random.default_rng(0)
    frames, bodies, _ = state["body_pos"].shape
    turns = Rotation.random(frames, random)
    channels = {
        "contacts": random.random((frames, bodies)) > 0.5,
        "object_contacts": random.random((frames, 2)) > 0.5,
        "action": state["dof_pos"],
        "object_pos": random.normal(size=(frames, 2, 3)),
        "object_vel": random.normal(size=(frames, 3)),
        "object_ang_vel": random.normal(size=(frames, 3)),
        "object_rot": (turns.as_quat(), "slerp"),
        "local_rigid_body_rot": (deck.read("kick", fields="local_rot")["local_rot"], "slerp"),
    }
    poses = state["root_pos"], state["root_rot"], state["dof_pos"]
    deck.add("scene", 30, *poses, channels | {"grip": random.random(frames)})
    deck.export(tmp_path / "scene.deck", clips="scene")

    deck = opened(tmp_path / "scene.deck")
    mirror = deck.read("scene_mirror", fields=[*channels, "dof_pos", "local_rot"])
    expected = {
        "contacts": channels["contacts"][:, partners(deck.body_names)],
        "object_contacts": channels["object_contacts"][:, ::-1],
        "action": mirror["dof_pos"],
        "object_pos": channels["object_pos"] * FLIP,
        "object_vel": channels["object_vel"] * FLIP,
        "object_ang_vel": channels["object_ang_vel"] * -FLIP,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(mirror[name], values, atol=5e-4, err_msg=name)
    matrices = Rotation.from_quat(mirror["object_rot"]).as_matrix()
    np.testing.assert_allclose(matrices, turns.as_matrix() * np.outer(FLIP, FLIP), atol=5e-4)
    assert angle_between(mirror["local_rigid_body_rot"], mirror["local_rot"]) < 1e-3
    assert "no known reflection: `grip`" in notes(deck) and "own xz plane" in notes(deck)
    with pytest.raises(motiondeck.QueryError, match="grip"):
        deck.read("scene_mirror", fields="grip")


def test_phcs_smpl_poses_describe_the_mirror():
    robot = real_data(SMPL)
    source = real_data("phc_smpl_pkl/martial_arts.pkl")
    deck = opened(source, robot=robot, layout="bodies", profile=Profile("phc-smpl"))
    for state in both(deck, fields=["motion_aa", "root_pos", "body_pos"]):
        poses = humans.amass(state["motion_aa"], state["root_pos"], humans.Tree.from_mjcf(robot))
        placed = poses.body_pos - poses.body_pos[:, :1] + state["root_pos"][:, None]
        np.testing.assert_allclose(placed, state["body_pos"], atol=2e-3)


@pytest.mark.parametrize("up", ["y", "z"])
def test_sonics_paired_motion(up, tmp_path):
    """SONIC turns a Y-up root to Z up, and then takes off each model's own base rotation."""
    to_z = humans.Y_TO_Z if up == "y" else Rotation.identity()
    motion = Motion.from_csv(KICK, Robot(DEMO_ROBOT), 50)
    smpl, soma = sonic.smpl_pair(motion.frames), sonic.soma_pair(motion.frames)
    smpl["pose_aa"] /= 2
    smpl["pose_aa"][:, :3] = (to_z.inv() * motion.root_rot * humans.UPRIGHT).as_rotvec()
    soma_root = to_z.inv() * motion.root_rot * humans.UPRIGHT.inv()
    soma["soma_root_quat"] = soma_root.as_quat(scalar_first=True)
    smpl["transl"] = soma["soma_transl"] = to_z.inv().apply(motion.root_pos)
    paths = {"smpl": tmp_path / "smpl.pkl", "soma": tmp_path / "soma.pkl"}
    sonic.write(paths["smpl"], {"kick": smpl})
    sonic.write(paths["soma"], {"kick": soma})
    source = write_phc(tmp_path / "robot.pkl", {"kick": motion, "lone": motion})
    deck = opened(source, robot=DEMO_ROBOT, layout="bodies", profile=Profile("sonic", 50, **paths))

    mirror = deck.read("kick_mirror", fields=[*sonic.SMPL, *sonic.SOMA, "root_pos", "root_rot"])
    smpl_root = Rotation.from_rotvec(mirror["smpl_pose"][:, :3]) * humans.UPRIGHT.inv()
    soma_root = Rotation.from_quat(mirror["soma_root_quat"], scalar_first=True) * humans.UPRIGHT
    for root, transl in ((smpl_root, "smpl_transl"), (soma_root, "soma_transl")):
        assert angle_between((to_z * root).as_quat(), mirror["root_rot"]) < 1e-3
        np.testing.assert_allclose(to_z.apply(mirror[transl]), mirror["root_pos"], atol=3e-4)
    swap = partners(humans.SMPL_JOINTS[72])
    turns = smpl["pose_aa"].reshape(-1, 24, 3)[:, swap[1:22]] * [1, -1, -1]
    arms, legs = [*range(12, 18), *range(6, 12)], [*range(22, 26), *range(18, 22)]
    for found, expected in (
        (mirror["smpl_pose"][:, 3:], turns.reshape(-1, 63)),
        (mirror["smpl_joints"], smpl["smpl_joints"][:, swap] * FLIP),
        (mirror["soma_joints"], soma["soma_joints"][:, [*range(6), *arms, *legs]] * FLIP),
    ):
        np.testing.assert_allclose(found, expected, atol=3e-4)
    assert not deck.read("lone_mirror", fields="has_smpl")["has_smpl"].any()


def test_a_manifests_entries(tmp_path):
    shutil.copy(KICK, tmp_path)
    (tmp_path / "list.yaml").write_text("""version: 1
motions:
  - {file: kick.csv, start_s: 1, end_s: 2, weight: 3, mirror: true}
  - {file: kick.csv, name: plain, mirror: false}
  - {file: kick.csv, name: other foot, end_s: 2, mirror: only}
  - {file: kick.csv, name: first, end_s: 2}
  - {file: kick.csv, name: last, start_s: 2}
""")
    listed = ["kick@1-2", "kick@1-2_mirror", "plain", "other foot", "first", "last"]
    for mirror, added in {False: [], True: ["last_mirror"]}.items():
        deck = opened(tmp_path / "list.yaml", mirror=mirror, **DEMO)
        assert [deck.names[id] for id in deck.source_order] == listed + added
    assert deck.weights[deck.ids("kick@1-2_mirror")] == 3
    alone, part = (deck.read(name)["body_pos"] for name in ("other foot", "kick@1-2_mirror"))
    np.testing.assert_allclose(alone[30:], part, atol=3e-4)
    with pytest.raises(motiondeck.Error, match='`mirror` is "left"; it must be true, false or'):
        opened(KICK, mirror="left", **DEMO)


def test_a_refresh_and_a_variant_have_mirrors_too(tmp_path):
    shutil.copy(KICK, tmp_path)
    deck = opened(tmp_path, **DEMO)
    assert opened(tmp_path, mirror=False, **DEMO).names == ["kick"]
    shutil.copy(DEMO_CLIPS / "wave.csv", tmp_path)
    deck.refresh()
    names = ["kick", "kick_mirror", "wave", "wave_mirror"]
    assert deck.names == deck.variant(layout="bodies").names == names


def test_the_command_line_and_sources_that_hold_our_mirrors(tmp_path):
    options = ["--robot", DEMO_ROBOT, "--fps", 30, "--mirror"]
    done = run("export", KICK, *options, "--format", "csv", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    original, mirror = (
        np.loadtxt(it, delimiter=",") for it in sorted((tmp_path / "out").iterdir())
    )
    np.testing.assert_array_equal(mirror[:, :7], original[:, :7] * [*FLIP, *FLIP_QUAT])
    done = run("info", tmp_path / "out", *options)
    assert done.returncode == 2
    assert re.search("have a clip `kick_mirror`.*leave --mirror out", done.stderr)
