"""docs/curation.md, run as it is printed."""

import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import motiondeck
from support import datasets, faults
from support.process import run
from support.settings import REPO

GUIDE = (REPO / "docs/curation.md").read_text()


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def write_raw_folder(folder):
    """The demo with three faults, a copy and made-up labels."""
    clips = {name: faults.rows_of(datasets.demo(), name) for name in datasets.demo().names}
    clips["kick_again"] = faults.moved(clips["kick"], slice(None), x=4)
    clips["wave"] = faults.moved(clips["wave"], slice(None), z=0.15)
    clips["punch"] = faults.bent(clips["punch"], slice(40, 41), 3, 0.9)
    clips["bow"] = faults.moved(clips["bow"], slice(54, None), x=0.5)
    for name, rows in clips.items():
        datasets.write_csv(folder / f"raw/{name}.csv", rows)
    categories = dict.fromkeys(clips, "sport") | dict.fromkeys(["bow", "wave"], "gesture")
    rows = [f"{name},{category}\n" for name, category in categories.items()]
    (folder / "labels.csv").write_text("name,category\n" + "".join(rows))
    shutil.copy(datasets.DEMO_ROBOT, folder / "robot.xml")


def test_five_commands_give_a_clean_balanced_split_set(tmp_path):
    write_raw_folder(tmp_path)
    commands = [shlex.split(block.replace("\\\n", "")) for block in blocks("sh")]
    assert [command[0] for command in commands] == ["motiondeck"] * 5
    for _, *arguments in commands:
        done = run(*arguments, cwd=tmp_path)
        assert done.returncode == (arguments[0] == "check"), done.stderr
    subprocess.run([sys.executable, "-c", *blocks("python")], cwd=tmp_path, check=True)

    assert run("check", "train.deck", "test.yaml", cwd=tmp_path).returncode == 0
    train = motiondeck.open(tmp_path / "train.deck", device="cpu")
    test = run("select", "test.yaml", cwd=tmp_path).stdout.split()
    originals = [{re.sub("@.*|_mirror", "", name) for name in side} for side in (train.names, test)]
    assert sorted([*originals[0], *originals[1]]) == datasets.demo().names
    assert len(test) / (len(test) + len(train)) == pytest.approx(0.2, abs=0.06)
    # Repairs save two clips whole, and the third is cut at its fault.
    assert {"wave", "punch", "bow@0-1.767", "bow@1.833-3.6"} <= {*train.names, *test}

    shares = Counter()
    chances = train.sampler(num_envs=1, weights="manifest").probabilities
    for category, chance in zip(train.table()["category"], chances, strict=True):
        shares[category] += chance
    assert shares == pytest.approx({"sport": 0.5, "gesture": 0.5})
