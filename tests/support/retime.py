"""What cropping and resampling should make of a reference motion."""

from dataclasses import replace

import numpy as np

from support.reference import Cursor, Motion


def resampled(motion: Motion, fps: float) -> Motion:
    times = np.arange(round(motion.duration * fps) + 1) / fps
    at = Cursor(times * motion.fps, motion.frames)
    dof_pos = at.dofs(motion.dof_pos, motion.robot.balls)
    return Motion(motion.robot, fps, at.lerp(motion.root_pos), at.slerp(motion.root_rot), dof_pos)


def cropped(motion: Motion, first: int, last: int) -> Motion:
    frames = slice(first, last + 1)
    names = ("root_pos", "root_rot", "dof_pos")
    return replace(motion, **{name: getattr(motion, name)[frames] for name in names})
