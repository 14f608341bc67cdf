"""The many ways to spell an argument, each brought to the one that the native half takes."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any, Iterable, List, Mapping, Tuple, Union

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import is_usable_gpu, to_host
from motiondeck._errors import QueryError, SourceWarning

Path = Union[str, "os.PathLike[str]"]
# A name, its parent's, a position and an xyzw rotation.
ExtraBody = Tuple[str, str, List[float], List[float]]


def several(given: Any) -> list[Any]:
    """None, one or several sources, robots or bodies, as a list."""
    if isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping)):
        return list(given)
    return [] if given is None else [given]


def paths(given: list[Any], name: str) -> list[str]:
    try:
        return [os.fsdecode(path) for path in given]
    except TypeError:
        raise QueryError(f"`{name}` is {given!r}; give a path, or a list of paths") from None


def budget(given: int | str | None) -> int | None:
    if given is None:
        return None
    if isinstance(given, str):
        return _native.parse_size(given)
    is_number = isinstance(given, (int, float, np.integer)) and not isinstance(given, bool)
    if not (is_number and 0 <= given < 2**64):
        raise QueryError(f'`budget` is {given!r}; give bytes, or a size such as "2GiB"')
    return int(given)


def device(given: Any) -> str:
    """A bare `cuda` is torch's current GPU, as it is for the caller's tensors.

    So is `auto`, once the trainer has moved torch to a usable GPU. Torch starts on GPU 0 in every
    rank, so that one shows no choice, and is left to the native half and its `LOCAL_RANK`.
    """
    name = {"None": "auto", "cpu:0": "cpu"}.get(str(given), str(given))
    torch = sys.modules.get("torch")
    if name in ("cuda", "auto") and torch and torch.cuda.is_initialized():
        gpu = torch.cuda.current_device()
        if name == "cuda" or (gpu != 0 and is_usable_gpu(gpu)):
            return f"cuda:{gpu}"
    return name


def extra_bodies(given: Iterable[Any] | None) -> list[ExtraBody]:
    return [_extra_body(body) for body in several(given)]


def _extra_body(given: Any) -> ExtraBody:
    try:
        if not isinstance(given, Mapping):
            return _spell_body(*given)
        return _from_phc(**given) if "joint_name" in given else _spell_body(**given)
    except (TypeError, ValueError):
        raise QueryError(
            f"`extra_bodies` holds {given!r}; give a dict of `name`, `parent`, `pos` and, if it is "
            "turned, `rot` as xyzw, or an entry of PHC's `extend_config`"
        ) from None


def _spell_body(name: str, parent: str, pos: Any, rot: Any = (0, 0, 0, 1)) -> ExtraBody:
    x, y, z = map(float, pos)
    i, j, k, w = map(float, rot)
    return str(name), str(parent), [x, y, z], [i, j, k, w]


def _from_phc(joint_name: str, parent_name: str, pos: Any, rot: Any = (1, 0, 0, 0)) -> ExtraBody:
    w, *xyz = rot
    return _spell_body(joint_name, parent_name, pos, [*xyz, w])


def frames(given: Any, name: str, *row: int | None) -> NDArray[np.float32]:
    """A value for each frame, as contiguous float32. In `row`, `None` stands for any size."""
    array = to_host(given, name)
    if array.dtype.kind not in "fiub":
        raise QueryError(f"`{name}` holds values of type {array.dtype.name}; give real numbers")
    sizes_agree = all(size in (None, found) for size, found in zip(row, array.shape[1:]))
    if array.ndim == 0 or (row and not (array.ndim == 1 + len(row) and sizes_agree)):
        wanted = ", ".join(["T", *(str(size or "D") for size in row)] if row else ["T", "..."])
        raise QueryError(
            f"`{name}` has the shape {list(array.shape)}; give [{wanted}], one row a frame"
        )
    return np.require(array, np.float32, ["C_CONTIGUOUS", "ALIGNED"])


def poses(root_pos: Any, root_rot: Any, dof_pos: Any) -> list[NDArray[np.float32]]:
    arrays = [
        frames(root_pos, "root_pos", 3),
        frames(root_rot, "root_rot", 4),
        frames(dof_pos, "dof_pos", None),
    ]
    if len({len(array) for array in arrays}) > 1:
        raise QueryError(
            f"`root_pos`, `root_rot` and `dof_pos` have {[len(array) for array in arrays]} frames; "
            "give each a row for every frame"
        )
    return arrays


def channels(given: Mapping[str, Any] | None) -> list[tuple[str, NDArray[np.float32], Any]]:
    """Each one's name, values and blend rule."""
    if given is not None and not isinstance(given, Mapping):
        raise QueryError(f"`channels` is a {type(given).__name__}; give a dict of arrays by name")
    spelled = []
    for name, values in (given or {}).items():
        if isinstance(values, tuple) and len(values) == 2 and isinstance(values[1], str):
            values, blend = values
        else:
            blend = "either" if to_host(values, name).dtype == bool else "linear"
        spelled.append((name, frames(values, name), blend))
    return spelled


def warn(messages: Iterable[str]) -> None:
    """Warns from the first line outside this package."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == "motiondeck":
        frame = frame.f_back
        level += 1
    for message in messages:
        warnings.warn(message, SourceWarning, stacklevel=level)
