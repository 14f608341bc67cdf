"""One `sample`, over whatever arrays the caller has. Pins and samplers both come through here.

It runs on every simulation step, so the native half does all the checking.
"""

from __future__ import annotations

from typing import Any, Dict, Iterable, Mapping, Optional, Set, Tuple

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import NUMPY, Kind, kind_of, stream_handle, to_host
from motiondeck._errors import QueryError

State = Dict[str, Any]
# The reader, the kind of the results, the GPU, the stream, and the kinds that have lent inputs.
_Call = Tuple[_native.Reader, Kind, Optional[int], Any, Set[Kind]]


def sample(
    reader: _native.Reader,
    clips: Any,
    times: Any = None,
    *,
    frames: Any = None,
    fields: str | Iterable[str] | None = None,
    bodies: str | Iterable[str] | None = None,
    dofs: str | Iterable[str] | None = None,
    quat: str = "xyzw",
    yaw: Any = None,
    offset: Any = None,
    loop: bool | str = False,
    vel_at: str = "link",
    out: State | None = None,
    stream: Any = None,
    _blending: str | None = None,
) -> State:
    """`Pin.sample` over any reader. With `clips` as `None`, query i reads the reader's row i."""
    if (times is None) == (frames is None):
        raise QueryError("give either `times`, in seconds, or `frames=`, as integers")
    options = _native.Options(fields, bodies, dofs, quat, loop, vel_at, _blending)
    in_frames = times is None
    like = when = frames if in_frames else times
    kind = kind_of(when)
    if kind is None:
        results = () if out is None else _checked(out).values()
        like, kind = _first_array(clips, yaw, offset, *results)
    gpu = kind.gpu(like)
    if gpu is not None:
        stream = kind.current_stream(gpu) if stream is None else stream_handle(stream)
    elif stream is not None:
        raise QueryError("`stream` is for arrays on a GPU, and these are on the host; leave it out")

    lenders = {kind}
    call = (reader, kind, gpu, stream, lenders)
    inputs = (
        None if clips is None else _lend(clips, "clips", call),
        _lend(when, "frames" if in_frames else "times", call),
        None if yaw is None else _lend(yaw, "yaw", call),
        None if offset is None else _lend(offset, "offset", call),
        in_frames,
        gpu,
    )
    if out is not None:
        _fill(out, inputs, options, call)
        kind.mark_written(out.values())
        return out
    if gpu is not None:
        state = kind.empty(reader.shapes(inputs, options), gpu, stream)
        _fill(state, inputs, options, call)
        return kind.hand_over(state, like, inputs)
    state = reader.sample(inputs, options, None, None)
    if kind is NUMPY:
        return state
    return {name: kind.from_host(array, like) for name, array in state.items()}


def _fill(state: State, inputs: Any, options: _native.Options, call: _Call) -> None:
    reader, _, gpu, stream, lenders = call
    reader.sample(inputs, options, _lend_out(state, stream), stream)
    if gpu is not None:
        for lender in lenders:
            lender.after_launch(gpu, stream)


def _first_array(*values: Any) -> tuple[Any, Kind]:
    for value in values:
        kind = kind_of(value)
        if kind:
            return value, kind
    return None, NUMPY


def _lend(value: Any, name: str, call: _Call) -> Any:
    reader, call_kind, gpu, stream, lenders = call
    kind = kind_of(value)
    if kind is None or (kind is NUMPY and value.dtype.kind in "OU"):
        value, kind = _from_python(value, name, reader), NUMPY
        # One value for every row travels in the launch's parameters, and needs no copy.
        if gpu is not None and value.shape != ((3,) if name == "offset" else ()):
            value = call_kind.upload(value, gpu, stream)
            kind = kind_of(value) or call_kind
    lenders.add(kind)
    try:
        return kind.lend(value, stream)
    except (BufferError, RuntimeError) as error:
        raise _unreadable(f"`{name}`", error) from error


def _from_python(value: Any, name: str, reader: _native.Reader) -> NDArray[Any]:
    """Lists and numbers have no dtype to get wrong, so whole numbers may be seconds."""
    array = to_host(value, name)
    if name == "clips" and array.dtype.kind in "OU":
        # Afresh, since NumPy spells out the ids in a list that also has names.
        names = np.array(value, object)
        return reader.ids(names.ravel().tolist()).reshape(names.shape)
    if array.dtype.kind not in "fiu":
        raise QueryError(f"`{name}` holds values of type {array.dtype.name}; give numbers")
    return array.astype(np.result_type(array, np.int64) if name in ("clips", "frames") else float)


def _lend_out(out: State, stream: int | None) -> State:
    lent = {}
    for name, array in _checked(out).items():
        kind = kind_of(array)
        if kind is NUMPY:
            lent[name] = array
        elif kind is None:
            raise QueryError(f"`out[{name!r}]` is a {type(array).__name__}; give a float32 array")
        elif getattr(array, "requires_grad", False):
            raise QueryError(f"`out[{name!r}]` requires grad; give one that does not")
        else:
            try:
                lent[name] = kind.lend(array, stream)
            except (BufferError, RuntimeError) as error:
                raise _unreadable(f"`out[{name!r}]`", error) from error
    return lent


def _checked(out: State) -> State:
    if type(out) is dict or isinstance(out, Mapping):
        return out
    raise QueryError(
        f"`out` is a {type(out).__name__}; give a dict of arrays by field, as `sample` returns"
    )


def _unreadable(name: str, cause: Exception) -> QueryError:
    return QueryError(f"cannot borrow {name}: {cause}; give a dense array on the host or on CUDA")
