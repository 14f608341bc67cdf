"""The libraries' records reach Python's `logging`."""

import logging

import httpx
import pytest

import motiondeck
from support import datasets
from support.children import eventually
from support.datasets import DEMO_ROBOT
from support.stores import deck_file, flip_bytes


@pytest.fixture
def damaged(tmp_path):
    """The arguments of `open` for a store in which a clip has a flipped bit."""
    dataset, store = datasets.generated(tmp_path / "clips", [300]), tmp_path / "store"
    options = {"robot": str(DEMO_ROBOT), "fps": 30, "store": str(store), "device": "cpu"}
    motiondeck.open(dataset.folder, **options).close()
    root = dataset.motions[0].root_pos[200].astype("<f4").tobytes()
    flip_bytes(deck_file(store), deck_file(store).read_bytes().index(root), count=1)
    return {"sources": str(dataset.folder), **options}


def test_a_calls_records_arrive_before_it_returns(damaged, caplog):
    with motiondeck.open(**damaged) as deck:
        deck.pin()
        ((name, level, text),) = caplog.record_tuples
    assert (name, level) == ("motiondeck", logging.WARNING)
    assert "was damaged, and was rebuilt" in text


def test_a_servers_records_arrive_with_no_call(damaged, caplog):
    with motiondeck.open(**damaged) as deck:
        httpx.get(deck.serve(port=0).url + "/v1/clips/0/data").raise_for_status()
        eventually(lambda: "was damaged" in caplog.text)


def test_a_forked_child_logs_to_stderr_by_default_even_as_it_exits(damaged, python):
    script = f"""
        import os, sys, urllib.request
        import motiondeck

        deck = motiondeck.open(**{damaged!r})
        if not os.fork():
            os.dup2(1, 2)
            url = deck.serve(port=0).url + "/v1/clips/0/data"
            urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(url).read()
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert "was damaged, and was rebuilt" in python(script)
