"""What a deck knows of its clips without loading them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import framework_of, to_host
from motiondeck._model import SharedList, Skeleton, skeleton_of

cached = lru_cache(maxsize=None)


class Catalog:
    """One dataset's lists, each made when it is first asked for."""

    def __init__(self, core: _native.Dataset) -> None:
        self.core = core
        self.names = cached(lambda: SharedList(core.names()))
        self.column = cached(lambda name: _read_only(core.column(name)))
        self._skeleton = cached(lambda index: skeleton_of(core.model_json(index), index))

    def skeleton(self, clip: Any) -> Skeleton:
        """A clip's skeleton, or with `None` the one that all the clips have."""
        return self._skeleton(self.core.skeleton_id(None if clip is None else self.id(clip)))

    def id(self, clip: Any) -> int:
        """The id of a clip that is given by name or id."""
        plain = to_host(clip).tolist() if framework_of(clip) else clip
        return int(self.core.ids([plain])[0])

    def ids(self, clips: Any) -> NDArray[np.int64]:
        """The ids of one clip or of any collection of clips, given by name or id."""
        if framework_of(clips):
            clips = to_host(clips, "clips").ravel().tolist()
        elif isinstance(clips, (str, bytes)) or not hasattr(clips, "__iter__"):
            clips = [clips]
        return self.core.ids(list(clips))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
