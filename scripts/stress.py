"""Run `motiondeck stress` at full size on the real G1 clips, and reload PHC's drop-in class.

It needs release builds of the binary, the stand-in driver and the package, as scripts/test-full
makes them. It exits with 1 if a promise is broken or the run was smaller than it should be.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.settings import BINARY, MIB, STANDIN, real_data

READS, EVICTIONS = 10_000_000, 100_000
CYCLES, BASELINE_CYCLE, MOST_GROWTH = 1000, 50, 5_000_000
BUDGET = 32 * MIB
SLOTS = 256


def verdict(is_met: bool, claim: str) -> bool:
    print("ok    " if is_met else "FAILED", claim, flush=True)
    return is_met


def standin_environment(folder: Path) -> dict[str, str]:
    """A stand-in GPU of this run's own, which logs its slabs to `folder / "slabs"`."""
    (folder / "libcuda.so").symlink_to(STANDIN)
    return os.environ | {
        "LD_LIBRARY_PATH": str(folder),
        "MOTIONDECK_STANDIN_MACHINE": str(os.getpid()),
        "MOTIONDECK_STANDIN_SLAB_LOG": str(folder / "slabs"),
    }


def stress(device: str, folder: Path) -> bool:
    robot = real_data("robots/g1_29dof/g1_29dof_rev_1_0.xml")
    command = [BINARY, "stress", real_data("dataset_g1_29dof_csv"), "--robot", robot, "--fps", 30]
    command += ["--source-quat", "xyzw", "--source-joint-order", "mjcf", "--store", folder]
    command += ["--device", device, "--budget", BUDGET, "--reads", READS, "--cycles", CYCLES]
    environment = None if device == "cpu" else standin_environment(folder)
    done = subprocess.run(
        [*map(str, command), "--json"], env=environment, capture_output=True, text=True
    )
    if not done.stdout:
        sys.exit(done.stderr)

    print(f"\n{device}" if device == "cpu" else f"\n{device}, on the stand-in driver")
    report = json.loads(done.stdout)
    results = [verdict(not it["broken"], describe(it)) for it in report["scenarios"]]
    churn = report["scenarios"][-1]
    is_large = churn["reads"] >= READS and churn["evictions"] >= EVICTIONS
    results.append(verdict(is_large, "churn ran to its full size"))
    is_quiet = "panicked" not in done.stderr and "violation" not in done.stderr
    results.append(verdict(is_quiet, "no panic, and no misuse of the driver"))
    if environment:
        peak = max(map(int, (folder / "slabs").read_text().split()))
        results.append(verdict(peak <= BUDGET, f"the driver's own peak: {peak:,} of {BUDGET:,}"))
    if not all(results):
        print(done.stderr, file=sys.stderr)
    return all(results) and done.returncode == 0


def describe(outcome: dict[str, Any]) -> str:
    counts = {key: value for key, value in outcome.items() if isinstance(value, (int, float))}
    figures = ", ".join(
        f"{key} {value:,.0f}" for key, value in (counts | outcome["figures"]).items()
    )
    return f"{outcome['name']}: {figures}" + (f"\n{outcome['broken']}" if outcome["broken"] else "")


def footprint() -> tuple[int, int, int]:
    """This process's resident bytes, descriptors and threads."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    descriptors, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
    return pages * os.sysconf("SC_PAGE_SIZE"), descriptors, threads


def reload_phc(folder: Path) -> bool:
    """Each load needs the pages of the one before, and its poses are checked against MuJoCo's."""
    import numpy as np
    import torch

    from motiondeck.compat.phc import MotionLibReal
    from support.datasets import write_phc
    from support.phc import load, phc_config, random_motions

    os.environ["XDG_CACHE_HOME"] = str(folder)
    motions = random_motions({f"clip{clip}": 30 + clip % 60 for clip in range(4 * SLOTS)})
    bodies = np.stack([motion.at_frames["body_pos"][15] for motion in motions.values()])
    config = phc_config(write_phc(folder / "clips.pkl", motions))
    library = MotionLibReal(config, budget=BUDGET, layout="bodies")
    slots, worst, measured = torch.arange(SLOTS), 0.0, {}
    for cycle in range(1, CYCLES + 1):
        load(library, SLOTS, random_sample=True)
        state = library.get_motion_state(slots, torch.full([SLOTS], 0.5))
        expected = bodies[np.asarray(library._curr_motion_ids)]
        worst = max(worst, np.abs(state["rg_pos"].numpy() - expected).max())
        if cycle in (BASELINE_CYCLE, CYCLES):
            measured[cycle] = footprint()

    growth, descriptors, threads = np.subtract(measured[CYCLES], measured[BASELINE_CYCLE])
    evictions = library._deck.stats()["caches"][0]["evictions"]
    print("\nPHC's load_motions, on the CPU")
    return verdict(
        growth <= MOST_GROWTH and max(descriptors, threads) <= 0 < evictions and worst < 1e-4,
        f"cycle {CYCLES:,} against {BASELINE_CYCLE}: bytes {growth:+,}, descriptors "
        f"{descriptors:+}, threads {threads:+}; evictions {evictions:,}, worst error {worst:.0e} m",
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = [stress("cpu", folder), stress("cuda:0", folder), reload_phc(folder)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
