"""What a deck knows of its clips without loading them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, List, NoReturn

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import kind_of, to_host
from motiondeck._errors import QueryError


@dataclass(frozen=True, repr=False)
class Skeleton:
    """A robot's bodies and dofs, in the order of a sample.

    Attributes:
        name: The model's name.
        body_names: Depth-first, root first.
        parents: By body: its parent's index, or -1 for the root.
        dof_names: A ball joint has three.
        dof_kinds: By dof: `hinge`, `slide` or `ball`, or `unknown` for a file with no robot.
        dof_bodies: By dof: the index of the body that it moves.
        dof_limits: By dof: its lowest and highest value, or `None` if the model sets none.
    """

    id: int
    name: str
    body_names: list[str]
    parents: list[int]
    dof_names: list[str]
    dof_kinds: list[str]
    dof_bodies: list[int]
    dof_limits: list[list[float] | None]

    def __repr__(self) -> str:
        size = f"{len(self.body_names)} bodies and {len(self.dof_names)} dofs"
        return f"<motiondeck.Skeleton {self.name!r} of {size}>"


class _SharedList(List[Any]):
    """A list that every caller gets the same one of, so that none may change it."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this list is the deck's own; change a copy, from list()")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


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
            self._names = _SharedList(self.core.names())
        return self._names

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            column = self.core.column(name)
            column.flags.writeable = False
            self._columns[name] = column
        return self._columns[name]

    def skeleton(self, clip: Any) -> Skeleton:
        """That of a clip, or with `None` the one that all the clips have."""
        if clip is not None:
            index = int(self.column("skeletons")[self.id(clip)])
        else:
            used = self._skeletons_in_use()
            if len(used) > 1:
                raise QueryError(
                    f"the clips have {len(used)} skeletons; ask for one with deck.skeleton(clip)"
                )
            index = int(used[0]) if len(used) else 0
        if index not in self._skeletons:
            members: dict[str, Any] = json.loads(self.core.skeleton_json(index))
            lists = {key: _SharedList(it) for key, it in members.items() if isinstance(it, list)}
            members.update(lists)
            self._skeletons[index] = Skeleton(**members)
        return self._skeletons[index]

    def id(self, clip: Any) -> int:
        """Of one name or id."""
        return int(self.core.ids([clip if kind_of(clip) is None else to_host(clip).tolist()])[0])

    def ids(self, clips: Any) -> NDArray[np.int64]:
        """Of one name or id, or of any collection of them."""
        if kind_of(clips):
            clips = to_host(clips, "clips").ravel().tolist()
        elif isinstance(clips, (str, bytes)) or not hasattr(clips, "__iter__"):
            clips = [clips]
        return self.core.ids(list(clips))

    def _skeletons_in_use(self) -> NDArray[Any]:
        if "in_use" not in self._columns:
            self._columns["in_use"] = np.unique(self.column("skeletons")[self.column("live_ids")])
        return self._columns["in_use"]
