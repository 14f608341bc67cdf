"""Faults of the disk, and deaths, that must lose nothing and leave a working cache."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import datasets
from support.accuracy import assert_matches
from support.disks import Faults, Tmpfs
from support.process import PATIENCE_S, info, refused, run
from support.settings import BINARY
from support.stores import assert_serves, deck_file, flip_bytes, listed, rescan
from support.watch import watch_reads

SAID = {"full": "No space left", "read-only": "Read-only file system"}


@pytest.fixture
def dataset(tmp_path):
    return datasets.generated(tmp_path / "clips", [300, 400, 500])


@pytest.fixture
def store(tmp_path, dataset):
    info(*dataset.arguments, "--store", tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture(params=["tmpfs", "simulated"])
def disk(request, tmp_path):
    (tmp_path / "disk").mkdir()
    if request.param == "simulated":
        yield Faults(tmp_path / "disk/store", tmp_path)
    else:
        with Tmpfs(tmp_path / "disk") as tmpfs:
            yield tmpfs


def flip_second_clip(store, dataset):
    """Threads store clips in any order, so it looks for one of that clip's root positions."""
    root = dataset.motions[1].root_pos[200].astype("<f4").tobytes()
    flip_bytes(deck_file(store), deck_file(store).read_bytes().index(root), count=1)


@pytest.mark.parametrize("fault", SAID)
def test_a_disk_that_takes_no_writes_loses_nothing(serve, dataset, disk, fault):
    arguments = [*dataset.arguments, "--store", disk.path]
    info(*arguments)
    whole = deck_file(disk.path).read_bytes()
    with disk.being(fault):
        server = serve(*dataset.arguments, store=disk.path, backend=disk.backend)
        shutil.copyfile(dataset.files[0], dataset.folder / "added.csv")
        done = run("info", *arguments, env=disk.env)
        assert done.returncode == 2
        for why in (done.stderr, refused(server.http.post("/v1/rescan"), 500, "internal")):
            assert all(part in why for part in (str(disk.path), SAID[fault], "--store"))
        assert_serves(server, dataset)
        assert sorted(path.suffix for path in disk.path.iterdir()) == [".deck", ".lock"]
        assert deck_file(disk.path).read_bytes() == whole
    rescan(server)
    assert_serves(server, datasets.csv_folder(dataset.folder))


@pytest.mark.parametrize("fault", SAID)
def test_damage_is_repaired_even_on_such_a_disk(serve, dataset, disk, fault):
    info(*dataset.arguments, "--store", disk.path)
    flip_second_clip(disk.path, dataset)
    with disk.being(fault):
        assert_serves(serve(*dataset.arguments, store=disk.path, backend=disk.backend), dataset)


def test_a_limit_on_file_size_fails_a_rescan_and_not_the_server(serve, dataset, store):
    server = serve(*dataset.arguments, store=store)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    shutil.copyfile(dataset.files[0], dataset.folder / "added.csv")
    assert "File too large" in refused(server.http.post("/v1/rescan"), 500, "internal")
    assert_serves(server, dataset)


@pytest.mark.parametrize("earlier", ["none", "outdated"])
def test_an_import_may_be_killed_at_any_call_on_the_store(serve, tmp_path, earlier):
    dataset = datasets.generated(tmp_path / "clips", [20, 30])
    store, start = tmp_path / "store", tmp_path / "start"
    start.mkdir()
    if earlier == "outdated":
        info(*dataset.arguments, "--store", start)
        dataset = datasets.generated(dataset.folder, [20, 31, 40])
    faults, arguments = Faults(store, tmp_path), [*dataset.arguments, "--store", store]
    command = [BINARY, "info", *map(str, arguments)]
    # An export reads and checks every byte of the store.
    export = ["export", *arguments, "--format", "deck", "--out", tmp_path / "out.deck", "--force"]
    exports, drafts = set(), 0
    for call in itertools.count(1):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(start, store)
        with faults.being(f"kill {call}"):
            env = os.environ | faults.env
            done = subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE_S)
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL
        drafts += len(list(store.glob("*.draft")))
        done = run(*export)
        assert (done.returncode, "damaged" in done.stderr) == (0, False)
        exports.add((tmp_path / "out.deck").read_bytes())
        assert sorted(path.suffix for path in store.iterdir()) == [".deck", ".lock"]
    assert drafts >= 4
    assert len(exports) == 1
    assert_serves(serve(tmp_path / "out.deck"), dataset)


def test_a_store_may_be_deleted_during_an_import(serve, dataset, tmp_path):
    faults, store = Faults(dataset.files[1], tmp_path), tmp_path / "store"
    with ThreadPoolExecutor() as pool, faults.being("hold"):
        starting = pool.submit(serve, *dataset.arguments, store=store, backend=faults.backend)
        faults.await_hold()
        assert [entry["in_use"] for entry in listed(store, "--clear")["entries"]] == [True]
        shutil.rmtree(store)
    assert_serves(starting.result(), dataset)


@pytest.mark.parametrize("found", ["at start", "while serving"])
def test_promise_4_a_flipped_bit_is_repaired_from_its_source(serve, backend, dataset, store, found):
    if found == "at start":
        flip_second_clip(store, dataset)
    server = serve(*dataset.arguments, backend=backend, store=store)
    for _ in ("the first store", "the one rebuilt"):
        if found == "while serving" or "was damaged" in server.stderr:
            flip_second_clip(store, dataset)
        server.trim()
        with watch_reads(dataset.folder) as read:
            server.release(server.lease([0, 1, 2]))
        assert read == {"clip0001.csv"}
        assert_serves(server, dataset)
    assert server.stderr.count(f"{deck_file(store)} was damaged, and was rebuilt") == 2

    restarted = serve(*dataset.arguments, store=store)
    assert_serves(restarted, dataset)
    assert "damaged" not in restarted.stderr


@pytest.mark.parametrize("share_left", [0, 0.5])
def test_a_store_that_is_cut_short_and_deleted_while_serving_is_rebuilt_once(
    serve, dataset, store, share_left
):
    server = serve(*dataset.arguments, store=store)
    os.truncate(deck_file(store), int(share_left * deck_file(store).stat().st_size))
    shutil.rmtree(store)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(server.frames, [0, 1, 2] * 2))
    for found, motion in zip(answers, dataset.motions * 2, strict=True):
        assert_matches(found, motion.at_frames)
    assert server.stderr.count("was rebuilt") == 1


def test_damaged_meshes_are_repaired(dataset, store):
    before, _ = info(*dataset.arguments, "--store", store)
    # The robot's shapes follow the header.
    flip_bytes(deck_file(store), 100)
    after, stderr = info(*dataset.arguments, "--store", store)
    assert after == before
    assert "was rebuilt" in stderr


def test_promise_4_a_damaged_clip_whose_source_has_changed_is_an_error(serve, dataset, store):
    server = serve(*dataset.arguments, store=store)
    flip_second_clip(store, dataset)
    shutil.copyfile(dataset.files[0], dataset.files[1])
    why = refused(server.http.post("/v1/leases", json={"clips": [0, 1, 2]}), 500, "internal")
    assert all(part in why for part in ("`clip0001`", str(deck_file(store)), "rescan"))
    assert server.cache()["held_bytes"] == 0
    assert_matches(server.frames(2), dataset.motions[2].at_frames)
    rescan(server)
    assert_serves(server, datasets.csv_folder(dataset.folder))


@pytest.mark.parametrize("damage", ["flipped", "cut"])
def test_damage_to_the_only_copy_is_named(serve, dataset, tmp_path, damage):
    path = tmp_path / "only/mine.deck"
    assert run("export", *dataset.arguments, "--format", "deck", "--out", path).returncode == 0
    server = serve(path)
    if damage == "cut":
        os.truncate(path, path.stat().st_size // 2)
    else:
        flip_second_clip(path.parent, dataset)
    damaged = path.read_bytes()
    why = refused(server.http.get("/v1/clips/1/frames"), 500, "internal")
    assert all(part in why for part in ("`clip0001`", str(path)))
    assert_matches(server.frames(0), dataset.motions[0].at_frames)
    assert path.read_bytes() == damaged
