"""How reported failures are counted, and where adaptive draws then start."""

import numpy as np
import pytest
from scipy import stats

from support import ramps

SIGNIFICANCE = 1e-3


@pytest.fixture
def deck(tmp_path):
    return ramps.open_deck(ramps.write(tmp_path / "clips", [8, 8]))


def after_one_episode(deck, flags, resume_at=None):
    """A report every 0.3 s from 1.5 s on, and then a reset."""
    sampler = deck.sampler(1, "adaptive")
    sampler.reset(clips=0, starts=0)
    for step, failed in enumerate(flags):
        if step == resume_at:
            state, sampler = sampler.state_dict(), deck.sampler(1, "adaptive")
            sampler.load_state_dict(state)
        sampler.report(None, 1.5 + 0.3 * step, bool(failed))
    sampler.reset(clips=1, starts=0)
    return sampler


@pytest.mark.parametrize(
    "flags", [[1] * 10, [1, 0] * 5, [1] + [0] * 9], ids=["stays set", "flickers", "clears"]
)
def test_an_episode_fails_once_whatever_its_flag_does_until_the_reset(deck, flags):
    sampler = after_one_episode(deck, flags)
    assert sampler.stats()["failures"] == 1
    # One failure, after the prior of one attempt at 1/32.
    rates = np.array([(1 + 1 / 32) / 2, 1 / 32])
    np.testing.assert_allclose(sampler.probabilities, 0.05 + 0.9 * rates / rates.sum(), atol=1e-4)
    once = after_one_episode(deck, [1]).state_dict()
    assert sampler.state_dict() == once
    assert after_one_episode(deck, flags, resume_at=3).state_dict() == once


def test_the_next_episode_can_fail_again(deck):
    sampler = after_one_episode(deck, [1, 1])
    sampler.report(None, 2.0, True)
    assert sampler.stats()["failures"] == 2


@pytest.mark.parametrize(
    ("end_margin", "lead_in", "bin_seconds"), [(2, 1, 1), (2.75, 0, 1), (3.3, 0.5, 2), (7.5, 0, 1)]
)
def test_with_no_failure_adaptive_starts_are_even_up_to_the_end_margin(
    deck, end_margin, lead_in, bin_seconds
):
    options = {"end_margin": end_margin, "lead_in": lead_in, "bin_seconds": bin_seconds}
    _, starts = ramps.draws(deck.sampler(2000, "adaptive", floor=0, **options), 5)
    latest = 8 - end_margin
    assert starts.max() <= latest
    assert stats.kstest(starts[starts > 0] / latest, "uniform").pvalue > SIGNIFICANCE
    # Only the times within `lead_in` of the clip's beginning start at 0.
    assert np.mean(starts == 0) == pytest.approx(lead_in / (latest + lead_in), abs=0.015)


def test_failures_inside_the_end_margin_draw_starts_from_the_last_second_before_it(deck):
    sampler = deck.sampler(2000, "adaptive", floor=0, end_margin=3, lookahead=0)
    sampler.reset(clips=0, starts=0)
    sampler.report(None, 7.5, True)
    clips, starts = ramps.draws(sampler, 5)
    starts = starts[clips == 0]
    assert np.mean(starts >= 4) > 0.99
    assert stats.kstest(starts[starts >= 4] - 4, "uniform").pvalue > SIGNIFICANCE
