"""Draws follow the weights of the whole dataset, whatever the budget."""

import json
import re

import numpy as np
import pytest
from scipy import stats

import motiondeck
from support import ramps
from support.settings import MIB

# A sound sampler fails one of these tests for one seed in a few hundred. The seeds are fixed.
SIGNIFICANCE = 1e-3
DURATIONS = np.random.default_rng(0).integers(60, 800, 2560) / ramps.FPS
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(DURATIONS))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("large") / "clips", DURATIONS)


def test_200000_draws_under_a_tenth_of_the_memory_follow_the_weights(large, device):
    assert ramps.open_deck(large)._catalog.column("bytes").sum() >= 80 * MIB
    with ramps.open_deck(large, device, budget="8MiB") as deck:
        sampler = deck.sampler(64, weights=WEIGHTS, seed=1)
        drawn = []
        for step in range(200_000 // 64):
            drawn.append(sampler.reset())
            if step % 10 == 0:
                ramps.assert_playing(sampler, *drawn[-1])
        cache = deck.stats()["caches"][0]
    assert cache["peak_allocated_bytes"] <= 8 * MIB
    assert cache["evictions"] > 100_000

    clips, starts = map(np.concatenate, zip(*drawn, strict=True))
    counts = np.bincount(clips, minlength=len(WEIGHTS))
    assert stats.chisquare(counts, 200_000 * WEIGHTS / WEIGHTS.sum()).pvalue > SIGNIFICANCE
    assert stats.kstest(starts / DURATIONS[clips], "uniform").pvalue > SIGNIFICANCE


def train(deck, resume_at=None, amp=False):
    """Every draw of a run that changes its weights twice."""
    sampler, script, seen = deck.sampler(64, seed=7), np.random.default_rng(2), []
    sampler.reset()
    for step in range(120):
        if step == resume_at:
            state = json.dumps(sampler.state_dict())
            sampler.close()
            sampler = deck.sampler(64, seed=99)
            with pytest.warns(UserWarning, match="as in the state"):
                sampler.load_state_dict(json.loads(state))
        if step in (30, 60):
            sampler.set_weights(WEIGHTS if step == 30 else "adaptive")
        if amp:
            sampler.draw(4, fields="root_pos")
        times = sampler.durations * script.uniform(0, 0.99, 64)
        ramps.assert_playing(sampler, sampler.clips, times)
        failed = script.random(64) < 0.2
        sampler.report(None, times, failed)
        seen.append(np.stack(sampler.reset(failed)))
    return np.hstack(seen)


def test_the_same_seed_draws_the_same_at_any_budget_and_across_a_resume(large, device):
    expected = train(ramps.open_deck(large, budget="200MiB"))
    for budget, resume_at, amp in [("4MiB", 31, False), ("8MiB", 90, True), ("30MiB", None, False)]:
        with ramps.open_deck(large, device, budget=budget) as deck:
            np.testing.assert_array_equal(train(deck, resume_at, amp), expected)


def test_draws_are_those_that_the_manual_spells_out(large):
    seed, rank = 2**64 - 5, 3
    options = {"seed": seed, "rank": rank, "start_prob": 0.3, "end_margin": 9.0}
    clips, starts = ramps.draws(ramps.open_deck(large).sampler(50, WEIGHTS, **options), 10)

    # NumPy steps its counter before each block.
    philox = np.random.Philox(counter=2**256 - 1, key=seed + (rank << 64))
    _, which, when, at_zero = (philox.random_raw((500, 4)) / 2**64).T
    expected = np.searchsorted(np.cumsum(WEIGHTS), which * WEIGHTS.sum())
    np.testing.assert_array_equal(clips, expected)
    room = np.maximum(DURATIONS[expected] - 9, 0)
    np.testing.assert_allclose(starts, np.where(at_zero < 0.3, 0, when * room), rtol=1e-6)


@pytest.mark.parametrize("lookahead", [0, 5, None, 50])
def test_new_weights_apply_after_exactly_the_lookahead(tmp_path, lookahead):
    deck = ramps.open_deck(ramps.write(tmp_path / "clips", [1, 1]))
    sampler = deck.sampler(16, [1, 0], lookahead=lookahead)
    sampler.reset([3, 4, 5])
    sampler.set_weights([0, 1])
    old = 16 if lookahead is None else lookahead
    assert ramps.draws(sampler, 4)[0].tolist() == [0] * old + [1] * (64 - old)


def test_named_weights(tmp_path):
    folder = ramps.write(tmp_path / "clips", [1, 3, 4])
    motions = [{"file": f"{ramps.name(n)}.pkl", "weight": w} for n, w in enumerate([5, 3, 2])]
    (folder / "all.yaml").write_text(json.dumps({"version": 1, "motions": motions}))
    sampler = ramps.open_deck(folder / "all.yaml").sampler(4)
    named = {"uniform": [1, 1, 1], "duration": [1, 3, 4], "manifest": [5, 3, 2]}
    for name, weights in {**named, "adaptive": [1, 1, 1]}.items():
        sampler.set_weights(name)
        np.testing.assert_allclose(sampler.probabilities, np.divide(weights, sum(weights)))


@pytest.mark.parametrize("num_envs", [2, 2000])
def test_adaptive_draws_follow_their_probabilities_and_keep_the_floor(tmp_path, num_envs):
    deck = ramps.open_deck(ramps.write(tmp_path / "clips", [1] * 8))
    sampler = deck.sampler(num_envs, "adaptive", floor=0.2, lookahead=0)
    for clip in np.tile(np.arange(8), 400 // min(num_envs, 100)):
        sampler.reset(clips=clip)
        sampler.report(None, 0.5, clip == 5)
    sampler.reset()
    expected = np.where(np.arange(8) == 5, 0.8, 0) + 0.2 / 8
    np.testing.assert_allclose(sampler.probabilities, expected, atol=0.001)
    counts = np.bincount(ramps.draws(sampler, 4000 // num_envs)[0], minlength=8)
    assert stats.chisquare(counts, 4000 * sampler.probabilities).pvalue > SIGNIFICANCE


def test_windows_follow_the_weights_and_lie_inside_their_clips(tmp_path):
    durations, weights = np.array([1, 2, 3, 0.1, 4]), np.array([4, 3, 2, 1, 0])
    deck = ramps.open_deck(ramps.write(tmp_path / "clips", durations))
    sampler = deck.sampler(1, weights, pool_size=4, pool_turnover=1)
    # Windows of one call share a pool, so only one from each is an independent draw.
    offsets = [0, -0.2, 0.3]
    roots = [sampler.draw(1, offsets, fields="root_pos")["root_pos"] for _ in range(2000)]
    roots = np.concatenate(roots)
    clips, times = roots[:, 0, 0].round().astype(int), roots[:, 0, 1]
    assert stats.chisquare(np.bincount(clips), 200 * weights[:4]).pvalue > SIGNIFICANCE
    long = clips != 3
    ramps.assert_at(roots[long], clips[long, None], times[long, None] + offsets)
    shares = (times[long] - 0.2) / (durations[clips[long]] - 0.5)
    assert stats.kstest(shares, "uniform").pvalue > SIGNIFICANCE
    assert sampler.draw(7)["root_pos"].shape == (7, 3)
    assert sampler.draw(0, offsets)["root_pos"].shape == (0, 3, 3)


def test_a_budget_too_small_names_one_that_does_and_costs_no_draw(large, device):
    with ramps.open_deck(large, device, budget="2MiB") as deck:
        sampler = deck.sampler(256)
        with pytest.raises(motiondeck.BudgetError, match="raise the budget") as refusal:
            sampler.reset()
        state = sampler.state_dict()
    (budget,) = re.findall(r'budget="(\w+)"', str(refusal.value))
    with ramps.open_deck(large, device, budget=budget) as deck:
        sampler = deck.sampler(256)
        assert sampler.state_dict() == state
        sampler.reset()
        sampler.reset(clips=np.argsort(DURATIONS)[-256:])
        assert ramps.held_bytes(deck) > 0.8 * deck.stats()["caches"][0]["budget_bytes"]
