"""`Deck.export`. The formats themselves are tested through the command line."""

import shutil

import joblib
import numpy as np
import pytest

import motiondeck
from motiondeck import SourceWarning
from support import datasets
from support.exports import files_below

pytestmark = pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")

LOCAL = {"device": "cpu", "budget": "64MiB"}


@pytest.fixture
def deck(open_deck, demo):
    return open_deck(demo)


def assert_same_clips(deck, other, names):
    assert [other.names[id] for id in other.source_order] == names
    for name in names:
        saved = other.read(name)
        # An attached deck reads with other code, which rounds differently.
        for field, values in deck.read(name).items():
            np.testing.assert_allclose(saved[field], values, atol=1e-5, err_msg=field)


def test_a_deck_file_has_added_clips_and_lacks_removed_ones(deck, demo, tmp_path):
    rows = datasets.wander(20, len(deck.dof_names), 0)
    deck.add("new", 50, rows[:, :3], rows[:, 3:7], rows[:, 7:], {"phase": rows[:, 0]})
    deck.remove("bow")
    assert deck.export(tmp_path / "all.deck") == [tmp_path / "all.deck"]
    saved = motiondeck.open(tmp_path / "all.deck", **LOCAL)
    assert_same_clips(deck, saved, [*demo.names[1:], "new"])
    np.testing.assert_allclose(saved.read("new", fields="phase")["phase"], rows[:, 0], atol=2e-4)


def test_chosen_clips_in_another_format(deck, demo, tmp_path):
    paths = deck.export(tmp_path / "out", "csv", ["wave", 0, "wave"])
    assert paths == [tmp_path / "out/wave.csv", tmp_path / "out/bow.csv"]
    for path in paths:
        rows, source = (np.loadtxt(it, delimiter=",") for it in (path, demo.folder / path.name))
        np.testing.assert_allclose(rows, source, atol=2e-4)


def test_the_formats_options(deck, tmp_path):
    names = deck.dof_names[::-1]
    deck.export(tmp_path / "a.npz", "beyondmimic", "walk", joint_order="mjcf", joint_names=names)
    assert np.load(tmp_path / "a.npz")["joint_names"].tolist() == names
    deck.export(tmp_path / "sonic", "sonic", "walk")
    rows = np.loadtxt(tmp_path / "sonic/walk/joint_pos.csv", delimiter=",", skiprows=1)
    assert len(rows) == pytest.approx(deck.durations[deck.ids("walk")[0]] * 50 + 1, abs=1)
    deck.export(tmp_path / "a.pkl", "phc", ["run", "jump"], extra_bodies=2)
    clips = joblib.load(tmp_path / "a.pkl")
    assert list(clips) == ["run", "jump"]
    assert clips["run"]["pose_aa"].shape[1] == len(deck.body_names) + 2


def test_what_a_format_cannot_hold_is_a_warning(deck, tmp_path):
    rows = datasets.wander(20, len(deck.dof_names), 0)
    deck.add("new", 50, rows[:, :3], rows[:, 3:7], rows[:, 7:], {"phase": rows[:, 0]})
    with pytest.warns(SourceWarning, match='channel `phase`; format="deck" keeps everything'):
        deck.export(tmp_path / "new.csv", clips="new")


@pytest.mark.parametrize(
    ("path", "options", "why"),
    [
        ("out.npz", {}, "does not tell the format"),
        ("out", {"format": "fbx"}, "`format` is"),
        ("out.csv", {}, "holds one clip"),
        ("out.deck", {"clips": []}, "no clip to export"),
        ("out.deck", {"clips": ["walk", "waltz"]}, "waltz"),
        ("out.deck", {"torch": True}, "torch=True is for"),
        ("out", {"format": "phc", "extra_bodies": 10**9}, "too many"),
        ("old.deck", {}, "pass force=True"),
    ],
)
def test_a_refusal_writes_nothing(deck, path, options, why, tmp_path):
    (tmp_path / "old.deck").write_text("old")
    with pytest.raises(motiondeck.Error, match=why):
        deck.export(tmp_path / path, **options)
    assert files_below(tmp_path) == ["old.deck"]
    assert (tmp_path / "old.deck").read_text() == "old"


def test_promise_7_no_export_replaces_a_source(open_deck, demo, tmp_path):
    folder = shutil.copytree(demo.folder, tmp_path / "clips")
    deck = open_deck(datasets.csv_folder(folder))
    for each in (deck, deck.copy(), deck.variant(layout="bodies")):
        with pytest.raises(motiondeck.Error, match=r"is a source.*choose another path="):
            each.export(folder / "walk.csv", clips="run", force=True)
    assert (folder / "walk.csv").read_bytes() == (demo.folder / "walk.csv").read_bytes()
    deck.export(tmp_path / "one.deck", clips="run")
    deck.export(tmp_path / "one.deck", clips="walk", force=True)
    with pytest.raises(motiondeck.Error, match="is a source"):
        motiondeck.open(tmp_path / "one.deck", **LOCAL).export(tmp_path / "one.deck", force=True)


def test_a_deck_can_be_saved_after_its_sources_are_gone(open_deck, demo, tmp_path):
    deck = open_deck(datasets.csv_folder(shutil.copytree(demo.folder, tmp_path / "clips")))
    shutil.rmtree(tmp_path / "clips")
    deck.export(tmp_path / "all.deck")
    assert_same_clips(deck, motiondeck.open(tmp_path / "all.deck", **LOCAL), demo.names)


@pytest.mark.parametrize("way", ["socket", "http", "url as a source"])
def test_a_servers_clips(way, serve, tmp_path):
    server = serve("--socket", tmp_path / "socket")
    if way == "socket":
        deck = motiondeck.connect(tmp_path / "socket")
    else:
        deck = (motiondeck.connect if way == "http" else motiondeck.open)(server.url, **LOCAL)
    with deck:
        deck.export(tmp_path / "two.deck", clips=["walk", "run"])
        assert_same_clips(deck, motiondeck.open(tmp_path / "two.deck", **LOCAL), ["walk", "run"])
