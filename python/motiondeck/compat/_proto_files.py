"""Finding the clips that a ProtoMotions config names, in the order that it numbers them."""

from __future__ import annotations

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch

from motiondeck._deck import Deck
from motiondeck._errors import FormatError, QueryError
from motiondeck.compat._config import setting
from motiondeck.compat._decks import shared_deck
from motiondeck.compat._files import open_files, read_list


class Listing(NamedTuple):
    deck: Deck | None
    clips: list[int]
    files: list[str]
    weights: list[float]


def open_motions(path: str, **options: Any) -> Listing:
    """A YAML list, a folder of `.motion` files, one file of any number of clips, or nothing."""
    if not path:
        return Listing(None, [], [], [])
    if path.endswith(".yaml"):
        folder = os.path.dirname(path)
        listed = [(os.path.join(folder, file), weight) for file, weight in read_list(path)]
    elif os.path.isdir(path):
        # Unsorted, since checkpoints hold weights in the original's order.
        listed = [(str(file), 1.0) for file in Path(path).rglob("*.motion")]
        if not listed:
            raise FormatError(f"{path} holds no .motion files; open other formats with `deck=`")
    else:
        whole = whole_deck(shared_deck(path, deck=None, strict=True, **options))
        if len(whole.clips) == 1:
            return whole._replace(files=[path])
        # A package's clips are named after it, and then its `motion_files`.
        added = re.compile(f"^{re.escape(Path(path).stem)}/|#[0-9]+$")
        return whole._replace(files=[added.sub("", name) for name in whole.files])
    files = [file for file, _ in listed]
    deck, clips = open_files(files, os.path.abspath(path), **options)
    return Listing(deck, clips, files, [weight for _, weight in listed])


def whole_deck(deck: Deck) -> Listing:
    clips = deck.source_order.tolist()
    return Listing(deck, clips, [deck.names[clip] for clip in clips], deck.weights[clips].tolist())


def is_sharded(path: str) -> bool:
    return path.endswith(".pt") and "slurmrank" in path


def own_shard(config: Any, cycle: int) -> tuple[str, int]:
    """This rank's file and its number. ProtoMotions chooses, so that scenes stay paired with it."""
    pattern, group = os.fspath(setting(config, "motion_file", "")), torch.distributed
    if not is_sharded(pattern):
        raise QueryError("`motion_file` is not in shards; name a .pt file with `slurmrank` in it")
    if not (group.is_available() and group.is_initialized()):
        raise QueryError(f"{pattern} needs a rank; start torch.distributed, or name one shard")
    path, index = import_module("protomotions.components.motion_lib").select_motion_shard(
        pattern,
        rank=group.get_rank(),
        world_size=group.get_world_size(),
        cycle=cycle,
        shard_indices=setting(config, "motion_file_shard_indices", None),
    )
    return path, index
