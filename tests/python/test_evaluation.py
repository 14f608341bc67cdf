"""Walking every clip once."""

import numpy as np
import pytest

import motiondeck
from support import datasets, ramps
from support.reference import Robot
from support.settings import MIB

DURATIONS = np.random.default_rng(0).permutation(np.arange(40, 240, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("ramps") / "clips", DURATIONS)


@pytest.fixture
def deck(folder, device):
    with ramps.open_deck(folder, device, budget="2MiB") as deck:
        yield deck


def test_batches_fit_beside_a_sampler_and_cover_every_clip_once(deck):
    sampler = deck.sampler(8)
    playing, walked = sampler.reset(), []
    for clips, pin in deck.batches():
        times = DURATIONS[clips] - 0.5
        ramps.assert_at(pin.sample(clips, times)["root_pos"], clips, times)
        walked.append(clips)
    assert np.concatenate(walked).tolist() == list(range(100))
    # Only the last may leave much of the room unused.
    sizes = deck._catalog.column("bytes")
    room = 2 * MIB - sizes[np.unique(playing[0])].sum()
    assert len(walked) > 3 and all(sizes[clips].sum() > 0.75 * room for clips in walked[:-1])
    ramps.assert_playing(sampler, *playing)


def test_at_most_so_many_and_longest_first(deck):
    names = [ramps.name(label) for label in (*range(10), 3)]
    walked = [clips for clips, _ in deck.batches(names, max_clips=4, longest_first=True)]
    assert [len(clips) for clips in walked] == [4, 4, 2]
    assert np.concatenate(walked).tolist() == np.argsort(-DURATIONS[:10]).tolist()


@pytest.mark.parametrize("ending", ["end", "break", "raise"])
def test_the_memory_goes_back_however_the_loop_ends(deck, ending):
    try:
        for _, pin in deck.batches():  # noqa: B007
            assert ramps.held_bytes(deck) > 0
            if ending == "break":
                break
            if ending == "raise":
                raise KeyError
    except KeyError:
        pass
    assert deck.stats()["caches"][0]["allocated_bytes"] == 0
    with pytest.raises(motiondeck.ReleasedError):
        pin.sample(0, 0.0)


def test_a_clip_that_cannot_fit_is_an_error(folder):
    with pytest.raises(motiondeck.BudgetError, match="raise the budget"):
        list(ramps.open_deck(folder, budget=MIB // 16).batches())


def test_each_batch_has_one_skeleton(tmp_path):
    datasets.generated(tmp_path / "clips", [5, 6, 7])
    odd = len(Robot(datasets.ODD_ROBOT).dof_names)
    datasets.write_csv(tmp_path / "clips/clip0001b.csv", datasets.wander(9, odd, seed=0))
    options = {"robot": [datasets.DEMO_ROBOT, datasets.ODD_ROBOT], "fps": 30, "device": "cpu"}
    options |= {"source_quat": "xyzw", "source_joint_order": "mjcf"}
    deck = motiondeck.open(tmp_path / "clips", store=tmp_path / "store", **options)
    assert [clips.tolist() for clips, _ in deck.batches()] == [[0, 1, 3], [2]]
