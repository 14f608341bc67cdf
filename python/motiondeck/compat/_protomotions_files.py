"""Which motions ProtoMotions' config names, and which robot they are for."""

from __future__ import annotations

import inspect
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from motiondeck import Deck, FormatError, Profile, QueryError, Skeleton, read_manifest
from motiondeck.compat._sources import is_own_manifest, open_deck, open_files, setting

# The variables that hold the robot where ProtoMotions makes a library: at first, and for a shard.
_ROBOTS = ("robot_config.kinematic_info", "agent.env.robot_config.kinematic_info")


def open_motions(
    path: str, deck: Deck | None, **options: Any
) -> tuple[Deck | None, list[int], list[str], list[float]]:
    """The deck, and each motion's clip, file and weight, in the order that ProtoMotions numbers.

    `path` is a YAML list, a folder of `.motion` files, one file of any number of clips, or empty.
    """
    options.update(profile=Profile("as-stored"), on_demand=True)
    if deck is None and not path:
        return None, [], [], []
    if deck is None and path.endswith(".yaml") and not is_own_manifest(path):
        listed = read_manifest(path)
        files = [os.path.join(os.path.dirname(path), entry["file"]) for entry in listed]
        return (*open_files(files, **options), files, [entry["weight"] for entry in listed])
    if deck is None and os.path.isdir(path):
        # Unsorted, since checkpoints hold weights in the original's order.
        files = [str(file) for file in Path(path).rglob("*.motion")]
        if not files:
            raise FormatError(f"{path} holds no .motion files; open other formats with `deck=`")
        return (*open_files(files, **options), files, [1.0] * len(files))
    opened = open_deck(path, deck=deck, strict=True, **options)
    clips = opened.source_order.tolist()
    files = [opened.names[clip] for clip in clips]
    if deck is None:
        # A package's clips are named after the package, and then after its `motion_files`.
        affixes = re.compile(f"^{re.escape(Path(path).stem)}/|#[0-9]+$")
        files = [path] if len(clips) == 1 else [affixes.sub("", name) for name in files]
    return opened, clips, files, opened.weights[clips].tolist()


def is_sharded(path: str) -> bool:
    return path.endswith(".pt") and "slurmrank" in path


def own_shard(config: Any, cycle: int) -> tuple[str, int]:
    """This rank's file and its number. ProtoMotions chooses, so that scenes stay paired with it."""
    pattern = os.fspath(setting(config, "motion_file", ""))
    group = torch.distributed
    if not is_sharded(pattern):
        raise QueryError("`motion_file` is not in shards; name a .pt file with `slurmrank` in it")
    if not (group.is_available() and group.is_initialized()):
        raise QueryError(f"{pattern} needs a rank; start torch.distributed, or name one shard")
    path, index = import_module("protomotions.components.motion_lib").select_motion_shard(
        pattern,
        rank=group.get_rank(),
        world_size=group.get_world_size(),
        cycle=cycle,
        shard_indices=setting(config, "motion_file_shard_indices", None),
    )
    return path, index


def callers_robot() -> Skeleton | None:
    """The robot of the nearest function on the call stack that has ProtoMotions' config of one.

    ProtoMotions passes its library no robot. Looking there lets the class be swapped in with no
    other edit.
    """
    frame = inspect.currentframe()
    while frame is not None:
        for path in _ROBOTS:
            kinematics = setting(frame.f_locals, path, None)
            if kinematics is not None:
                return _skeleton_of(kinematics)
        frame = frame.f_back
    return None


def _skeleton_of(kinematics: Any) -> Skeleton:
    """The skeleton of a `KinematicInfo`, in which three hinges on a body are a ball."""
    joints: list[Any] = [None] * len(kinematics.body_names)
    for body, axes in kinematics.hinge_axes_map.items():
        joints[body] = "ball" if len(axes) == 3 else axes[0]
    rotations = import_module("protomotions.utils.rotations")
    return Skeleton.from_arrays(
        kinematics.body_names,
        kinematics.parent_indices,
        kinematics.local_pos,
        rotations.matrix_to_quaternion(kinematics.local_rot_ref_mat, w_last=True),
        joints=joints,
    )
