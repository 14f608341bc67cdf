"""The automatic store: reused when it can be, rebuilt when it must be, never trusted blindly."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support import datasets
from support.datasets import DEMO_ROBOT
from support.process import info, run
from support.stores import assert_serves, deck_file, flip_bytes
from support.watch import watch_reads


@pytest.fixture
def dataset(tmp_path):
    return datasets.generated(tmp_path / "clips", [300, 400, 500])


@pytest.fixture
def store(tmp_path, dataset):
    """A store into which `dataset` has been imported."""
    assert run("info", *dataset.arguments, "--store", tmp_path / "store").returncode == 0
    return tmp_path / "store"


def snapshot(paths):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in paths
    }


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


URDF = """<robot name="arm"><link name="base"/>
<link name="arm"><inertial><mass value="{mass}"/>
<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="elbow" type="continuous"><parent link="base"/><child link="arm"/></joint></robot>"""


def test_a_robots_edited_mass_has_its_clips_read_again(tmp_path):
    # Masses decide how the velocities that Isaac records are read.
    robot, clips = tmp_path / "robot.urdf", tmp_path / "clips"
    datasets.write_csv(clips / "wave.csv", datasets.wander(20, 1, seed=0))

    def is_read(mass):
        robot.write_text(URDF.format(mass=mass))
        with watch_reads(clips) as names:
            info(clips, "--robot", robot, "--fps", 30, "--store", tmp_path / "store")
        return bool(names)

    assert [is_read(1), is_read(1), is_read(2)] == [True, False, True]


def test_a_file_that_fails_midway_adds_no_clips(serve, dataset, store):
    # The second key is no name, which shows only after the first clip has gone to the store.
    first, second, _ = dataset.motions
    pack = datasets.write_phc(dataset.folder / "pack.pkl", {"first": first, (1, 2): second})
    for _ in ("read", "reused"):
        report, _ = info(*dataset.arguments, "--store", store)
        (skipped,) = report["skipped"]
        assert skipped["path"] == str(pack)
        assert "key" in skipped["reason"]
        assert_serves(serve(*dataset.arguments, store=store), dataset)
        os.utime(dataset.files[0])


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


TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


def test_meshes_are_read_only_for_a_rebuild_and_a_missing_one_is_reported_every_time(tmp_path):
    robot, unused = tmp_path / "robot/robot.xml", tmp_path / "robot/unused.xml"
    dataset = datasets.generated(tmp_path / "clips", [20], datasets.ODD_ROBOT)
    robot.parent.mkdir()
    for path, source, mesh in [(robot, datasets.ODD_ROBOT, "foot"), (unused, DEMO_ROBOT, "hand")]:
        model = ElementTree.parse(source)
        ElementTree.SubElement(model.getroot(), "asset").append(
            ElementTree.Element("mesh", name="part", file=f"{mesh}.obj")
        )
        ElementTree.SubElement(model.find("worldbody/body"), "geom", type="mesh", mesh="part")
        model.write(path)

    def import_once():
        options = ["--robot", robot, "--robot", unused, "--fps", 30, "--store", tmp_path / "store"]
        with watch_reads(robot.parent) as meshes, watch_reads(dataset.folder) as clips:
            done = run("info", dataset.folder, *options, "--json")
        assert "hand.obj" not in done.stderr
        triangles = json.loads(done.stdout)["skeletons"][0]["triangles"]
        return triangles, "foot.obj" in done.stderr, "foot.obj" in meshes, bool(clips)

    assert import_once() == (0, True, False, True)
    assert import_once() == (0, True, False, False)
    (robot.parent / "foot.obj").write_text(TRIANGLE)
    assert import_once() == (1, False, True, False)
    assert import_once() == (1, False, False, False)


def test_the_result_is_the_same_on_one_core_and_on_all(tmp_path):
    datasets.generated(tmp_path / "a", [2000, *range(2, 20)], datasets.ODD_ROBOT)
    human = datasets.generated(tmp_path / "b", range(2, 20))
    for number in range(4):
        (tmp_path / f"b/bad{number}.csv").write_text("1,2,3,4,5,6,7,8\n" * (number + 1))
    arguments = ["info", tmp_path, *human.options, "--robot", datasets.ODD_ROBOT, "--json"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        alone = run(*arguments)
    finally:
        os.sched_setaffinity(0, cores)
    together = run(*arguments)
    assert (together.returncode, together.stdout, together.stderr) == (
        0,
        alone.stdout,
        alone.stderr,
    )


def test_the_import_threads_are_gone_afterwards(serve, dataset):
    threads = Path(f"/proc/{serve(*dataset.arguments).process.pid}/task").glob("*/comm")
    assert "import" not in [name.read_text().strip() for name in threads]


def test_a_changed_companion_is_noticed(serve, tmp_path, demo):
    motion, folder = demo.motions[0], tmp_path / "clips/bow"
    folder.mkdir(parents=True)

    def write(name, rows):
        header = ",".join(f"column_{column}" for column in range(rows.shape[1]))
        np.savetxt(folder / name, rows, delimiter=",", header=header, comments="")

    write("joint_pos.csv", motion.dof_pos)
    write("body_quat.csv", motion.root_rot.as_quat(scalar_first=True))
    for root_pos in (motion.root_pos, motion.root_pos + 1):
        write("body_pos.csv", root_pos)
        server = serve(folder, "--robot", DEMO_ROBOT, store=tmp_path / "store")
        assert [clip["name"] for clip in server.clips()] == ["bow"]
        np.testing.assert_allclose(server.frames(0)["root_pos"], root_pos, atol=1e-6)
