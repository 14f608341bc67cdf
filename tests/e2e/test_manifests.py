"""Manifests as sources: weights, ranges, names, options and missing files."""

import json
import shutil
from dataclasses import replace

import joblib
import numpy as np
import pytest

from support import datasets, process
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT, ODD_ROBOT
from support.process import run
from support.retime import cropped, resampled
from support.settings import REPO, real_data
from support.watch import count_opens, watch_reads

KNOWN_ORDERS = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
OPTIONS = ["--robot", DEMO_ROBOT, "--fps", 30, *KNOWN_ORDERS]
FIRST, SECOND = "clips/clip0000.csv", "clips/clip0001.csv"


@pytest.fixture
def dataset(tmp_path):
    """Clips of 3 s and 1 s."""
    return datasets.generated(tmp_path / "clips", [91, 31])


@pytest.fixture
def manifest(tmp_path, dataset):
    def manifest(*entries, name="list.yaml"):
        lines = "".join(f"- {json.dumps(entry)}\n" for entry in entries)
        (tmp_path / name).write_text(f"version: 1\nmotions:\n{lines}")
        return tmp_path / name

    return manifest


def info(*arguments):
    """The clips by name, what was skipped, and the warnings."""
    report, stderr = process.info(*arguments)
    return {clip["name"]: clip for clip in report["clips"]}, report["skipped"], stderr


def weights(clips):
    return {name: clip["weight"] for name, clip in clips.items()}


def test_names_are_paths_as_written_and_weights_are_kept(manifest):
    path = manifest(
        {"file": f"./{SECOND}", "weight": 0.25},
        {"file": FIRST},
        {"file": FIRST, "name": "again.v2", "weight": 0},
    )
    clips, skipped, warnings = info(path, *OPTIONS)
    assert weights(clips) == {"again.v2": 0, "clips/clip0000": 1, "clips/clip0001": 0.25}
    assert (skipped, warnings) == ([], "")


def test_ranges_take_the_nearest_frames_and_may_be_resampled(serve, manifest, dataset):
    path = manifest(
        {"file": FIRST, "end_s": 0.51},
        {"file": FIRST, "start_s": 0.5, "end_s": 2, "resample": 50},
        {"file": FIRST, "start_s": 2.49},
    )
    server, motion = serve(path, *OPTIONS), dataset.motions[0]
    expected = {
        "clips/clip0000@0-0.51": cropped(motion, 0, 15),
        "clips/clip0000@0.5-2": resampled(cropped(motion, 15, 60), 50),
        "clips/clip0000@2.49-3": cropped(motion, 75, 90),
    }
    assert [clip["name"] for clip in server.clips()] == list(expected)
    for clip, part in enumerate(expected.values()):
        assert_matches(server.frames(clip), part.at_frames, fps=part.fps)


def test_a_manifest_of_the_first_release_opens_whole(serve, dataset, tmp_path):
    first, second = dataset.motions
    shutil.copyfile(DEMO_ROBOT, tmp_path / "robot.xml")
    datasets.write_phc(tmp_path / "pack.pkl", {"a": first, "b": second})
    path = tmp_path / "clean.yaml"
    fixture = (REPO / "tests/e2e/fixtures/manifest_0.1.0.yaml").read_text()
    path.write_text(fixture.replace("FOLDER", str(tmp_path)))

    report, _ = process.info(path, "--strict")
    clips = {clip["name"]: clip for clip in report["clips"]}
    assert weights(clips) == {"007": 0.25, "pack/b_mirror": 2, "part@0.5-2": 1}
    assert report["layout"] == "bodies"
    server = serve(path)
    for clip, motion in enumerate([first, second, resampled(cropped(first, 15, 60), 50)]):
        tables = motion.sample_tables(np.arange(motion.frames) / motion.fps)
        assert_matches(server.frames(clip), tables, fps=motion.fps)


def test_a_range_past_the_end_is_reported_every_time(manifest, tmp_path):
    path = manifest(
        {"file": SECOND, "start_s": 0.5, "end_s": 9},
        {"file": SECOND, "start_s": 4, "end_s": 5},
    )
    for _ in range(2):
        clips, (skipped,), warnings = info(path, *OPTIONS, "--store", tmp_path / "store")
        assert [clip["frames"] for clip in clips.values()] == [16]
        assert "(to 9 s of 1 s): the range runs past the end" in warnings
        assert "from 4 s of 1 s: the range starts after" in skipped["reason"]
    assert run("info", path, *OPTIONS, "--strict").returncode == 2


def test_an_end_of_frames_over_fps_is_no_overshoot(manifest):
    clips, _, warnings = info(manifest({"file": SECOND, "end_s": 31 / 30}), *OPTIONS)
    assert (clips["clips/clip0001@0-1.033"]["frames"], warnings) == (31, "")


def test_entries_have_their_own_robots_and_options(serve, manifest, dataset, tmp_path):
    odd = datasets.generated(tmp_path / "odd", [20], ODD_ROBOT, fps=60)
    shutil.copyfile(ODD_ROBOT, tmp_path / "odd/robot.xml")
    rows = np.loadtxt(dataset.files[0], delimiter=",")
    rows[:, 3:7] = np.roll(rows[:, 3:7], 1, axis=1)
    datasets.write_csv(dataset.files[0], rows)
    datasets.write_phc(tmp_path / "stored.pkl", {"take": dataset.motions[1]})
    path = manifest(
        {"file": FIRST, "source_quat": "wxyz"},
        {"file": "odd/clip0000.csv", "robot": "odd/robot.xml", "fps": 60},
        {"file": "stored.pkl", "fps": 20},
    )
    server = serve(path, *OPTIONS)
    expected = [dataset.motions[0], odd.motions[0], replace(dataset.motions[1], fps=20)]
    for clip, motion in enumerate(expected):
        assert server.clip(clip)["fps"] == motion.fps
        assert_matches(server.frames(clip), motion.at_frames, fps=motion.fps)
    assert "frame rate" not in server.stderr


def test_clips_are_picked_by_key_in_one_reading(manifest, dataset, tmp_path):
    pack = datasets.write_phc(tmp_path / "pack.pkl", dict.fromkeys("abcdefgh", dataset.motions[0]))
    entries = [{"file": "pack.pkl", "clip": key, "fps": 10 + ord(key)} for key in "hcbgfx"]
    with count_opens(pack) as for_one:
        info(manifest(entries[0]), "--robot", DEMO_ROBOT)
    with count_opens(pack) as for_all:
        clips, (skipped,), _ = info(manifest(*entries), "--robot", DEMO_ROBOT)
    assert len(for_all) == len(for_one) > 0
    assert {name: clip["fps"] for name, clip in clips.items()} == {
        f"pack/{key}": 10 + ord(key) for key in "bcfgh"
    }
    assert "clip `x`: the file has no such clip" in skipped["reason"]


def test_export_follows_the_manifests_order_and_not_the_files(manifest, dataset, tmp_path):
    long, short = dataset.motions
    datasets.write_phc(tmp_path / "pack.pkl", {"a": long, "b": short})
    entries = [{"file": "pack.pkl", "clip": "b"}, {"file": FIRST, "end_s": 0.3}]
    path = manifest(*entries, {"file": "pack.pkl", "clip": "a"})
    done = run("export", path, *OPTIONS, "--format", "phc", "--out", tmp_path / "out.pkl")
    assert done.returncode == 0, done.stderr
    clips = joblib.load(tmp_path / "out.pkl")
    assert list(clips) == ["pack/b", "clips/clip0000@0-0.3", "pack/a"]
    for clip, motion in zip(clips.values(), [short, cropped(long, 0, 9), long], strict=True):
        np.testing.assert_allclose(clip["dof"], motion.dof_pos, atol=1e-6)


def test_a_file_listed_twice_is_one_clip_with_both_weights(manifest):
    path = manifest({"file": FIRST, "weight": 2}, {"file": SECOND}, {"file": f"./{FIRST}"})
    clips, _, warnings = info(path, *OPTIONS)
    assert weights(clips) == {"clips/clip0000": 3, "clips/clip0001": 1}
    assert "sum of the weights" in warnings


def test_two_entries_that_differ_but_have_one_name_are_an_error(manifest):
    done = run("info", manifest({"file": FIRST}, {"file": FIRST, "fps": 60}), *OPTIONS)
    assert done.returncode == 2
    assert "`name`" in done.stderr


def test_an_entry_may_be_a_folder(manifest):
    clips, _, _ = info(manifest({"file": "clips", "name": "all", "weight": 2}), *OPTIONS)
    assert weights(clips) == {"all/clip0000": 2, "all/clip0001": 2}


def test_missing_files_are_skipped_in_a_few_lines(manifest):
    path = manifest({"file": FIRST}, *({"file": f"gone/{n}.csv"} for n in range(500)))
    clips, skipped, warnings = info(path, *OPTIONS)
    assert (len(clips), len(skipped), len(warnings.splitlines())) == (1, 500, 1)
    assert "gone/0.csv and 499 more" in warnings
    assert "--root" in warnings
    assert len(run("info", path, *OPTIONS).stdout.splitlines()) < 15
    assert run("info", path, *OPTIONS, "--strict").returncode == 2


def test_root_finds_files_listed_on_another_machine(dataset, tmp_path):
    path = tmp_path / "lists/twist.yaml"
    path.parent.mkdir()
    path.write_text("root_path: /their/data\nmotions:\n- file: clip0001.csv\n  weight: 100.0\n")
    assert "--root" in run("info", path, *OPTIONS).stderr
    clips, _, _ = info(path, *OPTIONS, "--root", dataset.folder)
    assert weights(clips) == {"clip0001": 100}


def test_a_manifest_in_a_scanned_folder_makes_no_noise(manifest, tmp_path):
    manifest({"file": FIRST, "weight": 5})
    clips, skipped, warnings = info(tmp_path, *OPTIONS)
    assert (weights(clips), skipped, warnings) == (
        {"clips/clip0000": 1, "clips/clip0001": 1},
        [],
        "",
    )


def test_a_changed_manifest_takes_effect_and_only_new_ranges_are_read(manifest, dataset, tmp_path):
    options = [*OPTIONS, "--store", tmp_path / "store"]
    info(manifest({"file": FIRST}, {"file": SECOND}), *options)
    path = manifest({"file": SECOND, "end_s": 0.5}, {"file": FIRST, "name": "a", "weight": 7})
    with watch_reads(dataset.folder) as read:
        clips, _, _ = info(path, *options)
    assert weights(clips) == {"a": 7, "clips/clip0001@0-0.5": 1}
    assert read == {"clip0001.csv"}


def test_twists_manifest_without_its_files_is_one_line():
    done = run("info", real_data("manifests/twist_dataset.yaml"), *OPTIONS)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "15129 more" in done.stderr
    assert "--root" in done.stderr


def test_deepmimics_manifest_with_its_files():
    path = real_data("manifests/humanoid3d_clips_locomotion_getup.txt")
    (robot,) = real_data("robots/deepmimic_humanoid").glob("humanoid3d*.txt")
    clips, skipped, _ = info(path, "--robot", robot, "--root", real_data("deepmimic_txt"))
    listed = json.loads(path.read_text())["Motions"]
    assert weights(clips) == {it["File"].removesuffix(".txt"): it["Weight"] for it in listed}
    assert skipped == []
