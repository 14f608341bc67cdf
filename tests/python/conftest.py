"""Fixtures for the Python package, which runs in the tests' own process."""

import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import motiondeck
from support import datasets
from support.settings import REAL_GPU, REPO
from support.tracking import Side


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Keeps the automatic store out of the user's cache folder."""
    folder = tmp_path_factory.mktemp("cache-home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def demo():
    """The demo's files and their reference: `open_deck(demo)` opens them."""
    return datasets.demo()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each back end, and gives the name of its device."""
    if request.param == "cpu":
        return "cpu"
    return "cuda:0" if REAL_GPU else request.getfixturevalue("gpu").name


@pytest.fixture
def open_deck():
    """Opens a `datasets.Dataset`, with any options of `open`, and closes it after the test."""
    with ExitStack() as decks:

        def open_deck(dataset, **options):
            flags = dict(zip(dataset.options[::2], dataset.options[1::2], strict=True))
            known = {flag[2:].replace("-", "_"): value for flag, value in flags.items()}
            if dataset.files[0].suffix == ".csv":
                known |= {"source_quat": "xyzw", "source_joint_order": "mjcf"}
            options = {"device": "cpu", "budget": "64MiB"} | known | options
            return decks.enter_context(motiondeck.open(dataset.folder, **options))

        yield open_deck


@pytest.fixture
def deck(device, open_deck, demo):
    """The demo, on each back end."""
    return open_deck(demo, device=device)


@pytest.fixture(scope="session")
def python(cache_home):
    """Runs a script in a new interpreter that must end cleanly, and gives what it printed."""
    search = [Path(motiondeck.__file__).parents[1], REPO / "tests"]

    def python(script, *arguments, env=None, timeout=60):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search))} | (env or {})
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
        assert (ended.returncode, ended.stderr) == (0, ""), ended.stdout + ended.stderr
        return ended.stdout

    return python


@pytest.fixture(params=["host", "stand-in"])
def side(request):
    """Runs the test with its arrays, and its deck, in each place."""
    return Side(request.getfixturevalue("gpu") if request.param == "stand-in" else None)
