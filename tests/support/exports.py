"""Runs `motiondeck export`, and reads what it wrote as each format's consumer does."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from support import humans
from support.process import run

EXTENSIONS = {
    "beyondmimic": "npz",
    "amp": "npz",
    "phc": "pkl",
    "gmr": "pkl",
    "mimickit": "pkl",
    "protomotions": "motion",
    "csv": "csv",
    "bvh": "bvh",
    "deck": "deck",
}


def export(arguments, kind, out, *options):
    """An export that must succeed. Returns its report, with stderr under `warnings`."""
    done = run("export", *arguments, "--format", kind, "--out", out, *options, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"warnings": done.stderr}


def export_one(arguments, kind, folder, *options):
    """Exports to one file in the folder, and returns its path."""
    out = folder / f"as_{kind}.{EXTENSIONS[kind]}"
    export(arguments, kind, out, *options)
    return out


def refusal(arguments, kind, out, *options):
    """An export that must fail. Returns its one line of error."""
    done = run("export", *arguments, "--format", kind, "--out", out, *options)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (error,) = [line for line in done.stderr.splitlines() if not line.startswith("warning: ")]
    return error


def files_below(folder):
    """Hidden ones and empty folders too."""
    paths = [path for path in folder.rglob("*") if not path.is_dir() or not any(path.iterdir())]
    return sorted(str(path.relative_to(folder)) for path in paths)


def angle_between(xyzw, other):
    """The largest, in radians."""
    one, other = (Rotation.from_quat(np.reshape(it, (-1, 4))) for it in (xyzw, other))
    return (one * other.inv()).magnitude().max()


def play_rotation_vectors(robot, root_pos, vectors):
    """PHC's kinematics, on [T,J,3] rotation vectors. Row 0 is the root's."""
    rest = Rotation.from_quat(robot.model.body_quat[1:], scalar_first=True)
    turns = [Rotation.from_rotvec(vectors[:, body]) for body in range(len(rest))]
    turns[1:] = [rest[body] * turns[body] for body in range(1, len(rest))]
    tree = humans.Tree(robot.body_names, robot.parents, list(robot.model.body_pos[1:]))
    return tree.pose(root_pos, turns)


def play_bvh(path):
    """A Y-up file in centimetres, played in metres with Z up."""
    return humans.bvh(path.read_text()).turned(humans.Y_TO_Z, 0.01)
