"""Which deck a library object reads. Objects over the same files share one cache."""

from __future__ import annotations

import json
import os
import threading
import weakref
from typing import Any, NamedTuple, Sequence

import torch

from motiondeck._deck import Deck, open_variant
from motiondeck._errors import QueryError


class _Key(NamedTuple):
    files: str
    budget: int | str | None
    variant: str


# A deck closes when the last object that reads it goes.
_decks: weakref.WeakValueDictionary[_Key, Deck] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def device_of(device: Any) -> torch.device:
    """A trainer's device, with the number of its GPU filled in."""
    found = torch.device(device)
    if found.type == "cuda" and found.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return found


def shared_deck(
    sources: Any,
    *,
    profile: str | None,
    device: Any,
    budget: int | str | None,
    deck: Deck | None,
    layout: str,
    extra_bodies: Sequence[Any] = (),
    **options: Any,
) -> Deck:
    """`sources` imported by a profile, or else the sources of `deck`, in its cache.

    `options` are those of `motiondeck.open`. With no `budget`, any cache of these files will do.
    """
    if deck is not None:
        if not isinstance(deck, Deck):
            raise QueryError(
                f"`deck` is {deck!r}; give what `motiondeck.open` or `connect` returns"
            )
        if budget is not None:
            raise QueryError("`deck` has a budget already; leave `budget` out")
        return deck._variant(layout, profile, extra_bodies)

    on = device_of(device)
    where = str(on) if on.type == "cuda" else "cpu"
    others = {name: _stamps(it) if name == "robot" else it for name, it in sorted(options.items())}
    files, variant = repr((_stamps(sources), others, where)), repr((layout, profile, extra_bodies))
    with _opening:
        alike = [
            (key, known)
            for key, known in _decks.items()
            if key.files == files and budget in (None, key.budget)
        ]
        for key, known in alike:
            if key.variant == variant:
                return known
        if alike:
            key, known = alike[0]
            budget, opened = key.budget, known._variant(layout, profile, extra_bodies)
        else:
            options.update(device=where, budget=budget, layout=layout, extra_bodies=extra_bodies)
            opened = open_variant(sources, profile=profile, **options)
        _decks[_Key(files, budget, variant)] = opened
        return opened


def model_bodies(deck: Deck, clip: int) -> list[dict[str, Any]]:
    """The bodies of a clip's skeleton, with their rest poses and joints."""
    model = json.loads(deck._link.catalog.core.model_json(deck.skeleton(clip).id))
    return list(model["bodies"])


def _stamps(paths: Any) -> list[object]:
    """What tells one path or several from others, and from what they were before a change."""
    if paths is None:
        return []
    return [_stamp(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]


def _stamp(path: str | os.PathLike[str]) -> object:
    try:
        found = os.stat(path)
    except OSError:
        return os.fspath(path)  # A URL, or a mistake that opening it will explain.
    return os.path.realpath(path), found.st_mtime_ns, found.st_size
