"""Servers with a socket, on each back end, and decks and processes attached to them."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest

import motiondeck
from support import datasets, reference
from support.accuracy import assert_matches
from support.attached import Client, cache_bytes
from support.process import CPU, Backend
from support.standin import Gpu, seeing


@dataclass
class Place:
    """One device: `backend` is how other processes reach it, and `device` is its name here."""

    backend: Backend
    device: str
    gpu: Gpu | None = None

    def taken(self, *pids):
        """The memory of shared caches, by the kernel's accounts or the stand-in's."""
        return self.gpu.slab_bytes() if self.gpu else cache_bytes(os.getpid(), *pids)


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cpu":
        return Place(CPU, "cpu")
    gpu = request.getfixturevalue("gpu")
    return Place(seeing(request.getfixturevalue("standin"), gpu), gpu.name, gpu)


@pytest.fixture
def socket(tmp_path):
    return tmp_path / "deck.sock"


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """24 different clips of over 5 MiB together, which is three slabs on CUDA."""
    return datasets.generated(tmp_path_factory.mktemp("large"), range(2900, 2924))


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def share(serve, socket, shared_store):
    """Starts a server of a dataset on `socket`."""

    def share(dataset, backend=CPU, budget="16MiB"):
        stated = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
        options = [*stated, "--socket", socket, "--budget", budget]
        return serve(*dataset.arguments, *options, backend=backend, store=shared_store)

    return share


@pytest.fixture
def attach(socket):
    """Attaches this process."""
    with ExitStack() as decks:
        yield lambda **options: decks.enter_context(motiondeck.connect(socket, **options))


@pytest.fixture
def client(socket):
    """Attaches a new process."""
    with ExitStack() as clients:
        yield lambda *arguments, **options: clients.enter_context(
            Client(socket, *arguments, **options)
        )


@pytest.fixture(scope="session")
def check():
    """Checks the start, middle and end of some clips of a pin against the reference."""

    def check(pin, dataset, clips):
        times = np.outer([dataset.motions[clip].duration for clip in clips], [0, 0.47, 1])
        expected = reference.sample(dataset.motions, np.array(clips), times)
        found = pin.sample(list(clips), times)
        assert_matches(found, {name: expected[name] for name in found})

    return check
