"""`doctor` and `bench`. Their timings are only checked to be there."""

import json

from support import datasets
from support.process import run
from support.reference import ALL_FIELDS


def test_doctor_passes_a_sound_gpu(cuda):
    done = run("doctor", "--json", env=cuda.env)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["ok"], report["device"]) == (True, "cuda:0")
    assert all(check["ok"] for check in report["checks"])
    assert any("tracker" in check["name"] for check in report["checks"])
    assert any("eviction" in check["name"] for check in report["checks"])
    assert set(report["errors"]) == {*ALL_FIELDS, "channels"}
    assert all(error["largest"] <= error["limit"] for error in report["errors"].values())
    assert any(t["path"].startswith("cuda:0") and t["ms"] > 0 for t in report["timings"])


def test_doctor_fails_a_gpu_that_gives_wrong_numbers(standin):
    corrupt = standin.with_env(MOTIONDECK_STANDIN_CORRUPT=1)
    done = run("doctor", "--device", "cuda:1", env=corrupt.env)
    assert done.returncode == 1, done.stdout + done.stderr
    for word in ("cuda:1", "stand-in", "root_pos", "1.0e-2", "FAILED  a tracker"):
        assert word in done.stdout


def test_bench_times_the_reference_the_cpu_and_the_gpu(cuda):
    done = run("bench", "--device", "cuda:0", env=cuda.env)
    assert done.returncode == 0, done.stderr
    for word in ("4096", "scalar reference", "cpu, 1 thread", "cuda:0", "bytes a frame"):
        assert word in done.stdout


def test_a_g1_frame_costs_at_most_96_bytes(serve):
    dataset = datasets.g1_csv()
    report = json.loads(run("bench", *dataset.arguments, "--device", "cpu", "--json").stdout)
    assert (report["queries"], report["bodies"], report["dofs"]) == (4096, 30, 29)
    assert set(report["bytes_per_frame"]) == {"dataset", "clips_of_366_frames"}
    assert max(report["bytes_per_frame"].values()) <= 96

    server = serve(*dataset.arguments)
    server.lease(range(len(dataset.names)))
    frames = sum(motion.frames for motion in dataset.motions)
    assert report["bytes_per_frame"]["dataset"] == server.cache()["held_bytes"] / frames
