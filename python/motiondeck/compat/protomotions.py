"""ProtoMotions' `MotionLib`, from `protomotions/components/motion_lib.py`."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import numpy as np
import torch

from motiondeck import Deck, QueryError
from motiondeck.compat._fixed import FixedLibrary, has_channel
from motiondeck.compat._load import Load, State, on_host
from motiondeck.compat._protomotions_files import callers_robot, is_sharded, open_motions, own_shard
from motiondeck.compat._slots import Query, by_slot
from motiondeck.compat._sources import PathLike, layout_of, setting, unsupported

__all__ = ["MotionLib"]

_FIELDS = ["body_pos", "body_rot", "body_vel", "body_ang_vel", "dof_pos", "dof_vel"]
_BY_MOTION = ("length_starts", "motion_lengths", "motion_dt", "motion_num_frames", "motion_weights")
_LOCAL_ROT = "local_rigid_body_rot"
# By the name of its whole table: each field, and its shape in an empty library.
_TABLES = {
    "gts": ("body_pos", (0, 0, 3)),
    "grs": ("body_rot", (0, 0, 4)),
    "gvs": ("body_vel", (0, 0, 3)),
    "gavs": ("body_ang_vel", (0, 0, 3)),
    "dps": ("dof_pos", (0, 0)),
    "dvs": ("dof_vel", (0, 0)),
    "contacts": ("contacts", (0, 0)),
    "lrs": (_LOCAL_ROT, None),
    "goal_states": ("goal_states", None),
}


class MotionLib(FixedLibrary):
    """The clips of a `.pt` package, a YAML list, a folder or a `.motion`. Quaternions are xyzw.

    The whole tables (`gts`, `grs`, `gvs`, `gavs`, `dps`, `dvs`, `contacts`, `lrs`, `goal_states`)
    are copies outside the budget, each made when it is first asked for. Smoothing and shifting
    apply as frames are read, since the cache's frames are shared. If the clips do not all fit in
    the budget, they are loaded as they are read.

    Args:
        config: ProtoMotions' `MotionLibConfig`. With no `motion_file`, the library is empty.
        device: Where results are.
        shard_cycle: How often shards have rotated, if `motion_file` has `slurmrank` in it.
        budget: The cache's hard limit.
        deck: An open or connected deck, whose clips and weights take the place of `motion_file`.
        layout: `"bodies"` gives the files' own numbers, `"compact"` those within 16-bit rounding,
            and `"joints"` the robot's kinematics.
        robot: Its MJCF. The default is the robot of `deck`, or of the ProtoMotions function that
            makes this library. With none, `"compact"` is as large as `"bodies"`.
    """

    def __init__(
        self,
        config: Any,
        device: Any = "cpu",
        shard_cycle: int = 0,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
        robot: PathLike | None = None,
    ) -> None:
        path = os.fspath(setting(config, "motion_file", ""))
        if path and not path.endswith(".pt") and setting(config, "max_seconds", None) is not None:
            raise unsupported("`max_seconds`", "package the motions with it, and load the .pt file")
        shard = None
        if is_sharded(path):
            if deck is not None:
                raise unsupported("`slurmrank` shards with `deck=`", "leave one of the two out")
            path, shard = own_shard(config, shard_cycle)
        layout = layout_of(layout)
        model = robot or (callers_robot() if path and layout != "bodies" else None)
        deck, clips, files, weights = open_motions(
            path, deck, device=device, budget=budget, layout=layout, robot=model
        )
        super().__init__(deck, clips, device)
        self._channels: set[str] = set()
        self._contacts_are_flags = False
        if deck:
            self._scan_channels(deck, clips)
        self._smoothing: int | None = None
        self._shifts: torch.Tensor | None = None

        self.config = config
        self.device = device
        self.motion_file = path or None
        self.motion_files = tuple(files)
        self.motion_file_shard_cycle = shard_cycle
        self.motion_file_shard_index = shard
        self.different_motion_files_across_ranks = shard is not None
        self.get_motion_state_use_blend = setting(config, "get_motion_state_use_blend", True)
        dt = 1 / deck.fps[clips] if deck else np.zeros(0)
        self.motion_weights = self._tensor(weights)
        self.motion_dt = self._tensor(dt)
        self.motion_lengths = self._tensor(dt * (self._frame_counts.cpu().numpy() - 1))
        self.motion_num_frames = self._frame_counts
        self.length_starts = self._frame_counts.cumsum(0) - self._frame_counts
        self._new_state = _state_class()

    def __getattr__(self, name: str) -> Any:
        """Makes a whole table when it is first asked for."""
        if name not in _TABLES:
            raise AttributeError(f"motiondeck's {type(self).__name__} has no `{name}`")
        return vars(self).setdefault(name, self._whole_table(name))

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
        return self._as_robot_state(self._answer(self._at_times, motion_ids, motion_times))

    def get_motion_state_exact_frame(self, motion_ids: Any, frame_indices: Any) -> Any:
        """A `RobotState` at these frames. One outside its motion is an `IndexError`."""
        frames = torch.as_tensor(frame_indices, device=self._on)
        query = Query(self._on, motion_ids, frames)
        counts = self.get_motion_num_frames(query.slots)
        outside = (query.when < 0) | (query.when >= counts)
        if outside.any():
            frame = int(query.when[outside][0])
            count = int(counts[outside][0])
            raise IndexError(f"frame {frame} is out of range for its motion of {count} frames")
        fields = _FIELDS + [name for name in (_LOCAL_ROT, "contacts") if name in self._channels]
        state = self._answer(partial(self._at_frames, fields), motion_ids, frames)
        return self._as_robot_state(state)

    def get_motion_positions(self, motion_ids: Any, motion_times: Any) -> torch.Tensor:
        """Only the bodies' positions, [B, J, 3]."""
        state = self._sample(motion_ids, motion_times, fields="body_pos", blending="phc")
        return self._shifted(state, motion_ids)["body_pos"]

    def smooth_contacts(self, window_size: int) -> None:
        """From now on, contacts are means over this odd number of frames within their motion."""
        if window_size <= 0 or window_size % 2 == 0:
            raise QueryError(f"`window_size` is {window_size}; give a positive odd number")
        if "contacts" not in self._channels:
            return
        if not self._contacts_are_flags or self._smoothing not in (None, 1):
            raise QueryError("contacts must be binary, and these are smooth already; smooth once")
        self._smoothing = window_size
        vars(self).pop("contacts", None)

    def translate_all_motions_to_origin(self, target_xy: Any = None) -> None:
        """From now on, each motion's root starts above this point, or above the origin."""
        ids = torch.arange(len(self._frame_counts), device=self._on)
        if len(ids):
            starts = self._sample(ids, 0, in_frames=True, fields="root_pos")["root_pos"]
            shifts = torch.zeros_like(starts)
            target = 0 if target_xy is None else torch.as_tensor(target_xy, device=self._on)
            shifts[:, :2] = target - starts[:, :2]
            self._shifts = shifts
            vars(self).pop("gts", None)

    def num_motions(self) -> int:
        """How many motions there are."""
        return len(self.motion_files)

    def get_total_length(self) -> torch.Tensor:
        """The seconds in all motions together."""
        return self.motion_lengths.sum()

    def get_motion_length(self, motion_ids: Any) -> torch.Tensor:
        """The seconds in these motions, or with `None` in each."""
        lengths = self.motion_lengths
        return lengths if motion_ids is None else by_slot(lengths, motion_ids)

    def get_motion_num_frames(self, motion_ids: Any) -> torch.Tensor:
        """The frames in these motions, or with `None` in each."""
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
        package = {name: self._whole_table(name) for name in _TABLES}
        package.update({name: getattr(self, name) for name in (*_BY_MOTION, "motion_files")})
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: value for name, value in package.items() if value is not None}, path)

    def load_from_file(self, file_path: PathLike) -> None:
        """Refused: a library keeps the motions that it was made with."""
        raise unsupported("`load_from_file`", f"make a new MotionLib for {file_path}")

    def _at_times(self, load: Load, ids: torch.Tensor, times: torch.Tensor) -> State:
        fields = _FIELDS + [_LOCAL_ROT] * (_LOCAL_ROT in self._channels)
        fields += ["contacts"] * self._gives_flags
        # ProtoMotions' slerp may give the mean of two frames, even at one of them.
        state = load.sample(ids, times, fields=fields, blending="phc")
        has_means = "contacts" in self._channels and "contacts" not in state
        if has_means or _LOCAL_ROT in state:
            early, late = self._frames_around(ids, times)
        if has_means:
            state["contacts"] = self._mean_contacts(load, ids, torch.stack([early, late], -1))
        if _LOCAL_ROT in state:
            state["dof_pos"] = _exp_maps(state[_LOCAL_ROT][:, 1:], state["dof_pos"].shape)
            # The original blends these for `dof_pos` alone.
            state.update(load.sample(ids, frames=early, fields=_LOCAL_ROT))
        return self._shifted(state, ids)

    def _at_frames(
        self, fields: list[str], load: Load, ids: torch.Tensor, frames: torch.Tensor
    ) -> State:
        state = load.sample(ids, frames=frames, fields=fields)
        if self._smoothing and "contacts" in state:
            state["contacts"] = self._mean_contacts(load, ids, frames.unsqueeze(-1))
        return self._shifted(state, ids)

    def _shifted(self, state: State, ids: Any) -> State:
        if self._shifts is not None and "body_pos" in state:
            state["body_pos"] += by_slot(self._shifts, ids).unsqueeze(-2)
        return state

    def _mean_contacts(self, load: Load, ids: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        """The mean contacts in the smoothing windows around [B, K] frames, whose ends repeat."""
        reach = (self._smoothing or 1) // 2
        windows = frames.unsqueeze(-1) + torch.arange(-reach, reach + 1, device=self._on)
        return load.sample(ids, frames=windows.flatten(1), fields="contacts")["contacts"].mean(1)

    @property
    def _gives_flags(self) -> bool:
        return self._contacts_are_flags and self._smoothing is None

    def _whole_table(self, name: str) -> torch.Tensor | None:
        field, empty = _TABLES[name]
        if not len(self._frame_counts):
            return None if empty is None else torch.empty(empty, device=self._on)
        if name in ("contacts", "lrs", "goal_states") and field not in self._channels:
            return None

        def rows(ids: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
            values = self._answer(partial(self._at_frames, [field]), ids, frames)[field]
            are_flags = name == "goal_states" or (name == "contacts" and self._gives_flags)
            return values.bool() if are_flags else values

        return torch.cat([rows(*at) for at in self._every_frame()])

    def _scan_channels(self, deck: Deck, clips: list[int]) -> None:
        """Finds the first motion's channels, and checks that the others have them too.

        Contacts that are all 0 are dropped, so that no reward trains on them.
        """
        optional = ("contacts", _LOCAL_ROT, "goal_states")
        channels = [name for name in optional if has_channel(deck, clips[0], name)]

        def scan(load: Load, ids: torch.Tensor, frames: torch.Tensor) -> State:
            # With arrays on the host, a missing channel is an error at once.
            load.sample(on_host(ids[frames == 0]), frames=0, fields=channels)
            return load.sample(ids, frames=frames, fields=channels[0])

        touches = False
        are_flags = True
        for at in self._every_frame() if channels else ():
            contacts = self._answer(scan, *at).get("contacts", torch.zeros(0))
            touches = touches or bool(contacts.any())
            are_flags = are_flags and bool(((contacts == 0) | (contacts == 1)).all())
        if "contacts" in channels and not touches:
            channels.remove("contacts")
            message = "every contact label is 0, so there are none; convert the motions with them"
            warnings.warn(message, stacklevel=3)
        self._channels = set(channels)
        self._contacts_are_flags = touches and are_flags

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


@dataclass
class RobotState:
    """The fields of ProtoMotions' `RobotState`, for reading its files without ProtoMotions."""

    dof_pos: torch.Tensor
    dof_vel: torch.Tensor
    rigid_body_pos: torch.Tensor
    rigid_body_rot: torch.Tensor
    rigid_body_vel: torch.Tensor
    rigid_body_ang_vel: torch.Tensor
    rigid_body_contacts: torch.Tensor | None = None
    local_rigid_body_rot: torch.Tensor | None = None

    def __getitem__(self, field: str) -> Any:
        return getattr(self, field)

    @property
    def root_pos(self) -> torch.Tensor:
        return self.rigid_body_pos[..., 0, :]

    @property
    def root_rot(self) -> torch.Tensor:
        return self.rigid_body_rot[..., 0, :]

    @property
    def root_vel(self) -> torch.Tensor:
        return self.rigid_body_vel[..., 0, :]

    @property
    def root_ang_vel(self) -> torch.Tensor:
        return self.rigid_body_ang_vel[..., 0, :]


def _state_class() -> Callable[..., Any]:
    """Makes ProtoMotions' own `RobotState` from its fields, or ours where it is not installed."""
    if find_spec("protomotions") is None:
        return RobotState
    module = import_module("protomotions.simulator.base_simulator.simulator_state")
    return partial(module.RobotState, state_conversion=module.StateConversion.COMMON)


def _exp_maps(rotations: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Dofs of this shape, as three for each rotation."""
    if 3 * rotations.shape[-2] != shape[-1]:
        raise QueryError(f"the motions have `{_LOCAL_ROT}`, but not three dofs a body; remove it")
    vector = rotations[..., :3]
    w = rotations[..., 3:]
    half_angle = torch.atan2(torch.linalg.norm(vector, dim=-1, keepdim=True), w.abs())
    exp_maps = torch.where(w < 0, -vector, vector) * 2 / torch.sinc(half_angle / math.pi)
    return exp_maps.reshape(shape)
