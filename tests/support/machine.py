"""A made-up machine for a process that a test starts: its cgroups, PID namespace and NVML.

The product reads the files and calls the library that it always does. `tests/standin/machine` has
the two small libraries that answer.
"""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from support.process import Backend
from support.settings import MIB, REPO

GIB = 1024 * MIB
HOST_PID_NAMESPACE = 4026531836
NO_V1_LIMIT = 9223372036854771712


@cache
def _libraries():
    folder = tempfile.TemporaryDirectory(prefix="motiondeck-test-")
    for source, library in [("nvml.c", "libnvidia-ml.so.1"), ("proc.c", "libproc.so")]:
        source = REPO / "tests/standin/machine" / source
        subprocess.run(
            ["cc", "-shared", "-fPIC", source, "-o", library], cwd=folder.name, check=True
        )
    return folder


def _write(path, text):
    """At one stroke, since the process may be reading."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.replace(path)


class Machine:
    """It has 64 GiB with 60 left, and the process is in the cgroup /job/step, which has no limit.

    `mounted` is the cgroup that the mount shows, which in a container is not the root.
    """

    def __init__(self, root, version=2, mounted="/"):
        self.root, self.version, self.mounted = Path(root), version, mounted
        self._mount = self.root / "c groups"
        mount = f"{mounted} " + str(self._mount).replace(" ", r"\040")
        mounts = ["20 1 0:5 / /proc rw - proc proc rw"]
        if version == 1:
            groups = "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/other\n"
            mounts += [f"31 20 0:27 {mount} rw shared:9 - cgroup cgroup rw,memory"]
            mounts += ["32 20 0:28 / /none rw - cgroup cgroup rw,cpu,cpuacct"]
            mounts += ["33 20 0:29 / /none rw - cgroup2 cgroup2 rw"]
        else:
            groups = "0::/job/step\n"
            mounts += [f"31 20 0:27 {mount} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate"]
        _write(self.root / "proc/self/cgroup", groups)
        _write(self.root / "proc/self/mountinfo", "\n".join(mounts) + "\n")
        self.set_memory(64 * GIB, available=60 * GIB)
        self.set_cgroup("/job/step", limit=None, used=GIB)
        self.set_pid_namespace(HOST_PID_NAMESPACE)

    @property
    def env(self):
        preloaded = Path(_libraries().name, "libproc.so")
        return {"LD_PRELOAD": str(preloaded), "STANDIN_ROOT": str(self.root)}

    def around(self, backend, nvml=False):
        """That back end, on this machine."""
        env = backend.env | self.env
        if nvml:
            search = [_libraries().name, env.get("LD_LIBRARY_PATH", "")]
            env |= {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, search))}
            env |= {"STANDIN_NVML": str(self.root / "gpus")}
        return Backend(backend.device, env)

    def set_memory(self, total, available):
        lines = {"MemTotal": total, "MemFree": MIB, "MemAvailable": available}
        text = "".join(f"{name}:   {size // 1024} kB\n" for name, size in lines.items())
        _write(self.root / "proc/meminfo", text)

    def set_cgroup(self, path, limit, used, page_cache=0, inherited_limit=NO_V1_LIMIT, high=None):
        """`used` is what the kernel cannot take back, half of it shared memory."""
        half = page_cache // 2
        if self.version == 1:
            files = {"limit_in_bytes": limit or NO_V1_LIMIT, "usage_in_bytes": used + page_cache}
            counts = {"active_file": 0, "hierarchical_memory_limit": inherited_limit}
            counts |= {"total_cache": page_cache + used // 2, "total_rss": used // 2}
            counts |= {"total_inactive_file": half, "total_active_file": half}
        else:
            files = {"max": limit or "max", "high": high or "max", "current": used + page_cache}
            counts = {"anon": used // 2, "file": page_cache + used // 2, "shmem": used // 2}
            counts |= {"inactive_file": half, "active_file": half, "slab_reclaimable": 0}
        stat = "\n".join(f"{name} {count}" for name, count in counts.items())
        for name, value in ({"stat": stat} | files).items():
            _write(self._folder(path) / f"memory.{name}", f"{value}\n")

    def set_members(self, path, pids):
        _write(self._folder(path) / "cgroup.procs", "".join(f"{pid}\n" for pid in pids))

    def set_pid_namespace(self, number):
        link = self.root / "proc/self/ns/pid"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"pid:[{number}]")

    def set_gpu(self, uuid, total, used, utilization, compute=(), graphics=(), reserved=0):
        """`compute` and `graphics` are `{pid: bytes}`, and `utilization` is in percent."""
        lines = [f"{total} {reserved} {used} {utilization}"]
        for kind, processes in [("c", compute), ("g", graphics)]:
            lines += [f"{kind} {pid} {size}" for pid, size in dict(processes).items()]
        _write(self.root / "gpus" / uuid, "\n".join(lines))

    def _folder(self, path):
        return self._mount / Path(path).relative_to(self.mounted)
