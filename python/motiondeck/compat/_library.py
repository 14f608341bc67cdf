"""What the libraries of PHC, ASAP and SONIC share: a list of clips, weights, and batches of slots.

The originals bake a slot's heading and crop into its own copy of the clip. Here slots share the
clip, and the heading and crop are applied as it is read.
"""

from __future__ import annotations

import glob
import math
import os
from enum import Enum
from functools import cached_property, partial
from typing import Any, Callable, Generic, Iterable, Sequence, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import Deck, FormatError, QueryError, Skeleton
from motiondeck.compat._load import Load, State
from motiondeck.compat._slots import Query, SlotLibrary, by_slot, random_times
from motiondeck.compat._sources import clips_by_name, open_deck, setting

_Value = TypeVar("_Value")

# The share of draws that stays uniform under the soft rule, so that no clip is dropped for good.
_FLOOR = 0.1
# About one slab of the cache, for an SMPL figure.
_MOST_UNHELD_FRAMES = 50_000
# For each of a sample's fields: its key for the model's bodies, and for the extended ones too.
_BODY_KEYS = {
    "body_pos": ("rg_pos", "rg_pos_t"),
    "body_rot": ("rb_rot", "rg_rot_t"),
    "body_vel": ("body_vel", "body_vel_t"),
    "body_ang_vel": ("body_ang_vel", "body_ang_vel_t"),
}


class FixHeightMode(Enum):
    """Whether each clip is moved up or down so that its first frame touches the floor."""

    no_fix = 0
    full_fix = 1
    ankle_fix = 2


def height_mode(mode: Any) -> FixHeightMode:
    """A config's mode, which may be the trainer's own enum, a name or a number."""
    name = getattr(mode, "name", mode)
    for known in FixHeightMode:
        if name in (known.name, known.value):
            return known
    raise QueryError(f"`fix_height` is {mode!r}; give a `FixHeightMode`")


def fixes_height(mode: Any) -> bool:
    return height_mode(mode) is not FixHeightMode.no_fix


class Batch(Load):
    """One load's tables, with a row for each slot. An optional one is `None` in place of zeros."""

    def __init__(
        self, deck: Deck, ids: Any, clips: torch.Tensor, keys: NDArray[np.str_], max_len: int
    ) -> None:
        """`clips` are places in the library's `ids` and `keys`. A `max_len` of -1 crops none."""
        if max_len != -1 and max_len < 1:
            raise QueryError(f"the longest clip is set to {max_len} frames; give -1 for no limit")
        places = clips.cpu().numpy()
        super().__init__(deck, ids[places], clips.device)
        self.clips = clips
        self.keys: NDArray[np.str_] = keys[places]
        self._num_clips = len(keys)
        self._frames_read = 0
        whole = torch.tensor(deck.num_frames[self.ids].astype(np.int64))
        rate = torch.tensor(deck.fps[self.ids]).double()
        kept = whole if max_len == -1 else whole.clamp(max=max_len)
        self.num_frames = kept.to(self.device)
        self.fps = rate.to(self.device, torch.float32)
        self.dt = (1 / rate).to(self.device, torch.float32)
        self.lengths = (1 / rate * (kept - 1)).to(self.device, torch.float32)
        self.first_frames = np.zeros(len(places), np.int64)
        # Where a crop starts and ends, in float64 seconds of the whole clip.
        self.window: torch.Tensor | None = None
        if not torch.equal(kept, whole):
            first = (torch.rand(len(whole), dtype=torch.float64) * (whole - kept + 1)).floor()
            window = torch.stack([first, first + kept - 1], dim=1) / rate[:, None]
            self.first_frames = first.long().numpy()
            self.window = window.to(self.device)
        self.yaw: torch.Tensor | None = None
        self.shift: torch.Tensor | None = None
        # The body shapes of an SMPL figure's slots, if any is not the deck's.
        self.shapes: Any = None
        # The tables that only some libraries keep.
        self.extras: dict[str, torch.Tensor] = {}

    @cached_property
    def slots(self) -> torch.Tensor:
        return torch.arange(len(self.clips), device=self.device)

    @cached_property
    def key_list(self) -> list[str]:
        return [str(key) for key in self.keys]

    @cached_property
    def length_starts(self) -> torch.Tensor:
        return self.num_frames.cumsum(0) - self.num_frames

    @cached_property
    def one_hot(self) -> torch.Tensor:
        """Each slot's clip as a one-hot row. It is large, and few tasks read it."""
        return torch.nn.functional.one_hot(self.clips, self._num_clips)

    def state(self, slots: Any, times: Any, offset: Any = None, **options: Any) -> State:
        """`sample` at [B] slots and times, with each slot's crop, heading and shift applied."""
        times, blending = self.clip_times(slots, times)
        return self.sample(
            slots, times, blending=blending, **self.placement(slots, offset), **options
        )

    def clip_times(self, slots: Any, times: Any) -> tuple[torch.Tensor, str | None]:
        """Times in these slots as times in their whole clips, and the `blending` for those."""
        if self.window is None:
            return times, "phc"
        # Float32 is too coarse for a time that is counted from before the window.
        start, end = by_slot(self.window, slots).unbind(1)
        return torch.minimum(start + times.clamp(min=0), end), None

    def placement(self, slots: Any, offset: Any = None) -> dict[str, Any]:
        """The `yaw` and `offset` of a sample."""
        if self.shift is not None:
            shift = by_slot(self.shift, slots)
            offset = shift if offset is None else shift.add_(offset)
        return {"yaw": None if self.yaw is None else by_slot(self.yaw, slots), "offset": offset}

    def whole_clip(self, clip: int, *fields: str) -> State:
        """Every frame of one of the deck's clips, on the host. The batch need not be pinned."""
        frames = self.deck.read(clip, fields=fields)
        # A read leaves its clip in the cache, beside the old load, and this cache evicts nothing.
        self._frames_read += len(frames[fields[0]])
        if self.is_unbounded and self._frames_read > _MOST_UNHELD_FRAMES:
            self._frames_read = 0
            self.trim()
        return {name: torch.from_numpy(values) for name, values in frames.items()}

    def at_start(self, name: str) -> torch.Tensor:
        """A field or channel in each slot's first frame."""
        return self.state(self.slots, torch.zeros_like(self.lengths), fields=name)[name]

    def turn_at_random(self) -> None:
        self.yaw = (2 * torch.rand_like(self.lengths) - 1) * math.pi

    def turn_to(self, heading: Any) -> None:
        """Makes each slot start out facing as this xyzw rotation does."""
        target = torch.as_tensor(heading, dtype=torch.float32, device=self.device).flatten()
        if len(target) != 4 or not 0.9 < float(target.norm()) < 1.1:
            raise QueryError(f"`target_heading` is {heading}; give one unit quaternion, as xyzw")
        self.yaw = _heading(target) - _heading(self.at_start("root_rot"))

    def move(self, shift: torch.Tensor) -> None:
        self.shift = shift if self.shift is None else self.shift + shift

    def stand_on_floor(self) -> None:
        """Stands each crop's first frame on the floor, as the import did for whole clips."""
        if self.window is not None:
            self.move(torch.nn.functional.pad(-self.at_start("floor")[:, None], (2, 0)))


def _heading(rot: torch.Tensor) -> torch.Tensor:
    """The angle about Z of the X axis of xyzw rotations."""
    x, y, z, w = rot.unbind(-1)
    return torch.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


class Robot:
    """A library's `mesh_parsers`: the model's bodies, and then the extended ones."""

    def __init__(self, skeleton: Skeleton, extended: Sequence[dict[str, Any]] = ()) -> None:
        added = [body["joint_name"] for body in extended]
        self.body_names = [name for name in skeleton.body_names if name not in added]
        self.body_names_augment = self.body_names + added
        self.dof_names = list(skeleton.dof_names)
        self.num_bodies = len(self.body_names)
        self.num_bodies_augment = len(self.body_names_augment)
        self.num_dof = len(self.dof_names)
        self.dof_axis = torch.tensor(skeleton.dof_axes)
        # A deck has each extra body beside its parent.
        is_in_order = self.body_names_augment == list(skeleton.body_names)
        self._selection = None if is_in_order else self.body_names_augment

    def state(self, batch: Batch, query: Query) -> State:
        """What `get_motion_state` returns in PHC and ASAP."""
        state = batch.state(query.slots, query.when, query.offset, bodies=self._selection)
        is_extended = self.num_bodies_augment > self.num_bodies
        for name, (plain, extended) in _BODY_KEYS.items():
            values = state[extended] = state.pop(name)
            state[plain] = values.narrow_copy(1, 0, self.num_bodies) if is_extended else values
        like = state["root_pos"]
        state["motion_aa"] = like.new_zeros(len(like), 3 * self.num_bodies)
        state["motion_bodies"] = like.new_zeros(len(like), 17)
        return state


class FromBatch(Generic[_Value]):
    """An attribute that is read from the current `Batch`."""

    def __init__(self, part: Callable[[Batch], _Value]) -> None:
        self._part = part

    def __get__(self, library: Library | None, _: object = None) -> _Value:
        if library is None:
            return self  # type: ignore[return-value]
        return self._part(library._loaded)


class Library(SlotLibrary[Batch]):
    """A list of clips, of which `load_motions` puts one in each slot. Motion ids are slots."""

    _motion_lengths = FromBatch(lambda batch: batch.lengths)
    _motion_fps = FromBatch(lambda batch: batch.fps)
    _motion_dt = FromBatch(lambda batch: batch.dt)
    _motion_num_frames = FromBatch(lambda batch: batch.num_frames)
    _num_motions = FromBatch(lambda batch: len(batch.clips))
    curr_motion_keys: FromBatch[Any] = FromBatch(lambda batch: batch.keys)
    length_starts = FromBatch(lambda batch: batch.length_starts)
    motion_ids = FromBatch(lambda batch: batch.slots)
    one_hot_motions = FromBatch(lambda batch: batch.one_hot)

    def __init__(
        self, config: Any, device: Any, step_dt: float, deck: Deck | None, **keywords: Any
    ) -> None:
        super().__init__(device)
        self.m_cfg = config
        self._device = device
        self._sim_fps: float = 1 / setting(config, "step_dt", step_dt)
        self._has_own_deck = deck is None
        self._source = setting(config, "motion_file", ... if deck is None else None)
        self._open = partial(open_deck, self._source, device=self._on, deck=deck, **keywords)

    def _list_folder(
        self, deck: Deck, pattern: str = "*.pkl", key: Callable[[str], str] = str
    ) -> dict[str, int]:
        """A clip for each file in `motion_file`, by `key` of its path. Empty if it is no folder.

        The order is the originals', because checkpoints hold weights by place in the list.
        """
        if not isinstance(self._source, (str, os.PathLike)) or not os.path.isdir(self._source):
            return {}
        folder = os.fspath(self._source)
        ids = clips_by_name(deck)
        firsts = {os.path.dirname(name): clip for name, clip in reversed(ids.items())}
        listing = {}
        for path in glob.iglob(os.path.join(glob.escape(folder), pattern), recursive=True):
            file = os.path.relpath(path, folder)
            stem = os.path.splitext(file)[0]
            # Of a file with several clips, the originals take the one named after it, or the first.
            found = (ids.get(file), ids.get(stem), ids.get(f"{stem}/{os.path.basename(stem)}"))
            clips = [clip for clip in (*found, firsts.get(stem)) if clip is not None]
            if clips:
                listing[key(path)] = clips[0]
        if listing and not self._has_own_deck:
            # The caller's deck may also have clips from `add` or from other sources.
            files = {name for it in os.listdir(folder) for name in (it, os.path.splitext(it)[0])}
            listing.update({name: ids[name] for name in ids if name.split("/")[0] not in files})
        return listing

    def _list(self, deck: Deck, listing: dict[str, int]) -> None:
        """Takes these clips, given as ids by key, as the library's list. All are equally likely."""
        if not listing:
            raise FormatError("the config's filters leave no clip; loosen them")
        self._deck = deck
        self._ids = np.fromiter(listing.values(), np.int64)
        self._motion_data_keys: NDArray[np.str_] = np.array(list(listing))
        self._num_unique_motions = len(listing)
        self._termination_history = torch.zeros(len(listing), device=self._on)
        self._success_rate = torch.zeros_like(self._termination_history)
        self._sampling_history = torch.zeros_like(self._termination_history)
        self._sampling_prob = self._uniform()

    @property
    def _curr_motion_ids(self) -> torch.Tensor | None:
        return self._loaded.clips if self._load is not None else None

    @property
    def _sampling_batch_prob(self) -> torch.Tensor:
        # A clip that is likely has many slots already, which must not count in its favour twice.
        batch = self._loaded
        weights = self._sampling_prob[batch.clips] / batch.extras["expected"] + 1e-30
        return weights / weights.sum()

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
        return random_times(self.get_motion_length(motion_ids), truncate_time)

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

    def _fill_slots(
        self,
        count: int,
        in_order: torch.Tensor | None,
        max_len: int,
        finish: Callable[[Batch], None],
    ) -> None:
        """Draws a batch and loads it. `finish` may read the batch."""
        self._replace_load(self._draw(count, in_order, max_len, self._deck), finish)

    def _draw(self, count: int, in_order: torch.Tensor | None, max_len: int, deck: Deck) -> Batch:
        """A batch of the clips `in_order`, or else of `count` random ones. It is not pinned yet."""
        if count < 1:
            raise QueryError(f"there are {count} slots to load; give at least one environment")
        if in_order is None:
            clips = torch.multinomial(self._sampling_prob, count, replacement=True).to(self._on)
            expected = count * self._sampling_prob.to(self._on)[clips]
        else:
            clips = in_order.to(self._on)
            expected = torch.bincount(clips)[clips].float()
        batch = Batch(deck, self._ids, clips, self._motion_data_keys, max_len)
        # How many slots each slot's clip was expected to get.
        batch.extras["expected"] = expected
        return batch

    def _round_robin(self, count: int, start_idx: int) -> torch.Tensor:
        return (torch.arange(count) + start_idx) % self._num_unique_motions

    def _sample(self, motion_ids: Any, motion_times: Any, **options: Any) -> State:
        query = Query(self._on, motion_ids, motion_times)
        state = self._read(lambda batch: batch.state(query.slots, query.when, **options))
        return query.shaped(state)

    def _steps(self, motion_ids: Any) -> torch.Tensor:
        batch = self._loaded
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


def model_path(config: Any) -> str:
    """The model that a config of ASAP or SONIC names."""
    folder: str = setting(config, "asset.assetRoot")
    return os.path.join(folder, setting(config, "asset.assetFileName"))


def extended_bodies(config: Any) -> list[dict[str, Any]]:
    """A config's `extend_config`, as the plain dicts that `extra_bodies` takes."""
    keys = ("joint_name", "parent_name", "pos", "rot")
    return [{key: setting(it, key) for key in keys} for it in setting(config, "extend_config", ())]
