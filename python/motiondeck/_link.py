"""A deck's native half, which each process has its own of."""

from __future__ import annotations

import hashlib
import os
import weakref
from typing import Any, NamedTuple, Protocol, TypeVar

from motiondeck import _native
from motiondeck._catalog import Catalog
from motiondeck._errors import Error, ReleasedError


class Route(NamedTuple):
    """How a connected deck was reached."""

    address: str
    device: str
    budget: int | None
    token: str | None
    # The arguments of `Deck._variant`, if it came from that.
    variant: tuple[Any, ...] | None = None

    def connect(self) -> _native.Deck:
        core = _native.connect(self.address, self.device, self.budget, self.token)
        return core.variant(*self.variant) if self.variant else core


class Dependent(Protocol):
    """What ends when its deck closes: a server, a sampler or a variant's link."""

    def close(self) -> None: ...


AnyDependent = TypeVar("AnyDependent", bound=Dependent)


class Link:
    """Makes a new native deck on first use in a forked child, or after unpickling."""

    def __init__(self, core: _native.Deck, route: Route | None = None) -> None:
        self.route, self.device, self.is_closed = route, core.device, False
        self._catalog = Catalog(core.dataset())
        self._core, self._process = core, os.getpid()
        self._dependents: weakref.WeakSet[Any] = weakref.WeakSet()
        # How many ids the first process knew, and a digest of their names.
        self._ids: tuple[int, bytes] | None = None

    @property
    def core(self) -> _native.Deck:
        if self.is_closed:
            raise ReleasedError("this deck is closed; open it again")
        if self._process != os.getpid():
            self._renew()
        return self._core

    @property
    def catalog(self) -> Catalog:
        """It outlasts closing, and a child reads its parent's until it has a deck of its own."""
        if self._process is None or (self._process == os.getpid() and not self.is_closed):
            dataset = self.core.dataset()
            if self._catalog is None or dataset is not self._catalog.core:
                self._catalog = Catalog(dataset)
        return self._catalog

    @property
    def has_catalog(self) -> bool:
        """False from unpickling until the first use."""
        return self._process is not None

    def adopt(self, dependent: AnyDependent) -> AnyDependent:
        self._dependents.add(dependent)
        if self.is_closed:
            dependent.close()
            raise ReleasedError("this deck was closed meanwhile; open it again")
        return dependent

    def close(self) -> None:
        self.is_closed = True
        if self._process == os.getpid():
            # Popped, since another thread may be adding one.
            while True:
                try:
                    dependent = self._dependents.pop()
                except KeyError:
                    break
                dependent.close()
            self._core.close()

    def _renew(self) -> None:
        if self.route is None:
            core = self._core.in_child()
        else:
            core = self.route.connect()
            count, digest = self._known_ids()
            if _digest(core.dataset().names()[:count]) != digest:
                raise Error(
                    f"the server at {self.route.address} now has other clips under the ids that "
                    "this deck knew; connect again, and look the ids up anew"
                )
        # Another thread may have been quicker.
        if self._process != os.getpid():
            self._core, self._dependents, self._ids = core, weakref.WeakSet(), None
            self._process = os.getpid()

    def _known_ids(self) -> tuple[int, bytes]:
        return self._ids or (len(self.catalog.names), _digest(self.catalog.names))

    def __getstate__(self) -> dict[str, Any]:
        if self.route is None:
            raise TypeError(
                "a deck from motiondeck.open cannot be copied or pickled, since its cache is in "
                "this process; open it in each process, or share one with motiondeck.connect"
            )
        state: dict[str, Any] = {"route": self.route, "device": self.device}
        state["is_closed"] = self.is_closed
        return {**state, "_ids": self._known_ids(), "_process": None, "_catalog": None}


def _digest(names: list[str]) -> bytes:
    return hashlib.sha256("\0".join(names).encode()).digest()
