"""What a sample means, in float64: SciPy blends the frames and MuJoCo does the kinematics."""

from dataclasses import dataclass, replace
from functools import cached_property
from xml.etree import ElementTree

import joblib
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

ROOT_FIELDS = ("root_pos", "root_rot", "root_vel", "root_ang_vel")
BODY_FIELDS = ("body_pos", "body_rot", "body_vel", "body_ang_vel")
DOF_FIELDS = ("dof_pos", "dof_vel")
DEFAULT_FIELDS = ROOT_FIELDS + BODY_FIELDS + DOF_FIELDS
ALL_FIELDS = (*DEFAULT_FIELDS, "local_rot")


class Robot:
    """An MJCF model with a free root, and hinges, slides or balls."""

    def __init__(self, path):
        self.model = mujoco.MjModel.from_xml_string(_without_meshes(path))
        self.body_names = [self.model.body(body).name for body in range(1, self.model.nbody)]
        self.dof_names, self.balls = [], []
        for joint in map(self.model.joint, range(1, self.model.njnt)):
            if joint.type[0] == mujoco.mjtJoint.mjJNT_BALL:
                self.balls.append(slice(len(self.dof_names), len(self.dof_names) + 3))
                self.dof_names += [f"{joint.name}_{axis}" for axis in "xyz"]
            else:
                self.dof_names.append(joint.name)
        self.parents = (self.model.body_parentid[1:] - 1).tolist()

    def joint_qpos(self, dof_pos):
        """MuJoCo keeps a quaternion where a sample has a ball's exponential map."""
        parts, done = [], 0
        for ball in self.balls:
            quat = Rotation.from_rotvec(dof_pos[:, ball]).as_quat(scalar_first=True)
            parts += [dof_pos[:, done : ball.start], quat]
            done = ball.stop
        return np.hstack([*parts, dof_pos[:, done:]])

    def bodies(self, qpos, qvel, vel_at):
        """World positions, xyzw rotations, linear and angular velocities, each [N,J,...]."""
        model, data = self.model, mujoco.MjData(self.model)
        point = {"link": mujoco.mjtObj.mjOBJ_XBODY, "com": mujoco.mjtObj.mjOBJ_BODY}[vel_at]
        shape = (len(qpos), len(self.body_names))
        pos, wxyz, twist = np.empty((*shape, 3)), np.empty((*shape, 4)), np.empty((*shape, 6))
        for row in range(len(qpos)):
            data.qpos, data.qvel = qpos[row], qvel[row]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            pos[row], wxyz[row] = data.xpos[1:], data.xquat[1:]
            for body, out in enumerate(twist[row], start=1):
                mujoco.mj_objectVelocity(model, data, point, body, out, 0)
        return pos, np.roll(wxyz, -1, axis=-1), twist[..., 3:], twist[..., :3]


def _without_meshes(path):
    """Meshes are often missing, and the bodies that use them here state their own inertia."""
    root = ElementTree.parse(path).getroot()
    for parent in root.iter():
        for child in list(parent):
            if child.tag == "mesh" or "mesh" in child.attrib:
                parent.remove(child)
    return ElementTree.tostring(root, encoding="unicode")


class Cursor:
    """[N] places in a clip, in frames, and the ways to blend at them."""

    def __init__(self, place, frames, loop=False):
        last = frames - 1
        self.laps = np.floor(place / last) if loop and last else np.zeros(len(place))
        place = np.clip(place - self.laps * last, 0, last)
        self.early = np.floor(place).astype(int)
        self.late = np.minimum(self.early + 1, last)
        self.share = place - self.early

    def lerp(self, values):
        share = self.share.reshape(-1, *[1] * (values.ndim - 1))
        return values[self.early] * (1 - share) + values[self.late] * share

    def slerp(self, rotations):
        step = (rotations[self.early].inv() * rotations[self.late]).as_rotvec()
        return rotations[self.early] * Rotation.from_rotvec(step * self.share[:, None])

    def dofs(self, dof_pos, balls):
        blended = self.lerp(dof_pos)
        for ball in balls:
            blended[:, ball] = self.slerp(Rotation.from_rotvec(dof_pos[:, ball])).as_rotvec()
        return blended


@dataclass
class Motion:
    """One clip as its file has it."""

    robot: Robot
    fps: float
    root_pos: np.ndarray
    root_rot: Rotation
    dof_pos: np.ndarray

    @classmethod
    def from_csv(cls, path, robot, fps):
        rows = np.loadtxt(path, delimiter=",", ndmin=2)
        return cls(robot, fps, rows[:, :3], Rotation.from_quat(rows[:, 3:7]), rows[:, 7:])

    @classmethod
    def from_phc(cls, path, robot):
        """The one clip of a PHC robot file. Trainers read `pose_aa`, so that rules."""
        (clip,) = joblib.load(path).values()
        pose = clip["pose_aa"].astype(np.float64)
        axes = robot.model.jnt_axis[1:]
        dof_pos = np.einsum("tdx,dx->td", pose[:, 1 : 1 + len(axes)], axes)
        root_pos = clip["root_trans_offset"].astype(np.float64)
        return cls(robot, float(clip["fps"]), root_pos, Rotation.from_rotvec(pose[:, 0]), dof_pos)

    @property
    def frames(self):
        return len(self.root_pos)

    @property
    def duration(self):
        return (self.frames - 1) / self.fps

    @cached_property
    def _frame_velocities(self):
        """Root linear, root angular and dof velocities by central differences."""
        frame = np.arange(self.frames)
        before, after = np.maximum(frame - 1, 0), np.minimum(frame + 1, self.frames - 1)
        span = np.maximum(after - before, 1)[:, None] / self.fps
        turn = (self.root_rot[after] * self.root_rot[before].inv()).as_rotvec()
        dof_steps = self.dof_pos[after] - self.dof_pos[before]
        for ball in self.robot.balls:
            rotation = Rotation.from_rotvec(self.dof_pos[:, ball])
            dof_steps[:, ball] = (rotation[before].inv() * rotation[after]).as_rotvec()
        return (self.root_pos[after] - self.root_pos[before]) / span, turn / span, dof_steps / span

    @cached_property
    def at_frames(self):
        """Every field at every frame."""
        return self.sample(frames=np.arange(self.frames))

    def sample(self, times=None, *, frames=None, yaw=None, offset=None, loop=False, vel_at="link"):
        """Every field at [N] times or frames, with xyzw rotations."""
        place = np.asarray(times, np.float64) * self.fps if frames is None else np.asarray(frames)
        at = Cursor(place, self.frames, loop)
        blend, laps, root_rot = at.lerp, at.laps, at.slerp(self.root_rot)
        travel = (self.root_pos[-1] - self.root_pos[0]) * [1, 1, 0]
        root_pos = blend(self.root_pos) + laps[:, None] * travel
        root_vel, root_ang_vel, dof_vel = map(blend, self._frame_velocities)
        dof_pos = at.dofs(self.dof_pos, self.robot.balls)

        # MuJoCo keeps a free joint's angular velocity in the body's frame, which yaw leaves alone.
        spin = root_rot.inv().apply(root_ang_vel)
        if yaw is not None:
            turn = Rotation.from_rotvec(np.outer(yaw, [0, 0, 1]))
            root_pos, root_vel = turn.apply(root_pos), turn.apply(root_vel)
            root_rot = turn * root_rot
        if offset is not None:
            root_pos = root_pos + offset

        qpos = np.hstack(
            [root_pos, root_rot.as_quat(scalar_first=True), self.robot.joint_qpos(dof_pos)]
        )
        qvel = np.hstack([root_vel, spin, dof_vel])
        bodies = self.robot.bodies(qpos, qvel, vel_at)
        return self._state(bodies, dof_pos, dof_vel)

    def sample_tables(self, times, *, yaw=None, offset=None, loop=False):
        """The same in the `bodies` layout: each body is differenced and blended by itself."""
        frames, at = self.at_frames, Cursor(np.asarray(times) * self.fps, self.frames, loop)
        turn = Rotation.from_rotvec(
            np.outer(np.zeros(len(times)) if yaw is None else yaw, [0, 0, 1])
        )
        bodies = []
        for body in range(len(self.robot.body_names)):
            pos, rot = frames["body_pos"][:, body], Rotation.from_quat(frames["body_rot"][:, body])
            vel, ang_vel, _ = replace(self, root_pos=pos, root_rot=rot)._frame_velocities
            travel = at.laps[:, None] * (self.root_pos[-1] - self.root_pos[0]) * [1, 1, 0]
            pos = turn.apply(at.lerp(pos) + travel) + (0 if offset is None else offset)
            rot = (turn * at.slerp(rot)).as_quat()
            bodies.append([pos, rot, turn.apply(at.lerp(vel)), turn.apply(at.lerp(ang_vel))])
        tables = [np.stack(table, axis=1) for table in zip(*bodies, strict=True)]
        dof_pos = at.dofs(self.dof_pos, self.robot.balls)
        return self._state(tables, dof_pos, at.lerp(frames["dof_vel"]))

    def _state(self, bodies, dof_pos, dof_vel):
        state = dict(zip(BODY_FIELDS, bodies, strict=True))
        state |= {root: values[:, 0] for root, values in zip(ROOT_FIELDS, bodies, strict=True)}
        local_rot = _local(state["body_rot"], self.robot.parents)
        return state | {"dof_pos": dof_pos, "dof_vel": dof_vel, "local_rot": local_rot}


def _local(body_rot, parents):
    local = body_rot.copy()
    for body, parent in enumerate(parents[1:], start=1):
        world_from_parent = Rotation.from_quat(body_rot[:, parent])
        local[:, body] = (world_from_parent.inv() * Rotation.from_quat(body_rot[:, body])).as_quat()
    return local


def sample(motions, clips, times=None, *, frames=None, yaw=None, offset=None, **options):
    """Every field for [B] clip ids and [B] or [B,K] times or frames."""
    key, when = ("times", np.asarray(times)) if frames is None else ("frames", np.asarray(frames))
    per_clip = when.size // len(clips)
    by_row = {"yaw": yaw, "offset": offset}
    by_row = {name: np.repeat(v, per_clip, axis=0) for name, v in by_row.items() if v is not None}
    by_row[key] = when.ravel()
    clips = np.repeat(clips, per_clip)
    state = {}
    for clip in np.unique(clips):
        rows = clips == clip
        part = motions[clip].sample(**{name: v[rows] for name, v in by_row.items()}, **options)
        for name, values in part.items():
            state.setdefault(name, np.empty((len(clips), *values.shape[1:])))[rows] = values
    return {name: v.reshape(*when.shape, *v.shape[1:]) for name, v in state.items()}
