"""Clips whose poses say which clip and time they are: the root is at (label, seconds, 1)."""

import pickle
from functools import cache

import numpy as np

import motiondeck
from support.datasets import DEMO_ROBOT
from support.reference import Robot

FPS = 10


@cache
def _dofs():
    return len(Robot(DEMO_ROBOT).dof_names)


def name(label):
    return f"ramp{label:05}"


def poses(label, seconds):
    """`root_pos`, `root_rot` and `dof_pos`."""
    frames = round(seconds * FPS) + 1
    root_pos = np.column_stack([np.full(frames, label), np.arange(frames) / FPS, np.ones(frames)])
    arrays = root_pos, np.tile([0, 0, 0, 1], (frames, 1)), np.zeros((frames, _dofs()))
    return [array.astype(np.float32) for array in arrays]


def write(folder, durations):
    """A folder of GMR files, from durations by label, or a list of them whose labels are ids."""
    folder.mkdir(exist_ok=True)
    for label, seconds in (
        durations.items() if isinstance(durations, dict) else enumerate(durations)
    ):
        clip = dict(zip(("root_pos", "root_rot", "dof_pos"), poses(label, seconds), strict=True))
        (folder / f"{name(label)}.pkl").write_bytes(pickle.dumps({"fps": FPS, **clip}))
    return folder


def open_deck(folder, device="cpu", **options):
    store = folder.with_name(f"{folder.name}-store")
    options |= {"source_quat": "xyzw", "source_joint_order": "mjcf"}
    return motiondeck.open(folder, robot=DEMO_ROBOT, device=device, store=store, **options)


def assert_at(root_pos, labels, times):
    np.testing.assert_allclose(
        root_pos[..., 0], np.broadcast_to(labels, np.shape(times)), atol=1e-3
    )
    np.testing.assert_allclose(root_pos[..., 1], times, atol=1e-4)


def assert_playing(sampler, labels, times):
    assert_at(sampler.sample(times, fields="root_pos")["root_pos"], labels, times)


def draws(sampler, resets):
    """The clips and starts of so many resets of every environment, end to end."""
    clips, starts = zip(*(sampler.reset() for _ in range(resets)), strict=True)
    return np.concatenate(clips), np.concatenate(starts)


def held_bytes(deck):
    return deck.stats()["caches"][0]["held_bytes"]
