"""A deck in a trainer's process speaks up before the host runs out, and counts its stalls."""

import re

import numpy as np
import pytest

import motiondeck
from support.machine import GIB, Machine
from support.settings import MIB

# What the deck writes to stderr goes to a file, where the script can wait for it.
START = """
    import os, sys, time
    from pathlib import Path
    import motiondeck
    from support.children import eventually, in_child, refusal, thread_names

    root = Path(sys.argv[1])
    log, usage = root / "log", root / "c groups/job/memory.current"
    log.touch()
    real_stderr = os.dup(2)
    sys.stderr = os.fdopen(real_stderr, "w")
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)

    def leave(percent):
        (root / "draft").write_text(str((100 - percent) * 2**30 // 100))
        (root / "draft").replace(usage)

    def warnings():
        return log.read_text().splitlines()

    def looks():
        "Waits until the thread has looked twice, and so has seen the files as they are now."
        tasks = Path("/proc/self/task").iterdir()
        (task,) = [it for it in tasks if (it / "comm").read_text() == "deck-watch\\n"]
        reads = lambda: (task / "io").read_text().split()[1]
        for _ in range(2):
            before = reads()
            eventually(lambda: reads() != before)
            time.sleep(0.02)
"""


@pytest.fixture
def on_small_host(python, tmp_path):
    """Runs a script in a cgroup of 1 GiB, half of it left."""
    machine = Machine(tmp_path)
    machine.set_cgroup("/job", limit=GIB, used=GIB // 2)
    return lambda script: python(START + script, tmp_path, env=machine.env)


def test_one_warning_a_crossing_however_many_decks_there_are(on_small_host):
    script = """
    (root / "c groups/job/cgroup.procs").write_text(f"{os.getpid()}\\n")
    deck, other = (motiondeck.open(device="cpu", budget="8MiB") for _ in range(2))
    pin = deck.pin()
    assert deck.stats()["host"]["warning"] is None
    leave(9)
    eventually(warnings)
    assert "host memory is low" in deck.stats()["host"]["warning"]
    for percent in (12, 8):
        leave(percent)
        looks()
    assert len(warnings()) == 1
    leave(50)
    looks()
    pin.release()
    leave(5)
    eventually(lambda: len(warnings()) == 2)

    deck.close(), other.close()
    eventually(lambda: "deck-watch" not in thread_names())
    print(os.getpid(), *warnings(), sep="\\n")
    """
    pid, first, second = on_small_host(script).splitlines()
    assert first.startswith("warning: host memory is low: cgroup /job has 92.2 MiB of 1.0 GiB left")
    assert f"(pid {pid}, this one)" in first
    assert re.search(f"is held, most of it by `process {pid}`", first)
    assert "nothing holds it, so a trim gives it back" in second


def test_a_forked_child_has_a_watch_of_its_own(on_small_host):
    script = """
    deck = motiondeck.open(device="cpu", budget="8MiB")

    def work():
        with deck.pin():
            leave(9)
            eventually(lambda: any(f"`process {os.getpid()}`" in it for it in warnings()))

    in_child(work)
    eventually(lambda: len(warnings()) == 2)
    """
    on_small_host(script)


def test_a_pin_that_the_host_has_no_room_for_is_an_error_and_can_be_repeated(on_small_host):
    script = """
    deck = motiondeck.open(device="cpu", budget="256MiB")
    leave(3)
    print(refusal(motiondeck.BudgetError, deck.pin))
    assert deck.stats()["holders"] == []
    leave(50)
    deck.pin()
    """
    said = on_small_host(script)
    assert "cannot take another 16.0 MiB of host memory, since cgroup /job has 30.7 MiB" in said


def test_a_server_counts_the_stalls_of_an_attached_sampler(serve, tmp_path):
    server = serve("--budget", 8 * MIB, "--socket", tmp_path / "deck.sock")
    with motiondeck.connect(tmp_path / "deck.sock") as deck:
        sampler = deck.sampler(num_envs=1, lookahead=0)
        for clip in [0, 1, 0, 2, 1]:
            sampler.reset(np.array([0]), clips=[clip])
        cache = server.cache()
        assert cache["stalls"] == 3
        assert 0 < cache["stall_seconds"] <= sampler.stats()["stall_seconds"]
