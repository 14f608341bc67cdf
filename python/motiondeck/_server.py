"""The viewer and the HTTP API, on this process's cache."""

from __future__ import annotations

from typing import ContextManager

from motiondeck import _native

# Keeps servers alive, since a caller such as `deck.serve().url` keeps no reference to one.
_RUNNING: set[Server] = set()


class Server(ContextManager["Server"]):
    """What `Deck.serve` returns. It serves in the background until it or its deck is closed.

    Attributes:
        url: The address of the viewer and the API, such as `http://127.0.0.1:8642`.
        viewer_link: What to open in a browser: `url`, with a secret if the server asks for a token.
    """

    def __init__(self, core: _native.Server, url: str, viewer_link: str) -> None:
        self._core = core
        self.url = url
        self.viewer_link = viewer_link
        _RUNNING.add(self)

    def close(self) -> None:
        """Gives requests in progress 5 s to finish, and ends its leases. Twice is harmless."""
        self._core.close()
        _RUNNING.discard(self)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<motiondeck.Server at {self.url}{'' if self in _RUNNING else ', closed'}>"
