"""Loads any binary motion file as Python would, with tensors as NumPy arrays and without torch."""

import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from unittest import mock

import joblib
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler

_LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_BFLOAT16 = np.dtype("V2")
_STORAGES: dict[str, Any] = {
    "HalfStorage": "f2",
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "BFloat16Storage": _BFLOAT16,
    "BoolStorage": "?",
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "ShortStorage": "i2",
    "IntStorage": "i4",
    "LongStorage": "i8",
}


def load(path: Path | str) -> Any:
    """An npz is a dict, a 0-d object array is its element, and a project's enum is its value."""
    data = Path(path).read_bytes()
    if data.startswith(b"\x93NUMPY"):
        return _unboxed(np.load(path, allow_pickle=True))
    if data.startswith(b"PK"):
        return _load_zip(path)
    if _LEGACY_MAGIC in data[:32]:
        return _load_legacy(data)
    with mock.patch.object(NumpyUnpickler, "find_class", lambda _, *name: _find_class(*name)):
        return joblib.load(path)


def _unboxed(array: np.ndarray) -> Any:
    return array.item() if array.dtype == object and array.ndim == 0 else array


def _load_zip(path: Path | str) -> Any:
    with zipfile.ZipFile(path) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        if name is not None:
            folder = name.removesuffix(".pkl")
            return _unpickle(
                io.BytesIO(archive.read(name)),
                lambda dtype, key, _: np.frombuffer(archive.read(f"{folder}/{key}"), dtype),
            )
    with np.load(path, allow_pickle=True) as members:
        return {key: _unboxed(members[key]) for key in members}


def _load_legacy(data: bytes) -> Any:
    """The storages follow the pickle that uses them, so it is read twice."""
    stream = io.BytesIO(data)
    for _ in ("magic", "version", "system"):
        pickle.load(stream)
    start = stream.tell()
    storages: dict[str, np.ndarray] = {}
    _unpickle(stream, lambda dtype, key, count: storages.setdefault(key, np.zeros(count, dtype)))
    for key in pickle.load(stream):
        stream.read(8)
        storages[key] = np.frombuffer(stream.read(storages[key].nbytes), storages[key].dtype)
    stream.seek(start)
    return _unpickle(stream, lambda _dtype, key, _count: storages[key])


def _unpickle(stream: IO[bytes], storage: Callable[[np.dtype, str, int], np.ndarray]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return _find_class(module, name)

        def persistent_load(self, pid: Any) -> np.ndarray:
            _, dtype, key, _, count = pid[:5]
            return storage(dtype, key, count)

    return Unpickler(stream).load()


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    if storage.dtype == _BFLOAT16:
        storage = (storage.view("u2").astype("u4") << 16).view("f4")
    in_bytes = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, in_bytes).copy()


def _first(value: Any, *_: Any) -> Any:
    return value


def _find_class(module: str, name: str) -> Any:
    package = module.partition(".")[0]
    if package == "torch" and name in _STORAGES:
        return np.dtype(_STORAGES[name])
    if package == "torch":
        known = {"_rebuild_tensor_v2": _tensor, "_load_from_bytes": _load_legacy}
        return known.get(name, _first)
    try:
        return pickle.Unpickler(io.BytesIO(b"c%s\n%s\n." % (module.encode(), name.encode()))).load()
    except (ImportError, AttributeError):
        return _first
