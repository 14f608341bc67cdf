"""The tracker on the stand-in's streams and in its graphs, as tests/gpu has it on a GPU."""

import sys

import numpy as np
import pytest

from motiondeck import QueryError
from support.libraries import CuPy, Torch, Warp
from support.standin import Array
from support.tracking import Side, Step, assert_close

ENVS, FUTURE = 19, [0.1, 0.5]


@pytest.fixture
def deck(gpu, open_deck, demo):
    return open_deck(demo, device=gpu.name)


@pytest.fixture(scope="module")
def steps(demo):
    return [Step(demo, ENVS, seed, future=FUTURE) for seed in (0, 1)]


@pytest.mark.parametrize("kind", [Torch, CuPy, Warp])
def test_a_step_is_two_launches_and_replays_across_resets(gpu, deck, steps, monkeypatch, kind):
    (first, second), sampler, library = steps, deck.sampler(ENVS), kind(gpu)
    for name, module in library.modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    sampler.reset(clips=first.clips)
    tracker = sampler.tracker(future=FUTURE, origins=library.array(np.zeros((ENVS, 3))))
    times, mask = library.array(first.times), library.array(np.ones(ENVS, bool))
    robot = {name: library.array(values) for name, values in first.robot.items()}

    def run(**options):
        target = tracker.targets(times, robot["body_pos"], robot["body_rot"], **options)
        return target, tracker.errors(**robot)

    def check(results, step):
        for state, expected in zip(results, (step.targets, step.errors), strict=True):
            assert {type(array) for array in state.values()} == {library.type}
            found = {name: gpu.read(Plain(it), library.current) for name, it in state.items()}
            assert_close(found, expected)

    with gpu.capture(library.current), pytest.raises(QueryError, match=r"first `targets`.*outside"):
        run()
    run()
    for options in [{}, {"env_ids": mask}]:
        with gpu.counting() as work:
            results = run(**options)
        assert (work.launches, work.copies, work.syncs, work.allocations) == (2, 0, 0, 0)
    check(results, first)

    with gpu.capture(library.current) as graph:
        run()
    assert graph.nodes == 2
    times.write(second.times)
    for name, values in second.robot.items():
        robot[name].write(values)
    sampler.reset(clips=second.clips)
    graph.replay()
    check(results, second)
    sampler.close(graphs_done=True)


class Plain:
    """A library's array, as DLPack alone sees it."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda **options: Array.__dlpack__(array, **options)


def test_dropping_a_tracker_waits_for_its_launches(gpu, deck, steps):
    step, stream = steps[0], gpu.stream()
    with deck.pin() as pin:
        tracker = pin.tracker()
        inputs = [gpu.array(it, stream) for it in (step.times, *step.pose)]
        tracker.targets(*inputs, clips=0, stream=stream)
        gpu.catch_up()
        with gpu.counting() as work:
            tracker.targets(*inputs, clips=0, stream=stream)
            del tracker
        assert work.stored_bytes > 0


@pytest.mark.parametrize("fault", ["no clip", "time", "env_ids"])
def test_promise_4_a_bad_row_is_nan_and_a_later_call_raises(gpu, deck, steps, fault):
    side, step, others = Side(gpu), steps[0], np.arange(ENVS) != 4
    with deck.sampler(ENVS) as sampler:
        reset = others | (fault != "no clip")
        sampler.reset(reset, clips=step.clips[reset])
        times = np.where(others | (fault != "time"), step.times, np.nan)
        ids = np.where(others | (fault != "env_ids"), np.arange(ENVS), ENVS)
        tracker = sampler.tracker(future=FUTURE)
        found = side.get(
            tracker.targets(*map(side.put, (times, *step.pose)), env_ids=side.put(ids))
        )
        assert all(np.isnan(values[4]).all() for values in found.values())
        assert_close(*({name: it[others] for name, it in s.items()} for s in (found, step.targets)))
        with pytest.raises(QueryError, match=r"NaN rows.*environment must exist"):
            tracker.errors(**side.put_all(step.robot))


def test_arrays_on_the_wrong_device_are_refused(gpu, new_gpu, open_deck, demo, deck, steps):
    step = steps[0]
    times, pos, rot = map(gpu.array, (step.times, *step.pose))
    with open_deck(demo).pin() as pin, pytest.raises(QueryError, match="deck is on the host; move"):
        pin.tracker().targets(times, pos, rot, clips=0)
    with deck.pin() as pin:
        with pytest.raises(QueryError, match=f"`origins` is on the host.* on {gpu.name}; move it"):
            pin.tracker(origins=np.zeros((ENVS, 3))).targets(times, pos, rot, clips=0)
        tracker, other = pin.tracker(), new_gpu()
        with pytest.raises(QueryError, match=f"are on {other.name} and the deck is on {gpu.name}"):
            tracker.targets(*map(other.array, (step.times, *step.pose)), clips=0)
        with pytest.raises(QueryError, match=r"`times` is on the host.*move them to one device"):
            tracker.targets(step.times, pos, rot, clips=0)
        tracker.targets(times, pos, rot, clips=0)
        with pytest.raises(QueryError, match=f"`body_vel` is on the host.* on {gpu.name}; move it"):
            tracker.errors(body_vel=step.robot["body_vel"])
