"""SONIC's motion library: `gear_sonic.utils.motion_lib.motion_lib_robot`."""

from __future__ import annotations

import os
import random
import re
from typing import Any, Callable

import torch

from motiondeck import Deck, Profile, QueryError
from motiondeck.compat._library import (
    Batch,
    FixHeightMode,
    FromBatch,
    Robot,
    fixes_height,
    model_path,
)
from motiondeck.compat._load import State
from motiondeck.compat._slots import Query, by_slot
from motiondeck.compat._sonic_augment import augmenter_for
from motiondeck.compat._sonic_bins import AdaptiveLibrary
from motiondeck.compat._sonic_pairs import Pairs, with_hands
from motiondeck.compat._sources import clips_by_name, setting, unsupported

__all__ = ["FixHeightMode", "MotionLibRobot"]

# For each of a sample's fields: its two keys, which SONIC gives the same values.
_BODY_KEYS = {
    "body_pos": ("body_pos_w", "body_pos_w_t"),
    "body_rot": ("body_quat_w", "body_quat_t"),
    "body_vel": ("body_lin_vel_w", "body_lin_vel_w_t"),
    "body_ang_vel": ("body_ang_vel_w", "body_ang_vel_t"),
}
_FIELDS = ["root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel", *_BODY_KEYS]
_ROTATIONS = ("root_rot", "body_rot")
# A foot is on the ground if it is below this height and its squared step is below this, in metres.
_FOOT_HEIGHT = 0.05
_FOOT_STEP_SQUARED = 0.0005

_Getter = Callable[["MotionLibRobot", Any, Any], torch.Tensor]


def _getter(field: str, selection: str | None = None) -> _Getter:
    def get(self: MotionLibRobot, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        query = Query(self._on, motion_ids, motion_steps)
        options = self._selections[selection] if selection else {}
        state = self._read(lambda it: self._at_steps(it, query.slots, query.when, field, **options))
        values = query.shaped(state)[field]
        return _largest_positive(values) if field in _ROTATIONS else values

    get.__doc__ = f"`{field}` of these slots in these frames."
    return get


def _pair_getter(field: str) -> _Getter:
    def get(self: MotionLibRobot, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        query = Query(self._on, motion_ids, motion_steps)
        if field in self._pairs.dummies:
            return query.shaped({field: self._pairs.dummy(field, len(query.slots))})[field]
        if field not in self._pairs.channels:
            raise QueryError(f"there is no `{field}`; set the config's `{field[:4]}_motion_file`")
        state = self._read(lambda it: it.sample(query.slots, frames=query.when, fields=field))
        values = query.shaped(state)[field]
        return with_hands(values) if field == "smpl_pose" else values

    get.__doc__ = f"`{field}` of these slots in these frames: zeros, or no turn, without a pair."
    return get


def _no_objects(self: MotionLibRobot, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
    """Raises, as SONIC does where the config has no `object_motion_file`."""
    raise unsupported("SONIC's objects", "leave out the terms that read them")


def _no_hands(
    self: MotionLibRobot, motion_ids: Any, motion_steps: Any, hand: str = "right_hand"
) -> None:
    """Returns `None`, as in SONIC where the clips have no such data."""


class MotionLibRobot(AdaptiveLibrary):
    """A robot's clips at the config's `target_fps`, some or all of them loaded into slots.

    Frames outside a clip are its first or last. Bodies and dofs are in the config's order.
    `motiondeck.compat` describes the keywords.
    """

    motion_has_smpl = FromBatch(lambda batch: batch.extras["has_smpl"])
    motion_has_soma = FromBatch(lambda batch: batch.extras["has_soma"])
    motion_has_object = FromBatch(lambda batch: batch.extras["has_object"])
    curr_motion_keys = FromBatch(lambda batch: batch.key_list)

    get_dof_pos = _getter("dof_pos", "dofs")
    get_dof_vel = _getter("dof_vel", "dofs")
    get_root_pos_w = _getter("root_pos")
    get_root_quat_w = _getter("root_rot")
    get_root_lin_vel_w = _getter("root_vel")
    get_root_ang_vel_w = _getter("root_ang_vel")
    get_body_pos_w = _getter("body_pos", "tracked")
    get_body_quat_w = _getter("body_rot", "tracked")
    get_body_lin_vel_w = _getter("body_vel", "tracked")
    get_body_ang_vel_w = _getter("body_ang_vel", "tracked")
    get_body_pos_w_full = _getter("body_pos", "full")
    get_body_quat_w_full = _getter("body_rot", "full")
    get_body_lin_vel_w_full = _getter("body_vel", "full")
    get_body_ang_vel_w_full = _getter("body_ang_vel", "full")
    get_smpl_pose = _pair_getter("smpl_pose")
    get_smpl_joints = _pair_getter("smpl_joints")
    get_smpl_transl = _pair_getter("smpl_transl")
    get_soma_joints = _pair_getter("soma_joints")
    get_soma_root_quat = _pair_getter("soma_root_quat")
    get_soma_transl = _pair_getter("soma_transl")
    get_object_root_pos = get_object_root_quat = _no_objects
    get_object_lin_vel = get_object_ang_vel = _no_objects
    get_hand_dof_pos = get_hand_action = _no_hands
    get_object_contact_center = get_object_in_contact = _no_hands

    def __init__(
        self,
        motion_lib_cfg: Any,
        num_envs: int,
        device: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
    ) -> None:
        config = motion_lib_cfg
        super().__init__(config, device, 1 / 50, deck, budget=budget, layout=layout)
        _refuse_unsupported(config)
        self.num_envs = num_envs
        self.all_motions_loaded = False
        self.target_fps = setting(config, "target_fps", 50)
        if self.target_fps != int(self.target_fps) or self.target_fps < 1:
            raise unsupported(f"a `target_fps` of {self.target_fps}", "give a whole number")
        self.fix_height = setting(config, "fix_height", FixHeightMode.no_fix)
        pairs = self._pairs = Pairs(config, self._on)
        profile = Profile(
            "sonic",
            int(self.target_fps),
            fixes_height(self.fix_height),
            soma_joints=pairs.soma_joints,
            **pairs.paths,
        )
        deck = self._open(robot=model_path(config) if deck is None else None, profile=profile)
        # In a folder, a clip's key is its file's name.
        clips = self._list_folder(deck, "**/*.pkl", lambda it: os.path.basename(it)[: -len(".pkl")])
        self._list(deck, _filter_clips(clips or clips_by_name(deck), config))
        self._augmenter = augmenter_for(config, deck, profile, pairs)
        robot = self.mesh_parsers = Robot(deck.skeleton(int(self._ids[0])))
        self.num_bodies = self.num_joints = robot.num_bodies
        self._read_orders(config, robot.body_names, robot.dof_names)
        self._make_bins(setting(config, "adaptive_sampling", {}))
        self.smpl_y_up = setting(config, "smpl_y_up", False)
        self.soma_y_up = setting(config, "soma_y_up", True)
        self.num_soma_joints = pairs.soma_joints

    def load_all_motions(self) -> None:
        """Gives every clip a slot, in order."""
        self.load_motions(random_sample=False, num_motions_to_load=self._num_unique_motions)
        self.all_motions_loaded = True

    def load_motions_for_training(self, max_num_seqs: int | None = None) -> bool:
        """Loads that many random clips, or all if there are no more. False if all are loaded."""
        if self.all_motions_loaded:
            return False
        count = setting(self.m_cfg, "override_num_motions_to_load", max_num_seqs)
        if count is None or count >= self._num_unique_motions:
            self.load_all_motions()
        else:
            is_random = not setting(self.m_cfg, "load_unique_motions", False)
            self.load_motions(random_sample=is_random, num_motions_to_load=count)
        return True

    def load_motions_for_evaluation(self, start_idx: int = 0) -> None:
        """Loads clips in order from `start_idx`, at most one for each environment."""
        count = min(self.num_envs, self._num_unique_motions)
        self.load_motions(False, start_idx, num_motions_to_load=count, is_evaluation=True)
        self.all_motions_loaded = count == self._num_unique_motions

    def load_motions(
        self,
        random_sample: bool = True,
        start_idx: int = 0,
        max_len: int = -1,
        target_heading: Any = None,
        num_motions_to_load: int | None = None,
        is_evaluation: bool = False,
    ) -> None:
        """Fills slots anew: by the weights, or else in order, with the last clip repeated.

        As in the original, `target_heading` is ignored.
        """
        if max_len != -1:
            raise unsupported("SONIC's `max_len`, which its bins cannot follow", "leave it at -1")
        config = self.m_cfg
        count = self.num_envs if num_motions_to_load is None else num_motions_to_load

        def finish(batch: Batch) -> None:
            for flag in ("has_smpl", "has_soma", "has_object"):
                is_stored = flag in self._pairs.flags
                values = batch.at_start(flag) if is_stored else torch.zeros_like(batch.clips)
                batch.extras[flag] = values.bool()
            if not is_evaluation and setting(config, "randomize_heading", False):
                batch.turn_at_random()
            if setting(config, "zero_root_xy", False):
                start = batch.at_start("root_pos")
                batch.move(torch.nn.functional.pad(-start[:, :2], (0, 1)))

        if self.use_adaptive_sampling:
            self.update_adaptive_sampling_motion_sequences()
        in_order = (torch.arange(count) + start_idx).clamp(0, self._num_unique_motions - 1)
        batch = self._draw(count, None if random_sample else in_order, max_len, self._deck)
        if self._augmenter is not None and not is_evaluation:
            self._augmenter.change(batch)
        self._replace_load(batch, finish)
        if self.use_adaptive_sampling:
            self.update_adaptive_sampling_motion_frames()

    def get_motion_ids_in_dataset(self, motion_ids: Any) -> torch.Tensor:
        """The places of these slots' clips in `_motion_data_keys`."""
        return by_slot(self._loaded.clips, motion_ids)

    def get_motion_num_steps(self, motion_ids: Any = None) -> torch.Tensor:
        """How many whole simulation steps the frames of these slots take, or those of each."""
        return self._steps(motion_ids).floor().int()

    def sample_time_steps(
        self, motion_ids: Any, truncate_time: float | None = None
    ) -> torch.Tensor:
        """`sample_time`, in whole simulation steps."""
        return (self.sample_time(motion_ids, truncate_time) * self._sim_fps).floor().int()

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        state = self._read(lambda batch: self._state(batch, query))
        for name, (key, twin) in _BODY_KEYS.items():
            state[key] = state.pop(name)
            state[twin] = state[key].clone()
        rows = len(query.slots)
        if "smpl_pose" in state:
            state["smpl_pose"] = with_hands(state["smpl_pose"])
        if "soma_root_quat" in state:
            state["soma_root_quat"] /= state["soma_root_quat"].norm(dim=-1, keepdim=True) + 1e-8
        state.update({field: self._pairs.dummy(field, rows) for field in self._pairs.dummies})
        state["motion_aa"] = state["root_pos"].new_zeros(rows, 3 * self.num_bodies)
        state["motion_bodies"] = state["root_pos"].new_zeros(rows, 17)
        return query.shaped(state)

    def get_time_step_total(self, motion_ids: Any) -> torch.Tensor:
        """How many frames these slots have."""
        return by_slot(self._motion_num_frames, motion_ids)

    def get_feet_l(self, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        """1 for each body of the left foot that is low and still in these frames, or else 0."""
        return self._foot("left", motion_ids, motion_steps)

    def get_feet_r(self, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        """1 for each body of the right foot that is low and still in these frames, or else 0."""
        return self._foot("right", motion_ids, motion_steps)

    def _read_orders(self, config: Any, bodies: list[str], dofs: list[str]) -> None:
        """Reads the config's orders of bodies and dofs, given the model's."""
        self._model_bodies = bodies
        self._feet = {
            "left": list(setting(config, "left_foot_body_idx", [6])),
            "right": list(setting(config, "right_foot_body_idx", [12])),
        }
        self.body_indexes = setting(config, "body_indexes_data", None)
        self._quat = "xyzw"
        tracked = bodies
        if setting(config, "mujoco_to_isaaclab_body", None) is not None:
            bodies = [bodies[body] for body in setting(config, "mujoco_to_isaaclab_body")]
            dofs = [dofs[dof] for dof in setting(config, "mujoco_to_isaaclab_dof")]
            tracked = [bodies[body] for body in setting(config, "body_indexes_data")]
            self._quat = "wxyz"
        self.num_bodies_full = len(bodies)
        self._selections = {
            "full": {"bodies": bodies},
            "tracked": {"bodies": tracked},
            "dofs": {"dofs": dofs},
        }

    def _state(self, batch: Batch, query: Query) -> State:
        slots = query.slots
        times = query.when
        options = {**self._selections["tracked"], **self._selections["dofs"], "quat": self._quat}
        fields = _FIELDS + self._pairs.channels
        state = batch.state(slots, times, query.offset, fields=fields, **options)
        # SONIC's slerp keeps the sign of the earlier frame, which it finds in float32.
        phase = (times.float() / by_slot(batch.lengths, slots)).nan_to_num(0).clamp(0, 1)
        early = (phase * (by_slot(batch.num_frames, slots) - 1)).long()
        tracked = self._selections["tracked"]
        for name, quats in self._at_steps(batch, slots, early, _ROTATIONS, **tracked).items():
            state[name] *= (state[name] * _largest_positive(quats)).sum(-1, keepdim=True).sign()
        nearest = (times * self.target_fps).round().long()
        state["feet_l"] = self._planted(batch, slots, nearest, "left")
        state["feet_r"] = self._planted(batch, slots, nearest, "right")
        return state

    def _foot(self, side: str, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        query = Query(self._on, motion_ids, motion_steps)
        planted = self._read(lambda batch: self._planted(batch, query.slots, query.when, side))
        return query.shaped({side: planted.float()})[side]

    def _planted(self, batch: Batch, slots: Any, steps: Any, side: str) -> torch.Tensor:
        # The last frame takes the step before it.
        early = torch.minimum(steps.clamp(min=0), by_slot(batch.num_frames, slots) - 2)
        around = torch.stack([steps, early, early + 1], dim=1)
        foot = [self._model_bodies[body] for body in self._feet[side]]
        state = self._at_steps(batch, slots, around, "body_pos", bodies=foot)
        now, before, after = state["body_pos"].unbind(1)
        is_still = (after - before).square().sum(dim=-1) < _FOOT_STEP_SQUARED
        return is_still & (now[..., 2] < _FOOT_HEIGHT)

    def _at_steps(self, batch: Batch, slots: Any, steps: Any, fields: Any, **options: Any) -> State:
        options.update(batch.placement(slots), fields=fields, quat=self._quat)
        return batch.sample(slots, frames=steps, **options)


def _largest_positive(quats: torch.Tensor) -> torch.Tensor:
    """Gives quaternions, in place, the signs that SONIC's get from their rotation matrices."""
    return quats.mul_(quats.gather(-1, quats.abs().argmax(-1, keepdim=True)).sign_())


def _filter_clips(clips: dict[str, int], config: Any) -> dict[str, int]:
    """The clips that the config's filters keep, in SONIC's order."""
    keys = _matching_keys(clips, setting(config, "filter_motion_keys", None))
    unwanted = tuple(setting(config, "remove_motion_keys", ()))
    keys = [key for key in keys if not key.startswith(unwanted)]
    most = setting(config, "max_unique_motions", len(keys))
    if len(keys) > most:
        keys = random.sample(sorted(keys), most)
    return {key: clips[key] for key in keys}


def _matching_keys(clips: dict[str, int], patterns: Any) -> list[str]:
    if patterns is None:
        return list(clips)
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    if all(pattern in clips for pattern in patterns):
        return list(patterns)
    try:
        compiled = [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        why = f"`filter_motion_keys` has {error.pattern!r}: {error}"
        raise QueryError(f"{why}; give keys or regular expressions") from None
    return sorted(key for key in clips if any(it.fullmatch(key) for it in compiled))


def _refuse_unsupported(config: Any) -> None:
    unused = {"object_motion_file": None, "hand_dof_count": 0, "motion_fps_scale": 1}
    for name, value in unused.items():
        if setting(config, name, value) != value:
            raise unsupported(f"SONIC's `{name}`", f"set it to {value}")
