"""Fixtures for the end-to-end and browser tests; docs/testing.md lists the settings."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import accuracy  # noqa: E402
from support.process import CPU, Backend, Server  # noqa: E402
from support.seaweed import Seaweed  # noqa: E402
from support.settings import REAL_GPU, STANDIN  # noqa: E402
from support.standin import Gpu, library  # noqa: E402

if STANDIN.exists() and not REAL_GPU:
    # Before any test, so that none depends on which ran first.
    library()

PASSED = pytest.StashKey[bool]()


@pytest.fixture
def has_passed(request):
    """For a fixture's teardown, whose checks mean nothing after a test that skipped or failed."""
    return lambda: request.node.stash.get(PASSED, False)


@pytest.fixture
def serve():
    """Starts servers, with `Server`'s arguments, and stops them after the test."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """`cuda:0` through the stand-in driver."""
    if REAL_GPU:
        pytest.skip("needs the stand-in driver, and MOTIONDECK_TEST_GPU=1")
    if not STANDIN.exists():
        pytest.fail(f"no {STANDIN}: build the package motiondeck-standin", pytrace=False)
    folder = tmp_path_factory.mktemp("driver")
    (folder / "libcuda.so").symlink_to(STANDIN)
    search = [str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return Backend("cuda:0", {"LD_LIBRARY_PATH": ":".join(search)})


@pytest.fixture
def new_gpu(standin):
    """Adds stand-in devices to this process. Any misuse of them fails the test."""
    with ExitStack() as gpus:
        yield lambda: gpus.enter_context(Gpu())


@pytest.fixture
def gpu(new_gpu):
    """A stand-in device in this process, for this test alone: see support/standin.py."""
    return new_gpu()


@pytest.fixture(scope="session")
def cuda(request):
    """`cuda:0` through the stand-in driver, or the real one with MOTIONDECK_TEST_GPU=1."""
    return Backend("cuda:0") if REAL_GPU else request.getfixturevalue("standin")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def backend(request):
    """Runs the test on each back end."""
    return CPU if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """An S3 server."""
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture(scope="session")
def no_driver():
    """Skips the test where a CUDA driver is installed."""
    for name in ("libcuda.so", "libcuda.so.1"):
        # This process has the stand-in, so ask another.
        load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({name!r})"]
        if subprocess.run(load, capture_output=True).returncode == 0:
            pytest.skip("needs a machine with no CUDA driver")


def pytest_addoption(parser):
    parser.addoption(
        "--passed",
        type=Path,
        metavar="FILE",
        help="leave out the tests that FILE lists, and add to it those that pass",
    )


def pytest_collection_modifyitems(config, items):
    record = config.getoption("passed")
    if record and record.exists():
        passed = set(record.read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call":
        item.stash[PASSED] = report.passed
    return report


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["worst"] = accuracy.worst
    elif record := config.getoption("passed"):
        reports = config.pluginmanager.get_plugin("terminalreporter").stats
        passed, broken = ({it.nodeid for it in reports.get(key, [])} for key in ("passed", "error"))
        with record.open("a") as lines:
            lines.writelines(f"{test}\n" for test in sorted(passed - broken))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Gathers the worst errors that each of xdist's workers saw."""
    for label, errors in getattr(node, "workeroutput", {}).get("worst", {}).items():
        for name, found in errors.items():
            accuracy.note(label, name, found)


def pytest_terminal_summary(terminalreporter):
    if not accuracy.worst:
        return
    terminalreporter.section("worst errors against MuJoCo (m, rad, m/s, rad/s)")
    width = max(map(len, accuracy.worst))

    def row(label, cells):
        terminalreporter.line(label.ljust(width) + "".join(f"{cell:>13}" for cell in cells))

    row("", accuracy.LIMITS)
    row("limit", [f"{limit:.1e}" for limit in accuracy.LIMITS.values()])
    for label, errors in sorted(accuracy.worst.items()):
        row(label, [f"{errors[name]:.1e}" if name in errors else "" for name in accuracy.LIMITS])
