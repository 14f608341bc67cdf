"""SONIC's motion library: `gear_sonic.utils.motion_lib.motion_lib_robot`."""

from __future__ import annotations

from typing import Any

import torch

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck.compat import _robot, _sonic_config
from motiondeck.compat._batch import Batch
from motiondeck.compat._config import setting, unsupported
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._library import FixHeightMode, OfLoad, fixes_height
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, State, by_slot
from motiondeck.compat._sonic_bins import AdaptiveLibrary
from motiondeck.compat._sonic_steps import StepLibrary, halted

__all__ = ["FixHeightMode", "MotionLibRobot"]

# For each of a sample's fields: its two keys, which SONIC gives the same values.
_BODY_KEYS = {
    "body_pos": ("body_pos_w", "body_pos_w_t"),
    "body_rot": ("body_quat_w", "body_quat_t"),
    "body_vel": ("body_lin_vel_w", "body_lin_vel_w_t"),
    "body_ang_vel": ("body_ang_vel_w", "body_ang_vel_t"),
}
_NEVER = 2**31 - 1


class MotionLibRobot(StepLibrary, AdaptiveLibrary):
    """A robot's clips at the config's `target_fps`, some or all of them loaded into slots.

    `motiondeck.compat` describes the keywords.
    """

    motion_has_smpl = motion_has_soma = motion_has_object = OfLoad(lambda it: it.more["has_none"])
    curr_motion_keys = OfLoad(lambda batch: batch.key_list)

    def __init__(
        self,
        motion_lib_cfg: Any,
        num_envs: int,
        device: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str = "bodies",
    ) -> None:
        config = motion_lib_cfg
        super().__init__(config, device, setting(config, "step_dt", 1 / 50))
        _sonic_config.refuse_unsupported(config)
        self.num_envs, self.all_motions_loaded = num_envs, False
        self.target_fps = setting(config, "target_fps", 50)
        if self.target_fps != int(self.target_fps) or self.target_fps < 1:
            raise unsupported(f"a `target_fps` of {self.target_fps}", "give a whole number")
        self.fix_height = setting(config, "fix_height", FixHeightMode.no_fix)
        source = setting(config, "motion_file", None if deck is not None else ...)
        deck = shared_deck(
            source,
            robot=_robot.model_path(config) if deck is None else None,
            profile=Profile("sonic", int(self.target_fps), fixes_height(self.fix_height)),
            device=device,
            budget=budget,
            deck=deck,
            layout=layout,
        )
        self._list(deck, _sonic_config.listing(deck, source, config))
        _sonic_config.refuse_upper_body_swaps(config, self._motion_data_keys.tolist())
        robot = self.mesh_parsers = _robot.Robot(deck, [], int(self._ids[0]))
        self.num_bodies = self.num_joints = robot.num_bodies
        self._select(config, robot.body_names, robot.dof_names)
        self._make_bins(setting(config, "adaptive_sampling", {}))
        self.smpl_y_up = setting(config, "smpl_y_up", False)
        self.soma_y_up = setting(config, "soma_y_up", True)
        self.num_soma_joints = setting(config, "num_soma_joints", 26)
        self.smpl_data, self.soma_data = (
            [None] * len(self._ids) if data in self._dummies else None
            for data in ("smpl_pose", "soma_joints")
        )
        self.object_data = None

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

        def finish(batch: Batch, frames: Frames) -> None:
            batch.more["has_none"] = torch.zeros_like(batch.clips, dtype=torch.bool)
            if not is_evaluation and setting(config, "freeze_frame_aug", False):
                freezes = torch.rand_like(batch.fps) < setting(config, "freeze_frame_prob", 0.1)
                frame = (torch.rand_like(batch.fps) * batch.num_frames).long()
                batch.more["frozen_from"] = frame.masked_fill(~freezes, _NEVER)
            if not is_evaluation and setting(config, "randomize_heading", False):
                batch.turn_at_random()
            if setting(config, "zero_root_xy", False):
                start = batch.at_start(frames, "root_pos")
                batch.move(torch.nn.functional.pad(-start[:, :2], (0, 1)))

        if self.use_adaptive_sampling:
            self.update_adaptive_sampling_motion_sequences()
        in_order = (torch.arange(count) + start_idx).clamp(0, self._num_unique_motions - 1)
        self._load(count, None if random_sample else in_order, max_len, finish)
        if self.use_adaptive_sampling:
            self.update_adaptive_sampling_motion_frames()

    def get_motion_ids_in_dataset(self, motion_ids: Any) -> torch.Tensor:
        """The places of these slots' clips in `_motion_data_keys`."""
        return by_slot(self._slots.tables.clips, motion_ids)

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
        slots, times = query.slots, query.when
        options = {**self._selections["tracked"], **self._selections["dofs"], "quat": self._quat}
        with self._slots.reading() as (frames, batch):
            if "frozen_from" in batch.more:
                end = by_slot(batch.more["frozen_from"], slots) / self.target_fps
                state = batch.sample(frames, slots, times.minimum(end), query.offset, **options)
                state = halted(state, times >= end)
            else:
                state = batch.sample(frames, slots, times, query.offset, **options)
            nearest = (times * self.target_fps).round().long()
            state["feet_l"] = self._planted(batch, frames, slots, nearest, "left")
            state["feet_r"] = self._planted(batch, frames, slots, nearest, "right")
        for name, (key, twin) in _BODY_KEYS.items():
            state[key] = state.pop(name)
            state[twin] = state[key].clone()
        for data in self._dummies:
            state.update(self._dummy(data, len(slots)))
        state["motion_aa"] = state["root_pos"].new_zeros(len(slots), 3 * self.num_bodies)
        state["motion_bodies"] = state["root_pos"].new_zeros(len(slots), 17)
        return query.shaped(state)
