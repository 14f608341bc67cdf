"""HTTP by hand, for clients that a library would not let be slow or wrong."""

import re
import resource
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import safetensors.numpy

from support.process import PATIENCE_S

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


class Dialler(ExitStack):
    """Opens connections to a server of the test's own, and closes them all at the end."""

    def __call__(self, server, sending=b""):
        address = urlsplit(server.url)
        connection = socket.create_connection((address.hostname, address.port), PATIENCE_S)
        self.enter_context(connection).sendall(sending)
        return connection


def head(line, headers=None):
    fields = {"Host": "localhost"} | (headers or {})
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def sample_request(rows, clip=0, time=0.5, query=""):
    """A whole `POST /v1/sample` for one pose, so many times over."""
    tensors = {"clips": np.array([clip]), "times": np.full((1, rows), time, np.float32)}
    body = safetensors.numpy.save(tensors)
    return head(f"POST /v1/sample{query}", {"Content-Length": len(body)}) + body


def begin_response(connection):
    """Reads a response's head, and leaves its body to the caller."""
    response = HTTPResponse(connection)
    response.begin()
    return response


def finish(response):
    return httpx.Response(response.status, content=response.read())


def response_on(connection):
    return finish(begin_response(connection))


def is_reset(connection):
    """Whether the other end has cut the connection, even with bytes still to be read."""
    closed = 7
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == closed


def websocket_frame(payload, first_byte=0x82):
    """Binary and whole by default, and masked with zeros."""
    short = len(payload) < 126
    length = bytes([0x80 | len(payload)]) if short else b"\xff" + len(payload).to_bytes(8)
    return bytes([first_byte]) + length + bytes(4) + payload


def limit_descriptors(server, most):
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (most, most))


def memory(server, kind="VmRSS"):
    """In bytes, by the kernel's count. `VmHWM` is the peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{kind}:\s+(\d+)", status)[1])
