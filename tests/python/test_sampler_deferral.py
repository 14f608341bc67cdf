"""A reset never ends a run for want of room, in a deck's own cache or in a server's."""

import json
import re
import signal
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import motiondeck
from motiondeck import BudgetError
from support import ramps
from support.datasets import DEMO_ROBOT
from support.settings import MIB, REAL_GPU

pytestmark = pytest.mark.filterwarnings("ignore:a drawn clip did not fit")

# 2 MiB holds eight of the usual clips on average, and never the last clip.
DURATIONS = [*range(60, 560, 10), 3000]
USUAL, GIANT = range(50), 50
ENVS = 8
VERSION_2 = Path(__file__).with_name("fixtures") / "sampler_v2.json"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("deferral") / "clips", DURATIONS)


@pytest.fixture
def start(serve, folder, tmp_path):
    flags = "--source-quat", "xyzw", "--source-joint-order", "mjcf", "--budget", "2MiB"
    return lambda: serve(folder, "--robot", DEMO_ROBOT, *flags, "--socket", tmp_path / "s")


@pytest.fixture(params=["cpu", "cuda", "attached"])
def deck(request, folder, start, tmp_path):
    """A deck with a budget of 2 MiB."""
    if request.param == "attached":
        start()
        deck = motiondeck.connect(tmp_path / "s")
    elif request.param == "cuda":
        device = "cuda:0" if REAL_GPU else request.getfixturevalue("gpu").name
        deck = ramps.open_deck(folder, device, budget="2MiB")
    else:
        deck = ramps.open_deck(folder, budget="2MiB")
    with deck:
        yield deck


@pytest.fixture
def roomy(folder):
    with ramps.open_deck(folder, budget="64MiB") as deck:
        yield deck


def play(sampler, resets):
    """Resets one to three environments at a time. Returns each episode's clip and start."""
    script, seen = np.random.default_rng(0), []
    for step in range(resets):
        envs = script.choice(ENVS, 1 + step % 3, replace=False) if step else np.arange(ENVS)
        clips, starts = sampler.reset(envs)
        roots = sampler.sample(np.ones(len(envs)), envs, fields="root_pos")["root_pos"]
        ramps.assert_at(roots, clips, np.ones(len(envs)))
        seen += zip(clips.tolist(), starts.tolist(), strict=True)
    return seen


def on_roomy(roomy, sampler, **options):
    resumed = roomy.sampler(ENVS, **options)
    resumed.load_state_dict(sampler.state_dict())
    return resumed


@pytest.mark.parametrize("lookahead", [0, ENVS])
def test_every_draw_is_played_once_and_each_substitute_is_counted(deck, roomy, lookahead):
    options = {"clips": USUAL, "lookahead": lookahead}
    sampler = deck.sampler(ENVS, **options)
    seen = play(sampler, 400)
    deferred = sampler.stats()["deferred"]
    assert deferred > 20
    assert deck.stats()["caches"][0]["peak_allocated_bytes"] <= 2 * MIB

    # The state holds the draws that are still waiting, and room lets them play.
    resumed = on_roomy(roomy, sampler, **options)
    seen += play(resumed, 60)
    assert resumed.stats()["deferred"] == 0
    draws = play(roomy.sampler(ENVS, **options), 500)[: len(seen) - deferred]
    assert not Counter(draws) - Counter(seen)
    assert (Counter(seen) - Counter(draws)).total() == deferred


def test_draws_are_the_same_at_any_budget_until_one_is_deferred(deck, roomy):
    sampler, twin = (it.sampler(ENVS, "adaptive", clips=USUAL) for it in (deck, roomy))
    for step in range(1000):
        held = set(sampler.clips.tolist())
        drawn, expected = (it.reset([step % ENVS]) for it in (sampler, twin))
        if sampler.stats()["deferred"]:
            break
        np.testing.assert_array_equal(drawn, expected)
    assert step > 3 and sampler.stats()["deferred"] == 1
    assert drawn[0][0] in held and expected[0][0] not in held
    # The draw has kept its place.
    resumed = on_roomy(roomy, sampler, weights="adaptive", clips=USUAL)
    np.testing.assert_array_equal(resumed.reset([0]), expected)
    np.testing.assert_array_equal(resumed.reset(), twin.reset())


def test_one_warning_names_a_budget_that_defers_nothing(deck, folder):
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        play(deck.sampler(ENVS), 200)
    (warning,) = (it for it in told if it.category is motiondeck.SourceWarning)
    assert warning.filename == __file__
    (budget,) = re.findall(r'budget="(\w+)"', str(warning.message))
    with ramps.open_deck(folder, budget=budget) as larger:
        sampler = larger.sampler(ENVS)
        play(sampler, 200)
        assert sampler.stats()["deferred"] == 0


def test_a_run_that_defers_resumes_exactly(deck):
    with deck.sampler(ENVS, clips=USUAL) as sampler:
        play(sampler, 100)
        # These weights would be refused at a first reset.
        sampler.set_weights(np.array(DURATIONS) ** 3.0)
        play(sampler, 30)
        state, expected = sampler.state_dict(), play(sampler, 100)
    with deck.sampler(ENVS, clips=USUAL) as sampler:
        with pytest.warns(match="`weights` is now an array"):
            sampler.load_state_dict(state)
        assert play(sampler, 100) == expected


def test_version_2_keeps_loading_and_drawing_the_same(roomy):
    """The file is never to be written again: users have states like it.

    It has a split, base weights, deferred draws, and episodes that an evaluation cut short.
    """
    saved, sampler = json.loads(VERSION_2.read_text()), roomy.sampler(ENVS, "adaptive")
    with pytest.warns(match="is now as in the state"):
        sampler.load_state_dict(saved["state"])
    np.testing.assert_array_equal(play(sampler, 12), saved["draws"])
    np.testing.assert_allclose(sampler.probabilities, saved["probabilities"], rtol=1e-9)


def test_a_budget_below_the_usual_clips_is_refused_at_the_first_drawn_reset(deck):
    sampler = deck.sampler(3 * ENVS)
    sampler.reset(clips=0)
    before = sampler.state_dict()
    with pytest.raises(BudgetError, match=r'usual clips.*raise the budget.*budget="\d+MiB"'):
        sampler.reset([0])
    assert sampler.state_dict() == before


def test_the_first_reset_may_be_unlucky(deck):
    deferred = []
    for seed in range(8):
        with deck.sampler(ENVS + 1, clips=USUAL, seed=seed) as sampler:
            ramps.assert_playing(sampler, sampler.reset()[0], np.ones(ENVS + 1))
            deferred.append(sampler.stats()["deferred"])
    assert any(deferred) and not all(deferred)


def test_forced_clips_that_do_not_fit_still_raise(deck):
    sampler = deck.sampler(ENVS, clips=USUAL)
    play(sampler, 50)
    before = sampler.state_dict()
    for training in (True, False):
        with pytest.raises(BudgetError, match="raise the budget"):
            sampler.reset([0], GIANT, training=training)
    assert sampler.state_dict() == before


def test_a_clip_that_can_never_fit_holds_up_no_other(deck):
    sampler = deck.sampler(ENVS, clips=[*range(10), GIANT], weights=np.arange(51) < 10)
    sampler.reset()
    sampler.set_weights("uniform")
    seen = play(sampler, 1000)
    # A draw in eleven is of the giant, and only those are replaced.
    assert sampler.stats()["deferred"] == pytest.approx(len(seen) / 11, rel=0.25)
    assert {clip for clip, _ in seen[-100:]} == set(range(10))


def test_another_pin_that_takes_the_room_only_delays_draws(deck):
    sampler = deck.sampler(ENVS, clips=range(20))
    sampler.reset()
    sampler.reset(clips=0)
    with ExitStack() as pins:
        for clip in range(49, 0, -1):
            try:
                pins.enter_context(deck.pin([clip]))
            except BudgetError:
                continue
        play(sampler, 20)
        deferred = sampler.stats()["deferred"]
        assert deferred > 10
    assert len({clip for clip, _ in play(sampler, 50)}) > 15


def test_a_substitute_is_never_a_held_out_clip(deck):
    sampler = deck.sampler(ENVS, clips=range(25))
    sampler.reset()
    # These leave room for only the shortest clips.
    sampler.reset(clips=[49, 49, 49, 49, 48, 47, 46, 40], training=False)
    drawn = [sampler.reset([0])[0][0] for _ in range(40)]
    assert max(drawn) < 25 and sampler.stats()["deferred"] > 5


def test_a_gpu_that_is_full_below_the_budget_only_delays_draws(gpu, folder, roomy):
    with ramps.open_deck(folder, gpu.name, budget="16MiB") as deck:
        gpu.set_memory(2 * MIB)
        with pytest.raises(BudgetError, match="OUT_OF_MEMORY"):
            deck.sampler(5 * ENVS, clips=USUAL).reset()
        sampler = deck.sampler(ENVS, clips=USUAL)
        sampler.reset([0])
        with pytest.warns(match=f"did not fit in the memory that is free on {gpu.name}"):
            seen = play(sampler, 200)
        deferred = sampler.stats()["deferred"]
        assert 10 < deferred < len(seen) / 2

        gpu.set_memory(16 * MIB)
        seen += play(sampler, 60)
        assert sampler.stats()["deferred"] == deferred
    twin = roomy.sampler(ENVS, clips=USUAL)
    twin.reset([0])
    assert not Counter(play(twin, 300)[: len(seen) - deferred]) - Counter(seen)


def test_windows_go_on_when_the_pools_draws_do_not_fit(deck):
    sampler = deck.sampler(ENVS, clips=USUAL, pool_size=4)
    sampler.draw(1)
    sampler.reset(clips=range(ENVS))
    sampler.set_weights(np.array(DURATIONS) > 450)
    with pytest.warns(match="4 of those are the pool of `draw`"):
        for _ in range(8):
            sampler.draw(1)
    sampler.set_weights("uniform")
    seen = []
    for step in range(400):
        sampler.reset([step % ENVS])
        seen += sampler.draw(4, fields="root_pos")["root_pos"][:, 0].round().tolist()
    # Short clips fit more often, and still the windows do not favour them.
    assert len(set(seen)) > 45 and np.mean(seen) == pytest.approx(np.mean(USUAL), abs=4)


def test_a_pool_that_does_not_fit_is_refused_at_the_first_draw(deck):
    with pytest.raises(BudgetError, match="`pool_size`"):
        deck.sampler(ENVS, clips=USUAL, pool_size=40).draw(1)


def test_deferring_goes_on_once_a_killed_server_is_back(start, tmp_path):
    server = start()
    sampler = motiondeck.connect(tmp_path / "s").sampler(ENVS, clips=[*range(10), GIANT])
    while not sampler.stats()["deferred"]:
        sampler.reset([0])
    server.stop(signal.SIGKILL)
    before = sampler.state_dict()
    with pytest.raises(motiondeck.ServerGoneError):
        sampler.reset()
    assert sampler.state_dict() == before
    start()
    play(sampler, 10)
