"""Many clients that sample from one server at once, each on a connection of its own."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import safetensors.numpy

from support import reference
from support.accuracy import assert_matches, rows
from support.process import PATIENCE_S

PIECE_BYTES = 256 << 10
# Clients take turns among so many different requests.
REQUESTS = 4
CHECKED_ROWS = 32


class Load:
    """Requests of `queries` random rows. Each has been answered once, and checked with MuJoCo."""

    def __init__(self, server, dataset, queries):
        self.address, self.cases = urlsplit(server.url).netloc, []
        random = np.random.default_rng(queries)
        durations = np.array([motion.duration for motion in dataset.motions])
        for _ in range(REQUESTS):
            clips = random.integers(len(durations), size=queries)
            times = random.random(queries) * durations[clips]
            request = safetensors.numpy.save({"clips": clips, "times": times})
            with closing(HTTPConnection(self.address, timeout=PATIENCE_S)) as connection:
                answer = _ask(connection, request).read()
            some = random.integers(queries, size=CHECKED_ROWS)
            expected = reference.sample(dataset.motions, clips[some], times[some])
            assert_matches(rows(safetensors.numpy.load(answer), some), expected)
            self.cases.append((request, answer))

    def run(self, clients, each):
        """Gives the seconds that `each` requests a client take. Every byte must be as it was."""
        all_connected = threading.Barrier(clients + 1, timeout=PATIENCE_S)

        def client(number):
            piece = bytearray(PIECE_BYTES)
            with closing(HTTPConnection(self.address, timeout=PATIENCE_S)) as connection:
                connection.connect()
                all_connected.wait()
                for turn in range(each):
                    request, answer = self.cases[(number + turn) % REQUESTS]
                    response, at = _ask(connection, request), 0
                    while size := response.readinto(piece):
                        assert answer.startswith(memoryview(piece)[:size], at), "a wrong answer"
                        at += size
                    assert at == len(answer), "a short answer"

        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(client, number) for number in range(clients)]
            all_connected.wait()
            start = time.perf_counter()
            for one in running:
                one.result()
            return time.perf_counter() - start


def _ask(connection, request):
    connection.request("POST", "/v1/sample", request)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response
