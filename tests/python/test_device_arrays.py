"""`Pin.sample` with arrays on a GPU. test_streams.py has the order of work, and graphs."""

from types import SimpleNamespace

import numpy as np
import pytest

from motiondeck import QueryError
from support import reference
from support.accuracy import assert_matches

CLIPS, TIMES = np.array([0, 2, 1]), np.array([0.0, 0.25, 1.125])


@pytest.fixture
def deck(gpu, open_deck, demo):
    return open_deck(demo, device=gpu.name)


def read(gpu, state):
    return {name: gpu.read(array) for name, array in state.items()}


def test_views_of_any_type_are_read_in_place(gpu, deck, demo):
    steps = np.stack([TIMES, TIMES + 0.5]).T
    yaw, offset = np.broadcast_to(np.float32(1.5), 3), np.arange(9.0).reshape(3, 3)[::-1]
    clips, times, *moved = map(gpu.array, (np.repeat(np.int32(CLIPS), 2)[::2], steps, yaw, offset))
    pin = deck.pin()
    with gpu.counting() as work:
        state = pin.sample(clips, times, yaw=moved[0], offset=moved[1])
    assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
    expected = reference.sample(demo.motions, CLIPS, steps, yaw=yaw, offset=offset)
    assert_matches(read(gpu, state), expected)


def test_lists_and_numbers_join_arrays_on_the_gpu(gpu, deck, demo):
    pin, names = deck.pin(), [demo.names[clip] for clip in CLIPS]
    expected = reference.sample(demo.motions, CLIPS, TIMES, yaw=np.ones(3))
    assert_matches(read(gpu, pin.sample(names, gpu.array(TIMES), yaw=1)), expected)
    assert_matches(read(gpu, pin.sample(gpu.array(CLIPS), TIMES.tolist(), yaw=1)), expected)
    assert gpu.read(pin.sample([], gpu.array(TIMES[:0]))["root_rot"]).shape == (0, 4)
    assert deck.ids(gpu.array(CLIPS[::-1])).tolist() == [1, 2, 0]


def test_a_result_keeps_its_inputs_and_then_returns_them(gpu, deck):
    times = gpu.array(TIMES)
    state = deck.pin().sample(gpu.array(CLIPS), times)
    assert times.loans == 1
    del state
    assert times.loans == 0


def test_a_result_is_one_allocation(gpu, deck):
    pin, inputs = deck.pin(), (gpu.array(CLIPS), gpu.array(TIMES))
    with gpu.counting() as work:
        state = pin.sample(*inputs)
    assert (len(state), work.allocations) == (10, 1)


def test_a_stream_is_a_handle_or_any_librarys(gpu, deck):
    pin, handle, times = deck.pin(), gpu.stream(), gpu.array(TIMES)
    spellings = [{"cuda_stream": handle}, {"ptr": handle}, {"__cuda_stream__": lambda: (0, handle)}]
    for stream in (handle, *(SimpleNamespace(**spelling) for spelling in spellings)):
        pin.sample(CLIPS.tolist(), times, stream=stream)
    assert times.consumers == [handle] * 4
    with pytest.raises(QueryError, match="give a CUDA stream"):
        pin.sample(0, times, stream="default")


def test_arrays_must_be_on_the_decks_device_and_together(gpu, new_gpu, deck, open_deck, demo):
    pin, other = deck.pin(), new_gpu()
    clips, times, on_host = gpu.array(CLIPS), gpu.array(TIMES), pin.sample(CLIPS, TIMES)
    for call, message in [
        (lambda: pin.sample(CLIPS, times), f"`clips` is on the host and `times` is on {gpu.name}"),
        (lambda: pin.sample(clips, TIMES), "move them to one device"),
        (lambda: pin.sample(clips, times, out=on_host), "is on the host and the inputs are on"),
        (lambda: pin.sample(0, other.array(TIMES)), f"{other.name} and the deck is on {gpu.name}"),
        (lambda: open_deck(demo).pin().sample(clips, times), "the deck is on the host"),
        (lambda: pin.sample(clips, clips), "`times` is int64"),
    ]:
        with pytest.raises(QueryError, match=message):
            call()
    assert gpu.counts().launches == 1
