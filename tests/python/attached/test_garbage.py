"""Garbage on the Unix socket and the WebSocket, while a sound client goes on reading."""

import random
import socket as sockets
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from websockets.sync.client import connect

from support import raw
from support.process import PATIENCE_S, eventually

ROUNDS = 60


@pytest.fixture
def bystander(attach, demo, check):
    """Checks poses from an old pin and from new ones, for as long as its block runs."""

    @contextmanager
    def bystander():
        deck, done = attach(), threading.Event()
        held = deck.pin([0])

        def read():
            clip, is_last = 0, False
            while not is_last:
                is_last, clip = done.wait(0.02), (clip + 1) % len(deck)
                check(held, demo, [0])
                with deck.pin([clip]) as pin:
                    check(pin, demo, [clip])

        with ThreadPoolExecutor() as pool:
            reading = pool.submit(read)
            try:
                yield
            finally:
                done.set()
            reading.result()
        deck.close()

    return bystander


def framed(body):
    return struct.pack("<I", len(body)) + body


def receive(connection):
    (length,) = struct.unpack("<I", connection.recv(4, sockets.MSG_WAITALL))
    return connection.recv(length, sockets.MSG_WAITALL)


def near_sense(dice):
    """Small numbers are kinds, lengths and ids in bincode, so these get far into a decoder."""
    return bytes(dice.choices([0, 0, 0, 1, 1, 2, 3, 5, 250, 251, 253, 255], k=dice.randrange(12)))


def await_hang_up(connection):
    with suppress(ConnectionResetError):
        while connection.recv(1 << 16):
            pass


def threads_and_descriptors(server):
    process = Path(f"/proc/{server.process.pid}")
    names = []
    for thread in (process / "task").iterdir():
        with suppress(OSError):
            names.append((thread / "comm").read_text())
    per_client = [name for name in names if name.startswith(("motiondeck-cl", "motiondeck-wo"))]
    return len(per_client), len(list((process / "fd").iterdir()))


def test_on_the_socket(share, socket, demo, bystander, monkeypatch):
    server, dice = share(demo), random.Random(1)
    server.stats()
    before = threads_and_descriptors(server)
    monkeypatch.chdir(socket.parent)
    # Each with whether the server can tell at once that it is garbage.
    kinds = [
        (lambda: dice.randbytes(dice.randrange(1, 300)), False),
        (lambda: framed(b"\xff" + dice.randbytes(dice.randrange(300))), True),
        (lambda: framed(bytes([1, 1, dice.randrange(16)]) + near_sense(dice)), False),
        (lambda: framed(dice.randbytes(200))[: dice.randrange(1, 200)], False),
        (lambda: struct.pack("<I", dice.randrange((64 << 20) + 1, 1 << 32)), True),
    ]
    with bystander():
        for turn in range(ROUNDS * len(kinds)):
            (garbage, is_plain), sound_steps = kinds[turn % len(kinds)], min(dice.randrange(6), 2)
            with closing(sockets.socket(sockets.AF_UNIX)) as connection:
                connection.settimeout(PATIENCE_S)
                connection.connect(socket.name)
                greeting = receive(connection)
                for step in [framed(greeting), framed(b"\0")][:sound_steps]:
                    connection.sendall(step)
                connection.sendall(garbage())
                if is_plain:
                    await_hang_up(connection)
    eventually(lambda: threads_and_descriptors(server) <= before)
    assert server.stats()["holders"] == []


def test_on_the_websocket(share, demo, bystander):
    server, dice, frame = share(demo), random.Random(2), raw.websocket_frame
    address = server.url.replace("http", "ws") + "/ui/socket"
    with connect(address, proxy=None, max_queue=None) as good, bystander():
        version = good.recv(PATIENCE_S)[:2]
        show_first_clip = version + bytes([1, 0, 0])
        good.send(show_first_clip)
        kinds = [
            (lambda: dice.randbytes(dice.randrange(1, 300)), False),
            (lambda: frame(version + b"\xff" + dice.randbytes(dice.randrange(300))), True),
            (lambda: frame(version + bytes([dice.randrange(8)]) + near_sense(dice)), False),
            (lambda: frame(dice.randbytes(200))[: dice.randrange(1, 200)], False),
            (lambda: b"\x82\xff" + dice.randrange(16385, 1 << 63).to_bytes(8) + bytes(4), True),
            (lambda: frame(bytes(9000), 0x02) + frame(bytes(9000), 0x00), True),
        ]
        for turn in range(ROUNDS * len(kinds)):
            garbage, is_plain = kinds[turn % len(kinds)]
            with raw.Dialler() as dial:
                connection = dial(server, raw.head("GET /ui/socket", raw.UPGRADE))
                assert connection.recv(12) == b"HTTP/1.1 101"
                connection.sendall(frame(show_first_clip) + garbage())
                if not is_plain or turn >= 2 * len(kinds):
                    connection.shutdown(sockets.SHUT_WR)
                await_hang_up(connection)
        assert good.ping().wait(PATIENCE_S)
        eventually(lambda: [it["owner"] for it in server.stats()["holders"]].count("viewer") == 1)
