"""Attached clients of a server whose files change."""

from support import datasets
from support.stores import rescan


def test_promise_1_a_client_keeps_its_version_through_a_rescan(
    share, attach, place, tmp_path, check
):
    old = datasets.generated(tmp_path / "clips", [40, 50])
    server, deck = share(old, place.backend), attach()
    pin = deck.pin([0])
    new = datasets.generated(tmp_path / "clips", [60, 70, 80])
    rescan(server)
    server.trim()
    check(attach().pin(), new, [0, 1, 2])
    check(pin, old, [0])
    check(deck.pin(), old, [0, 1])
    deck.refresh()
    check(deck.pin(), new, [0, 1, 2])
    check(pin, old, [0])


def test_a_rescan_reaches_the_imports_made_for_drop_in_classes(share, attach, tmp_path):
    server = share(datasets.generated(tmp_path / "clips", [40]))
    assert len(attach().variant(layout="bodies")) == 1
    datasets.generated(tmp_path / "clips", [40, 50])
    rescan(server)
    assert len(attach().variant(layout="bodies")) == 2
