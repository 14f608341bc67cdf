"""Walking every clip once, in batches that fit."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Generator

import numpy as np
from numpy.typing import NDArray

from motiondeck._errors import BudgetError, Error, QueryError
from motiondeck._pin import Pin
from motiondeck._sampler import as_uint

if TYPE_CHECKING:
    from motiondeck._deck import Deck


def batches(
    deck: Deck, clips: Any, max_clips: int | None, longest_first: bool
) -> Generator[tuple[NDArray[np.int64], Pin], None, None]:
    """`Deck.batches`. It checks its arguments at once, and pins nothing until it is iterated."""
    catalog = deck._catalog
    ids = catalog.column("live_ids") if clips is None else catalog.ids(clips)
    ids = ids[np.sort(np.unique(ids, return_index=True)[1])]
    if longest_first:
        ids = ids[np.argsort(-catalog.column("durations")[ids], kind="stable")]
    most = len(ids) if max_clips is None else as_uint(max_clips, "max_clips")
    if max_clips == 0:
        raise QueryError("`max_clips` is 0; give 1 or more, or None for as many as fit")
    skeletons = catalog.column("skeletons")[ids]
    sizes = catalog.column("bytes")

    def pin(batch: NDArray[np.int64]) -> Pin:
        # From the dataset as it was, so that a refresh meanwhile cannot upset the walk.
        return Pin(deck._core.pin(catalog.core, batch), len(batch))

    def fitting(left: NDArray[np.int64]) -> tuple[NDArray[np.int64], Pin]:
        """Only the cache knows what fits, with its tables and shared clips. A refusal is cheap."""
        batch = left[:most]
        while True:
            try:
                return batch.copy(), pin(batch)
            except BudgetError:
                if len(batch) == 1:
                    raise
            ends = np.cumsum(sizes[batch])
            room = min(
                0.9 * ends[-1], max(cache["budget_bytes"] for cache in deck.stats()["caches"])
            )
            batch = batch[: max(int(np.searchsorted(ends, room, "right")), 1)]

    def walk() -> Generator[tuple[NDArray[np.int64], Pin], None, None]:
        try:
            for skeleton in dict.fromkeys(skeletons.tolist()):
                left = ids[skeletons == skeleton]
                while len(left):
                    batch, held = fitting(left)
                    left = left[len(batch) :]
                    with held:
                        yield batch, held
        finally:
            # A deck that has closed, or lost its server, has nothing to give back.
            with contextlib.suppress(Error):
                deck.trim()
        deck._core.check()

    return walk()
