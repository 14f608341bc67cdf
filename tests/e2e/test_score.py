"""`motiondeck score`, on rollouts that trainers have scored, and on the demo's own files."""

import json
import shutil

import joblib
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


def scored(*arguments):
    """The rows of PHC's table, by name."""
    report = json.loads(score(*arguments, "--protocol=phc", "--json"))
    return {row["name"]: row for row in report["phc"]["table"]}


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
@pytest.mark.parametrize("first", [np.nan, np.inf, 1e9])
def test_a_rollout_that_explodes_fails_there_and_is_scored_until_then(tmp_path, suffix, first):
    """Its quaternions are wxyz, which for a CSV only the frames before the explosion can show."""
    rows = np.loadtxt(datasets.demo().folder / "walk.csv", delimiter=",")
    rows[:, 3:7] = rows[:, [6, 3, 4, 5]]
    rows[:, 1] += 0.03
    rows[40, -1] = first
    rows[41:] = np.nan
    file = tmp_path / f"walk{suffix}"
    datasets.write_csv(file, rows) if suffix == ".csv" else np.save(file, rows)
    arguments = [datasets.demo().folder, *DEMO, "--rollouts", file, "--rollout-fps=30"]
    row = scored(*arguments)["walk"]
    assert (row["success"], row["exploded"]) == (False, True)
    assert (row["first_failure"], row["steps"]) == (40, 39)
    assert row["mpjpe_g"] == pytest.approx(30, abs=0.1)
    assert "walk explodes at step 40, 1.33 s" in score(*arguments, "--protocol=phc")
    # As a source the file is still refused, although the store has its first frames.
    assert run("info", file, *DEMO, "--layout=bodies", "--strict").returncode == 2


@pytest.mark.parametrize(
    ("clip", "robot", "first"),
    [
        ("metrics/clips/succeeds.npz", "metrics/g1_29dof.xml", "joint_vel"),
        ("phc_robot/clips", "phc_robot/g1_23dof.xml", "root_trans_offset"),
        ("phc_smpl/clips", "phc_smpl/smpl_humanoid.xml", "pose_quat_global"),
    ],
)
def test_explosions_in_the_trainers_formats(tmp_path, clip, robot, first):
    source = golden(clip) if clip.endswith(".npz") else min(golden(clip).glob("*.npz"))
    arrays = dict(np.load(source))
    for folder in ("clips", "rollouts"):
        (tmp_path / folder).mkdir()
        joblib.dump({"one": arrays}, tmp_path / folder / "motion.pkl")
        for key, values in arrays.items():
            if values.ndim > 1:
                values[20 if key == first else 21 :] = np.nan
    sources = tmp_path / "clips", "--rollouts", tmp_path / "rollouts", "--robot", golden(robot)
    (row,) = scored(*sources, "--layout=bodies").values()
    assert (row["exploded"], row["first_failure"], row["steps"]) == (True, 20, 19)
    assert row["mpjpe_g"] < 2e-3


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no rate", "--rollout-fps"),
        ("stray", "no clip has the name of the rollout `stray`"),
        ("nan", "its first frame has NaN"),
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
        rows[:] = np.nan
        datasets.write_csv(rollouts / "walk.csv", rows)
    if fault == "two rates":
        source = rollouts / "both.yaml"
        source.write_text("motions: [{file: walk.csv, fps: 30}, {file: run.csv, fps: 50}]")
    done = run("score", datasets.demo().folder, *DEMO, "--rollouts", source, *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_scores_by_label(rollouts, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("name,kind\nwalk,gait\nrun,gait\nbow,greeting\n")
    arguments = [datasets.demo().folder, *DEMO, "--rollouts", rollouts, "--rollout-fps=30"]
    arguments += ["--protocol=mjlab", "--anchor=torso", "--subset=end_effectors=left_foot,head"]
    arguments += ["--labels", labels, "--by=kind"]
    by = json.loads(score(*arguments, "--json"))["mjlab"]["by"]
    assert {value: (it["clips"], it["success_rate"]) for value, it in by.items()} == {
        "": (1, 0),
        "gait": (2, 0.5),
    }
    assert by["gait"]["successes"]["mpkpe"] == pytest.approx(0.03, abs=1e-4)
    assert ["gait", "2", "50.0%"] in [line.split()[:3] for line in score(*arguments).splitlines()]
