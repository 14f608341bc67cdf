"""Writes the demo clips as CSV: root position, root quaternion (xyzw), joint angles."""

import argparse
from pathlib import Path

import numpy as np

from generator.clips import CLIPS
from generator.rig import Rig

ASSETS = Path(__file__).parent
DECIMALS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, default=ASSETS / "clips")
    out: Path = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    rig = Rig(ASSETS / "humanoid.xml")
    for clip in CLIPS:
        # Adding zero turns -0 into 0.
        rows = rig.solve(clip()).round(DECIMALS) + 0.0
        np.savetxt(out / f"{clip.__name__}.csv", rows, fmt="%g", delimiter=",")


if __name__ == "__main__":
    main()
