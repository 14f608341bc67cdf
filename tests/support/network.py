"""Small HTTP servers on loopback: one that answers as it is told, and a proxy that misbehaves."""

import http.client
import os
import re
import threading
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.process import PATIENCE_S

ATTEMPTS = 3


def be_hasty_and_keyless(monkeypatch):
    """Waits 0.15 s at most between all attempts, and forgets the user's keys, roles and token."""
    monkeypatch.setenv("MOTIONDECK_REMOTE_TIMEOUT", "2")
    monkeypatch.setenv("MOTIONDECK_REMOTE_RETRIES", str(ATTEMPTS - 1))
    for name in list(os.environ):
        if name.startswith("AWS_") or name in ("MOTIONDECK_AWS_ROLE", "MOTIONDECK_TOKEN"):
            monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, os.devnull)


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # If set, only so many bytes of the body are sent.
    sent: int | None = None
    # Whether the connection then stays open and silent.
    stalls: bool = False


class Host:
    """Answers each request with `answer(request)`; `None` drops the connection."""

    def __init__(self, answer):
        self.requests = []
        self._closing = threading.Event()
        host = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                host.requests.append(
                    request := Request(self.command, self.path, self.headers, body)
                )
                reply = answer(request)
                self.close_connection = reply is None or reply.sent is not None
                if reply is not None:
                    self.send_response_only(reply.status)
                    for name, value in reply.headers.items():
                        self.send_header(name, value)
                    self.send_header("Content-Length", len(reply.body))
                    self.end_headers()
                    self.wfile.write(reply.body[: reply.sent])
                    if reply.stalls:
                        host._closing.wait(PATIENCE_S)

            do_GET = do_POST = do_PUT = handle_any

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


def by_range(content):
    """Answers as a plain web server does, with no ETag, from the bytes that `content()` gives."""

    def answer(request):
        whole = content()
        first, last = map(
            int, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"]).groups()
        )
        if first >= len(whole):
            return Reply(416)
        body = whole[first : last + 1]
        sent = f"bytes {first}-{first + len(body) - 1}/{len(whole)}"
        return Reply(206, body, {"Content-Range": sent})

    return answer


def _corrupted(reply):
    body = bytearray(reply.body)
    body[-40] ^= 0x10
    return Reply(reply.status, bytes(body), reply.headers)


FAULTS = {
    "dropped": lambda _: None,
    "cut": lambda reply: Reply(reply.status, reply.body, reply.headers, len(reply.body) // 2),
    # Whole as far as HTTP can tell.
    "short": lambda reply: Reply(reply.status, reply.body[:-9], reply.headers),
    "503": lambda _: Reply(503, b"try later"),
    "stalled": lambda reply: Reply(reply.status, reply.body, reply.headers, 9, stalls=True),
    "corrupted": _corrupted,
}


class FaultyProxy(Host):
    """Passes requests on to `upstream`. Each of `faults` changes one reply, in turn."""

    def __init__(self, upstream):
        self.upstream = upstream
        self.faults = deque()
        super().__init__(self._answer)

    def _answer(self, request):
        address = urlsplit(self.upstream).netloc
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
            # `Host` goes on as it came, since S3's signature covers it.
            connection.request(request.method, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            framing = ("content-length", "transfer-encoding", "connection")
            headers = {
                name: it for name, it in response.getheaders() if name.lower() not in framing
            }
            reply = Reply(response.status, response.read(), headers)
        try:
            return self.faults.popleft()(reply)
        except IndexError:
            return reply
