"""Progress bars. The work is made long by a server that holds its clips back until a bar shows."""

import os
import pty
import select
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import motiondeck
from support.network import FaultyProxy
from support.process import PATIENCE_S
from support.settings import BINARY

EXPORT = "import motiondeck, sys; motiondeck.connect(sys.argv[1], device='cpu').export('all.deck')"


class HoldingProxy(FaultyProxy):
    def __init__(self, upstream):
        self.may_send_clips = threading.Event()
        super().__init__(upstream)

    def _answer(self, request):
        if request.path.endswith("/clips"):
            self.may_send_clips.wait(PATIENCE_S)
        return super()._answer(request)


@pytest.mark.parametrize(
    ("command", "verb"),
    [
        ([BINARY, "info", "--mirror"], "downloading"),
        ([BINARY, "export", "--format", "csv", "--out", "out"], "exporting"),
        ([sys.executable, "-c", EXPORT], "exporting"),
    ],
    ids=["download", "export", "python"],
)
def test_long_work_shows_a_bar_on_a_terminal(command, verb, serve, tmp_path):
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "PYTHONPATH": str(Path(motiondeck.__file__).parents[1])}
    options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "stderr": terminal}
    with (
        HoldingProxy(serve().url) as proxy,
        subprocess.Popen([*command, proxy.url], **options) as process,
    ):
        shown = b""
        while b"0/12 clips" not in shown and select.select([screen], [], [], PATIENCE_S)[0]:
            shown += os.read(screen, 4096)
        proxy.may_send_clips.set()
        printed, _ = process.communicate(timeout=PATIENCE_S)
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0, shown
    assert verb.encode() in shown and b"0/12 clips" in shown
    assert verb.encode() not in printed
