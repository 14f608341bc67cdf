"""Scoring a policy on a deck's clips."""

from __future__ import annotations

import json
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import DLPACK
from motiondeck._call import Call
from motiondeck._errors import QueryError
from motiondeck._pin import Pin


class Evaluator:
    """Sums a policy's errors by clip, and follows its failures. `Deck.evaluator` makes one.

    Its memory does not grow with steps. Make a new one for each evaluation.
    """

    def __init__(self, core: _native.Evaluator, deck: _native.Deck) -> None:
        self._core = core
        self._deck = deck

    def record(
        self,
        pin: Pin,
        clips: Any,
        times: Any,
        body_pos: Any,
        body_rot: Any = None,
        *,
        quat: Literal["xyzw", "wxyz"] = "xyzw",
        origins: Any = None,
        active: Any = None,
        dof_pos: Any = None,
        dof_vel: Any = None,
        root_ang_vel: Any = None,
        stream: Any = None,
    ) -> None:
        """Scores one step of B robots. Call it at times 0, `dt`, 2 `dt` and so on.

        Rows past their clip's end are left out, and so is a metric whose array is not given. With
        CUDA arrays it queues two launches and does not wait, so a bad row raises in a later call.

        Args:
            pin: Holds the clips, as one from `Deck.batches` does.
            clips: [B] ids or names. A row that gets another clip starts a new episode.
            times: [B] seconds from each clip's start, or one for every row. A row that gets an
                earlier time starts a new episode too.
            body_pos: [B, J, 3] in the world, for the evaluator's `bodies`.
            body_rot: [B, J, 4]. The failure rules of `"sonic"` and `"mjlab"` need it.
            quat: The order of `body_rot`.
            origins: [B, 3] origins of the environments, which are taken off `body_pos`.
            active: [B] booleans. A row that is false is left out.
            dof_pos: [B, D], for the evaluator's `dofs`.
            dof_vel: [B, D].
            root_ang_vel: [B, 3] in the world.
            stream: As for `Pin.sample`.

        Raises:
            QueryError: A dtype, shape, device or time is wrong, or a clip is not pinned.
        """
        if not isinstance(pin, Pin):
            kind = type(pin).__name__
            raise QueryError(f"`pin` is a {kind}; give a pin from `deck.batches` or `deck.pin`")
        call = Call(pin._core, body_pos, stream)
        given = {
            "clips": _beside(call, clips),
            "times": _beside(call, times),
            "body_pos": body_pos,
            "body_rot": body_rot,
            "dof_pos": dof_pos,
            "dof_vel": dof_vel,
            "root_ang_vel": root_ang_vel,
            "origins": origins,
            "active": _beside(call, active),
        }
        arrays = [None if it is None else call.input(it, name) for name, it in given.items()]
        on = None if call.gpu is None else (call.gpu, call.stream)
        self._core.record(pin._core, arrays, quat, on, DLPACK in call.frameworks)
        call.finish()

    def summary(self, by: str | None = None) -> dict[str, dict[str, Any]]:
        """By protocol: `success_rate`, `dt`, and the pooled metrics of `all` clips and `successes`.

        Like `table`, it waits for the steps so far, and shows their failures in the viewer.

        Args:
            by: A column of `Deck.table`, such as a label. Each protocol then has `"by"` too, with a
                summary for each of the column's values, and under `""` for clips that have none.
        """
        if by is None:
            summaries = [_parse(summary) for summary, _ in self._core.read()]
        else:
            read = self._core.by(self._deck, by)
            summaries = [{**_parse(summary), "by": _parse(groups)} for summary, groups in read]
        return {summary["protocol"]: summary for summary in summaries}

    def table(self, protocol: str | None = None) -> dict[str, NDArray[Any]]:
        """Columns with a row for every clip, by id, of one protocol or of each in turn.

        A clip that was never recorded has no `episodes`, and NaN for its scores. `first_failure`
        counts steps, and is NaN where there was none.
        """
        read = [(_parse(summary), columns) for summary, columns in self._core.read()]
        chosen = [it for it in read if protocol in (None, it[0]["protocol"])]
        if not chosen:
            known = " or ".join(repr(summary["protocol"]) for summary, _ in read)
            raise QueryError(f"the evaluator has no protocol {protocol!r}; give {known}")
        names = np.array(self._core.dataset().names(), object)
        protocols = np.array([summary["protocol"] for summary, _ in chosen], object)
        rows = len(chosen) * len(names)
        table = {
            "protocol": np.repeat(protocols, len(names)),
            "dt": np.full(rows, chosen[0][0]["dt"]),
            "clip": np.tile(np.arange(len(names)), len(chosen)),
            "name": np.tile(names, len(chosen)),
        }
        for place, (_, columns) in enumerate(chosen):
            recorded = place * len(names) + columns.pop("clip")
            for name, values in columns.items():
                blank = np.nan if values.dtype.kind == "f" else 0
                table.setdefault(name, np.full(rows, blank, values.dtype))[recorded] = values
        return table

    def close(self) -> None:
        """Frees its memory, as closing its deck or garbage collection does. Twice is harmless."""
        self._core.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an evaluator cannot be copied or pickled; send its `table()` instead")


def _beside(call: Call, value: Any) -> Any:
    """Copies a NumPy array to the call's GPU, since `Deck.batches` gives its ids on the host."""
    if call.gpu is None or not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
        return value
    return call.framework.upload(value, call.gpu, call.stream) if value.ndim else value


def _parse(summary: str) -> dict[str, Any]:
    """JSON has only null for NaN."""
    parsed: dict[str, Any] = json.loads(
        summary, object_hook=lambda it: {key: np.nan if it[key] is None else it[key] for key in it}
    )
    return parsed
