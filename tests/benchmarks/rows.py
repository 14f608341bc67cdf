"""What can be measured. Each row has a process of its own, since settings are read only once."""

import multiprocessing
import os
import sys
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from unittest import mock

import pytest

from benchmarks import clips
from benchmarks.figure import Figure, Skipped

# glibc keeps what is freed, so that no temporary or result is faulted in anew on each call. That
# is for PyTorch's sake, since motiondeck keeps the memory of its results anyway.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
ONE_THREAD = NO_PAGE_FAULTS | {"MOTIONDECK_THREADS": "1", "OMP_NUM_THREADS": "1"}
TWO_THREADS = NO_PAGE_FAULTS | {"MOTIONDECK_THREADS": "2", "OMP_NUM_THREADS": "2"}
AVX2 = ONE_THREAD | {"MOTIONDECK_SIMD": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}


@dataclass(frozen=True)
class Row:
    """`function` names a generator of figures in this package."""

    group: str
    function: str
    environment: dict[str, str] = field(default_factory=dict)


ROWS = {
    "sample": Row("sampling", "sampling.sample", ONE_THREAD),
    "threads": Row("sampling", "sampling.threads", TWO_THREADS),
    "sizes": Row("sampling", "sampling.sizes", ONE_THREAD),
    "balls": Row("sampling", "sampling.balls", ONE_THREAD),
    "avx2": Row("sampling", "sampling.avx2", AVX2),
    "phc": Row("sampling", "sampling.phc", ONE_THREAD),
    "one-query": Row("sampling", "sampling.one_query", ONE_THREAD),
    "frames": Row("frames", "frames.sizes"),
    "memory": Row("scale", "scale.memory"),
    "restart": Row("scale", "scale.restart"),
    "sampler": Row("scale", "loading.sampler", ONE_THREAD),
    "sampler-threads": Row("scale", "loading.sampler", TWO_THREADS),
    "cold-pin": Row("scale", "loading.cold_pin"),
    "http": Row("scale", "serving.sample"),
    "evaluate": Row("scale", "evaluating.memory", {"MOTIONDECK_THREADS": "1"}),
    "ptxas": Row("cuda", "cuda.kernels"),
    "stand-in": Row("cuda", "cuda.calls"),
    "gpu-sample": Row("gpu", "sampling.gpu", ONE_THREAD),
    "gpu-kernel": Row("gpu", "gpu.kernel", ONE_THREAD),
    "gpu-host": Row("gpu", "gpu.host", ONE_THREAD),
    "gpu-reset": Row("gpu", "gpu.reset", ONE_THREAD),
    "gpu-reset-scale": Row("gpu", "gpu.reset_scale", ONE_THREAD),
    "gpu-evaluate": Row("gpu", "evaluating.gpu_step", ONE_THREAD),
    "gpu-open": Row("gpu", "gpu.first_open", ONE_THREAD),
    "gpu-mjlab": Row("gpu", "mjlab_terms.gpu_step", ONE_THREAD),
    "mjlab": Row("mjlab", "mjlab_terms.step", ONE_THREAD),
    "select": Row("curation", "curation.select"),
    "queries": Row("curation", "curation.queries"),
    "native": Row("native", "native.kernels"),
    "import": Row("import", "importing.files"),
    "bookkeeping": Row("bookkeeping", "bookkeeping.step"),
    "reset-scale": Row("bookkeeping", "bookkeeping.reset", ONE_THREAD),
    "attached": Row("attached", "attached.processes", ONE_THREAD),
    "remote": Row("remote", "remote.cold_pins"),
    "viewer": Row("viewer", "viewer.browser"),
}
GROUPS = {
    row.group: [name for name in ROWS if ROWS[name].group == row.group] for row in ROWS.values()
}
DEFAULT_GROUPS = ["sampling", "frames", "scale", "cuda"]


@dataclass
class Outcome:
    figures: list[Figure] = field(default_factory=list)
    skipped: str | None = None
    failed: str | None = None

    @property
    def is_good(self) -> bool:
        return self.failed is None and all(figure.met is not False for figure in self.figures)


def run(row: Row) -> Outcome:
    caches = {
        "TORCHINDUCTOR_CACHE_DIR": str(clips.folder() / "inductor"),
        "XDG_CACHE_HOME": str(clips.folder() / "cache"),
    }
    with (
        mock.patch.dict(os.environ, caches | row.environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        result = process.submit(measure, row.function)
        if death := result.exception():
            return Outcome(failed=str(death))
        return result.result()


def measure(function: str) -> Outcome:
    """A row that fails keeps the figures that it had, and the other rows still run."""
    warnings.filterwarnings("ignore", "(?s).*left out .* meshes")
    module, name = function.split(".")
    outcome = Outcome()
    try:
        outcome.figures.extend(getattr(import_module(f"benchmarks.{module}"), name)())
    except (Skipped, pytest.skip.Exception) as reason:
        outcome.skipped = str(reason)
    except (Exception, pytest.fail.Exception) as error:
        traceback.print_exc(file=sys.stderr)
        outcome.failed = f"{type(error).__name__}: {error}".splitlines()[0]
    return outcome
