"""BVH, AMASS, PHC's SMPL clips, poselib and DeepMimic, against `support.humans`."""

from collections import OrderedDict

import joblib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import accuracy, containers, humans
from support.humans import UPRIGHT, Y_TO_Z, Poses, Tree
from support.process import run
from support.settings import real_data

FIELDS = ["body_pos", "body_rot"]
CMU_UNIT = 0.0254 / 0.45
layouts = pytest.mark.parametrize("layout", ["joints", "bodies"])


def assert_plays(server, name, expected, fps, frames=None, fields=FIELDS):
    """Twice the usual limits hold on skeletons of balls."""
    (clip,) = [clip for clip in server.clips() if clip["name"] == name]
    assert clip["frames"] == len(expected.body_pos) == (frames or clip["frames"]), name
    assert clip["fps"] == pytest.approx(fps, abs=5e-4), name
    at = np.unique(np.linspace(0, clip["frames"] - 1, 200).astype(int))
    got = server.sample([clip["id"]] * len(at), frames=at, fields=fields, bodies=expected.names)
    for field in fields:
        error = accuracy.error(field, got[field], getattr(expected, field)[at])
        accuracy.note("human formats (limits doubled)", field, error)
        assert error <= 2 * accuracy.LIMITS[field], f"{name}: {field} is off by {error:.2e}"
    return clip


def skeleton_of(server, clip):
    return server.get(f"/v1/skeletons/{clip['skeleton']}")


def refusal(*arguments):
    done = run("serve", *arguments, "--device", "cpu", "--port", 0)
    assert done.returncode == 2, done.stderr
    return done.stderr


@layouts
def test_real_bvh(serve, layout):
    folder = real_data("bvh")
    server = serve(folder, "--layout", layout)
    for name, frames, fps, unit in [
        ("cmu_example", 278, 120, CMU_UNIT),
        ("Boxing_Toes", 3070, 100, 0.01),
        ("lafan1_push1_subject2", 3066, 30, 0.01),
        ("mixamo_Walk-In-Circle", 753, 60, 0.01),
        ("bandai_dataset-1_walk_normal_002", 31, 30, 0.01),
    ]:
        expected = humans.bvh((folder / f"{name}.bvh").read_text()).turned(Y_TO_Z, unit)
        clip = assert_plays(server, name, expected, fps, frames)
        assert skeleton_of(server, clip)["body_names"] == expected.names
    for words in ("CMU's units", "rest pose", "`Frames`"):
        assert words in server.stderr
    assert "no up axis" not in server.stderr
    assert "lafan1" not in server.stderr


def test_scale_and_up_overrule_inference(serve):
    path = real_data("bvh/cmu_example.bvh")
    server = serve(path, "--scale", 0.05, "--up", "z")
    expected = humans.bvh(path.read_text()).turned(Rotation.identity(), 0.05)
    assert_plays(server, "cmu_example", expected, 120)
    assert "inferred" not in server.stderr


@layouts
def test_real_amass(serve, layout):
    folder = real_data("amass_npz")
    smpl, smplx = (real_data(f"robots/smpl/{name}_humanoid.xml") for name in ("smpl_0", "smplx"))
    server = serve(folder, "--robot", smplx, "--robot", smpl, "--layout", layout)
    for name, frames, fps, robot in [
        ("smplh_dmpl_sample", 235, 120, smplx),
        ("smplx_walk", 309, 120, smplx),
        ("SMPLX_TPOSE_UNIFIED_AMASS", 120, 120, smplx),
        ("video_side_jump_level1_filter_amass", 92, 30, smpl),
    ]:
        file = np.load(folder / f"{name}.npz")
        expected = humans.amass(file["poses"], file["trans"], Tree.from_mjcf(robot))
        assert_plays(server, name, expected, fps, frames)
    assert "fixed-shape skeleton" in server.stderr


def test_amass_plays_as_phc_converts_it(serve):
    golden = real_data("../golden/phc_smpl")
    robot = golden / "smpl_humanoid.xml"
    server = serve(golden / "raw", "--robot", robot)
    for name in ("jump_degree_level2", "kick_level1", "walk_level2"):
        made = humans.phc_smpl(np.load(golden / f"clips/{name}.npz"), Tree.from_mjcf(robot))
        assert_plays(server, name, made, 30, fields=["body_pos"])
        # PHC zeroes the hands' rotations.
        body = [made.names.index(name) for name in humans.SMPL_BODY]
        rest = Poses(humans.SMPL_BODY, made.body_pos[:, body], made.body_rot[:, body])
        assert_plays(server, name, rest, 30)


@layouts
def test_real_phc_smpl(serve, layout):
    folder, robot = real_data("phc_smpl_pkl"), real_data("robots/smpl/smpl_0_humanoid.xml")
    server = serve(folder, "--robot", robot, "--layout", layout)
    totals = {
        "cmu_mocap_05_06": 222,
        "martial_arts": 132,
        "amass_isaac_standing_upright_slim": 1000,
    }
    for name, total in totals.items():
        clips = containers.load(folder / f"{name}.pkl")
        assert sum(len(clip["pose_quat_global"]) for clip in clips.values()) == total
        for key, clip in clips.items():
            expected = humans.phc_smpl(clip, Tree.from_mjcf(robot))
            assert_plays(server, f"{name}/{key}" if len(clips) > 1 else name, expected, 30)
    assert "assumed" not in server.stderr


@layouts
@pytest.mark.parametrize("on_robots", [False, True])
def test_real_poselib(serve, layout, on_robots):
    folder = real_data("poselib_npy")
    models = ["mimickit/humanoid", "amp_humanoid/amp_humanoid", "smpl/smpl_humanoid"]
    models.append("amp_humanoid/amp_humanoid_sword_shield")
    robots = [f"--robot={real_data(f'robots/{model}.xml')}" for model in models if on_robots]
    server = serve(folder, *robots, "--layout", layout)
    for name, frames, fps, dofs in [
        ("amp_humanoid_run", 25, 30, 28),
        ("amp_humanoid_backflip", 29, 16, 28),
        ("RL_Avatar_Atk_SlashLeft_Motion", 46, 29.993, 31),
        ("amp_humanoid_tpose", 1, 30, 28),
        ("smpl_humanoid_walk", 511, 100, 69),
    ]:
        expected = humans.poselib(folder / f"{name}.npy")
        clip = assert_plays(server, name, expected, fps, frames)
        own_dofs = 3 * (len(expected.names) - 1)
        assert len(skeleton_of(server, clip)["dof_names"]) == (dofs if on_robots else own_dofs)
        if layout == "bodies" and frames > 1:
            file, got = containers.load(folder / f"{name}.npy"), server.frames(clip["id"])
            for field in ("", "_angular"):
                stored = file[f"global{field}_velocity"]["arr"]
                np.testing.assert_allclose(got[f"body{field[:4]}_vel"], stored, atol=1e-5)


DEEPMIMIC = [
    ("run", 25, 30),
    ("walk", 39, 30),
    ("getup_faceup", 227, 60),
    ("getup_facedown", 183, 60),
    ("spinkick", 78, 60),
    ("roll", 121, 60),
]
CHARACTER = "robots/deepmimic_humanoid/humanoid3d.txt"


def deepmimic(name):
    return humans.deepmimic(real_data(f"deepmimic_txt/humanoid3d_{name}.txt"), real_data(CHARACTER))


@layouts
def test_real_deepmimic(serve, layout):
    server = serve(real_data("deepmimic_txt"), "--robot", real_data(CHARACTER), "--layout", layout)
    for name, frames, fps in DEEPMIMIC:
        assert_plays(server, f"humanoid3d_{name}", deepmimic(name), fps, frames)


@pytest.mark.parametrize("model", ["amp_humanoid/amp_humanoid", "mimickit/humanoid"])
def test_deepmimic_puts_an_mjcf_humanoid_where_it_puts_its_character(serve, model):
    server = serve(real_data("deepmimic_txt"), "--robot", real_data(f"robots/{model}.xml"))
    limbs = ["thigh", "shin", "foot", "upper_arm", "lower_arm", "hand"]
    names = [f"{side}_{limb}" for side in ("right", "left") for limb in limbs]
    for name, frames, fps in DEEPMIMIC:
        expected = deepmimic(name)
        expected.names = ["pelvis", "torso", "head", *names]
        assert_plays(server, f"humanoid3d_{name}", expected, fps, frames, ["body_pos"])
    assert "cannot" not in server.stderr


def test_deepmimic_and_mimickit_agree_on_the_spinkick(serve):
    files = ["deepmimic_txt/humanoid3d_spinkick.txt", "mimickit_pkl/humanoid_spinkick.pkl"]
    server = serve(*map(real_data, files), "--robot", real_data("robots/mimickit/humanoid.xml"))
    ours, theirs = server.frames(0), server.frames(1)
    for field in (*FIELDS, "dof_pos"):
        assert accuracy.error(field, ours[field], theirs[field]) <= 2 * accuracy.LIMITS[field]


def test_exported_bvh_reads_back_with_no_option(serve, demo, tmp_path):
    done = run("export", *demo.arguments, "--format", "bvh", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    server = serve(tmp_path / "out")
    for name, motion in zip(demo.names, demo.motions, strict=True):
        bodies = [motion.at_frames[field] for field in FIELDS]
        assert_plays(server, name, Poses(motion.robot.body_names, *bodies), motion.fps)


# Hand-made files from here on.

FRAMES = 5
SMPL_PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19]
SMPL_OWN_NAMES = [
    "pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2", "left_ankle",
    "right_ankle", "spine3", "left_foot", "right_foot", "neck", "left_collar", "right_collar",
    "head", "left_shoulder", "right_shoulder", "left_elbow", "right_elbow", "left_wrist",
    "right_wrist",
]  # fmt: skip


def smpl_tree(extras):
    """Upright, with random bones that keep the left on the left and the neck above."""
    rng, tree = np.random.default_rng(1), Tree([], [], [])
    for name, parent in zip(humans.SMPL_BODY, SMPL_PARENTS, strict=True):
        side = {"L_": 0.1, "R_": -0.1}.get(name[:2], 0)
        tree.add(name, parent, rng.uniform(-0.02, 0.02, 3) + np.array([0, side, 0.1]))
    tree.offsets[0] = np.array([0.003, -0.3, 0.02])
    for name in extras:
        parent = f"{name[:-1]}{int(name[-1]) - 1}" if name[-1] in "23" else f"{name[0]}_Wrist"
        tree.add(name, tree.names.index(parent), rng.uniform(-0.05, 0.05, 3))
    return tree


def write_mjcf(path, tree, one_hinge=()):
    def body(index):
        name, pos = tree.names[index], " ".join(map(str, tree.offsets[index]))
        axes = {"y": "0 1 0"} if name in one_hinge else {"x": "1 0 0", "y": "0 1 0", "z": "0 0 1"}
        hinges = "".join(f'<joint name="{name}_{a}" axis="{axis}"/>' for a, axis in axes.items())
        children = "".join(body(at) for at, parent in enumerate(tree.parents) if parent == index)
        joints = hinges if index else "<freejoint/>"
        return f'<body name="{name}" pos="{pos}">{joints}<geom size="0.01"/>{children}</body>'

    path.write_text(f'<mujoco model="{path.stem}"><worldbody>{body(0)}</worldbody></mujoco>')
    return path


def random_amass(width):
    rng = np.random.default_rng(width)
    return rng.uniform(-1, 1, (FRAMES, width)), rng.uniform(-2, 2, (FRAMES, 3))


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    return tmp_path / "clips"


@pytest.mark.parametrize(
    "extras",
    [[], ["L_Hand", "R_Hand"], ["R_Ring1", "R_Ring2"], humans.SMPL_FINGERS],
    ids=["body", "smpl", "one finger", "smplx"],
)
def test_every_amass_variant_plays_on_any_subset_of_joints(serve, tmp_path, clips, extras):
    for width in humans.SMPL_JOINTS:
        poses, trans = random_amass(width)
        np.savez(
            clips / f"{width}", poses=poses, trans=trans, mocap_framerate=60, betas=np.ones(16)
        )
    parts = np.split(poses, [3, 66, 69, 75], axis=1)
    keys = ["root_orient", "pose_body", "pose_jaw", "pose_eye", "pose_hand"]
    split = dict(zip(keys, parts, strict=True))
    np.savez_compressed(clips / "split", **split, trans=trans, mocap_frame_rate=60.0)
    np.savez(clips / "nested", poses=poses.reshape(FRAMES, -1, 3), trans=trans, fps=60)
    np.savez(clips / "shape", betas=np.ones(16), gender="female")

    tree = smpl_tree(extras)
    server = serve(clips, "--robot", write_mjcf(tmp_path / "smpl.xml", tree))
    widths = {str(width): width for width in humans.SMPL_JOINTS} | {"split": 165, "nested": 165}
    for name, width in widths.items():
        assert_plays(server, name, humans.amass(*random_amass(width), tree), 60)
    assert server.get("/v1/dataset")["skipped"] == []
    assert "`betas` are not used" in server.stderr


def test_amass_split_keys_rule_over_poses_that_lack_the_root(serve, tmp_path, clips):
    (poses, trans), tree = random_amass(66), smpl_tree([])
    rootless = np.hstack([poses[:, 3:], np.zeros((FRAMES, 102))])
    split = {"root_orient": poses[:, :3], "pose_body": poses[:, 3:]}
    np.savez(clips / "omomo", poses=rootless, **split, trans=trans, mocap_frame_rate=30)
    server = serve(clips, "--robot", write_mjcf(tmp_path / "smpl.xml", tree))
    assert_plays(server, "omomo", humans.amass(poses, trans, tree), 30)
    assert "`poses` disagrees with `pose_body`" in server.stderr


def test_amass_clips_may_be_gathered_in_a_dict(serve, tmp_path, clips):
    tree, widths = smpl_tree([]), (72, 156)
    keys = ("pose_aa", "trans")
    file = {f"take{width}": dict(zip(keys, random_amass(width), strict=True)) for width in widths}
    joblib.dump(file, clips / "all.pkl")
    server = serve(clips, "--robot", write_mjcf(tmp_path / "smpl.xml", tree), "--fps", "30")
    for width in widths:
        assert_plays(server, f"all/take{width}", humans.amass(*random_amass(width), tree), 30)


def test_amass_plays_on_a_y_up_model_with_smpls_own_names(serve, tmp_path, clips):
    poses, trans = random_amass(66)
    np.savez(clips / "walk", poses=poses, trans=trans, mocap_framerate=30)
    bones = list(UPRIGHT.inv().apply(smpl_tree([]).offsets))
    # A root that is raised to stand on the floor says nothing of the pelvis's offset.
    tree = Tree(SMPL_OWN_NAMES, SMPL_PARENTS, [np.array([0, 0, 1]), *bones[1:]])
    server = serve(clips, "--robot", write_mjcf(tmp_path / "smpl.xml", tree))
    local = [Rotation.from_rotvec(vectors) for vectors in np.split(poses, 22, axis=1)]
    assert_plays(server, "walk", tree.pose(trans + np.array([-0.0018, -0.2233, 0.0282]), local), 30)


def test_amass_with_y_up_is_doubted_and_turned_on_request(serve, tmp_path, clips):
    (poses, trans), tree = random_amass(66), smpl_tree([])
    poses[:, :3] = [0, 0.5, 0]
    np.savez(clips / "video", poses=poses, trans=trans, mocap_framerate=30)
    arguments = [clips, "--robot", write_mjcf(tmp_path / "smpl.xml", tree)]
    assert "--up y" in run("info", *arguments).stderr
    expected = humans.amass(poses, trans, tree).turned(Y_TO_Z)
    assert_plays(serve(*arguments, "--up", "y"), "video", expected, 30, fields=["body_pos"])


def test_the_first_of_two_like_smpl_robots_is_used_and_named(serve, tmp_path, clips):
    poses, trans = random_amass(72)
    np.savez(clips / "walk", poses=poses, trans=trans, mocap_framerate=30)
    trees = [smpl_tree(humans.SMPL_FINGERS), smpl_tree([]), smpl_tree([])]
    trees[2].offsets[4] *= 2
    robots = [f"--robot={write_mjcf(tmp_path / f'{n}.xml', tree)}" for n, tree in enumerate(trees)]
    server = serve(clips, *robots)
    clip = assert_plays(server, "walk", humans.amass(poses, trans, trees[1]), 30)
    assert len(skeleton_of(server, clip)["body_names"]) == 22
    assert f"used the first ({tmp_path / '1.xml'})" in server.stderr


def test_amass_that_cannot_play_says_what_to_add(tmp_path):
    poses, trans = random_amass(72)
    path, robot = tmp_path / "walk.npz", write_mjcf(tmp_path / "smpl.xml", smpl_tree([]))
    np.savez(path, poses=poses, trans=trans)
    assert "pass with --robot a model whose bodies are SMPL's joints" in refusal(path)
    assert "--fps" in refusal(path, "--robot", robot)
    np.savez(path, poses=poses[:, :63], trans=trans, mocap_framerate=30)
    assert "`poses` has 63 values a frame" in refusal(path, "--robot", robot)
    np.savez(path, betas=np.ones(16))
    assert "no motion" in refusal(path, "--robot", robot)


@pytest.mark.parametrize("width", [72, 156])
def test_phc_smpl_plays_alike_whether_or_not_it_was_made_upright(serve, tmp_path, clips, width):
    robot = write_mjcf(tmp_path / "smpl.xml", smpl_tree(humans.SMPL_JOINTS[width][22:]))
    poses, trans = random_amass(width)
    expected = humans.amass(poses, trans, Tree.from_mjcf(robot))
    upright = {"pose_quat_global": expected.body_rot, "fps": 30}
    upright["root_trans_offset"] = expected.body_pos[:, 0]
    y_up = (Rotation.from_quat(expected.body_rot.reshape(-1, 4)) * UPRIGHT).as_quat()
    file = {
        "upright": upright | {"pose_aa": poses},
        "y_up": upright | {"pose_aa": poses, "pose_quat_global": y_up.reshape(FRAMES, -1, 4)},
        "untold": upright,
        "broken": upright | {"pose_quat_global": 0 * expected.body_rot},
    }
    joblib.dump(file, clips / "all.pkl", compress=True)
    server = serve(clips, "--robot", robot)
    for key in ("upright", "y_up", "untold"):
        assert_plays(server, f"all/{key}", expected, 30)
    assert "`upright_start`" in server.stderr
    (skipped,) = server.get("/v1/dataset")["skipped"]
    assert "not of unit length in frame 0" in skipped["reason"]


def breadth_first_tree(shin=0.4):
    offsets = np.array([[0, 0, 1], [0, 0.1, 0], [0, 0, 0.3], [0, 0, -shin], [0.2, 0, -0.4]])
    return Tree(["pelvis", "thigh", "torso", "shin", "foot"], [-1, 0, 0, 1, 3], offsets)


def write_poselib(path, tree, rotations, root_pos, **rest):
    def wrapped(values):
        return {"arr": np.asarray(values), "context": {"dtype": np.asarray(values).dtype.name}}

    skeleton = OrderedDict(node_names=tree.names, parent_indices=wrapped(tree.parents))
    skeleton["local_translation"] = wrapped(tree.offsets)
    file = OrderedDict(rotation=wrapped(rotations), root_translation=wrapped(root_pos))
    arrays = {key: wrapped(value) for key, value in rest.items() if np.ndim(value)}
    np.save(path, file | {"skeleton_tree": skeleton, "is_local": True} | rest | arrays)


def random_poselib():
    rng = np.random.default_rng(2)
    local = Rotation.from_rotvec(rng.uniform(-1, 1, (FRAMES * 5, 3))).as_quat()
    return local.reshape(FRAMES, 5, 4), rng.uniform(-2, 2, (FRAMES, 3))


@layouts
def test_poselib_plays_on_its_own_skeleton(serve, clips, layout):
    tree, (local, root_pos) = breadth_first_tree(), random_poselib()
    expected = tree.pose(root_pos, humans.by_body(local))
    velocity = np.random.default_rng(3).normal(size=(FRAMES, 5, 3))
    write_poselib(clips / "local", tree, local, root_pos, fps=24, global_velocity=velocity)
    write_poselib(clips / "world", tree, expected.body_rot, root_pos, fps=24, is_local=False)
    write_poselib(clips / "state", tree, local[0], root_pos[0])
    large = Tree(tree.names, tree.parents, 100 * tree.offsets)
    write_poselib(clips / "from_fbx", large, local, 100 * root_pos, fps=24)
    server = serve(clips, "--layout", layout)
    for name in ("world", "from_fbx", "local"):
        clip = assert_plays(server, name, expected, 24)
    assert_plays(server, "state", humans.poselib(clips / "state.npy"), 30, frames=1)
    assert "too large to be in metres" in server.stderr
    got = server.sample([clip["id"]] * FRAMES, frames=range(FRAMES), bodies=tree.names)
    assert np.allclose(got["body_vel"], velocity, atol=1e-5) == (layout == "bodies")


def test_poselib_from_fbx_has_its_units_and_up_axis_inferred(serve, clips):
    names = ["Hips", *(f"Spine{number}" for number in range(14))]
    upright = Tree(names, list(range(-1, 14)), np.tile([0, 0, 0.16], (15, 1)))
    at_rest, root = np.tile([0, 0, 0, 1.0], (1, 15, 1)), np.array([[0.1, 0.2, 1]])
    ways = {"cmu": (0.056444, Rotation.identity()), "sfu": (0.01, Y_TO_Z.inv())}
    for name, (unit, turn) in ways.items():
        tree = Tree(names, upright.parents, turn.apply(upright.offsets) / unit)
        write_poselib(clips / name, tree, at_rest[0], turn.apply(root[0]) / unit)
    server = serve(clips)
    for name in ways:
        assert_plays(server, name, upright.pose(root, humans.by_body(at_rest)), 30, frames=1)
    for words in ("inferred CMU's units", "inferred centimetres", "inferred Y", "inferred Z"):
        assert words in server.stderr
    # These are for the second file, and the first declines them.
    server = serve(clips, "--scale", 0.01, "--up", "y")
    for name in ways:
        assert_plays(server, name, upright.pose(root, humans.by_body(at_rest)), 30, frames=1)


def test_poselib_on_a_robot_says_what_it_loses(serve, tmp_path, clips):
    tree, (local, root_pos) = breadth_first_tree(), random_poselib()
    robot = write_mjcf(tmp_path / "leg.xml", tree, one_hinge=["shin"])
    # Past half a turn, and with a twist that the knee cannot make.
    angles = np.stack([np.linspace(2, 4, FRAMES), np.full(FRAMES, 0.2)], axis=1)
    local[:, 3] = Rotation.from_euler("YZ", angles).as_quat()
    write_poselib(clips / "a_twisted", tree, local, root_pos, fps=24)
    write_poselib(clips / "b_taller", breadth_first_tree(0.42), local, root_pos, fps=24)
    write_poselib(clips / "c_another", breadth_first_tree(0.8), local, root_pos, fps=24)
    server = serve(clips, "--robot", robot)
    for clip in (0, 1):
        got = server.sample([clip] * FRAMES, frames=range(FRAMES), dofs=["shin_y"])
        np.testing.assert_allclose(got["dof_pos"][:, 0], angles[:, 0], atol=2e-4)
    assert_plays(server, "c_another", humans.poselib(clips / "c_another.npy"), 24)
    for words in ("joints of `leg` cannot", "used the robot's", "plays on its own skeleton"):
        assert words in server.stderr

    exact = serve(clips, "--robot", robot, "--layout", "bodies")
    assert_plays(exact, "b_taller", humans.poselib(clips / "b_taller.npy"), 24)
