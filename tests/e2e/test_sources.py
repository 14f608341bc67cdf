"""How files become named, numbered clips."""

import json
import shutil

import joblib
import numpy as np
import pytest

from support import datasets
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT
from support.process import refused, run


def names(server):
    return [clip["name"] for clip in server.clips()]


@pytest.fixture
def with_a_bad_file(tmp_path):
    dataset = datasets.generated(tmp_path, [10, 20])
    (tmp_path / "clip0000b.csv").write_text(dataset.files[0].read_text()[:-100])
    return dataset


def test_ids_number_paths_below_the_folder_in_byte_order(serve, tmp_path, demo):
    ordered = ["Zebra", "a b", "a-b", "a/b/deep", "take.v2", "walk10", "walk2", "été"]
    for name, file in zip(ordered, demo.files, strict=False):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, tmp_path / f"{name}.csv")
    server = serve(tmp_path, *demo.options)
    assert names(server) == ordered
    for clip in range(len(ordered)):
        assert_matches(server.frames(clip), demo.motions[clip].at_frames)


def test_lone_files_have_their_own_names_whatever_their_order(serve, demo):
    assert names(serve(demo.files[2], demo.files[0], *demo.options)) == demo.names[0:3:2]


def test_extensions_stay_only_where_names_would_collide(serve, tmp_path, demo):
    for name in ("walk.csv", "wave.csv"):
        shutil.copyfile(demo.files[0], tmp_path / name)
    datasets.write_phc(tmp_path / "walk.pkl", {"any key": demo.motions[1]})
    assert names(serve(tmp_path, *demo.options)) == ["walk.csv", "walk.pkl", "wave"]


def test_files_that_give_no_clip_play_no_part_in_names(serve, tmp_path, demo):
    for folder, clip in [("train", "walk"), ("test", "wave")]:
        (tmp_path / folder).mkdir()
        shutil.copyfile(demo.files[0], tmp_path / folder / f"{clip}.csv")
        for name in ("meta.json", f"{clip}.json"):
            (tmp_path / folder / name).write_text("{}")
    assert names(serve(tmp_path / "train", tmp_path / "test", *demo.options)) == ["walk", "wave"]


@pytest.mark.parametrize("compress", [0, 3])
def test_a_file_of_several_clips_adds_their_keys(serve, tmp_path, demo, compress):
    motions = {"z": demo.motions[0], "take 1/left": demo.motions[1]}
    datasets.write_phc(tmp_path / "pack.pkl", motions, compress=compress)
    server = serve(tmp_path, "--robot", DEMO_ROBOT)
    assert names(server) == ["pack/take 1/left", "pack/z"]
    assert_matches(server.frames(0), demo.motions[1].at_frames)
    assert_matches(server.frames(1), demo.motions[0].at_frames)


def test_a_files_own_frame_rate_beats_the_option(serve, tmp_path, demo):
    datasets.write_phc(tmp_path / "take.pkl", {"take": demo.motions[0]})
    assert serve(tmp_path, "--robot", DEMO_ROBOT, "--fps", 50).clip(0)["fps"] == 30


def test_a_csv_in_the_usual_orders_needs_no_option(demo):
    assert run("info", *demo.arguments).stderr == ""
    told = run("info", *demo.arguments, "--source-quat", "xyzw", "--source-joint-order", "mjcf")
    assert (told.returncode, told.stderr) == (0, "")


def test_a_csv_in_wxyz_and_isaacs_joint_order(serve, tmp_path):
    g1 = datasets.g1_csv()
    isaac_order = "0 6 12 1 7 13 2 8 14 3 9 15 22 4 10 16 23 5 11 17 24 18 25 19 26 20 27 21 28"
    joints = [7 + int(joint) for joint in isaac_order.split()]
    rows = np.loadtxt(g1.files[0], delimiter=",")
    datasets.write_csv(tmp_path / "isaac.csv", rows[:, [0, 1, 2, 6, 3, 4, 5, *joints]])
    server = serve(tmp_path, *g1.options, "--source-quat", "wxyz", "--source-joint-order", "isaac")
    assert_matches(server.frames(0), g1.motions[0].at_frames)


def test_a_folder_of_two_robots(serve, backend, tmp_path):
    human = datasets.generated(tmp_path / "human", [30])
    odd = datasets.generated(tmp_path / "odd", [40], datasets.ODD_ROBOT)
    server = serve(tmp_path, *human.options, "--robot", datasets.ODD_ROBOT, backend=backend)
    lease = server.lease([0, 1])
    for clip, part in enumerate([human, odd]):
        skeleton = server.get(f"/v1/skeletons/{server.clip(clip)['skeleton']}")
        assert skeleton["body_names"] == part.robot.body_names
        assert_matches(server.sample([clip], [0.51], lease=lease), part.motions[0].sample([0.51]))
    response = server.http.post("/v1/sample", json={"clips": [0, 1], "times": [0, 0]})
    assert "skeleton" in refused(response, 400, "bad_request")


def test_the_hash_follows_names_and_content_but_not_the_folder(serve, tmp_path, demo):
    def dataset_hash(folder, name, source):
        (tmp_path / folder).mkdir()
        shutil.copyfile(demo.files[source], tmp_path / folder / name)
        return serve(tmp_path / folder, *demo.options).get("/v1/dataset")["hash"]

    original = dataset_hash("original", "a.csv", 0)
    assert dataset_hash("moved", "a.csv", 0) == original
    assert dataset_hash("renamed", "b.csv", 0) != original
    assert dataset_hash("changed", "a.csv", 1) != original


def test_a_bad_file_in_a_folder_is_skipped_with_a_warning_every_time(
    serve, with_a_bad_file, tmp_path_factory
):
    store = tmp_path_factory.mktemp("store")
    for _ in range(2):
        server = serve(*with_a_bad_file.arguments, store=store)
        assert names(server) == with_a_bad_file.names
        (skipped,) = server.get("/v1/dataset")["skipped"]
        assert skipped["path"].endswith("clip0000b.csv")
        assert "line 10" in skipped["reason"]
        assert "clip0000b.csv" in server.stderr


def test_strict_makes_a_bad_file_an_error_even_after_a_lenient_import(
    with_a_bad_file, tmp_path_factory
):
    arguments = ["info", *with_a_bad_file.arguments, "--store", tmp_path_factory.mktemp("store")]
    assert run(*arguments).returncode == 0
    strict = run(*arguments, "--strict")
    assert (strict.returncode, strict.stdout) == (2, "")
    assert "clip0000b.csv" in strict.stderr


def test_a_folder_that_links_to_itself_is_read_once(serve, tmp_path):
    dataset = datasets.generated(tmp_path, [5])
    (tmp_path / "again").symlink_to(tmp_path)
    assert names(serve(*dataset.arguments)) == dataset.names


def test_info_lists_clips_and_what_was_skipped(with_a_bad_file):
    done = run("info", *with_a_bad_file.arguments)
    assert done.returncode == 0
    for word in (*with_a_bad_file.names, "clip0000b.csv", "line 10"):
        assert word in done.stdout


def test_info_as_json_says_what_the_server_says(serve, with_a_bad_file):
    report = json.loads(run("info", *with_a_bad_file.arguments, "--json").stdout)
    server = serve(*with_a_bad_file.arguments)
    dataset = server.get("/v1/dataset")
    assert (report["hash"], report["frames"]) == (dataset["hash"], 30)
    assert report["skipped"] == dataset["skipped"]
    assert [clip["name"] for clip in report["clips"]] == with_a_bad_file.names
    assert report["skeletons"][0]["body_names"] == with_a_bad_file.robot.body_names


def test_promise_7_reading_a_pickle_runs_none_of_it(tmp_path):
    marker = tmp_path / "made-by-the-pickle"

    class MakesAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    joblib.dump({"take": {"pose_aa": MakesAFile(), "dof": np.zeros(3)}}, tmp_path / "take.pkl")
    assert run("info", tmp_path / "take.pkl", "--robot", DEMO_ROBOT).returncode == 2
    assert not marker.exists()


def test_a_file_in_centimetres_gets_a_warning(tmp_path, demo):
    rows = np.loadtxt(demo.files[0], delimiter=",")
    rows[:, :3] *= 100
    datasets.write_csv(tmp_path / "cm.csv", rows)
    assert "metres" in run("info", tmp_path, *demo.options).stderr
    assert "metres" not in run("info", demo.files[0], *demo.options).stderr


def test_info_as_text_says_each_thing_once(with_a_bad_file):
    with_a_bad_file.files[1].unlink()
    done = run("info", *with_a_bad_file.arguments)
    assert (done.stdout + done.stderr).count("line 10") == 1
    for words in ("1 clip, 10 frames", "joints layout", "27 dofs (27 hinge)", " csv "):
        assert words in done.stdout


def test_clips_of_one_file_that_fail_alike_share_a_line(tmp_path, demo):
    odd = datasets.generated(tmp_path / "odd", [5], datasets.ODD_ROBOT).motions[0]
    clips = {"good": demo.motions[0]} | {f"odd{number}": odd for number in range(30)}
    path = datasets.write_phc(tmp_path / "pack.pkl", clips)
    done = run("info", path, "--robot", DEMO_ROBOT, "--json")
    assert len(json.loads(done.stdout)["skipped"]) == 30
    (line,) = done.stderr.splitlines()
    assert "pack.pkl (clip `odd0`) and 29 more" in line
