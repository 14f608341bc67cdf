"""ASAP's motion library: `humanoidverse.utils.motion_lib.motion_lib_robot`."""

from __future__ import annotations

from typing import Any

from motiondeck import Deck, Profile
from motiondeck.compat._library import Batch, Library, Robot, extended_bodies, model_path
from motiondeck.compat._load import State
from motiondeck.compat._slots import Query
from motiondeck.compat._sources import clips_by_name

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
        layout: str | None = None,
    ) -> None:
        super().__init__(motion_lib_cfg, device, 1 / 50, deck, budget=budget, layout=layout)
        extended = extended_bodies(motion_lib_cfg)
        robot = model_path(motion_lib_cfg) if deck is None else None
        deck = self._open(robot=robot, profile=Profile("phc-robot"), extra_bodies=extended)
        self._list(deck, self._list_folder(deck) or clips_by_name(deck))
        self.num_envs = num_envs
        self.mesh_parsers = Robot(deck.skeleton(int(self._ids[0])), extended)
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

        def finish(batch: Batch) -> None:
            if target_heading is not None:
                batch.turn_to(target_heading)

        in_order = None if random_sample else self._round_robin(self.num_envs, start_idx)
        self._fill_slots(self.num_envs, in_order, max_len, finish)

    def get_motion_state(self, motion_ids: Any, motion_times: Any, offset: Any = None) -> State:
        """The state of these slots at these seconds, with `offset` added to the positions."""
        query = Query(self._on, motion_ids, motion_times, offset)
        return query.shaped(self._read(lambda batch: self.mesh_parsers.state(batch, query)))
