"""`.deck` files as sources: opened in place, copied, or encoded anew."""

import json
import shutil

import numpy as np
import pytest

from support import datasets
from support.accuracy import assert_identical, assert_matches
from support.process import info, run
from support.retime import cropped, resampled
from support.settings import REPO

FIXTURES = REPO / "server/cache/fixtures"
# Users save these, so no release may change them.
HASHES = {
    "joints": "e85b36f5a705a9d129fbdd685764e183",
    "bodies": "629f4f1ac28d75c44798fd8818fec914",
}


def report(*arguments):
    return info(*arguments)[0]


def column(found, key):
    return [clip[key] for clip in found["clips"]]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return datasets.generated(tmp_path_factory.mktemp("clips"), [61, 40])


@pytest.fixture(scope="module")
def decks(dataset, tmp_path_factory):
    """`dataset` in each layout. No name ends in `.deck`, since only content counts."""
    folder = tmp_path_factory.mktemp("decks")
    for layout in ("joints", "bodies"):
        out = ["--layout", layout, "--format", "deck", "--out", folder / "out.deck"]
        assert run("export", *dataset.arguments, *out).returncode == 0
        (folder / "out.deck").rename(folder / f"{layout}.bin")
    return {path.stem: path for path in folder.iterdir()}


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_a_lone_deck_is_served_in_place(serve, dataset, decks, layout, tmp_path):
    direct = serve(*dataset.arguments, "--layout", layout)
    server = serve(decks[layout], "--resample", 30, store=tmp_path / "store")
    assert not (tmp_path / "store").exists()
    assert server.get("/v1/dataset") == direct.get("/v1/dataset")
    assert_identical(server.frames(1), direct.frames(1))


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_version_1_opens_whole_in_place_or_copied(serve, layout, tmp_path):
    path = FIXTURES / f"v1_{layout}.deck"
    found = report(path)
    assert (found["layout"], found["hash"]) == (layout, HASHES[layout])
    assert column(found, "name") == ["takes/été@0-1", "walk"]
    assert (column(found, "weight"), column(found, "loop")) == ([3, 0.25], [False, True])
    channels = [channel["name"] for channel in found["clips"][1]["channels"]]
    assert channels == ["phase", "object", "action", "contacts"]
    (skeleton,) = found["skeletons"]
    assert skeleton["dof_kinds"] == ["ball", "ball", "ball", "hinge", "slide"]
    assert (skeleton["shapes"], skeleton["meshes"], skeleton["triangles"]) == (6, 1, 1)

    (tmp_path / "empty").mkdir()
    assert report(path, tmp_path / "empty") == found

    state = serve(path, "--resample", 2 * 29.97).frames(1, fields="dof_pos,action,contacts")
    steps = np.arange(9) / 2
    expected = np.outer(steps, [0.1, -0.2, 0.3, 0.4, 0.05])
    np.testing.assert_allclose(state["dof_pos"], expected, atol=1e-4)
    np.testing.assert_array_equal(state["action"].ravel(), -np.floor(steps))
    np.testing.assert_array_equal(state["contacts"][:, 0], [0, 1, 1, 1, 0, 1, 1, 1, 0])


@pytest.mark.parametrize(("stored", "wanted"), [("joints", "bodies"), ("bodies", "joints")])
def test_a_deck_is_encoded_anew_in_another_layout(serve, dataset, decks, stored, wanted):
    server, motion = serve(decks[stored], "--layout", wanted), dataset.motions[0]
    assert server.get("/v1/dataset")["layout"] == wanted
    assert [clip["name"] for clip in server.clips()] == dataset.names
    tables = motion.sample_tables(np.arange(motion.frames) / 30)
    assert_matches(server.frames(0), tables if wanted == "bodies" else motion.at_frames)


def test_a_dataset_has_one_layout(decks, demo):
    assert report(decks["bodies"], *demo.arguments)["layout"] == "bodies"
    assert report(decks["bodies"], FIXTURES / "v1_joints.deck")["layout"] == "joints"


def test_a_deck_in_a_folder_is_a_file_of_several_clips(dataset, decks, tmp_path):
    shutil.copyfile(decks["joints"], tmp_path / "pack.deck")
    shutil.copyfile(dataset.files[0], tmp_path / "take.csv")
    found = report(tmp_path, *dataset.options)
    assert column(found, "name") == ["pack/clip0000", "pack/clip0001", "take"]
    assert column(found, "format") == ["deck", "deck", "csv"]
    assert column(found, "skeleton") == [0, 0, 0]


def test_a_manifest_picks_from_a_deck(serve, dataset, decks, tmp_path):
    entry = {"file": str(decks["bodies"]), "clip": "clip0000", "name": "part", "weight": 4}
    path = tmp_path / "list.yaml"
    path.write_text(json.dumps({"version": 1, "motions": [entry | {"start_s": 1}]}))
    server = serve(path, "--resample", 20)
    assert [(clip["name"], clip["weight"]) for clip in server.clips()] == [("part", 4)]
    assert_matches(server.frames(0), resampled(cropped(dataset.motions[0], 30, 60), 20).at_frames)


def test_a_damaged_deck_is_never_to_be_deleted(serve, decks, tmp_path):
    whole, path = bytearray(decks["bodies"].read_bytes()), tmp_path / "mine.deck"
    path.write_bytes(whole[:-1])
    cut = run("info", path)
    assert cut.returncode == 2
    (in_a_folder,) = report(tmp_path, FIXTURES / "v1_joints.deck")["skipped"]

    whole[len(whole) // 3] ^= 1
    path.write_bytes(whole)
    served = serve(path).http.get("/v1/clips/0/frames").json()["error"]["message"]
    copied = report(tmp_path)
    assert column(copied, "name") == ["mine/clip0001"]
    for message in (cut.stderr, in_a_folder["reason"], served, copied["skipped"][0]["reason"]):
        assert "export" in message
        assert "delete" not in message.replace(str(tmp_path), "")


def test_a_newer_version_is_refused_by_name(decks, tmp_path):
    newer, path = bytearray(decks["joints"].read_bytes()), tmp_path / "newer.deck"
    newer[8] += 1
    path.write_bytes(newer)
    said = (
        f"a version {newer[8]} .deck file and this motiondeck reads version {newer[8] - 1}; upgrade"
    )
    for command in (["info"], ["serve", "--port", 0]):
        done = run(*command, path)
        assert done.returncode == 2
        assert f"{path}: it is {said}" in done.stderr
    (in_a_folder,) = report(tmp_path, FIXTURES / "v1_joints.deck")["skipped"]
    assert (in_a_folder["path"], said in in_a_folder["reason"]) == (str(path), True)
