"""`POST /v1/sample`, beside a server that does nothing but send a body of the same size."""

import http.client
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter

import numpy as np
import safetensors.numpy

from benchmarks import clips
from benchmarks.figure import Figure, Target
from benchmarks.timing import race
from support.process import Server

CLIPS, QUERIES = 4000, 4096


class Client:
    """One connection that reads into one buffer, so that it hides neither server's time."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)
        self.buffer = memoryview(bytearray(16 << 20))

    def post(self, path: str, body: bytes) -> memoryview:
        self.connection.request("POST", path, body, {"Content-Type": "application/octet-stream"})
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return self.buffer[: response.readinto(self.buffer)]

    def close(self) -> None:
        self.connection.close()


def answer_with(body: bytes, listener: socket.socket) -> None:
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    requests = connection.makefile("rb")
    for line in requests:
        if line.startswith(b"Content-Length:"):
            length = int(line.split()[1])
        elif line == b"\r\n":
            requests.read(length)
            connection.sendall(answer)


@contextmanager
def static_server(body: bytes) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.Process(target=answer_with, args=(body, listener))
        process.start()
        try:
            with closing(Client(listener.getsockname()[1])) as client:
                yield client
        finally:
            process.kill()
            process.join()


def sample() -> Iterator[Figure]:
    options, random = clips.g1_options(), np.random.default_rng(0)
    store = options.pop("store")
    with Server(clips.g1_folder(CLIPS), *clips.flags(options), store=store) as server:
        durations = np.array([clip["duration"] for clip in server.clips()])
        lease = server.lease(range(CLIPS), ttl_s=600)

        def query() -> tuple[bytes]:
            ids = random.integers(CLIPS, size=QUERIES)
            times = (random.random(QUERIES) * durations[ids]).astype(np.float32)
            return (safetensors.numpy.save({"clips": ids, "times": times}),)

        with closing(Client(int(server.url.rpartition(":")[2]))) as client:
            answer = bytes(client.post("/v1/sample", *query()))
            assert safetensors.numpy.load(answer)["body_rot"].shape == (QUERIES, 30, 4)
            with static_server(answer) as static:
                contenders = {
                    "with a lease": partial(client.post, f"/v1/sample?lease={lease}"),
                    "with none": partial(client.post, "/v1/sample"),
                    "static": partial(static.post, "/"),
                }
                taken = race(contenders, query, turns=31, clock=perf_counter)
    baselines = {"static": taken.pop("static")}
    for how, seconds in taken.items():
        work = f"`POST /v1/sample`, 4,096 queries, {how}"
        yield Figure(work, seconds, "s", baselines, Target("within", 2))
