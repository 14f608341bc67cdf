"""A sampler's use of torch.distributed, which it never imports first."""

from __future__ import annotations

import os
import sys
from typing import Any

from motiondeck import _native
from motiondeck._errors import QueryError


def _distributed() -> Any:
    """The module, if this process is in a process group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank() -> int:
    distributed = _distributed()
    if distributed:
        return int(distributed.get_rank())
    text = os.environ.get("RANK") or "0"
    if not text.isdecimal():
        raise QueryError(f"the environment's RANK is {text!r}; set it to an integer, or give rank=")
    return int(text)


def _reduces_on_cpu(distributed: Any, group: Any) -> bool:
    # A group made with no backend named is "undefined", and on a GPU machine has NCCL alone.
    if hasattr(distributed, "get_backend_config"):
        return "cpu:" in distributed.get_backend_config(group)
    backends = str(distributed.get_backend(group))
    return "nccl" not in backends or "gloo" in backends


def merge(core: _native.Sampler, gpu: int | None, group: Any) -> None:
    """Sums every rank's counts of attempts and failures, and gives each rank the sum."""
    distributed = _distributed()
    if not distributed or distributed.get_world_size(group) <= 1:
        return
    torch = sys.modules["torch"]
    device = torch.device("cpu")
    if not _reduces_on_cpu(distributed, group):
        device = torch.device("cuda", torch.cuda.current_device() if gpu is None else gpu)

    # Arrays of unequal lengths would crash or hang the collective, so ranks compare
    # fingerprints first.
    fingerprint = core.fingerprint() >> 1
    extremes = torch.tensor([fingerprint, -fingerprint], dtype=torch.int64, device=device)
    distributed.all_reduce(extremes, distributed.ReduceOp.MAX, group)
    if extremes.tolist() != [fingerprint, -fingerprint]:
        raise QueryError(
            "the ranks' samplers differ in their dataset or `bin_seconds`; open the same sources "
            "with the same options on every rank, and refresh them together"
        )
    counts = torch.from_numpy(core.bin_counts(distributed.get_rank(group) == 0)).to(device)
    distributed.all_reduce(counts, distributed.ReduceOp.SUM, group)
    core.merge(counts.cpu().numpy().tobytes())
