"""What the libraries of PHC, ASAP and SONIC have in common: slots, and weights to fill them by."""

from __future__ import annotations

from enum import Enum
from typing import Any, Callable, Generic, Iterable, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck._deck import Deck
from motiondeck._errors import FormatError, QueryError
from motiondeck.compat._batch import Batch
from motiondeck.compat._decks import device_of
from motiondeck.compat._listing import Listing
from motiondeck.compat._query import Query
from motiondeck.compat._slots import Frames, Slots, State, by_slot

_Value = TypeVar("_Value")

# The share of draws that stays uniform under the soft rule, so that no clip is dropped for good.
_FLOOR = 0.1


class FixHeightMode(Enum):
    """Whether each clip is moved up or down so that its first frame touches the floor."""

    no_fix = 0
    full_fix = 1
    ankle_fix = 2


def fixes_height(mode: Any) -> bool:
    """`mode` is ours, the trainer's own enum, its name or its number."""
    name = getattr(mode, "name", mode)
    for known in FixHeightMode:
        if name in (known.name, known.value):
            return known is not FixHeightMode.no_fix
    raise QueryError(f"`fix_height` is {mode!r}; give a `FixHeightMode`")


class OfLoad(Generic[_Value]):
    """An attribute that is a part of the current load's `Batch`."""

    def __init__(self, part: Callable[[Batch], _Value]) -> None:
        self._part = part

    def __get__(self, library: Library | None, _: object = None) -> _Value:
        if library is None:
            return self  # type: ignore[return-value]
        return self._part(library._slots.tables)


class Library:
    """A list of clips, of which `load_motions` puts one in each slot. Motion ids are slots."""

    _motion_lengths = OfLoad(lambda batch: batch.lengths)
    _motion_fps = OfLoad(lambda batch: batch.fps)
    _motion_dt = OfLoad(lambda batch: batch.dt)
    _motion_num_frames = OfLoad(lambda batch: batch.num_frames)
    _num_motions = OfLoad(lambda batch: len(batch.clips))
    curr_motion_keys: OfLoad[Any] = OfLoad(lambda batch: batch.keys)
    length_starts = OfLoad(lambda batch: batch.length_starts)
    motion_ids = OfLoad(lambda batch: batch.slots)
    one_hot_motions = OfLoad(lambda batch: batch.one_hot)

    def __init__(self, config: Any, device: Any, step_dt: float) -> None:
        self.m_cfg, self._device, self._sim_fps = config, device, 1 / step_dt
        self._on = device_of(device)
        self._slots: Slots[Batch] = Slots(self._on)

    def _list(self, deck: Deck, listing: Listing) -> None:
        """Takes these clips of a deck as the library's, all equally likely."""
        if not listing:
            raise FormatError("the config's filters leave no clip; loosen them")
        self._deck, self._ids = deck, np.fromiter(listing.values(), np.int64)
        self._motion_data_keys: NDArray[np.str_] = np.array(list(listing))
        self._num_unique_motions = len(listing)
        self._termination_history = torch.zeros(len(listing), device=self._on)
        self._success_rate = torch.zeros_like(self._termination_history)
        self._sampling_history = torch.zeros_like(self._termination_history)
        self._sampling_prob = self._uniform()

    @property
    def _curr_motion_ids(self) -> torch.Tensor | None:
        return self._slots.tables.clips if self._slots.is_loaded else None

    @property
    def _sampling_batch_prob(self) -> torch.Tensor:
        # A clip that is likely has many slots already, which must not count in its favour twice.
        batch = self._slots.tables
        weights = self._sampling_prob[batch.clips] / batch.expected + 1e-30
        return weights / weights.sum()

    def clear_cache(self) -> None:
        """Releases the loaded clips and returns their memory. The next read loads them again."""
        self._slots.clear()

    def num_motions(self) -> int:
        """How many slots are loaded."""
        return self._num_motions

    def get_total_length(self) -> torch.Tensor:
        """The seconds in all slots together."""
        return self._motion_lengths.sum()

    def get_motion_length(self, motion_ids: Any = None) -> torch.Tensor:
        """The seconds in these slots, or in each."""
        lengths = self._motion_lengths
        return lengths.clone() if motion_ids is None else by_slot(lengths, motion_ids)

    def get_motion_num_steps(self, motion_ids: Any = None) -> torch.Tensor:
        """How many simulation steps the frames of these slots take, or those of each."""
        return self._steps(motion_ids).ceil().int()

    def get_motion_actions(self, motion_ids: Any, motion_times: Any) -> torch.Tensor:
        """The file's `action` in the frame at or before each time."""
        return self._sample(motion_ids, motion_times, fields="action")["action"]

    def sample_motions(self, n: int) -> torch.Tensor:
        """`n` random slots, whose clips follow the sampling weights."""
        if n == 0:
            return torch.zeros(0, dtype=torch.int64, device=self._on)
        return torch.multinomial(self._sampling_batch_prob, n, replacement=True)

    def sample_time(self, motion_ids: Any, truncate_time: float | None = None) -> torch.Tensor:
        """A random time in each of these slots, at least `truncate_time` before its end, or 0."""
        lengths = self.get_motion_length(motion_ids)
        if truncate_time is not None:
            if not truncate_time >= 0:
                raise QueryError(f"`truncate_time` is {truncate_time}; give 0 or more seconds")
            lengths.sub_(truncate_time).clamp_(min=0)
        return lengths.mul_(torch.rand_like(lengths))

    def update_hard_sampling_weight(self, failed_keys: Iterable[str]) -> None:
        """Draws only these clips from now on, or all alike if there are none."""
        failed = self._flags(failed_keys)
        self._sampling_prob = failed / failed.sum() if failed.any() else self._uniform()

    def update_soft_sampling_weight(self, failed_keys: Iterable[str]) -> None:
        """Counts a failure for each of these clips, and draws by the counts, or all alike."""
        failed = self._flags(failed_keys)
        if failed.any():
            self.update_sampling_prob(self._termination_history + failed)
        else:
            self._sampling_prob = self._uniform()

    def update_sampling_prob(self, termination_history: Any) -> bool:
        """Restores the counts of failures, unless they are all zero or for another list."""
        counts = torch.as_tensor(termination_history, dtype=torch.float32, device=self._on)
        if len(counts) != self._num_unique_motions or not counts.sum() > 0:
            return False
        if not (counts.isfinite() & (counts >= 0)).all():
            raise QueryError("`termination_history` holds counts; give finite ones of 0 or more")
        self._sampling_prob = (1 - _FLOOR) * counts / counts.sum() + _FLOOR * self._uniform()
        self._termination_history = counts
        return True

    def _load(
        self,
        count: int,
        in_order: torch.Tensor | None,
        max_len: int,
        finish: Callable[[Batch, Frames], None],
        deck: Deck | None = None,
    ) -> None:
        """Fills `count` slots with the clips `in_order`, or else with random ones."""
        if count < 1:
            raise QueryError(f"there are {count} slots to load; give at least one environment")
        if in_order is None:
            clips = torch.multinomial(self._sampling_prob, count, replacement=True).to(self._on)
            expected = count * self._sampling_prob.to(self._on)[clips]
        else:
            clips = in_order.to(self._on)
            expected = torch.bincount(clips)[clips].float()
        deck = self._deck if deck is None else deck
        places = clips.cpu().numpy()
        ids = self._ids[places]
        num_frames, fps = deck.num_frames[ids], deck.fps[ids]
        listed = {"num_clips": len(self._ids), "keys": self._motion_data_keys[places]}

        def tabulate(frames: Frames) -> Batch:
            batch = Batch.cropped(
                num_frames, fps, max_len, clips=clips, expected=expected, **listed
            )
            finish(batch, frames)
            return batch

        self._slots.load(deck, ids, tabulate)

    def _round_robin(self, count: int, start_idx: int) -> torch.Tensor:
        return (torch.arange(count) + start_idx) % self._num_unique_motions

    def _sample(self, motion_ids: Any, motion_times: Any, **options: Any) -> State:
        query = Query(self._on, motion_ids, motion_times)
        with self._slots.reading() as (frames, batch):
            return query.shaped(batch.sample(frames, query.slots, query.when, **options))

    def _steps(self, motion_ids: Any) -> torch.Tensor:
        batch = self._slots.tables
        steps = batch.num_frames * self._sim_fps / batch.fps
        return steps if motion_ids is None else by_slot(steps, motion_ids)

    def _uniform(self) -> torch.Tensor:
        return torch.ones(self._num_unique_motions, device=self._on) / self._num_unique_motions

    def _flags(self, keys: Iterable[str]) -> torch.Tensor:
        """1 for the clips with these keys, and 0 for the others."""
        keys = {str(key) for key in keys}
        unknown = keys.difference(self._motion_data_keys.tolist())
        if unknown:
            raise QueryError(f"there is no clip `{min(unknown)}`; give `_motion_data_keys`")
        flags = [key in keys for key in self._motion_data_keys.tolist()]
        return torch.tensor(flags, dtype=torch.float32, device=self._on)
