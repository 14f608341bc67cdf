"""The examples, run as their README says."""

import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from support.datasets import JOINTED_ROBOT, generated
from support.process import PATIENCE_S
from support.settings import REPO


@contextmanager
def running(example, *arguments):
    """Gives its lines until it waits for Enter, which it gets after the block."""
    command = [sys.executable, REPO / "examples" / example, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield "".join(takewhile(lambda line: "press Enter" not in line, process.stdout))
            process.communicate("\n", timeout=PATIENCE_S)
        finally:
            process.kill()
    assert process.returncode == 0


def test_training_tracks_better_and_links_to_its_failures():
    with running("train.py", "--iterations", 6) as output:
        scores = r"evaluated 12 clips by PHC's protocol at 50 Hz: 100% succeed, mpjpe_g is (\S+) mm"
        before, after = map(float, re.findall(scores, output))
        assert after < 0.7 * before
        # The tracker's errors in training, in metres, are of the size that the evaluator finds.
        first = float(re.search(r"iteration 1: (\S+) m", output)[1])
        assert 1000 * first == pytest.approx(before, rel=0.3)
        # No force that holds the robot up can stand in for a leap.
        assert "drawn most: jump," in output
        assert "ghost beside jump\n" in output

        url = re.search(r"viewer: (\S+)", output)[1]
        clips = {clip["name"]: clip for clip in httpx.get(f"{url}/v1/clips").json()["clips"]}
        links = re.findall(r"failed: (\S+)", output)
        assert 0 < len(links) < len(clips)
        for link in links:
            view = parse_qs(urlsplit(link).fragment)
            assert link.startswith(url)
            assert 0 < int(view["frame"][0]) < clips[view["clip"][0]]["frames"]


@pytest.mark.parametrize("robot", ["demo", "balls and slides"])
def test_playback_matches_mujoco_throughout_the_reloads(robot, tmp_path):
    flags = []
    if robot != "demo":
        generated(tmp_path, [40, 70], JOINTED_ROBOT)
        flags = ["--clips", tmp_path, "--robot", JOINTED_ROBOT, "--fps", 30]
    with running("playback.py", "--reloads", 50, *flags) as output:
        played = re.search(r"played (\d+) poses during 50 reloads, within (\S+) m", output)
    assert int(played[1]) > 1
    assert float(played[2]) < 1e-4
