"""Making copies of a deck's clips: moved and turned, resampled, or with noise."""

import numpy as np
from scipy.spatial.transform import Rotation

FIELDS = ["root_pos", "root_rot", "dof_pos"]


def poses(deck, clip):
    """The arguments of `deck.add` that follow the name."""
    (clip,) = deck.ids(clip)
    return {"fps": deck.fps[clip], **deck.read(int(clip), fields=FIELDS)}


def moved(motion, yaw=2.5, offset=(30, -7, 0.1)):
    turn = Rotation.from_euler("z", yaw)
    root_rot = (turn * Rotation.from_quat(motion["root_rot"])).as_quat()
    return motion | {"root_pos": turn.apply(motion["root_pos"]) + offset, "root_rot": root_rot}


def noisy(motion, radians=0.01):
    random = np.random.default_rng(0)
    frames = len(motion["root_pos"])
    wobble = Rotation.from_rotvec(random.normal(0, radians / 2, (frames, 3)))
    return motion | {
        "root_pos": motion["root_pos"] + random.normal(0, radians / 4, (frames, 3)),
        "root_rot": (wobble * Rotation.from_quat(motion["root_rot"])).as_quat(),
        "dof_pos": motion["dof_pos"] + random.normal(0, radians, motion["dof_pos"].shape),
    }


def resampled(deck, clip, fps, is_stretched=False):
    """Stretching is what a tool does that spreads `frames * ratio` frames from end to end."""
    (clip,) = deck.ids(clip)
    duration = deck.durations[clip]
    times = np.arange(0, duration, 1 / fps)
    if is_stretched:
        times = np.linspace(0, duration, int(deck.num_frames[clip] * fps / deck.fps[clip]))
    with deck.pin(clip) as pin:
        return {"fps": fps, **pin.sample(int(clip), times, fields=FIELDS)}


def cut(motion, frames):
    return motion | {field: motion[field][frames] for field in FIELDS}
