"""MimicKit's `MotionLib`, from `mimickit/anim/motion_lib.py`."""

from __future__ import annotations

import os
from typing import Any

import torch

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck._errors import FormatError, QueryError
from motiondeck.compat._character import JointRotations, as_mjcf
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._files import PathLike, open_files, read_list
from motiondeck.compat._fixed import FixedLibrary
from motiondeck.compat._slots import by_slot

__all__ = ["MotionLib"]

_WRAP = 1
_ORIGINAL = ("root_rot", "root_vel", "root_ang_vel", "joint_rot", "dof_vel")
_FIELDS = {
    "bodies": ("root_pos", *(f"mimickit_{table}" for table in _ORIGINAL)),
    "joints": ("root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel"),
}


class MotionLib(FixedLibrary):
    """A file's clip or a YAML list's, numbered in its order. Quaternions are xyzw.

    Under `torch.distributed`, each rank takes its own slice of the list.

    Args:
        motion_file: A clip, or a `.yaml` list whose paths start at the working directory.
        kin_char_model: The character, which also tells us the robot.
        device: Where results are.
        budget: The cache's hard limit.
        deck: An open or connected deck, whose clips and weights take the place of `motion_file`.
        layout: `"bodies"` keeps the original's float32 tables, and `"joints"` 16-bit angles.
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
        layout: str = "bodies",
        robot: PathLike | None = None,
    ) -> None:
        if layout not in _FIELDS:
            raise QueryError(f"`layout` is {layout!r}; give 'bodies' or 'joints'")
        # The original holds no bodies, so its tables ride along with the small layout.
        profile = Profile("mimickit") if layout == "bodies" else None
        options = {"profile": profile, "layout": "joints", "device": device, "budget": budget}
        if deck is not None:
            deck = shared_deck(None, deck=deck, **options)
            clips = _own_share(deck.source_order.tolist())
            files, weights = [deck.names[clip] for clip in clips], deck.weights[clips].tolist()
        elif motion_file is None:
            raise QueryError("`motion_file` is None; give a file, or `deck=`")
        else:
            path = os.fspath(motion_file)
            listed = _own_share(read_list(path) if path.endswith(".yaml") else [(path, 1.0)])
            files, weights = [file for file, _ in listed], [weight for _, weight in listed]
            key = (os.getcwd(), path, _rank_and_count())
            deck, clips = open_files(files, key, robot=robot or as_mjcf(kin_char_model), **options)
        _check_fit(deck, clips, kin_char_model)
        if not any(weights):
            raise FormatError(f"the weights of {files[0]} and the rest are all 0; raise one")
        super().__init__(deck, clips, device)

        self._device, self._kin_char_model, self._fields = device, kin_char_model, _FIELDS[layout]
        self._joint_rotations = JointRotations(kin_char_model, self._on)
        self._motion_files: list[str] = files
        self._motion_ids = torch.arange(len(clips), device=self._on)
        self._motion_weights = self._tensor(weights)
        self._motion_weights /= self._motion_weights.sum()
        self._motion_fps = self._tensor(deck.fps[clips])
        self._motion_num_frames = self._frame_counts
        self._motion_loop_modes = self._tensor(deck.loops[clips], torch.int32)
        self._motion_lengths = self._motion_fps.reciprocal() * (self._motion_num_frames - 1)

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
        spans = self.get_motion_length(motion_ids)
        if truncate_time is not None:
            if not truncate_time >= 0:
                raise QueryError(f"`truncate_time` is {truncate_time}; give 0 or more seconds")
            spans = (spans - truncate_time).clamp(min=0)
        return torch.rand(spans.shape, device=self._on) * spans

    def joint_rot_to_dof(self, joint_rot: torch.Tensor) -> torch.Tensor:
        """The character's dofs for these rotations."""
        dof_pos: torch.Tensor = self._kin_char_model.rot_to_dof(joint_rot)
        return dof_pos

    def get_num_motions(self) -> int:
        """How many this rank has."""
        return len(self._motion_files)

    def get_total_length(self) -> float:
        """Their seconds, together."""
        return float(self._motion_lengths.sum())

    def get_motion_file(self, motion_id: int) -> str:
        """As the list gives it. With `deck`, the clip's name."""
        return self._motion_files[int(by_slot(self._motion_ids, motion_id))]

    def get_motion_length(self, motion_ids: Any) -> torch.Tensor:
        """In seconds."""
        return by_slot(self._motion_lengths, motion_ids)

    def get_motion_loop_mode(self, motion_ids: Any) -> torch.Tensor:
        """0 to clamp, or 1 to wrap."""
        return by_slot(self._motion_loop_modes, motion_ids)

    def get_motion_lengths(self) -> torch.Tensor:
        """In seconds, by motion id."""
        return self._motion_lengths

    def get_motion_weights(self) -> torch.Tensor:
        """By motion id. They sum to 1, and `sample_motions` follows changes made in place."""
        return self._motion_weights


def _rank_and_count() -> tuple[int, int]:
    group = torch.distributed
    is_one_of_several = group.is_available() and group.is_initialized()
    return (group.get_rank(), group.get_world_size()) if is_one_of_several else (0, 1)


def _own_share(motions: list[Any]) -> list[Any]:
    """With fewer motions than ranks, every rank has them all."""
    rank, ranks = _rank_and_count()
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
