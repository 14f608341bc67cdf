"""The viewer's WebSocket, with clients that are not a healthy browser."""

import socket
import struct
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.process import PATIENCE_S, eventually

VERSION = struct.pack("<H", 4)
# The second kind of request, for the main lane and with no name: show the first clip.
SHOW_FIRST_CLIP = VERSION + bytes([1, 0, 0])


def viewer(server):
    return connect(server.url.replace("http", "ws") + "/ui/socket", proxy=None)


def pins(server):
    return server.clip(0)["pins"]


def test_promise_5_a_viewer_that_stops_answering_pings_loses_its_hold(serve):
    server = serve()
    address = urlsplit(server.url)
    with (
        viewer(server) as alive,
        socket.create_connection((address.hostname, address.port)) as mute,
    ):
        alive.send(SHOW_FIRST_CLIP)
        mute.sendall(
            f"GET /ui/socket HTTP/1.1\r\nHost: {address.netloc}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        assert mute.recv(12) == b"HTTP/1.1 101"
        # One binary frame, masked with zeros.
        mute.sendall(bytes([0x82, 0x80 | len(SHOW_FIRST_CLIP), 0, 0, 0, 0]) + SHOW_FIRST_CLIP)
        eventually(lambda: pins(server) == 2)
        # The live viewer answers pings only while it keeps reading.
        eventually(lambda: alive.recv(PATIENCE_S) and pins(server) < 2)
        for _ in range(8):
            alive.recv(PATIENCE_S)
        assert pins(server) == 1


@pytest.mark.parametrize(
    ("message", "said"),
    [
        (struct.pack("<H", 99) + SHOW_FIRST_CLIP[2:], b"protocol 99"),
        (VERSION + b"\xff" * 40, b"not a viewer message"),
        ("text", b"protocol"),
        (VERSION + bytes(1 << 20), b""),
    ],
    ids=["another version", "garbage", "text", "oversized"],
)
def test_a_bad_message_ends_that_connection_alone(serve, message, said):
    server = serve()
    with viewer(server) as good, viewer(server) as bad:
        for client in (good, bad):
            client.send(SHOW_FIRST_CLIP)
        eventually(lambda: pins(server) == 2)
        replies = []
        with pytest.raises(ConnectionClosed):
            bad.send(message)
            replies.extend(bad.recv(PATIENCE_S) for _ in range(20))
        assert said in b"".join(replies)
        eventually(lambda: pins(server) == 1)
