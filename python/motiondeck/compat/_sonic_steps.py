"""Reading SONIC's library by frame number, which is how its trainer does."""

from __future__ import annotations

from typing import Any, Callable

import torch

from motiondeck.compat._batch import Batch
from motiondeck.compat._config import setting, unsupported
from motiondeck.compat._library import Library
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, State, by_slot

Getter = Callable[["StepLibrary", Any, Any], torch.Tensor]

# A foot is on the ground if it is below this height and its squared step is below this, in metres.
_FOOT_HEIGHT, _FOOT_STEP_SQUARED = 0.05, 0.0005


def _getter(field: str, selection: str | None = None) -> Getter:
    def get(self: StepLibrary, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        query = Query(self._on, motion_ids, motion_steps)
        options = self._selections[selection] if selection else {}
        with self._slots.reading() as (frames, batch):
            state = self._at_steps(batch, frames, query.slots, query.when, field, **options)
        return query.shaped(state)[field]

    get.__doc__ = f"`{field}` of these slots in these frames."
    return get


def _absent(data: str) -> Getter:
    def get(self: StepLibrary, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        if data not in self._dummies:
            raise unsupported(f"SONIC's `{data}`", "leave out the terms that read it")
        query = Query(self._on, motion_ids, motion_steps)
        return query.shaped(self._dummy(data, len(query.slots)))[data]

    get.__doc__ = f"`{data}` as SONIC fills it in for a clip that has none."
    return get


def _no_hands(
    self: StepLibrary, motion_ids: Any, motion_steps: Any, hand: str = "right_hand"
) -> None:
    """`None`, as in SONIC where the clips have no such data."""


class StepLibrary(Library):
    """Frames outside a clip are its first or last. Bodies and dofs are in the config's order."""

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
    get_smpl_pose = _absent("smpl_pose")
    get_smpl_joints = _absent("smpl_joints")
    get_smpl_transl = _absent("smpl_transl")
    get_soma_joints = _absent("soma_joints")
    get_soma_root_quat = _absent("soma_root_quat")
    get_soma_transl = _absent("soma_transl")
    get_object_root_pos = _absent("object_root_pos")
    get_object_root_quat = _absent("object_root_quat")
    get_object_lin_vel = _absent("object_lin_vel")
    get_object_ang_vel = _absent("object_ang_vel")
    get_hand_dof_pos = get_hand_action = _no_hands
    get_object_contact_center = get_object_in_contact = _no_hands

    def _select(self, config: Any, bodies: list[str], dofs: list[str]) -> None:
        """Reads the config's orders, given the model's."""
        self._model_bodies = bodies
        self._feet = {
            "left": list(setting(config, "left_foot_body_idx", [6])),
            "right": list(setting(config, "right_foot_body_idx", [12])),
        }
        self.body_indexes = setting(config, "body_indexes_data", None)
        self._quat, tracked = "xyzw", bodies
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
        self._dummies: dict[str, torch.Tensor] = {}
        if setting(config, "smpl_motion_file", None):
            shapes = {"smpl_pose": (72,), "smpl_joints": (24, 3), "smpl_transl": (3,)}
            self._dummies.update({it: torch.zeros(shapes[it], device=self._on) for it in shapes})
        if setting(config, "soma_motion_file", None):
            joints = setting(config, "num_soma_joints", 26)
            self._dummies["soma_joints"] = torch.zeros(joints, 3, device=self._on)
            self._dummies["soma_root_quat"] = torch.tensor([1.0, 0, 0, 0], device=self._on)
            self._dummies["soma_transl"] = torch.zeros(3, device=self._on)

    def get_time_step_total(self, motion_ids: Any) -> torch.Tensor:
        """How many frames these slots have."""
        return by_slot(self._motion_num_frames, motion_ids)

    def get_feet_l(self, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        """1 for each body of the left foot that is low and still in these frames, or else 0."""
        return self._foot("left", motion_ids, motion_steps)

    def get_feet_r(self, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        """The same for the right foot."""
        return self._foot("right", motion_ids, motion_steps)

    def _foot(self, side: str, motion_ids: Any, motion_steps: Any) -> torch.Tensor:
        query = Query(self._on, motion_ids, motion_steps)
        with self._slots.reading() as (frames, batch):
            planted = self._planted(batch, frames, query.slots, query.when, side)
        return query.shaped({side: planted.float()})[side]

    def _planted(
        self, batch: Batch, frames: Frames, slots: torch.Tensor, steps: torch.Tensor, side: str
    ) -> torch.Tensor:
        # The last frame takes the step before it.
        early = torch.minimum(steps.clamp(min=0), by_slot(batch.num_frames, slots) - 2)
        around = torch.stack([steps, early, early + 1], dim=1)
        foot = [self._model_bodies[body] for body in self._feet[side]]
        state = self._at_steps(batch, frames, slots, around, "body_pos", bodies=foot)
        now, before, after = state["body_pos"].unbind(1)
        is_still = (after - before).square().sum(dim=-1) < _FOOT_STEP_SQUARED
        return is_still & (now[..., 2] < _FOOT_HEIGHT)

    def _at_steps(
        self, batch: Batch, frames: Frames, slots: Any, steps: Any, field: str, **options: Any
    ) -> State:
        options.update(batch.placement(slots), fields=field, quat=self._quat)
        if "frozen_from" not in batch.more:
            return frames.sample(slots, frames=steps, **options)
        last = by_slot(batch.more["frozen_from"], slots).view(-1, *[1] * (steps.ndim - 1))
        state = frames.sample(slots, frames=torch.minimum(steps, last), **options)
        return halted(state, steps >= last)

    def _dummy(self, data: str, rows: int) -> State:
        row = self._dummies[data]
        return {data: row.repeat(rows, *[1] * row.ndim)}


def halted(state: State, is_frozen: torch.Tensor) -> State:
    """Sets the velocities of these rows to zero."""
    for name, values in state.items():
        if name.endswith("_vel"):
            values.masked_fill_(is_frozen.view(-1, *[1] * (values.ndim - 1)), 0)
    return state
