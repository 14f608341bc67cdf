"""`motiondeck score`, on rollouts that trainers have scored, and on the demo's own files."""

import json
import shutil

import numpy as np
import pytest

from support import datasets, scores
from support.process import run
from support.settings import golden

DEMO = ["--robot", datasets.DEMO_ROBOT, "--fps=30"]


def score(*arguments):
    done = run("score", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_all_four_protocols_give_their_trainers_scores(tmp_path):
    _, recorded = scores.recorded()
    for name in recorded["clip_names"]:
        rollout = scores.rollout(name)
        angular = np.zeros_like(rollout["body_pos"])
        angular[:, 0] = rollout["root_ang_vel"]
        np.savez(
            tmp_path / name,
            fps=50,
            joint_pos=rollout["joint_pos"],
            joint_vel=rollout["joint_vel"],
            body_pos_w=rollout["body_pos"],
            body_quat_w=rollout["body_quat"],
            body_lin_vel_w=np.gradient(rollout["body_pos"], scores.DT, axis=0),
            body_ang_vel_w=angular,
        )
    clips = [golden("metrics/clips"), "--robot", golden("metrics/g1_29dof.xml"), "--layout=bodies"]
    arguments = [*clips, "--rollouts", tmp_path, "--protocol", ",".join(scores.PROTOCOLS)]
    report = json.loads(score(*arguments, "--json"))
    assert set(report) == set(scores.PROTOCOLS)
    for protocol, summary in report.items():
        scores.assert_as_recorded(protocol, summary, {it["name"]: it for it in summary["table"]})
    text = score(*arguments)
    assert "phc at 50 Hz: 2 of 4 clips succeed (50.0%)" in text
    assert "holomotion at 50 Hz: 3 of 4 clips succeed (75.0%)" in text
    assert "raises_arm fails at step 24, 0.48 s" in text


@pytest.fixture
def rollouts(tmp_path):
    """`walk` is 3 cm to one side, `run` sinks from its 20th frame, and `kick` stops halfway."""
    folder = tmp_path / "rollouts"
    folder.mkdir()
    for name in ("walk", "run", "kick"):
        rows = np.loadtxt(datasets.demo().folder / f"{name}.csv", delimiter=",")
        rows[:, 1] += 0.03 * (name == "walk")
        rows[20:, 2] -= 0.3 * (name == "run")
        datasets.write_csv(folder / f"{name}.csv", rows[:40] if name == "kick" else rows)
    return folder


def test_rollouts_of_some_clips_in_another_format(rollouts):
    arguments = [datasets.demo().folder, *DEMO, "--rollouts", rollouts, "--rollout-fps=30"]
    arguments += ["--protocol=mjlab", "--anchor=torso", "--subset=end_effectors=left_foot,head"]
    summary = json.loads(score(*arguments, "--json"))["mjlab"]
    assert (summary["clips"], summary["unfinished"], summary["success_rate"]) == (3, 1, 1 / 3)
    assert summary["successes"]["mpkpe"] == pytest.approx(0.03, abs=1e-4)
    failures = {row["name"]: row["first_failure"] for row in summary["table"]}
    assert failures == {"kick": None, "run": 20, "walk": None}
    text = score(*arguments)
    assert "mjlab at 30 Hz" in text and "kick stops before the end of its clip" in text
    assert "9 more clips have no rollout" in text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no rate", "--rollout-fps"),
        ("stray", "no clip has the name of the rollout `stray`"),
        ("nan", "walk.csv"),
        ("two rates", "score each rate by itself"),
        ("no subset", "the subset `end_effectors` has no bodies"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(rollouts, fault, words):
    options = ["--protocol=sonic" if fault == "no subset" else "--protocol=phc"]
    options += [] if fault in ("no rate", "two rates") else ["--rollout-fps=30"]
    source = rollouts
    if fault == "stray":
        shutil.copy(rollouts / "walk.csv", rollouts / "stray.csv")
    if fault == "nan":
        rows = np.loadtxt(rollouts / "walk.csv", delimiter=",")
        rows[50:] = np.nan
        datasets.write_csv(rollouts / "walk.csv", rows)
    if fault == "two rates":
        source = rollouts / "both.yaml"
        source.write_text("motions: [{file: walk.csv, fps: 30}, {file: run.csv, fps: 50}]")
    done = run("score", datasets.demo().folder, *DEMO, "--rollouts", source, *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
