"""DLPack arrays on the stand-in's streams and in its graphs, as tests/gpu has them on a GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_matches
from support.standin import LEGACY, PER_THREAD, seeing

CLIPS, TIMES = np.int64([1, 0, 1, 0]), np.float32([0.25, 1.5, 60.125, 99.0])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Twelve clips, of which 2 MiB holds any four and never eight."""
    return datasets.generated(tmp_path_factory.mktemp("large"), [4000] * 12)


@pytest.fixture
def deck(gpu, open_deck, large):
    return open_deck(large, device=gpu.name, budget="2MiB")


def query(gpu, stream=LEGACY, **kind):
    return gpu.array(CLIPS, stream, **kind), gpu.array(TIMES, stream, **kind)


def check(gpu, state, dataset, clips=CLIPS, times=TIMES):
    found = {name: gpu.read(values) for name, values in state.items()}
    assert_matches(found, reference.sample(dataset.motions, clips, np.float64(times)))


def churn(deck):
    """Reuses every page that is not held, then gives back what it can."""
    for clip in range(2, len(deck)):
        deck.pin([clip]).release()
    deck.trim()


def cache(deck):
    return deck.stats()["caches"][0]


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize("on", ["foreign", 0, LEGACY, PER_THREAD])
def test_a_sample_is_one_launch_and_no_copy_or_sync(gpu, deck, large, on, versioned):
    stream = gpu.stream() if on == "foreign" else on
    # The inputs are still on their way, on a stream of their own.
    pin, inputs = deck.pin([0, 1]), query(gpu, gpu.stream(), versioned=versioned)
    with gpu.counting() as work:
        state = pin.sample(*inputs, stream=stream)
    assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
    with gpu.counting() as work:
        pin.sample(*inputs, stream=stream, out=state)
    assert (work.launches, work.copies, work.syncs, work.allocations) == (1, 0, 0, 0)
    check(gpu, state, large)


def test_a_samplers_sample_is_one_launch_and_no_copy_or_sync(gpu, deck, large):
    # With no look-ahead, no background load adds to the counts.
    sampler, stream = deck.sampler(3, lookahead=0), gpu.stream()
    for _ in range(4):
        clips, starts = sampler.reset(gpu.array(np.arange(3), stream), stream=stream)
        with gpu.counting() as work:
            state = sampler.sample(starts, stream=stream)
        assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
        check(gpu, state, large, gpu.read(clips), gpu.read(starts))


@pytest.mark.parametrize("pools", [True, False])
def test_promise_6_results_and_streams_leave_nothing_behind(gpu, open_deck, large, pools):
    gpu.set_features(pools=pools)
    pin, inputs = open_deck(large, device=gpu.name).pin([0, 1]), query(gpu)

    def after_a_step():
        stream = gpu.stream()
        check(gpu, pin.sample(*inputs, stream=stream), large)
        gpu.call("cuStreamDestroy_v2", stream)
        gpu.catch_up()
        return gpu.counts().device_bytes, gpu.counts().live_handles

    assert len({after_a_step() for _ in range(4)}) == 1
    assert [array.loans for array in inputs] == [0, 0]


def test_promise_1_a_released_pin_outlasts_its_launch(gpu, deck, large):
    stream = gpu.stream()
    with deck.pin([0, 1]) as pin:
        state = pin.sample(*query(gpu, stream), stream=stream)
    churn(deck)
    assert cache(deck)["evictions"] > 0
    check(gpu, state, large)


def test_promise_4_a_bad_row_is_nan_and_a_later_call_raises(gpu, deck):
    with deck.pin([0]) as pin:
        root_pos = gpu.read(pin.sample(*query(gpu))["root_pos"])
        assert np.isnan(root_pos).all(axis=1).tolist() == [True, False, True, False]
        with pytest.raises(motiondeck.QueryError, match="NaN rows"):
            pin.sample(*query(gpu))


@pytest.mark.parametrize("parting", ["released", "collected"])
@pytest.mark.parametrize("then", ["pin", "close"])
def test_promise_4_a_bad_row_in_a_pins_last_launch_raises_once(gpu, deck, parting, then):
    pin, inputs = deck.pin([0]), query(gpu)
    pin.sample(*inputs)
    with gpu.counting() as work:
        if parting == "released":
            pin.release()
        del pin
    assert work.syncs == 0
    if then == "pin":
        gpu.catch_up()
    with pytest.raises(motiondeck.QueryError, match="NaN rows"):
        getattr(deck, then)(*[[1]] if then == "pin" else [])
    deck.close()
    assert gpu.slab_bytes() == 0


def test_promise_4_a_release_raises_for_a_bad_row_that_has_run(gpu, deck):
    with pytest.raises(motiondeck.QueryError, match="NaN rows"), deck.pin([0]) as pin:
        gpu.read(pin.sample(*query(gpu))["root_pos"])
    assert cache(deck)["held_clips"] == 0


@pytest.mark.parametrize("call", ["sample", "draw"])
def test_promise_4_a_bad_row_in_a_samplers_last_launch_raises(gpu, deck, call):
    sampler, bad = deck.sampler(1, pool_size=1), gpu.array([np.nan])
    sampler.reset()
    sampler.sample(bad) if call == "sample" else sampler.draw(1, yaw=bad)
    gpu.catch_up()
    with pytest.raises(motiondeck.QueryError, match="NaN rows"):
        sampler.close()


def test_numbers_need_no_copy_and_can_be_captured(gpu, deck, large):
    stream, pin = gpu.stream(), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, times, stream=stream)
    moved = {"yaw": np.full(4, 1.0), "offset": np.tile([0.5, -2, 1], (4, 1))}
    for given, expected in [((clips, 0.5), (CLIPS, [0.5] * 4)), ((1, times), ([1] * 4, TIMES))]:
        with gpu.capture(stream) as graph:
            pin.sample(*given, yaw=1, offset=[0.5, -2, 1], out=out, stream=stream)
        graph.replay()
        assert graph.nodes == 1
        found = {name: gpu.read(values) for name, values in out.items()}
        at = expected[0], np.float64(expected[1])
        assert_matches(found, reference.sample(large.motions, *at, **moved))
    check(gpu, pin.sample(clips, frames=15, stream=stream), large, times=[0.5] * 4)
    with pytest.raises(motiondeck.QueryError, match="`clips` is float64"):
        pin.sample(0.5, times, stream=stream)


def test_a_drop_in_library_whose_read_was_captured_refuses_to_change(gpu, deck):
    import torch

    from motiondeck.compat._fixed import FixedLibrary

    library, stream = FixedLibrary(deck, [0, 1], torch.device("cpu")), gpu.stream()
    pin = library._loaded.pin
    clips, times = query(gpu, stream)
    out = pin.sample(clips, times, stream=stream)
    assert not pin.was_captured
    with gpu.capture(stream):
        pin.sample(clips, times, out=out, stream=stream)
    for change in (library.clear_cache, lambda: library._replace_load(library._loaded)):
        with pytest.raises(motiondeck.QueryError, match="has captured a read"):
            change()


def test_the_default_stream_is_refused_while_a_blocking_one_is_captured(gpu, deck):
    stream, pin = gpu.stream(blocking=True), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, times, stream=stream)
    refusal = pytest.raises(motiondeck.QueryError, match="pass the capturing stream")
    with gpu.capture(stream) as graph, refusal:
        pin.sample(clips, times, out=out)
    assert graph.nodes == 0


@pytest.mark.parametrize("parting", ["released", "collected"])
def test_promise_1_a_graph_replays_across_eviction_and_trim(gpu, deck, large, parting):
    stream, pin = gpu.stream(), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, times, stream=stream)
    with gpu.capture(stream) as graph:
        pin.sample(clips, times, out=out, stream=stream)
    assert graph.nodes == 1
    if parting == "released":
        pin.release()
    del pin
    gc.collect(0)
    churn(deck)
    assert (cache(deck)["held_clips"], cache(deck)["evictions"] > 0) == (2, True)
    times.write(TIMES + 1)
    graph.replay()
    # A replay that is still pending, when the memory is about to go.
    deck.close()
    check(gpu, out, large, times=TIMES + 1)
    assert gpu.slab_bytes() == 0


def test_graphs_done_waits_for_replays_and_then_lets_go(gpu, deck, large):
    stream, pin = gpu.stream(), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, [0, 0, 0, 0], stream=stream)
    with gpu.capture(stream) as graph:
        pin.sample(clips, times, out=out, stream=stream)
    graph.replay(gpu.stream())
    pin.release(graphs_done=True)
    deck.trim()
    assert gpu.slab_bytes() == 0
    check(gpu, out, large)


def test_loads_and_trims_on_another_thread_leave_a_capture_whole(gpu, deck, large):
    stream, pin = gpu.stream(), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, [0, 0, 0, 0], stream=stream)
    with ThreadPoolExecutor(1) as other, gpu.capture(stream, "global") as graph:
        pin.sample(clips, times, out=out, stream=stream)
        other.submit(churn, deck).result()
    graph.replay()
    check(gpu, out, large)


def test_a_capture_survives_a_refused_call_and_a_dropped_result(gpu, deck, large):
    stream, pin = gpu.stream(), deck.pin([0, 1])
    clips, times = query(gpu, stream)
    out = pin.sample(clips, times, stream=stream)
    before = gpu.counts().device_bytes
    earlier = pin.sample(clips, times, stream=stream)
    with gpu.capture(stream) as graph:
        with pytest.raises(motiondeck.QueryError, match=r"`out=`.*cannot be captured"):
            pin.sample(clips, times, stream=stream)
        with pytest.raises(motiondeck.QueryError, match=r"from the host.*cannot be captured"):
            pin.sample(CLIPS.tolist(), times, out=out, stream=stream)
        del earlier
    assert graph.nodes == 0
    check(gpu, pin.sample(clips, times, stream=stream), large)
    gpu.catch_up()
    assert gpu.counts().device_bytes == before


def test_a_samplers_graph_follows_its_resets(gpu, deck, large):
    stream, sampler = gpu.stream(), deck.sampler(3)
    times = gpu.array(sampler.reset()[1], stream)
    out = sampler.sample(times, stream=stream)
    with gpu.capture(stream) as graph:
        sampler.sample(times, out=out, stream=stream)
    clips, starts = sampler.reset()
    for _ in range(4):
        times.write(starts)
        graph.replay()
        # The replay has yet to run when its clips are taken away.
        replayed, (clips, starts) = (clips, starts), sampler.reset()
        check(gpu, out, large, *replayed)


def test_two_devices_keep_apart(new_gpu, open_deck, large):
    gpus = new_gpu(), new_gpu()
    pins = [open_deck(large, device=gpu.name).pin([0, 1]) for gpu in gpus]
    for gpu, other, pin in zip(gpus, gpus[::-1], pins, strict=True):
        with other.counting() as work:
            check(gpu, pin.sample(*query(gpu)), large)
        assert work.launches == 0
        with pytest.raises(motiondeck.QueryError, match=f"on {other.name} and the deck"):
            pin.sample(*query(other))


def test_an_attached_client_replays_the_servers_copy_and_outlives_it(
    gpu, standin, serve, large, tmp_path
):
    socket, stream = tmp_path / "deck.sock", gpu.stream()
    options = ["--socket", socket, "--budget", "2MiB"]
    options += ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
    server = serve(*large.arguments, *options, backend=seeing(standin, gpu))
    with motiondeck.connect(socket, device=gpu.name) as deck:
        pin, (clips, times) = deck.pin([0, 1]), query(gpu, stream)
        out = pin.sample(clips, [0, 0, 0, 0], stream=stream)
        with gpu.capture(stream) as graph:
            pin.sample(clips, times, out=out, stream=stream)
            churn(deck)
        assert (server.cache()["held_clips"], gpu.slab_bytes()) == (2, 2 << 20)
        server.stop()
        graph.replay()
        check(gpu, out, large)
    assert gpu.slab_bytes() == 0
