"""The automatic store: reused when it can be, rebuilt when it must be, never trusted blindly."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import datasets
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT
from support.process import arrays, run
from support.watch import watch_reads


@pytest.fixture
def dataset(tmp_path):
    return datasets.generated(tmp_path / "clips", [300, 400, 500])


@pytest.fixture
def store(tmp_path, dataset):
    """A store into which `dataset` has been imported."""
    assert run("info", *dataset.arguments, "--store", tmp_path / "store").returncode == 0
    return tmp_path / "store"


def deck_file(store):
    (path,) = store.rglob("*.deck")
    return path


def snapshot(paths):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in paths
    }


def assert_serves(server, dataset):
    assert [clip["name"] for clip in server.clips()] == dataset.names
    for clip, motion in enumerate(dataset.motions):
        assert_matches(server.frames(clip), motion.at_frames, fps=motion.fps)


def flip_bytes(path, start, count=8):
    with path.open("r+b") as file:
        file.seek(start)
        flipped = bytes(byte ^ 0xFF for byte in file.read(count))
        file.seek(start)
        file.write(flipped)


def test_the_default_store_is_in_the_users_cache_folder(tmp_path, dataset):
    done = run("info", *dataset.arguments, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert done.returncode == 0
    assert deck_file(tmp_path / "cache/motiondeck")


def test_unchanged_sources_reuse_the_store(serve, dataset, store):
    before = snapshot([deck_file(store)])
    assert_serves(serve(*dataset.arguments, store=store), dataset)
    assert snapshot([deck_file(store)]) == before


def test_only_changed_files_are_read_again(dataset, store):
    def files_read():
        with watch_reads(dataset.folder) as names:
            assert run("info", *dataset.arguments, "--store", store).returncode == 0
        return names

    assert files_read() == set()
    shutil.copyfile(dataset.files[0], dataset.files[1])
    assert files_read() == {dataset.files[1].name}


def test_changed_added_and_removed_files_are_noticed(serve, dataset, store):
    dofs = len(dataset.robot.dof_names)
    dataset.files[0].unlink()
    datasets.write_csv(dataset.files[1], datasets.wander(50, dofs, seed=10))
    datasets.write_csv(dataset.folder / "added.csv", datasets.wander(60, dofs, seed=11))
    assert_serves(serve(*dataset.arguments, store=store), datasets.csv_folder(dataset.folder))


def test_an_edit_that_keeps_size_and_date_is_noticed(serve, dataset, store):
    # As after `rsync --times` or `cp -p`.
    file = dataset.files[1]
    before = file.stat()
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_serves(serve(*dataset.arguments, store=store), datasets.csv_folder(dataset.folder))


def test_another_frame_rate_is_noticed(serve, dataset, store):
    faster = datasets.csv_folder(dataset.folder, fps=60)
    assert_serves(serve(*faster.arguments, store=store), faster)


def test_an_edited_robot_is_noticed(serve, tmp_path):
    robot = shutil.copyfile(datasets.ODD_ROBOT, tmp_path / "robot.xml")
    dataset = datasets.generated(tmp_path / "clips", [50], robot)
    assert run("info", *dataset.arguments, "--store", tmp_path / "store").returncode == 0
    robot.write_text(robot.read_text().replace('pos="0.12 0 0"', 'pos="0.21 0 0"'))
    edited = datasets.csv_folder(dataset.folder, robot)
    assert np.ptp(edited.robot.model.body_pos - dataset.robot.model.body_pos) > 0
    assert_serves(serve(*edited.arguments, store=tmp_path / "store"), edited)


def test_a_store_may_be_deleted_at_any_time(serve, dataset, store):
    running = serve(*dataset.arguments, store=store)
    shutil.rmtree(store)
    assert_serves(running, dataset)
    assert_serves(serve(*dataset.arguments, store=store), dataset)


def test_a_running_server_keeps_its_version_when_another_rewrites_the_store(serve, dataset, store):
    running = serve(*dataset.arguments, store=store)
    shutil.copyfile(dataset.files[2], dataset.files[0])
    assert_serves(serve(*dataset.arguments, store=store), datasets.csv_folder(dataset.folder))
    assert_serves(running, dataset)


@pytest.mark.parametrize("damage", ["emptied", "halved", "start", "end"])
def test_a_damaged_store_is_rebuilt(serve, dataset, store, damage):
    path = deck_file(store)
    size = path.stat().st_size
    if damage in ("emptied", "halved"):
        os.truncate(path, 0 if damage == "emptied" else size // 2)
    else:
        flip_bytes(path, 0 if damage == "start" else size - 8)
    assert_serves(serve(*dataset.arguments, store=store), dataset)


def test_promise_4_a_damaged_clip_is_an_error_that_gives_the_fix(serve, backend, dataset, store):
    server = serve(*dataset.arguments, backend=backend, store=store)
    flip_bytes(deck_file(store), deck_file(store).stat().st_size // 2)

    responses = [server.http.get(f"/v1/clips/{clip}/frames") for clip in range(3)]
    (failed,) = (response for response in responses if response.is_error)
    assert failed.status_code == 500
    assert f"delete {deck_file(store)}" in failed.json()["error"]["message"]
    for response, motion in zip(responses, dataset.motions, strict=True):
        if response is not failed:
            assert_matches(arrays(response), motion.at_frames)
    assert server.http.post("/v1/leases", json={"clips": [0, 1, 2]}).status_code == 500
    assert (server.cache()["held_bytes"], server.cache()["resident_clips"]) == (0, 2)

    deck_file(store).unlink()
    assert_serves(serve(*dataset.arguments, store=store), dataset)


def test_a_damaged_clip_is_not_carried_into_the_next_import(serve, dataset, store):
    flip_bytes(deck_file(store), deck_file(store).stat().st_size // 2)
    shutil.copyfile(dataset.files[0], dataset.folder / "added.csv")
    assert_serves(serve(*dataset.arguments, store=store), datasets.csv_folder(dataset.folder))


def test_processes_that_import_at_once_agree(serve, tmp_path, dataset):
    arguments = ["info", *dataset.arguments, "--store", tmp_path / "store", "--json"]
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: run(*arguments), range(6)))
    assert {(done.returncode, done.stdout) for done in runs} == {(0, runs[0].stdout)}
    assert_serves(serve(*dataset.arguments, store=tmp_path / "store"), dataset)


def test_promise_7_sources_are_left_as_they_were(serve, tmp_path, dataset):
    datasets.write_phc(dataset.folder / "pack.pkl", {"take": dataset.motions[0]})
    (dataset.folder / "broken.csv").write_text("1,2,3\n")
    robot = shutil.copyfile(DEMO_ROBOT, dataset.folder / "robot.xml")
    before = snapshot(dataset.folder.rglob("*"))
    server = serve(dataset.folder, "--robot", robot, "--fps", 30)
    server.release(server.lease(range(4)))
    server.trim()
    server.stop()
    assert snapshot(dataset.folder.rglob("*")) == before
