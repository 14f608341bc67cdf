"""The tracker against steps recorded from BeyondMimic, SONIC and PHC, within the limits that come
with the recordings."""

import joblib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import motiondeck
from support.phc import allowance, distance
from support.settings import golden
from support.tracking import ROBOT

LIMBS = [
    f"{side}_{link}_link" for side in ("left", "right") for link in ("ankle_roll", "wrist_yaw")
]
each_layout = pytest.mark.parametrize("layout", ["bodies", "compact", None])


@pytest.fixture(scope="module")
def g1():
    return dict(np.load(golden("tracking_g1/golden.npz")))


class G1Step:
    """A recorded step, in the trainers' order. The robot's arrays have all 30 bodies."""

    def __init__(self, g1, side, layout, prefix, anchor, **options):
        self.g1, self.side, self.layout, self.prefix = g1, side, layout, prefix
        bodies, everything = g1["tracked_bodies"].tolist(), g1["body_names"].tolist()
        self.anchor, self.anchor_row = bodies.index(anchor), everything.index(anchor)
        self.limbs = [bodies.index(name) for name in LIMBS]
        keys = ["body_pos", "body_quat", "body_lin_vel", "body_ang_vel", "joint_pos", "joint_vel"]
        self.robot = {name: g1[f"robot_{key}"] for name, key in zip(ROBOT, keys, strict=True)}

        folder = golden("tracking_g1")
        source = {"robot": folder / "g1_29dof.xml", "layout": layout, "device": side.device}
        self.deck = motiondeck.open(folder / "clips", budget="16MiB", **source)
        self.sampler = self.deck.sampler(64)
        self.sampler.reset()
        self.options = {"bodies": bodies, "robot_bodies": everything, "quat": "wxyz"}
        self.options |= {"dofs": g1["dof_names"].tolist(), "origins": side.put(g1["env_origins"])}
        self.tracker = self.sampler.tracker(anchor, vel_at="com", **self.options | options)

        earlier = g1[f"{prefix}prev_anchor_pos"], g1[f"{prefix}prev_anchor_quat"]
        self.before = self.targets(self.tracker, 0, *earlier)
        self.error = side.get(self.tracker.errors(**side.put_all(self.robot)))
        self.after = self.targets(self.tracker, 1)

    def targets(self, tracker, later, anchor_pos=None, anchor_rot=None):
        pose = self.robot["body_pos"].copy(), self.robot["body_rot"].copy()
        for array, anchor in zip(pose, (anchor_pos, anchor_rot), strict=True):
            if anchor is not None:
                array[:, self.anchor_row] = anchor
        frames, pos, rot = map(self.side.put, (self.g1["frames"] + later, *pose))
        return self.side.get(tracker.targets(None, pos, rot, frames=frames))

    def check(self, key, found, limit):
        expected = self.g1[self.prefix + key]
        most = limit + allowance("pos", self.layout)
        assert distance(key, found.reshape(expected.shape), expected) <= most, key

    def check_targets(self):
        for key, targets in [("target", self.before), ("next_target", self.after)]:
            self.check(f"{key}_pos", targets["anchored_pos"], 1e-5)
            self.check(f"{key}_quat", targets["anchored_rot"], 5e-6)

    def check_errors(self, dof_errors):
        """Another layout has other velocities, so there only the poses are compared."""
        error = self.error
        of_anchor = [error[name][:, self.anchor] for name in ROBOT[:4]]
        of_bodies = [error[name] for name in ("anchored_pos", "anchored_rot", *ROBOT[2:4])]
        logged = np.stack([*of_anchor, *(it.mean(1) for it in of_bodies), *dof_errors], 1)
        if self.layout != "bodies":
            poses = [0, 1, 4, 5]
            expected = self.g1[f"{self.prefix}logged"][:, poses]
            assert distance("", logged[:, poses], expected) <= 3e-5 + allowance("pos", self.layout)
            return
        self.check("logged", logged, 3e-5)
        squared = np.stack([*np.square(of_anchor[:2]), *np.square(of_bodies).mean(2)], 1)
        np.testing.assert_allclose(squared, self.g1[f"{self.prefix}reward_error"], 1e-5, 1e-5)
        self.check("reward", np.exp(-squared / self.g1["reward_std"] ** 2), 3e-5)

    def check_dofs(self, key, targets, prefix):
        halves = np.split(self.g1[self.prefix + key], 2, axis=1)
        for name, expected in zip(("dof_pos", "dof_vel"), halves, strict=True):
            if self.layout or name == "dof_pos":
                found = targets[prefix + name].reshape(expected.shape)
                assert distance(name, found, expected) <= allowance(name, self.layout), key


@pytest.fixture
def g1_step(g1, side, layout, request):
    def g1_step(prefix, anchor, **options):
        step = G1Step(g1, side, layout, prefix, anchor, **options)
        request.addfinalizer(step.deck.close)
        return step

    return g1_step


@each_layout
@pytest.mark.filterwarnings("ignore:.*meshes")
def test_beyondmimics_step(g1, g1_step):
    step = g1_step("", "torso_link")
    error, after = step.error, step.after
    step.check_targets()
    step.check_errors([error["dof_pos"], error["dof_vel"]])
    failed = [error["height"][:, step.anchor] > 0.25, error["tilt"] > 0.8]
    failed.append((error["height"][:, step.limbs] > 0.25).any(1))
    np.testing.assert_array_equal(np.stack(failed, 1), g1["failed"])

    step.check_dofs("command", after, "")
    step.check("motion_anchor_pos_b", after["anchor_pos_b"], 1e-5)
    step.check("motion_anchor_ori_b", after["anchor_rot6d_b"], 5e-6)
    step.check("robot_body_pos_b", after["robot_pos_b"], 1e-5)
    step.check("robot_body_ori_b", after["robot_rot6d_b"], 5e-6)


@each_layout
@pytest.mark.filterwarnings("ignore:.*meshes")
def test_sonics_step(g1, g1_step):
    future = 0.1 * np.arange(10)
    step = g1_step("sonic_", "pelvis", heading="twist", future=future)
    error, after = step.error, step.after
    step.check_targets()
    # SONIC logs the mean of the dofs' absolute errors, which is a lab's own line.
    step.check_errors([np.abs(step.before[it] - step.robot[it]).mean(1) for it in ROBOT[4:]])
    most = np.where(g1["sonic_running_height"] < 0.5, 0.75, 0.15)
    failed = [
        error["height"][:, step.anchor] > most,
        error["body_rot"][:, step.anchor] ** 2 > 0.2,
        error["height"][:, step.limbs].max(1) > most,
        error["anchored_pos"][:, step.limbs[::2]].max(1) > 0.2,
    ]
    np.testing.assert_array_equal(np.stack(failed, 1), g1["sonic_failed"])

    step.check_dofs("command_multi_future", after, "future_")
    step.check("motion_anchor_ori_b_mf", after["future_anchor_rot6d_b"], 5e-6)
    level = step.targets(step.tracker, 1, anchor_rot=g1["sonic_heading"])
    step.check("motion_anchor_ori_heading_mf", level["future_anchor_rot6d_b"], 5e-6)

    legs = {"dofs": g1["dof_names"][g1["sonic_lower_dofs"]].tolist(), "future": future}
    legs |= {"targets": ["future_dof_pos", "future_dof_vel"], "errors": []}
    lower = step.targets(step.sampler.tracker("pelvis", **step.options | legs), 1)
    step.check_dofs("command_multi_future_lower_body", lower, "future_")


@each_layout
@pytest.mark.filterwarnings("ignore:.*meshes")
def test_sonics_points_follow_from_the_targets(g1, g1_step):
    """Each is fixed to the torso or a wrist, and seen from its own side's anchor."""
    step = g1_step("sonic_", "pelvis", heading="twist")
    links = "torso_link", "left_wrist_yaw_link", "right_wrist_yaw_link"
    torso, *wrists = map(g1["tracked_bodies"].tolist().index, links)

    def of_reference(targets, bodies, offsets):
        """The points in the world, and the points and rotations in the anchor's frame."""
        pos = targets["body_pos"].astype(float)
        rot = Rotation.from_quat(targets["body_rot"][:, bodies], scalar_first=True)
        back = Rotation.from_quat(targets["body_rot"][:, [step.anchor]], scalar_first=True).inv()
        points = pos[:, bodies] + rot.apply(offsets)
        seen = back.apply(points - pos[:, [step.anchor]])
        return points, seen, (back * rot).as_quat(scalar_first=True)

    offsets = [[0.18, -0.025, 0], [0.18, 0.025, 0], [0, 0, 0.35]]
    points, seen, turns = of_reference(step.after, [*wrists, torso], offsets)
    step.check("vr_points", points, 1e-5)
    step.check("vr_3point_local_target", seen, 1e-5)
    expected = g1["sonic_vr_3point_local_orn_target"].reshape(turns.shape)
    assert distance("quat", turns, expected) <= 5e-6 + allowance("pos", step.layout)

    offsets = [[0, 0, 0.5], [0, 0, 0], [0, 0, 0]]
    points, seen, _ = of_reference(step.before, [torso, *wrists], offsets)
    step.check("reward_points", points, 1e-5)
    robots = step.after["robot_pos_b"][:, [torso, *wrists]]
    x_axis, y_axis = step.after["robot_rot6d_b"][:, torso].reshape(-1, 3, 2).transpose(2, 0, 1)
    robots[:, 0] += 0.5 * np.cross(x_axis, y_axis)
    squared = np.square(seen - robots).sum(2).mean(1)
    step.check("points_error", squared, 1e-5)
    if step.layout == "bodies":
        step.check("points_reward", np.exp(-squared / 0.1**2), 3e-5)


@each_layout
def test_phcs_reward_and_reset(side, layout, tmp_path):
    smpl = dict(np.load(golden("tracking_smpl/golden.npz")))
    names, bodies = smpl["clip_names"].tolist(), smpl["body_names"].tolist()
    file = tmp_path / "clips.pkl"
    joblib.dump({it: dict(np.load(golden(f"phc_smpl/clips/{it}.npz"))) for it in names}, file)
    source = {"robot": golden("phc_smpl/smpl_humanoid.xml"), "device": side.device}
    source |= {"layout": layout, "profile": layout and motiondeck.Profile("phc-smpl")}
    keys = ["pos", "rot", "vel", "ang_vel"]
    robot = side.put_all({f"body_{key}": smpl[f"robot_{key}"] for key in keys})
    with motiondeck.open(file, budget="16MiB", **source) as deck, deck.pin() as pin:
        keys_by_id = [name.rpartition("/")[2] for name in deck.names]
        clips = np.array([keys_by_id.index(names[it]) for it in smpl["motion_ids"]])
        tracker = pin.tracker(bodies=bodies, origins=side.put(smpl["offset"]))
        pose = robot["body_pos"], robot["body_rot"]
        target = side.get(
            tracker.targets(side.put(smpl["motion_times"]), *pose, clips=side.put(clips))
        )
        error = side.get(tracker.errors(**robot))
        has_ended = smpl["motion_times"] >= np.float32(deck.durations[clips])

    has_begun = smpl["progress"] > 1
    of = {key: [bodies.index(it) for it in smpl[f"{key}_bodies"]] for key in ("reset", "eval")}
    for key, is_far in [
        ("phc", error["body_pos"][:, of["reset"]].max(1) > 0.25),
        ("phc_eval", error["body_pos"][:, of["eval"]].mean(1) > 0.5),
    ]:
        np.testing.assert_array_equal(has_begun & is_far, smpl[f"{key}_terminated"])
        np.testing.assert_array_equal(has_begun & is_far | has_ended, smpl[f"{key}_reset"])
    if layout is None:
        # Between two frames this layout blends joints, where PHC blends bodies.
        return
    for key, limit in [("pos", 1e-5), ("rot", 2e-3), ("vel", 1e-4)]:
        most = limit + allowance(key, layout)
        assert distance(key, target[f"body_{key}"], smpl[f"ref_{key}"]) <= most, key
    if layout == "bodies":
        squared = np.stack([np.square(error[f"body_{key}"]).mean(1) for key in keys], 1)
        # PHC's mean is over x, y and z too.
        squared /= [3, 1, 3, 3]
        assert (np.abs(squared - smpl["phc_reward_error"]).max(0) <= [1e-5, 5e-4, 1e-5, 1e-5]).all()
        terms = np.exp(-squared * [100, 10, 0.1, 0.1])
        assert distance("", terms, smpl["phc_reward_terms"]) <= 3e-3
        assert distance("", terms @ [0.5, 0.3, 0.1, 0.1], smpl["phc_reward"]) <= 1e-3
