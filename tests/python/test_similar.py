"""`deck.similar`, and the features that it keeps in the store."""

import re
import shutil

import numpy as np
import pytest

import motiondeck
from support import copies, datasets
from support.process import run
from support.settings import real_data
from support.stores import flip_bytes, listed


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def dataset(tmp_path):
    return datasets.generated(tmp_path / "clips", [60] * 12)


def rankings(deck):
    return [deck.similar(clip, 100).tolist() for clip in range(len(deck))]


def features_file(store):
    (path,) = store.glob("derived-*.data")
    return path


def test_a_copy_is_nearest_wherever_it_stands_and_at_any_rate(open_deck, dataset):
    deck = open_deck(dataset)
    originals = range(len(deck))
    added = [
        deck.add(f"copy{clip}", **copies.noisy(copies.moved(copies.resampled(deck, clip, 50))))
        for clip in originals
    ]
    assert [deck.similar(clip, 1)[0] for clip in originals] == added
    assert deck.similar("copy3", 1).tolist() == [3]


def test_the_nearest_come_first(open_deck, dataset):
    deck = open_deck(dataset)
    motion = copies.poses(deck, 0)
    added = {
        scale: deck.add(str(scale), **motion | {"dof_pos": motion["dof_pos"] * scale})
        for scale in (0.9, 0.98, 0.94)
    }
    assert deck.similar(0, 3).tolist() == [added[0.98], added[0.94], added[0.9]]


def test_it_gives_every_other_live_clip_once(open_deck, dataset):
    deck = open_deck(dataset)
    before = deck.similar(5, 100).tolist()
    assert sorted(before) == [*range(5), *range(6, 12)]
    assert deck.similar(5).tolist() == before[:10]
    assert deck.similar(5, 0).dtype == np.int64
    deck.remove(2)
    assert deck.similar(5, 100).tolist() == [clip for clip in before if clip != 2]
    for clip, count, why in [(2, 1, "removed"), ("x", 1, "no clip named"), (0, -1, "`count`")]:
        with pytest.raises(motiondeck.Error, match=why):
            deck.similar(clip, count)


def test_single_poses_can_be_compared(open_deck, dataset):
    deck = open_deck(dataset)
    motion = copies.poses(deck, 0)
    one = deck.add("one", **copies.cut(motion, [0]))
    held = deck.add("held", **copies.cut(motion, [0, 0, 0]))
    assert deck.similar(one, 1).tolist() == [held]


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
def test_every_layout_and_kind_of_deck_agrees(open_deck, dataset, serve, tmp_path):
    deck = open_deck(dataset)
    expected = rankings(deck)
    for other in (deck.variant(layout="compact"), deck.variant(layout="bodies"), deck.copy()):
        assert rankings(other) == expected
    socket = tmp_path / "deck.sock"
    server = serve(*dataset.arguments, "--socket", socket)
    for address in (server.url, socket):
        with pytest.MonkeyPatch.context() as patch, motiondeck.connect(address) as connected:
            cache = tmp_path / f"cache-{type(address).__name__}"
            patch.setenv("XDG_CACHE_HOME", str(cache))
            assert rankings(connected) == expected
            assert features_file(cache / "motiondeck/store").stat().st_size > 0


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
def test_clips_of_another_skeleton_are_left_out(tmp_path):
    for name in ("a", "b"):
        shutil.copyfile(real_data("bvh/cmu_example.bvh"), tmp_path / f"{name}.bvh")
    shutil.copyfile(real_data("bvh/mixamo_Walk-In-Circle.bvh"), tmp_path / "c.bvh")
    with motiondeck.open(tmp_path, device="cpu") as deck:
        assert rankings(deck) == [[1], [0], []]


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
def test_the_nearest_real_clip_is_mostly_of_the_same_action(open_deck):
    deck = open_deck(datasets.g1_asap())
    actions = [re.sub(r"(_level|\d_filter).*", "", name.split("video_")[-1]) for name in deck.names]
    repeated = [clip for clip, action in enumerate(actions) if actions.count(action) > 1]
    hits = [actions[deck.similar(clip, 1)[0]] == actions[clip] for clip in repeated]
    # Chance would give one in twenty.
    assert np.mean(hits) > 2 / 3


def test_features_are_computed_once_for_each_content(open_deck, dataset, store, tmp_path):
    expected = rankings(open_deck(dataset, store=store))
    saved = features_file(store).read_bytes()
    assert features_file(store).stat().st_mode & 0o777 == 0o600

    renamed = open_deck(dataset.repeated(tmp_path / "renamed", 1), store=store)
    assert rankings(renamed) == expected
    assert features_file(store).read_bytes() == saved

    shutil.copyfile(dataset.files[7], dataset.files[0])
    datasets.write_csv(dataset.files[1], datasets.wander(60, len(renamed.dof_names), seed=99))
    assert open_deck(dataset, store=store).similar(0, 1).tolist() == [7]
    grown = features_file(store).read_bytes()
    assert (grown[: len(saved)], len(grown)) == (saved, len(saved) * 13 // 12)


def test_stored_features_spare_reading_the_clips(open_deck, dataset, store, tmp_path):
    path = tmp_path / "clips.deck"
    open_deck(dataset).export(path, format="deck")
    with motiondeck.open(path, store=store, device="cpu") as deck:
        expected = rankings(deck)
        first_position = deck.read(0)["root_pos"][0].tobytes()
    flip_bytes(path, path.read_bytes().index(first_position))
    with motiondeck.open(path, store=store, device="cpu") as deck:
        assert rankings(deck) == expected
    with (
        motiondeck.open(path, store=tmp_path / "empty", device="cpu") as deck,
        pytest.raises(motiondeck.Error, match="checksum"),
    ):
        deck.similar(0)


def test_commands_keep_a_decks_values_in_the_store_alone(open_deck, dataset, store, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    open_deck(dataset).export(folder / "clips.deck")
    run("check", "clips.deck", "--store", store, cwd=folder)
    run("select", "clips.deck", "--unique", "--out", "out.yaml", "--store", store, cwd=folder)
    assert sorted(path.name for path in folder.iterdir()) == ["clips.deck", "out.yaml"]
    sources = sorted(entry["sources"] for entry in listed(store)["entries"])
    assert sources == [["flags"], ["motion features"]]


@pytest.mark.parametrize("damage", ["key", "length", "value", "cut"])
def test_damaged_features_are_computed_again(open_deck, dataset, store, damage):
    expected = rankings(open_deck(dataset, store=store))
    path = features_file(store)
    saved = path.read_bytes()
    size = len(saved) // len(dataset.names)
    if damage == "cut":
        path.write_bytes(saved[: 3 * size + 50])
    else:
        flip_bytes(path, 3 * size + {"key": 0, "length": 8, "value": 50}[damage])
    assert rankings(open_deck(dataset, store=store)) == expected

    def records(data):
        return sorted(data[at : at + size] for at in range(0, len(data), size))

    assert records(path.read_bytes()) == records(saved)


def test_a_store_that_cannot_be_written_costs_only_time(open_deck, dataset, store, caplog):
    expected = rankings(open_deck(dataset))
    deck = open_deck(dataset, store=store)
    shutil.rmtree(store)
    store.write_text("a file in the folder's place")
    assert rankings(deck) == expected
    assert caplog.text.count("the motion features were not kept") == 1


def test_the_store_lists_and_clears_features(open_deck, dataset, store):
    with open_deck(dataset, store=store) as deck:
        deck.similar(0)
    path = features_file(store)
    (entry,) = (it for it in listed(store)["entries"] if it["sources"] == ["motion features"])
    assert (entry["path"], entry["bytes"]) == (str(path), path.stat().st_size)
    foreign = store / f"derived-{'0' * 32}.data"
    foreign.write_text("someone else's")
    listed(store, "--clear")
    assert list(store.glob("derived-*")) == [foreign]
