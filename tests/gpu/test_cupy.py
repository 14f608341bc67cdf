"""CuPy on a real GPU."""

import numpy as np
import pytest

import motiondeck
from support.real_gpu import CLIPS, TIMES, check_on_host, keep_busy

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


def query():
    return cupy.asarray(CLIPS), cupy.asarray(TIMES, np.float32)


def check(state, dataset, *arguments, **options):
    assert {type(values) for values in state.values()} == {cupy.ndarray}
    cupy.cuda.Device().synchronize()
    check_on_host(state, cupy.asnumpy, dataset, *arguments, **options)


def test_a_sample_follows_the_current_stream_and_does_not_wait(deck, large):
    with deck.pin([0, 1]) as pin, cupy.cuda.Stream(non_blocking=True) as side:
        _, times = query()
        pin.sample(CLIPS, times + 0)
        keep_busy(side.ptr)
        state = pin.sample(CLIPS, times + 1)
        assert not side.done, "the sample waited for its stream"
        check(state, large, times=np.add(TIMES, 1))


@pytest.mark.parametrize("busy", ["current", "given"])
def test_a_given_stream_neither_outruns_its_inputs_nor_loses_them(deck, large, busy):
    given = cupy.cuda.Stream(non_blocking=True)
    with deck.pin([0, 1]) as pin, cupy.cuda.Stream(non_blocking=True) as current:
        clips, times = query()
        pin.sample(clips, times + 0, stream=given)
        cupy.full_like(times, 7)
        keep_busy({"current": current, "given": given}[busy].ptr)
        state = pin.sample(clips, times + 1, stream=given)
        cupy.full_like(times, 7)
        check(state, large, times=np.add(TIMES, 1))


def test_a_sampler_takes_masks_and_answers_in_kind(deck, large):
    sampler, mask = deck.sampler(3, weights="adaptive"), cupy.asarray([True, False, True])
    _, times = sampler.reset(cupy.arange(3))
    sampler.report(cupy.arange(3), times, mask)
    times[mask] = sampler.reset(mask)[1]
    check(sampler.sample(times), large, sampler.clips.tolist(), times.tolist())
    assert sampler.stats()["failures"] == 2


def test_the_default_stream_is_refused_while_a_blocking_one_is_captured(deck, large):
    pin, (clips, times), blocking = deck.pin([0, 1]), query(), cupy.cuda.Stream()
    out = pin.sample(clips, 0)
    cupy.cuda.Device().synchronize()
    blocking.begin_capture()
    with pytest.raises(motiondeck.QueryError, match="pass the capturing stream"):
        pin.sample(clips, times, out=out)
    pin.sample(clips, times, out=out, stream=blocking)
    graph = blocking.end_capture()
    graph.launch(blocking)
    check(out, large)
