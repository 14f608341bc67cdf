"""The answers of a small load. scripts/load.py measures time and memory at full size."""

import pytest

from support.load import Load


@pytest.mark.parametrize(("clients", "queries"), [(200, 128), (3, 40_960)])
def test_promise_4_clients_at_once_each_get_their_own_answer(serve, demo, clients, queries):
    server = serve()
    Load(server, demo, queries).run(clients, each=2)
    assert server.stats()["holders"] == []
