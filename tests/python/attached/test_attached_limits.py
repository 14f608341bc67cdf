"""The limits on attached processes, their part in a shutdown, and the variants that they leave."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import motiondeck
from support import raw
from support.accuracy import assert_matches, rows
from support.network import FaultyProxy
from support.process import PATIENCE_S, arrays, eventually


def test_one_process_too_many_hears_why_and_the_rest_go_on(share, attach, demo, check):
    raw.limit_descriptors(share(demo), 80)
    decks = [attach() for _ in range(10)]
    for _ in range(20):
        with pytest.raises(motiondeck.ServerGoneError, match=r"10 attached .* `ulimit -n`"):
            attach()
    check(decks[0].pin([3]), demo, [3])
    decks[1].close()

    def attaches():
        with suppress(motiondeck.ServerGoneError):
            return attach()

    check(eventually(attaches).pin([4]), demo, [4])


def test_an_attached_pin_outlasts_every_time_limit(serve, socket, attach, demo, check):
    server = serve("--socket", socket, "--client-timeout", 1)
    pin = attach().pin([2])
    with raw.Dialler() as dial:
        assert dial(server).recv(1) == b""
    time.sleep(0.5)
    assert server.trim()["caches"][0]["held_clips"] == 1
    check(pin, demo, [2])


def test_promise_1_a_pin_in_progress_at_a_shutdown_is_granted_and_stays_right(
    serve, socket, attach, demo, check
):
    loading, go_on = threading.Event(), threading.Event()

    def hold_back(reply):
        loading.set()
        go_on.wait(PATIENCE_S)
        return reply

    with FaultyProxy(serve().url) as proxy, ThreadPoolExecutor() as pool:
        server = serve(proxy.url, "--socket", socket, "--client-timeout", 60_000)
        deck = attach()
        earlier = deck.pin([0])
        proxy.faults.append(hold_back)
        pinning = pool.submit(deck.pin, [1])
        assert loading.wait(PATIENCE_S)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "stopping" in server.stderr)
        # Long enough for a server that did not wait to end. The test passes however long it takes.
        time.sleep(0.3)
        go_on.set()
        assert server.await_exit() == 0
    check(earlier, demo, [0])
    check(pinning.result(), demo, [1])


def test_close_lets_a_request_in_progress_finish(open_deck, demo):
    server = open_deck(demo).serve(port=0)
    with raw.Dialler() as dial, ThreadPoolExecutor() as pool:
        idle = dial(server)
        reading = raw.begin_response(dial(server, raw.sample_request(10_000)))
        closing = pool.submit(server.close)
        assert idle.recv(1) == b""
        response = raw.finish(reading)
        closing.result()
    assert_matches(rows(arrays(response), (slice(None), -1)), demo.motions[0].sample([0.5]))


def open_stores(server):
    links = set()
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(OSError):
            links.add(os.readlink(descriptor))
    return {link for link in links if ".deck" in link}


def test_promise_6_a_variant_goes_with_its_last_attached_user(share, attach, client, demo, check):
    server = share(demo)
    own = open_stores(server)
    variant, other = attach().variant(layout="bodies"), client()
    other.run("variant = deck.variant(layout='bodies')")
    assert len(open_stores(server) - own) == 1
    variant.close()
    del variant
    assert other.run("answer = len(variant.pin([1]).sample([1], [0.5]))") == 10
    other.kill()
    eventually(lambda: open_stores(server) == own)


def test_promise_6_a_variant_that_remote_decks_stop_using_goes_and_can_come_back(serve):
    server = serve("--client-timeout", 1)
    own = open_stores(server)
    with motiondeck.connect(server.url, device="cpu") as deck:
        variant = deck.variant(layout="bodies")
        assert len(open_stores(server) - own) == 1
        eventually(lambda: open_stores(server) == own)
        assert len(variant.pin([1]).sample([1], [0.5])) == 10
