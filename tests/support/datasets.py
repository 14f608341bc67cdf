"""Folders of clips, each with the arguments that serve it and its float64 reference."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import numpy as np
from scipy.spatial.transform import Rotation

from support.reference import Motion, Robot
from support.settings import REPO, real_data

DEMO_ROBOT = REPO / "assets/humanoid.xml"
DEMO_CLIPS = REPO / "assets/clips"
ODD_ROBOT = Path(__file__).with_name("odd_robot.xml")
JOINTED_ROBOT = ODD_ROBOT.with_name("jointed_robot.xml")


@dataclass
class Dataset:
    """`names`, `files` and `motions` are by clip id."""

    folder: Path
    options: list
    names: list
    files: list
    motions: list

    @property
    def arguments(self):
        return [self.folder, *self.options]

    @property
    def robot(self):
        return self.motions[0].robot

    def repeated(self, folder, copies):
        """A larger dataset made of copies of this one's files."""
        names = []
        for copy in range(copies):
            shutil.copytree(self.folder, folder / f"{copy:03}", copy_function=shutil.copyfile)
            (folder / f"{copy:03}").chmod(0o755)
            names += [f"{copy:03}/{name}" for name in self.names]
        files = [folder / (name + self.files[0].suffix) for name in names]
        return Dataset(folder, self.options, names, files, self.motions * copies)


def _dataset(folder, suffix, options, read):
    files = {str(path.relative_to(folder).with_suffix("")): path for path in folder.rglob(suffix)}
    names = sorted(files, key=str.encode)
    assert names, f"no {suffix} in {folder}"
    files = [files[name] for name in names]
    return Dataset(folder, options, names, files, [read(path) for path in files])


def csv_folder(folder, robot_file=DEMO_ROBOT, fps=30):
    robot = Robot(robot_file)
    options = ["--robot", robot_file, "--fps", fps]
    return _dataset(folder, "*.csv", options, lambda path: Motion.from_csv(path, robot, fps))


def phc_folder(folder, robot_file):
    robot = Robot(robot_file)
    options = ["--robot", robot_file]
    return _dataset(folder, "*.pkl", options, lambda path: Motion.from_phc(path, robot))


@cache
def demo():
    """What `serve` with no source serves."""
    return csv_folder(DEMO_CLIPS)


@cache
def g1_csv():
    robot = real_data("robots/g1_29dof/g1_29dof_rev_1_0.xml")
    return csv_folder(real_data("dataset_g1_29dof_csv"), robot)


@cache
def g1_asap():
    robot = real_data("robots/g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml")
    return phc_folder(real_data("dataset_g1_23dof_asap"), robot)


def wander(frames, dofs, seed, fps=30):
    """CSV rows of a smooth random motion, different for each seed.

    With as many dofs as the demo robot it keeps to that one's limits, or it would be refused.
    """
    random = np.random.default_rng(seed)
    time = np.arange(frames)[:, None] / fps

    def waves(count, amplitude, hertz):
        phase = 2 * np.pi * (time * random.uniform(0.2, 1, count) * hertz + random.random(count))
        return random.uniform(0.3, 1, count) * amplitude * np.sin(phase)

    root_pos = waves(3, np.array([4, 4, 0.1]), 0.1) + np.array([0, 0, 0.9])
    root_rot = Rotation.from_euler("ZYX", waves(3, np.array([6, 0.4, 0.4]), 0.2))
    dof_pos, limits = waves(dofs, 1, 1), _demo_limits()
    if dofs == len(limits):
        dof_pos = limits.mean(axis=1) + dof_pos * np.minimum(np.ptp(limits, axis=1) / 2, 1)
    return np.hstack([root_pos, root_rot.as_quat(), dof_pos])


@cache
def _demo_limits():
    return Robot(DEMO_ROBOT).model.jnt_range[1:]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, fmt="%.8f", delimiter=",")
    return path


def generated(folder, lengths, robot_file=DEMO_ROBOT, fps=30):
    """A dataset with one random clip of each length, in that order."""
    dofs = len(Robot(robot_file).dof_names)
    for clip, frames in enumerate(lengths):
        write_csv(folder / f"clip{clip:04}.csv", wander(frames, dofs, seed=clip, fps=fps))
    return csv_folder(folder, robot_file, fps)


def write_phc(path, motions, **dump_options):
    """A PHC robot file of `{key: motion}`."""

    def clip(motion):
        joints = motion.dof_pos[..., None] * motion.robot.model.jnt_axis[1:]
        pose = np.concatenate([motion.root_rot.as_rotvec()[:, None], joints], axis=1)
        return {
            "root_trans_offset": motion.root_pos.astype(np.float32),
            "pose_aa": pose.astype(np.float32),
            "dof": np.asfortranarray(motion.dof_pos, np.float32),
            "root_rot": motion.root_rot.as_quat(),
            "fps": motion.fps,
        }

    path.parent.mkdir(parents=True, exist_ok=True)
    joblib.dump({key: clip(motion) for key, motion in motions.items()}, path, **dump_options)
    return path
