"""Planting faults in the rows of a CSV clip, and finding them."""

import json

import numpy as np

from support.process import run

FIRST_DOF = 7
KINDS = ["floating", "penetration", "skating", "teleport", "joint-jump", "joint-limit"]
KINDS += ["joint-speed", "held-limit", "jitter", "self-collision"]


def check(*arguments):
    """Each flagged clip's flags, by its name."""
    done = run("check", *arguments, "--json")
    assert done.stdout, done.stderr
    flagged = {clip["name"]: clip["flags"] for clip in json.loads(done.stdout)["flagged"]}
    assert done.returncode == bool(flagged), done.stderr
    return flagged


def only(kind):
    """The options that turn every other check off."""
    return [word for other in KINDS if other != kind for word in (f"--{other}", "off")]


def rows_of(dataset, name):
    return np.loadtxt(dataset.files[dataset.names.index(name)], delimiter=",")


def moved(rows, frames, x=0.0, z=0.0):
    """With the root shifted in a slice of frames."""
    rows = rows.copy()
    rows[frames, 0] += x
    rows[frames, 2] += z
    return rows


def eased(rows, first, last, z):
    """With the root raised by `z` from `first` to `last`, and too smoothly for a teleport."""
    share = np.interp(np.arange(len(rows)), [first - 4, first, last, last + 4], [0, 1, 1, 0])
    return moved(rows, slice(None), z=z * share)


def dragged(rows, first, last, speed, fps=30):
    """With the root pulled sideways from `first` to `last`, as the feet go on as they were."""
    rows = rows.copy()
    rows[:, 1] += speed / fps * (np.clip(np.arange(len(rows)), first, last) - first)
    return rows


def bent(rows, frames, dof, by):
    rows = rows.copy()
    rows[frames, FIRST_DOF + dof] += by
    return rows
