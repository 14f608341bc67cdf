"""Where `export` writes, and what it leaves alone."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import time

import joblib
import pytest

from support import datasets
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.exports import EXTENSIONS, export, export_one, files_below, refusal
from support.process import info, run
from support.settings import BINARY

ROBOT = ["--robot", DEMO_ROBOT, "--fps", 30]
DEMO = [DEMO_CLIPS, *ROBOT]
WALK = [DEMO_CLIPS / "walk.csv", *ROBOT]


@pytest.mark.parametrize("kind", EXTENSIONS)
def test_a_folder_gets_one_file_a_clip(kind, demo, tmp_path):
    report = export(DEMO, kind, tmp_path / "new/out")
    expected = sorted(f"new/out/{name}.{EXTENSIONS[kind]}" for name in demo.names)
    assert files_below(tmp_path) == expected
    assert sorted(clip["file"] for clip in report["clips"]) == [
        str(tmp_path / it) for it in expected
    ]
    umask = os.umask(0)
    os.umask(umask)
    assert stat.S_IMODE((tmp_path / expected[0]).stat().st_mode) == 0o666 & ~umask


def test_the_result_is_one_line_that_names_the_order(tmp_path):
    done = run("export", *DEMO, "--format", "beyondmimic", "--out", "out", cwd=tmp_path)
    (line,) = done.stdout.splitlines()
    assert line.startswith("wrote 12 clips")
    assert "Isaac's order" in line
    assert done.stderr.count("--resample 50") == 1


def test_only_phc_and_deck_hold_several_clips_in_a_file(demo, serve, tmp_path):
    export(DEMO, "phc", tmp_path / "all.pkl")
    assert sorted(joblib.load(tmp_path / "all.pkl")) == demo.names
    export(DEMO, "deck", tmp_path / "all.deck")
    assert len(serve(tmp_path / "all.deck").clips()) == len(demo.names)
    assert "holds one clip" in refusal(DEMO, "gmr", tmp_path / "gmr.pkl")
    assert files_below(tmp_path) == ["all.deck", "all.pkl"]


def test_clip_names_cannot_leave_the_folder_or_share_a_file(demo, tmp_path):
    keys = ["../../../up", str(tmp_path / "absolute"), "a/b", "a//b", "A/B", "v1.2", "x" * 300]
    pack = datasets.write_phc(tmp_path / "pack.pkl", dict(zip(keys, demo.motions, strict=False)))
    out = tmp_path / "deep/er/out"
    report = export([pack, "--robot", DEMO_ROBOT], "phc", out)
    assert len(files_below(out)) == len(files_below(tmp_path)) - 1 == len(keys)
    frames = {clip["name"]: clip["frames"] for clip in report["clips"]}
    assert frames == {f"pack/{key}": it.frames for key, it in zip(keys, demo.motions, strict=False)}
    for clip in report["clips"]:
        # As PHC and ASAP find the clip in each file of a folder.
        key = clip["file"].split("/")[-1].split(".")[0]
        assert len(joblib.load(clip["file"])[key]["dof"]) == clip["frames"]


@pytest.mark.parametrize("kind", ["csv", "deck"])
def test_nothing_is_written_if_one_target_exists(kind, tmp_path):
    taken = tmp_path / f"wave.{kind}"
    taken.write_text("mine")
    assert f"{taken} exists; pass --force" in refusal(DEMO, kind, tmp_path)
    assert f"{taken} exists; pass --force" in refusal(WALK, kind, taken)
    assert (files_below(tmp_path), taken.read_text()) == ([taken.name], "mine")
    export(DEMO, kind, tmp_path, "--force")
    assert len(files_below(tmp_path)) == 12
    assert taken.stat().st_size > 1000


def test_promise_7_export_never_replaces_a_source(tmp_path):
    clips = tmp_path / "clips"
    clips.mkdir()
    for name in ("walk.csv", "wave.csv"):
        shutil.copyfile(DEMO_CLIPS / name, clips / name)
    (clips / "unreadable.csv").write_text("1,2\n3")
    (tmp_path / "link").symlink_to(clips)
    robot = shutil.copyfile(DEMO_ROBOT, tmp_path / "robot.csv")
    manifest = tmp_path / "set.yaml"
    manifest.write_text("version: 1\nmotions:\n  - {file: clips/walk.csv, name: wave}\n")
    before = {path: path.read_bytes() for path in [robot, *clips.iterdir()]}

    for source, out in [
        (clips, clips),
        (clips, tmp_path / "link"),
        (clips / "walk.csv", clips / "../clips/walk.csv"),
        (clips / "walk.csv", robot),
        (manifest, clips / "walk.csv"),
    ]:
        arguments = [source, "--robot", robot, "--fps", 30]
        assert "is a source" in refusal(arguments, "csv", out, "--force")
    assert {path: path.read_bytes() for path in [robot, *clips.iterdir()]} == before


@pytest.mark.parametrize("source", ["csv", "deck"])
def test_promise_7_export_never_replaces_a_file_that_the_robot_includes(source, tmp_path):
    included = shutil.copyfile(DEMO_ROBOT, tmp_path / "included.csv")
    robot = tmp_path / "scene.xml"
    robot.write_text('<mujoco><include file="included.csv"/></mujoco>')
    arguments = [export_one(WALK, source, tmp_path), "--robot", robot, "--fps", 30]
    assert "is a source" in refusal(arguments, "csv", included, "--force")
    assert included.read_bytes() == DEMO_ROBOT.read_bytes()


@pytest.mark.parametrize(
    ("kind", "out", "options", "why"),
    [
        ("gmr", "out.npz", [], "files end in .pkl"),
        ("gmr", "file/out", [], "file is not a folder"),
        ("gmr", "taken", ["--force"], "walk.pkl is not a file"),
        ("gmr", "out", ["--joint-order", "isaac"], "--joint-order is for"),
        ("gmr", "out", ["--extra-bodies", 3], "--extra-bodies is for"),
        ("gmr", "out", ["--joint-names", "file"], "--joint-names is for"),
        ("sonic", "out", ["--joint-order", "mjcf"], "--joint-order is for"),
        ("sonic", "out", ["--resample", 30], "SONIC plays 50 frames a second"),
        ("sonic", "out.csv", [], "name a folder"),
        ("csv", "out", ["--torch"], "--torch is for"),
    ],
)
def test_bad_targets_and_options_are_refused(kind, out, options, why, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "taken/walk.pkl").mkdir(parents=True)
    assert why in refusal(WALK, kind, tmp_path / out, *options)
    assert files_below(tmp_path) == ["file", "taken/walk.pkl"]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    def allow_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    out = tmp_path / "out/all.pkl"
    out.parent.mkdir()
    out.write_text("old")
    command = [BINARY, "export", *DEMO, "--store", tmp_path / "store", "--format", "phc"]
    done = subprocess.run(
        [*map(str, command), "--out", out, "--force"],
        preexec_fn=allow_small_files,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith(f"error: cannot write {out}: file too large")
    assert (files_below(out.parent), out.read_text()) == (["all.pkl"], "old")


def test_a_manifests_parts_keep_their_order_and_only_a_deck_their_weights(tmp_path):
    manifest = tmp_path / "set.yaml"
    manifest.write_text(
        "version: 1\nmotions:\n"
        f"  - {{file: {DEMO_CLIPS}/wave.csv, name: z, end_s: 1, weight: 3}}\n"
        f"  - {{file: {DEMO_CLIPS}/walk.csv, name: m, end_s: 2}}\n"
        f"  - {{file: {DEMO_CLIPS}/wave.csv, name: a, start_s: 1, end_s: 1.5}}\n"
    )
    report = export([manifest, *ROBOT], "phc", tmp_path / "all.pkl", "--resample", 50)
    assert "dropped its weight" in report["warnings"]
    clips = joblib.load(tmp_path / "all.pkl")
    assert [(name[0], len(it["dof"])) for name, it in clips.items()] == [
        ("z", 51),
        ("m", 101),
        ("a", 26),
    ]
    assert "dropped" not in export([manifest, *ROBOT], "deck", tmp_path / "all.deck")["warnings"]


def test_export_refuses_to_write_where_a_scan_of_its_source_would_read_it(tmp_path):
    clips, elsewhere = tmp_path / "clips", tmp_path / "elsewhere"
    for folder, name in [(clips, "walk.csv"), (elsewhere, "wave.csv")]:
        folder.mkdir()
        shutil.copyfile(DEMO_CLIPS / name, folder / name)
    (clips / "linked").symlink_to(elsewhere)
    (tmp_path / "alias").symlink_to(clips)
    manifest = tmp_path / "set.yaml"
    manifest.write_text("version: 1\nmotions:\n  - {file: clips}\n")
    before = files_below(tmp_path)

    for source, kind, out in [
        (clips, "deck", clips / "all.deck"),
        (clips, "gmr", clips / "new/deeper"),
        (clips, "sonic", clips),
        (clips, "gmr", tmp_path / "alias/new"),
        (clips, "gmr", tmp_path / "new/../clips"),
        (clips, "deck", elsewhere / "all.deck"),
        (manifest, "gmr", clips / "new"),
    ]:
        assert "would then be read twice" in refusal([source, *ROBOT], kind, out, "--force")
    assert files_below(tmp_path) == before

    export([clips, *ROBOT], "gmr", clips / ".hidden")
    export([clips, *ROBOT], "gmr", tmp_path / "clips2")
    assert len(info(clips, *ROBOT)[0]["clips"]) == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_an_interrupted_export_replaces_every_file_or_none(moment, how, tmp_path):
    clips, out, count = tmp_path / "clips", tmp_path / "out", 600
    rows = "".join((DEMO_CLIPS / "walk.csv").read_text().splitlines(keepends=True)[:3])
    for folder, text in [(clips, rows), (out, "old")]:
        folder.mkdir()
        for index in range(count):
            (folder / f"{index:03}.csv").write_text(text)
    command = [BINARY, "export", clips, *ROBOT, "--store", tmp_path / "store", "--format", "csv"]
    command = [*map(str, command), "--out", out, "--force"]

    def has_begun():
        if moment == "writing":
            return any(name.startswith(".motiondeck-export") for name in os.listdir(out))
        return (out / "000.csv").stat().st_size != len("old")

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not has_begun():
            time.sleep(0.0002)
        process.send_signal(how)
        said = process.communicate()[1]

    assert sorted(os.listdir(out)) == sorted(os.listdir(clips))
    new = sum(path.read_text() != "old" for path in out.iterdir())
    assert new == (0 if "interrupted: nothing was written" in said else count)
    assert process.returncode == 128 + how or (process.returncode, new) == (0, count)
