"""Our side of the streams and allocators of torch, CuPy and Warp, with support/libraries.py."""

import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import QueryError
from support import reference
from support.accuracy import assert_matches
from support.libraries import CuPy, Torch, Warp
from support.standin import Array

CLIPS, TIMES = np.array([0, 2, 1]), np.array([0.0, 0.25, 1.125])
each_library = pytest.mark.parametrize("kind", [Torch, CuPy, Warp])


@pytest.fixture
def deck(gpu, open_deck, demo):
    return open_deck(demo, device=gpu.name)


@pytest.fixture
def imitate(gpu, deck, monkeypatch):
    def imitate(kind, *arguments):
        library = kind(gpu, *arguments)
        for name, module in library.modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        return library

    return imitate


@pytest.fixture
def check(gpu, demo):
    def check(state, stream):
        """Waits for `stream` alone."""
        gpu.call("cuStreamSynchronize", stream)
        found = {name: gpu.read(Unordered(array), stream) for name, array in state.items()}
        assert_matches(found, reference.sample(demo.motions, CLIPS, TIMES))

    return check


class Unordered:
    """An array that makes no reader wait for its library's stream."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda **_: Array.__dlpack__(array, stream=-1, max_version=(1, 0))


@each_library
def test_work_and_results_are_on_the_current_stream(gpu, deck, imitate, check, kind):
    pin, library = deck.pin(), imitate(kind)
    for stream in (gpu.stream(), gpu.stream()):
        with library.on(stream), gpu.counting() as work:
            state = pin.sample(CLIPS.tolist(), library.array(TIMES))
        assert work.syncs == 0
        assert {(type(array), array.stream) for array in state.values()} == {(library.type, stream)}
        check(state, stream)


@each_library
def test_a_given_stream_waits_for_the_inputs(gpu, deck, imitate, check, kind):
    pin, library, side = deck.pin(), imitate(kind), gpu.stream()
    state = pin.sample(CLIPS.tolist(), library.array(TIMES), stream=side)
    if kind is not Warp:
        assert {array.stream for array in state.values()} == {side}
    check(state, side)


@each_library
def test_a_given_stream_keeps_dropped_inputs_from_reuse(gpu, deck, imitate, check, kind):
    pin, library, side = deck.pin(), imitate(kind), gpu.stream()
    times = library.array(TIMES)
    gpu.catch_up()
    state = pin.sample(CLIPS.tolist(), times, stream=side)
    for dropped in library.arrays:
        if all(dropped is not kept for kept in state.values()):
            dropped.reuse()
    check(state, side)


def test_outputs_of_another_library_are_ordered_with_its_stream(gpu, deck, imitate, check):
    pin, first, second = deck.pin(), imitate(Torch), imitate(CuPy)
    out = pin.sample(CLIPS.tolist(), second.array(TIMES + 0.5))
    pin.sample(CLIPS.tolist(), first.array(TIMES), out=out, stream=gpu.stream())
    check(out, second.current)


def test_inputs_of_two_libraries_are_both_ordered(gpu, deck, imitate, check):
    pin, first, second = deck.pin(), imitate(Torch), imitate(CuPy)
    clips = second.array(CLIPS)
    state = pin.sample(clips, first.array(TIMES))
    clips.reuse()
    check(state, first.current)


@each_library
def test_a_capture_takes_a_sample_and_survives_a_list(gpu, deck, imitate, check, kind):
    pin, library = deck.pin(), imitate(kind)
    clips, times = library.array(CLIPS), library.array(TIMES)
    out = pin.sample(clips, 0)
    with gpu.capture(library.current) as graph:
        with pytest.raises(QueryError, match=r"from the host.*cannot be captured"):
            pin.sample(CLIPS.tolist(), times, out=out)
        pin.sample(clips, times, out=out)
    assert graph.nodes == 1
    graph.replay()
    check(out, library.current)


@each_library
def test_a_stream_outside_the_current_capture_is_refused(gpu, deck, imitate, kind):
    pin, library, side = deck.pin(), imitate(kind), gpu.stream()
    times = library.array(TIMES)
    out = pin.sample(0, times)
    with gpu.capture(library.current), pytest.raises(QueryError, match="replays would leave"):
        pin.sample(0, times, out=out, stream=side)


@each_library
def test_arrays_reported_on_a_given_stream_may_change_at_once(gpu, deck, imitate, kind):
    sampler, library = deck.sampler(3, "adaptive"), imitate(kind)
    times, failed = library.array(sampler.reset(np.arange(3))[1]), library.array([True] * 3)
    sampler.report(None, times, failed, stream=gpu.stream())
    failed.write(False)
    gpu.call("cuStreamSynchronize", library.current)
    assert sampler.stats()["failures"] == 3


def test_torchs_default_stream_is_refused_in_a_capture_of_warps(gpu, deck, imitate):
    pin, library, warp = deck.pin(), imitate(Torch), imitate(Warp)
    with library.on(0):
        inputs = library.array(CLIPS), library.array(TIMES)
        out = pin.sample(*inputs)
        with gpu.capture(warp.current), pytest.raises(QueryError, match="capturing stream"):
            pin.sample(*inputs, out=out)


@pytest.mark.parametrize("version", ["1.10.2", "2.1.0", "2.11.0"])
def test_boolean_tensors_are_masks_and_a_reset_syncs_once(gpu, deck, imitate, version):
    sampler, library = deck.sampler(3, "adaptive", lookahead=0), imitate(Torch, version)
    deck.pin().release()
    before, starts = sampler.reset(np.arange(3))
    mask = library.array([False, False, True])
    sampler.report(mask, library.array(starts), mask)
    assert sampler.stats()["failures"] == 1
    with gpu.counting() as plain:
        sampler.reset(np.array([2]))
    with gpu.counting() as work:
        clips, _ = sampler.reset(mask)
    assert work.syncs == plain.syncs + 1
    assert gpu.read(sampler.clips).tolist() == [*before[:2], *gpu.read(clips)]


def test_torch_with_no_external_streams_says_what_to_do(gpu, deck, imitate):
    pin, library = deck.pin(), imitate(Torch, "1.10.2")
    with pytest.raises(QueryError, match=r"with torch\.cuda\.stream"):
        pin.sample(0, library.array(TIMES), stream=gpu.stream())


@each_library
def test_a_reset_with_numpy_is_refused_in_a_librarys_capture(gpu, deck, imitate, kind):
    sampler = deck.sampler(3)
    library = imitate(kind)
    times = library.array(sampler.reset(np.arange(3))[1])
    out = sampler.sample(times)
    with gpu.capture(library.current):
        sampler.sample(times, out=out)
        with pytest.raises(QueryError, match="cannot be captured"):
            sampler.reset(np.arange(3))


def test_auto_is_the_gpu_that_torch_was_moved_to(gpu, monkeypatch):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    for current, expected in [(gpu.ordinal, gpu.name), (gpu.ordinal + 1000, "cpu")]:
        cuda = SimpleNamespace(is_initialized=lambda: True, current_device=partial(int, current))
        monkeypatch.setattr(torch, "cuda", cuda)
        with warnings.catch_warnings(action="ignore"), motiondeck.open(budget="4MiB") as deck:
            assert deck.device == expected


def test_autograd_notices_that_out_was_written(open_deck, demo):
    pin, times = open_deck(demo).pin(), torch.from_numpy(TIMES)
    out = pin.sample(0, times, fields="root_pos")
    loss = (torch.ones(3, requires_grad=True) * out["root_pos"]).sum()
    pin.sample(0, times + 1, fields="root_pos", out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        out = pin.sample(0, times, fields="root_pos")
    assert pin.sample(0, times, fields="root_pos", out=out) is out
