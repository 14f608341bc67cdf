"""A thread that waits for a load never stops the others."""

import pytest

from support import ramps
from support.network import be_hasty_and_keyless
from support.process import run

# The clips come from a server that is a thread of the same interpreter, and that answers only while
# `gate` is set. So a call that waits for a load with the GIL held can never get its answer.
GATED = """
    import faulthandler, sys, threading, time, warnings
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    import motiondeck
    from support.network import Host, by_range

    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(40, exit=True)
    gate, asked = threading.Event(), threading.Event()

    def answer(request):
        asked.set()
        gate.wait()
        return by_range(Path(sys.argv[1]).read_bytes)(request)

    gate.set()
    deck = motiondeck.open(Host(answer).url + "/clips.deck", device="cpu", budget="8MiB")
    pool = ThreadPoolExecutor()

    def stall():
        gate.clear()
        asked.clear()
"""


@pytest.fixture
def gated(python, tmp_path, monkeypatch):
    be_hasty_and_keyless(monkeypatch)
    monkeypatch.setenv("MOTIONDECK_REMOTE_TIMEOUT", "100")
    folder, out = ramps.write(tmp_path / "clips", [60] * 8), tmp_path / "clips.deck"
    done = run("export", folder, "--robot", ramps.DEMO_ROBOT, "--format", "deck", "--out", out)
    assert done.returncode == 0, done.stderr
    return lambda script: python(GATED + script, out).split()


def test_a_sample_beside_a_stalled_reset_lets_other_threads_run(gated):
    script = """
    sampler = deck.sampler(2, lookahead=0)
    sampler.reset(clips=[0, 1])
    stall()
    resetting = pool.submit(sampler.reset, [0], clips=[4])
    asked.wait()
    sampling = pool.submit(sampler.sample, [0.5], [1])
    time.sleep(0.5)
    gate.set()
    print(resetting.result()[0][0], round(sampling.result()["root_pos"][0, 0]))
    """
    assert gated(script) == ["4", "1"]


@pytest.mark.parametrize("call", ["sampler.reset([0])", "sampler.draw(2)"])
def test_ctrl_c_ends_a_stalled_call_and_changes_nothing(gated, call):
    script = f"""
    import os, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sampler = deck.sampler(2, weights=[0, 0, 0, 0, 1, 0, 0, 0], lookahead=0)
    sampler.reset(clips=[0, 1])
    before = sampler.state_dict()
    stall()
    pool.submit(lambda: asked.wait() and os.kill(os.getpid(), signal.SIGINT))
    try:
        {call}
    except KeyboardInterrupt:
        gate.set()
    print(sampler.state_dict() == before, *sampler.clips, *sampler.reset([0])[0])
    """
    assert gated(script) == ["True", "0", "1", "4"]


def test_collecting_a_sampler_that_is_loading_lets_other_threads_run(gated):
    script = """
    stall()
    sampler = deck.sampler(1, weights=[0, 0, 0, 0, 1, 0, 0, 0])
    asked.wait()
    turns = []

    def take_turns():
        while not gate.wait(0.001):
            turns.append(None)

    pool.submit(take_turns)
    before = len(turns)
    del sampler
    print(len(turns) - before)
    gate.set()
    """
    # With the GIL held, the other thread gets a turn on either side at most.
    assert int(gated(script)[0]) > 10


def test_a_reset_that_waits_for_a_closing_sampler_does_not_deadlock_with_sample(python, tmp_path):
    script = """
    import faulthandler, sys, threading
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import suppress
    from pathlib import Path
    import numpy as np
    import motiondeck
    from support import ramps

    faulthandler.dump_traceback_later(50, exit=True)
    # Either sampler's clips fit, but not those of both.
    with ramps.open_deck(Path(sys.argv[1])) as deck, deck.pin(range(8)):
        budget = ramps.held_bytes(deck)
    deck = ramps.open_deck(Path(sys.argv[1]), budget=budget)
    trainer, done, samples = deck.sampler(6, lookahead=0), threading.Event(), []
    trainer.reset(clips=0)

    def train():
        while not done.is_set():
            trainer.reset(clips=0)
            with suppress(motiondeck.BudgetError):
                trainer.reset(clips=range(6))

    def sample():
        while not done.is_set():
            samples.append(trainer.sample(np.zeros(6), fields="root_pos")["root_pos"][5, 0])

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(train), pool.submit(sample)]
        for _ in range(500):
            with suppress(motiondeck.BudgetError), deck.sampler(4, lookahead=0) as evaluator:
                evaluator.reset(clips=range(6, 10))
        done.set()
        for other in others:
            other.result()
    print(*sorted({round(label) for label in samples}))
    """
    assert python(script, ramps.write(tmp_path / "clips", [60] * 10)).split() == ["0", "5"]
