"""For scripts that tests run in an interpreter of their own. It imports nothing slow."""

import os
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

# Only there to end a test that hangs: nothing is timed.
PATIENCE_S = 50


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.002)


def refusal(kind, call):
    """The message of the exception that `call` must raise."""
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__} was raised")


def in_child(work):
    """Runs `work` in a fork, which must then exit as an interpreter does, destructors and all."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def thread_names():
    names = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            names.add((thread / "comm").read_text().strip())
    return names
