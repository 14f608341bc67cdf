"""Another user of this machine, as a child process that has dropped to that user's id."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

OWNER, OTHER = 61001, 61002


def need_root():
    import pytest

    if os.geteuid() != 0:
        pytest.skip("needs root, to act as another user")


@contextmanager
def tunnel(uid, url):
    """Gives a URL whose connections reach `url` as that user's, as through their SSH tunnel."""
    need_root()
    target = urlsplit(url)
    command = [sys.executable, "-I", __file__, str(uid), target.hostname, str(target.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield f"http://127.0.0.1:{int(child.stdout.readline())}"
        finally:
            child.kill()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _forward(uid, host, port):
    # Before the change of user, who may not be able to read the modules that this imports.
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(("127.0.0.1", 0))
    os.setuid(uid)
    print(listener.getsockname()[1], flush=True)
    while True:
        near, far = listener.accept()[0], socket.socket(family)
        far.connect(address)
        for ends in [(near, far), (far, near)]:
            threading.Thread(target=_copy, args=ends, daemon=True).start()


if __name__ == "__main__":
    _forward(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
