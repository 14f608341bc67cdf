"""The viewer and the HTTP API, on this process's cache."""

from __future__ import annotations

from motiondeck import _native

# Keeps servers alive, since a caller such as `deck.serve().url` keeps no reference to one.
_RUNNING: set[Server] = set()


class Server:
    """What `Deck.serve` returns. It serves in the background until it or its deck is closed."""

    __module__ = "motiondeck"

    def __init__(self, core: _native.Server) -> None:
        self._core = core
        _RUNNING.add(self)

    @property
    def url(self) -> str:
        """The address of the viewer and the API, such as `http://127.0.0.1:8642`."""
        return self._core.url

    @property
    def viewer_link(self) -> str:
        """What to open in a browser: `url`, with a secret if the server asks for a token."""
        return self._core.viewer_link

    def close(self) -> None:
        """Gives requests in progress 5 s to finish, and ends its leases. Twice is harmless."""
        self._core.close()
        _RUNNING.discard(self)

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<motiondeck.Server at {self.url}{'' if self._core.is_open else ', closed'}>"
