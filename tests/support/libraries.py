"""Imitations of torch, CuPy and Warp over the stand-in driver. tests/gpu runs the first two.

Each has the traits of its original that a caller on another stream can trip over: an array's work
is on the stream that was current when it was made, and its memory is reused on that stream as soon
as it is dropped.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

from support import dlpack
from support.standin import Array

DTYPES = {
    name: np.dtype(name) for name in ("bool", "uint8", "int32", "int64", "float32", "float64")
}


class PooledArray(Array):
    """`dtype` is one of `DTYPES` itself, since torch's are compared by identity."""

    def __init__(self, gpu, values, stream, fill=True):
        super().__init__(gpu, values, stream, fill)
        self.dtype, self.recorded = DTYPES[values.dtype.name], set()

    def reuse(self):
        """Does what the library's allocator may do once the array is dropped."""
        for stream in self.recorded:
            self.gpu.order(stream, self.stream)
        self.write(np.full(self.shape, 99))
        self.gpu.call("cuStreamSynchronize", self.stream)


class Library:
    """`modules` go into `sys.modules`. `arrays` are all that it has made."""

    def __init__(self, gpu, blocking=False):
        self.gpu, self.current, self.arrays = gpu, gpu.stream(blocking), []
        self.type = type("Array", (self.base,), {"library": self})

    def array(self, values):
        self.arrays.append(self.type(self.gpu, np.asarray(values), self.current))
        return self.arrays[-1]

    def empty(self, shape, dtype, device=None):
        """It queues nothing, as an allocation from a pool does not."""
        self.arrays.append(self.type(self.gpu, np.empty(shape, dtype), self.current, fill=False))
        return self.arrays[-1]

    @contextmanager
    def on(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before


class Tensor(PooledArray):
    is_cuda = True

    def get_device(self):
        return self.gpu.ordinal

    def record_stream(self, stream):
        self.recorded.add(stream)

    def view(self, dtype):
        return SimpleNamespace(dtype=dtype, base=self)


class Torch(Library):
    base = Tensor

    def __init__(self, gpu, version="2.11.0"):
        super().__init__(gpu)
        self.version = tuple(map(int, version.split(".")[:2]))
        cuda = SimpleNamespace(stream=self.on, is_available=lambda: True)
        if self.version > (1, 10):
            cuda.ExternalStream = lambda stream, _: stream
        torch = SimpleNamespace(
            __version__=version,
            Tensor=self.type,
            tensor=self.tensor,
            empty=self.empty,
            device=lambda *_: None,
            cuda=cuda,
            autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=lambda _: None)),
            _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: self.current),
            **DTYPES,
        )
        self.modules = {"torch": torch, "torch.utils.dlpack": self}

    def tensor(self, values, device):
        """A copy from the host waits for the stream."""
        array = self.array(values)
        self.gpu.call("cuStreamSynchronize", self.current)
        return array

    def to_dlpack(self, array):
        """It orders no stream."""
        if array.dtype == bool and self.version < (2, 2):
            raise RuntimeError("Bool type is not supported by dlpack")
        base = getattr(array, "base", array)
        like = base._like.view(array.dtype)
        return dlpack.lend(base, self.gpu.ordinal, base._base, base._offset, like, False)


class CuPyArray(PooledArray):
    @property
    def device(self):
        return SimpleNamespace(id=self.gpu.ordinal)


class CuPy(Library):
    base = CuPyArray

    def __init__(self, gpu):
        super().__init__(gpu)
        cuda = SimpleNamespace(
            Device=nullcontext,
            Stream=SimpleNamespace(from_external=lambda it: self.on(it.__cuda_stream__()[1])),
            get_current_stream=lambda: SimpleNamespace(ptr=self.current),
        )
        self.modules = {"cupy": SimpleNamespace(ndarray=self.type, empty=self.empty, cuda=cuda)}


class WarpArray(PooledArray):
    def __dlpack__(self, stream=None):
        """It orders any stream after Warp's current one, even in a capture."""
        if stream not in (-1, self.library.current):
            self.gpu.order(self.library.current, stream or 1)
        return super().__dlpack__(stream=-1)


class Warp(Library):
    """Its streams are blocking ones."""

    base = WarpArray

    def __init__(self, gpu):
        super().__init__(gpu, blocking=True)
        warp = SimpleNamespace(
            array=self.type,
            empty=self.empty,
            get_stream=lambda _: SimpleNamespace(cuda_stream=self.current),
            **DTYPES,
        )
        self.modules = {"warp": warp}
