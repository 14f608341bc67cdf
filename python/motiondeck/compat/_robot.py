"""A robot as PHC's and ASAP's libraries see it: its model's bodies, then the extended ones."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch

from motiondeck._deck import Deck
from motiondeck.compat._batch import Batch
from motiondeck.compat._config import setting
from motiondeck.compat._decks import model_bodies
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, State

# For each of a sample's fields: its key for the model's bodies, and for the extended ones too.
_BODY_KEYS = {
    "body_pos": ("rg_pos", "rg_pos_t"),
    "body_rot": ("rb_rot", "rg_rot_t"),
    "body_vel": ("body_vel", "body_vel_t"),
    "body_ang_vel": ("body_ang_vel", "body_ang_vel_t"),
}


def model_path(config: Any) -> str:
    """The model that a config of ASAP or SONIC names."""
    folder: str = setting(config, "asset.assetRoot")
    return os.path.join(folder, setting(config, "asset.assetFileName"))


def extended_bodies(config: Any) -> list[dict[str, Any]]:
    """A config's `extend_config` as `extra_bodies`."""
    return [
        {
            "name": setting(entry, "joint_name"),
            "parent": setting(entry, "parent_name"),
            "pos": [float(value) for value in setting(entry, "pos")],
            "rot": np.roll([float(value) for value in setting(entry, "rot")], -1).tolist(),
        }
        for entry in setting(config, "extend_config", ())
    ]


def _axes(bodies: list[dict[str, Any]]) -> list[list[float]]:
    """By dof. A ball has the three of its body's frame."""
    joints = [it for body in bodies for joint in body["joints"] for it in joint.values()]
    return [row for it in joints for row in ([it["axis"]] if "axis" in it else np.eye(3).tolist())]


class Robot:
    """What trainers read from a library's `mesh_parsers`."""

    def __init__(self, deck: Deck, extended: list[dict[str, Any]], clip: int) -> None:
        skeleton = deck.skeleton(clip)
        added = [body["name"] for body in extended]
        self.body_names = [name for name in skeleton.body_names if name not in added]
        self.body_names_augment = self.body_names + added
        self.dof_names = list(skeleton.dof_names)
        self.num_bodies = len(self.body_names)
        self.num_bodies_augment = len(self.body_names_augment)
        self.num_dof = len(self.dof_names)
        self.dof_axis = torch.tensor(_axes(model_bodies(deck, clip)))
        # A deck has each extra body beside its parent.
        is_in_order = self.body_names_augment == list(skeleton.body_names)
        self._selection = None if is_in_order else self.body_names_augment

    def _state(self, batch: Batch, frames: Frames, query: Query) -> State:
        """What `get_motion_state` returns in both libraries."""
        state = batch.sample(frames, query.slots, query.when, query.offset, bodies=self._selection)
        is_extended = self.num_bodies_augment > self.num_bodies
        for name, (plain, extended) in _BODY_KEYS.items():
            values = state[extended] = state.pop(name)
            state[plain] = values.narrow_copy(1, 0, self.num_bodies) if is_extended else values
        like = state["root_pos"]
        state["motion_aa"] = like.new_zeros(len(like), 3 * self.num_bodies)
        state["motion_bodies"] = like.new_zeros(len(like), 17)
        return state
