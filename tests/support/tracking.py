"""A tracker's targets and errors in float64 from SciPy, and made-up robots to give it."""

import numpy as np
from scipy.spatial.transform import Rotation

from support import reference

ROBOT = ("body_pos", "body_rot", "body_vel", "body_ang_vel", "dof_pos", "dof_vel")


def rotations(xyzw):
    return Rotation.from_quat(np.reshape(xyzw, (-1, 4)))


def matrices(xyzw):
    return rotations(xyzw).as_matrix().reshape(*xyzw.shape[:-1], 3, 3)


def disturbed(state, seed=0):
    """A robot near a state, with any heading, some tilt, and quaternions of either sign."""
    random = np.random.default_rng(seed)
    robot = {name: state[name] + random.normal(0, 0.2, state[name].shape) for name in ROBOT}
    envs, bodies, _ = state["body_rot"].shape
    yaw = np.repeat(random.uniform(-np.pi, np.pi, envs), bodies)
    turn = Rotation.from_rotvec(np.outer(yaw, [0, 0, 1]))
    turn = turn * Rotation.from_rotvec(random.normal(0, 0.3, (envs * bodies, 3)))
    quats = (turn * rotations(state["body_rot"])).as_quat().reshape(envs, bodies, 4)
    robot["body_rot"] = quats * random.choice([-1, 1], (envs, bodies, 1))
    return {name: np.float32(values) for name, values in robot.items()}


def targets(motions, clips, times, robot, *, anchor=0, future=(), origins=None, heading="yaw"):
    """Every target, for all bodies and xyzw rotations. `anchor` is an index."""
    now = reference.sample(motions, clips, times, offset=origins)
    found = {name: now[name] for name in ROBOT}
    pos, rot = now["body_pos"], matrices(now["body_rot"])
    robot_pos, robot_rot = robot["body_pos"][:, [anchor]], matrices(robot["body_rot"])[:, anchor]

    between = robot_rot @ rot[:, anchor].swapaxes(1, 2)
    _, _, z, w = Rotation.from_matrix(between).as_quat().T
    angle = {"yaw": np.arctan2(between[:, 1, 0], between[:, 0, 0]), "twist": 2 * np.arctan2(z, w)}
    turn = Rotation.from_rotvec(np.outer(angle[heading], [0, 0, 1])).as_matrix()
    base = np.concatenate([robot_pos[..., :2], pos[:, [anchor], 2:]], -1)
    found["anchored_pos"] = base + np.einsum("nab,njb->nja", turn, pos - pos[:, [anchor]])
    anchored = Rotation.from_matrix((turn[:, None] @ rot).reshape(-1, 3, 3))
    found["anchored_rot"] = anchored.as_quat().reshape(now["body_rot"].shape)

    def seen(state):
        own = robot_rot.swapaxes(1, 2)[:, None] @ matrices(state["body_rot"])
        offsets = np.einsum("nba,njb->nja", robot_rot, state["body_pos"] - robot_pos)
        return offsets, own[..., :2].reshape(*own.shape[:2], 6)

    found["robot_pos_b"], found["robot_rot6d_b"] = seen(robot)
    found["anchor_pos_b"], found["anchor_rot6d_b"] = (it[:, anchor] for it in seen(now))
    if len(future):
        later = reference.sample(motions, clips, np.add.outer(times, future), offset=origins)
        found["future_dof_pos"], found["future_dof_vel"] = later["dof_pos"], later["dof_vel"]
        anchors = {name: later[name][:, :, anchor] for name in ("body_pos", "body_rot")}
        found["future_anchor_pos_b"], found["future_anchor_rot6d_b"] = seen(anchors)
    return found


def errors(target, robot, anchor=0):
    """Every error, from the result of `targets`."""

    def norm(name, of):
        return np.linalg.norm(target[name] - robot[of], axis=-1)

    def angle(name):
        turn = rotations(target[name]).inv() * rotations(robot["body_rot"])
        return turn.magnitude().reshape(target[name].shape[:2])

    ours, theirs = (matrices(it["body_rot"])[:, anchor, 2, 2] for it in (target, robot))
    return {name: norm(name, name) for name in ROBOT} | {
        "body_rot": angle("body_rot"),
        "anchored_pos": norm("anchored_pos", "body_pos"),
        "anchored_rot": angle("anchored_rot"),
        "height": np.abs(target["body_pos"] - robot["body_pos"])[..., 2],
        "tilt": np.abs(ours - theirs),
    }


def assert_close(found, expected):
    """The same arrays, as float32, within what the 16 bits of the default layout allow."""
    assert set(found) == set(expected)
    for name, values in expected.items():
        got = np.asarray(found[name])
        assert (got.dtype, got.shape) == (np.float32, values.shape), name
        if name.endswith("_rot") and got.ndim == 3:
            got = got * np.sign((got * values).sum(-1, keepdims=True))
        limit = 1e-2 if "vel" in name else 3e-4
        np.testing.assert_allclose(got, values, rtol=0, atol=limit, err_msg=name)


class Step:
    """One made-up step of some environments on a `Dataset`, with its right answers."""

    def __init__(self, dataset, envs=19, seed=0, **options):
        random = np.random.default_rng(seed)
        self.clips = random.integers(len(dataset.motions), size=envs)
        self.times = random.uniform(0, 3, envs)
        state = reference.sample(
            dataset.motions, self.clips, self.times, offset=options.get("origins")
        )
        self.robot = disturbed(state, seed)
        self.pose = self.robot["body_pos"], self.robot["body_rot"]
        self.targets = targets(dataset.motions, self.clips, self.times, self.robot, **options)
        self.errors = errors(self.targets, self.robot, options.get("anchor", 0))


class Side:
    """Moves arrays to where a tracker reads them, and back: the host, or a stand-in's GPU."""

    def __init__(self, gpu=None):
        self.gpu = gpu
        self.device = gpu.name if gpu else "cpu"

    def put(self, values):
        return self.gpu.array(values) if self.gpu else np.asarray(values)

    def put_all(self, arrays):
        return {name: self.put(values) for name, values in arrays.items()}

    def get(self, state):
        return {name: (self.gpu.read if self.gpu else np.array)(it) for name, it in state.items()}
