"""Files and configs for PHC's kind of library, and its tables in float64 from MuJoCo and SciPy."""

from types import SimpleNamespace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from support.datasets import DEMO_ROBOT, wander
from support.humans import Tree
from support.reference import Motion, Robot

# In the config's form, whose rotations are wxyz. Neither parent is the model's last body.
EXTENDED = [
    {"joint_name": "racket", "parent_name": "left_hand", "pos": [0, 0, -0.3], "rot": [1, 0, 0, 0]},
    {"joint_name": "spur", "parent_name": "left_shin", "pos": [0.1, 0, 0], "rot": [0.8, 0, 0.6, 0]},
]
LIMITS = {"pos": 1e-5, "rot": 1e-3, "ang_vel": 1e-3, "vel": 1e-3}


def random_motions(lengths, fps=30, robot_file=DEMO_ROBOT):
    """A smooth random motion for each `{key: frames}`."""
    robot, motions = Robot(robot_file), {}
    for seed, (key, frames) in enumerate(lengths.items()):
        rows = wander(frames, len(robot.dof_names), seed, fps)
        motions[key] = Motion(
            robot, fps, rows[:, :3], Rotation.from_quat(rows[:, 3:7]), rows[:, 7:]
        )
    return motions


def phc_config(motion_file, robot_file=DEMO_ROBOT, extended=(), **changes):
    robot = {"asset": {"assetFileName": str(robot_file)}, "extend_config": list(extended)}
    config = {"motion_file": str(motion_file), "device": "cpu", "robot": robot, "step_dt": 1 / 50}
    return config | {"fix_height": 0, "min_length": -1, "im_eval": False} | changes


def asap_config(motion_file, robot_file=DEMO_ROBOT, extended=(), **changes):
    asset = {"assetRoot": str(robot_file.parent), "assetFileName": robot_file.name}
    config = {"motion_file": str(motion_file), "asset": asset, "extend_config": list(extended)}
    return config | {"step_dt": 1 / 50} | changes


def load(library, count, tree=None, **options):
    """PHC's `load_motions`, in order unless told otherwise. Slot i has limb weights of i."""
    limb_weights = torch.arange(count)[:, None].expand(count, 10).float()
    options = {"limb_weights": limb_weights, "random_sample": False} | options
    library.load_motions([tree] * count, options.pop("shapes", torch.zeros(count, 17)), **options)
    return library


def poselib_tree(tree):
    """What PHC's trainer passes for a `Tree`, or for an MJCF file."""
    tree = tree if isinstance(tree, Tree) else Tree.from_mjcf(tree)
    return SimpleNamespace(
        node_names=tree.names,
        parent_indices=torch.tensor(tree.parents, dtype=torch.int32),
        local_translation=torch.tensor(np.array(tree.offsets), dtype=torch.float32),
    )


def body_tables(pos, rot, fps):
    """From [T,J,3] positions and [T,J,4] rotations."""
    spin = np.zeros_like(pos)
    turns = (
        Rotation.from_quat(rot[1:].reshape(-1, 4))
        * Rotation.from_quat(rot[:-1].reshape(-1, 4)).inv()
    )
    spin[:-1] = turns.as_rotvec().reshape(spin[:-1].shape) * fps
    vel, ang_vel = (
        gaussian_filter1d(rates, 2, axis=0, mode="nearest")
        for rates in (np.gradient(pos, axis=0) * fps, spin)
    )
    bodies = {"pos": pos, "rot": rot, "vel": vel, "ang_vel": ang_vel}
    roots = {f"root_{name}": values[:, 0] for name, values in bodies.items()}
    return roots | {f"body_{name}": values for name, values in bodies.items()}


def robot_tables(motion, extended=()):
    """Every frame, by a sample's field names. The extended bodies come last."""
    pos, rot = motion.at_frames["body_pos"], motion.at_frames["body_rot"]
    for body in extended:
        parent = motion.robot.body_names.index(body["parent_name"])
        frame = Rotation.from_quat(rot[:, parent])
        own = frame * Rotation.from_quat(body["rot"], scalar_first=True)
        pos = np.hstack([pos, (pos[:, parent] + frame.apply(body["pos"]))[:, None]])
        rot = np.hstack([rot, own.as_quat()[:, None]])
    steps = np.diff(motion.dof_pos, axis=0) * motion.fps
    dofs = {"dof_pos": motion.dof_pos, "dof_vel": np.vstack([steps, steps[-2:-1]])}
    return body_tables(pos, rot, motion.fps) | dofs


def distance(name, found, expected):
    """The largest difference, with rotations compared up to sign."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape, name
    if "rot" in name or "quat" in name:
        found = found * np.sign((found * expected).sum(-1, keepdims=True))
    return np.abs(found - expected).max()


def allowance(name, layout):
    """How much further than in `bodies` a field may be, as docs/sampling.md promises."""
    if layout == "bodies" or name in ("motion_bodies", "motion_limb_weights"):
        return 0
    return 1e-2 if "ang_vel" in name or "dof_vel" in name else 5e-3 if "vel" in name else 2e-4


def assert_near(name, found, expected, layout="bodies"):
    """A `layout` of `None` is the classes' default."""
    kind = next(kind for kind in LIMITS if kind in name.replace("quat", "rot"))
    assert distance(name, found, expected) < LIMITS[kind] + allowance(name, layout), name
