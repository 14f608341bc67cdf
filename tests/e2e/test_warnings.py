"""What import says reaches the user, and leads to the right motion."""

import json
import pickle
import shutil

import numpy as np

from support.datasets import DEMO_ROBOT
from support.process import run

OPTIONS = ["--robot", DEMO_ROBOT, "--fps", "30"]
WALK = DEMO_ROBOT.parent / "clips/walk.csv"


def walk():
    return np.loadtxt(WALK, delimiter=",")


def save_wxyz(path, header=""):
    rows = walk()
    rows[:, 3:7] = np.roll(rows[:, 3:7], 1, axis=1)
    np.savetxt(path, rows, delimiter=",", header=header, comments="")


def test_a_rare_warning_is_not_lost_among_common_ones(tmp_path):
    rows, header = walk(), ",".join(["time", *(f"c{column}" for column in range(34))])
    for fps in range(40, 60):
        timed = np.column_stack([np.arange(len(rows)) / fps, rows])
        for copy in "ab":
            np.savetxt(tmp_path / f"{copy}{fps}.csv", timed, delimiter=",", header=header)
    save_wxyz(tmp_path / "z.csv")
    done = run("info", tmp_path, *OPTIONS, "--json")
    assert "z.csv: its motion shows that it needs --source-quat wxyz" in done.stderr
    assert "34 more like these" in done.stderr
    assert len(done.stderr.splitlines()) == 5
    notes = json.loads(done.stdout)["notes"]
    assert len({note["path"] for note in notes if "kept the frame rate" in note["text"]}) == 40


def test_a_header_that_mislabels_the_quaternion_is_doubted(tmp_path):
    joints = "".join(f",j{joint}" for joint in range(27))
    save_wxyz(tmp_path / "wrong.csv", f"x,y,z,qx,qy,qz,qw{joints}")
    save_wxyz(tmp_path / "right.csv", f"x,y,z,qw,qx,qy,qz{joints}")
    said = run("info", tmp_path, *OPTIONS, "--source-quat", "wxyz").stderr
    assert "wrong.csv: it says that its quaternions are xyzw, and was read so, but" in said
    assert "wrong.csv: kept the order that it states; --source-quat" in said
    assert "right.csv: " not in said

    path, header = tmp_path / "other.csv", f"x,y,z,qw,qx,qy,qz{joints}"
    np.savetxt(path, walk(), delimiter=",", header=header)
    assert "correct the file" in run("info", path, *OPTIONS).stderr


def test_an_option_that_a_format_overrules_is_refused_or_noted(tmp_path):
    path = tmp_path / "clip.pkl"
    path.write_bytes(pickle.dumps({"loop_mode": 0, "fps": 30, "frames": np.zeros((3, 33))}))
    assert run("info", path, *OPTIONS, "--source-quat", "xyzw").stderr == ""
    done = run("info", path, *OPTIONS, "--source-quat", "wxyz")
    assert (done.returncode, "no file takes --source-quat wxyz" in done.stderr) == (2, True)
    save_wxyz(tmp_path / "walk.csv")
    said = run("info", tmp_path, *OPTIONS, "--source-quat", "wxyz").stderr
    assert "kept the order that its format always has; --source-quat" in said


def test_robots_that_fit_equally_are_named_by_file(tmp_path):
    other = tmp_path / "other.xml"
    other.write_text(DEMO_ROBOT.read_text().replace("knee", "stifle"))
    said = run("info", WALK, *OPTIONS, "--robot", DEMO_ROBOT, "--robot", other).stderr
    assert f"equally ({DEMO_ROBOT}, {other})" in said


def test_info_gives_a_reason_once_for_the_files_that_share_it(tmp_path):
    shutil.copy(WALK, tmp_path)
    for number in range(8):
        (tmp_path / f"empty{number}.csv").touch()
    report = run("info", tmp_path, *OPTIONS).stdout
    assert report.count("the file is empty") == 1
    for words in ("skipped 8: ", "empty4.csv\n", "and 3 more"):
        assert words in report
