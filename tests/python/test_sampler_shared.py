"""Samplers that train from a server: under torchrun, and through the server's restart."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import motiondeck
from support import ramps
from support.datasets import DEMO_ROBOT

JOB = Path(__file__).with_name("torchrun_job.py")


@pytest.fixture
def start(serve, tmp_path):
    folder = ramps.write(tmp_path / "clips", [2] * 12)
    orders = "--source-quat", "xyzw", "--source-joint-order", "mjcf"
    return lambda: serve(folder, "--robot", DEMO_ROBOT, *orders, "--socket", tmp_path / "s")


def torchrun(ranks, folder, run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes",
        1,
        "--nproc-per-node",
        ranks,
    ]
    command += ["--master-addr", "127.0.0.1", "--master-port", port, JOB, folder / "s", folder, run]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{run}{rank}.json").read_text()) for rank in range(ranks)]


def test_three_ranks_train_from_one_server_and_resume_on_two(start, tmp_path):
    start()
    first, second = torchrun(3, tmp_path, "first"), torchrun(2, tmp_path, "second")
    for job in (first, second):
        for rank in job:
            assert (rank["last"], rank["policy"]) == (job[0]["last"], job[0]["policy"])
            assert rank["holders"] == len(job)
            assert "differ in their dataset or `bin_seconds`" in rank["refusal"]
    assert min(first[0]["last"][:3]) > 0.2
    assert all(rank["first"] == first[0]["last"] for rank in second)
    assert second[0]["losses"][-1] < first[0]["losses"][0] / 100

    draws = [tuple(draw) for rank in first + second for draw in rank["draws"]]
    assert len(set(draws)) == len(draws) > 2000


def test_a_reset_goes_on_once_a_killed_server_is_back(start, tmp_path):
    server, deck = start(), motiondeck.connect(tmp_path / "s")
    sampler, twin = deck.sampler(8), ramps.open_deck(tmp_path / "clips").sampler(8)
    (clips, _), _ = sampler.reset(), twin.reset()
    sampler.draw(1), twin.draw(1)
    server.stop(signal.SIGKILL)
    with pytest.raises(motiondeck.ServerGoneError):
        sampler.reset([2, 5])
    ramps.assert_playing(sampler, clips, np.ones(8))

    start()
    np.testing.assert_array_equal(sampler.reset([2, 5]), twin.reset([2, 5]))
    ramps.assert_playing(sampler, twin.clips, np.ones(8))
    np.testing.assert_array_equal(sampler.draw(9)["root_pos"], twin.draw(9)["root_pos"])


def test_promise_4_no_environment_changes_clip_when_a_new_server_renumbers_them(start, tmp_path):
    (tmp_path / "clips" / f"{ramps.name(0)}.pkl").unlink()
    server, deck = start(), motiondeck.connect(tmp_path / "s")
    sampler = deck.sampler(2)
    sampler.reset(clips=[ramps.name(5), ramps.name(7)])
    server.stop(signal.SIGKILL)
    ramps.write(tmp_path / "clips", [2])
    start()
    deck.refresh(), sampler.refresh()
    with pytest.raises(motiondeck.ServerGoneError, match="reset every environment"):
        sampler.reset([1])
    ramps.assert_playing(sampler, [5, 7], np.ones(2))
    ramps.assert_playing(sampler, sampler.reset()[0], np.ones(2))


def test_an_attached_read_takes_no_room_from_other_processes(start, tmp_path):
    server, deck = start(), motiondeck.connect(tmp_path / "s")
    ramps.assert_at(deck.read(3)["root_pos"], 3, np.arange(21) / ramps.FPS)
    assert server.cache()["peak_allocated_bytes"] == 0
