"""PHC's motion libraries: `phc.utils.motion_lib_real` and `phc.utils.motion_lib_smpl`."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from typing import Any, Sequence

import numpy as np
import torch

from motiondeck import Deck, FormatError, Profile, QueryError, Skeleton
from motiondeck.compat._library import (
    Batch,
    FixHeightMode,
    FromBatch,
    Library,
    Robot,
    extended_bodies,
    fixes_height,
    height_mode,
)
from motiondeck.compat._load import State
from motiondeck.compat._slots import Query, by_slot
from motiondeck.compat._smpl_shapes import Shapes, Trees, placeholder_skeleton
from motiondeck.compat._smpl_skin import installed_skin
from motiondeck.compat._sources import clips_by_name, setting, unsupported

__all__ = ["FixHeightMode", "MotionLibReal", "MotionLibSMPL"]

_SMPL = Profile("phc-smpl")
_INTERVAL = 1 / 30


class _PhcLibrary(Library, ABC):
    _motion_limb_weights = FromBatch(lambda batch: batch.extras["limb_weights"])

    def __init__(self, config: Any, deck: Deck | None, **keywords: Any) -> None:
        # The trainer changes its config between libraries, so all of it is read now.
        super().__init__(config, setting(config, "device"), 1 / 30, deck, **keywords)
        self.fix_height = setting(config, "fix_height", FixHeightMode.full_fix)
        self._min_length = setting(config, "min_length", -1)
        self._im_eval = bool(setting(config, "im_eval", False))
        if _flag("real_traj"):
            raise unsupported("`flags.real_traj`", "use PHC's own library for headset recordings")

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        state, batch = self._read(lambda batch: (self._state(batch, query), batch))
        state["motion_limb_weights"] = by_slot(batch.extras["limb_weights"], query.slots)
        return query.shaped(state)

    def get_root_pos_smpl(self, motion_ids: Any, motion_times: Any) -> State:
        """The state of these slots at these seconds, with `root_pos` alone."""
        return self._sample(motion_ids, motion_times, fields="root_pos")

    def sample_time_interval(
        self, motion_ids: Any, truncate_time: float | None = None
    ) -> torch.Tensor:
        """`sample_time`, cut to a multiple of 1/30 s."""
        return (self.sample_time(motion_ids, truncate_time) / _INTERVAL).long() * _INTERVAL

    @abstractmethod
    def _state(self, batch: Batch, query: Query) -> State:
        """What `get_motion_state` returns for a query, apart from the limb weights."""

    def _listing(self, deck: Deck) -> dict[str, int]:
        """Ids by key. As in PHC, only a file's clips are filtered or sorted, and never both."""
        in_folder = self._list_folder(deck)
        if in_folder:
            return in_folder
        clips = clips_by_name(deck).items()
        frames = deck.num_frames.tolist()
        if self._min_length != -1:
            return {key: clip for key, clip in clips if frames[clip] >= self._min_length}
        return dict(sorted(clips, key=lambda item: -frames[item[1]]) if self._im_eval else clips)

    def _slot_table(self, name: str, rows: Any, count: int) -> torch.Tensor:
        if not isinstance(rows, torch.Tensor):
            rows = torch.from_numpy(np.array([np.asarray(row) for row in rows]))
        if len(rows) < count:
            raise QueryError(f"`{name}` has {len(rows)} rows; give one for each of {count} trees")
        return rows[:count].detach().to(self._on, torch.float32, copy=True)  # type: ignore[no-any-return]


class MotionLibReal(_PhcLibrary):
    """A robot's clips, in one slot for each environment.

    The config has `motion_file`, `device`, `fix_height`, `min_length`, `im_eval`, `step_dt`,
    `robot.asset.assetFileName` and `robot.extend_config`. `motiondeck.compat` describes the
    keywords.
    """

    def __init__(
        self,
        motion_lib_cfg: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
    ) -> None:
        super().__init__(motion_lib_cfg, deck, budget=budget, layout=layout)
        self._is_grounded = fixes_height(self.fix_height)
        extended = extended_bodies(setting(motion_lib_cfg, "robot", {}))
        deck = self._open(
            robot=setting(motion_lib_cfg, "robot.asset.assetFileName") if deck is None else None,
            profile=Profile("phc-robot", grounded=self._is_grounded),
            extra_bodies=extended,
        )
        self._list(deck, self._listing(deck))
        self.mesh_parsers = Robot(deck.skeleton(int(self._ids[0])), extended)
        self.num_bodies = self.num_joints = self.mesh_parsers.num_bodies

    def load_motions(
        self,
        skeleton_trees: Sequence[Any],
        gender_betas: Any,
        limb_weights: Any,
        random_sample: bool = True,
        start_idx: int = 0,
        max_len: int = -1,
        target_heading: Any = None,
    ) -> None:
        """Fills a slot for each tree: by the weights, or else in order from clip `start_idx`.

        `max_len` cuts longer clips to a random window of that many frames. `target_heading` is an
        xyzw rotation, and turns each clip so that it starts out facing that way.
        """
        count = len(skeleton_trees)
        limb_weights = self._slot_table("limb_weights", limb_weights, count)

        def finish(batch: Batch) -> None:
            batch.extras["limb_weights"] = limb_weights
            if target_heading is not None:
                batch.turn_to(target_heading)
            if self._is_grounded:
                batch.stand_on_floor()

        in_order = None if random_sample else self._round_robin(count, start_idx)
        self._fill_slots(count, in_order, max_len, finish)

    def _state(self, batch: Batch, query: Query) -> State:
        return self.mesh_parsers.state(batch, query)


class MotionLibSMPL(_PhcLibrary):
    """An SMPL figure's clips, in one slot for each environment.

    The config has `motion_file`, `device`, `fix_height`, `min_length`, `max_length`, `im_eval`,
    `smpl_type` and `step_dt`. `motiondeck.compat` describes the keywords.
    """

    _FIELDS = (
        *("root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel"),
        *("body_pos", "body_rot", "body_vel", "body_ang_vel", "motion_aa"),
    )
    # The attributes that `_list` sets. Listing needs a deck, and opening one needs a skeleton.
    _LISTED = (
        *("_deck", "_ids", "_motion_data_keys", "_num_unique_motions", "_sampling_prob"),
        *("_termination_history", "_success_rate", "_sampling_history"),
    )

    def __init__(
        self,
        motion_lib_cfg: Any,
        *,
        budget: int | str | None = None,
        deck: Deck | None = None,
        layout: str | None = None,
    ) -> None:
        super().__init__(motion_lib_cfg, deck, budget=budget, layout=layout)
        self._fix = height_mode(self.fix_height)
        self._skin = installed_skin(setting(motion_lib_cfg, "smpl_type", "smpl"))
        self._max_length = setting(motion_lib_cfg, "max_length", -1)
        self._skeleton: Skeleton | None = None
        if deck is not None:
            deck = self._open(profile=_SMPL)
            self._list(deck, self._listing(deck))
            self._skeleton = deck.skeleton(int(self._ids[0]))
        elif isinstance(self._source, (str, os.PathLike)) and not os.path.exists(self._source):
            raise FormatError(f"there is no {self._source}; check `motion_file`")

    @property
    def mesh_parsers(self) -> dict[int, Any] | None:
        """smpl_sim's parser of each gender's model, or `None` if there is no `data/smpl`."""
        return self._skin.parsers if self._skin else None

    def __getattr__(self, name: str) -> Any:
        # The skeleton comes with `load_motions`. Before that, a placeholder serves to list clips.
        if name not in self._LISTED:
            raise AttributeError(f"motiondeck's `MotionLibSMPL` has no `{name}`")
        deck = self._open(
            robot=placeholder_skeleton(), profile=_SMPL, layout="joints", device="cpu"
        )
        self._list(deck, self._listing(deck))
        return getattr(self, name)

    def load_motions(
        self,
        skeleton_trees: Sequence[Any],
        gender_betas: Any,
        limb_weights: Any,
        random_sample: bool = True,
        start_idx: int = 0,
        max_len: int = -1,
    ) -> None:
        """Fills a slot for each tree: by the weights, or else in order from clip `start_idx`.

        Each slot has its tree's bones. Except in tests and evaluation, it gets a random heading.
        As in the original, `max_len` is ignored and the config's `max_length` crops.
        """
        count = len(skeleton_trees)
        trees = Trees(skeleton_trees)
        limb_weights = self._slot_table("limb_weights", limb_weights, count)
        gender_betas = self._slot_table("gender_betas", gender_betas, count)
        deck, skeleton = self._deck_for(trees)
        in_order = None if random_sample else self._round_robin(count, start_idx)
        batch = self._draw(count, in_order, self._max_length, deck)
        if not (_flag("test") or _flag("im_eval", default=self._im_eval)):
            batch.turn_at_random()
            batch.extras["turn"] = _yaw_matrices(batch.yaw)
        changes = trees.changes(skeleton)
        if changes.any():
            batch.shapes = Shapes(batch, skeleton, changes)
        # Without the model files, the original skips the fix too.
        if self._skin and self._fix is not FixHeightMode.no_fix:
            self._skin.stand_on_floor(batch, gender_betas, self._fix)

        def finish(batch: Batch) -> None:
            has_beta = batch.at_start("root_aa").any(dim=1, keepdim=True)
            batch.extras.update(limb_weights=limb_weights, bodies=gender_betas * has_beta)
            if not has_beta.all():
                batch.extras["has_beta"] = has_beta

        self._replace_load(batch, finish)
        self._deck = deck
        self._skeleton = skeleton
        self.num_bodies = self.num_joints = len(skeleton.body_names)

    def _state(self, batch: Batch, query: Query) -> State:
        fields = self._FIELDS if batch.yaw is None else (*self._FIELDS, "root_aa")
        state = batch.state(query.slots, query.when, query.offset, fields=fields)
        if batch.shapes:
            batch.shapes.apply(batch, query, state)
        if batch.yaw is not None:
            turn = by_slot(batch.extras["turn"], query.slots)
            root = (turn * state.pop("root_aa")[:, None]).sum(2)
            state["motion_aa"][:, :3] = _rotation_vectors(root)
        if "has_beta" in batch.extras:
            state["motion_aa"] *= by_slot(batch.extras["has_beta"], query.slots)
        state["rg_pos"] = state.pop("body_pos")
        state["rb_rot"] = state.pop("body_rot")
        state["motion_bodies"] = by_slot(batch.extras["bodies"], query.slots)
        return state

    def _deck_for(self, trees: Trees) -> tuple[Deck, Skeleton]:
        """A deck and its skeleton. One that the library opens has the shape of one of the trees."""
        known = self._skeleton
        if known and (trees.include if self._has_own_deck else trees.have_bodies_of)(known):
            return self._deck, known
        if not self._has_own_deck:
            fix = "open the deck with the trainer's own model as `robot`"
            raise QueryError(f"`skeleton_trees` differ from the skeleton of `deck`; {fix}")
        skeleton = trees.first()
        deck = self._open(robot=skeleton, profile=_SMPL)
        listing = self._listing(deck)
        if "_ids" not in vars(self):
            self._list(deck, listing)
        elif list(listing.values()) != self._ids.tolist():
            raise QueryError(f"the clips of {self._source} have changed; make a new library")
        return deck, skeleton


def _flag(name: str, default: bool = False) -> bool:
    """One of the switches that PHC's trainer keeps in a global."""
    flags = getattr(sys.modules.get("phc.utils.flags"), "flags", None)
    return bool(getattr(flags, name, default))


def _yaw_matrices(yaw: Any) -> torch.Tensor:
    """The matrices that turn an xyzw rotation by these angles about the world's Z axis."""
    c = (yaw / 2).cos()
    s = (yaw / 2).sin()
    o = torch.zeros_like(yaw)
    return torch.stack([c, -s, o, o, s, c, o, o, o, o, c, s, o, o, -s, c], dim=1).view(-1, 4, 4)


def _rotation_vectors(rot: torch.Tensor) -> torch.Tensor:
    """The shortest rotation vectors of xyzw rotations, and zeros for zeros."""
    xyz = rot[:, :3]
    sine: torch.Tensor = xyz.norm(dim=1, keepdim=True).clamp_(min=1e-12)
    return xyz * (sine / rot[:, 3:]).atan_().mul_(2).div_(sine)
