"""Which deck a library object reads. Objects over the same files share one cache."""

from __future__ import annotations

import json
import os
import threading
import weakref
from typing import Any, NamedTuple, Sequence

import torch

from motiondeck import Profile
from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck._open import open as open_variant


class _Key(NamedTuple):
    files: str
    budget: int | str | None


# A cache closes when the last deck that is in it goes.
_decks: weakref.WeakKeyDictionary[Deck, _Key] = weakref.WeakKeyDictionary()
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
    profile: Profile | None,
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
        return deck.variant(layout=layout, profile=profile, extra_bodies=extra_bodies)

    on = device_of(device)
    where = str(on) if on.type == "cuda" else "cpu"
    others = {name: _places(it) if name == "robot" else it for name, it in sorted(options.items())}
    files = repr((_places(sources), others, where))
    with _opening:
        for known, key in list(_decks.items()):
            if key.files == files and budget in (None, key.budget):
                # A file may have changed since `known` was opened, and only an import can tell.
                # Clips that are the same are still held once.
                opened = known.variant(layout=layout, profile=profile, extra_bodies=extra_bodies)
                break
        else:
            options.update(device=where, budget=budget, layout=layout, extra_bodies=extra_bodies)
            opened = open_variant(sources, profile=profile, **options)
            key = _Key(files, budget)
        _decks[opened] = key
        return opened


def model_bodies(deck: Deck, clip: int) -> list[dict[str, Any]]:
    """The bodies of a clip's skeleton, with their rest poses and joints."""
    model = json.loads(deck._catalog.core.model_json(deck.skeleton(clip).id))
    return list(model["bodies"])


def _places(paths: Any) -> list[object]:
    """What tells one path or several from others, in any working folder."""
    if paths is None:
        return []
    return [_place(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]


def _place(path: str | os.PathLike[str]) -> object:
    if not os.path.exists(path):
        return os.fspath(path)  # A URL, or a mistake that opening it will explain.
    # The first deck's path is the one that is read again, and a link in it may be changed.
    return os.path.abspath(path), os.path.realpath(path)
