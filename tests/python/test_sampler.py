"""A sampler's calls, with arrays on the host."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import QueryError, ReleasedError
from support import accuracy, datasets, ramps, reference
from support.process import eventually

DURATIONS = np.arange(1, 13)


@pytest.fixture
def deck(tmp_path):
    with ramps.open_deck(ramps.write(tmp_path / "clips", DURATIONS)) as deck:
        yield deck


def test_windows_of_environments_match_mujoco(tmp_path):
    sampler = motiondeck.open(device="cpu", store=tmp_path).sampler(9)
    clips, starts = sampler.reset()
    envs, yaw = np.array([7, 2, 2]), np.array([0.5, -1, 2])
    times = starts[envs, None] + np.array([-0.1, 0, 0.1])
    expected = reference.sample(datasets.demo().motions, clips[envs], times, yaw=yaw)
    accuracy.assert_matches(sampler.sample(times, envs, yaw=yaw), expected)


@pytest.mark.parametrize(
    "env_ids",
    [[1, 3], np.int32([1, 3]), np.arange(4) % 2 == 1, slice(1, None, 2), np.arange(4)[1::2]],
)
def test_a_reset_touches_only_its_environments(deck, env_ids):
    sampler = deck.sampler(4)
    clips, durations = sampler.clips, sampler.durations
    assert (clips.tolist(), durations.tolist()) == ([-1] * 4, [0] * 4)
    expected = sampler.reset()[0]
    expected[[1, 3]] = sampler.reset(env_ids)[0]
    np.testing.assert_array_equal(clips, expected, strict=True)
    np.testing.assert_array_equal(durations, np.float32(DURATIONS[expected]), strict=True)
    ramps.assert_playing(sampler, expected, np.full(4, 0.5))
    ramps.assert_at(sampler.sample(0.5)["root_pos"], expected, np.full(4, 0.5))


def test_a_reset_writes_only_its_own_rows_of_the_held_arrays(deck):
    sampler = deck.sampler(200)
    sampler.reset(clips=0)
    sampler.clips[:] = 99
    mask = np.isin(np.arange(200), [0, 63, 64, 199])
    sampler.reset(mask, clips=np.where(mask, 5, -1))
    np.testing.assert_array_equal(sampler.clips, np.where(mask, 5, 99))


def test_forcing_clips_uses_up_no_draw(deck):
    sampler, twin = deck.sampler(3, end_margin=0.5), deck.sampler(3, end_margin=0.5)
    clips, starts = sampler.reset(clips=[ramps.name(4), 0, 0])
    assert clips.tolist() == [4, 0, 0]
    assert np.all((starts > 0) & (starts <= [4.5, 0.5, 0.5])) and starts[1] != starts[2]
    mask = [True, False, True]
    assert np.stack(sampler.reset(mask, [7, 8, 9], 0.25)).tolist() == [[7, 9], [0.25, 0.25]]
    assert [len(array) for array in sampler.reset([])] == [0, 0]
    clips, starts = sampler.reset(starts=[0, 1, 2])
    assert (clips.tolist(), starts.tolist()) == (twin.reset()[0].tolist(), [0, 1, 2])


def test_torch_goes_in_and_comes_out(deck):
    sampler = deck.sampler(4, "adaptive")
    with torch.inference_mode():
        sampler.reset(torch.arange(4))
        held = sampler.clips
    clips, starts = sampler.reset()
    assert (clips.dtype, starts.dtype) == (torch.int64, torch.float32)
    assert torch.equal(held, clips)
    ramps.assert_at(sampler.sample(starts)["root_pos"].numpy(), clips.numpy(), starts.numpy())
    assert isinstance(sampler.draw(2)["root_pos"], torch.Tensor)
    sampler.report(torch.arange(4), starts, torch.tensor([0, 1, 0, 0]))
    assert sampler.probabilities.argmax() == clips[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.reset([4]), "below `num_envs`, 4"),
        (lambda it: it.reset([-1]), "no environment -1"),
        (lambda it: it.reset([1, 1]), "1 twice"),
        (lambda it: it.reset([0.5]), "float64; give integer ids"),
        (lambda it: it.reset([[0], [1]]), "flatten"),
        (lambda it: it.reset([True]), r"mask of shape \(1,\)"),
        (lambda it: it.reset([0], clips=[12]), "no clip 12"),
        (lambda it: it.reset([0], clips="waltz"), "no clip named `waltz`"),
        (lambda it: it.reset([0, 1], clips=[1]), "1 entries for 2"),
        (lambda it: it.reset([0], starts=[np.nan]), "finite"),
        (lambda it: it.sample(np.zeros(3)), "3 rows of times for 4"),
        (lambda it: it.sample([0.0], [3]), "environment 3 has no clip; reset"),
        (lambda it: it.sample([0.0], [4]), "no environment"),
        (lambda it: it.report([0], [np.inf], [True]), "finite"),
        (lambda it: it.report([0], [True], [0.5]), "give seconds"),
        (lambda it: it.draw(-1), "`n` is -1"),
        (lambda it: it.draw(2, [np.nan]), "finite"),
        (lambda it: it.draw(2, fields="pose"), "pose"),
        (lambda it: it.draw(4, yaw=np.zeros(3)), "yaw"),
        (lambda it: it.set_weights("hard"), '"adaptive"'),
        (lambda it: it.set_weights([1, 2]), "2 weights; give 12"),
        (lambda it: it.set_weights(np.zeros(12)), "above zero"),
        (lambda it: it.set_weights(5.0 - DURATIONS), "`ramp00005` weighs -1"),
        (lambda it: it.set_weights(DURATIONS * np.nan), "weighs NaN"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(deck, call, message):
    sampler = deck.sampler(4, "adaptive")
    sampler.reset([0, 1, 2])
    before = sampler.state_dict()
    with pytest.raises(QueryError, match=message):
        call(sampler)
    assert sampler.state_dict() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("num_envs", 0), ("num_envs", 2.0), ("seed", -1), ("lookahead", 2**31), ("floor", 1.5)],
        *[("start_prob", np.nan), ("bin_seconds", 0), ("end_margin", -1), ("pool_turnover", 0)],
    ],
)
def test_a_bad_option_is_named(deck, name, value):
    with pytest.raises(QueryError, match=f"`{name}` is"):
        deck.sampler(**{"num_envs": 4, name: value})


def test_the_rank_comes_from_the_environment_unless_given(deck, monkeypatch):
    first = [deck.sampler(8, rank=rank).reset()[1].tolist() for rank in (0, 2)]
    assert first[0] != first[1]
    monkeypatch.setenv("RANK", "2")
    assert [deck.sampler(8, rank=rank).reset()[1].tolist() for rank in (0, None)] == first


def test_refresh_drops_removed_clips_and_lets_episodes_play_on(deck):
    sampler = deck.sampler(40, "adaptive", pool_size=100)
    sampler.reset(clips=np.arange(40) % 2 + 2, starts=0)
    sampler.report(None, 0.5, True)
    sampler.draw(1)
    deck.remove(3)
    added = deck.add("new", ramps.FPS, *ramps.poses(12, 5))
    assert len(sampler.probabilities) == 12
    sampler.refresh()

    assert (sampler.probabilities[3], sampler.probabilities.argmax()) == (0, 2)
    ramps.assert_playing(sampler, np.arange(40) % 2 + 2, np.ones(40))
    sampler.report(None, 0.5, True)
    assert 3 not in sampler.draw(2000)["root_pos"][:, 0].round()
    assert set(ramps.draws(sampler, 30)[0]) == {*range(12), added} - {3}
    with pytest.raises(QueryError, match="removed"):
        sampler.reset([0], clips=3)


def test_no_call_writes_to_a_tensor_of_clips_that_was_resized(deck):
    sampler = deck.sampler(4)
    sampler.reset(torch.arange(4))
    saved = sampler.state_dict()
    sampler.clips.resize_(2)
    for call in (sampler.reset, sampler.refresh, lambda: sampler.load_state_dict(saved)):
        with pytest.raises(QueryError, match="was resized"):
            call()


def test_starts_may_be_float16(deck):
    _, starts = deck.sampler(2).reset(clips=5, starts=np.float16([0.5, 2]))
    assert starts.tolist() == [0.5, 2]


def test_refresh_says_that_an_array_gives_new_clips_no_weight(deck):
    sampler = deck.sampler(4, DURATIONS)
    deck.add("new", ramps.FPS, *ramps.poses(12, 5))
    with pytest.warns(UserWarning, match="1 clips are new.*set_weights"):
        sampler.refresh()
    np.testing.assert_allclose(sampler.probabilities, [*DURATIONS / DURATIONS.sum(), 0])


def test_a_reader_sees_whole_clips_while_another_thread_resets(deck):
    sampler, seen = deck.sampler(8), []
    sampler.reset(clips=0)
    resets = threading.Thread(target=lambda: [sampler.reset(clips=n % 12) for n in range(500)])
    resets.start()
    while resets.is_alive() or not seen:
        seen.append(sampler.sample(np.full(8, 0.5), fields="root_pos")["root_pos"])
    seen = np.array(seen)
    ramps.assert_at(seen, seen[:, :1, 0].round(), np.full(seen.shape[:2], 0.5))


def loading_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text())
        except OSError:
            continue
    return names.count("deck-lookahead\n")


@pytest.mark.parametrize("ending", ["close", "drop", "deck"])
def test_ending_lets_everything_go(deck, ending):
    before = loading_threads()
    sampler = deck.sampler(8)
    sampler.reset()
    sampler.draw(3)
    assert sampler.stats().items() >= {"episodes": 8, "windows": 3, "failures": 0}.items()
    if ending == "drop":
        del sampler
    else:
        (sampler if ending == "close" else deck).close()
        for call in (sampler.reset, lambda: sampler.sample(0.0), sampler.state_dict):
            with pytest.raises(ReleasedError, match="make a new sampler"):
                call()
        sampler.close()
    assert ending == "deck" or ramps.held_bytes(deck) == 0
    eventually(lambda: loading_threads() <= before)


def test_a_live_sampler_survives_a_fork_and_lets_the_interpreter_exit(python, tmp_path):
    script = """
import os, sys, warnings, motiondeck
warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
sampler = motiondeck.open(device="cpu", store=sys.argv[1]).sampler(64)
sampler.reset()
if os.fork() == 0:
    try:
        sampler.reset()
    except motiondeck.ReleasedError:
        print("refused")
    sys.exit()
assert os.wait()[1] == 0 and "torch" not in sys.modules
print(len(sampler.reset()[0]))
"""
    assert python(script, tmp_path) == "refused\n64\n"


def test_a_refresh_may_replace_every_clip(deck):
    sampler, old = deck.sampler(4), list(deck.names)
    new = deck.add("generated", ramps.FPS, *ramps.poses(99, 2))
    for name in old:
        deck.remove(name)
    sampler.refresh()
    assert sampler.reset()[0].tolist() == [new] * 4
    ramps.assert_playing(sampler, 99, np.ones(4))


def test_the_traceback_of_a_failed_draw_keeps_no_clips(deck):
    with pytest.raises(QueryError, match="yaw") as kept, deck.sampler(2) as sampler:
        sampler.draw(4, yaw=np.zeros(3))
    assert kept.traceback
    assert deck.stats()["holders"] == []


def test_arrays_of_steps_are_not_taken_for_seconds(deck):
    sampler, steps = deck.sampler(2), torch.tensor([30, 31])
    sampler.reset(starts=[0, 1])
    for call in (
        lambda: sampler.report(None, steps, [True, True]),
        lambda: sampler.reset(starts=steps.numpy()),
        lambda: sampler.draw(2, offsets=-steps),
    ):
        with pytest.raises(QueryError, match="multiply by their `dt`"):
            call()
    assert sampler.stats()["failures"] == 0


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_sample_takes_the_masks_that_reset_does(deck, kind):
    sampler = deck.sampler(3)
    sampler.reset(clips=[4, 5, 6])
    state = sampler.sample(kind([1.0, 2.0]), env_ids=kind([True, False, True]))
    ramps.assert_at(np.asarray(state["root_pos"]), [4, 6], [1, 2])


def test_a_resumed_sampler_takes_its_kind_from_sample(deck):
    first, second = deck.sampler(2), deck.sampler(2)
    _, times = first.reset(torch.arange(2))
    second.load_state_dict(first.state_dict())
    second.sample(times)
    assert torch.equal(second.durations, first.durations)


def test_mistakes_that_could_pass_unseen_are_named(deck):
    sampler = deck.sampler(1)
    deck.add("generated", ramps.FPS, *ramps.poses(99, 1))
    for call, advice in [
        (lambda: sampler.reset(clips=["generated"]), r"sampler\.refresh"),
        (lambda: sampler.set_weights(np.ones(len(deck))), r"sampler\.refresh"),
        (lambda: deck.sampler(1, seed=None), "`seed` is None"),
        (lambda: deck.read(0, bodies=set(deck.body_names)), "is a set"),
        (lambda: motiondeck.connect("127.0.0.1:1"), "give http://127.0.0.1:1"),
    ]:
        with pytest.raises(QueryError, match=advice):
            call()
