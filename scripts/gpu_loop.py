"""A trainer's loop on cuda:0, over more G1 clips than the budget holds, with the viewer open.

It is the last stage of scripts/gpu-run. On a real GPU its arrays are torch's, and any sync that
torch makes in a step is an error. On the stand-in driver they are NumPy's.
"""

import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import httpx
import numpy as np
from scipy.spatial.transform import Rotation
from websockets.sync.client import connect

import motiondeck
from benchmarks import clips
from support import accuracy, reference
from support.settings import MIB, REAL_GPU, real_data

CLIPS, NUM_ENVS, BUDGET = 4000, 1024, 64 * MIB
STEPS = 5000 if REAL_GPU else 400
CHECKS, ROWS_A_CHECK = 20, 64
DT, FAILURE_RATE = 0.02, 0.01
# The viewer's request to show the first clip, after the protocol's version.
SHOW_FIRST_CLIP = struct.pack("<H", 3) + bytes([1, 0, 0])


class NumPyArrays:
    def envs(self) -> Any:
        return np.arange(NUM_ENVS)

    def random(self) -> Any:
        return np.random.default_rng().random(NUM_ENVS)

    def scatter(self, target: Any, mask: Any, values: Any) -> None:
        target[mask] = values

    def on_host(self, array: Any) -> Any:
        return array

    @contextmanager
    def forbidding_syncs(self) -> Iterator[None]:
        yield


class TorchArrays(NumPyArrays):
    def __init__(self) -> None:
        self.torch = import_module("torch")

    def envs(self) -> Any:
        return self.torch.arange(NUM_ENVS, device="cuda:0")

    def random(self) -> Any:
        return self.torch.rand(NUM_ENVS, device="cuda:0")

    def scatter(self, target: Any, mask: Any, values: Any) -> None:
        target.masked_scatter_(mask, values)

    def on_host(self, array: Any) -> Any:
        return array.cpu().numpy()

    @contextmanager
    def forbidding_syncs(self) -> Iterator[None]:
        self.torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            self.torch.cuda.set_sync_debug_mode("default")


def source_motions() -> list[reference.Motion]:
    """By clip id: the arrays that the files were written from."""
    robot = reference.Robot(real_data(clips.G1))
    return [
        reference.Motion(
            robot,
            clip["fps"],
            clip["root_pos"].astype(np.float64),
            Rotation.from_quat(clip["root_rot"]),
            clip["dof_pos"].astype(np.float64),
        )
        for clip in clips.g1_clips(CLIPS)
    ]


def check_viewer(http: httpx.Client, socket: Any) -> None:
    for path in ("/", "/ui/viewer.js", "/v1/stats", "/v1/clips/0/frames", "/metrics"):
        assert http.get(path).raise_for_status().content, f"{path} is empty"
    socket.send(SHOW_FIRST_CLIP)
    assert socket.recv(60), "the viewer's socket sent nothing"


def train(deck: motiondeck.Deck, http: httpx.Client, socket: Any) -> None:
    arrays = TorchArrays() if REAL_GPU else NumPyArrays()
    motions = source_motions()
    sampler = deck.sampler(NUM_ENVS, weights="adaptive")
    envs = arrays.envs()
    _, times = sampler.reset(envs)
    step_seconds = []
    for step in range(STEPS):
        start = time.perf_counter()
        with arrays.forbidding_syncs():
            times += DT
            failed = arrays.random() < FAILURE_RATE
            sampler.report(envs, times, failed)
            done = failed | (times >= sampler.durations)
            arrays.scatter(times, done, sampler.reset(done)[1])
            state = sampler.sample(times)
        step_seconds.append(time.perf_counter() - start)
        if step % (STEPS // CHECKS) == 0:
            rows = np.random.default_rng(step).choice(NUM_ENVS, ROWS_A_CHECK, replace=False)
            found = {name: arrays.on_host(values)[rows] for name, values in state.items()}
            ids, seconds = arrays.on_host(sampler.clips)[rows], arrays.on_host(times)[rows]
            expected = reference.sample(motions, ids, seconds.astype(np.float64))
            accuracy.assert_matches(found, expected, fps=clips.G1_FPS, label="loop")
            check_viewer(http, socket)

    median, slow = np.percentile(step_seconds, [50, 99]) * 1e6
    print(
        f"{STEPS:,} steps of {NUM_ENVS:,} environments: median {median:.0f} µs, p99 {slow:.0f} µs"
    )
    print("sampler:", sampler.stats())
    print("worst errors against MuJoCo:", accuracy.worst["loop"])


def main() -> None:
    source = clips.g1_folder(CLIPS)
    with motiondeck.open(source, **clips.g1_options(), device="cuda:0", budget=BUDGET) as deck:
        token = secrets.token_hex()
        url = deck.serve(port=0, token=token).url
        socket_url = f"{url.replace('http', 'ws')}/ui/socket"
        headers = {"Authorization": f"Bearer {token}"}
        with (
            httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http,
            connect(socket_url, additional_headers=headers, proxy=None, max_queue=None) as socket,
        ):
            train(deck, http, socket)
        (cache,) = deck.stats()["caches"]
        print("cache:", cache)
        assert cache["evictions"] > 0, "nothing was evicted"
        assert cache["peak_allocated_bytes"] <= BUDGET, "the budget was exceeded"


if __name__ == "__main__":
    main()
