"""A sampler's dealings with array frameworks: their arrays, their devices and their streams."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Any, Iterator, NamedTuple, Optional, Tuple

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import DLPACK, NUMPY, Framework, framework_of, stream_handle, to_host
from motiondeck._errors import QueryError

# A GPU's number, and the handle of a stream on it.
Stream = Optional[Tuple[int, int]]


class ArraySpec(NamedTuple):
    """A framework and a device to make arrays in. `like` is one of that framework's arrays."""

    framework: Framework
    gpu: int | None
    like: Any

    @staticmethod
    def of(*values: Any) -> ArraySpec | None:
        """The framework and device of the first array among some values."""
        for value in values:
            framework = framework_of(value)
            if framework:
                return ArraySpec(framework, framework.gpu(value), value)
        return None

    @staticmethod
    def usual_on(gpu: int | None) -> ArraySpec:
        """For a caller who has passed no array yet: torch if it can use the GPU, else NumPy."""
        torch = sys.modules.get("torch")
        spec = torch and gpu is not None and ArraySpec.of(torch.empty(0))
        return spec.on(gpu) if spec and spec.on(gpu).gpu is not None else HOST

    def on(self, gpu: int | None) -> ArraySpec:
        """The same framework on a GPU, or on the host if the framework cannot use one."""
        if gpu is None or self.framework is NUMPY:
            return self._replace(gpu=None)
        if gpu == self.gpu:
            return self
        torch = sys.modules.get("torch")
        lacks_cuda = torch and isinstance(self.like, torch.Tensor) and not torch.cuda.is_available()
        return self._replace(gpu=None if lacks_cuda else gpu)

    def stream(self, given: Any = None) -> Stream:
        """The given stream, or else the framework's current one. The host has none."""
        if self.gpu is None:
            return None
        handle = self.framework.current_stream(self.gpu) if given is None else stream_handle(given)
        return self.gpu, handle

    def make(self, array: NDArray[Any], stream: Any = None) -> Any:
        """On the host, the same memory. On a GPU, a copy that the host does not wait for."""
        on = self.stream(stream)
        if on is None:
            return self.framework.from_host(array, self.like)
        return self.wrap(self.framework.upload(array, *on))

    def wrap(self, uploaded: Any) -> Any:
        """An uploaded array in the caller's type, which a bare DLPack upload does not yet have."""
        return DLPACK.from_host(uploaded, self.like) if self.framework is DLPACK else uploaded


HOST = ArraySpec(NUMPY, None, None)


def seconds_on_host(value: Any, name: str) -> NDArray[Any]:
    """Lists and numbers have no dtype to get wrong, so their integers count as seconds."""
    array = to_host(value, name)
    is_plain_integer = array.dtype.kind in "iu" and not framework_of(value)
    return array.astype(float) if is_plain_integer or array.dtype == np.float16 else array


def borrow(what: str, named: dict[str, Any], stream: Any) -> tuple[list[Any], Stream]:
    """What the native half reads each value through, and the stream for those on a GPU."""
    borrowed: list[Any] = []
    on = None
    for name, value in named.items():
        spec = ArraySpec.of(value)
        if value is None:
            borrowed.append(None)
        elif spec is None or spec.gpu is None:
            convert = seconds_on_host if name in ("starts", "times") else to_host
            borrowed.append(convert(value, name))
        else:
            if on is None:
                on = spec.stream(stream)
                assert on
                _native.Stream(*on).refuse_capture(what)
            elif spec.gpu != on[0]:
                raise QueryError(
                    f"`{name}` is on cuda:{spec.gpu} and another array on cuda:{on[0]}; "
                    "move them to one device"
                )
            borrowed.append(spec.framework.to_dlpack(value, on[1]))
    return borrowed, on


def mask_to_ids(env_ids: Any, num_envs: int) -> Any:
    """The ids that a mask stands for, in its framework. On a GPU this syncs, as indexing does."""
    if "bool" not in str(getattr(env_ids, "dtype", "")) or not hasattr(env_ids, "nonzero"):
        return env_ids
    shape = tuple(env_ids.shape)
    if shape != (num_envs,):
        raise QueryError(f"`env_ids` is a mask of shape {shape}; give one of ({num_envs},), or ids")
    found = env_ids.nonzero()
    return found[0] if isinstance(found, tuple) else found.flatten()


class Frameworks:
    """The frameworks that a trainer uses with one sampler, and the arrays that each was given."""

    def __init__(self, core: _native.Sampler, gpu: int | None) -> None:
        self._core = core
        self.gpu = gpu
        # The arrays last given to `reset`, or before that first given to `sample`.
        self.preferred: ArraySpec | None = None
        # The arrays with which `sample` was captured in a CUDA graph.
        self.captured: ArraySpec | None = None
        self._usual = ArraySpec.usual_on(gpu)
        # By name, framework and GPU: `sampler.clips` or `sampler.durations`, and its `_extent`.
        self._arrays: dict[tuple[str, Framework, int | None], tuple[Any, object]] = {}

    @property
    def spec(self) -> ArraySpec:
        """What to answer in when a call's arguments do not say."""
        return self.preferred or self._usual

    def note_launch(self, pin: _native.Pin, like: Any) -> None:
        """Notes the framework of a tracker's arrays, which later resets must be ordered with."""
        self.preferred = self.preferred or ArraySpec.of(like)
        if self.captured is None and pin.was_captured:
            self.captured = ArraySpec.of(like)

    def env_array(self, name: str, num_envs: int, dtype: str) -> Any:
        """`sampler.clips` or `sampler.durations`, made at its first use in each framework."""
        self._core.check_open()
        spec = self.spec.on(self.gpu)
        key = name, spec.framework, spec.gpu
        if key not in self._arrays:
            array = shared = np.zeros(num_envs, dtype)
            on = spec.stream()
            if on is None:
                array = spec.make(shared)
            else:
                _native.Stream(*on).refuse_capture(f"the first use of `sampler.{name}`")
                array = spec.framework.upload(shared, *on)
                shared = spec.framework.to_dlpack(array, on[1])
            self._core.keep_updated(name, shared, on)
            self._arrays.setdefault(key, (array, _extent(array)))
        array, _ = self._arrays[key]
        return array if spec.gpu is None else spec.wrap(array)

    def stream(self, what: str, given: ArraySpec | None, stream: Any) -> Stream:
        """The stream on the deck's GPU for a call, if one is known. Fails during a capture."""
        self._core.check_open()
        if self.gpu is None:
            return None
        handles = [framework.current_stream(self.gpu) for framework in self._with_streams(given)]
        if stream is not None and (given is None or given.gpu in (None, self.gpu)):
            handles.insert(0, stream_handle(stream))
        elif self.captured and self.captured.framework is DLPACK:
            # Nothing tells which stream the graph is replayed on.
            return None
        for handle in set(handles):
            _native.Stream(self.gpu, handle).refuse_capture(what)
        return (self.gpu, handles[0]) if handles else None

    @contextmanager
    def changing_clips(self, what: str, given: ArraySpec | None, stream: Any) -> Iterator[Stream]:
        """Gives the stream on which to change clips, ordered with each framework's current one."""
        arrays = list(self._arrays.items())
        if any(_extent(array) != extent for _, (array, extent) in arrays):
            raise QueryError(
                "`sampler.clips` or `sampler.durations` was resized; change only a copy"
            )
        on = self.stream(what, given, stream)
        # With no stream, the arrays on the GPU are written on the default one.
        writing = on or (self.gpu or 0, 0)
        frameworks = self._with_streams(None)
        for framework in frameworks:
            framework.follow(*writing)
        try:
            yield on
        finally:
            for framework in frameworks:
                framework.join(*writing)
            for (_, framework, _), (array, _) in arrays:
                framework.mark_written([array])

    def _with_streams(self, given: ArraySpec | None) -> list[Framework]:
        """The frameworks that have a current stream on the deck's GPU, the most relevant first."""
        if self.gpu is None:
            return []
        specs = given, self.spec.on(self.gpu), self.captured
        found = [spec.framework for spec in specs if spec and spec.gpu == self.gpu]
        found += [framework for _, framework, gpu in list(self._arrays) if gpu is not None]
        return [framework for framework in dict.fromkeys(found) if framework is not DLPACK]


def _extent(array: Any) -> object:
    """Where a torch tensor's memory is. Other frameworks cannot move an array in place."""
    return (array.data_ptr(), array.numel()) if hasattr(array, "data_ptr") else None
