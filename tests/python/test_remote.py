"""`connect` to a server over HTTP: a local cache of the server's dataset."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_identical, assert_matches
from support.network import FaultyProxy, be_hasty_and_keyless
from support.process import PATIENCE_S, Server, eventually

LOCAL = {"device": "cpu", "budget": "64MiB"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    be_hasty_and_keyless(monkeypatch)


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def folder(demo, tmp_path):
    """The demo's clips, in a folder that the test may change."""
    return datasets.csv_folder(shutil.copytree(demo.folder, tmp_path / "clips"))


def assert_right_poses(deck, dataset, names=None):
    names = names or dataset.names
    times = np.linspace(0.1, 1.9, len(names))
    with deck.pin(names) as pin:
        got = pin.sample(deck.ids(names), times)
    theirs = np.array([dataset.names.index(name) for name in names])
    assert_matches(got, reference.sample(dataset.motions, theirs, times))


def test_poses_are_right_and_the_servers_cache_is_left_alone(server, device, demo):
    with motiondeck.connect(server.url, device=device, budget="8MiB") as deck:
        assert (deck.names, deck.hash) == (demo.names, server.get("/v1/dataset")["hash"])
        assert_right_poses(deck, demo)
        (cache,) = deck.stats()["caches"]
        assert (cache["device"], cache["misses"]) == (device, len(demo.names))
    assert server.cache()["misses"] == server.cache()["resident_bytes"] == 0


def test_misses_come_in_batches_and_hits_ask_for_nothing(serve, demo, tmp_path):
    many = demo.repeated(tmp_path, 25)
    with FaultyProxy(serve(*many.arguments).url) as proxy:
        deck = motiondeck.connect(proxy.url, **LOCAL)
        assert_right_poses(deck, many)
        mebibytes = deck.stats()["caches"][0]["resident_bytes"] / 2**20
        assert 2 <= len(proxy.requests) - 1 <= mebibytes + 1
        proxy.requests.clear()
        deck.pin().release()
        assert proxy.requests == []


def test_a_sampler_and_threads_work_under_a_small_budget(server, demo):
    with motiondeck.connect(server.url, device="cpu", budget="96KiB") as deck:
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda name: assert_right_poses(deck, demo, [name]), demo.names * 3))
        with deck.sampler(num_envs=2, seed=0) as sampler:
            for _ in range(20):
                clips, starts = sampler.reset([0, 1])
                expected = reference.sample(demo.motions, np.asarray(clips), np.asarray(starts))
                assert_matches(sampler.sample(np.asarray(starts)), expected)
        assert deck.stats()["caches"][0]["evictions"] > 0


def test_the_token(serve, demo, monkeypatch):
    url = serve("--token", "secret").url
    with pytest.raises(motiondeck.Error, match="needs a token"):
        motiondeck.connect(url, **LOCAL)
    with pytest.raises(motiondeck.Error, match="token is wrong"):
        motiondeck.connect(url, token="guess", **LOCAL)
    with motiondeck.connect(url, token="secret", **LOCAL) as deck:
        relay = deck.serve(port=0, token="another")
        monkeypatch.setenv("MOTIONDECK_TOKEN", "another")
        assert_right_poses(motiondeck.connect(relay.url, **LOCAL), demo)


def test_pins_outlast_the_server_and_new_ones_work_once_it_is_back(serve, demo):
    first = serve()
    deck = motiondeck.connect(first.url, **LOCAL)
    pin = deck.pin([0])
    first.stop(signal.SIGKILL)
    for needs_it in (lambda: deck.pin([0, 1]), deck.refresh):
        with pytest.raises(motiondeck.ServerGoneError, match=f"{first.url}.*has stopped"):
            needs_it()
    assert_matches(pin.sample([0], [0.5]), demo.motions[0].sample([0.5]))
    assert deck.stats()["caches"][0]["held_clips"] == 1

    serve(port=urlsplit(first.url).port)
    assert_right_poses(deck, demo)


def test_a_deck_keeps_its_dataset_until_refresh_and_its_ids_after(serve, folder):
    first = serve(*folder.arguments)
    deck = motiondeck.connect(first.url, **LOCAL)
    held, changed, removed, *same = folder.names
    pin = deck.pin([held])
    first.stop()
    dofs = len(folder.robot.dof_names)
    for seed, name in enumerate([held, changed, "a_first", "a_second"]):
        datasets.write_csv(folder.folder / f"{name}.csv", datasets.wander(70, dofs, seed))
    (folder.folder / f"{removed}.csv").unlink()
    serve(*folder.arguments, port=urlsplit(first.url).port)

    assert_right_poses(deck, folder, [held, *same])
    for name in (changed, removed):
        with pytest.raises(motiondeck.Error, match=rf"`{name}` has changed.*refresh\(\)"):
            deck.pin([name])
    deck.refresh()
    assert list(deck.ids([held, changed, *same])) == [0, 1, *range(3, len(folder.names))]
    assert_right_poses(deck, datasets.csv_folder(folder.folder))
    assert_matches(pin.sample([0], [0.5]), folder.motions[0].sample([0.5]))


def test_refresh_takes_the_servers_ids(open_deck, demo):
    theirs = open_deck(demo)
    url = theirs.serve(port=0).url
    deck = motiondeck.connect(url, **LOCAL)
    frames = theirs.read(0)
    for name in ("z", "y", "x"):
        theirs.add(name, 30, frames["root_pos"], frames["root_rot"], frames["dof_pos"])
    theirs.remove("y")
    assert deck.hash != theirs.hash
    deck.refresh()
    assert (deck.hash, deck.names) == (theirs.hash, theirs.names)
    assert_identical(deck.read("x"), theirs.read("x"))
    assert motiondeck.open(url, **LOCAL).names == [*demo.names, "x", "z"]
    with pytest.raises(motiondeck.QueryError, match="connected deck cannot remove"):
        deck.remove("x")


def test_a_variant_is_the_servers_own_import(server, open_deck, demo):
    with motiondeck.connect(server.url, **LOCAL) as deck:
        ours, theirs = open_deck(demo, layout="bodies"), deck.variant(layout="bodies")
        assert_identical(theirs.read(3), ours.read(3))
        assert deck.stats()["caches"][0]["misses"] == 1
        stray = [{"name": "tip", "parent": "nowhere", "pos": [0, 0, 1]}]
        with pytest.raises(motiondeck.Error, match="nowhere"):
            deck.variant(layout="bodies", extra_bodies=stray)


def test_news_never_waits_for_the_server_and_is_sent_in_few_requests(server, demo):
    with FaultyProxy(server.url) as proxy, motiondeck.connect(proxy.url, **LOCAL) as deck:
        frames, answer, statuses = deck.read(0), threading.Event(), []

        def held_back(reply):
            answer.wait(PATIENCE_S)
            statuses.append(reply.status)
            return reply

        proxy.requests.clear()
        proxy.faults.extend([held_back] * 2)
        for clip, name in enumerate(demo.names):
            deck.log_rollout(
                name, 0, 0.02, frames["root_pos"], frames["root_rot"], frames["dof_pos"]
            )
            if clip == 0:
                eventually(lambda: proxy.requests)
        answer.set()
        eventually(lambda: len(statuses) == 2)
    assert statuses == [204, 204]
    assert all(name.encode() in proxy.requests[1].body for name in demo.names[1:])


def test_news_reaches_the_right_clip_of_a_server_whose_ids_have_moved(serve, folder):
    """The server in the middle passes on what it took in, which is how the test sees that."""
    with FaultyProxy(serve(*folder.arguments).url) as front:
        deck = motiondeck.connect(front.url, **LOCAL)
        frames = deck.read(5)
        folder.files[0].unlink()
        with (
            FaultyProxy(serve(*folder.arguments).url) as back,
            motiondeck.connect(back.url, **LOCAL) as middle,
        ):
            front.upstream = middle.serve(port=0).url

            def heard_of(clip):
                news = [it.body for it in back.requests if it.path == "/internal/events"]
                return any(folder.names[clip].encode() in body for body in news)

            deck.log_rollout(5, 0, 0.02, frames["root_pos"], frames["root_rot"], frames["dof_pos"])
            eventually(lambda: heard_of(5))
            assert not heard_of(6)
            with deck.sampler(num_envs=1) as sampler:
                sampler.reset([0], clips=[8])
                sampler.report([0], [0.5], [True])
                sampler.reset([0])
                eventually(lambda: heard_of(8))


def test_forked_children_and_their_parent_all_fetch(server, python):
    script = """
        import os, sys, warnings
        import motiondeck

        warnings.simplefilter("ignore")
        options = {"device": "cpu", "budget": "8MiB"}
        decks = [opener(sys.argv[1], **options) for opener in (motiondeck.connect, motiondeck.open)]
        expected = [decks[0].read(clip)["body_pos"] for clip in range(12)]

        def fetch():
            for deck in decks * 2:
                deck.trim()
                for clip, poses in enumerate(expected):
                    assert (deck.read(clip)["body_pos"] == poses).all()

        fetch()
        children = []
        for _ in range(3):
            if (child := os.fork()) == 0:
                fetch()
                sys.exit()
            children.append(child)
        fetch()
        print([os.waitpid(child, 0)[1] for child in children])
        fetch()
    """
    # With no retries, a connection that two processes shared could not go unnoticed.
    env = {"MOTIONDECK_REMOTE_RETRIES": "0", "MOTIONDECK_REMOTE_TIMEOUT": "30"}
    assert python(script, server.url, env=env) == "[0, 0, 0]\n"


def test_connect_is_not_for_a_file(server):
    with pytest.raises(motiondeck.QueryError, match="with `open`"):
        motiondeck.connect(f"{server.url}/clips.deck", **LOCAL)
