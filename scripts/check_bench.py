"""Check a `motiondeck bench --json` report on G1 clips against the project's targets."""

import json
import sys
from pathlib import Path

LEAST_SPEEDUP = 5
MOST_BYTES_A_FRAME = 96


def main(path: Path) -> int:
    report = json.loads(path.read_text())
    ms = {timing["path"]: timing["ms"] for timing in report["timings"]}
    speedup = ms["scalar reference, 1 thread"] / ms["cpu, 1 thread"]
    results = {
        f"one core is {speedup:.2f} times the reference (at least {LEAST_SPEEDUP})": (
            speedup >= LEAST_SPEEDUP
        )
    }
    for clips in ("dataset", "clips_of_366_frames"):
        size = report["bytes_per_frame"][clips]
        claim = f"{clips}: {size:.1f} bytes a frame (at most {MOST_BYTES_A_FRAME})"
        results[claim] = size <= MOST_BYTES_A_FRAME
    for claim, met in results.items():
        print("ok    " if met else "MISSED", claim)
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
