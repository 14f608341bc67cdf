"""Manifest entries as dicts, and the keywords that they share with `open`."""

import inspect
import shutil

import numpy as np
import pytest

import motiondeck
from motiondeck import _native
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.watch import watch_reads


@pytest.fixture
def clips(tmp_path):
    return shutil.copytree(DEMO_CLIPS, tmp_path / "clips")


@pytest.fixture
def options(tmp_path):
    return {"robot": DEMO_ROBOT, "fps": 30, "device": "cpu", "store": tmp_path / "store"}


def test_entries_and_paths_keep_their_order(clips, options, monkeypatch):
    monkeypatch.chdir(clips)
    part = {"file": "walk.csv", "name": "part", "start_s": 1, "fps": np.float32(60), "up": None}
    with motiondeck.open(part, "run.csv", {"file": clips / "bow.csv"}, **options) as deck:
        assert [deck.names[clip] for clip in deck.source_order] == ["part", "run", "bow"]
        rows = np.loadtxt("walk.csv", delimiter=",")[60:]
        np.testing.assert_allclose(deck.read("part")["root_pos"], rows[:, :3], atol=1e-3)

        monkeypatch.chdir("/")
        shutil.copyfile(clips / "run.csv", clips / "bow.csv")
        deck.refresh()
        np.testing.assert_array_equal(deck.read("bow")["root_pos"], deck.read("run")["root_pos"])


def test_a_list_reads_only_the_files_that_join_it(clips, options):
    def files_read(*names):
        with watch_reads(clips) as read:
            motiondeck.open([{"file": clips / name} for name in names], **options).close()
        return read

    assert files_read("walk.csv", "run.csv") == {"walk.csv", "run.csv"}
    assert files_read("walk.csv", "run.csv") == set()
    assert files_read("walk.csv", "run.csv", "bow.csv") == {"bow.csv"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"wieght": 2}, "did you mean `weight`"),
        ({"weight": -1}, "its weight is -1"),
        ({"fps": float("nan")}, "`fps` is NaN"),
        ({"up": "w"}, 'give "x" or "y" or "z"'),
        ({"name": ["walk"]}, "`name` is"),
    ],
)
def test_a_bad_entry_is_explained(clips, options, keys, words):
    with pytest.raises(motiondeck.Error, match=words):
        motiondeck.open({"file": clips / "walk.csv", **keys}, **options)


def test_a_bad_keyword_is_explained(clips, options):
    with pytest.raises(motiondeck.QueryError, match='`layout` is "tables"; give "joints"'):
        motiondeck.open(clips, layout="tables", **options)
    with pytest.raises(motiondeck.QueryError, match="there is no source"):
        motiondeck.open(**options)


def test_every_key_of_an_entry_is_a_documented_keyword():
    for key in _native.option_keys():
        assert key in inspect.signature(motiondeck.open).parameters
        assert f"{key}: " in motiondeck.open.__doc__
