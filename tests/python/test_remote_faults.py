"""Whatever the network does to a server's or a bucket's replies, a pin is right or an error."""

from dataclasses import dataclass

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_matches
from support.network import ATTEMPTS, FAULTS, FaultyProxy, Host, be_hasty_and_keyless, by_range
from support.process import Server, run

LOCAL = {"device": "cpu", "budget": "64MiB"}
# What is raised if a fault never clears.
ERRORS = {
    "dropped": (motiondeck.ServerGoneError, "connection broke"),
    "cut": (motiondeck.ServerGoneError, "connection broke"),
    "short": (motiondeck.Error, "short"),
    "503": (motiondeck.ServerGoneError, "503"),
    "stalled": (motiondeck.ServerGoneError, "silent"),
    "corrupted": (motiondeck.Error, "clip `clip0003`.*checksum"),
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    be_hasty_and_keyless(monkeypatch)


@dataclass
class Export:
    dataset: datasets.Dataset
    content: bytes

    def check(self, deck, clips=(0, 1, 2, 3)):
        clips, times = np.array(clips), np.linspace(0.1, 1.9, len(clips))
        with deck.pin(clips) as pin:
            expected = reference.sample(self.dataset.motions, clips, times)
            assert_matches(pin.sample(clips, times), expected)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Makes a `.deck` with a clip of 90 frames for each seed, so all have the same shape."""

    def export(*seeds, frames=90):
        folder = tmp_path_factory.mktemp("clips")
        dofs = len(datasets.demo().robot.dof_names)
        for clip, seed in enumerate(seeds):
            datasets.write_csv(folder / f"clip{clip:04}.csv", datasets.wander(frames, dofs, seed))
        dataset, out = datasets.csv_folder(folder), tmp_path_factory.mktemp("deck") / "clips.deck"
        assert run("export", *dataset.arguments, "--format", "deck", "--out", out).returncode == 0
        return Export(dataset, out.read_bytes())

    return export


@pytest.fixture(scope="module")
def original(export):
    return export(0, 1, 2, 3)


@pytest.fixture(scope="module")
def server(original):
    with Server(*original.dataset.arguments) as server:
        yield server


@pytest.fixture(params=["server", "bucket"])
def faulty(request, original, monkeypatch):
    """A proxy, and a function that opens a deck through it."""
    if request.param == "server":
        with FaultyProxy(request.getfixturevalue("server").url) as proxy:
            yield proxy, lambda: motiondeck.connect(proxy.url, **LOCAL)
        return
    seaweed = request.getfixturevalue("seaweed")
    url = seaweed.put("faults.deck", original.content)
    with FaultyProxy(seaweed.url) as proxy:
        for name, value in seaweed.environment(proxy.url).items():
            monkeypatch.setenv(name, value)
        yield proxy, lambda: motiondeck.open(url, **LOCAL)


@pytest.mark.parametrize("name", FAULTS)
def test_promise_4_a_fault_is_retried_and_then_reported(faulty, original, name, monkeypatch):
    (proxy, open_deck), fault = faulty, FAULTS[name]
    if name == "stalled":
        monkeypatch.setenv("MOTIONDECK_REMOTE_TIMEOUT", "0.4")
    deck = open_deck()

    proxy.faults.append(fault)
    original.check(deck)
    assert not proxy.faults

    held = deck.pin([0])
    deck.trim()
    proxy.faults.extend([fault] * (ATTEMPTS + 1))
    error, words = ERRORS[name]
    with pytest.raises(motiondeck.Error, match=words) as raised:
        deck.pin()
    assert type(raised.value) is error
    assert len(proxy.faults) == 1, "the retries are bounded"
    assert_matches(held.sample([0], [0.5]), original.dataset.motions[0].sample([0.5]))
    assert deck.stats()["caches"][0]["held_clips"] == 1

    proxy.faults.clear()
    original.check(deck)


@pytest.mark.parametrize("name", sorted(FAULTS.keys() - {"stalled"}))
def test_a_fault_in_the_index_is_retried(faulty, original, name):
    proxy, open_deck = faulty
    open_deck()
    # The index is the last thing that opening reads.
    proxy.faults.extend([lambda reply: reply] * (len(proxy.requests) - 1) + [FAULTS[name]])
    original.check(open_deck())
    assert not proxy.faults


@pytest.fixture(params=["bucket", "web"])
def replaceable(request, original, monkeypatch):
    """The URL of a `.deck`, and a function that replaces it. The web server has no ETags."""
    if request.param == "web":
        versions = [original.content]
        with Host(by_range(lambda: versions[-1])) as host:
            yield f"{host.url}/clips.deck", versions.append
        return
    seaweed = request.getfixturevalue("seaweed")
    for name, value in seaweed.environment().items():
        monkeypatch.setenv(name, value)
    yield seaweed.put("live.deck", original.content), lambda new: seaweed.put("live.deck", new)


def test_promise_4_an_object_is_replaced_mid_run(replaceable, original, export):
    url, replace = replaceable
    deck = motiondeck.open(url, **LOCAL)
    held = deck.pin([0])

    # Every clip is where it was, so only its content can give it away.
    alike = export(10, 1, 12, 13)
    replace(alike.content)
    original.check(deck, [0, 1])
    with pytest.raises(motiondeck.Error, match=r"`clip0002`.*(replaced|checksum is wrong)"):
        deck.pin([1, 2])

    smaller = export(20, frames=2)
    replace(smaller.content)
    with pytest.raises(motiondeck.Error, match=r"replaced.*refresh\(\)"):
        deck.pin([3])

    replace(alike.content)
    deck.refresh()
    alike.check(deck)
    assert_matches(held.sample([0], [0.5]), original.dataset.motions[0].sample([0.5]))


def test_a_clip_that_is_damaged_at_rest_spoils_no_other(replaceable, original, server):
    url, replace = replaceable
    clip = server.http.get("/v1/clips/2/data").content
    replace(original.content.replace(clip, clip[:-1] + bytes([clip[-1] ^ 1])))
    deck = motiondeck.open(url, **LOCAL)
    with pytest.raises(motiondeck.Error, match=r"`clip0002`.*checksum is wrong; upload"):
        deck.pin()
    original.check(deck, [0, 1, 3])


def test_near_clips_share_a_request_and_far_ones_do_not(export):
    # Each takes over 64 KiB.
    long = export(0, 1, 2, 3, frames=1000)
    with Host(by_range(lambda: long.content)) as host:
        deck = motiondeck.open(f"{host.url}/clips.deck", **LOCAL)
        for clips, requests in [([3, 1, 2], 1), ([0, 2], 2)]:
            deck.trim()
            host.requests.clear()
            long.check(deck, clips)
            assert len(host.requests) == requests
