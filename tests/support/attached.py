"""Processes that attach to a server, and what the system says of their memory."""

import os
import re
import select
import signal
import subprocess
import sys
import textwrap
from ast import literal_eval
from pathlib import Path

from support.process import CPU, PATIENCE_S

# Runs each line of its input, which is a string of code, and prints what that left in `answer`.
LOOP = """
import ast, os, sys, numpy as np, motiondeck
deck = motiondeck.connect(sys.argv[1], device=sys.argv[2])
for line in sys.stdin:
    answer = None
    exec(ast.literal_eval(line))
    print(repr(answer), flush=True)
"""

# Reads a frame on every page of every clip, since a process is charged only for what it touches.
PIN_AND_READ_ALL = """
pin = deck.pin()
for clip, frames in enumerate(deck.num_frames):
    frames = np.arange(0, frames, 32)
    pin.sample(np.full(len(frames), clip), frames=frames, fields=["root_pos", "dof_pos"])
"""


class Client:
    """A Python process whose `deck` is attached to `socket`. `wrapper` goes before its command."""

    def __init__(self, socket, backend=CPU, wrapper=()):
        search = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            [*wrapper, sys.executable, "-c", LOOP, socket, backend.device],
            env=os.environ | search | backend.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Ends it and whatever it forked. Its group's id cannot be reused until it is reaped."""
        os.killpg(self.pid, signal.SIGKILL)
        self.process.communicate()

    def start(self, code):
        print(repr(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def finish(self):
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
        line = self.process.stdout.readline() if ready else ""
        assert line, "the client failed or hung; see its stderr"
        return literal_eval(line)

    def run(self, code):
        self.start(code)
        return self.finish()

    def kill(self):
        """As `kill -9`, which spares its children."""
        os.kill(self.pid, signal.SIGKILL)

    def suspend(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)


def proportional_bytes(pid, mapping=""):
    """A process's PSS: in the mappings whose name has `mapping`, or else in all."""
    parts = re.findall(r"^\w+-\w+ (.*)$(?s:.*?)^Pss: +(\d+)", _smaps(pid), re.MULTILINE)
    return 1024 * sum(int(kib) for name, kib in parts if mapping in name)


def cache_bytes(*pids):
    """The memory of a shared CPU cache that these processes take together."""
    return sum(proportional_bytes(pid, "memfd:motiondeck") for pid in pids)


def _smaps(pid):
    return Path(f"/proc/{pid}/smaps").read_text()
