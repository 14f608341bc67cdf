"""The tracker on a real GPU. tests/python/test_tracker_cuda.py has such cases on the stand-in."""

import numpy as np
import pytest
import torch

import motiondeck
from support.real_gpu import keep_busy
from support.tracking import Step, assert_close

ENVS, ANCHOR, FUTURE = 300, 3, [0.1, 0.5]


def on_gpu(values):
    return torch.as_tensor(values, device="cuda:0")


def check(results, step):
    for state, expected in zip(results, (step.targets, step.errors), strict=True):
        assert {values.device for values in state.values()} == {torch.device("cuda:0")}
        assert_close({name: values.cpu() for name, values in state.items()}, expected)


@pytest.mark.parametrize("heading", ["yaw", "twist"])
def test_a_step_does_not_wait_and_replays_across_resets(open_deck, large, heading):
    deck, options = open_deck("cuda:0", budget="64MiB"), {"future": FUTURE, "heading": heading}
    origins = np.random.default_rng(0).uniform(-5, 5, (ENVS, 3))
    first, second = (
        Step(large, ENVS, it, anchor=ANCHOR, origins=origins, **options) for it in (0, 1)
    )
    sampler = deck.sampler(ENVS)
    sampler.reset(clips=first.clips)
    tracker = sampler.tracker(deck.body_names[ANCHOR], origins=on_gpu(origins), **options)
    # Slices of one array, as Isaac keeps its bodies.
    names = "body_pos", "body_rot", "body_vel", "body_ang_vel"
    state = on_gpu(np.concatenate([first.robot[name] for name in names], -1))
    robot = dict(zip(names, state.split([3, 4, 3, 3], -1), strict=True))
    robot |= {name: on_gpu(first.robot[name]) for name in ("dof_pos", "dof_vel")}
    times = on_gpu(first.times)

    def run():
        return tracker.targets(times, robot["body_pos"], robot["body_rot"]), tracker.errors(**robot)

    run()
    keep_busy()
    results = run()
    assert not torch.cuda.current_stream().query(), "the step waited for its stream"
    check(results, first)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    sampler.reset(clips=second.clips)
    times.copy_(on_gpu(second.times))
    for name, values in second.robot.items():
        robot[name].copy_(on_gpu(values))
    graph.replay()
    check(results, second)
    sampler.close(graphs_done=True)


def test_promise_4_a_bad_row_is_nan_and_a_later_call_raises(deck, large):
    step = Step(large, 2)
    with deck.pin([0]) as pin:
        tracker = pin.tracker()
        target = tracker.targets(*map(on_gpu, (step.times, *step.pose)), clips=on_gpu([0, 1]))
        assert target["anchor_pos_b"].isnan().all(dim=1).tolist() == [False, True]
        with pytest.raises(motiondeck.QueryError, match="NaN rows"):
            tracker.errors(body_pos=on_gpu(step.pose[0]))
