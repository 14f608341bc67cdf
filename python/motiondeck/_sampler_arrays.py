"""A sampler decides on the host. These carry its inputs there and its answers back."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import DLPACK, NUMPY, Framework, framework_of, stream_handle, to_host
from motiondeck._errors import QueryError


class Style(NamedTuple):
    """A kind of array and a device. `like` is an array of that kind."""

    kind: Framework
    gpu: int | None
    like: Any

    @staticmethod
    def of(*values: Any) -> Style | None:
        """That of the first array among some values."""
        for value in values:
            kind = framework_of(value)
            if kind:
                return Style(kind, kind.gpu(value), value)
        return None

    @staticmethod
    def usual_on(gpu: int | None) -> Style:
        """For a caller who has shown no array yet."""
        torch = sys.modules.get("torch")
        style = torch and gpu is not None and Style.of(torch.empty(0))
        return style.on(gpu) if style and style.on(gpu).gpu is not None else HOST

    def on(self, gpu: int | None) -> Style:
        """The same kind on a device, if it can be there."""
        torch = sys.modules.get("torch")
        is_confined = (
            torch and isinstance(self.like, torch.Tensor) and not torch.cuda.is_available()
        )
        return self._replace(gpu=None if self.kind is NUMPY or is_confined else gpu)

    def stream(self, given: Any = None) -> int:
        """The handle of the stream to work on. It means nothing on the host."""
        if given is not None:
            return stream_handle(given)
        return 0 if self.gpu is None else self.kind.current_stream(self.gpu)

    def make(self, array: NDArray[Any], stream: Any = None) -> Any:
        """On the host, the same memory. On a GPU, a copy that the host does not wait for."""
        if self.gpu is None:
            return self.kind.from_host(array, self.like)
        uploaded = self.kind.upload(array, self.gpu, self.stream(stream))
        return DLPACK.from_host(uploaded, self.like) if self.kind is DLPACK else uploaded


HOST = Style(NUMPY, None, None)


class Courier:
    """Copies between the host and whichever GPUs the caller's arrays are on."""

    def __init__(self) -> None:
        self._ports: dict[int, _native.DeviceCopier] = {}

    def _port(self, gpu: int) -> _native.DeviceCopier:
        if gpu not in self._ports:
            self._ports[gpu] = _native.DeviceCopier(gpu)
        return self._ports[gpu]

    def refuse_capture(self, what: str, gpu: int | None, stream: int) -> None:
        if gpu is not None:
            self._port(gpu).refuse_capture(what, stream)

    def fetch(self, what: str, values: dict[str, Any], stream: Any) -> Parcel:
        """Takes the values as they are now in the stream's order, and does not wait for a GPU."""
        arrays, lent, source = {}, {}, None
        lenders = set()
        for name, value in values.items():
            style = Style.of(value)
            if style is None or style.gpu is None:
                arrays[name] = np.array(to_host(value, name))
                continue
            if source is None:
                source = style.gpu, style.stream(stream)
                self.refuse_capture(what, *source)
            elif style.gpu != source[0]:
                raise QueryError(
                    f"`{name}` is on cuda:{style.gpu} and `{next(iter(lent))}` on "
                    f"cuda:{source[0]}; move them to one device"
                )
            lent[name] = style.kind.to_dlpack(value, source[1])
            lenders.add(style.kind)
        if source is None:
            return Parcel(arrays, None)
        download, blanks = self._port(source[0]).download(lent, source[1])
        # The caller may overwrite the arrays at once, on the library's current stream.
        for lender in lenders:
            lender.join(*source)
        return Parcel({**arrays, **blanks}, download)

    def overwrite(self, style: Style, target: Any, array: NDArray[Any], stream: Any) -> None:
        assert style.gpu is not None
        on = style.stream(stream)
        self._port(style.gpu).overwrite(style.kind.to_dlpack(target, on), array.tobytes(), on)
        style.kind.after_launch(style.gpu, on)


class Parcel(NamedTuple):
    """Host arrays by name. They have their shapes and dtypes at once, and values when opened."""

    arrays: dict[str, NDArray[Any]]
    download: _native.Download | None

    def is_ready(self) -> bool:
        """Whether `open` would return at once."""
        return self.download is None or self.download.is_ready()

    def open(self) -> dict[str, NDArray[Any]]:
        """Waits for the GPU, if it has not got that far."""
        return {**self.arrays, **self.download.finish()} if self.download else self.arrays


class Mirror:
    """Host arrays, and every copy of them that a caller has been given, all changed in place."""

    def __init__(self, courier: Courier, arrays: Sequence[NDArray[Any]]) -> None:
        self._courier, self._arrays = courier, arrays
        self._copies: dict[tuple[int, Framework, int | None], tuple[Style, Any]] = {}

    def get(self, index: int, style: Style) -> Any:
        key = index, style.kind, style.gpu
        if key not in self._copies:
            what = "the first use of `sampler.clips` or `sampler.durations`"
            self._courier.refuse_capture(what, style.gpu, style.stream())
            self._copies[key] = style, style.make(self._arrays[index])
        return self._copies[key][1]

    def set(self, arrays: Sequence[NDArray[Any]], stream: Any) -> None:
        for ours, array in zip(self._arrays, arrays):
            ours[:] = array
        for (index, _, gpu), (style, copy) in self._copies.items():
            if gpu is not None:
                self._courier.overwrite(style, copy, arrays[index], stream)
            style.kind.mark_written([copy])
