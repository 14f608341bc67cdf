"""`motiondeck stress`: each scenario briefly, and that it fails when it should."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import datasets
from support.process import CPU, PATIENCE_S, eventually, run
from support.reference import Robot
from support.settings import BINARY, MIB, REAL_GPU, REPO
from support.standin import UNKNOWN, seeing

BUDGET = 4 * MIB
BRIEFLY = ["--budget", BUDGET, "--reads", 10_000, "--cycles", 55]


def stress(scenario, *arguments, backend=CPU):
    options = ["--scenario", scenario, "--device", backend.device, "--json"]
    done = run("stress", *arguments, *BRIEFLY, *options, env=backend.env)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1), done.stderr
    (outcome,) = report["scenarios"]
    return outcome


@pytest.mark.parametrize("scenario", ["evaluation", "host", "workers", "plan", "churn"])
def test_promise_2_every_scenario_keeps_to_the_budget(scenario, backend, request, tmp_path):
    log = tmp_path / "slabs"
    if on_standin := backend != CPU and not REAL_GPU:
        backend = seeing(backend, request.getfixturevalue("gpu"))
        backend = backend.with_env(MOTIONDECK_STANDIN_SLAB_LOG=log)
    outcome = stress(scenario, backend=backend)
    assert (outcome["broken"], outcome["wrong_poses"]) == (None, 0)
    assert outcome["reads"] > (10_000 if scenario == "churn" else 1000)
    assert outcome["evictions"] > 100 or scenario == "workers"
    assert outcome["kills"] >= {"churn": 11, "workers": 4}.get(scenario, 0)
    assert BUDGET / 2 < outcome["peak_bytes"] <= BUDGET
    if on_standin:
        assert max(map(int, log.read_text().split())) == outcome["peak_bytes"]


def test_promise_6_reloads_leave_no_memory_descriptor_or_thread(backend):
    outcome = stress("reloads", backend=backend)
    assert (outcome["broken"], outcome["figures"]["cycles"]) == (None, 55)
    assert outcome["evictions"] > 100


def test_the_page_on_memory_names_tests_that_exist():
    folders = [REPO / "server", REPO / "tests"]
    files = [file for it in folders for kind in ("*.rs", "*.py") for file in it.rglob(kind)]
    tests = set(re.findall(r"promise_(\d)_(\w+)\(", "".join(map(Path.read_text, files))))
    rows = re.findall(r"^\| (\d) \|.*\|(.*)\|$", (REPO / "docs/memory.md").read_text(), re.M)
    named = {(number, name) for number, cell in rows for name in re.findall(r"`(\w+)`", cell)}
    assert {number for number, _ in named} == set("1234567")
    assert named <= tests


def test_a_wrong_pose_fails_the_run(standin):
    outcome = stress("host", backend=standin.with_env(MOTIONDECK_STANDIN_CORRUPT=1))
    assert outcome["wrong_poses"] == outcome["reads"] > 0
    assert outcome["broken"].startswith("promise 4: `root_pos` of")


def test_a_clients_failure_fails_the_run(standin):
    failing = f"cuMemImportFromShareableHandle:2:{UNKNOWN}"
    outcome = stress("workers", backend=standin.with_env(MOTIONDECK_STANDIN_FAIL=failing))
    assert "a worker" in outcome["broken"]


def test_it_takes_the_users_clips_and_says_which_it_leaves_out(tmp_path):
    datasets.generated(tmp_path, [1, 2, 30, 40, 2000])
    odd = len(Robot(datasets.ODD_ROBOT).dof_names)
    datasets.write_csv(tmp_path / "odd.csv", datasets.wander(9, odd, seed=0))
    robots = ["--robot", datasets.DEMO_ROBOT, "--robot", datasets.ODD_ROBOT]
    options = [*robots, "--fps", 30, "--layout", "bodies", "--scenario", "host"]
    done = run("stress", tmp_path, *options, "--device", "cpu", *BRIEFLY)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "leaving out 2 clips" in done.stderr
    assert done.stdout.endswith("Every promise was kept.\n")


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (["--budget", "64KiB"], "give --budget 32.0MiB"),
        (["--scenario", "everything"], "evaluation, host"),
        (["--cycles", "50"], "51"),
    ],
)
def test_a_mistake_is_not_a_finding(mistake, fix):
    done = run("stress", "--device", "cpu", *mistake)
    assert (done.returncode, done.stdout) == (2, "")
    assert fix in done.stderr


def test_it_starts_its_processes_from_the_python_package_too(tmp_path):
    options = ["--scenario", "workers", "--device", "cpu", "--store", tmp_path, "--json"]
    command = [sys.executable, "-m", "motiondeck", "stress", *map(str, options + BRIEFLY)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["kills"] == 4


def test_killing_it_leaves_no_process_behind(tmp_path):
    def processes():
        def is_ours(command):
            try:
                return os.fsencode(tmp_path) in command.read_bytes()
            except OSError:
                return False

        return sum(map(is_ours, Path("/proc").glob("[0-9]*/cmdline")))

    options = ["--scenario", "churn", "--reads", str(10**12), "--device", "cpu", "--budget", "2MiB"]
    command = [BINARY, "stress", *options, "--store", tmp_path]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            eventually(lambda: processes() >= 8)
        finally:
            process.kill()
    eventually(lambda: processes() == 0)
