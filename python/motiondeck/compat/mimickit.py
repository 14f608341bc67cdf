"""MimicKit's `MotionLib`, from `mimickit/anim/motion_lib.py`."""

from __future__ import annotations

import math
import os
from functools import partial
from typing import Any

import numpy as np
import torch

from motiondeck import Deck, FormatError, Profile, QueryError, Skeleton, read_manifest
from motiondeck.compat._fixed import FixedLibrary
from motiondeck.compat._slots import by_slot, random_times
from motiondeck.compat._sources import PathLike, is_own_manifest, layout_of, open_deck, open_files

__all__ = ["MotionLib", "extract_pose_data"]

_WRAP = 1
_FIELDS = ("root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel")
_TABLES = ("root_rot", "root_vel", "root_ang_vel", "joint_rot", "dof_vel")
# By profile: the fields and channels that `calc_motion_frame` reads.
_READS = {
    None: _FIELDS,
    "mimickit": ("root_pos", *(f"mimickit_{table}" for table in _TABLES)),
    "mimickit-velocities": tuple(f"mimickit_{it}" if "vel" in it else it for it in _FIELDS),
}
# In rad/s: the most that `dof_vel` may differ from the original's in the compact layout.
_DOF_VEL_LIMIT = 1e-2
# In radians: the error of even the finest steps, since the original counts the smallest as none.
_LEAST_ERROR = 4e-5


class MotionLib(FixedLibrary):
    """A file's clip or a YAML list's, numbered in its order. Quaternions are xyzw.

    Under `torch.distributed`, each rank takes its own slice of the list. If the clips do not
    all fit in the budget, they are loaded as they are read.

    Args:
        motion_file: A clip, or a `.yaml` list whose paths start at the working directory.
        kin_char_model: The character, which also tells us the robot.
        device: Where results are.
        budget: The cache's hard limit.
        deck: An open or connected deck, whose clips and weights take the place of `motion_file`.
        layout: `"bodies"` keeps the original's float32 tables, and `"joints"` 16-bit angles.
            `"compact"` adds velocities to those only if their differences would be too coarse.
        robot: The character's file, if the viewer should show its shapes.
    """

    def __init__(
        self,
        motion_file: PathLike | None,
        kin_char_model: Any,
        device: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
        robot: PathLike | None = None,
    ) -> None:
        layout = layout_of(layout)
        # The original holds no bodies, so any tables are stored as channels of the small layout.
        profile = "mimickit" if layout == "bodies" else None
        options = {"layout": "joints", "device": device, "budget": budget, "on_demand": True}
        open_as = partial(_open_motions, motion_file, deck, robot, kin_char_model, options)
        deck, clips, files, weights = open_as(profile)
        if layout == "compact" and any(_is_too_coarse(deck, clip) for clip in set(clips)):
            profile = "mimickit-velocities"
            deck, clips, files, weights = open_as(profile)
        if not any(weights):
            raise FormatError(f"the weights of {files[0]} and the rest are all 0; raise one")
        super().__init__(deck, clips, device)

        self._device = device
        self._kin_char_model = kin_char_model
        self._fields = _READS[profile]
        self._joint_rotations = _JointRotations(kin_char_model, self._on)
        self._motion_files: list[str] = files
        self._motion_ids = torch.arange(len(clips), device=self._on)
        self._motion_weights = self._tensor(weights)
        self._motion_weights /= self._motion_weights.sum()
        self._motion_fps = self._tensor(deck.fps[clips])
        self._motion_num_frames = self._frame_counts
        self._motion_loop_modes = self._tensor(deck.loops[clips], torch.int32)
        self._motion_lengths = self._motion_fps.reciprocal() * (self._motion_num_frames - 1)
        self._turn_rates = 2 * math.pi * self._motion_fps.unsqueeze(-1)

    def calc_motion_frame(self, motion_ids: Any, motion_times: Any) -> tuple[torch.Tensor, ...]:
        """The state at these times. A looping clip wraps and travels, and the others clamp.

        Returns:
            `root_pos`, `root_rot`, `root_vel`, `root_ang_vel`, `joint_rot` [..., J - 1, 4] and
            `dof_vel`. The velocities are the earlier frame's.
        """
        state = self._sample(
            motion_ids, motion_times, fields=self._fields, loop="clip", blending="mimickit"
        )
        if "dof_pos" in state:
            state["dof_pos"] = self._joint_rotations(state["dof_pos"])
        if "dof_vel" in state:
            # A stored angle may jump by a whole turn, which is no motion.
            turn = by_slot(self._turn_rates, motion_ids)
            state["dof_vel"] -= turn * (state["dof_vel"] / turn).round_()
        return tuple(state[field] for field in self._fields)

    def calc_motion_phase(self, motion_ids: Any, times: torch.Tensor) -> torch.Tensor:
        """How far through its clip, or through its lap, each time is: 0 to 1."""
        lengths = self.get_motion_length(motion_ids)
        laps = (times / lengths).masked_fill(lengths == 0, 0)
        wraps = self.get_motion_loop_mode(motion_ids) == _WRAP
        return torch.where(wraps, laps - laps.floor(), laps.clamp(0, 1))

    def sample_motions(self, n: int) -> torch.Tensor:
        """`n` motion ids, drawn by weight."""
        if n == 0:
            return self._motion_ids[:0]
        return torch.multinomial(self._motion_weights, n, replacement=True)

    def sample_time(self, motion_ids: Any, truncate_time: float | None = None) -> torch.Tensor:
        """A uniform time in each motion, short of its last `truncate_time` seconds."""
        return random_times(self.get_motion_length(motion_ids), truncate_time)

    def joint_rot_to_dof(self, joint_rot: torch.Tensor) -> torch.Tensor:
        """The character's dofs for these rotations."""
        dof_pos: torch.Tensor = self._kin_char_model.rot_to_dof(joint_rot)
        return dof_pos

    def get_num_motions(self) -> int:
        """How many motions this rank has."""
        return len(self._motion_files)

    def get_total_length(self) -> float:
        """The seconds in all motions together."""
        return float(self._motion_lengths.sum())

    def get_motion_file(self, motion_id: int) -> str:
        """A motion's file as the list gives it, or with `deck` its clip's name."""
        return self._motion_files[int(by_slot(self._motion_ids, motion_id))]

    def get_motion_length(self, motion_ids: Any) -> torch.Tensor:
        """The seconds in these motions."""
        return by_slot(self._motion_lengths, motion_ids)

    def get_motion_loop_mode(self, motion_ids: Any) -> torch.Tensor:
        """For each of these motions, 0 if it clamps and 1 if it wraps."""
        return by_slot(self._motion_loop_modes, motion_ids)

    def get_motion_lengths(self) -> torch.Tensor:
        """The seconds in each motion."""
        return self._motion_lengths

    def get_motion_weights(self) -> torch.Tensor:
        """The weights, which sum to 1. `sample_motions` follows changes made in place."""
        return self._motion_weights

    def get_motion_frame_size(self) -> int:
        """The values in a file's frame: the root's position and rotation vector, and the dofs."""
        return 6 + int(self._kin_char_model.get_dof_size())

    def get_num_joints(self) -> int:
        """How many bodies the character has, with its root."""
        return int(self._kin_char_model.get_num_joints())

    def _extract_frame_data(self, frame: Any) -> tuple[torch.Tensor, ...]:
        """`root_pos`, `root_rot` and `joint_rot` of a file's frames, for MimicKit's own tools."""
        frames = torch.as_tensor(frame, dtype=torch.float32, device=self._on)
        root_pos, root_rot, dof_pos = extract_pose_data(frames)
        return root_pos.clone(), _rotations(root_rot), self._joint_rotations(dof_pos)


def extract_pose_data(frame: Any) -> tuple[Any, Any, Any]:
    """Views of the root's position, its rotation vector and the dofs in a file's frames."""
    return frame[..., :3], frame[..., 3:6], frame[..., 6:]


class _JointRotations:
    """Turns dofs into a rotation for each body after the root, in a few calls for all joints."""

    def __init__(self, character: Any, device: torch.device) -> None:
        dofs = []
        axes = []
        for body in range(1, character.get_num_joints()):
            first = character.get_joint_dof_idx(body)
            count = character.get_joint_dof_dim(body)
            if count == 3:
                dofs.append([first, first + 1, first + 2])
                axes.append([1.0] * 3)
            else:
                axis = character.get_joint(body).axis if count else torch.zeros(3)
                dofs.append([first if count else 0] * 3)
                axes.append(torch.nn.functional.normalize(axis, dim=0).tolist())
        self._dofs = torch.tensor(dofs, device=device)
        self._axes = torch.tensor(axes, dtype=torch.float32, device=device)

    def __call__(self, dof_pos: torch.Tensor) -> torch.Tensor:
        return _rotations(dof_pos[..., self._dofs] * self._axes)


def _rotations(vectors: torch.Tensor) -> torch.Tensor:
    """The quaternions of rotation vectors. As in the original, w is not negative."""
    half = 0.5 * vectors
    angle = torch.linalg.norm(half, dim=-1, keepdim=True)
    w = angle.cos()
    return torch.cat([half * torch.sinc(angle / math.pi), w], dim=-1).mul_(w.sign())


def _open_motions(
    motion_file: PathLike | None,
    deck: Deck | None,
    robot: PathLike | None,
    character: Any,
    options: dict[str, Any],
    profile: str | None,
) -> tuple[Deck, list[int], list[str], list[float]]:
    """The deck, and the clip, file and weight of each of this rank's motions."""
    options = {**options, "profile": profile and Profile(profile)}
    if deck is not None:
        return _own_clips(open_deck(None, deck=deck, **options), character)
    if motion_file is None:
        raise QueryError("`motion_file` is None; give a file, or `deck=`")
    path = os.fspath(motion_file)
    options["robot"] = robot or _skeleton_of(character)
    if is_own_manifest(path):
        return _own_clips(open_deck(path, strict=True, **options), character)
    is_list = path.endswith(".yaml")
    listed = _own_share(read_manifest(path) if is_list else [{"file": path, "weight": 1}])
    files = [entry["file"] for entry in listed]
    weights = [entry["weight"] for entry in listed]
    deck, clips = open_files(files, **options)
    _check_fit(deck, clips, character)
    return deck, clips, files, weights


def _own_clips(deck: Deck, character: Any) -> tuple[Deck, list[int], list[str], list[float]]:
    """The same for a deck's clips, whose names stand for files."""
    clips = _own_share(deck.source_order.tolist())
    _check_fit(deck, clips, character)
    return deck, clips, [deck.names[clip] for clip in clips], deck.weights[clips].tolist()


def _is_too_coarse(deck: Deck, clip: int) -> bool:
    """Whether differences of a clip's 16-bit angles might miss the original's `dof_vel`."""
    spans = np.ptp(deck.read(clip, fields="dof_pos")["dof_pos"], axis=0)
    is_ball = np.array(deck.skeleton(clip).dof_kinds) == "ball"
    of_balls = np.linalg.norm(spans[is_ball].reshape(-1, 3), axis=1)
    step = max(spans.max(initial=0), of_balls.max(initial=0)) / 65535
    return bool(max(step, _LEAST_ERROR) * deck.fps[clip] > _DOF_VEL_LIMIT)


def _skeleton_of(character: Any) -> Skeleton:
    """The skeleton of a `KinCharModel`, which has a robot's bodies and joints but not its file."""
    names = list(character.get_body_names())
    joints: list[Any] = [None] * len(names)
    joint_names = list(names)
    for body in range(1, len(names)):
        dofs = character.get_joint_dof_dim(body)
        if dofs:
            joint = character.get_joint(body)
            joints[body] = "ball" if dofs == 3 else joint.axis
            joint_names[body] = joint.name or names[body]
    return Skeleton.from_arrays(
        names,
        [int(character.get_parent_id(body)) for body in range(len(names))],
        character._local_translation,
        character._local_rotation,
        joints=joints,
        joint_names=joint_names,
        name="character",
    )


def _own_share(motions: list[Any]) -> list[Any]:
    """This rank's slice of the motions. With fewer motions than ranks, every rank has them all."""
    group = torch.distributed
    if not (group.is_available() and group.is_initialized()):
        return motions
    rank = group.get_rank()
    ranks = group.get_world_size()
    if len(motions) < ranks:
        return motions
    first, end = (round(boundary * len(motions) / ranks) for boundary in (rank, rank + 1))
    return motions[first:end]


def _check_fit(deck: Deck, clips: list[int], character: Any) -> None:
    names = list(character.get_body_names())
    counts = [character.get_joint_dof_dim(body) for body in range(1, len(names))]
    dof_kinds = ["ball" if count == 3 else "hinge" for count in counts for _ in range(count)]
    for clip in clips:
        skeleton = deck.skeleton(clip)
        if skeleton.body_names != names or skeleton.dof_kinds != dof_kinds:
            raise QueryError(
                f"clip `{deck.names[clip]}` is for {skeleton!r}, whose bodies or joints are not "
                "those of `kin_char_model`; give the character's own file as the robot"
            )
