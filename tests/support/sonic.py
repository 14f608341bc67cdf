"""Files for SONIC's library, and its tables in float64 from MuJoCo's model and SciPy."""

import joblib
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from support.phc import body_tables
from support.reference import Cursor

GETTERS = {"pos": "pos", "rot": "quat", "vel": "lin_vel", "ang_vel": "ang_vel"}
SMPL = {"smpl_pose": "pose_aa", "smpl_joints": "smpl_joints", "smpl_transl": "transl"}
SOMA = {name: name for name in ("soma_joints", "soma_root_quat", "soma_transl")}


def write_robot(path):
    """A model whose 29 hinges are numbered as the G1's are: legs, a waist and arms."""

    def limb(name, count, pos, rest=""):
        for index in reversed(range(count)):
            axis = " ".join(map(str, np.eye(3, dtype=int)[index % 3]))
            joint = f'<joint name="{name}_{index}" axis="{axis}"/><geom size="0.03"/>'
            rest = f'<body name="{name}_{index}" pos="{pos}">{joint}{rest}</body>'
        return rest

    arms = limb("left_arm", 7, "0.02 0.06 0") + limb("right_arm", 7, "0.02 -0.06 0")
    legs = limb("left_leg", 6, "0 0.02 -0.13") + limb("right_leg", 6, "0 -0.02 -0.13")
    bodies = f'<freejoint/><geom size="0.1"/>{legs}{limb("waist", 3, "0 0 0.1", arms)}'
    path.write_text(f'<mujoco><worldbody><body name="pelvis">{bodies}</body></worldbody></mujoco>')
    return path


def smpl_pair(frames, fps=50, seed=0):
    """It travels too far for its `transl` to take 16 bits."""
    random = np.random.default_rng(seed)
    return {
        "pose_aa": random.uniform(-3, 3, (frames, 72)).astype(np.float32),
        "smpl_joints": random.uniform(-1, 1, (frames, 24, 3)).astype(np.float32),
        "transl": random.uniform(-20, 20, (frames, 3)).astype(np.float32),
        "fps": fps,
    }


def soma_pair(frames, fps=50, seed=0, joints=26):
    random = np.random.default_rng(seed)
    quats = Rotation.from_rotvec(random.uniform(-1, 1, (frames, 3))).as_quat(scalar_first=True)
    return {
        "soma_joints": random.uniform(-1, 1, (frames, joints, 3)).astype(np.float32),
        "soma_root_quat": quats.astype(np.float32),
        "soma_transl": random.uniform(-5, 5, (frames, 3)).astype(np.float32),
        "fps": fps,
        "joint_names": [f"joint_{joint}" for joint in range(joints)],
    }


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    joblib.dump(data, path, compress=3)
    return path


def cursor_at_50(frames, fps):
    """Where SONIC's frames lie among a file's."""
    if fps == 50:
        return Cursor(np.arange(frames), frames)
    return Cursor(np.arange(0, (frames - 1) / fps, 1 / 50) * fps, frames)


def pair_tables(pair, keys):
    """What the getters give for a pair that is all at its own rate."""
    cursor = cursor_at_50(len(next(iter(pair.values()))), pair["fps"])
    tables = {name: cursor.lerp(pair[key].astype(float)) for name, key in keys.items()}
    if keys is SMPL:
        tables["smpl_pose"][:, -6:] = 0
    else:
        tables["soma_root_quat"] /= np.linalg.norm(tables["soma_root_quat"], axis=1, keepdims=True)
    return tables


def largest_positive(quats):
    return quats * np.sign(np.take_along_axis(quats, np.abs(quats).argmax(-1)[..., None], -1))


def tables_of(robot, clip):
    """Every frame at 50 fps of a file's clip, in the model's order and with SONIC's signs."""
    pose_aa = clip["pose_aa"].astype(float)
    cursor = cursor_at_50(len(pose_aa), clip["fps"])
    turns = [cursor.slerp(Rotation.from_rotvec(rows)) for rows in pose_aa.swapaxes(0, 1)]
    pos = [cursor.lerp(clip["root_trans_offset"].astype(float))]
    rot = [turns[0]]
    for body, parent in list(enumerate(robot.parents))[1:]:
        rest = robot.model.body(body + 1)
        pos.append(pos[parent] + rot[parent].apply(rest.pos))
        rot.append(rot[parent] * Rotation.from_quat(rest.quat, scalar_first=True) * turns[body])
    quats = largest_positive(np.stack([it.as_quat() for it in rot], axis=1))
    dof_pos = np.stack([it.as_rotvec().sum(axis=1) for it in turns[1:]], axis=1)
    steps = np.diff(dof_pos, axis=0) * 50
    dofs = {"dof_pos": dof_pos, "dof_vel": np.vstack([steps, steps[-2:-1]])}
    return body_tables(np.stack(pos, axis=1), quats, 50) | dofs


def every_frame(library, slot):
    """The arguments of a getter for all of a slot's frames."""
    steps = torch.arange(int(library.get_time_step_total([slot])))
    return torch.full_like(steps, slot), steps


def assert_within(limit, name, found, expected):
    """Quaternions must agree in sign too."""
    assert found.dtype == torch.float32 and found.shape == expected.shape, name
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=name)


def assert_pair(library, slot, tables):
    for name, expected in tables.items():
        found = getattr(library, f"get_{name}")(*every_frame(library, slot))
        assert_within(2e-4, name, found, expected)
