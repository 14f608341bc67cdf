"""The evaluator on a real GPU, whose threads add to one clip's totals at the same time."""

import numpy as np
import pytest
import torch

from support import scores
from support.real_gpu import keep_busy

DT, ROWS, STEPS = 1 / 30, 1024, 12
OWN = {"anchor": "torso", "subsets": {"end_effectors": ["left_foot"], "foot": ["head", "torso"]}}
FIELDS = ["body_pos", "body_rot", "dof_pos", "dof_vel", "root_ang_vel"]


def test_steps_do_not_wait_and_give_the_scores_of_the_host(deck):
    on_gpu, on_host = (deck.evaluator(scores.PROTOCOLS, DT, **OWN) for _ in range(2))
    random = np.random.default_rng(0)
    clips = np.arange(ROWS) % 3
    side = torch.cuda.Stream()
    with deck.pin([0, 1, 2]) as pin, torch.cuda.stream(side):
        steps = []
        for step in range(STEPS):
            state = pin.sample(clips, step * DT, fields=FIELDS)
            for values in state.values():
                values += random.normal(0, 0.01, values.shape)
            # Clip 1 sinks in some of its rows, and clip 2 explodes in one.
            state["body_pos"][1::6, :, 2] -= 0.6 * (step >= 7)
            state["body_pos"][2] *= np.nan if step == 9 else 1
            on_host.record(pin, clips, step * DT, **state)
            steps.append({name: torch.from_numpy(it).cuda() for name, it in state.items()})
        # Once beforehand, since growing a pool of memory may wait.
        on_gpu.record(pin, clips, 0.0, **steps[0])
        keep_busy()
        for step in range(1, STEPS):
            on_gpu.record(pin, clips, step * DT, **steps[step])
        assert not side.query(), "a step waited for its stream"

    found, expected = on_gpu.table("phc"), on_host.table("phc")
    np.testing.assert_array_equal(found["first_failure"][:3], [np.nan, 7, 9])
    for column in ("episodes", "unfinished", "exploded", "steps", "progress"):
        np.testing.assert_array_equal(found[column], expected[column])
    for protocol, summary in on_host.summary().items():
        scores.assert_near(on_gpu.summary()[protocol]["all"], summary["all"])
        assert on_gpu.summary()[protocol]["progress_rate"] == pytest.approx(
            summary["progress_rate"]
        )
