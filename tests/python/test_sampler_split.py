"""What a sampler draws from and what it counts: `clips`, `base_weights` and evaluations."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from motiondeck import QueryError
from support import ramps

SIGNIFICANCE = 1e-3
DURATIONS = np.arange(1, 13)
TRAIN = [1, 2, 4, 5, 7, 8, 10]
IS_TRAINED = np.isin(range(12), TRAIN)
BASE = np.array([5, 1, 2, 9, 0, 3, 1, 4, 0.5, 1, 2, 7])
VERSION_1 = Path(__file__).with_name("fixtures") / "sampler_v1.json"


@pytest.fixture
def deck(tmp_path):
    with ramps.open_deck(ramps.write(tmp_path / "clips", DURATIONS)) as deck:
        yield deck


def labels_drawn(sampler):
    """The labels of the clips that resets and windows give, read from their poses."""
    roots = []
    for _ in range(8):
        sampler.reset()
        roots += [sampler.sample(0.0)["root_pos"], sampler.draw(64)["root_pos"]]
    return sorted(set(np.concatenate(roots)[:, 0].round().astype(int).tolist()))


def fail_once_on(sampler, clips):
    envs = np.arange(len(clips))
    sampler.reset(envs, clips, starts=0)
    sampler.report(envs, 0.1, True)


def shares(weights):
    return weights / weights.sum()


@pytest.mark.parametrize("weights", ["uniform", "duration", "manifest", "adaptive", DURATIONS])
def test_no_kind_of_draw_leaves_the_split(deck, weights):
    sampler = deck.sampler(64, weights, clips=[*map(ramps.name, TRAIN[:3]), *TRAIN[::-1]])
    assert labels_drawn(sampler) == TRAIN
    # Held-out clips may be forced, and gain no weight by failing.
    fail_once_on(sampler, np.flatnonzero(~IS_TRAINED))
    for later in ("adaptive", np.ones(12), "duration"):
        sampler.set_weights(later)
        assert labels_drawn(sampler) == TRAIN
        np.testing.assert_array_equal(sampler.probabilities > 0, IS_TRAINED)


def test_merging_ranks_keeps_the_split_and_the_base_weights(deck):
    sampler = deck.sampler(64, "adaptive", clips=TRAIN, base_weights=BASE)
    fail_once_on(sampler, [0, 1, 3])
    before = sampler.probabilities
    # What `sync` does, for a job of one rank.
    sampler._core.merge(sampler._core.bin_counts(True).tobytes())
    np.testing.assert_array_equal(sampler.probabilities, before)
    assert labels_drawn(sampler) == [clip for clip in TRAIN if BASE[clip]]


@pytest.mark.parametrize(("given", "base"), [(BASE, BASE), ("duration", DURATIONS)])
def test_base_weights_scale_the_adaptive_ones_and_their_floor(deck, given, base):
    options = {"clips": TRAIN, "base_weights": given, "floor": 0.3, "lookahead": 0}
    sampler = deck.sampler(2000, "adaptive", **options)
    fail_once_on(sampler, [0, 2])
    # One failure, after the prior of one attempt at 1/32.
    rates = np.where(np.isin(range(12), [0, 2]), (1 + 1 / 32) / 2, 1 / 32)
    expected = 0.3 * shares(base * IS_TRAINED) + 0.7 * shares(base * IS_TRAINED * rates)
    np.testing.assert_allclose(sampler.probabilities, expected, atol=1e-4)

    counts = np.bincount(ramps.draws(sampler, 10)[0], minlength=12)
    assert not counts[expected == 0].any()
    drawn = expected > 0
    assert stats.chisquare(counts[drawn], 20_000 * expected[drawn]).pvalue > SIGNIFICANCE

    sampler.set_weights("duration")
    np.testing.assert_allclose(sampler.probabilities, shares(base * IS_TRAINED * DURATIONS))


def test_a_split_of_every_clip_draws_what_no_split_does(deck):
    plain, split = deck.sampler(64, "adaptive"), deck.sampler(64, "adaptive", clips=range(12))
    np.testing.assert_array_equal(ramps.draws(split, 5), ramps.draws(plain, 5))


def test_a_refresh_adds_no_clip_to_the_split(deck):
    sampler = deck.sampler(64, "adaptive", clips=TRAIN)
    labels_drawn(sampler)
    deck.add(ramps.name(12), ramps.FPS, *ramps.poses(12, 3))
    deck.remove(ramps.name(TRAIN[0]))
    sampler.refresh()
    assert labels_drawn(sampler) == TRAIN[1:]


@pytest.mark.filterwarnings("error:.*state")
def test_a_state_brings_its_split_by_name(deck, tmp_path):
    options = {"clips": TRAIN, "base_weights": BASE + 1}
    first, second = (deck.sampler(64, "adaptive", **options) for _ in range(2))
    fail_once_on(first, [0, 1])
    state = first.state_dict()
    second.load_state_dict(state)
    assert second.state_dict() == state

    shifted = {label: seconds for label, seconds in enumerate(DURATIONS) if label}
    other = ramps.open_deck(ramps.write(tmp_path / "other", shifted)).sampler(64, "adaptive")
    with pytest.warns(UserWarning) as notes:
        other.load_state_dict(state)
    told = " ".join(str(note.message) for note in notes)
    assert "`clips` is now as in the state" in told and "`base_weights` is now as in" in told
    np.testing.assert_allclose(other.probabilities, first.probabilities[1:])
    assert labels_drawn(other) == TRAIN


@pytest.mark.parametrize("saved", [None, [0, 1, 3]])
def test_no_state_brings_held_out_clips_back(deck, saved):
    first = deck.sampler(64, "adaptive", clips=saved)
    labels_drawn(first)
    second = deck.sampler(64, "adaptive", clips=TRAIN)
    with pytest.warns(UserWarning) as notes:
        second.load_state_dict(first.state_dict())
    stays = IS_TRAINED[first.clips]
    assert [str(note.message) for note in notes] == [
        "`clips` stays as this sampler has it, and not as in the state",
        f"{np.sum(~stays)} environments were on clips that this sampler does not draw; reset them",
    ]
    np.testing.assert_array_equal(second.clips, np.where(stays, first.clips, -1))
    assert labels_drawn(second) == TRAIN


def test_a_state_of_version_1_takes_the_samplers_split(tmp_path):
    durations = {label: 1 + label % 5 for label in range(10, 30)}
    deck = ramps.open_deck(ramps.write(tmp_path / "clips", durations))
    sampler = deck.sampler(6, "adaptive", seed=5, clips=[2, 4])
    with pytest.warns(UserWarning):
        sampler.load_state_dict(json.loads(VERSION_1.read_text())["state"])
    assert labels_drawn(sampler) == [12, 14]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clips": []}, "`clips` names no clip"),
        ({"clips": ["nowhere"]}, "nowhere"),
        ({"clips": IS_TRAINED}, "False is not a clip"),
        ({"clips": [4], "weights": BASE}, "no clip has any weight"),
        ({"clips": [4], "base_weights": BASE}, "`base_weights`: no clip has any weight"),
        ({"clips": TRAIN, "base_weights": np.ones(7)}, "`base_weights`: .* 7 weights; give 12"),
        ({"base_weights": -BASE}, "`base_weights`: clip `ramp00000` weighs -5"),
        ({"base_weights": np.ones((12, 2))}, "`base_weights` is float64 of shape"),
        ({"base_weights": "adaptive"}, "give that as `weights`"),
        ({"base_weights": "long"}, '`base_weights`: .*"long"'),
    ],
)
def test_a_bad_split_is_refused(deck, options, message):
    with pytest.raises(QueryError, match=message):
        deck.sampler(4, **options)


def counts(sampler):
    return {name: value for name, value in sampler.stats().items() if "stall" not in name}


def train(sampler):
    """Leaves episodes that have been reported and have not ended. Returns all that it drew."""
    seen = []
    for step in range(6):
        seen += sampler.reset(clips=TRAIN[step] if step == 3 else None)
        sampler.report(None, 0.6 * sampler.durations, sampler.clips % 3 == 1)
    return np.array(seen)


@pytest.mark.parametrize("resumes", [False, True])
def test_an_evaluation_changes_no_weight_draw_or_count(deck, resumes):
    sampler, twin = (deck.sampler(16, "adaptive", clips=TRAIN) for _ in range(2))
    train(sampler), train(twin)
    for clip in range(12):
        clips, starts = sampler.reset(clips=clip, training=False)
        assert (clips == clip).all() and not starts.any()
        ramps.assert_playing(sampler, clip, np.full(16, 0.5))
        sampler.report(None, 0.9 * sampler.durations, np.arange(16) % 2 == 0)
    assert sampler.reset([3], 2, starts=1.5, training=False)[1] == 1.5
    assert counts(sampler) == counts(twin)
    np.testing.assert_array_equal(sampler.probabilities, twin.probabilities)

    if resumes:
        state, sampler = sampler.state_dict(), deck.sampler(16, "adaptive", clips=TRAIN)
        sampler.load_state_dict(state)
    np.testing.assert_array_equal(train(sampler), train(twin))
    assert sampler.state_dict() == twin.state_dict()


def test_an_evaluation_needs_its_clips(deck):
    with pytest.raises(QueryError, match="draws no clip; give `clips`"):
        deck.sampler(4).reset(training=False)


@pytest.mark.parametrize("options", [{}, {"clips": [3]}, {"clips": TRAIN, "base_weights": BASE}])
def test_stats_give_the_entropy_and_the_top_probability(deck, options):
    sampler = deck.sampler(4, "adaptive", **options)
    fail_once_on(sampler, [1, 2])
    found, chances = sampler.stats(), sampler.probabilities
    assert found["entropy"] == pytest.approx(stats.entropy(chances), abs=1e-12)
    assert found["top_probability"] == pytest.approx(chances.max())
