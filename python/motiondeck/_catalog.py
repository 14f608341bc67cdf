"""What a deck knows of its clips without loading them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import framework_of, to_host
from motiondeck._model import SharedList, Skeleton, skeleton_of


class Catalog:
    """One dataset's lists, each made when it is first asked for."""

    def __init__(self, core: _native.Dataset) -> None:
        self.core = core
        self._names: list[str] | None = None
        self._columns: dict[str, NDArray[Any]] = {}
        self._skeletons: dict[int, Skeleton] = {}

    @property
    def names(self) -> list[str]:
        if self._names is None:
            self._names = SharedList(self.core.names())
        return self._names

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            column = self.core.column(name)
            column.flags.writeable = False
            self._columns[name] = column
        return self._columns[name]

    def skeleton(self, clip: Any) -> Skeleton:
        """A clip's skeleton, or with `None` the one that all the clips have."""
        index = self.core.skeleton_id(None if clip is None else self.id(clip))
        if index not in self._skeletons:
            self._skeletons[index] = skeleton_of(self.core.model_json(index), index)
        return self._skeletons[index]

    def id(self, clip: Any) -> int:
        """The id of a clip that is given by name or id."""
        return int(
            self.core.ids([clip if framework_of(clip) is None else to_host(clip).tolist()])[0]
        )

    def ids(self, clips: Any) -> NDArray[np.int64]:
        """The ids of one clip or of any collection of clips, given by name or id."""
        if framework_of(clips):
            clips = to_host(clips, "clips").ravel().tolist()
        elif isinstance(clips, (str, bytes)) or not hasattr(clips, "__iter__"):
            clips = [clips]
        return self.core.ids(list(clips))
