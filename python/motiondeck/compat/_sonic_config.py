"""The parts of SONIC's config that choose its clips, and those that we must refuse."""

from __future__ import annotations

import os
import random
import re
from typing import Any

from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck.compat import _listing
from motiondeck.compat._config import setting, unsupported

_NO_DATA = ("dummy", "zeros")
_NAVIGATION = ("2025", "walking_2025", "running_2025", "slow_walk_2025")


def listing(deck: Deck, source: Any, config: Any) -> _listing.Listing:
    """In a folder, a clip's key is its file's name."""
    files = _listing.of_folder(deck, source, recursive=True)
    clips = {os.path.splitext(os.path.basename(path))[0]: clip for path, clip in files.items()}
    clips = clips or _listing.in_source_order(deck)
    keys = _filtered(clips, setting(config, "filter_motion_keys", None))
    unwanted = tuple(setting(config, "remove_motion_keys", ()))
    keys = [key for key in keys if not key.startswith(unwanted)]
    most = setting(config, "max_unique_motions", len(keys))
    if len(keys) > most:
        keys = random.sample(sorted(keys), most)
    return {key: clips[key] for key in keys}


def _filtered(clips: _listing.Listing, patterns: Any) -> list[str]:
    if patterns is None:
        return list(clips)
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    if all(pattern in clips for pattern in patterns):
        return list(patterns)
    try:
        compiled = [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        why = f"`filter_motion_keys` has {error.pattern!r}: {error}"
        raise QueryError(f"{why}; give keys or regular expressions") from None
    return sorted(key for key in clips if any(it.fullmatch(key) for it in compiled))


def refuse_unsupported(config: Any) -> None:
    for name in ("smpl_motion_file", "soma_motion_file"):
        if setting(config, name, "dummy") not in _NO_DATA:
            raise unsupported(f"paired human motion in `{name}`", "set it to `dummy` or to null")
    for name, unused in [
        ("object_motion_file", None),
        ("randomize_wrist_poses", False),
        ("hand_dof_count", 0),
        ("motion_fps_scale", 1),
    ]:
        if setting(config, name, unused) != unused:
            raise unsupported(f"SONIC's `{name}`", f"set it to {unused}")


def refuse_upper_body_swaps(config: Any, keys: list[str]) -> None:
    """The original changes only clips with certain keys, so without those it is harmless."""
    if setting(config, "cat_upper_body_poses", False):
        prefixes = tuple(setting(config, "upper_body_augment_prefixes", _NAVIGATION))
        for key in keys:
            if key.startswith(prefixes) and setting(config, "cat_upper_body_poses_prob", 0) > 0:
                raise unsupported(f"`cat_upper_body_poses`, as for `{key}`", "set it to False")
