"""Files that are added, changed or deleted while they are served."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from websockets.sync.client import connect

from support import datasets
from support.accuracy import assert_matches
from support.disks import Faults
from support.process import PATIENCE_S, eventually, info, refused, run
from support.stores import assert_serves, deck_file, ids, rescan
from support.watch import watch_reads


@pytest.fixture
def dataset(tmp_path):
    return datasets.generated(tmp_path / "clips", [30, 40, 50])


def write(dataset, name, frames):
    rows = datasets.wander(frames, len(dataset.robot.dof_names), seed=frames)
    return datasets.write_csv(dataset.folder / f"{name}.csv", rows)


def now(dataset):
    return datasets.csv_folder(dataset.folder)


def lengths(server):
    return {clip["name"]: clip["frames"] for clip in server.clips()}


@contextmanager
def half_written(path, text):
    """With its first half on disk, cut at a line's end, and its writer paused."""
    lines = text.splitlines(keepends=True)
    with path.open("w") as file:
        file.writelines(lines[: len(lines) // 2])
        file.flush()
        yield
        file.writelines(lines[len(lines) // 2 :])


def manifest(*names):
    return "version: 1\nmotions:\n" + "".join(f"  - file: clips/{name}.csv\n" for name in names)


def test_promise_1_a_lease_keeps_its_version_and_new_pins_get_the_new(serve, backend, dataset):
    server = serve(*dataset.arguments, backend=backend)
    before, old = server.get("/v1/dataset")["hash"], server.lease([0, 1])
    dataset.files[0].unlink()
    for name, frames in [("clip0001", 41), ("b", 20), ("a", 21)]:
        write(dataset, name, frames)
    assert server.get("/v1/dataset")["hash"] == before

    assert rescan(server) == server.get("/v1/dataset")
    assert ids(server) == {"clip0001": 1, "clip0002": 2, "a": 3, "b": 4}
    assert "4 clips: 2 added, 1 changed, 1 removed" in server.stderr
    server.trim()
    assert_serves(server, now(dataset))
    assert_matches(server.frames(1, lease=server.lease([1])), now(dataset).motions[2].at_frames)
    for clip in (0, 1):
        assert_matches(server.frames(clip, lease=old), dataset.motions[clip].at_frames)
    refused(server.http.post("/v1/leases", json={"clips": [0]}), 404, "not_found")
    stale = server.http.post("/v1/leases", json={"clips": [1], "hash": before})
    refused(stale, 409, "dataset_changed")

    write(dataset, "clip0000", 30)
    rescan(server)
    assert ids(server)["clip0000"] == 5


def test_a_rescan_reads_only_what_changed_even_with_the_store_deleted(serve, dataset, tmp_path):
    server = serve(*dataset.arguments, store=tmp_path / "store")
    with watch_reads(dataset.folder) as read:
        rescan(server)
        shutil.rmtree(tmp_path / "store")
        write(dataset, "new", 20)
        rescan(server)
    assert read == {"new.csv"}
    assert deck_file(tmp_path / "store")
    assert_serves(server, now(dataset))


def test_promise_4_a_file_that_is_open_for_writing_is_not_served(serve, dataset):
    server, text = serve(*dataset.arguments), dataset.files[2].read_text()
    with half_written(dataset.files[0], text), half_written(dataset.folder / "new.csv", text):
        write(dataset, "finished", 20)
        skipped = rescan(server)["skipped"]
        assert [Path(each["path"]).stem for each in skipped] == ["clip0000", "new"]
        assert all("still being written" in each["reason"] for each in skipped)
        assert lengths(server) == {"clip0000": 30, "clip0001": 40, "clip0002": 50, "finished": 20}
        assert_matches(server.frames(0), dataset.motions[0].at_frames)
        # Nor by a process that starts now.
        names = [clip["name"] for clip in info(*dataset.arguments)[0]["clips"]]
        assert names == ["clip0001", "clip0002", "finished"]
    assert rescan(server)["skipped"] == []
    assert ids(server)["clip0000"] == 0
    assert_serves(server, now(dataset))


def test_promise_4_a_file_that_keeps_changing_with_no_writer_in_sight_is_not_served(serve, dataset):
    faults = Faults(dataset.folder, dataset.folder.parent)
    server = serve(*dataset.arguments, backend=faults.backend)
    write(dataset, "clip0000", 10)
    write(dataset, "clip0001", 11)
    with faults.being("stir"):
        assert "still being written" in rescan(server)["skipped"][0]["reason"]
    assert lengths(server) == {"clip0000": 30, "clip0001": 11, "clip0002": 50}
    rescan(server)
    assert_serves(server, now(dataset))


def test_promise_4_a_file_that_changes_while_it_is_read_is_not_served(serve, dataset, tmp_path):
    faults = Faults(dataset.files[0], tmp_path)
    server = serve(*dataset.arguments, backend=faults.backend)
    lines = dataset.files[2].read_text().splitlines(keepends=True)
    dataset.files[0].write_text("".join(lines[:10]))
    with ThreadPoolExecutor() as pool, faults.being("hold"):
        rescanned = pool.submit(rescan, server)
        faults.await_hold()
        with dataset.files[0].open("a") as file:
            file.writelines(lines[10:])
    assert "still being written" in rescanned.result()["skipped"][0]["reason"]
    assert_serves(server, dataset)
    rescan(server)
    assert_serves(server, now(dataset))


def test_a_file_that_breaks_keeps_its_clip_until_a_restart(serve, dataset, tmp_path):
    server = serve(*dataset.arguments, store=tmp_path / "store")
    dataset.files[1].write_text(dataset.files[1].read_text()[:500])
    for _ in ("alone", "after another process has rebuilt the store"):
        (skipped,) = rescan(server)["skipped"]
        assert "earlier version stays in service" in skipped["reason"]
        server.trim()
        assert_serves(server, dataset)
        os.utime(dataset.files[0])
        report, _ = info(*dataset.arguments, "--store", tmp_path / "store")
        assert [clip["name"] for clip in report["clips"]] == ["clip0000", "clip0002"]


def test_manifests_and_robots_are_rescanned_once_they_are_whole(serve, tmp_path):
    robot, path = shutil.copyfile(datasets.ODD_ROBOT, tmp_path / "robot.xml"), tmp_path / "all.yaml"
    dataset = datasets.generated(tmp_path / "clips", [5, 6, 7, 8], robot)
    path.write_text(manifest("clip0002", "clip0003"))
    server = serve(path, *dataset.options)
    with half_written(path, manifest(*dataset.names)):
        why = refused(server.http.post("/v1/rescan"), 409, "dataset_changed")
        assert f"{path}: it is still being written" in why
    robot.write_text(robot.read_text().replace('pos="0.12 0 0"', 'pos="0.21 0 0"'))
    rescan(server)
    assert list(ids(server)) == [f"clips/clip000{clip}" for clip in (2, 3, 0, 1)]
    edited = datasets.csv_folder(dataset.folder, robot)
    assert np.ptp(edited.robot.model.body_pos - dataset.robot.model.body_pos) > 0
    assert_matches(server.frames(0), edited.motions[2].at_frames)


def test_a_failed_rescan_says_why_and_changes_nothing(serve, tmp_path):
    robot = shutil.copyfile(datasets.DEMO_ROBOT, tmp_path / "robot.xml")
    dataset = datasets.generated(tmp_path / "clips", [20], robot).repeated(tmp_path / "all", 2)
    faults = Faults(dataset.folder / "001", tmp_path)
    server = serve(*dataset.arguments, backend=faults.backend)
    before = server.get("/v1/dataset")

    def failure(status=409, code="dataset_changed"):
        why = refused(server.http.post("/v1/rescan"), status, code)
        assert server.get("/v1/dataset") == before
        server.trim()
        assert_serves(server, dataset)
        return why

    with faults.being("outage"):
        assert "001: cannot open it: Input/output error" in failure(500, "internal")
    robot.write_text("<mujoco>")
    assert str(robot) in failure()
    shutil.copyfile(datasets.ODD_ROBOT, robot)
    assert "no clip could be read" in failure()
    shutil.copyfile(datasets.DEMO_ROBOT, robot)
    dataset.folder.rename(tmp_path / "unmounted")
    dataset.folder.mkdir()
    assert "no motion file" in failure()
    (tmp_path / "unmounted").rename(dataset.folder)
    assert rescan(server) == before


def test_a_deck_that_is_served_in_place_may_be_replaced(serve, tmp_path):
    fixtures = datasets.REPO / "server/cache/fixtures"
    path = shutil.copyfile(fixtures / "v1_joints.deck", tmp_path / "all.deck")
    server = serve(path)
    export = ["export", *datasets.demo().arguments, "--format", "deck", "--out", path, "--force"]
    assert run(*export).returncode == 0
    rescan(server)
    assert ids(server)["walk"] == 1
    assert_serves(server, datasets.demo())


def test_watching_takes_up_changes_and_outlasts_a_failure(serve, dataset, tmp_path):
    path = tmp_path / "all.yaml"
    path.write_text(json.dumps({"version": 1, "motions": [{"file": "clips"}]}))
    server, text = serve(path, *dataset.options, "--watch"), path.read_text()
    path.write_text("version: 1\nmotions: [")
    eventually(lambda: "error: the rescan failed" in server.stderr)
    with half_written(dataset.files[0], dataset.files[2].read_text()):
        dataset.files[1].unlink()
        write(dataset, "new", 20)
        path.write_text(text)
        eventually(lambda: "clips/new" in ids(server))
        assert lengths(server) == {"clips/clip0000": 30, "clips/clip0002": 50, "clips/new": 20}
    eventually(lambda: server.clip(0)["frames"] == 50)
    assert_matches(server.frames(0), dataset.motions[2].at_frames)
    assert server.stderr.count("error:") == 1


def test_a_viewer_hears_of_a_new_list(serve, dataset):
    """News of training, the last kind of reply, is what has it fetch its list again."""
    server = serve(*dataset.arguments)
    with connect(server.url.replace("http", "ws") + "/ui/socket", proxy=None) as viewer:
        kinds = (viewer.recv(PATIENCE_S)[2] for _ in range(1000))
        memory = next(kinds)
        assert [next(kinds), next(kinds)] == [memory, memory]
        write(dataset, "new", 20)
        rescan(server)
        assert memory + 1 in kinds


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_promise_1_a_viewer_keeps_the_clip_that_it_shows(serve, dataset, change):
    server = serve(*dataset.arguments)
    with connect(server.url.replace("http", "ws") + "/ui/socket", proxy=None) as viewer:
        version = viewer.recv(PATIENCE_S)[:2]

        def ask(*request):
            """A reply is of its request's kind."""
            viewer.send(version + bytes(request))
            replies = (viewer.recv(PATIENCE_S) for _ in range(100))
            return next(reply for reply in replies if reply[2] == request[0])

        show_first_clip, ten_frames = (1, 0, 0), (2, 0, 0, 10)
        ask(*show_first_clip)
        before = ask(*ten_frames)
        write(dataset, "clip0000", 20) if change == "rewritten" else dataset.files[0].unlink()
        rescan(server)
        assert server.trim()["caches"][0]["held_clips"] == 1
        assert ask(*ten_frames) == before
        ask(*show_first_clip)
        assert ask(*ten_frames) != before


def test_promise_6_rescans_leave_no_descriptor_or_file_behind(serve, dataset, tmp_path):
    server = serve(*dataset.arguments, store=tmp_path / "store")

    def cycle(frames):
        lease = server.lease([0])
        write(dataset, "clip0000", frames)
        rescan(server)
        server.release(lease)
        assert server.clip(0)["frames"] == frames
        files = [str(it.resolve()) for it in Path(f"/proc/{server.process.pid}/fd").iterdir()]
        stores = [file for file in files if str(tmp_path) in file]
        return stores, sorted((tmp_path / "store").iterdir()), server.trim()["caches"][0]

    first, *_, last = (cycle(frames) for frames in range(20, 24))
    assert last[:2] == first[:2]
    assert last[0] == [str(deck_file(tmp_path / "store"))]
    assert last[2]["allocated_bytes"] == 0
