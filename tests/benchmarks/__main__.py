"""Measure motiondeck beside its baselines, and exit with 1 if a target is missed.

It builds the checkout in release. With MOTIONDECK_BIN set it builds nothing, and measures that
binary and the package that `python` imports. docs/performance.md describes the rows.
"""

import argparse
import json
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from benchmarks import publish, report
from benchmarks.rows import DEFAULT_GROUPS, GROUPS, ROWS, run
from support.settings import BINARY, REPO


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {group:13}{' '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"groups and their rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    default = " ".join(DEFAULT_GROUPS)
    add("rows", nargs="*", metavar="ROW", help=f"or a group, or all. The default is {default}")
    add("--data", type=Path, default=REPO / "target/bench", help="keeps up to 20 GB of clips")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--cpu-time", action="store_true", help="time sampling by CPU time, on a busy machine")
    add("--publish", action="store_true", help="put each row's latest figures in the docs")
    arguments = parser.parse_args()
    asked = set(arguments.rows or DEFAULT_GROUPS)
    if unknown := asked - {"all", *ROWS, *GROUPS}:
        parser.error(f"there is no row {', '.join(sorted(unknown))}; choose from\n{listing}")
    arguments.rows = [name for name, row in ROWS.items() if asked & {"all", name, row.group}]
    return arguments


def main() -> int:
    arguments, package = parse(), find_spec("motiondeck")
    if package is None or not BINARY.exists():
        missing = "no package motiondeck on PYTHONPATH" if package is None else f"no {BINARY}"
        print(f"error: there is {missing}; unset MOTIONDECK_BIN to build both", file=sys.stderr)
        return 2
    print(f"measuring {BINARY} and {package.origin}", file=sys.stderr)
    os.environ["BENCH_DATA"] = str(arguments.data.resolve())
    os.environ["BENCH_CLOCK"] = "cpu" if arguments.cpu_time else "wall"

    outcomes = {}
    for name in arguments.rows:
        start = time.monotonic()
        outcomes[name] = run(ROWS[name])
        if not arguments.cpu_time:
            publish.save(name, outcomes[name])
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if arguments.json:
        rows = {name: report.to_json(outcome) for name, outcome in outcomes.items()}
        print(json.dumps({"machine": report.machine(), "rows": rows}, indent=2))
    else:
        print(f"{report.machine()}\n\n{report.table(outcomes, is_aligned=True)}")
    if arguments.publish:
        publish.publish()
    return 0 if all(outcome.is_good for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
