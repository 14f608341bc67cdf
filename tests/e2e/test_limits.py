"""Each row of the table of limits in docs/http.md, but those of leases and of the Unix socket."""

import resource
import select
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import raw
from support.accuracy import assert_matches, rows
from support.network import be_hasty_and_keyless
from support.process import Server, arrays, eventually, refused, succeeded
from support.raw import begin_response, head, response_on, sample_request
from support.settings import KIB, MIB

# In place of 30 seconds.
PATIENCE = 3
# For the tests of other limits, whose clients must keep what they have taken.
ENDLESS = ["--client-timeout", 60_000]
# Of one row of the demo robot's default fields.
ROW_BYTES = 2250


@pytest.fixture
def dial():
    with raw.Dialler() as dial:
        yield dial


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


def assert_serves(server, demo):
    assert_matches(server.sample([1], [0.7]), demo.motions[1].sample([0.7]))


def test_headers_are_limited(server, dial):
    padded = [head("GET /v1/health", {"Padding": "x" * size * KIB}) for size in (60, 70)]
    assert [response_on(dial(server, it)).status_code for it in padded] == [200, 431]


def test_a_body_too_large_is_refused_before_it_is_sent(server, dial):
    client = dial(server, head("POST /v1/sample", {"Content-Length": 64 * MIB + 1}))
    assert "64.0 MiB" in refused(response_on(client), 413, "too_large")


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_client_that_sends_too_much_before_it_reads_still_hears_why(server, dial, in_chunks):
    framing = {"Transfer-Encoding": "chunked"} if in_chunks else {"Content-Length": 80 * MIB}
    client = dial(server, head("POST /v1/leases", framing))
    for _ in range(80):
        client.sendall(b"100000\r\n%b\r\n" % bytes(MIB) if in_chunks else bytes(MIB))
    assert "64.0 MiB" in refused(response_on(client), 413, "too_large")


def test_json_has_a_lower_limit(server):
    body = b'{"clips": [0], "times": [0]}'.ljust(8 * MIB)
    succeeded(server.http.post("/v1/sample", content=body))
    response = server.http.post("/v1/sample", content=body + b" ")
    assert "safetensors" in refused(response, 413, "too_large")


def test_rows_are_limited_however_narrow(server, dial):
    narrow = [sample_request((4 << 20) + more, query="?fields=") for more in (0, 1)]
    assert arrays(response_on(dial(server, narrow[0]))) == {}
    assert "at most 4194304" in refused(response_on(dial(server, narrow[1])), 413, "too_large")


def test_serve_takes_all_the_descriptors_that_it_may(serve):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1] - 1, limits[1]))
    try:
        server = serve()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] == limits[1]


def test_connections_leave_descriptors_for_the_work(serve, dial, demo):
    server = serve(*ENDLESS)
    raw.limit_descriptors(server, 128)
    viewer = dial(server, head("GET /ui/socket", raw.UPGRADE))
    assert begin_response(viewer).status == 101
    admitted = [dial(server) for _ in range(31)]
    # Many more than it has descriptors for.
    for late in [dial(server, head("GET /v1/health")) for _ in range(150)]:
        with late:
            message = refused(response_on(late), 429, "busy")
        assert "32 connections" in message and "ulimit -n" in message

    admitted[0].sendall(sample_request(1))
    assert_matches(rows(arrays(response_on(admitted[0])), 0), demo.motions[0].sample([0.5]))
    viewer.close()
    eventually(lambda: server.http.get("/v1/health").is_success)
    assert "cannot accept" not in server.stderr


def test_viewers_are_limited(serve, dial, demo):
    server, upgrade = serve(), head("GET /ui/socket", raw.UPGRADE)
    viewers = [dial(server, upgrade) for _ in range(256)]
    assert {begin_response(viewer).status for viewer in viewers} == {101}
    assert "256 viewers" in refused(response_on(dial(server, upgrade)), 429, "busy")
    assert_serves(server, demo)
    viewers[0].close()
    eventually(lambda: begin_response(dial(server, upgrade)).status == 101)


def test_clients_that_stall_or_trickle_are_cut_off_and_steady_ones_are_not(serve, dial, demo):
    """They run side by side, so that the test waits for the time limit only once."""
    server = serve("--client-timeout", PATIENCE)
    posting = head("POST /v1/sample", {"Content-Length": MIB})
    pauses, pause_s = 60, 1.5 * PATIENCE / 60

    def trickle(start):
        client = dial(server, start)
        while not select.select([client], [], [], 0.2)[0]:
            client.sendall(b"x")
        return refused(response_on(client), 408, "too_slow")

    def say_nothing():
        assert dial(server).recv(1) == b""

    def trickle_headers():
        assert "headers" in trickle(b"GET /v1/health HTTP/1.1\r\nPadding: ")

    def trickle_a_body():
        assert "body" in trickle(posting)

    def stall_in_a_body():
        response = response_on(dial(server, posting + bytes(500_000)))
        assert "after 500000 bytes" in refused(response, 408, "too_slow")

    def read_nothing():
        client = dial(server, sample_request(16 * MIB // ROW_BYTES))
        eventually(lambda: raw.is_reset(client))

    def send_steadily():
        body = b'{"clips": [0], "times": [0]}'.ljust(pauses * 8 * KIB)
        client = dial(server, head("POST /v1/sample", {"Content-Length": len(body)}))
        for at in range(0, len(body), 8 * KIB):
            time.sleep(pause_s)
            client.sendall(body[at : at + 8 * KIB])
        succeeded(response_on(client))

    def read_steadily():
        response = begin_response(dial(server, sample_request(80 * MIB // ROW_BYTES)))
        for _ in range(pauses):
            time.sleep(pause_s)
            response.read(MIB)
        assert len(response.read()) > 8 * MIB

    clients = [say_nothing, trickle_headers, trickle_a_body, stall_in_a_body, read_nothing]
    clients += [send_steadily, read_steadily]
    with ThreadPoolExecutor(len(clients)) as pool:
        for client in [pool.submit(client) for client in clients]:
            client.result()
    assert_serves(server, demo)


def test_unfinished_bodies_take_bounded_memory(serve, dial, demo):
    server = serve(*ENDLESS)
    claim, probe = head("POST /v1/sample", {"Content-Length": 64 * MIB}), sample_request(MIB // 4)
    for _ in range(8):
        dial(server, claim)
    refused(response_on(dial(server, probe)), 413, "too_large")

    hogs = [dial(server, claim + bytes(64 * MIB - 1)) for _ in range(4)]
    eventually(lambda: raw.memory(server) > 256 * MIB and unread_bytes(server) == 0)
    assert "256.0 MiB for the bodies" in refused(response_on(dial(server, probe)), 429, "busy")
    assert_serves(server, demo)
    hogs[0].close()
    eventually(lambda: response_on(dial(server, probe)).status_code == 413)


def unread_bytes(server):
    """What the kernel still holds of all that was sent to a server."""
    port, unread = f":{int(server.url.rsplit(':', 1)[1]):04X}", 0
    for row in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, _, queues, *_ = row.split()
        unsent, unreceived = (int(queue, 16) for queue in queues.split(":"))
        unread += unsent * remote.endswith(port) + unreceived * local.endswith(port)
    return unread


def test_promise_6_unread_samples_take_bounded_memory_and_give_it_back(serve, dial, demo):
    server = serve()
    before, large = raw.memory(server), sample_request(200 * MIB // ROW_BYTES)
    hogs = [dial(server, large) for _ in range(2)]
    assert [hog.recv(12) for hog in hogs] == [b"HTTP/1.1 200"] * 2
    assert "512.0 MiB for samples" in refused(response_on(dial(server, large)), 429, "busy")
    assert_serves(server, demo)

    waiting = dial(server, large)
    hogs[0].close()
    assert begin_response(waiting).status == 200
    assert raw.memory(server, "VmHWM") - before < 512 * MIB
    dial.close()
    eventually(lambda: raw.memory(server) - before < 32 * MIB)


def test_unread_reports_take_bounded_memory(serve, dial, demo, tmp_path):
    # JSON doubles each backslash, which makes a page of 8 MB: more than the kernel would take.
    names = (str(at).ljust(4000, "\\") for at in range(1000))
    entries = (f"- {{file: {demo.files[0]}, name: '{name}'}}\n" for name in names)
    (tmp_path / "long.yaml").write_text("version: 1\nmotions:\n" + "".join(entries))
    server = serve(tmp_path / "long.yaml", *demo.options, *ENDLESS)
    unread = [begin_response(dial(server, head("GET /v1/clips?limit=1000"))) for _ in range(9)]
    assert [response.status for response in unread] == [200] * 8 + [429]
    assert "64.0 MiB for unread reports" in refused(raw.finish(unread[8]), 429, "busy")
    succeeded(server.http.get("/v1/stats"))
    unread[0].read()
    eventually(lambda: server.http.get("/v1/clips?limit=1000").is_success)


def test_a_reused_buffer_keeps_nothing_of_the_answer_before(demo_server, demo):
    random = np.random.default_rng(0)
    for count in (300, 299, 290, 301):
        clip, times = random.integers(len(demo.motions)), random.uniform(0, 2, count)
        assert_matches(demo_server.sample([clip] * count, times), demo.motions[clip].sample(times))


def test_502_names_the_source_that_has_gone(serve, demo, monkeypatch):
    be_hasty_and_keyless(monkeypatch)
    upstream = serve()
    relay = serve(upstream.url)
    second_relay = serve(relay.url)
    assert_serves(relay, demo)
    upstream.stop()
    for response in [
        relay.http.post("/v1/sample", json={"clips": [0], "times": [0]}),
        relay.http.post("/v1/leases", json={"clips": [0]}),
        relay.http.get("/v1/clips/0/data"),
        relay.http.post("/v1/rescan"),
        second_relay.http.get("/v1/clips/0/frames"),
    ]:
        message = refused(response, 502, "upstream_gone")
        assert upstream.url in message and "nothing listens" in message
    assert_serves(relay, demo)
