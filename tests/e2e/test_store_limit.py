"""The store's limit, and `motiondeck store`."""

import os
import shutil
from pathlib import Path

import pytest

from support import datasets
from support.process import run
from support.stores import assert_serves, deck_file, listed

KEY = "0123456789abcdef" * 2


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def folders(tmp_path):
    return {name: datasets.generated(tmp_path / name, [200]) for name in "abcd"}


def load(dataset, store, limit=""):
    env = {"MOTIONDECK_STORE_LIMIT": f"{limit}B" if limit else str(limit)}
    done = run("info", *dataset.arguments, "--store", store, env=env)
    assert done.returncode == 0, done.stderr


def names(report):
    return "".join(Path(entry["sources"][0]).name for entry in report["entries"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_least_recently_used_go_first_and_never_one_in_use(serve, folders, store):
    server = serve(*folders["a"].arguments, store=store)
    limit = int(3.5 * deck_file(store).stat().st_size)
    for name in "bcbd":
        load(folders[name], store, limit)
    report = listed(store)
    assert (names(report), report["limit_bytes"]) == ("dba", 32 << 30)
    assert [entry["in_use"] for entry in report["entries"]] == [False, False, True]
    assert report["bytes"] == sum(path.stat().st_size for path in store.glob("*.deck")) <= limit

    load(folders["c"], store, limit=0)
    assert names(listed(store)) == "ca"
    assert_serves(server, folders["a"])


def test_the_command_shows_and_clears_all_that_is_not_in_use(serve, folders, store):
    assert listed(store)["entries"] == []
    assert not store.exists()
    demo = serve(store=store)
    load(folders["a"], store)
    unused, _ = listed(store)["entries"]
    shown = run("store", "--store", store).stdout.splitlines()
    assert shown[1].endswith(f"0 min ago    {folders['a'].folder}")
    assert "in use" in shown[2]
    assert shown[3].endswith(f"of at most 32.0 GiB, in {store}")

    assert listed(store, "--clear")["freed_bytes"] == unused["bytes"]
    assert not Path(unused["path"]).exists()
    assert demo.http.post("/v1/rescan").json()["clips"] == 12
    demo.stop()
    assert listed(store, "--clear")["bytes"] == 0
    assert list(store.iterdir()) == []


def test_any_import_removes_what_a_killed_one_left(folders, store):
    load(folders["a"], store)
    deck_file(store).rename(deck_file(store).with_suffix(".draft"))
    load(folders["b"], store)
    assert {path.stem for path in store.iterdir()} == {deck_file(store).stem}


def test_an_import_that_has_lost_its_label_is_still_known(folders, store):
    load(folders["a"], store)
    deck_file(store).with_suffix(".lock").write_text("")
    assert listed(store, "--clear")["freed_bytes"] > 0
    assert list(store.iterdir()) == []


def test_promise_7_no_file_of_the_users_is_deleted_whatever_its_name(folders, store):
    export = ["--format", "deck", "--out", store / f"{KEY}.deck"]
    assert run("export", *folders["a"].arguments, *export).returncode == 0
    shutil.copyfile(store / f"{KEY}.deck", store / f"remote-{KEY}.deck")
    (store / f"{KEY}.lock").touch()
    (store / f"demo-{KEY[:16]}").mkdir()
    others = [f"{KEY}.draft", f"{KEY[::-1]}.deck", f"{KEY[::-1]}.lock", f"demo-{KEY[:16]}/walk.csv"]
    for name in [*others, "thesis.draft", "poetry.lock"]:
        (store / name).write_text("mine")
    os.mkfifo(store / f"{'f' * 32}.lock")
    before = contents(store)

    for name in "ab":
        load(folders[name], store, limit=0)
    assert names(listed(store)) == "b"
    assert listed(store, "--clear")["entries"] == []
    assert contents(store) == before


def test_a_store_among_its_sources_is_not_taken_for_one(serve, folders):
    dataset = folders["a"]
    load(dataset, dataset.folder)
    assert_serves(serve(*dataset.arguments, store=dataset.folder), dataset)


@pytest.mark.parametrize("limit", ["lots", "100"])
def test_a_bad_limit_is_refused(folders, limit):
    for arguments in (["store"], ["info", *folders["a"].arguments]):
        done = run(*arguments, env={"MOTIONDECK_STORE_LIMIT": limit})
        assert done.returncode == 2
        assert f"MOTIONDECK_STORE_LIMIT is `{limit}`; give a size" in done.stderr


def test_the_copy_of_a_url_stays_while_an_import_of_it_is_in_use(serve, store):
    origin = serve()
    converted = serve(origin.url, "--layout", "bodies", store=store)
    entries = listed(store, "--clear")["entries"]
    assert [entry["in_use"] for entry in entries] == [True, True]
    assert entries[1]["sources"][0].startswith(origin.url)
    converted.stop()
    listed(store, "--clear")
    assert list(store.iterdir()) == []
