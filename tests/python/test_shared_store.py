"""Ranks that open the same sources at once."""

import fcntl
import os
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import datasets
from support.process import PATIENCE_S, eventually, run
from support.settings import BINARY
from support.watch import count_opens

OPEN = """
    import os, sys, threading, time, warnings, motiondeck
    warnings.simplefilter("ignore")
    folder, robot, store = sys.argv[1:]
    open_deck = lambda: motiondeck.open(folder, robot=robot, fps=30, store=store, device="cpu")
"""


def empty_store(dataset, store):
    """Gives the lock of a store that has yet to be built."""
    assert run("info", *dataset.arguments, "--store", store).returncode == 0
    (built,) = store.glob("*.deck")
    built.unlink()
    return built.with_suffix(".lock")


def waiting_for(lock):
    inode = f":{lock.stat().st_ino} "
    return sum("->" in line and inode in line for line in Path("/proc/locks").open())


def test_they_build_the_store_once(tmp_path, python):
    dataset, store = datasets.generated(tmp_path / "clips", [30, 40]), tmp_path / "store"
    with count_opens(dataset.files[0]) as by_one:
        lock = empty_store(dataset, store)
    rank = (OPEN + "    print(open_deck().hash)", dataset.folder, datasets.DEMO_ROBOT, store)
    with count_opens(dataset.files[0]) as by_four, ThreadPoolExecutor(4) as pool:
        # Each has found the store missing before any may build it.
        with lock.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            hashes = [pool.submit(python, *rank) for _ in range(4)]
            eventually(lambda: waiting_for(lock) == 4)
        assert len({each.result() for each in hashes}) == 1
    assert len(by_four) == len(by_one) > 0


def test_a_terminal_is_told_what_it_waits_for(tmp_path):
    dataset, store = datasets.generated(tmp_path / "clips", [30]), tmp_path / "store"
    command = [BINARY, "info", *map(str, dataset.arguments), "--store", store]
    ours, theirs = (open(end, "r+b", buffering=0) for end in os.openpty())  # noqa: SIM115
    with ours, theirs, empty_store(dataset, store).open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        waiter = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs)
        said = b""
        while b"another process is writing" not in said:
            assert select.select([ours], [], [], PATIENCE_S)[0], said
            said += ours.read(4096)
        held.close()
        assert waiter.wait(PATIENCE_S) == 0


def test_a_child_forked_meanwhile_does_not_keep_the_lock(tmp_path, python):
    dataset, store = datasets.generated(tmp_path / "clips", [30]), tmp_path / "store"
    lock = empty_store(dataset, store)
    script = f"""{OPEN}
    import fcntl
    held = open("{lock}")
    fcntl.flock(held, fcntl.LOCK_EX)
    (opening := threading.Thread(target=open_deck)).start()
    while not any("->" in line and f" {{os.getpid()}} " in line for line in open("/proc/locks")):
        time.sleep(0.01)
    (ready, tell), (parent_ended, keep) = os.pipe(), os.pipe()
    if not os.fork():
        os.close(keep)
        os.write(tell, b".")
        os.read(parent_ended, 1)
        os._exit(0)
    os.read(ready, 1)
    fcntl.flock(held, fcntl.LOCK_UN)
    opening.join()
    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("free")
    """
    assert python(script, dataset.folder, datasets.DEMO_ROBOT, store) == "free\n"
