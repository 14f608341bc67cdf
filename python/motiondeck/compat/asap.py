"""ASAP's motion library: `humanoidverse.utils.motion_lib.motion_lib_robot`."""

from __future__ import annotations

from typing import Any

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck.compat import _listing, _robot
from motiondeck.compat._batch import Batch
from motiondeck.compat._config import setting
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._library import Library
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, State

__all__ = ["MotionLibRobot"]


class MotionLibRobot(Library):
    """A robot's clips, in one slot for each environment.

    The config has `motion_file`, `asset.assetRoot`, `asset.assetFileName`, `extend_config` and
    `step_dt`. `motiondeck.compat` describes the keywords.
    """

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
        extended = _robot.extended_bodies(config)
        source = setting(config, "motion_file", None if deck is not None else ...)
        deck = shared_deck(
            source,
            robot=_robot.model_path(config) if deck is None else None,
            profile=Profile("phc-robot"),
            extra_bodies=extended,
            device=device,
            budget=budget,
            deck=deck,
            layout=layout,
        )
        self._list(deck, _listing.of_folder(deck, source) or _listing.in_source_order(deck))
        self.num_envs = num_envs
        self.mesh_parsers = _robot.Robot(deck, extended, int(self._ids[0]))
        self.num_bodies = self.num_joints = self.mesh_parsers.num_bodies

    def load_motions(
        self,
        random_sample: bool = True,
        start_idx: int = 0,
        max_len: int = -1,
        target_heading: Any = None,
    ) -> None:
        """Fills every slot anew: by the weights, or else in order from clip `start_idx`.

        `max_len` cuts longer clips to a random window of that many frames. `target_heading` is an
        xyzw rotation, and turns each clip so that it starts out facing that way.
        """

        def finish(batch: Batch, frames: Frames) -> None:
            if target_heading is not None:
                batch.turn_to(frames, target_heading)

        in_order = None if random_sample else self._round_robin(self.num_envs, start_idx)
        self._load(self.num_envs, in_order, max_len, finish)

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        with self._slots.reading() as (frames, batch):
            return query.shaped(self.mesh_parsers._state(batch, frames, query))
