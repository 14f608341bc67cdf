"""Clients and servers that are killed, stopped and restarted."""

import os
import signal
import subprocess

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_matches
from support.attached import cache_bytes
from support.process import eventually
from support.standin import seeing

SAMPLE_FOR_EVER = """
    print(None, flush=True)
    while True:
        pin.sample(np.zeros(256, int), np.ones(256))
"""
# Python's fork runs the handlers that close a child's copy of the socket. The bare call does not.
FORKS = {
    "alone": "",
    "fork": "os.fork() or time.sleep(999)",
    "bare_fork": "ctypes.CDLL(None)._Fork() or time.sleep(999)",
}


@pytest.mark.parametrize("fork", FORKS)
def test_promise_5_a_client_killed_mid_sample_holds_nothing(share, client, demo, fork):
    server, doomed = share(demo), client()
    doomed.run("import ctypes, time; pin = deck.pin(); sampler = deck.sampler(4); sampler.reset()")
    doomed.run(FORKS[fork])
    doomed.run(SAMPLE_FOR_EVER)
    assert server.cache()["held_clips"] == 12
    doomed.kill()
    eventually(lambda: server.cache()["held_bytes"] == 0)
    assert server.stats()["holders"] == []


def test_promise_5_holds_for_a_client_in_another_pid_namespace(share, client, demo):
    wrapper = ["unshare", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a pid namespace")
    server, doomed = share(demo), client(wrapper=wrapper)
    assert doomed.run("pin = deck.pin(); answer = os.getpid()") == 1
    assert server.cache()["held_clips"] == 12
    doomed.kill()
    eventually(lambda: server.cache()["held_bytes"] == 0)


def test_promise_1_a_child_that_ends_leaves_its_parents_pin(share, client, demo):
    server, parent = share(demo), client()
    parent.run("""
        pin = deck.pin([0, 1])
        if not (child := os.fork()):
            deck.pin([2]).sample([2], [0.0])
            del pin
            deck.close()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """)
    eventually(lambda: [holder["clips"] for holder in server.stats()["holders"]] == [2])
    parent.run("deck.pin([3])")
    assert server.cache()["held_clips"] == 2


@pytest.mark.parametrize(
    ("how", "cause"), [(signal.SIGKILL, "killed.*out-of-memory"), (signal.SIGTERM, "was stopped")]
)
def test_promise_1_pins_outlive_their_server(place, share, attach, socket, demo, check, how, cause):
    server, deck = share(demo, place.backend), attach()
    pin = deck.pin([0, 3])
    server.stop(how)
    assert socket.exists() == (how == signal.SIGKILL)
    check(pin, demo, [0, 3])
    for call in (lambda: deck.pin([0]), deck.stats, deck.trim, deck.refresh, lambda: deck.read(0)):
        with pytest.raises(motiondeck.ServerGoneError, match=cause):
            call()

    restarted = share(demo, place.backend)
    check(deck.pin([3, 5]), demo, [3, 5])
    check(pin, demo, [0, 3])
    assert deck.serve().url == restarted.url


def test_a_dead_servers_memory_goes_with_the_last_pin(share, attach, demo, check):
    server, deck = share(demo), attach()
    pin = deck.pin()
    check(pin, demo, range(12))
    server.stop(signal.SIGKILL)
    assert cache_bytes(os.getpid()) > 0
    pin.release()
    eventually(lambda: cache_bytes(os.getpid()) == 0)


def test_promise_4_a_server_with_another_dataset_is_refused_until_refresh(
    share, attach, demo, tmp_path, check
):
    server, deck = share(demo), attach()
    server.stop(signal.SIGKILL)
    other = datasets.generated(tmp_path / "clips", [40, 50])
    share(other)
    for call in (lambda: deck.pin([0]), lambda: deck.read(0)):
        with pytest.raises(motiondeck.ServerGoneError, match=r"different dataset.*refresh\(\)"):
            call()
    deck.refresh()
    check(deck.pin(), other, [0, 1])


def test_a_sampler_and_a_variant_carry_on_after_a_restart(place, share, attach, open_deck, demo):
    server, deck = share(demo, place.backend), attach()
    sampler, twin = deck.sampler(num_envs=5, seed=1), open_deck(demo).sampler(num_envs=5, seed=1)
    variant, times = deck.variant(layout="bodies"), np.linspace(0, 2, 5)

    def reset_and_check(envs):
        np.testing.assert_array_equal(sampler.reset(envs), twin.reset(envs))
        assert_matches(sampler.sample(times), reference.sample(demo.motions, twin.clips, times))

    reset_and_check(None)
    server.stop(signal.SIGKILL)
    with pytest.raises(motiondeck.ServerGoneError, match="killed"):
        sampler.reset([1])
    reset = reference.sample(demo.motions, twin.clips, times)
    assert_matches(sampler.sample(times), reset)

    server = share(demo, place.backend)
    reset_and_check([1])
    assert server.cache()["held_clips"] >= len(set(twin.clips))
    reset_and_check([0, 4])
    found = variant.pin([2]).sample([2], frames=[7], fields=["body_pos"])
    assert_matches(found, reference.sample(demo.motions, np.array([2]), frames=[7]), ["body_pos"])


def test_a_captured_sampler_stays_with_the_old_servers_memory(gpu, standin, share, attach, demo):
    server, deck, stream = share(demo, seeing(standin, gpu)), attach(), gpu.stream()
    sampler, times = deck.sampler(num_envs=2), gpu.array(np.float32([1, 2]), stream)
    sampler.reset([0, 1], clips=[3, 4])
    state = sampler.sample(times, stream=stream)
    with gpu.capture(stream) as graph:
        sampler.sample(times, out=state, stream=stream)
    server.stop(signal.SIGKILL)
    share(demo, seeing(standin, gpu))
    with pytest.raises(motiondeck.ServerGoneError, match="CUDA graph"):
        sampler.reset([0])
    times.write([0.5, 1.5])
    graph.replay()
    gpu.catch_up()
    found = {name: gpu.read(values) for name, values in state.items()}
    assert_matches(found, reference.sample(demo.motions, np.array([3, 4]), [0.5, 1.5]))
