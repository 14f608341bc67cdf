"""Compile the kernels to PTX, or check the committed PTX. Needs no GPU."""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = sorted((ROOT / "server/cache/kernels").glob("*.cu"))

# NVRTC 12.0 writes PTX 8.0, the newest that driver 525 loads.
NVRTC = ("nvidia-cuda-nvrtc-cu12", "12.0.140")
NVRTC_OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17"]
# The only series of ptxas that knows both ends of ARCHITECTURES.
PTXAS = ("nvidia-cuda-nvcc-cu12", "12.9")
ARCHITECTURES = [70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120]


class PtxError(Exception):
    """A failure to show as one message, without a traceback."""


@dataclass(frozen=True)
class Usage:
    """What ptxas says that one kernel needs for each thread."""

    kernel: str
    registers: int
    local_bytes: int


def installed_file(package: str, version: str, path: str) -> Path:
    """Find a file of one of NVIDIA's wheels, which must be of this version or series."""
    fix = "run: pip install -r tests/requirements.txt"
    try:
        found = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise PtxError(f"{package} {version} is not installed; {fix}") from None
    if not f"{found.version}.".startswith(f"{version}."):
        raise PtxError(f"{package} is {found.version}, but must be {version}; {fix}")
    return Path(str(found.locate_file(path)))


def compile_to_ptx(source: Path) -> bytes:
    """Compile CUDA source. Warnings count as errors, and the result names no folder."""
    folder = installed_file(*NVRTC, "nvidia/cuda_nvrtc/lib")
    # NVRTC opens this by its bare name, which resolves only if it is already loaded.
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.12"))
    nvrtc.nvrtcGetErrorString.restype = ctypes.c_char_p
    program = ctypes.c_void_p()

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nvrtc, function)(*arguments):
            raise PtxError(f"{function}: {nvrtc.nvrtcGetErrorString(status).decode()}")

    def fetch(function: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"{function}Size", program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        call(function, program, text)
        return text.value

    name = source.name.encode()
    call("nvrtcCreateProgram", ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    try:
        words = [*NVRTC_OPTIONS, b"--include-path=" + bytes(source.parent)]
        options = (ctypes.c_char_p * len(words))(*words)
        failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = fetch("nvrtcGetProgramLog").decode().strip()
        if failed or log:
            raise PtxError(f"{source.name} does not compile cleanly:\n{log}")
        return fetch("nvrtcGetPTX").rstrip() + b"\n"
    finally:
        call("nvrtcDestroyProgram", ctypes.byref(program))


def assemble(ptx: Path, architecture: int) -> list[Usage]:
    """Assemble PTX for one architecture, as the driver does when it loads it."""
    ptxas = installed_file(*PTXAS, "nvidia/cuda_nvcc/bin/ptxas")
    with tempfile.TemporaryDirectory() as scratch:
        cubin = Path(scratch, "kernel.cubin")
        command = [str(ptxas), "--verbose", f"--gpu-name=sm_{architecture}", "-o", str(cubin)]
        result = subprocess.run([*command, str(ptx)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise PtxError(f"ptxas refuses {ptx.name} for sm_{architecture}:\n{result.stderr}")
    usages = []
    for report in result.stderr.split("Compiling entry function '")[1:]:
        registers = re.search(r"Used (\d+) registers", report)
        local = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
        if registers is None or not local:
            raise PtxError(f"cannot read ptxas's report:\n{result.stderr}")
        usages.append(Usage(report.partition("'")[0], int(registers[1]), max(map(int, local))))
    if not usages:
        raise PtxError(f"{ptx.name} has no kernel")
    return usages


def check(source: Path, ptx: Path) -> None:
    """Fail unless the PTX is current, and runs from registers alone on every architecture."""
    if not ptx.exists() or ptx.read_bytes() != compile_to_ptx(source):
        raise PtxError(f"{ptx.name} is not what {source.name} compiles to; run scripts/ptx.py")
    # The stand-in runs the kernel's halves in turn, so it would not miss the barrier between them.
    if ptx.stem == "sample" and ptx.read_text().count("bar.sync") != 1:
        raise PtxError(f"{ptx.name} must have one barrier, before its staged results are written")
    for architecture in ARCHITECTURES:
        for usage in assemble(ptx, architecture):
            if usage.local_bytes:
                raise PtxError(
                    f"{usage.kernel} uses {usage.local_bytes} bytes of local memory on "
                    f"sm_{architecture}; look for arrays indexed at run time, sinf or cosf"
                )
            print(f"sm_{architecture:<4} {usage.kernel}: {usage.registers} registers")


def main() -> int:
    """Run the command line, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing: compare the PTX with the source, and assemble it for every GPU",
    )
    try:
        for source in SOURCES:
            ptx = source.with_suffix(".ptx")
            if parser.parse_args().check:
                check(source, ptx)
            else:
                ptx.write_bytes(compile_to_ptx(source))
                print(f"wrote {ptx.relative_to(ROOT)}")
    except (PtxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
