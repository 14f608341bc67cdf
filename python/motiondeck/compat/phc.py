"""PHC's motion libraries: `phc.utils.motion_lib_real` and `phc.utils.motion_lib_smpl`."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any, Sequence

import numpy as np
import torch

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck._errors import FormatError, QueryError
from motiondeck.compat import _listing, _robot
from motiondeck.compat._batch import Batch
from motiondeck.compat._config import setting, unsupported
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._figure import Figure
from motiondeck.compat._library import FixHeightMode, Library, OfLoad, fixes_height
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, State, by_slot

__all__ = ["FixHeightMode", "MotionLibReal", "MotionLibSMPL"]

_SMPL_MODELS = "data/smpl"
_INTERVAL = 1 / 30


class _PhcLibrary(Library):
    _motion_limb_weights = OfLoad(lambda batch: batch.more["limb_weights"])

    def __init__(self, config: Any, deck: Deck | None) -> None:
        # The trainer changes its config between libraries, so all of it is read now.
        super().__init__(config, setting(config, "device"), setting(config, "step_dt", 1 / 30))
        self.fix_height = setting(config, "fix_height", FixHeightMode.full_fix)
        self._source = setting(config, "motion_file", None if deck is not None else ...)
        self._min_length = setting(config, "min_length", -1)
        self._im_eval = bool(setting(config, "im_eval", False))
        if _flag("real_traj"):
            raise unsupported("`flags.real_traj`", "use PHC's own library for headset recordings")

    def get_root_pos_smpl(self, motion_ids: Any, motion_times: Any) -> State:
        """Only `root_pos`."""
        return self._sample(motion_ids, motion_times, fields="root_pos")

    def sample_time_interval(
        self, motion_ids: Any, truncate_time: float | None = None
    ) -> torch.Tensor:
        """`sample_time`, cut to a multiple of 1/30 s."""
        return (self.sample_time(motion_ids, truncate_time) / _INTERVAL).long() * _INTERVAL

    def _listing(self, deck: Deck) -> _listing.Listing:
        """As in the original, only the clips of a file are filtered or sorted, and never both."""
        in_folder = _listing.of_folder(deck, self._source)
        if in_folder:
            return in_folder
        clips, frames = _listing.in_source_order(deck).items(), deck.num_frames.tolist()
        if self._min_length != -1:
            return {key: clip for key, clip in clips if frames[clip] >= self._min_length}
        return dict(sorted(clips, key=lambda item: -frames[item[1]]) if self._im_eval else clips)

    def _by_slot(self, name: str, rows: Any, count: int) -> torch.Tensor:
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
        layout: str = "bodies",
    ) -> None:
        super().__init__(motion_lib_cfg, deck)
        self._is_grounded = fixes_height(self.fix_height)
        extended = _robot.extended_bodies(setting(motion_lib_cfg, "robot", {}))
        deck = shared_deck(
            self._source,
            robot=setting(motion_lib_cfg, "robot.asset.assetFileName") if deck is None else None,
            profile=Profile("phc-robot", grounded=self._is_grounded),
            extra_bodies=extended,
            device=self._on,
            budget=budget,
            deck=deck,
            layout=layout,
        )
        self._list(deck, self._listing(deck))
        self.mesh_parsers = _robot.Robot(deck, extended, int(self._ids[0]))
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
        limb_weights = self._by_slot("limb_weights", limb_weights, count)

        def finish(batch: Batch, frames: Frames) -> None:
            batch.more["limb_weights"] = limb_weights
            if target_heading is not None:
                batch.turn_to(frames, target_heading)
            if self._is_grounded:
                batch.stand_on_floor(frames)

        in_order = None if random_sample else self._round_robin(count, start_idx)
        self._load(count, in_order, max_len, finish)

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        with self._slots.reading() as (frames, batch):
            state = self.mesh_parsers._state(batch, frames, query)
        state["motion_limb_weights"] = by_slot(batch.more["limb_weights"], query.slots)
        return query.shaped(state)


class MotionLibSMPL(_PhcLibrary):
    """An SMPL figure's clips, in one slot for each environment.

    The config has `motion_file`, `device`, `fix_height`, `min_length`, `max_length`, `im_eval` and
    `step_dt`. `motiondeck.compat` describes the keywords.
    """

    _FIELDS = (
        *("root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel"),
        *("body_pos", "body_rot", "body_vel", "body_ang_vel", "motion_aa"),
    )
    # What `_list` sets, which needs a deck and so a skeleton.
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
        layout: str = "bodies",
    ) -> None:
        super().__init__(motion_lib_cfg, deck)
        # Without the model files, the original skips the fix too.
        if fixes_height(self.fix_height) and os.path.exists(_SMPL_MODELS):
            raise unsupported(
                f"`fix_height` from the SMPL skin in {_SMPL_MODELS}",
                "set it to `FixHeightMode.no_fix`, and ground the clips in their file",
            )
        self.mesh_parsers = None
        self._max_length = setting(motion_lib_cfg, "max_length", -1)
        self._figure: Figure | None = None
        keywords: dict[str, Any] = {"budget": budget, "deck": deck, "layout": layout}
        self._open = partial(
            shared_deck, self._source, profile=Profile("phc-smpl"), device=self._on, **keywords
        )
        self._has_own_deck = deck is None
        if deck is not None:
            deck = self._open()
            self._list(deck, self._listing(deck))
            self._figure = Figure.of_deck(deck, int(self._ids[0]))
        elif isinstance(self._source, (str, os.PathLike)) and not os.path.exists(self._source):
            raise FormatError(f"there is no {self._source}; check `motion_file`")

    def __getattr__(self, name: str) -> Any:
        # The skeleton comes only with `load_motions`. Whoever asks before gets a list without it.
        if name not in self._LISTED:
            raise AttributeError(f"motiondeck's `MotionLibSMPL` has no `{name}`")
        robot = Figure.placeholder().model_file()
        deck = self._open(robot=robot, layout="joints", device="cpu")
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

        The trees must be alike. Except in tests and evaluation, each slot gets a random heading.
        As in the original, `max_len` is ignored and the config's `max_length` crops.
        """
        count = len(skeleton_trees)
        if count == 0:
            raise QueryError("`skeleton_trees` is empty; give one for each environment")
        limb_weights = self._by_slot("limb_weights", limb_weights, count)
        shapes = self._by_slot("gender_betas", gender_betas, count)
        figure = Figure.of_trees(skeleton_trees)
        deck = self._deck_of(figure)

        def finish(batch: Batch, frames: Frames) -> None:
            has_beta = batch.at_start(frames, "root_aa").any(dim=1, keepdim=True)
            batch.more.update(limb_weights=limb_weights, bodies=shapes * has_beta)
            if not (_flag("test") or _flag("im_eval", default=self._im_eval)):
                batch.turn_at_random()
                batch.more["turn"] = _turning(batch.yaw)

        in_order = None if random_sample else self._round_robin(count, start_idx)
        self._load(count, in_order, self._max_length, finish, deck)
        self._deck, self._figure = deck, figure
        self.num_bodies = self.num_joints = len(figure.names)

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        with self._slots.reading() as (frames, batch):
            fields = self._FIELDS if batch.yaw is None else (*self._FIELDS, "root_aa")
            state = batch.sample(frames, query.slots, query.when, query.offset, fields=fields)
        if batch.yaw is not None:
            turn = by_slot(batch.more["turn"], query.slots)
            _write_log((turn * state.pop("root_aa")[:, None]).sum(2), state["motion_aa"][:, :3])
        state["rg_pos"], state["rb_rot"] = state.pop("body_pos"), state.pop("body_rot")
        state["motion_bodies"] = by_slot(batch.more["bodies"], query.slots)
        state["motion_limb_weights"] = by_slot(batch.more["limb_weights"], query.slots)
        return query.shaped(state)

    def _deck_of(self, figure: Figure) -> Deck:
        if self._figure is not None and self._figure.matches(figure):
            return self._deck
        if not self._has_own_deck:
            fix = "open the deck with the trainer's own model as `robot`"
            raise QueryError(f"`skeleton_trees` differ from the skeleton of `deck`; {fix}")
        deck = self._open(robot=figure.model_file())
        listing = self._listing(deck)
        if "_ids" not in vars(self):
            self._list(deck, listing)
        elif list(listing.values()) != self._ids.tolist():
            raise QueryError(f"the clips of {self._source} have changed; make a new library")
        return deck


def _flag(name: str, default: bool = False) -> bool:
    """One of the switches that PHC's trainer keeps in a global."""
    flags = getattr(sys.modules.get("phc.utils.flags"), "flags", None)
    return bool(getattr(flags, name, default))


def _turning(yaw: Any) -> torch.Tensor:
    """The matrices that turn an xyzw rotation by these angles about the world's Z axis."""
    c, s, o = (yaw / 2).cos(), (yaw / 2).sin(), torch.zeros_like(yaw)
    return torch.stack([c, -s, o, o, s, c, o, o, o, o, c, s, o, o, -s, c], dim=1).view(-1, 4, 4)


def _write_log(rot: torch.Tensor, out: torch.Tensor) -> None:
    """The shortest rotation vectors of xyzw rotations, and zeros for zeros."""
    xyz, w = rot[:, :3], rot[:, 3:]
    sine = xyz.norm(dim=1, keepdim=True).clamp_(min=1e-12)
    out.copy_(xyz * (sine / w).atan_().mul_(2).div_(sine))
