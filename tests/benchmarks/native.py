"""`motiondeck bench`: the kernels from Rust beside their scalar definition, and a frame's size."""

import json
from collections.abc import Iterator

from benchmarks import clips
from benchmarks.figure import Figure, Target
from support.process import run
from support.settings import real_data


def kernels() -> Iterator[Figure]:
    g1 = [real_data("dataset_g1_29dof_csv"), "--robot", real_data(clips.G1), "--fps", 30]
    for name, source, is_targeted in [
        ("G1", g1, True),
        ("G1 in the `compact` layout", [*g1, "--layout", "compact"], False),
        ("G1 in the `bodies` layout", [*g1, "--layout", "bodies"], False),
        ("SMPL", [real_data("phc_smpl_pkl"), "--robot", real_data(clips.SMPL)], False),
    ]:
        done = run("bench", *source, "--device", "cpu", "--json")
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        taken = {timing["path"]: timing["ms"] / 1e3 for timing in report["timings"]}
        speed, size = (Target("faster", 5), Target("most", 96)) if is_targeted else (None, None)
        baselines = {"scalar": taken["scalar reference, 1 thread"]}
        yield Figure(f"{name}: 4,096 queries", taken["cpu, 1 thread"], "s", baselines, speed)
        each = report["bytes_per_frame"]
        yield Figure(f"{name}: a frame", max(each.values()), "bytes", target=size)
