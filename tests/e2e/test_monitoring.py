"""What a server says of the memory around it: the stats, `/metrics` and `top`."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.machine import GIB, Machine
from support.process import CPU, PATIENCE_S, Backend, eventually, refused, run, succeeded
from support.settings import BINARY, MIB
from support.standin import seeing


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def crowded(serve, standin, new_gpu, machine):
    """A server with a lease, on a 24 GiB GPU that this process has filled and left idle.

    Its `cuda:0` is the machine's second GPU, beside an empty one.
    """
    empty, gpu = new_gpu(), new_gpu()
    backend = machine.around(seeing(standin, gpu, empty), nvml=True)
    server = serve("--budget", "8MiB", backend=backend)
    server.lease([0, 1], owner="evaluation")
    machine.set_gpu(empty.uuid, 24 * GIB, used=0, utilization=50)
    machine.set_gpu(
        gpu.uuid,
        25 * GIB,
        reserved=GIB,
        used=23 * GIB,
        utilization=3,
        compute={server.process.pid: 2 * GIB, os.getpid(): 21 * GIB},
        graphics={os.getpid(): 21 * GIB},
    )
    return server, gpu


def metrics(server):
    """`{(name, device): value}`, by Prometheus's own parser."""
    answer = succeeded(server.http.get("/metrics"))
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    found = {}
    for family in text_string_to_metric_families(answer.text):
        assert family.documentation
        for name, labels, value, *_ in family.samples:
            assert family.type == ("counter" if name.endswith("_total") else "gauge")
            assert set(labels) <= {"device"}
            key = name.removeprefix("motiondeck_"), labels.get("device")
            assert key not in found
            found[key] = value
    return found


def top(*arguments, env=None):
    done = run("top", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def live_top(url, rows, columns):
    """Gives a function that returns the lines of the next whole screen."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    env = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen([BINARY, "top", url], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)

    def screen():
        seen = b""
        while not seen.endswith(b"\x1b[J"):
            assert select.select([ours], [], [], PATIENCE_S)[0]
            seen += os.read(ours, 1 << 16)
        lines = re.sub(r"\x1b\[[\d;]*[a-zA-Z]", "", seen.decode().split("\x1b[H")[-1]).splitlines()
        assert len(lines) < rows and max(map(len, lines)) <= columns
        return "\n".join(lines)

    try:
        yield screen
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait()
        os.close(ours)


def test_the_real_machine_agrees_with_proc(serve):
    server = serve()
    host = server.stats()["host"]
    total = int(re.search(r"MemTotal: *(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    assert host["limit_bytes"] < total if host["cgroup"] else host["limit_bytes"] == total
    assert 0 < host["available_bytes"] < host["limit_bytes"]
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    rss = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024
    assert host["rss_bytes"] == pytest.approx(rss, abs=4 * MIB)
    sizes = [process["bytes"] for process in host["processes"]]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] > rss


@pytest.mark.parametrize("version", [1, 2])
def test_the_host_is_what_the_tightest_limit_leaves(serve, tmp_path, version):
    machine = Machine(tmp_path, version)
    machine.set_cgroup("/job", limit=8 * GIB, used=3 * GIB, page_cache=4 * GIB)
    server = serve(backend=machine.around(CPU))

    def host():
        return [server.stats()["host"][key] for key in ("cgroup", "limit_bytes", "available_bytes")]

    assert host() == ["/job", 8 * GIB, 5 * GIB]
    assert server.cache()["budget_bytes"] == 2 * GIB
    machine.set_cgroup("/job/step", limit=4 * GIB, used=GIB)
    assert host() == ["/job/step", 4 * GIB, 3 * GIB]
    machine.set_memory(64 * GIB, available=2 * GIB)
    assert host() == [None, 64 * GIB, 2 * GIB]


def test_a_cgroup_that_throttles_is_a_limit_too(serve, machine):
    machine.set_cgroup("/job", limit=None, high=8 * GIB, used=3 * GIB)
    server = serve(backend=machine.around(CPU))
    assert server.cache()["budget_bytes"] == 2 * GIB
    for hard, high, outcome in [(16, 8, "stalls its processes"), (8, 16, "kills a process")]:
        machine.set_cgroup("/job", limit=hard * GIB, high=high * GIB, used=8 * GIB - 100 * MIB)
        host = server.stats()["host"]
        assert (host["limit_bytes"], host["available_bytes"]) == (8 * GIB, 100 * MIB)
        assert outcome in host["warning"]


def test_a_container_has_the_limit_of_a_cgroup_that_it_cannot_see(serve, tmp_path):
    machine = Machine(tmp_path, version=1, mounted="/job/step")
    machine.set_cgroup("/job/step", limit=None, used=GIB, inherited_limit=6 * GIB)
    host = serve(backend=machine.around(CPU)).stats()["host"]
    assert (host["limit_bytes"], host["available_bytes"]) == (6 * GIB, 5 * GIB)


def test_the_log_and_top_warn_and_name_who_has_the_memory(serve, machine):
    machine.set_cgroup("/job", limit=8 * GIB, used=GIB)
    server = serve(backend=machine.around(CPU))
    machine.set_members("/job/step", [server.process.pid])
    machine.set_members("/job/trainer", [os.getpid()])
    server.lease([0], owner="small")
    server.lease(range(12), owner="eval\x1b[2J\nuation")
    assert "low" not in server.stderr + top(server.url)
    assert metrics(server)["host_memory_low", None] == 0

    machine.set_cgroup("/job", limit=8 * GIB, used=8 * GIB - 700 * MIB)
    (line,) = eventually(lambda: re.findall("warning: host memory is low.*\n", server.stderr))
    assert "cgroup /job has 700.0 MiB of 8.0 GiB left" in line
    assert re.findall(r"\(pid (\d+)", line) == [str(os.getpid()), str(server.process.pid)]
    assert re.findall("`(.*?)`", line) == ["eval [2J uation", "small"]
    assert metrics(server)["host_memory_low", None] == 1
    shown = top(server.url)
    assert "warning: host memory is low: cgroup /job" in shown and "\x1b" not in shown


def test_a_cache_on_the_cpu_stops_short_of_the_limit_and_reads_go_on(serve, machine):
    machine.set_cgroup("/job", limit=GIB, used=GIB - 24 * MIB)
    server = serve("--budget", "128MiB", backend=machine.around(CPU))
    answer = server.http.post("/v1/leases", json={"clips": [0]})
    why = refused(answer, 507, "budget_exceeded")
    assert "cannot take another 8.0 MiB of host memory" in why
    assert "cgroup /job has 24.0 MiB of 1.0 GiB left" in why
    read_through = server.sample([0], [0.5])
    assert server.cache()["allocated_bytes"] == 0

    machine.set_cgroup("/job", limit=GIB, used=GIB - 40 * MIB)
    server.lease([0])
    assert server.sample([0], [0.5])["root_pos"] == pytest.approx(read_through["root_pos"])


def test_a_gpu_is_found_by_uuid_and_divided_among_its_processes(crowded):
    server, gpu = crowded
    own_name = Path("/proc/self/comm").read_text().strip()
    assert server.stats()["gpus"] == [
        {"device": "cuda:0", "uuid": gpu.uuid, "name": "Stand-in", "utilization": 0.03}
        | {"total_bytes": 24 * GIB, "used_bytes": 23 * GIB, "other_process_bytes": 21 * GIB}
        | {
            "processes": [
                {"pid": os.getpid(), "name": own_name, "bytes": 21 * GIB},
                {"pid": server.process.pid, "name": "motiondeck", "bytes": 2 * GIB},
            ]
        }
    ]
    shown = " ".join(top(server.url).split())
    assert "cuda:0 Stand-in, utilisation 3%" in shown
    assert "23.0 GiB of 24.0 GiB, 1.0 GiB free" in shown
    assert "Full but idle. The largest part, 21.0 GiB, is other processes." in shown
    assert f"{own_name} {os.getpid()} (21.0 GiB)" in shown


def test_many_processes_are_listed_rightly_on_a_535_driver(crowded, machine):
    server, gpu = crowded
    sizes = {5_000_000 + at: at * MIB for at in range(1, 31)}
    compute, graphics = list(sizes.items())[::2], list(sizes.items())[1::2]
    machine.set_gpu(gpu.uuid, 24 * GIB, GIB, utilization=0, compute=compute, graphics=graphics)
    listed = [(it["pid"], it["bytes"]) for it in server.stats()["gpus"][0]["processes"]]
    assert listed == list(reversed(sizes.items()))[:5]


def test_in_a_container_the_hosts_process_ids_are_not_taken_for_ours(crowded, machine):
    server, gpu = crowded
    machine.set_pid_namespace(4026532999)
    (seen,) = server.stats()["gpus"]
    assert seen["other_process_bytes"] is None
    assert [process["name"] for process in seen["processes"]] == ["", ""]
    assert ("gpu_other_process_bytes", "cuda:0") not in metrics(server)
    assert "23.0 GiB  outside the cache" in top(server.url)

    machine.set_gpu(gpu.uuid, 24 * GIB, used=3 * GIB, utilization=0, compute={1: 2 * GIB})
    assert server.stats()["gpus"][0]["other_process_bytes"] == GIB


def test_a_mig_instance_has_no_utilisation(crowded, machine):
    server, gpu = crowded
    (machine.root / "gpus" / gpu.uuid).unlink()
    assert server.stats()["gpus"] == []
    machine.set_gpu(gpu.uuid.replace("GPU", "MIG"), 10 * GIB, used=GIB, utilization=-1)
    (seen,) = server.stats()["gpus"]
    assert (seen["total_bytes"], seen["utilization"]) == (10 * GIB, None)


def test_without_nvml_the_rest_is_shown(serve, standin):
    server = serve(backend=standin)
    assert server.stats()["gpus"] == []
    assert "with no NVML" in top(server.url)
    assert metrics(server)["cache_budget_bytes", "cuda:0"] == 256 * MIB


def test_metrics_are_the_stats_and_their_number_does_not_grow(crowded):
    server, _ = crowded
    before = metrics(server)
    for lease in range(20):
        server.lease([1, 2], owner=f'run "{lease}"\n')
    found, stats = metrics(server), server.stats()
    assert found.keys() == before.keys()

    expected = {"cache_budget_bytes": 8 * MIB, "cache_held_clips": 3, "cache_holders": 21}
    expected |= {"cache_hits_total": 39, "cache_misses_total": 3, "gpu_utilization_ratio": 0.03}
    expected |= {"gpu_memory_bytes": 24 * GIB, "gpu_used_bytes": 23 * GIB}
    expected |= {"gpu_other_process_bytes": 21 * GIB}
    expected |= {"cache_largest_holder_bytes": max(it["bytes"] for it in stats["holders"])}
    assert {name: found[name, "cuda:0"] for name in expected} == expected
    for key, value in stats["caches"][0].items() - {("device", "cuda:0")}:
        assert (
            found.get((f"cache_{key}", "cuda:0"), found.get((f"cache_{key}_total", "cuda:0")))
            == value
        )
    assert found["host_limit_bytes", None] == 64 * GIB
    assert found["host_available_bytes", None] == 60 * GIB


def test_top_does_not_take_the_rest_of_a_slab_for_cached_clips(serve):
    server = serve("--budget", "1MiB")
    server.lease([0])
    server.trim()
    shown = top(server.url)
    assert re.search(r" 0 B +cached but not held", shown)
    assert re.search(r" KiB +empty pages", shown)


def test_top_and_metrics_take_the_token(serve):
    server = serve("--token", "secret")
    refused(server.http.get("/metrics"), 401, "unauthorized")
    for arguments, said in [([], "needs its token"), (["--token", "wrong"], "refuses the token")]:
        done = run("top", server.url, *arguments)
        assert done.returncode == 2 and said in done.stderr
    assert "Nothing is held" in top(server.url, env={"MOTIONDECK_TOKEN": "secret"})
    stats = json.loads(top(server.url.removeprefix("http://"), "--token", "secret", "--json"))
    server.http.headers["Authorization"] = "Bearer secret"
    assert stats["caches"] == server.stats()["caches"]


def test_top_says_what_is_wrong_with_an_address(serve, tmp_path):
    server = serve()
    for address, said in [(server.url + "/ui", "404"), (tmp_path / "deck.sock", "give the URL")]:
        done = run("top", address)
        assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_top_follows_a_server_on_a_terminal_and_outlasts_it(serve):
    server = serve()
    with live_top(server.url, rows=24, columns=80) as screen:
        assert "Nothing is held" in screen()
        for lease in range(30):
            server.lease(range(lease % 12 + 1), owner="a long name " * 10)
        eventually(lambda: re.search(r"12 held of 12.*\nand \d+ more$", screen(), re.S))
        server.stop()
        eventually(lambda: "As of" in screen())


def test_eight_gpus_fit_on_a_small_terminal(serve, standin):
    devices = [f"cuda:{ordinal}" for ordinal in range(8)]
    backend = Backend(",".join(devices), standin.with_env(MOTIONDECK_STANDIN_DEVICES=8).env)
    with live_top(serve(backend=backend).url, rows=24, columns=80) as screen:
        shown = screen()
    assert re.findall(r"^(cuda:\d) +256.0 MiB", shown, re.M) == devices
    assert "\nhost" in shown
