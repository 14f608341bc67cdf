"""SONIC's augmentations that change a slot's joints: a freeze, another upper body, wrist noise.

SONIC applies them to a file's own frames, before it resamples those and smooths the velocities. So
a changed slot gets a clip of its own, in a copy of the deck that is freed with the load. The random
numbers come from SONIC's generators, in its order.
"""

from __future__ import annotations

import random
from contextlib import suppress
from typing import Any, Dict

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import Deck, FormatError, Profile, QueryError
from motiondeck.compat._library import Batch
from motiondeck.compat._sonic_pairs import Pairs
from motiondeck.compat._sources import clips_by_name, setting, unsupported

_Array = NDArray[Any]
_Frames = Dict[str, _Array]

_SWITCHES = ("freeze_frame_aug", "cat_upper_body_poses", "randomize_wrist_poses")
# The keys of the clips whose upper bodies SONIC replaces by default.
_NAVIGATION = ("2025", "walking_2025", "running_2025", "slow_walk_2025")
# The G1's wrist dofs. SONIC uses these numbers for every robot.
_WRISTS = [19, 20, 21, 26, 27, 28]


def augmenter_for(config: Any, deck: Deck, profile: Profile, pairs: Pairs) -> Augmenter | None:
    """`None` if the config turns no such augmentation on. `deck` was imported with `profile`."""
    switches = [name for name in _SWITCHES if setting(config, name, False)]
    if not switches:
        return None
    try:
        deck.copy().close()
    except QueryError:
        fix = "turn it off, leave `deck` out, or connect by URL"
        raise unsupported(f"`{switches[0]}` in a server's cache", fix) from None
    return Augmenter(config, deck, profile, pairs)


class Augmenter:
    """Changes some of the slots of each load for training, as a config says."""

    def __init__(self, config: Any, deck: Deck, profile: Profile, pairs: Pairs) -> None:
        self._deck = deck
        self._pairs = pairs
        self._profile = Profile("sonic", profile.fps)
        # SONIC's command passes `freeze_frame_aug_prob`, and its library reads the other key.
        passed = setting(config, "freeze_frame_aug_prob", 0.1)
        self._freeze_prob = _chance(config, "freeze_frame_aug", "freeze_frame_prob", passed)
        self._swap_prob = _chance(config, "cat_upper_body_poses", "cat_upper_body_poses_prob", 0)
        self._noise_prob = _chance(config, "randomize_wrist_poses", "randomize_wrist_prob", 0.3)
        self._noise_std: float = setting(config, "randomize_wrist_std", 0.1)
        self._prefixes = tuple(setting(config, "upper_body_augment_prefixes", _NAVIGATION))

        skeleton = deck.skeleton(int(deck.source_order[0]))
        self._dof_axes = np.array(skeleton.dof_axes)
        if self._swap_prob is not None:
            lower_bodies = np.array(list(setting(config, "lower_joint_indices_mujoco"))) + 1
            self._is_upper = ~np.isin(skeleton.dof_bodies, lower_bodies)
        is_like_g1 = skeleton.dof_bodies == list(range(1, max(len(skeleton.body_names), 30)))
        if self._noise_prob is not None and not is_like_g1:
            why = "`randomize_wrist_poses` for a robot that lacks the G1's 29 joints"
            raise unsupported(why, "set it to False")

        # The files' own frames, which are never pinned.
        self._originals = deck.variant(
            layout="joints", profile=Profile("phc-robot", grounded=profile.grounded)
        )
        self._original_ids = clips_by_name(self._originals)
        gone = clips_by_name(deck).keys() - self._original_ids.keys()
        if gone:
            raise FormatError(f"the file of `{min(gone)}` changed while it was read; try again")

    def change(self, batch: Batch) -> None:
        """Gives some slots of a batch that is not yet pinned clips of their own."""
        takes_swap = np.zeros(len(batch.ids), bool)
        if self._swap_prob is not None:
            takes_swap[:] = [key.startswith(self._prefixes) for key in batch.key_list]
        donors = batch.ids[~takes_swap].tolist()
        copy = self._deck.copy()
        # SONIC loads the clips that may give an upper body first.
        for slot in np.argsort(takes_swap, kind="stable"):
            arguments = self._changed(int(batch.ids[slot]), donors if takes_swap[slot] else [])
            if arguments is not None:
                name = f"{batch.keys[slot]} in slot {slot}"
                batch.ids[slot] = copy.add(name, profile=self._profile, **arguments)
                batch.deck = copy
        if batch.deck is copy:
            # The reads have left their clips in the cache, where they would add to the load's peak.
            copy.trim()

    def _changed(self, clip: int, donors: list[int]) -> dict[str, Any] | None:
        """Draws a slot's changes. If there are any, gives the arguments of `Deck.add`."""
        original = self._original(clip)
        count = int(self._originals.num_frames[original])
        last = None
        if self._freeze_prob is not None and np.random.random() < self._freeze_prob:
            last = np.random.randint(count)
        upper_body = None
        if self._swap_prob is not None and random.random() < self._swap_prob and donors:
            upper_body = self._stretch_of(random.choice(donors), count)
        noise = None
        if self._noise_prob is not None and random.random() < self._noise_prob:
            noise = torch.randn(count, len(_WRISTS), 3, device="cpu").numpy() * self._noise_std
        if last is None and upper_body is None and noise is None:
            return None

        frames = self._originals.read(original, fields=["root_pos", "root_rot", "dof_pos"])
        fps = float(self._deck.fps[clip])
        own_fps = float(self._originals.fps[original])
        channels = self._paired(clip)
        if last is not None:
            frames = _frozen(frames, last)
            channels = _frozen(channels, int(last * fps / own_fps))
        if upper_body is not None:
            frames["dof_pos"][:, self._is_upper] = upper_body[:, self._is_upper]
        positions = np.arange(self._deck.num_frames[clip]) * own_fps / fps
        dof_pos = _lerp(frames["dof_pos"], positions)
        if noise is not None:
            axes = self._dof_axes[_WRISTS]
            noisy = frames["dof_pos"][:, _WRISTS, None] * axes + noise
            wrists = _log(_slerp(_exp(noisy), positions))
            turns = dof_pos[..., None] * self._dof_axes
            turns[:, _WRISTS] = wrists
            channels["local_aa"] = np.pad(turns, [(0, 0), (1, 0), (0, 0)])
            # The noise leaves a joint's axis, and SONIC takes a vector's sum for the joint's angle.
            dof_pos[:, _WRISTS] = wrists.sum(-1) * axes.sum(-1)
        return {
            "fps": fps,
            "root_pos": _lerp(frames["root_pos"], positions),
            "root_rot": _slerp(frames["root_rot"], positions),
            "dof_pos": dof_pos,
            "channels": {**channels, **self._actions(clip)},
        }

    def _original(self, clip: int) -> int:
        return self._original_ids[self._deck.names[clip]]

    def _stretch_of(self, clip: int, count: int) -> _Array:
        """`count` random consecutive frames of a clip's dofs. A shorter clip plays to and fro."""
        dof_pos = self._originals.read(self._original(clip), fields="dof_pos")["dof_pos"]
        if len(dof_pos) >= count:
            start = random.randint(0, len(dof_pos) - count)
            return dof_pos[start : start + count]
        to_and_fro: _Array = np.concatenate([dof_pos, dof_pos[-2::-1]])
        return to_and_fro[np.arange(count) % len(to_and_fro)]

    def _paired(self, clip: int) -> _Frames:
        """A clip's channels of paired motion. Those of only 0 and 1 become flags, a bit each."""
        names = self._pairs.channels + self._pairs.flags
        channels = self._deck.read(clip, fields=names) if names else {}
        return {
            name: values.astype(bool) if ((values == 0) | (values == 1)).all() else values
            for name, values in channels.items()
        }

    def _actions(self, clip: int) -> dict[str, tuple[_Array, str]]:
        """The channel `action`, which few files have."""
        with suppress(QueryError):
            return {"action": (self._deck.read(clip, fields="action")["action"], "hold")}
        return {}


def _chance(config: Any, switch: str, key: str, default: float) -> float | None:
    """An augmentation's probability, or `None` if it is off."""
    return float(setting(config, key, default)) if setting(config, switch, False) else None


def _frozen(arrays: _Frames, last: int) -> _Frames:
    """The arrays with the frame `last` in place of all later ones."""
    return {name: it[np.minimum(np.arange(len(it)), last)] for name, it in arrays.items()}


def _around(frames: _Array, positions: _Array) -> tuple[_Array, _Array, _Array]:
    """The frames on both sides of fractional frame numbers, and the later one's share."""
    early = np.minimum(positions.astype(int), len(frames) - 1)
    share = (positions - early).reshape(-1, *[1] * (frames.ndim - 1))
    return frames[early], frames[np.minimum(early + 1, len(frames) - 1)], share


def _lerp(frames: _Array, positions: _Array) -> _Array:
    early, late, share = _around(frames, positions)
    values: _Array = early + share * (late - early)
    return values


def _slerp(frames: _Array, positions: _Array) -> _Array:
    early, late, share = _around(frames.astype(np.float64), positions)
    cos = (early * late).sum(-1, keepdims=True)
    # In half turns, for `sinc`, which needs no special case where the two are the same.
    angle = np.arccos(np.minimum(np.abs(cos), 1)) / np.pi
    rest = 1 - share
    late_weight = np.copysign(share * np.sinc(share * angle), cos)
    quats: _Array = (rest * np.sinc(rest * angle) * early + late_weight * late) / np.sinc(angle)
    return quats


def _exp(vectors: _Array) -> _Array:
    """Rotation vectors as xyzw."""
    half = np.linalg.norm(vectors, axis=-1, keepdims=True) / 2
    return np.concatenate([vectors * np.sinc(half / np.pi) / 2, np.cos(half)], axis=-1)


def _log(quats: _Array) -> _Array:
    """The rotation vectors of xyzw quaternions."""
    half = np.arctan2(np.linalg.norm(quats[..., :3], axis=-1, keepdims=True), quats[..., 3:])
    vectors: _Array = 2 * quats[..., :3] / np.sinc(half / np.pi)
    return vectors
