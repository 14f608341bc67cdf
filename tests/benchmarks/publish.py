"""Keeps the latest outcome of each row, and writes those into docs/performance.md."""

import json
import re
import sys
from pathlib import Path

from benchmarks import clips, plot, report
from benchmarks.rows import GROUPS, Outcome
from support.settings import REPO

PAGE = REPO / "docs/performance.md"


def saved_at(row: str) -> Path:
    return clips.folder() / "outcomes" / f"{row}.json"


def save(row: str, outcome: Outcome) -> None:
    saved_at(row).parent.mkdir(parents=True, exist_ok=True)
    saved_at(row).write_text(json.dumps(report.to_json(outcome)))


def publish() -> None:
    """A group's table stays as it is until each of its rows has run to its end."""
    page = replaced(PAGE.read_text(), "machine", f"Measured on {report.machine()}.")
    for group, rows in GROUPS.items():
        saved = {row: saved_at(row).read_text() for row in rows if saved_at(row).exists()}
        outcomes = {row: report.from_json(json.loads(text)) for row, text in saved.items()}
        if (
            len(outcomes) < len(rows)
            or any(it.failed for it in outcomes.values())
            or all(it.skipped for it in outcomes.values())
        ):
            print(f"kept the table of `{group}`, which has not run in full", file=sys.stderr)
            continue
        page = replaced(page, group, report.table(outcomes, is_aligned=False))
        if group == "sampling":
            figures = [figure for outcome in outcomes.values() for figure in outcome.figures]
            PAGE.with_suffix(".svg").write_text(plot.svg(figures))
    PAGE.write_text(page)


def replaced(page: str, name: str, content: str) -> str:
    """The page with new content between a pair of its markers."""
    opening, closing = f"<!-- bench {name} -->", "<!-- end -->"
    block = re.search(f"{opening}(.*?){closing}", page, re.DOTALL)
    assert block, f"{PAGE} has no {opening} followed by {closing}"
    return f"{page[: block.start(1)]}\n{content}\n\n{page[block.end(1) :]}"
