"""Threads, signals, forks and exits, each in an interpreter of its own."""

import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import httpx
import pytest

import motiondeck
from support import datasets
from support.datasets import DEMO_ROBOT
from support.process import PATIENCE_S

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import motiondeck
from support.children import eventually, in_child, refusal, thread_names

def held(deck):
    return deck.stats()["caches"][0]["held_clips"]

def spin(work):
    def forever():
        while True:
            work()
    threading.Thread(target=forever, daemon=True).start()

clips, times = np.arange(2048) % 3, np.linspace(0, 1, 2048)
"""


@pytest.fixture
def script(python):
    return lambda text, *rest, **options: python(PRELUDE + textwrap.dedent(text), *rest, **options)


def test_torch_is_never_imported(script):
    script("""
        motiondeck.open(device="cpu").pin().sample([0], [0.0])
        assert "torch" not in sys.modules
    """)


def test_other_threads_run_during_a_sample(script):
    script("""
        pin, go, ran = motiondeck.open(device="cpu").pin(), threading.Event(), []
        out = pin.sample(clips, times)
        # From now on, a thread gets the GIL only when another lets go of it.
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: ran.append(go.wait())).start()
        go.set()
        assert any(pin.sample(clips, times, out=out) and ran for _ in range(2000))
    """)


def test_promise_4_a_sample_that_races_a_release_is_right_or_refused(script, backend):
    script(
        """
        def read():
            try:
                while True:
                    right.append((pin.sample(clips[:64], times[:64])["body_pos"] == first).all())
            except motiondeck.ReleasedError:
                pass

        for round in range(8):
            deck = motiondeck.open(device=sys.argv[1], budget="2MiB")
            pin, right = deck.pin(), []
            first = pin.sample(clips[:64], times[:64])["body_pos"]
            readers = [threading.Thread(target=read) for _ in range(2)]
            [reader.start() for reader in readers]
            eventually(lambda: right)
            if round % 2:
                pin.release()
                deck.trim()
                assert deck.stats()["caches"][0]["allocated_bytes"] == 0
            deck.close()
            [reader.join() for reader in readers]
            assert all(right)
        """,
        backend.device,
        env=backend.env,
    )


def test_ctrl_c_ends_an_import_and_leaves_nothing_behind(script, tmp_path):
    (tmp_path / "clips").mkdir()
    clip = datasets.generated(tmp_path / "one", [5000]).files[0]
    for copy in range(3000):
        (tmp_path / f"clips/{copy}.csv").hardlink_to(clip)
    script(
        """
        from pathlib import Path
        folder, store = Path(sys.argv[1], "clips"), Path(sys.argv[1], "store")

        def press():
            eventually(lambda: list(store.glob("*.draft")))
            os.kill(os.getpid(), signal.SIGINT)

        # A shell's background job starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press).start()
        options = dict(robot=sys.argv[2], fps=30, store=store, device="cpu")
        refusal(KeyboardInterrupt, lambda: motiondeck.open(folder, **options))
        eventually(lambda: not {"import", "motiondeck"} & thread_names())
        assert [path.suffix for path in store.iterdir()] == [".lock"]
        """,
        tmp_path,
        DEMO_ROBOT,
    )


@pytest.mark.parametrize("mode", ["attached", "remote"])
def test_ctrl_c_ends_a_pin_that_waits_and_it_holds_nothing(script, serve, tmp_path, mode):
    server = serve("--socket", tmp_path / "deck.sock")
    script(
        """
        deck, server = motiondeck.connect(sys.argv[1], device="cpu"), int(sys.argv[2])
        os.kill(server, signal.SIGSTOP)
        try:
            eventually(lambda: open(f"/proc/{server}/stat").read().split()[2] == "T")
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            refusal(KeyboardInterrupt, deck.pin)
        finally:
            os.kill(server, signal.SIGCONT)
        eventually(lambda: "motiondeck" not in thread_names() and held(deck) == 0)
        deck.pin().sample(clips, times)
        """,
        tmp_path / "deck.sock" if mode == "attached" else server.url,
        server.process.pid,
    )


def test_a_child_gets_a_cache_of_its_own_whatever_the_parents_threads_held(script):
    script(
        """
        deck = motiondeck.open(device="cpu", budget="8MiB")
        made = deck.read(0)
        deck.add("made", 30, made["root_pos"], made["root_rot"], made["dof_pos"])
        pins, server = [deck.pin([0, 1, 2])], deck.serve(port=0)
        expected = pins[0].sample(clips, times)["body_pos"]
        spin(lambda: (deck.pin([3]).release(), deck.trim()))

        def child():
            assert "forked" in refusal(motiondeck.ReleasedError, lambda: pins[0].sample(0, 0.0))
            pins.pop().release()
            server.close()
            assert deck.names[-1] == "made" and held(deck) == 0
            assert (deck.pin().sample(clips, times)["body_pos"] == expected).all()
            assert deck.stats()["caches"][0]["budget_bytes"] == 8 << 20
            deck.serve(port=0)
            deck.close()

        for _ in range(5):
            in_child(child)
        assert held(deck) >= 3 and (pins[0].sample(clips, times)["body_pos"] == expected).all()
        """,
        env={"MOTIONDECK_THREADS": "2"},
    )


def test_a_child_does_not_keep_the_servers_port(script):
    script("""
        deck = motiondeck.open(device="cpu")
        server, (started, start), (ended, end) = deck.serve(port=0), os.pipe(), os.pipe()
        if not os.fork():
            os.close(end)
            os.write(start, b"!")
            os.read(ended, 1)
            os._exit(0)
        os.read(started, 1)
        server.close()
        assert deck.serve(port=int(server.url.rpartition(":")[2])).url == server.url
    """)


def test_a_child_is_told_that_cuda_does_not_survive(script, cuda):
    script(
        """
        deck = motiondeck.open(device="cuda:0", budget="2MiB")
        pin = deck.pin()

        def child():
            assert "`spawn`" in refusal(motiondeck.Error, deck.pin) and len(deck)
            deck.close()

        in_child(child)
        pin.sample(0, 0.0)
        """,
        env=cuda.env,
    )


def test_the_interpreter_exits_with_everything_still_running(script, backend):
    script(
        """
        deck = motiondeck.open(device=sys.argv[1], budget="4MiB")
        pin, calls = deck.pin(), []
        deck.serve(port=0)
        spin(lambda: calls.append(len(pin.sample(clips[:256], times[:256]))))
        spin(lambda: (deck.pin([0]), deck.stats(), deck.trim(), deck.refresh()))
        eventually(lambda: len(calls) > 3)
        """,
        backend.device,
        env=backend.env,
    )


def test_the_command_has_the_binarys_exit_codes_and_stops_on_ctrl_c(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(motiondeck.__file__).parents[1]))
    command = [sys.executable, "-m", "motiondeck"]
    for arguments, status in [(["--version"], 0), (["--wrong"], 2), (["info", "absent"], 2)]:
        assert subprocess.run(command + arguments, capture_output=True).returncode == status
    serve = [*command, "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            httpx.get(server.stdout.readline().split()[-1] + "/v1/health").raise_for_status()
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE_S) == 0
