"""The stand-in driver inside this process, and a trainer's side of it: arrays, streams, graphs.

    def test_it(gpu):                               # a device of the test's own
        deck = motiondeck.open(..., device=gpu.name)
        stream = gpu.stream()
        times = gpu.array(np.float32([0.5]), stream)    # speaks DLPack
        with gpu.counting() as work:
            state = pin.sample(clips, times, stream=stream)
        assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
        gpu.read(state["root_pos"])                 # any DLPack array, as NumPy

The library answers to `libcuda.so` alone. PyTorch asks for `libcuda.so.1`, and so sees no GPU.
Here `cuda:0` is never available, so that `device="auto"` means the CPU in every test.
"""

import ctypes
import gc
import os
import uuid
import weakref
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from support import dlpack
from support.settings import STANDIN

# The default streams, as DLPack and the driver both number them.
LEGACY, PER_THREAD = 1, 2
# Results worth injecting.
OUT_OF_MEMORY, NOT_SUPPORTED, UNKNOWN = 2, 801, 999
CAPTURE_MODES = ("global", "thread_local", "relaxed")
# Keeps this run's devices apart from those of any other.
MACHINE = os.getpid()


class DriverError(RuntimeError):
    pass


class Counts(ctypes.Structure):
    """`Counts` in tests/standin/src/control.rs. They cover this process alone."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("device_bytes", "peak_device_bytes", "pinned_bytes"),
            *("launches", "copies", "syncs", "allocations", "live_handles"),
            *("stored_bytes", "stored_sectors"),
        )
    )

    def __repr__(self):
        return str({name: getattr(self, name) for name, _ in self._fields_})


@cache
def library():
    """Loads the stand-in. That has to come before motiondeck first looks for a driver."""
    loaded = ctypes.CDLL(str(STANDIN))
    settings = {"MOTIONDECK_STANDIN_DEVICES": "1", "MOTIONDECK_STANDIN_MACHINE": str(MACHINE)}
    with mock.patch.dict(os.environ, settings):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        loaded.cuInit(0)
    loaded.standin_set_features(c_size_t(0), False, True, True)
    return loaded


def call(function, *arguments):
    """Calls the driver. A plain integer goes as 64 bits, which suits narrower parameters too."""
    arguments = [c_uint64(given) if isinstance(given, int) else given for given in arguments]
    if code := getattr(library(), function)(*arguments):
        name = ctypes.c_char_p()
        library().cuGetErrorName(code, byref(name))
        raise DriverError(f"{function}: {name.value.decode()}")


def seeing(backend, *gpus):
    """The `standin` back end for a process whose `cuda:0`, `cuda:1` and so on are these devices."""
    return backend.with_env(
        MOTIONDECK_STANDIN_MACHINE=MACHINE,
        MOTIONDECK_STANDIN_DEVICES=max(gpu.ordinal for gpu in gpus) + 1,
        CUDA_VISIBLE_DEVICES=",".join(str(gpu.ordinal) for gpu in gpus),
    )


class Gpu:
    """A new device with 1 GiB, whose context is retained for good, as a trainer's would be.

    Its work runs only when something waits for it, or at `catch_up`.
    """

    def __init__(self):
        self.ordinal = library().standin_add_device()
        self.name = f"cuda:{self.ordinal}"
        self._context = c_void_p()
        self._garbage = []
        self._captures = set()
        call("cuDevicePrimaryCtxRetain", byref(self._context), self.ordinal)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """Runs what is pending, and fails on violations that `violations` has not taken."""
        gc.collect(1)
        self._control("retire")
        self._free_garbage()
        found = self.violations()
        assert failure or not found, "the stand-in driver was misused:\n" + "\n".join(found)

    def _control(self, function, *arguments):
        getattr(library(), f"standin_{function}")(c_size_t(self.ordinal), *arguments)

    def call(self, function, *arguments):
        """Calls the driver in this device's context."""
        call("cuCtxPushCurrent_v2", self._context)
        try:
            call(function, *arguments)
        finally:
            call("cuCtxPopCurrent_v2", None)

    def _make(self, function, *arguments):
        made = c_uint64()
        self.call(function, byref(made), *arguments)
        return made.value

    @property
    def uuid(self):
        """As `nvidia-smi` writes it."""
        found = ctypes.create_string_buffer(16)
        call("cuDeviceGetUuid_v2", found, self.ordinal)
        return f"GPU-{uuid.UUID(bytes=found.raw)}"

    def counts(self):
        counts = Counts()
        self._control("counts", byref(counts))
        return counts

    @contextmanager
    def counting(self):
        """Gives `Counts` that, after the block, hold what it added."""
        added, before = Counts(), self.counts()
        yield added
        after = self.counts()
        for name, _ in Counts._fields_:
            setattr(added, name, getattr(after, name) - getattr(before, name))

    def slab_bytes(self):
        """The memory from `cuMemCreate` that any process still keeps in being, counted once."""
        identity = str(MACHINE << 16 | self.ordinal)

        def slabs():
            locks = (line.split() for line in Path("/proc/locks").read_text().splitlines())
            return {tuple(lock[-3:]) for lock in locks if lock[-2] == identity}

        # The list is not read at one instant.
        while (found := slabs()) != slabs():
            pass
        return sum(int(last) - int(first) + 1 for _, first, last in found)

    def violations(self):
        """Takes the reports of misuse so far."""
        text = ctypes.create_string_buffer(1 << 16)
        self._control("take_violations", text, c_size_t(len(text)))
        return text.value.decode().splitlines()

    def fail(self, function, after=0, code=OUT_OF_MEMORY):
        """Lets `after` calls of `function` (named without `_v2`) pass, and fails the next."""
        assert hasattr(library(), function) or hasattr(library(), f"{function}_v2")
        self._control("fail", function.encode(), after, code)

    def set_memory(self, size):
        self._control("set_memory", c_uint64(size))

    def set_features(self, exports=True, pools=True):
        self._control("set_features", True, exports, pools)

    def catch_up(self):
        """Runs all pending work, as time would. It counts as no sync."""
        self._control("catch_up")

    def stream(self, blocking=False):
        """A new stream's handle. By default it does not wait for the legacy stream."""
        return self._make("cuStreamCreate", int(not blocking))

    def order(self, first, then):
        """Makes the stream `then` wait for the work that is now on `first`."""
        event = self._make("cuEventCreate", 2)
        self.call("cuEventRecord", event, first)
        self.call("cuStreamWaitEvent", then, event, 0)
        self.call("cuEventDestroy_v2", event)

    def array(self, values, stream=LEGACY, versioned=True):
        """Queues a copy of a NumPy array, with its type and strides, on `stream`.

        Without `versioned` it is like an older library's, which takes no `max_version`.
        """
        if len(self._garbage) > 200 and not self._captures:
            self._free_garbage()
        return (Array if versioned else OldArray)(self, np.asarray(values), stream)

    def _free_garbage(self):
        self.catch_up()
        while self._garbage:
            library().cuCtxPushCurrent_v2(self._context)
            # It fails after a fault, which a test may have meant to cause.
            library().cuMemFree_v2(c_uint64(self._garbage.pop()))
            library().cuCtxPopCurrent_v2(None)

    def read(self, array, stream=None):
        """Copies any DLPack array on this device to NumPy.

        It waits for `stream` alone, by default a new one, so the producer has to order it.
        """
        assert tuple(array.__dlpack_device__()) == (dlpack.CUDA, self.ordinal)
        on = stream or self.stream()
        newest = {} if isinstance(array, OldArray) else {"max_version": (1, 0)}
        with dlpack.borrow(array.__dlpack__(stream=on, **newest)) as tensor:
            assert (tensor.device_type, tensor.device_id) == (dlpack.CUDA, self.ordinal)
            shape, strides = tensor.shape[: tensor.ndim], tensor.byte_strides
            found = np.empty(shape, tensor.dtype)
            if found.size:
                reach = [(length - 1) * step for length, step in zip(shape, strides, strict=True)]
                before = -sum(far for far in reach if far < 0)
                span = ctypes.create_string_buffer(sum(map(abs, reach)) + found.itemsize)
                start = tensor.data + tensor.byte_offset - before
                self.call("cuMemcpyDtoHAsync_v2", span, start, len(span), on)
                found[...] = np.ndarray(shape, tensor.dtype, span, before, strides)
        if not stream:
            self.call("cuStreamDestroy_v2", on)
        return found

    @contextmanager
    def capture(self, stream, mode="global"):
        """Gives a `Graph` of what the block puts on `stream`. Raises if the capture was broken.

        Like `torch.cuda.graph`, it first lets earlier work finish.
        """
        graph, recorded = Graph(self, stream), c_uint64()
        self.catch_up()
        self.call("cuStreamBeginCapture_v2", stream, CAPTURE_MODES.index(mode))
        self._captures.add(stream)
        try:
            yield graph
        finally:
            self._captures.remove(stream)
            self.call("cuStreamEndCapture", stream, byref(recorded))
        nodes = c_size_t()
        self.call("cuGraphGetNodes", recorded, None, byref(nodes))
        graph.nodes = nodes.value
        graph._runnable = self._make("cuGraphInstantiateWithFlags", recorded, 0)
        self.call("cuGraphDestroy", recorded)


class Graph:
    """`nodes` counts its launches and copies."""

    def __init__(self, gpu, stream):
        self._gpu, self._stream = gpu, stream
        self.nodes = self._runnable = None

    def replay(self, stream=None):
        self._gpu.call("cuGraphLaunch", self._runnable, stream or self._stream)


class Array:
    """An array in a device's memory, whose work is on `stream`."""

    def __init__(self, gpu, values, stream, fill=True):
        self.gpu, self.stream, self.shape, self.dtype = gpu, stream, values.shape, values.dtype
        self._like = values
        low, high = byte_bounds(values) if values.size else (values.ctypes.data,) * 2
        self._offset, self._size = values.ctypes.data - low, high - low
        self._base = gpu._make("cuMemAlloc_v2", max(self._size, 1))
        self.address = self._base + self._offset
        weakref.finalize(self, gpu._garbage.append, self._base)
        # The stream that each consumer passed to `__dlpack__`.
        self.consumers = []
        if fill:
            self.write(values)

    def __len__(self):
        return self.shape[0]

    @property
    def loans(self):
        """How many consumers still hold it."""
        return dlpack.loans(self)

    def write(self, values):
        """Queues new values for the same addresses."""
        if self._size:
            span = ctypes.create_string_buffer(self._size)
            np.ndarray(self.shape, self.dtype, span, self._offset, self._like.strides)[...] = values
            self.gpu.call("cuMemcpyHtoDAsync_v2", self._base, span, self._size, self.stream)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.gpu.ordinal

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream != 0, "DLPack does not allow stream 0"
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array makes no copies")
        self.consumers.append(stream)
        stream = stream or LEGACY
        # A capture began with nothing pending, and may not wait for what is outside it.
        if stream not in (-1, self.stream, *self.gpu._captures):
            self.gpu.order(self.stream, stream)
        versioned = max_version is not None and max_version[0] >= 1
        return dlpack.lend(self, self.gpu.ordinal, self._base, self._offset, self._like, versioned)


class OldArray(Array):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)
