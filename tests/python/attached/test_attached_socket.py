"""The socket's file, its greeting, and what it does with bad input."""

import os
import socket as sockets
import stat
import struct
import threading
from contextlib import closing

import pytest

import motiondeck
from support.process import PATIENCE_S, run

NOBODY = 65534


def framed(body):
    return struct.pack("<I", len(body)) + body


def greeting(text):
    return framed(bytes([len(text)]) + text)


def receive(connection):
    (length,) = struct.unpack("<I", connection.recv(4, sockets.MSG_WAITALL))
    return connection.recv(length, sockets.MSG_WAITALL)


def dial(path):
    connection = sockets.socket(sockets.AF_UNIX)
    connection.settimeout(PATIENCE_S)
    connection.connect(path.name)
    return connection


def is_hung_up(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.fixture(autouse=True)
def beside_the_socket(tmp_path, monkeypatch):
    """Python cannot name a socket by a long path."""
    monkeypatch.chdir(tmp_path)


def test_it_is_for_its_owner_whatever_the_umask(share, socket, demo):
    umask = os.umask(0)
    try:
        share(demo)
    finally:
        os.umask(umask)
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as a second user")
def test_both_ends_refuse_another_user(share, socket, demo, python, tmp_path):
    server = share(demo)
    tmp_path.chmod(0o777)
    socket.chmod(0o666)
    script = f"""
        import os, socket, motiondeck
        os.seteuid({NOBODY})
        theirs = socket.socket(socket.AF_UNIX)
        theirs.connect("deck.sock")
        assert theirs.recv(1) == b""
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("theirs.sock")
        listener.listen()
        os.seteuid(0)
        try:
            motiondeck.connect("theirs.sock")
        except motiondeck.ServerGoneError as error:
            print(error)
    """
    assert f"belongs to user {NOBODY}" in python(script)
    server.stop()


def test_a_live_socket_and_other_files_are_left_alone(share, attach, socket, demo, tmp_path):
    share(demo)
    (notes := tmp_path / "notes").write_text("keep")
    (link := tmp_path / "link").symlink_to("nowhere")
    causes = {socket: "another server", notes: "not a socket", link: "not a socket"}
    for path, cause in (causes | {tmp_path / "no/deck.sock": "folder"}).items():
        done = run("serve", "--port", 0, "--device", "cpu", "--socket", path)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (len(attach()), notes.read_text(), link.is_symlink()) == (12, "keep", True)


def test_a_server_leaves_a_socket_that_is_no_longer_its_own(share, attach, socket, demo):
    old = share(demo)
    socket.unlink()
    share(demo)
    old.stop()
    assert len(attach()) == 12


def test_a_path_may_be_longer_than_a_sockets_address(serve, tmp_path):
    (folder := tmp_path / ("deep" * 40)).mkdir()
    serve("--socket", folder / "deck.sock")
    with motiondeck.connect(folder / "deck.sock") as deck:
        assert len(deck) == 12


def test_connecting_to_nothing_says_how_to_start_a_server(attach, socket):
    with pytest.raises(motiondeck.ServerGoneError, match=r"no server.*--socket"):
        attach()
    socket.write_text("")
    with pytest.raises(motiondeck.ServerGoneError, match="not a socket"):
        attach()


@pytest.mark.parametrize(
    ("said", "complaint"),
    [
        (greeting(b"motiondeck 9.9.9"), rf"9\.9\.9.*{motiondeck.__version__}"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "not motiondeck"),
    ],
)
def test_a_client_refuses_another_version_by_name(attach, socket, said, complaint):
    with closing(sockets.socket(sockets.AF_UNIX)) as listener:
        listener.bind(socket.name)
        listener.listen()

        def answer():
            with closing(listener.accept()[0]) as connection:
                receive(connection)
                connection.sendall(said)

        threading.Thread(target=answer).start()
        with pytest.raises(motiondeck.ServerGoneError, match=complaint):
            attach()


def test_bad_input_ends_only_its_own_connection(share, attach, socket, demo, check):
    server = share(demo)
    pin = attach().pin([1])
    with closing(dial(socket)) as connection:
        ours = framed(receive(connection))
        connection.sendall(greeting(b"motiondeck 9.9.9"))
        assert is_hung_up(connection)

    for nonsense in (b"\xff" * 64, framed(b""), framed(b"\x01\x01\xfd" + b"\xff" * 8)):
        for sound_steps in range(3):
            with closing(dial(socket)) as connection:
                receive(connection)
                if sound_steps > 0:
                    connection.sendall(ours)
                    receive(connection)
                if sound_steps > 1:
                    connection.sendall(framed(b"\0"))
                connection.sendall(nonsense)
                assert is_hung_up(connection)
    check(pin, demo, [1])
    check(attach().pin([2]), demo, [2])
    assert "it is motiondeck 9.9.9" in server.stderr
