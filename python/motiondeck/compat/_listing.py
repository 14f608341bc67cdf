"""Which of a deck's clips PHC's libraries list, in what order and under which keys.

Checkpoints hold weights by place in this list, so it is the originals' wherever theirs is defined.
"""

from __future__ import annotations

import glob
import os
from typing import Any, Dict, Iterable

from motiondeck._deck import Deck

# Dataset ids by key, in the library's order.
Listing = Dict[str, int]


def in_source_order(deck: Deck) -> Listing:
    names = deck.names
    return {names[clip]: clip for clip in map(int, deck.source_order)}


def of_folder(deck: Deck, motion_file: Any, *, recursive: bool = False) -> Listing:
    """A clip for each `.pkl` in a folder, by its path. Empty if there is no such folder or clip."""
    if not isinstance(motion_file, (str, os.PathLike)) or not os.path.isdir(motion_file):
        return {}
    folder = os.fspath(motion_file)
    pattern = os.path.join(glob.escape(folder), *["**"] * recursive, "*.pkl")
    return _clips_of(glob.iglob(pattern, recursive=recursive), folder, in_source_order(deck))


def _clips_of(paths: Iterable[str], folder: str, ids: Listing) -> Listing:
    firsts: Listing = {}
    for name, clip in ids.items():
        firsts.setdefault(os.path.dirname(name), clip)
    listing = {}
    for path in paths:
        file = os.path.relpath(path, folder)
        stem = os.path.splitext(file)[0]
        # Of a file with several clips, the originals take the one named after it, or the first.
        found = (ids.get(file), ids.get(stem), ids.get(f"{stem}/{os.path.basename(stem)}"))
        clips = [clip for clip in (*found, firsts.get(stem)) if clip is not None]
        if clips:
            listing[path] = clips[0]
    return listing
