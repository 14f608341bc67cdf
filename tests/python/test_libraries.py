"""Our side of torch's and CuPy's streams and allocators, with imitations over the stand-in.

tests/gpu runs the real torch.
"""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from support import reference
from support.accuracy import assert_matches
from support.standin import Array

CLIPS, TIMES = np.array([0, 2, 1]), np.array([0.0, 0.25, 1.125])


class Library:
    """Its arrays live on the stream that was current when they were made."""

    def __init__(self, gpu):
        self.gpu, self.current = gpu, gpu.stream()

        class Own(Array):
            is_cuda, device = True, SimpleNamespace(id=gpu.ordinal)

            def get_device(self):
                return gpu.ordinal

        self.type = Own

    def array(self, values, **_):
        return self.type(self.gpu, np.asarray(values), self.current)

    def empty(self, shape, dtype, **_):
        return self.array(np.full(shape, np.nan, dtype))

    @contextmanager
    def on(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def as_torch(self):
        dlpack = SimpleNamespace(to_dlpack=lambda array: array.__dlpack__(stream=-1))
        torch = SimpleNamespace(
            Tensor=self.type,
            tensor=self.array,
            empty=self.empty,
            float32=np.float32,
            device=lambda *_: None,
            cuda=SimpleNamespace(stream=self.on, ExternalStream=lambda stream, _: stream),
            _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: self.current),
        )
        return {"torch": torch, "torch.utils.dlpack": dlpack}

    def as_cupy(self):
        cuda = SimpleNamespace(
            Device=nullcontext,
            ExternalStream=self.on,
            get_current_stream=lambda: SimpleNamespace(ptr=self.current),
        )
        cupy = SimpleNamespace(ndarray=self.type, asarray=self.array, empty=self.empty, cuda=cuda)
        return {"cupy": cupy}


@pytest.mark.parametrize("modules", [Library.as_torch, Library.as_cupy])
def test_work_and_results_are_on_the_stream_of_each_call(gpu, open_deck, demo, modules):
    pin, library = open_deck(demo, device=gpu.name).pin(), Library(gpu)
    expected = reference.sample(demo.motions, CLIPS, TIMES)

    def check(state, stream):
        assert {(type(array), array.stream) for array in state.values()} == {(library.type, stream)}
        # Each read waits for that stream alone.
        assert_matches({name: gpu.read(array) for name, array in state.items()}, expected)

    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules(library).items():
            patch.setitem(sys.modules, name, module)
        for stream in (gpu.stream(), gpu.stream()):
            with library.on(stream):
                times = library.array(TIMES)
                check(pin.sample(CLIPS.tolist(), times), stream)
            check(pin.sample(CLIPS.tolist(), times, stream=stream), stream)
