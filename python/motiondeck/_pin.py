"""Clips held in place, and sampling from them."""

from __future__ import annotations

from typing import Any, Iterable, Literal, NoReturn

from motiondeck import _sampling
from motiondeck._errors import QueryError
from motiondeck._hold import Hold


class Pin:
    """Clips that stay resident and unchanged until they are released. `Deck.pin` makes one.

    Any number of threads may sample from a pin. One that is garbage collected is released.
    """

    __module__ = "motiondeck"

    def __init__(self, hold: Hold, clips: int, device: str) -> None:
        self._hold, self._core, self._clips, self._device = hold, hold.core, clips, device

    def sample(
        self,
        clips: Any,
        times: Any = None,
        *,
        frames: Any = None,
        fields: str | Iterable[str] | None = None,
        bodies: str | Iterable[str] | None = None,
        dofs: str | Iterable[str] | None = None,
        quat: Literal["xyzw", "wxyz"] = "xyzw",
        yaw: Any = None,
        offset: Any = None,
        loop: bool | Literal["clip"] = False,
        vel_at: Literal["link", "com"] = "link",
        out: dict[str, Any] | None = None,
        stream: Any = None,
        _blending: str | None = None,
    ) -> dict[str, Any]:
        """The state of pinned clips, as float32 arrays by field, of the kind that `times` is.

        With CUDA arrays it queues one launch and does not wait, and with `out` it can be captured
        in a graph. The host never sees such arrays, so a bad row is NaN and a later call raises.

        Args:
            clips: [B] ids or names, or one for every row.
            times: [B] or [B, K] seconds from each clip's start, or one for every row.
            frames: Integer frame numbers, in place of `times`.
            fields: Fields and channels to return. The default is every field but `local_rot`.
            bodies: Names that select and order the bodies.
            dofs: Names that select and order the dofs.
            quat: The order of the quaternions returned.
            yaw: [B] turns about the world's Z axis, in radians.
            offset: [B, 3] shifts, added after the turn.
            loop: Whether times wrap and add the travel of each lap. `"clip"` asks each clip.
            vel_at: Whether linear velocities are of each link's origin or its centre of mass.
            out: The result of an earlier call, to fill again and return.
            stream: A CUDA stream or its handle. The default is the current one of torch, CuPy or
                Warp, and for other libraries the legacy default stream.

        Raises:
            QueryError: A name, value, dtype, shape or device is wrong, or a clip is not pinned.
            ReleasedError: The pin was released.
        """
        if clips is None:
            raise QueryError("`clips` is None; give ids or names")
        state = _sampling.sample(
            self._core,
            clips,
            times,
            frames=frames,
            fields=fields,
            bodies=bodies,
            dofs=dofs,
            quat=quat,
            yaw=yaw,
            offset=offset,
            loop=loop,
            vel_at=vel_at,
            out=out,
            stream=stream,
            _blending=_blending,
        )
        if self._core.was_captured:
            self._hold.keep_for_graphs()
        return state

    def release(self, *, graphs_done: bool = False) -> None:
        """Lets the clips go, once calls in progress have ended. Releasing twice is harmless.

        A CUDA graph replays with no host code. So a pin that was sampled during a capture keeps its
        clips until `graphs_done` promises that no such graph will run again, or its deck closes.

        Raises:
            QueryError: An earlier sample on a GPU met a bad row. The clips are released anyway.
        """
        self._hold.release(graphs_done)
        self._hold.pending.check()

    def __enter__(self) -> Pin:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pin cannot be copied or pickled; pin the clips again in each process")

    def __repr__(self) -> str:
        state = "" if self._core.is_open else ", released"
        return f"<motiondeck.Pin of {self._clips} clips on {self._device}{state}>"
