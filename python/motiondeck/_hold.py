"""A pin as its deck sees it, and the launches that it may leave running on a GPU."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

from motiondeck import _native
from motiondeck._errors import QueryError


class PendingLaunches:
    """The launches of a deck's released pins. The host learns of a bad row only once they end."""

    def __init__(self) -> None:
        self._pending: deque[_native.Launches] = deque()
        self._error: str | None = None

    def add(self, launches: _native.Launches | None) -> None:
        if launches is not None:
            self._pending.append(launches)
            self._poll(wait=False)

    def check(self, *, wait: bool = False) -> None:
        """Raises, once, if a launch that has ended met a bad row."""
        self._poll(wait)
        error, self._error = self._error, None
        if error:
            raise QueryError(error)

    def _poll(self, wait: bool) -> None:
        # Another thread, or a destructor, may empty the queue meanwhile.
        with suppress(IndexError):
            for _ in range(len(self._pending)):
                launches = self._pending.popleft()
                try:
                    if not launches.have_ended(wait):
                        self._pending.append(launches)
                except QueryError as error:
                    self._error = str(error)


class Hold:
    """Held clips, which are released at the latest when this is collected."""

    def __init__(self, core: _native.Reader, pending: PendingLaunches) -> None:
        self.core, self.pending = core, pending

    def keep_for_graphs(self) -> None:
        """Follows a launch that was captured, which a CUDA graph may now replay at any time."""
        _CAPTURED.add(self)

    def release(self, graphs_done: bool) -> None:
        self.pending.add(self.core.release(graphs_done))
        if graphs_done:
            _CAPTURED.discard(self)

    def close(self) -> None:
        self.release(graphs_done=True)

    def __del__(self) -> None:
        self.release(graphs_done=False)


# What CUDA graphs may replay, and garbage collection must therefore not release.
_CAPTURED: set[Hold] = set()
