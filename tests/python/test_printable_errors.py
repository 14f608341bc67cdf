"""A traceback goes to a terminal, so an error shows no control character of a file's name."""

import pytest

import motiondeck
from support import ramps


def test_an_error_that_names_a_clip(tmp_path):
    folder = ramps.write(tmp_path / "clips", [1, 1])
    (folder / f"{ramps.name(0)}.pkl").rename(folder / "a\x1b]0;title\x07\nb.pkl")
    with ramps.open_deck(folder) as deck, pytest.raises(motiondeck.QueryError) as refusal:
        deck.pin([1]).sample(0, 0.5)
    assert "`a ]0;title  b`" in str(refusal.value)
