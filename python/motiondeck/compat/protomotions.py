"""ProtoMotions' `MotionLib`, from `protomotions/components/motion_lib.py`."""

from __future__ import annotations

import math
import os
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck.compat._config import setting, unsupported
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._files import PathLike
from motiondeck.compat._fixed import broadcast
from motiondeck.compat._proto_files import is_sharded, open_motions, own_shard, whole_deck
from motiondeck.compat._proto_frames import LOCAL_ROT, TABLES, ProtoFrames
from motiondeck.compat._proto_state import state_maker
from motiondeck.compat._slots import State, by_slot

__all__ = ["MotionLib"]

_FIELDS = ["body_pos", "body_rot", "body_vel", "body_ang_vel", "dof_pos", "dof_vel"]
_BY_MOTION = ("length_starts", "motion_lengths", "motion_dt", "motion_num_frames", "motion_weights")


class MotionLib(ProtoFrames):
    """The clips of a `.pt` package, a YAML list, a folder or a `.motion`. Quaternions are xyzw.

    The whole tables (`gts`, `grs`, `gvs`, `gavs`, `dps`, `dvs`, `contacts`, `lrs`, `goal_states`)
    are copies outside the budget, each made when it is first asked for.

    Args:
        config: ProtoMotions' `MotionLibConfig`. With no `motion_file`, the library is empty.
        device: Where results are.
        shard_cycle: How often shards have rotated, if `motion_file` has `slurmrank` in it.
        budget: The cache's hard limit.
        deck: An open or connected deck, whose clips and weights take the place of `motion_file`.
        layout: `"bodies"` gives the files' own numbers, and `"joints"` the robot's kinematics.
        robot: Its MJCF, which `"joints"` needs unless `deck` has one.
    """

    def __init__(
        self,
        config: Any,
        device: Any = "cpu",
        shard_cycle: int = 0,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str = "bodies",
        robot: PathLike | None = None,
    ) -> None:
        path, shard = os.fspath(setting(config, "motion_file", "")), None
        if path and not path.endswith(".pt") and setting(config, "max_seconds", None) is not None:
            raise unsupported("`max_seconds`", "package the motions with it, and load the .pt file")
        options = {
            "profile": Profile("as-stored"),
            "layout": layout,
            "device": device,
            "budget": budget,
        }
        if deck is not None:
            if is_sharded(path):
                raise unsupported("`slurmrank` shards with `deck=`", "leave one of the two out")
            deck, clips, files, weights = whole_deck(shared_deck(None, deck=deck, **options))
        else:
            if is_sharded(path):
                path, shard = own_shard(config, shard_cycle)
            deck, clips, files, weights = open_motions(path, robot=robot, **options)
        super().__init__(deck, clips, device)

        self.config, self.device = config, device
        self.motion_file, self.motion_files = path or None, tuple(files)
        self.motion_file_shard_cycle, self.motion_file_shard_index = shard_cycle, shard
        self.different_motion_files_across_ranks = shard is not None
        self.get_motion_state_use_blend = setting(config, "get_motion_state_use_blend", True)
        dt, counts = (1 / deck.fps[clips], deck.num_frames[clips]) if deck else np.zeros((2, 0))
        self.motion_weights = self._tensor(weights)
        self.motion_dt, self.motion_lengths = self._tensor(dt), self._tensor(dt * (counts - 1))
        self.motion_num_frames = self._frame_counts
        self.length_starts = self._frame_counts.cumsum(0) - self._frame_counts
        self._new_state = state_maker()

    @classmethod
    def empty(cls, device: Any = "cpu") -> MotionLib:
        """A library of no motions."""
        return cls(SimpleNamespace(motion_file=None), device)

    def get_motion_state(
        self, motion_ids: Any, motion_times: Any, joint_3d_format: str = "exp_map"
    ) -> Any:
        """A `RobotState` at these times, which clamp. It is ProtoMotions' own, if installed.

        A contact is set if either frame has it. Once smoothed, it is the mean of the two frames'.
        """
        if joint_3d_format != "exp_map":
            raise unsupported(f"`joint_3d_format={joint_3d_format!r}`", "use 'exp_map'")
        fields = _FIELDS + [LOCAL_ROT] * (LOCAL_ROT in self._channels)
        state = self._read(motion_ids, motion_times, fields + ["contacts"] * self._gives_flags)
        has_means = "contacts" in self._channels and not self._gives_flags
        if has_means or LOCAL_ROT in state:
            early, late = self._frames_around(motion_ids, motion_times)
        if has_means:
            pair = self._mean_contacts(motion_ids, torch.stack([early, late]))
            state["contacts"] = pair.mean(0)
        if LOCAL_ROT in state:
            state["dof_pos"] = _exp_maps(state[LOCAL_ROT][..., 1:, :], state["dof_pos"].shape)
            # The original blends these for `dof_pos` alone.
            state.update(self._read(motion_ids, early, [LOCAL_ROT], in_frames=True))
        return self._as_robot_state(state)

    def get_motion_state_exact_frame(self, motion_ids: Any, frame_indices: Any) -> Any:
        """A `RobotState` at these frames. One outside its motion is an `IndexError`."""
        frames = torch.as_tensor(frame_indices, device=self._on)
        counts, frames = broadcast(self.get_motion_num_frames(motion_ids), frames)
        outside = (frames < 0) | (frames >= counts)
        if outside.any():
            frame, count = int(frames[outside][0]), int(counts[outside][0])
            raise IndexError(f"frame {frame} is out of range for its motion of {count} frames")
        fields = _FIELDS + [name for name in (LOCAL_ROT, "contacts") if name in self._channels]
        state = self._read(motion_ids, frames, fields, in_frames=True)
        if self._smoothing:
            state["contacts"] = self._mean_contacts(motion_ids, frames)
        return self._as_robot_state(state)

    def get_motion_positions(self, motion_ids: Any, motion_times: Any) -> torch.Tensor:
        """Only the bodies' positions, [B, J, 3]."""
        return self._read(motion_ids, motion_times, ["body_pos"])["body_pos"]

    def num_motions(self) -> int:
        """How many there are."""
        return len(self.motion_files)

    def get_total_length(self) -> torch.Tensor:
        """Their seconds, together."""
        return self.motion_lengths.sum()

    def get_motion_length(self, motion_ids: Any) -> torch.Tensor:
        """In seconds: of these motions, or with `None` of all."""
        lengths = self.motion_lengths
        return lengths if motion_ids is None else by_slot(lengths, motion_ids)

    def get_motion_num_frames(self, motion_ids: Any) -> torch.Tensor:
        """Of these motions, or with `None` of all."""
        counts = self.motion_num_frames
        return counts if motion_ids is None else by_slot(counts, motion_ids)

    def has_goal_states(self) -> bool:
        """Whether the package marks goal frames."""
        return "goal_states" in self._channels

    def get_goal_state_times(self, motion_ids: Any) -> torch.Tensor:
        """The time of each motion's middle goal frame, or -1 if it has none."""
        if not self.has_goal_states():
            raise QueryError("the motions have no `goal_states`; ask `has_goal_states()` first")
        return by_slot(self._goal_times, motion_ids)

    get_goal_state_times_batched = get_goal_state_times

    def selection_for_cycle(self, cycle: int) -> tuple[str, int]:
        """This rank's shard after `cycle` rotations: its file and its number."""
        return own_shard(self.config, cycle)

    def save_to_file(self, file_path: PathLike) -> None:
        """Writes a `.pt` package, which ProtoMotions loads as well."""
        path = Path(file_path)
        if path.suffix != ".pt":
            raise QueryError(f"{path} does not end in .pt; ProtoMotions needs that")
        package = {name: self._whole_table(name) for name in TABLES}
        package.update({name: getattr(self, name) for name in (*_BY_MOTION, "motion_files")})
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: value for name, value in package.items() if value is not None}, path)

    def load_from_file(self, file_path: PathLike) -> None:
        """Refused: a library keeps the motions that it was made with."""
        raise unsupported("`load_from_file`", f"make a new MotionLib for {file_path}")

    def _frames_around(self, ids: Any, times: Any) -> tuple[torch.Tensor, torch.Tensor]:
        last = self.get_motion_num_frames(ids) - 1
        times = torch.as_tensor(times, dtype=torch.float32, device=self._on)
        early = ((times / self.get_motion_length(ids)).nan_to_num().clamp(0, 1) * last).long()
        return early, torch.minimum(early + 1, last)

    def _as_robot_state(self, state: State) -> Any:
        if self._gives_flags:
            state["contacts"] = state["contacts"].bool()
        names = {"contacts": "rigid_body_contacts", **{it: f"rigid_{it}" for it in _FIELDS[:4]}}
        return self._new_state(**{names.get(name, name): it for name, it in state.items()})

    @cached_property
    def _goal_times(self) -> torch.Tensor:
        times = []
        masks = self.goal_states.cpu().split(self.motion_num_frames.tolist())
        for mask, dt in zip(masks, self.motion_dt.tolist()):
            goals = mask.nonzero()
            times.append(int(goals[len(goals) // 2]) * dt if len(goals) else -1)
        return self._tensor(times)


def _exp_maps(rotations: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Dofs of this shape, as three for each rotation."""
    if 3 * rotations.shape[-2] != shape[-1]:
        raise QueryError(f"the motions have `{LOCAL_ROT}`, but not three dofs a body; remove it")
    vector, w = rotations[..., :3], rotations[..., 3:]
    half_angle = torch.atan2(torch.linalg.norm(vector, dim=-1, keepdim=True), w.abs())
    return (torch.where(w < 0, -vector, vector) * 2 / torch.sinc(half_angle / math.pi)).reshape(
        shape
    )
