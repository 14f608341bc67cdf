"""Runs the binary as a user would: one command at a time, or as a server."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
import pytest
import safetensors.numpy

from support.settings import BINARY, PAGE

# Only there to end a test that hangs: nothing is timed.
PATIENCE_S = 180


@dataclass(frozen=True)
class Backend:
    """A `--device` and the environment that makes it usable."""

    device: str
    env: dict = field(default_factory=dict)

    def with_env(self, **env):
        return Backend(self.device, self.env | {name: str(value) for name, value in env.items()})


CPU = Backend("cpu")


def eventually(condition):
    """Waits until `condition()` is true, and returns what it gave."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


def assert_no_crash(stderr):
    for mark in ("panicked", "stand-in violation:"):
        assert mark not in stderr, f"motiondeck crashed:\n{stderr}"


def _command(arguments):
    if not BINARY.exists():
        pytest.fail(f"no binary at {BINARY}: run scripts/test, or set MOTIONDECK_BIN", False)
    return [str(BINARY), *map(str, arguments)]


def _environment(folder, env):
    """Keeps the automatic store out of the cache folder of whoever runs the tests."""
    return os.environ | {"XDG_CACHE_HOME": str(Path(folder) / "cache")} | (env or {})


def run(*arguments, env=None, cwd=None):
    """Runs one command to its end and returns the `CompletedProcess`."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            _command(arguments),
            env=_environment(folder, env),
            cwd=cwd or folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
    assert_no_crash(done.stderr)
    assert done.returncode >= 0, f"killed by signal {-done.returncode}:\n{done.stderr}"
    return done


def info(*arguments):
    """An `info` that must succeed. Returns its report and its stderr."""
    done = run("info", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


class Server:
    """`motiondeck serve ARGUMENTS` on a free loopback port, with a store of its own.

    `http` is a client for it, safe to share between threads. The other methods are the routes
    that most tests need, and fail the test on any answer but success.
    """

    def __init__(self, *arguments, backend=CPU, store=None, port=0):
        self._folder = tempfile.TemporaryDirectory(prefix="motiondeck-test-")
        folder = Path(self._folder.name)
        self._log = folder / "stderr"
        self._final_log = None
        options = ["--port", port, "--store", store or folder / "store", "--device", backend.device]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                _command(["serve", *arguments, *options]),
                env=_environment(folder, backend.env),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
        line = self.process.stdout.readline() if ready else ""
        listening = re.fullmatch(r"listening on (http://127\.0\.0\.1:\d+)\n", line)
        if not listening:
            self._end()
            pytest.fail(f"the server did not start; stdout {line!r}, stderr:\n{self.stderr}", False)
        self.url = listening[1]
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)
        # Some GPU machines run gVisor, whose kernel cannot tell users apart.
        if made := re.search(r"has made a token.*?#token=(\w+)", self.stderr, re.DOTALL):
            self.http.headers["Authorization"] = f"Bearer {made[1]}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def stderr(self):
        return self._log.read_text() if self._final_log is None else self._final_log

    def stop(self, how=signal.SIGTERM):
        """Ends the server, once, and returns its exit code. Fails if it had died or crashed."""
        if self._final_log is None:
            early_exit = self.process.poll()
            self.http.close()
            self._end(how)
            assert_no_crash(self.stderr)
            assert early_exit is None, f"the server died with {early_exit}:\n{self.stderr}"
        return self.process.returncode

    def await_exit(self):
        """For a server that has been sent a signal. Returns its exit code."""
        self.process.wait(PATIENCE_S)
        self.http.close()
        self._end()
        assert_no_crash(self.stderr)
        return self.process.returncode

    def _end(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process.stdout.close()
        self._final_log = self._log.read_text()
        self._folder.cleanup()

    def get(self, path, **params):
        return succeeded(self.http.get(path, params=params)).json()

    def clips(self):
        """Every clip, by id."""
        clips = []
        while page := self.get("/v1/clips", offset=len(clips), limit=1000)["clips"]:
            clips += page
        return clips

    def clip(self, clip):
        return self.get(f"/v1/clips/{clip}")

    def resident(self):
        """The ids of the clips in the cache."""
        return {clip["id"] for clip in self.clips() if clip["resident"]}

    def stats(self):
        return self.get("/v1/stats")

    def cache(self):
        """The accounts of the one cache."""
        (cache,) = self.stats()["caches"]
        return cache

    def sample(self, clips, times=None, **options):
        """`POST /v1/sample` with a JSON body; returns arrays by field."""
        body = {"clips": clips} | ({} if times is None else {"times": times}) | options
        body = {key: np.asarray(value).tolist() for key, value in body.items()}
        return arrays(self.http.post("/v1/sample", json=body))

    def frames(self, clip, **params):
        return arrays(self.http.get(f"/v1/clips/{clip}/frames", params=params))

    def lease(self, clips, **options):
        """Takes a lease and returns its name."""
        body = {"clips": [int(clip) for clip in clips]} | options
        return succeeded(self.http.post("/v1/leases", json=body), 201).json()["lease"]

    def lease_the_whole_budget(self, **options):
        """Leases clips from id 0 up, as many as fit, and returns the lease's name."""
        spare = self.cache()["budget_bytes"] - PAGE
        sizes = np.cumsum([clip["bytes"] for clip in self.clips()])
        return self.lease(np.flatnonzero(sizes <= spare), **options)

    def release(self, lease):
        succeeded(self.http.delete(f"/v1/leases/{lease}"), 204)

    def trim(self):
        return succeeded(self.http.post("/v1/trim")).json()


def succeeded(response, status=200):
    assert response.status_code == status, f"{response.status_code}: {response.text[:2000]}"
    return response


def arrays(response):
    return safetensors.numpy.load(succeeded(response).content)


def refused(response, status, code):
    """Checks an error's status and shape, and returns its message."""
    body = succeeded(response, status).json()
    assert set(body) == {"error"}
    assert body["error"]["code"] == code
    assert body["error"]["message"]
    return body["error"]["message"]
