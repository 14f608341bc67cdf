"""Bad usage and bad files: exit 2, and one message that says what, where and how to fix it."""

import re
import socket

import joblib
import numpy as np
import pytest

from support import datasets
from support.datasets import DEMO_ROBOT, ODD_ROBOT
from support.process import run


def refusal(*arguments, env=None):
    """The one message that a command prints before it exits 2."""
    done = run(*arguments, env=env)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert re.findall(r"^(\w+): ", done.stderr, re.MULTILINE) == ["error"], done.stderr
    return done.stderr


@pytest.fixture(params=[["info"], ["serve", "--port", 0]], ids=["info", "serve"])
def refuse(request):
    """Checks that both commands refuse, saying nothing else, and name each of `naming`."""

    def refuse(*arguments, naming):
        message = refusal(*request.param, *arguments)
        for word in naming:
            assert str(word) in message

    return refuse


@pytest.fixture
def rows(demo):
    return datasets.wander(40, len(demo.robot.dof_names), seed=0)


@pytest.fixture
def csv(tmp_path, rows):
    return datasets.write_csv(tmp_path / "clips/take.csv", rows)


@pytest.fixture
def phc(tmp_path, demo):
    return datasets.write_phc(tmp_path / "take.pkl", {"take": demo.motions[0]})


def test_a_csv_without_fps(refuse, csv):
    refuse(csv, "--robot", DEMO_ROBOT, naming=["take.csv", "--fps"])


def test_a_folder_without_fps_is_one_message_and_not_one_a_file(refuse, demo):
    refuse(demo.folder, "--robot", DEMO_ROBOT, naming=["--fps"])


def test_no_robot(refuse, csv):
    refuse(csv, "--fps", 30, naming=["--robot"])


def test_the_wrong_robot_for_a_csv(refuse, csv, demo):
    naming = ["take.csv", len(demo.robot.dof_names), "--robot"]
    refuse(csv, "--robot", ODD_ROBOT, "--fps", 30, naming=naming)


def test_the_wrong_robot_for_a_phc_file(refuse, phc, demo):
    refuse(phc, "--robot", ODD_ROBOT, naming=["take.pkl", len(demo.robot.dof_names), "--robot"])


def test_each_real_dataset_with_the_others_robot(refuse):
    csv, asap = datasets.g1_csv(), datasets.g1_asap()
    refuse(csv.folder, *asap.options, "--fps", 30, naming=[23, 29, "--robot"])
    refuse(asap.folder, *csv.options, naming=[23, 29, "--robot"])


def test_a_csv_cut_short(refuse, csv, demo):
    csv.write_text(csv.read_text()[:-100])
    refuse(csv, *demo.options, naming=["take.csv", "line 40"])


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9999])
def test_a_phc_file_cut_short(refuse, phc, share):
    whole = phc.read_bytes()
    phc.write_bytes(whole[: int(len(whole) * share)])
    refuse(phc, "--robot", DEMO_ROBOT, naming=["take.pkl"])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_csv_with_a_number_that_is_not_finite(refuse, csv, rows, demo, value):
    rows[16, 9] = value
    refuse(datasets.write_csv(csv, rows), *demo.options, naming=["take.csv", "line 17"])


def test_a_phc_file_with_a_nan(refuse, phc):
    clips = joblib.load(phc)
    clips["take"]["pose_aa"][16, 3, 1] = np.nan
    joblib.dump(clips, phc)
    refuse(phc, "--robot", DEMO_ROBOT, naming=["take.pkl", "frame 16"])


def test_a_root_rotation_of_zero_length(refuse, csv, rows, demo):
    rows[16, 3:7] = 0
    refuse(datasets.write_csv(csv, rows), *demo.options, naming=["take.csv"])


def test_an_empty_file(refuse, csv, demo):
    csv.write_text("")
    refuse(csv, *demo.options, naming=["take.csv", "empty"])


def test_an_empty_folder(refuse, tmp_path, demo):
    refuse(tmp_path, *demo.options, naming=[tmp_path])


def test_a_missing_source_even_beside_a_good_one(refuse, csv, tmp_path, demo):
    refuse(csv, tmp_path / "absent", *demo.options, naming=[tmp_path / "absent"])


def test_a_missing_robot(refuse, csv, tmp_path):
    refuse(csv, "--robot", tmp_path / "absent.xml", "--fps", 30, naming=["absent.xml"])


def test_a_robot_cut_short(refuse, csv, tmp_path):
    (tmp_path / "half.xml").write_text(DEMO_ROBOT.read_text()[:1500])
    refuse(csv, "--robot", tmp_path / "half.xml", "--fps", 30, naming=["half.xml"])


@pytest.mark.parametrize("fps", [0, -30, "nan", "inf", "fast"])
def test_a_frame_rate_that_is_not_one(refuse, csv, fps):
    refuse(csv, "--robot", DEMO_ROBOT, f"--fps={fps}", naming=["fps"])


def test_two_clips_of_one_name(refuse, csv, tmp_path, rows, demo):
    twin = datasets.write_csv(tmp_path / "more/take.csv", rows[:9])
    refuse(csv.parent, twin.parent, *demo.options, naming=[csv, twin])


def test_a_store_that_is_not_a_folder(refuse, csv, demo):
    before = csv.read_bytes()
    refuse(csv, *demo.options, "--store", csv, naming=[csv, "--store"])
    assert csv.read_bytes() == before


@pytest.mark.parametrize("source", ["demo", "csv"])
def test_a_busy_port(source, demo):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        message = refusal("serve", *(demo.arguments if source == "csv" else []), "--port", port)
    assert str(port) in message
    assert "--port" in message


def test_a_host_other_than_loopback_needs_no_auth():
    assert "--no-auth" in refusal("serve", "--port", 0, "--host", "0.0.0.0")


@pytest.mark.parametrize("budget", ["lots", "-1GiB", "0", "100"])
def test_a_budget_that_holds_nothing(budget):
    assert "budget" in refusal("serve", "--port", 0, f"--budget={budget}")


@pytest.mark.parametrize("device", ["tpu", "cuda:", "cuda:first"])
def test_an_unknown_device(device):
    assert "cuda:N" in refusal("serve", "--port", 0, "--device", device)


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["bench"], ["doctor"]], ids=str)
def test_cuda_with_no_driver(no_driver, command):
    assert "driver" in refusal(*command, "--device", "cuda:0")


def test_a_gpu_that_is_not_there(cuda):
    assert "cuda:99" in refusal("serve", "--port", 0, "--device", "cuda:99", env=cuda.env)


def test_a_driver_that_is_too_old(standin):
    old = standin.with_env(MOTIONDECK_STANDIN_DRIVER_VERSION=11080)
    assert "driver" in refusal("serve", "--port", 0, "--device", "cuda:0", env=old.env)


def test_a_budget_below_cudas_granularity(cuda):
    message = refusal("serve", "--port", 0, "--device", "cuda:0", "--budget", "1MiB", env=cuda.env)
    assert "budget" in message
