"""The array frameworks that callers bring: NumPy, torch, CuPy, Warp and any that speaks DLPack.

No library but NumPy is imported here. Whoever has one of its arrays has imported it already.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Iterable

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._errors import Error, QueryError
from motiondeck._native import Stream

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.
_DLPACK_LEGACY_STREAM = 1
_DLPACK_NO_SYNC = -1


class Framework:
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

    def to_dlpack(self, array: Any, stream: int | None) -> Any:
        """What the native half reads the array through, once `stream` may use it."""
        gpu = None if stream is None else self.gpu(array)
        if gpu is not None and stream == 0:
            # The producer would order this stream after its own, which breaks a capture there.
            Stream(gpu, stream).check_usable()
        on = None if gpu is None else stream or _DLPACK_LEGACY_STREAM
        try:
            capsule = array.__dlpack__(stream=on, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=on)
        return _native.ManagedTensor(capsule)

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        """The array's memory as this framework's array, or the array itself if it has none."""
        return _through_namespace(array, like)

    def to_host(self, array: Any, name: str) -> Any:
        """Something for `np.asarray`. From a GPU, that takes a copy and a sync."""
        return _native.copy_to_host(name, self.to_dlpack(array, 0))

    def upload(self, array: NDArray[Any], gpu: int, stream: int) -> Any:
        """A copy on a GPU, for which the host does not wait."""
        return _native.DeviceArray.upload(np.array(array, order="C"), Stream(gpu, stream))

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        """Float32 arrays on a GPU, for `stream` to fill."""
        return _native.DeviceArray.empty(shapes, Stream(gpu, stream))

    def follow(self, gpu: int, stream: int) -> bool:
        """Makes `stream` wait for the current stream, if it is another. Returns whether it is."""
        return False

    def join(self, gpu: int, stream: int) -> None:
        """Makes the library's later work wait for the work that is now on `stream`."""

    def after_launch(self, gpu: int, stream: int) -> None:
        """Keeps the library from reusing exported arrays until the work on `stream` has run."""
        self.join(gpu, stream)

    def mark_written(self, arrays: Iterable[Any]) -> None:
        """Tells the library that we wrote to these, of which some may be another library's."""

    def hand_over(self, state: dict[str, Any], like: Any, inputs: object) -> dict[str, Any]:
        """The arrays of `empty`, once the launch that fills them from `inputs` is queued."""
        for array in state.values():
            # The inputs' library knows nothing of our launch, and might reuse them too early.
            array._outlive(inputs)
        return {name: _through_namespace(array, like) for name, array in state.items()}


class _NumPy(Framework):
    def gpu(self, array: Any) -> None:
        return None

    def to_dlpack(self, array: Any, stream: int | None) -> Any:
        return array

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        return array

    def to_host(self, array: Any, name: str) -> Any:
        return array


class _StreamOrdered(Framework, ABC):
    """A library with a current stream, whose allocator reuses memory in that stream's order."""

    def upload(self, array: NDArray[Any], gpu: int, stream: int) -> Any:
        on = Stream(gpu, stream)
        on.refuse_capture("copying an array from the host to the GPU")
        with self._allocating_on(gpu, stream):
            uploaded = self._allocate(array.shape, array.dtype.name, gpu)
        on.overwrite(self.to_dlpack(uploaded, stream), array.tobytes())
        self.after_launch(gpu, stream)
        return uploaded

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        with self._allocating_on(gpu, stream):
            return {name: self._allocate(shape, "float32", gpu) for name, shape in shapes.items()}

    def join(self, gpu: int, stream: int) -> None:
        current = self.current_stream(gpu)
        if stream != current:
            Stream(gpu, current).wait_for(Stream(gpu, stream))

    def hand_over(self, state: dict[str, Any], like: Any, inputs: object) -> dict[str, Any]:
        return state

    def follow(self, gpu: int, stream: int) -> bool:
        current = self.current_stream(gpu)
        if stream == current:
            return False
        earlier = Stream(gpu, current)
        later = Stream(gpu, stream)
        if earlier.is_capturing() and not later.is_capturing():
            raise QueryError(
                "the current stream is being captured in a CUDA graph and `stream` is not, so "
                "replays would leave this call out; leave `stream` out"
            )
        later.wait_for(earlier)
        return True

    def _allocating_on(self, gpu: int, stream: int) -> Any:
        """A context in which new arrays belong to `stream`."""
        return nullcontext()

    @abstractmethod
    def _allocate(self, shape: tuple[int, ...], dtype: str, gpu: int) -> Any:
        """An uninitialised array of this library on a GPU."""


class _Torch(_StreamOrdered):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Unlike `Tensor.__dlpack__`, this function is quick, and takes tensors that require grad.
        self._to_dlpack = import_module("torch.utils.dlpack").to_dlpack
        # Triton and Inductor use this function too, since making a `Stream` takes microseconds.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        version = tuple(int(part) for part in torch.__version__.split(".")[:2])
        # From 2.5 `increment_version` takes a list, and passes over inference tensors.
        self._increment = torch.autograd.graph.increment_version if version >= (2, 5) else None

    def gpu(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def current_stream(self, gpu: int) -> int:
        if self._raw_stream:
            return int(self._raw_stream(gpu))
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def to_dlpack(self, array: Any, stream: int | None) -> Any:
        if stream is not None and array.is_cuda:
            gpu = array.get_device()
            if self.follow(gpu, stream):
                array.record_stream(self._stream(gpu, stream))
        if array.dtype is self._torch.bool:
            # Before 2.2, torch exports no booleans.
            as_bytes = self._to_dlpack(array.view(self._torch.uint8))
            return _native.ManagedTensor(as_bytes, is_bool=True)
        return self._to_dlpack(array)

    def from_host(self, array: NDArray[Any], like: Any) -> Any:
        return self._torch.from_numpy(array)

    def to_host(self, array: Any, name: str) -> Any:
        return array.detach().cpu().numpy()

    def empty(self, shapes: dict[str, tuple[int, ...]], gpu: int, stream: int) -> dict[str, Any]:
        if stream != self.current_stream(gpu):
            return super().empty(shapes, gpu, stream)
        # This runs on every step, so it looks each name up once.
        empty = self._torch.empty
        dtype = self._torch.float32
        device = self._torch.device("cuda", gpu)
        return {name: empty(shape, dtype=dtype, device=device) for name, shape in shapes.items()}

    def after_launch(self, gpu: int, stream: int) -> None:
        """Nothing is left to do, since `to_dlpack` has told the allocator of the stream."""

    def mark_written(self, arrays: Iterable[Any]) -> None:
        # Autograd then refuses a backward pass that needs their old values.
        if self._increment:
            tensor = self._torch.Tensor
            self._increment([array for array in arrays if isinstance(array, tensor)])

    def _allocating_on(self, gpu: int, stream: int) -> Any:
        if stream == self.current_stream(gpu):
            return nullcontext()
        return self._torch.cuda.stream(self._stream(gpu, stream))

    def _allocate(self, shape: tuple[int, ...], dtype: str, gpu: int) -> Any:
        torch = self._torch
        return torch.empty(shape, dtype=getattr(torch, dtype), device=torch.device("cuda", gpu))

    def _stream(self, gpu: int, handle: int) -> Any:
        cuda = self._torch.cuda
        if handle == 0:
            return cuda.default_stream(gpu)
        if not hasattr(cuda, "ExternalStream"):
            raise QueryError(
                f"torch {self._torch.__version__} cannot work on a stream by its handle; leave "
                "`stream` out, and make the call inside `with torch.cuda.stream(...)`"
            )
        return cuda.ExternalStream(handle, gpu)


class _CuPy(_StreamOrdered):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def gpu(self, array: Any) -> int:
        return int(array.device.id)

    def current_stream(self, gpu: int) -> int:
        with self._cupy.cuda.Device(gpu):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def to_dlpack(self, array: Any, stream: int | None) -> Any:
        if stream is not None:
            self.follow(self.gpu(array), stream)
        return array.__dlpack__(stream=_DLPACK_NO_SYNC)

    def to_host(self, array: Any, name: str) -> Any:
        return array.get()

    def _allocating_on(self, gpu: int, stream: int) -> Any:
        cuda = self._cupy.cuda
        context = ExitStack()
        context.enter_context(cuda.Device(gpu))
        if stream != self.current_stream(gpu):
            # CuPy 14 brought `from_external`, and deprecated `ExternalStream`.
            if hasattr(cuda.Stream, "from_external"):
                handle = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
                context.enter_context(cuda.Stream.from_external(handle))
            else:
                context.enter_context(cuda.ExternalStream(stream))
        return context

    def _allocate(self, shape: tuple[int, ...], dtype: str, gpu: int) -> Any:
        return self._cupy.empty(shape, dtype)


class _Warp(_StreamOrdered):
    def __init__(self, warp: Any) -> None:
        self._warp = warp

    def current_stream(self, gpu: int) -> int:
        return int(self._warp.get_stream(f"cuda:{gpu}").cuda_stream or 0)

    def to_dlpack(self, array: Any, stream: int | None) -> Any:
        gpu = self.gpu(array)
        if gpu is not None and stream is not None:
            self.follow(gpu, stream)
        return _native.ManagedTensor(array.__dlpack__(stream=_DLPACK_NO_SYNC))

    def _allocate(self, shape: tuple[int, ...], dtype: str, gpu: int) -> Any:
        return self._warp.empty(shape, dtype=getattr(self._warp, dtype), device=f"cuda:{gpu}")


NUMPY = _NumPy()
DLPACK = Framework()
_FRAMEWORKS: dict[type, Framework | None] = {}


def framework_of(value: object) -> Framework | None:
    """The framework of an array, or `None` for what is no array, such as a list or a number."""
    try:
        return _FRAMEWORKS[type(value)]
    except KeyError:
        return _FRAMEWORKS.setdefault(type(value), _recognise(value))


def _recognise(value: object) -> Framework | None:
    torch, cupy, warp = map(sys.modules.get, ("torch", "cupy", "warp"))
    if isinstance(value, np.ndarray):
        return NUMPY
    if torch and isinstance(value, torch.Tensor):
        return _Torch(torch)
    if cupy and isinstance(value, cupy.ndarray):
        return _CuPy(cupy)
    if warp and isinstance(value, getattr(warp, "array", ())):
        return _Warp(warp)
    return DLPACK if hasattr(value, "__dlpack__") else None


def _through_namespace(array: Any, like: Any) -> Any:
    namespace = getattr(like, "__array_namespace__", None)
    return namespace().from_dlpack(array) if namespace else array


def to_host(value: Any, name: str = "an argument") -> NDArray[Any]:
    """Any array, list or number as a NumPy array. From a GPU, that is a copy and a sync."""
    framework = framework_of(value)
    try:
        return np.asarray(framework.to_host(value, name) if framework else value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise QueryError(f"`{name}` is not an array of numbers: {error}") from None


def is_usable_gpu(gpu: int) -> bool:
    """Whether the GPU opens, and it and its driver are new enough for the cache."""
    try:
        Stream(gpu, 0)
    except Error:
        return False
    return True


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a number, or of a stream of torch, CuPy, Warp or cuda-python."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, (int, np.integer)) or handle < 0:
        raise QueryError(f"`stream` is {stream!r}; give a CUDA stream, or its handle as an integer")
    return int(handle)
