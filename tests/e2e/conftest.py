import pytest

from support import datasets
from support.process import Server


@pytest.fixture(scope="session")
def demo():
    return datasets.demo()


@pytest.fixture(scope="module")
def demo_server(backend):
    """The demo on each back end, for tests that leave no lease behind."""
    with Server(backend=backend) as server:
        yield server


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """48 different clips that together are well over 2 MiB, the smallest budget on CUDA."""
    lengths = [700 + 61 * (clip * 29 % 48) for clip in range(48)]
    return datasets.generated(tmp_path_factory.mktemp("large"), lengths)


@pytest.fixture(scope="session")
def large_store(tmp_path_factory):
    return tmp_path_factory.mktemp("large-store")


@pytest.fixture
def tight(serve, backend, large, large_store):
    """A fresh server on each back end whose budget holds less than half of `large`."""
    server = serve(*large.arguments, "--budget", "2MiB", backend=backend, store=large_store)
    assert sum(clip["bytes"] for clip in server.clips()) > 2 * server.cache()["budget_bytes"]
    return server
