"""Check that a server's time and memory grow no faster than its clients and their requests.

Each case has a fresh server of 1,000 real G1 clips, and every byte of every answer is checked.
It needs a release binary in MOTIONDECK_BIN, and exits 1 if a case is out of proportion.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import datasets, raw
from support.load import Load
from support.process import Server
from support.settings import MIB

CLIPS, USUAL = 1000, 4096
# Clients, and queries a request. The first case is what the others are held against.
CASES = [
    (2, USUAL),
    (20, USUAL),
    (200, USUAL),
    (2, 10 * USUAL),
    (20, 10 * USUAL),
    (200, 10 * USUAL),
]
# Every case asks for this many rows in all, so that in proportion they all take one time.
ROWS = 2000 * USUAL
# Large answers miss the processor's cache, which small ones partly stay in.
MOST_TIME, MOST_MEMORY = 2.0, 1.5
# The limit on samples in flight, and then threads, connections and the requests that wait.
MOST_BYTES = (512 + 256) * MIB


class Cost(NamedTuple):
    seconds: float
    server_seconds: float
    peak_bytes: int
    kept_bytes: int


def server_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(dataset: Any, store: Path, clients: int, queries: int) -> Cost:
    with Server(*dataset.arguments, store=store) as server:
        server.release(server.lease(range(len(dataset.names))))
        idle = raw.memory(server)
        # Starts the peak anew.
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        load = Load(server, dataset, queries)
        before = server_seconds(server)
        seconds = load.run(clients, ROWS // (clients * queries))
        on_cpu = server_seconds(server) - before
        peak = raw.memory(server, "VmHWM") - idle
        # Spare buffers go after two seconds.
        time.sleep(2.5)
        return Cost(seconds, on_cpu, peak, raw.memory(server) - idle)


def main() -> int:
    real, first, missed = datasets.g1_csv(), None, False
    print(
        "| Clients | Queries | Time a row | The server's CPU a row | Peak memory | Afterwards | |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        dataset = real.repeated(Path(scratch) / "clips", CLIPS // len(real.names))
        for clients, queries in CASES:
            cost = measure(dataset, Path(scratch) / "store", clients, queries)
            first = first or cost
            growth = clients * queries / (CASES[0][0] * CASES[0][1])
            is_in_proportion = cost.seconds <= MOST_TIME * first.seconds and cost.peak_bytes <= min(
                MOST_MEMORY * growth * first.peak_bytes, MOST_BYTES
            )
            missed |= not is_in_proportion
            times = (f"{seconds / ROWS * 1e6:.2f} µs" for seconds in cost[:2])
            sizes = (f"{size / MIB:.0f} MiB" for size in cost[2:])
            verdict = "in proportion" if is_in_proportion else "OUT OF PROPORTION"
            print(
                f"| {clients}",
                f"{queries:,}",
                *times,
                *sizes,
                f"{verdict} |",
                sep=" | ",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
