"""What a trainer passes to a sampler, brought to the plain arrays that the native half takes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motiondeck._arrays import framework_of, to_host
from motiondeck._errors import QueryError

# By argument: the kinds of dtype that it takes, and what to call them.
_DTYPES = {
    "env_ids": ("iub", "integer ids or a boolean mask"),
    "clips": ("iuOU", "integer ids or names"),
    "starts": ("fiu", "seconds"),
    "times": ("fiu", "seconds"),
    "offsets": ("fiu", "seconds"),
    "failed": ("biu", "booleans"),
    "weights": ("fiub", "numbers"),
}


def as_uint(value: Any, name: str, bits: int = 32) -> int:
    try:
        if not isinstance(value, bool) and 0 <= operator.index(value) < 2**bits:
            return operator.index(value)
    except TypeError:
        pass
    raise QueryError(f"`{name}` is {value!r}; give an integer from 0 to below 2**{bits}")


def options(given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `Deck.sampler` that are numbers, where `None` leaves a default."""
    bits = {"seed": 64, "rank": 32, "lookahead": 32, "pool_size": 32}
    return {
        name: as_uint(value, name, bits[name]) if name in bits else _real(value, name)
        for name, value in given.items()
        # NumPy would take that for a random seed.
        if value is not None or name == "seed"
    }


def _real(value: Any, name: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise QueryError(f"`{name}` is {value!r}; give a number") from None


def weights(given: Any) -> str | NDArray[np.float64]:
    if isinstance(given, str):
        return given
    return vector(to_host(given, "weights"), "weights").astype(np.float64).reshape(-1)


def seconds(value: Any, name: str) -> Any:
    """Lists and numbers have no dtype to get wrong, but an array of integers counts something."""
    if framework_of(value) and "int" in str(getattr(value, "dtype", "")):
        raise QueryError(
            f"`{name}` is {value.dtype}; give seconds as floats. For steps, multiply by their `dt`"
        )
    return value


def unmasked(env_ids: Any, num_envs: int) -> Any:
    """The ids that a mask stands for, of its kind. On a GPU this syncs, as indexing by it does."""
    if "bool" not in str(getattr(env_ids, "dtype", "")) or not hasattr(env_ids, "nonzero"):
        return env_ids
    _check_mask(tuple(env_ids.shape), num_envs)
    found = env_ids.nonzero()
    return found[0] if isinstance(found, tuple) else found.flatten()


def every_env(times: Any, num_envs: int) -> range | None:
    """The ids to sample at times that are for every environment. A row for each needs none."""
    shape = getattr(times, "shape", None)
    if shape is None and times is not None and framework_of(times) is None:
        shape = to_host(times, "times").shape
    if shape and shape[0] != num_envs:
        raise QueryError(
            f"there are {shape[0]} rows of times for {num_envs} environments; give one for each, "
            "or name some with `env_ids`"
        )
    return range(num_envs) if shape == () else None


def vector(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Checks the dtype and the number of axes. It reads no value."""
    kinds, wanted = _DTYPES[name]
    if array.size and array.dtype.kind not in kinds:
        raise QueryError(f"`{name}` holds values of type {array.dtype.name}; give {wanted}")
    if array.ndim > 1:
        raise QueryError(f"`{name}` has shape {array.shape}; flatten it to one axis")
    return array


def check_forms(arrays: dict[str, NDArray[Any]], num_envs: int) -> None:
    """Checks `env_ids` and what goes with it, reading no value: they may be yet to arrive."""
    for name, array in arrays.items():
        vector(array, name)
    env_ids = arrays["env_ids"]
    if env_ids.dtype != bool:
        for name, array in arrays.items():
            _check_length(array, name, env_ids.size)
    else:
        _check_mask(env_ids.shape, num_envs)


def _check_mask(shape: tuple[int, ...], num_envs: int) -> None:
    if shape != (num_envs,):
        raise QueryError(f"`env_ids` is a mask of shape {shape}; give one of ({num_envs},), or ids")


def by_env(arrays: dict[str, NDArray[Any]], num_envs: int) -> dict[str, NDArray[Any]]:
    """Arrays that passed `check_forms`, each with one entry for every environment named."""
    env_ids = arrays["env_ids"]
    is_mask = env_ids.dtype == bool
    ids = np.flatnonzero(env_ids) if is_mask else env_ids.reshape(-1).astype(np.int64, copy=False)
    found = {}
    for name, array in arrays.items():
        if name == "env_ids":
            found[name] = ids
        elif array.ndim == 0:
            found[name] = np.full(len(ids), array)
        elif is_mask and len(array) == num_envs:
            found[name] = array[ids]
        else:
            _check_length(array, name, len(ids))
            found[name] = array
    return found


def _check_length(array: NDArray[Any], name: str, count: int) -> None:
    if array.ndim and len(array) != count:
        raise QueryError(
            f"`{name}` has {len(array)} entries for {count} environments; give one for each in "
            "`env_ids`, or one value for all"
        )
