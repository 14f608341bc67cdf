"""The kinds of array that callers bring: NumPy's, torch's, CuPy's and any other with DLPack.

No library but NumPy is imported here. Whoever has one of its arrays has imported it already.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._errors import QueryError

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
_DLPACK_LEGACY_STREAM, _DLPACK_NO_SYNC = 1, -1


class Kind:
    """How to borrow one library's arrays and make new ones, by DLPack alone.

    `like` is one of the caller's arrays, whose device a new array shares. A stream is a CUDA
    handle, or `None` on the host.
    """

    def gpu(self, array: Any) -> int | None:
        """The number of the array's GPU, or `None` if it is on none."""
        device, index = array.__dlpack_device__()
        return int(index) if device in _DLPACK_CUDA else None

    def current_stream(self, gpu: int) -> int:
        """The stream that the library is working on."""
        return 0

    def lend(self, array: Any, stream: int | None) -> Any:
        """What the native half reads the array through, once `stream` may use it."""
        on = None if stream is None or self.gpu(array) is None else stream or _DLPACK_LEGACY_STREAM
        try:
            capsule = array.__dlpack__(stream=on, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=on)
        return _native.Loan(capsule)

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        """The same memory as an array of this kind, or as it is if there is no way to make one."""
        return _through_namespace(array, like)

    def upload(self, array: NDArray[Any], gpu: int, stream: int) -> Any:
        """A copy on a GPU."""
        return _native.DeviceArray.upload(np.array(array, order="C"), gpu, stream)

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        """Float32 arrays on a GPU, for `stream` to fill."""
        return _native.DeviceArray.empty(shapes, gpu, stream)

    def hand_over(self, state: dict[str, Any], like: Any, inputs: object) -> dict[str, Any]:
        """The arrays of `empty`, once the launch that fills them from `inputs` is queued."""
        for array in state.values():
            # Their library knows nothing of our launch, and might reuse the inputs before it runs.
            array._outlive(inputs)
        return {name: _through_namespace(array, like) for name, array in state.items()}


class _NumPy(Kind):
    def gpu(self, array: Any) -> None:
        return None

    def lend(self, array: Any, stream: int | None) -> Any:
        return array

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        return array


class _Torch(Kind):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Unlike `Tensor.__dlpack__`, it is quick, and takes tensors that require grad.
        self._to_dlpack = import_module("torch.utils.dlpack").to_dlpack
        # What Triton and Inductor ask too, since making a `Stream` takes microseconds.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def gpu(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def current_stream(self, gpu: int) -> int:
        if self._raw_stream:
            return int(self._raw_stream(gpu))
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def lend(self, array: Any, stream: int | None) -> Any:
        return self._to_dlpack(array)

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        return self._torch.from_numpy(array)

    def upload(self, array: NDArray[Any], gpu: int, stream: int) -> Any:
        with self._on(gpu, stream):
            return self._torch.tensor(array, device=f"cuda:{gpu}")

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        torch = self._torch
        if stream != self.current_stream(gpu):
            # Torch's allocator orders the reuse of memory on the stream that it was taken on.
            with self._on(gpu, stream):
                return self.empty(shapes, gpu, self.current_stream(gpu))
        empty, dtype, device = torch.empty, torch.float32, torch.device("cuda", gpu)
        return {name: empty(shape, dtype=dtype, device=device) for name, shape in shapes.items()}

    def hand_over(self, state: dict[str, Any], like: Any, inputs: object) -> dict[str, Any]:
        return state

    def _on(self, gpu: int, stream: int) -> Any:
        cuda = self._torch.cuda
        return cuda.stream(cuda.ExternalStream(stream, gpu) if stream else cuda.default_stream(gpu))


class _CuPy(Kind):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def gpu(self, array: Any) -> int:
        return int(array.device.id)

    def current_stream(self, gpu: int) -> int:
        with self._cupy.cuda.Device(gpu):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def lend(self, array: Any, stream: int | None) -> Any:
        return array.__dlpack__(stream=_DLPACK_NO_SYNC)

    def upload(self, array: NDArray[Any], gpu: int, stream: int) -> Any:
        cupy = self._cupy
        with cupy.cuda.Device(gpu), cupy.cuda.ExternalStream(stream):
            return cupy.asarray(array)

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        cupy = self._cupy
        with cupy.cuda.Device(gpu), cupy.cuda.ExternalStream(stream):
            return {name: cupy.empty(shape, np.float32) for name, shape in shapes.items()}

    def hand_over(self, state: dict[str, Any], like: Any, inputs: object) -> dict[str, Any]:
        return state


NUMPY, DLPACK = _NumPy(), Kind()
_KINDS: dict[type, Kind | None] = {}


def kind_of(value: object) -> Kind | None:
    """`None` for what is no array, such as a list or a number."""
    try:
        return _KINDS[type(value)]
    except KeyError:
        return _KINDS.setdefault(type(value), _recognise(value))


def _recognise(value: object) -> Kind | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if isinstance(value, np.ndarray):
        return NUMPY
    if torch and isinstance(value, torch.Tensor):
        return _Torch(torch)
    if cupy and isinstance(value, cupy.ndarray):
        return _CuPy(cupy)
    return DLPACK if hasattr(value, "__dlpack__") else None


def _through_namespace(array: Any, like: Any) -> Any:
    namespace = getattr(like, "__array_namespace__", None)
    return namespace().from_dlpack(array) if namespace else array


def to_host(value: Any, name: str = "an argument") -> NDArray[Any]:
    """Any array, list or number as a NumPy array. From a GPU, that is a copy and a sync."""
    kind = kind_of(value)
    if kind is DLPACK:
        return _native.copy_to_host(name, kind.lend(value, 0))
    try:
        if isinstance(kind, _Torch):
            value = value.detach().cpu().numpy()
        return np.asarray(value.get() if isinstance(kind, _CuPy) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise QueryError(f"`{name}` is not an array of numbers: {error}") from None


def to_kind(array: NDArray[Any], like: Any) -> Any:
    """A host result as an array of the kind of `like`, on its device."""
    kind = kind_of(like) or NUMPY
    gpu = kind.gpu(like)
    if gpu is None:
        return kind.from_host(array, like)
    uploaded = kind.upload(array, gpu, kind.current_stream(gpu))
    return _through_namespace(uploaded, like) if kind is DLPACK else uploaded


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a number, or of a stream of torch, CuPy, Warp or cuda-python."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, (int, np.integer)) or handle < 0:
        raise QueryError(f"`stream` is {stream!r}; give a CUDA stream, or its handle as an integer")
    return int(handle)
