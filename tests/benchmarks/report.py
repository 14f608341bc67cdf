"""Outcomes as a Markdown table, which is also what the terminal shows, and as JSON."""

import os
import platform
import re
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.figure import Figure, Target
from benchmarks.rows import Outcome

HEADINGS = ["Work", "motiondeck", "Baseline", "Result", "Target", "Met"]
VERDICTS = {True: "yes", False: "**no**", None: ""}


def machine() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    sets = [("avx512f", "AVX-512"), ("avx2", "AVX2")]
    widest = next((name for flag, name in sets if flag in facts.get("flags", "").split()), None)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {facts.get('model name', 'a processor')} "
        f"({widest or platform.machine()}), {memory:.0f} GiB, Python {platform.python_version()}, "
        f"PyTorch {metadata.version('torch')}, NumPy {metadata.version('numpy')}"
    )


def cells(figure: Figure) -> list[str]:
    baselines = ", ".join(f"{figure.show(it)} {name}" for name, it in figure.baselines.items())
    measured = [figure.work, figure.show(figure.value).strip(), baselines]
    return [*measured, *figure.result_and_target(), VERDICTS[figure.met]]


def table(outcomes: dict[str, Outcome], is_aligned: bool) -> str:
    """Columns with nothing in them are left out. Rows that did not run to their end follow it."""
    rows = [cells(figure) for outcome in outcomes.values() for figure in outcome.figures]
    columns = [column for column in zip(HEADINGS, *rows, strict=True) if any(column[1:])]
    padded = []
    for heading, *column in columns:
        width = max(map(len, [heading, *column])) if is_aligned else 3
        padded.append([cell.ljust(width * is_aligned) for cell in (heading, "-" * width, *column)])
    parts = ["\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))]
    for name, outcome in outcomes.items():
        if outcome.skipped:
            parts.append(f"Skipped `{name}`: {outcome.skipped}.")
        if outcome.failed:
            parts.append(f"FAILED `{name}`: {outcome.failed}")
    return "\n\n".join(filter(None, parts))


def to_json(outcome: Outcome) -> dict[str, Any]:
    figures = [asdict(figure) | {"met": figure.met} for figure in outcome.figures]
    return asdict(outcome) | {"figures": figures}


def from_json(saved: dict[str, Any]) -> Outcome:
    figures = [
        Figure(
            *(it["work"], it["value"], it["unit"], it["baselines"]),
            it["target"] and Target(**it["target"]),
        )
        for it in saved["figures"]
    ]
    return Outcome(figures, saved["skipped"], saved["failed"])
