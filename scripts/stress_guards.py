"""Remove each of the cache's guards from a copy of the source, and see `motiondeck stress` fail.

It needs the stand-in driver, as scripts/test or scripts/test-full builds it. The dependencies in
the usual target folder are reused, so each guard costs one debug build of two crates.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from stress import standin_environment, verdict

REPO = Path(__file__).resolve().parents[1]


class Guard(NamedTuple):
    name: str
    file: str
    text: str
    without: str
    # A pattern for what the report has to name.
    finding: str


# Pages that were given to another clip yield its poses, or a page list that leads nowhere.
BAD_READ = "promise 4|CUDA_ERROR_ILLEGAL_ADDRESS"
GUARDS = [
    # A pin keeps its table and no longer its clips, so eviction and trim can reach them.
    Guard(
        "the pin check",
        "cache/table.rs",
        "        let pages = hold.table_pages();\n",
        "        let pages = hold.table_pages();\n"
        "        let keys: Vec<_> = clips.iter().map(|clip| clip.key).collect();\n"
        "        cache.state().ledger.remove_clips(Outgoing { holder: hold.id, clips: &keys });\n",
        BAD_READ,
    ),
    # A released pin's pages are reused at once, whatever its streams have yet to read.
    Guard(
        "the stream fence",
        "cache/hold.rs",
        "fences.retain(|fence| !fence.passed());",
        "fences.clear();",
        BAD_READ,
    ),
    # Admission finds room for everything. Its addresses grow too, or it would only crash.
    Guard(
        "the budget check",
        "ledger/pool.rs",
        "let pages = in_pages(budget.min(",
        "let pages = in_pages((8 * budget).min(",
        "promise 2",
    ),
]
# A profile of its own keeps what is built from the patched crate apart from the checkout's.
BUILD = (
    "cargo build --quiet --locked --workspace --exclude motiondeck-viewer --no-default-features "
    "--bin motiondeck --config profile.dev.package.motiondeck-cache.codegen-units=255"
)


def copy_source(into: Path) -> None:
    """With the files' times, by which cargo knows what it has built already."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=REPO, text=True)
    for name in filter(None, listing.split("\0")):
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(REPO / name, into / name)


def build_without(guard: Guard, source: Path) -> Path:
    file = source / "server/cache/src" / guard.file
    whole = file.read_text()
    if whole.count(guard.text) != 1:
        sys.exit(f"{guard.file} has changed where {guard.name} was; update {__file__}")
    file.write_text(whole.replace(guard.text, guard.without))
    folders = {
        "CARGO_BUILD_BUILD_DIR": os.environ.get("CARGO_TARGET_DIR", str(REPO / "target")),
        "CARGO_TARGET_DIR": str(source / "target"),
    }
    subprocess.run(BUILD.split(), cwd=source, env=os.environ | folders, check=True)
    file.write_text(whole)
    return source / "target/debug/motiondeck"


def is_caught(guard: Guard, folder: Path, environment: dict[str, str]) -> bool:
    command = [str(build_without(guard, folder / "source")), "stress", "--json"]
    command += ["--scenario", "evaluation", "--device", "cuda:0", "--store", str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    finding = json.loads(done.stdout)["scenarios"][0]["broken"] or "stress passed"
    is_named = done.returncode == 1 and bool(re.search(guard.finding, finding))
    return verdict(is_named, f"without {guard.name}: {finding}")


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy_source(folder / "source")
        environment = standin_environment(folder)
        results = [is_caught(guard, folder, environment) for guard in GUARDS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
