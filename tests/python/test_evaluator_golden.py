"""The evaluator against the scores that four trainers gave the same rollouts."""

import numpy as np
import pytest

import motiondeck
from support import scores
from support.scores import DT, PROTOCOLS
from support.settings import golden

pytestmark = pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")


@pytest.fixture(params=["cpu", "cuda", "host arrays on cuda"])
def place(request):
    """A device, and a function that puts an array where the evaluator is to read it."""
    if request.param == "cpu":
        return "cpu", np.asarray
    gpu = request.getfixturevalue("gpu")
    return gpu.name, gpu.array if request.param == "cuda" else np.asarray


def evaluate(place, protocols, layout="bodies", max_clips=None, bodies="body_names"):
    """Plays the rollouts as a simulator would: in Isaac's order, and on past a clip's end."""
    device, put = place
    _, names = scores.recorded()
    chosen = [names["body_names"].tolist().index(body) for body in names[bodies]]
    options = {"robot": golden("metrics/g1_29dof.xml"), "layout": layout, "budget": "64MiB"}
    with motiondeck.open(golden("metrics/clips"), device=device, **options) as deck:
        evaluator = deck.evaluator(
            protocols, DT, names[bodies].tolist(), dofs=names["dof_names"].tolist()
        )
        for clips, pin in deck.batches(max_clips=max_clips):
            rollouts = [scores.rollout(deck.names[clip]) for clip in clips]
            for step in range(deck.num_frames[clips].max() + 3):
                state = {
                    key: np.stack([it[key][step % len(it[key])] for it in rollouts])
                    for key in rollouts[0]
                }
                evaluator.record(
                    pin,
                    put(clips),
                    put(np.full(len(clips), step * DT, np.float32)),
                    put(state["body_pos"][:, chosen]),
                    put(state["body_quat"][:, chosen]),
                    quat="wxyz",
                    dof_pos=put(state["joint_pos"]),
                    dof_vel=put(state["joint_vel"]),
                    root_ang_vel=put(state["root_ang_vel"]),
                )
        tables = {name: evaluator.table(name) for name in evaluator.summary()}
        return evaluator.summary(), {name: rows_of(table) for name, table in tables.items()}


def rows_of(table):
    return {name: {key: table[key][at] for key in table} for at, name in enumerate(table["name"])}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocol_gives_its_trainers_scores(place, protocol):
    summary, rows = evaluate(place, protocol)
    scores.assert_as_recorded(protocol, summary[protocol], rows[protocol])


def test_all_four_at_once_and_in_two_batches(place):
    summary, rows = evaluate(place, PROTOCOLS[::-1], max_clips=3)
    assert list(summary) == PROTOCOLS[::-1]
    for protocol in PROTOCOLS:
        scores.assert_as_recorded(protocol, summary[protocol], rows[protocol])


def test_the_tracked_bodies_are_enough_for_sonic_and_mjlab(place):
    summary, rows = evaluate(place, ["sonic", "mjlab"], bodies="tracked_bodies")
    for protocol in summary:
        scores.assert_as_recorded(protocol, summary[protocol], rows[protocol])


def test_the_default_layout_is_within_its_accuracy(place):
    """That layout derives velocities from the poses, so the recorded ones do not apply."""
    summary, rows = evaluate(place, PROTOCOLS, layout=None)
    limits = {"millimetres": 0.1, "others": 1e-4, "but": ["joint_vel_error", "root_ang_vel_error"]}
    for protocol in PROTOCOLS:
        scores.assert_as_recorded(protocol, summary[protocol], rows[protocol], **limits)
