"""A sampler with DLPack arrays in the stand-in driver's memory."""

import numpy as np
import pytest

from motiondeck import QueryError
from support import ramps

DURATIONS = np.arange(1, 41)
ENVS = np.arange(16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("ramps") / "clips", DURATIONS)


@pytest.fixture
def deck(folder, gpu):
    with ramps.open_deck(folder, gpu.name, budget="4MiB") as deck:
        yield deck


def loaded_sampler(deck, **options):
    """One with no background work, so that the driver's counts are those of the test's calls."""
    return deck.sampler(len(ENVS), lookahead=0, **options)


def test_sample_is_one_launch_on_a_foreign_stream(deck, gpu):
    sampler, stream = loaded_sampler(deck), gpu.stream()
    clips, starts = sampler.reset()
    some = np.int32([9, 4])
    for env_ids, rows in [(None, ENVS), (gpu.array(some, stream), some)]:
        times = gpu.array(starts[rows], stream)
        with gpu.counting() as work:
            state = sampler.sample(times, env_ids, stream=stream)
        assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
        ramps.assert_at(gpu.read(state["root_pos"]), clips[rows], starts[rows])


def test_reset_answers_on_the_device_and_updates_held_arrays(deck, gpu):
    sampler, stream = loaded_sampler(deck), gpu.stream()
    expected = gpu.read(sampler.reset(gpu.array(ENVS, stream))[0])
    held = sampler.clips, sampler.durations
    mask = ENVS % 3 == 0
    clips, starts = map(gpu.read, sampler.reset(gpu.array(mask, stream), stream=stream))
    expected[mask] = clips
    np.testing.assert_array_equal(gpu.read(held[0], stream), expected, strict=True)
    np.testing.assert_array_equal(gpu.read(held[1], stream), DURATIONS[expected])
    ramps.assert_at(sampler.sample(starts, ENVS[mask])["root_pos"], clips, starts)

    roots = gpu.read(sampler.draw(5, [0, -0.1], stream=stream)["root_pos"])
    ramps.assert_at(roots, roots[:, :1, 0].round(), roots[:, :1, 1] + [0, -0.1])


def test_a_launch_that_has_yet_to_run_reads_the_clips_from_before_a_reset(deck, gpu):
    sampler, stream = loaded_sampler(deck), gpu.stream()
    clips, starts = sampler.reset()
    state = sampler.sample(gpu.array(starts, stream), stream=stream)
    sampler.reset()
    deck.trim()
    ramps.assert_at(gpu.read(state["root_pos"]), clips, starts)


def test_report_never_waits_and_counts_as_it_would_on_the_host(deck, gpu):
    sampler, twin = (loaded_sampler(deck, weights="adaptive") for _ in range(2))
    script, stream = np.random.default_rng(0), gpu.stream()
    envs, failed = gpu.array(ENVS, stream), gpu.array(np.zeros(16, bool), stream)
    times = gpu.array(np.zeros((16, 2), np.float32)[:, 0], stream)
    for _ in range(6):
        np.testing.assert_array_equal(sampler.reset(), twin.reset())
        with gpu.counting() as work:
            for _ in range(10):
                now = np.float32(script.random(16) * twin.durations), script.random(16) < 0.1
                times.write(now[0])
                failed.write(now[1])
                sampler.report(envs, times, failed, stream=stream)
                twin.report(ENVS, *now)
        assert work.syncs == 0
    assert sampler.stats()["failures"] > 50
    assert sampler.state_dict() == twin.state_dict()


def test_reports_with_no_reset_take_bounded_memory(deck, gpu):
    sampler = loaded_sampler(deck)
    sampler.reset()
    times, pinned = gpu.array(np.ones(16)), []
    for _ in range(2):
        for _ in range(100):
            sampler.report(None, times, True)
        pinned.append((gpu.counts().pinned_bytes, times.loans))
    assert pinned[0] == pinned[1]
    assert sampler.stats()["failures"] == 16


def test_reports_that_have_arrived_give_their_memory_back(deck, gpu):
    sampler = loaded_sampler(deck)
    sampler.reset()
    times, pinned = gpu.array(np.ones(16)), []
    for _ in range(20):
        sampler.report(None, times, False)
        gpu.catch_up()
        pinned.append(gpu.counts().pinned_bytes)
    assert pinned[-1] == pinned[1]


def test_a_bad_value_on_the_device_is_raised_once_by_a_later_call(deck, gpu):
    sampler = loaded_sampler(deck)
    sampler.reset()
    with pytest.raises(QueryError, match="3 entries for 16"):
        sampler.report(None, gpu.array(np.ones(3)), True)
    sampler.report(None, gpu.array(np.full(16, np.nan)), True)
    sampler.report([0], [0.5], [True])
    with pytest.raises(QueryError, match=r"an earlier `report`.*finite"):
        sampler.reset()
    assert sampler.stats()["failures"] == 1


def test_a_graph_of_sample_follows_resets_and_the_rest_refuse_capture(deck, gpu):
    sampler, stream = loaded_sampler(deck), gpu.stream()
    envs, times = gpu.array(ENVS, stream), gpu.array(np.full(16, 0.5), stream)
    out = {"root_pos": gpu.array(np.zeros((16, 3), np.float32), stream)}
    empty = sampler.state_dict()
    sampler.reset()
    with gpu.capture(stream) as graph:
        sampler.sample(times, fields="root_pos", out=out, stream=stream)
        for name, arguments in [("reset", [envs]), ("draw", [2]), ("report", [envs, times, True])]:
            with pytest.raises(QueryError, match=f"`sampler.{name}` cannot be captured"):
                getattr(sampler, name)(*arguments, stream=stream)
    assert graph.nodes == 1
    with pytest.raises(QueryError, match="load the state before capturing"):
        sampler.load_state_dict(empty)
    for _ in range(2):
        clips, _ = sampler.reset()
        graph.replay()
        ramps.assert_at(gpu.read(out["root_pos"]), clips, np.full(16, 0.5))


def many_resident(deck, gpu, num_envs):
    """A sampler whose every clip is loaded, and which keeps `clips` and `durations` on the GPU."""
    deck.pin().release()
    sampler = deck.sampler(num_envs, lookahead=0)
    expected = gpu.read(sampler.reset(gpu.array(np.arange(num_envs)))[0])
    return sampler, expected, (sampler.clips, sampler.durations)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("ids_on_gpu", [False, True])
def test_a_reset_syncs_only_to_read_ids_on_the_gpu(deck, gpu, ids_on_gpu, captured):
    sampler, expected, (clips, durations) = many_resident(deck, gpu, 300)
    stream = gpu.stream()
    times = gpu.array(np.full(300, 0.5), stream)
    out = sampler.sample(times, fields="root_pos", stream=stream)
    if captured:
        with gpu.capture(stream):
            sampler.sample(times, fields="root_pos", out=out, stream=stream)
    for first in range(5):
        envs = np.arange(first, 300, 40)
        env_ids = gpu.array(envs, stream) if ids_on_gpu else envs
        # This launch is still pending when its rows change.
        sampler.sample(times, fields="root_pos", out=out, stream=stream)
        with gpu.counting() as work:
            drawn, _ = sampler.reset(env_ids, stream=stream)
        assert work.syncs == int(ids_on_gpu)
        ramps.assert_at(gpu.read(out["root_pos"], stream), expected, np.full(300, 0.5))
        expected[envs] = gpu.read(drawn) if ids_on_gpu else drawn
        np.testing.assert_array_equal(gpu.read(clips, stream), expected)
        np.testing.assert_array_equal(gpu.read(durations, stream), DURATIONS[expected])


def test_a_reset_queues_the_same_work_among_any_number_of_environments(deck, gpu):
    counted = []
    for num_envs in (16, 16_000):
        sampler, *_ = many_resident(deck, gpu, num_envs)
        with sampler:
            with gpu.counting() as work:
                sampler.reset([3, 9, 12])
            counted.append((work.launches, work.copies, work.syncs))
    assert counted[0] == counted[1]


def test_resets_on_two_streams_write_the_held_arrays_in_order(deck, gpu):
    sampler, _, (clips, _) = many_resident(deck, gpu, 4)
    streams = gpu.stream(), gpu.stream()
    for clip, stream in enumerate(streams):
        sampler.reset(clips=clip, stream=stream)
    gpu.call("cuStreamSynchronize", streams[1])
    gpu.catch_up()
    assert gpu.read(clips).tolist() == [1] * 4


def test_a_draw_under_fixed_weights_does_not_wait_for_a_report(deck, gpu):
    sampler, *_ = many_resident(deck, gpu, 4)
    sampler.draw(2)
    sampler.report(None, gpu.array(np.ones(4)), True)
    with gpu.counting() as work:
        sampler.draw(2)
    assert work.syncs == 0
    assert sampler.stats()["failures"] == 4
