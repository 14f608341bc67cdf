"""Disks that fill up and turn read-only: a real one where we may mount, and a simulated one."""

import atexit
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from support.process import CPU, eventually


@cache
def _shim():
    folder = tempfile.mkdtemp(prefix="motiondeck-test-")
    atexit.register(shutil.rmtree, folder)
    source, library = Path(__file__).with_name("disk_faults.c"), f"{folder}/faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


class Faults:
    """Makes `path` and what is below it fail, for processes with `env`: see disk_faults.c."""

    def __init__(self, path, scratch):
        self.path, self._file = path, scratch / "fault"
        self.env = {"LD_PRELOAD": _shim(), "FAULT_PATH": str(path), "FAULT_FILE": str(self._file)}
        self.backend = CPU.with_env(**self.env)

    @contextmanager
    def being(self, fault):
        self._file.write_text(fault)
        try:
            yield
        finally:
            self._file.unlink()

    def await_hold(self):
        eventually(self._file.with_suffix(".held").exists)


class Tmpfs:
    """A small disk in a mount namespace of its own, which others reach through /proc."""

    backend = CPU

    def __init__(self, folder):
        self.env, self._folder = {}, folder
        self._shell = subprocess.Popen(
            ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"]), "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.path = Path(f"/proc/{self._shell.pid}/root{folder}/store")

    def __enter__(self):
        if not self._mount("-t tmpfs -o size=4m none"):
            self.__exit__()
            pytest.skip("needs to mount a tmpfs; the simulated disk covers this")
        return self

    def __exit__(self, *_):
        self._shell.communicate()

    def _mount(self, arguments):
        with suppress(BrokenPipeError):
            self._shell.stdin.write(f"mount {arguments} '{self._folder}'; echo $?\n".encode())
        return self._shell.stdout.readline() == b"0\n"

    @contextmanager
    def being(self, fault):
        filler = self.path.with_name("filler")
        if fault == "full":
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(5 << 20))
        else:
            assert self._mount("-o remount,ro")
        yield
        assert self._mount("-o remount,rw")
        filler.unlink(missing_ok=True)
