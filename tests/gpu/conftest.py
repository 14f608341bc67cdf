"""Fixtures for the tests that need a real GPU. `scripts/gpu-run` runs them."""

from contextlib import ExitStack

import pytest
import torch

import motiondeck
from support import datasets
from support.settings import REAL_GPU


@pytest.fixture(scope="session", autouse=True)
def real_gpu():
    if not REAL_GPU:
        pytest.skip("needs a real GPU: run scripts/gpu-run")
    if not torch.cuda.is_available():
        pytest.fail(
            f"torch {torch.__version__} finds no GPU: install a build for this driver", False
        )


@pytest.fixture(autouse=True)
def cache_home(tmp_path, monkeypatch):
    """Keeps the automatic store out of the user's cache folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """Twelve clips, of which 2 MiB holds any four and never eight."""
    return datasets.generated(tmp_path_factory.mktemp("large"), [4000] * 12)


@pytest.fixture
def open_deck(large):
    """Opens `large` on a device, by default with 2 MiB."""
    options = {"robot": datasets.DEMO_ROBOT, "fps": 30, "budget": "2MiB"}
    options |= {"source_quat": "xyzw", "source_joint_order": "mjcf"}
    with ExitStack() as decks:

        def open_deck(device, **changes):
            deck = motiondeck.open(large.folder, device=device, **options | changes)
            return decks.enter_context(deck)

        yield open_deck


@pytest.fixture
def deck(open_deck):
    return open_deck("cuda:0")
