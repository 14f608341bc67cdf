"""An attached deck does what an embedded one does."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_identical, assert_matches
from support.network import Host, by_range
from support.process import PATIENCE_S, eventually, run
from support.standin import seeing


def test_it_has_the_servers_dataset_and_the_right_poses(place, share, attach, demo, check):
    server, deck = share(demo, place.backend), attach()
    assert (deck.device, deck.names) == (place.device, demo.names)
    assert deck.hash == server.get("/v1/dataset")["hash"]
    assert deck.serve().url == server.url
    with deck.pin([1, 5, 7]) as pin:
        check(pin, demo, [1, 5, 7])
        (holder,) = deck.stats()["holders"]
        assert holder["clips"] == 3
        assert str(os.getpid()) in holder["owner"]
        assert deck.stats()["caches"] == server.stats()["caches"]
        with pytest.raises(motiondeck.QueryError, match="not among the 3 pinned"):
            pin.sample([0], [0.0])
    assert server.stats()["holders"] == []
    for edit in (lambda: deck.remove(0), lambda: deck.add("new", 30, *_standing(deck))):
        with pytest.raises(motiondeck.QueryError, match="connected deck"):
            edit()


def _standing(deck):
    return [[0, 0, 1]], [[0, 0, 0, 1]], np.zeros((1, len(deck.dof_names)))


def test_promise_3_a_refusal_names_the_other_process(share, attach, client, large):
    server, deck, other = share(large, budget="2MiB"), attach(), client()
    other.run("pin = deck.pin(range(9))")
    before = server.cache()
    with pytest.raises(motiondeck.BudgetError, match=str(other.pid)):
        deck.pin(range(9, 12))
    assert server.cache() == before
    # With no room for it, the clip comes over the socket.
    expected = large.motions[20].sample(frames=np.arange(large.motions[20].frames))
    assert_matches(deck.read(20), expected)
    assert server.cache()["resident_clips"] == before["resident_clips"]


def test_a_sampler_draws_and_samples_as_an_embedded_one(place, share, attach, open_deck, large):
    server = share(large, place.backend, budget="4MiB")
    attached, embedded = (deck.sampler(num_envs=6, seed=3) for deck in (attach(), open_deck(large)))
    for envs in [range(6), *([step % 6, (step + 2) % 6] for step in range(30))]:
        np.testing.assert_array_equal(attached.reset(list(envs)), embedded.reset(list(envs)))
        times = np.linspace(1, 90, 6)
        found = attached.sample(times)
        assert_matches(found, reference.sample(large.motions, embedded.clips, times))
    assert server.cache()["evictions"] > 0
    attached.close()
    assert server.cache()["held_bytes"] == 0


def test_a_variant_is_imported_by_the_server_into_the_same_cache(share, attach, open_deck, demo):
    server, deck = share(demo), attach()
    extra = [{"name": "tip", "parent": deck.body_names[3], "pos": [0.1, 0, 0]}]
    variant = deck.variant(layout="bodies", extra_bodies=extra)
    embedded = open_deck(demo, layout="bodies", extra_bodies=extra)
    assert variant.hash == embedded.hash != deck.hash
    with variant.slots([4, 4, 2]) as slots, deck.pin([4]), embedded.pin() as expected:
        times = [0.3, 1.1, 0.7]
        assert_identical(slots.sample([0, 1, 2], times), expected.sample([4, 4, 2], times))
        assert server.cache()["held_clips"] == 3
    with pytest.raises(motiondeck.FormatError, match="nowhere"):
        deck.variant(layout="bodies", extra_bodies=[extra[0] | {"parent": "nowhere"}])


def test_a_deck_keeps_its_dataset_until_it_is_refreshed(share, attach, tmp_path, check):
    old = datasets.generated(tmp_path / "clips", [40, 50])
    share(old)
    deck, other = attach(), attach()
    new = datasets.generated(tmp_path / "clips", [60, 50, 70])
    deck.refresh()
    assert (len(deck), len(other)) == (3, 2)
    check(deck.pin(), new, [0, 1, 2])
    check(other.pin(), old, [0, 1])


def test_a_release_waits_for_the_stream_and_a_new_pin_for_the_release(
    gpu, standin, share, attach, large
):
    share(large, seeing(standin, gpu), budget="2MiB")
    deck, stream = attach(), gpu.stream()
    clips, times = np.arange(9), np.full(9, 50.0)
    with deck.pin(clips) as pin:
        state = pin.sample(gpu.array(clips, stream), gpu.array(times, stream), stream=stream)
    # The launch runs only when something waits for it, and this pin takes the same pages.
    deck.pin(range(10, 19))
    found = {name: gpu.read(values) for name, values in state.items()}
    assert_matches(found, reference.sample(large.motions, clips, times))


@pytest.fixture
def gated(serve, socket, demo, tmp_path):
    """A server whose loads wait at `gate` while that is cleared. `waiting` is set when one does."""
    file = tmp_path / "demo.deck"
    assert run("export", *demo.arguments, "--format", "deck", "--out", file).returncode == 0
    gate, waiting, answer = threading.Event(), threading.Event(), by_range(file.read_bytes)

    def behind_the_gate(request):
        if not gate.is_set():
            waiting.set()
        gate.wait(PATIENCE_S)
        return answer(request)

    gate.set()
    with Host(behind_the_gate) as host:
        yield serve(f"{host.url}/demo.deck", "--socket", socket), gate, waiting
        gate.set()


def test_a_slow_load_holds_up_no_other_thread(gated, attach, demo, check):
    (_, gate, waiting), deck = gated, attach()
    held, sampler = deck.pin([0, 1]), deck.sampler(num_envs=1, weights=np.eye(len(deck))[0])
    gate.clear()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(deck.pin, [5])
        assert waiting.wait(PATIENCE_S)
        check(deck.pin([1]), demo, [1])
        sampler.reset([0], clips=[1])
        held.release()
        deck.trim()
        assert not slow.done()
        gate.set()
        check(slow.result(), demo, [5])


def test_a_sampler_samples_while_its_reset_waits_for_the_network(gated, attach):
    (_, gate, waiting), sampler = gated, attach().sampler(num_envs=2, lookahead=0)
    sampler.reset(clips=[0, 1])
    before = sampler.sample([0.5, 0.5])
    gate.clear()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(sampler.reset, [0], clips=[5])
        assert waiting.wait(PATIENCE_S)
        assert_identical(sampler.sample([0.5, 0.5]), before)
        assert not slow.done()
        gate.set()
        assert slow.result()[0].tolist() == [5]


def test_promise_5_a_client_killed_mid_load_holds_nothing(gated, client):
    (server, gate, waiting), doomed = gated, client()
    doomed.run("pin = deck.pin([0, 1])")
    gate.clear()
    doomed.start("deck.pin([5, 6, 7])")
    assert waiting.wait(PATIENCE_S)
    doomed.kill()
    # The gate is still shut, so the load has to be given up in the middle of its read.
    eventually(lambda: server.stats()["holders"] == [])
    gate.set()
    eventually(lambda: server.cache()["held_bytes"] == 0)
    assert server.resident() == {0, 1}, "the load was not given up"


def test_a_pickled_deck_connects_again(share, attach, demo, python):
    share(demo)
    script = """
        import pickle, sys
        with pickle.loads(bytes.fromhex(sys.argv[1])).pin([2]) as pin:
            print(pickle.dumps(pin.sample([2], [1.0])).hex())
    """
    found = pickle.loads(bytes.fromhex(python(script, pickle.dumps(attach()).hex())))
    assert_matches(found, reference.sample(demo.motions, np.array([2]), [1.0]))


def test_data_loader_workers_pin_for_themselves(share, socket, demo, python):
    server = share(demo)
    script = """
        import pickle, sys, torch, motiondeck

        class Heights(torch.utils.data.Dataset):
            def __init__(self, deck):
                self.decks = [deck, pickle.loads(pickle.dumps(deck))]
            def __len__(self):
                return 12
            def __getitem__(self, clip):
                with self.decks[clip // 6].pin([clip]) as pin:
                    return pin.sample([clip], [1.0])["root_pos"][0, 2]

        deck = motiondeck.connect(sys.argv[1])
        pin = deck.pin([0])
        loader = torch.utils.data.DataLoader(
            Heights(deck), batch_size=None, num_workers=2, multiprocessing_context="fork"
        )
        print(*(float(height) for height in loader))
        assert [holder["clips"] for holder in deck.stats()["holders"]] == [1]
    """
    heights = np.array(python(script, socket, env={"PYTHONWARNINGS": "ignore"}).split(), float)
    expected = reference.sample(demo.motions, np.arange(12), np.ones(12))["root_pos"][:, 2]
    np.testing.assert_allclose(heights, expected, atol=1e-4)
    eventually(lambda: server.cache()["held_bytes"] == 0)
