"""What a signal does to a server's requests, viewers and socket."""

import signal
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect

from support import raw
from support.accuracy import assert_matches, rows
from support.process import PATIENCE_S, arrays, eventually
from support.settings import BINARY

# So that no test here meets the time limit, unless it means to.
ENDLESS = ["--client-timeout", 60_000]


@pytest.fixture
def dial():
    with raw.Dialler() as dial:
        yield dial


def half_asked(server, dial):
    """A connection whose request the server has begun on, and the bytes that complete it."""
    head, body = raw.sample_request(3).split(b"\r\n\r\n", 1)
    client = dial(server, head + b"\r\nExpect: 100-continue\r\n\r\n")
    assert client.recv(25, socket.MSG_WAITALL) == b"HTTP/1.1 100 Continue\r\n\r\n"
    return client, body


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(server.url).port)) == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_requests_in_progress_finish_and_nothing_new_begins(serve, dial, demo, tmp_path, how):
    server = serve(*ENDLESS, "--socket", tmp_path / "deck.sock")
    idle, (asking, rest) = dial(server), half_asked(server, dial)
    reading = raw.begin_response(dial(server, raw.sample_request(10_000)))
    with connect(server.url.replace("http", "ws") + "/ui/socket", proxy=None) as viewer:
        server.process.send_signal(how)
        with pytest.raises(ConnectionClosedOK, match=r"1001 .* the server is stopping"):
            while True:
                viewer.recv(PATIENCE_S)
    assert idle.recv(1) == b""
    assert not is_listening(server) and not (tmp_path / "deck.sock").exists()

    asking.sendall(rest)
    for response in (raw.response_on(asking), raw.finish(reading)):
        last = rows(arrays(response), (slice(None), -1))
        assert_matches(last, demo.motions[0].sample([0.5]))
    assert server.await_exit() == 0
    assert "cut off" not in server.stderr


def test_a_request_that_never_ends_does_not_keep_the_server(serve, dial):
    server = serve("--client-timeout", 12)
    half_asked(server, dial)
    assert server.stop() == 0
    assert "cut off the requests" in server.stderr


def test_a_second_signal_ends_it_at_once(serve, dial):
    server = serve(*ENDLESS)
    half_asked(server, dial)
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: "signal again" in server.stderr)
    assert server.stop(signal.SIGINT) == 128 + signal.SIGINT


def test_a_signal_during_the_import_ends_it_and_removes_the_socket(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source, path = f"http://127.0.0.1:{silent.getsockname()[1]}/a.deck", tmp_path / "deck.sock"
        options = ["--port", "0", "--device", "cpu", "--socket", path, "--store", tmp_path]
        with subprocess.Popen([BINARY, "serve", source, *options]) as server:
            try:
                silent.settimeout(PATIENCE_S)
                with silent.accept()[0]:
                    assert path.exists()
                    server.terminate()
                    assert server.wait(PATIENCE_S) == 128 + signal.SIGTERM
            finally:
                server.kill()
    assert not path.exists()
