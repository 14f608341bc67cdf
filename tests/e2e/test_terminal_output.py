"""Names from files neither drive the terminal nor break a line."""

import json
import unicodedata

import pytest

from support import datasets
from support.process import run

# A window title, a one-character `ESC [`, a carriage return and a line of its own.
CODES = "\x1b]0;title\x07\x9b2J\r\nFORGED"


@pytest.fixture
def arguments(tmp_path):
    """A clip that floats, and three files that are skipped for two reasons."""
    folder = tmp_path / f"folder{CODES}"
    dataset = datasets.generated(folder, [60])
    rows = datasets.wander(60, len(dataset.robot.dof_names), 0)
    rows[:, 2] += 3
    datasets.write_csv(folder / f"floats{CODES}.csv", rows)
    for name, text in {"a": "1,2,3\n4,5\n", "b": "", "c": ""}.items():
        (folder / f"{name}{CODES}.csv").write_text(text)
    return [*dataset.arguments, "--store", tmp_path / f"store{CODES}"]


def assert_is_plain(done):
    text = done.stdout + done.stderr
    assert "title" in text
    assert {it for it in text if unicodedata.category(it) == "Cc"} == {"\n"}
    assert "\nFORGED" not in text


@pytest.mark.parametrize("command", [["info"], ["check"], ["info", "--strict"]], ids=" ".join)
def test_reports_warnings_and_errors(arguments, command):
    assert_is_plain(run(*command, *arguments))


def test_the_list_of_the_store(arguments):
    run("info", *arguments)
    assert_is_plain(run("store", *arguments[-2:]))


def test_json_keeps_a_name_whole_by_escaping_it(arguments):
    done = run("info", *arguments, "--json")
    assert_is_plain(done)
    assert f"floats{CODES}" in [clip["name"] for clip in json.loads(done.stdout)["clips"]]
