"""Clips held in place, and sampling from them.

`Pin.sample` runs on every simulation step, so it only hands the caller's arrays to the native half,
which does the checking.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ContextManager, Iterable, Literal, Mapping, NoReturn

import numpy as np

from motiondeck import _native
from motiondeck._arrays import framework_of, stream_handle, to_host
from motiondeck._call import Call, State
from motiondeck._errors import QueryError
from motiondeck._tracker import Tracker

if TYPE_CHECKING:
    from motiondeck._deck import Deck


class Pin(ContextManager["Pin"]):
    """Clips that stay resident and unchanged until they are released. `Deck.pin` makes one.

    Any number of threads may sample from a pin. One that is garbage collected is released.
    """

    def __init__(self, core: _native.Pin, size: int = 0) -> None:
        self._core = core
        self._size = size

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
        blending: Literal["exact", "phc", "mimickit", "amp"] | None = None,
        out: State | None = None,
        stream: Any = None,
    ) -> State:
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
            blending: A trainer's rule for choosing and blending frames, in place of the exact one.
            out: The result of an earlier call, to fill again and return.
            stream: A CUDA stream or its handle. The default is the current one of torch, CuPy or
                Warp, and for other libraries the legacy default stream.

        Raises:
            QueryError: A name, value, dtype, shape or device is wrong, or a clip is not pinned.
            ReleasedError: The pin was released.
        """
        if (times is None) == (frames is None):
            raise QueryError("give either `times`, in seconds, or `frames=`, as integers")
        if out is not None and type(out) is not dict and not isinstance(out, Mapping):
            raise QueryError(
                f"`out` is a {type(out).__name__}; give a dict of arrays by field, as `sample` "
                "returns"
            )
        options = fields, bodies, dofs, quat, loop, vel_at, blending
        when = frames if times is None else times
        is_plain = type(clips) is type(when) is np.ndarray and clips.dtype.kind in "iu"
        if is_plain and yaw is offset is out is stream is None:
            # Nothing needs converting, and a small query would spend a fifth of its time on that.
            return self._core.sample((clips, when, None, None, times is None, None), options)
        like = when
        if framework_of(when) is None:
            like = next(filter(framework_of, (clips, yaw, offset, *(out or {}).values())), None)
        call = Call(self._core, like, stream)
        inputs = (
            None if clips is None else call.input(clips, "clips"),
            call.input(when, "frames" if times is None else "times"),
            None if yaw is None else call.input(yaw, "yaw"),
            None if offset is None else call.input(offset, "offset"),
            times is None,
            call.gpu,
        )
        return call.sample(inputs, options, out)

    def tracker(
        self,
        anchor: str | None = None,
        *,
        bodies: Iterable[str] | None = None,
        robot_bodies: Iterable[str] | None = None,
        dofs: Iterable[str] | None = None,
        quat: Literal["xyzw", "wxyz"] = "xyzw",
        origins: Any = None,
        future: Any = None,
        heading: Literal["yaw", "twist"] = "yaw",
        loop: bool | Literal["clip"] = False,
        vel_at: Literal["link", "com"] = "link",
        targets: Iterable[str] | None = None,
        errors: Iterable[str] | None = None,
    ) -> Tracker:
        """A tracker, which compares simulated robots with these clips in two calls a step.

        Args:
            anchor: The tracked body by which the reference is put on the robot. The default is
                the first.
            bodies: Names that select and order the tracked bodies.
            robot_bodies: The names of all the bodies in the robot's arrays, if those have others
                too, or another order.
            dofs: Names that select and order the dofs, in the targets and in the robot's arrays.
            quat: The order of every quaternion, given or returned.
            origins: [N, 3] shifts of each environment's reference. An array is read at every call.
            future: Seconds after each time, for the `future_` targets.
            heading: The rule that turns the anchored targets: BeyondMimic's, or SONIC's `"twist"`.
            loop: As for `sample`.
            vel_at: As for `sample`.
            targets: The targets that are wanted. The default is all.
            errors: The errors that are wanted. The default is all.
        """
        keywords = bodies, robot_bodies, dofs, quat, heading, loop, vel_at, targets, errors
        return Tracker(self._core, anchor, origins, future, keywords)

    @property
    def was_captured(self) -> bool:
        """Whether a `sample` has been captured in a CUDA graph."""
        return self._core.was_captured

    def release(self, *, graphs_done: bool = False) -> None:
        """Lets the clips go, once calls in progress have ended. Releasing twice is harmless.

        A CUDA graph replays with no host code. So a pin that was sampled during a capture keeps its
        clips until `graphs_done` promises that no such graph will run again, or its deck closes.

        Raises:
            QueryError: An earlier sample on a GPU met a bad row. The clips are released anyway.
        """
        self._core.release(graphs_done)

    def __exit__(self, *_: object) -> None:
        self.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pin cannot be copied or pickled; pin the clips again in each process")

    def __repr__(self) -> str:
        state = "" if self._core.is_open else ", released"
        name = type(self).__name__
        return f"<motiondeck.{name} of {self._size} clips on {self._core.device}{state}>"


class Slots(Pin):
    """A pin that is sampled by row number, and whose rows can change. `Deck.slots` makes one."""

    def __init__(self, core: _native.Pin, size: int, deck: Deck) -> None:
        super().__init__(core, size)
        self._deck = deck

    def assign(self, clips: Any, rows: Any = None, *, stream: Any = None) -> None:
        """Puts other clips in some rows. If it fails, nothing changes.

        Only the new clips have to fit, not the old ones beside them.

        Args:
            clips: Ids or names, one for each of `rows`.
            rows: Distinct row numbers. The default is every row.
            stream: The CUDA stream on which the rows change. Give the one that replays a graph of
                `sample`, if there is such a graph.
        """
        ids = self._deck.ids(clips).tolist()
        numbers = np.arange(self._size) if rows is None else to_host(rows, "rows").reshape(-1)
        if len(numbers) != len(ids):
            raise QueryError(f"there are {len(ids)} clips for {len(numbers)} rows; give one a row")
        if not all(type(row) is int and 0 <= row < self._size for row in numbers.tolist()):
            raise QueryError(f"`rows` is {numbers}; give integers from 0 to {self._size - 1}")
        handle = None if stream is None else stream_handle(stream)
        self._core.assign(self._deck._core.dataset(), numbers.tolist(), ids, handle)
