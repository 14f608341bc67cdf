"""Saving a sampler, and resuming it where things are or are not as they were."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from motiondeck import QueryError
from support import ramps

DURATIONS = {label: 1 + label % 5 for label in range(10, 30)}
VERSION_1 = Path(__file__).with_name("fixtures") / "sampler_v1.json"
VERSION_1_DRAWS = VERSION_1.with_name("sampler_v1_failing_once.json")


@pytest.fixture
def deck(tmp_path):
    return ramps.open_deck(ramps.write(tmp_path / "clips", DURATIONS))


def run(sampler, steps):
    """Trains a policy that fails on every third clip. Returns all that it drew."""
    seen = []
    for step in range(steps):
        sampler.report(None, 0.8 * sampler.durations, sampler.clips % 3 == 0)
        forced = step % 7 if step % 4 == 3 else None
        seen += [*sampler.reset(slice(step % 2, None, 2), forced)]
        seen.append(sampler.draw(2)["root_pos"][:, :2].ravel().round(2))
    return np.concatenate(seen).tolist()


def trained(deck, **options):
    sampler = deck.sampler(**{"num_envs": 6, "weights": "adaptive", "seed": 5, **options})
    run(sampler, 30)
    return sampler


def through_torch(state):
    file = io.BytesIO()
    torch.save({"sampler": state}, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)["sampler"]


@pytest.mark.filterwarnings("error:.*state")
def test_a_state_survives_every_checkpoint_format_and_resumes_exactly(deck):
    first, second = trained(deck), deck.sampler(6, "adaptive", seed=5)
    held, state = second.clips, first.state_dict()
    second.load_state_dict(through_torch(pickle.loads(pickle.dumps(json.loads(json.dumps(state))))))
    np.testing.assert_array_equal(held, first.clips)
    ramps.assert_playing(second, first.clips + 10, np.full(6, 0.5))
    assert run(second, 30) == run(first, 30)


def test_version_1_keeps_loading_and_drawing_the_same(deck):
    """The files are never to be written again: users have states like it.

    The release that wrote the state counted each report of a failure, and `run` reports each twice.
    So the draws are what that release made from the state when it was told of each failure once.
    """
    sampler = deck.sampler(6, "adaptive", seed=5)
    sampler.load_state_dict(json.loads(VERSION_1.read_text())["state"])
    assert run(sampler, 8) == json.loads(VERSION_1_DRAWS.read_text())


@pytest.mark.parametrize(
    ("saved", "own", "said"),
    [
        ({}, {"weights": "adaptive"}, '`weights` is now "uniform".* not "adaptive".*set_weights'),
        ({"weights": np.arange(20)}, {}, '`weights` is now an array.* not "uniform"'),
        ({"weights": np.arange(20)}, {"weights": np.ones(20)}, "not this sampler's array"),
        ({"seed": 3}, {"seed": 7}, "`seed` is now 3, as in the state, and not 7"),
    ],
)
def test_a_state_that_replaces_the_weights_or_the_seed_says_so(deck, saved, own, said):
    first, second = deck.sampler(6, **saved), deck.sampler(6, **own)
    with pytest.warns(UserWarning, match=said) as notes:
        second.load_state_dict(first.state_dict())
    assert len(notes) == 1
    np.testing.assert_array_equal(ramps.draws(second, 3), ramps.draws(first, 3))


def test_a_changed_dataset_carries_over_by_name(deck, tmp_path):
    first = trained(deck, floor=0)
    first.reset(clips=[0, 3, 6, 9, 12, 1])
    # Ids shift: one clip is new, one is gone, and one is longer.
    changed = {**DURATIONS, 5: 2, 16: 9}
    del changed[11]
    other = ramps.open_deck(ramps.write(tmp_path / "other", changed))
    second = other.sampler(6, floor=0)
    second.reset()
    with pytest.warns(UserWarning) as notes:
        second.load_state_dict(first.state_dict())
    assert "1 clips new, 1 gone, 1 of another length" in str(notes[0].message)
    assert "1 environments were on clips that are gone" in str(notes[1].message)

    roots = second.sample(0.5, range(5))["root_pos"]
    ramps.assert_at(roots, [10, 13, 16, 19, 22], np.full(5, 0.5))
    assert second.clips[5] == -1
    with pytest.raises(QueryError, match="environment 5 has no clip"):
        second.sample(np.zeros(6))
    kept = [ramps.name(label) for label in DURATIONS if label not in (11, 16)]
    ratios = second.probabilities[other.ids(kept)] / first.probabilities[deck.ids(kept)]
    np.testing.assert_allclose(ratios, ratios[0])
    assert np.ptp(second.probabilities[other.ids([ramps.name(5), ramps.name(16)])]) == 0


def test_an_array_of_weights_follows_its_clips(deck, tmp_path):
    other = ramps.open_deck(ramps.write(tmp_path / "other", {5: 1, 12: 3, 14: 5}))
    sampler = other.sampler(6, [0, 2, 4])
    with pytest.warns(UserWarning, match="new clips none until `set_weights`"):
        sampler.load_state_dict(deck.sampler(6, np.arange(20)).state_dict())
    np.testing.assert_allclose(sampler.probabilities, [0, 2 / 6, 4 / 6])


@pytest.mark.parametrize("num_envs", [4, 9])
def test_another_number_of_environments_goes_on_with_the_same_draws(deck, num_envs):
    first, second = trained(deck, weights="duration", start_prob=0.5), deck.sampler(num_envs)
    with pytest.warns(UserWarning) as notes:
        second.load_state_dict(first.state_dict())
    told = " ".join(str(note.message) for note in notes)
    assert f"`num_envs` stays {num_envs}" in told and "`start_prob` is now 0.5" in told
    assert second.clips.tolist() == [*first.clips, -1, -1, -1][:num_envs]
    np.testing.assert_array_equal(ramps.draws(second, 36 // num_envs), ramps.draws(first, 6))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {"version": 3}, "version 3.*upgrade motiondeck"),
        (lambda state: {**state, "data": state["data"][:-8]}, "damaged"),
        (lambda state: {**state, "data": "é"}, "damaged"),
        (lambda state: {**state, "version": -1}, "damaged"),
        (lambda state: {"version": 1}, "damaged"),
        (lambda state: {"sampler": state}, "not a sampler's state"),
        (lambda state: None, "not a sampler's state"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(deck, damage, message):
    sampler = trained(deck)
    state = sampler.state_dict()
    with pytest.raises(QueryError, match=message):
        sampler.load_state_dict(damage(state))
    assert sampler.state_dict() == state


def test_a_state_of_other_clips_is_refused(deck, tmp_path):
    sampler = ramps.open_deck(ramps.write(tmp_path / "other", [1, 2])).sampler(6)
    with pytest.raises(QueryError, match="none of the sampler's clips"):
        sampler.load_state_dict(trained(deck).state_dict())


def test_other_weights_in_the_manifest_are_told(tmp_path):
    ramps.write(tmp_path / "clips", [1, 1])

    def sampler(weight):
        entries = [{"file": f"clips/{ramps.name(at)}.pkl", "weight": weight**at} for at in (0, 1)]
        (tmp_path / "list.yaml").write_text(json.dumps({"version": 1, "motions": entries}))
        return ramps.open_deck(tmp_path / "list.yaml").sampler(2, weights="manifest")

    state, changed = sampler(1).state_dict(), sampler(3)
    with pytest.warns(match="gives 1 clips other weights"):
        changed.load_state_dict(state)
    np.testing.assert_allclose(changed.probabilities, [0.25, 0.75], atol=1e-6)
