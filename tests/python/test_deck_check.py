"""`deck.check()`."""

import pytest

import motiondeck
from support import datasets, faults
from support.process import run


@pytest.fixture
def planted(demo, tmp_path):
    rows = faults.rows_of(demo, "walk")
    datasets.write_csv(tmp_path / "clips/sound.csv", rows)
    datasets.write_csv(tmp_path / "clips/sunken.csv", faults.moved(rows, slice(None), z=-0.2))
    datasets.write_csv(tmp_path / "clips/spiked.csv", faults.bent(rows, slice(45, 46), 3, 0.9))
    return datasets.csv_folder(tmp_path / "clips")


def test_every_kind_of_deck_gives_the_command_lines_flags(planted, open_deck, serve, tmp_path):
    expected = faults.check(*planted.arguments)
    assert set(expected) == {"spiked", "sunken"}
    server = serve(*planted.arguments, "--socket", tmp_path / "deck.sock")
    run("export", *planted.arguments, "--format", "deck", "--out", tmp_path / "a.deck")
    for deck in [
        open_deck(planted),
        motiondeck.open(tmp_path / "a.deck", device="cpu"),
        motiondeck.connect(tmp_path / "deck.sock", device="cpu"),
        motiondeck.connect(server.url, device="cpu"),
    ]:
        with deck:
            assert deck.check() == expected
    assert not server.resident()


def test_stored_flags_follow_the_thresholds_the_clips_and_the_edits(planted, open_deck):
    deck = open_deck(planted)
    assert list(deck.check()) == ["spiked", "sunken"]
    assert list(deck.check(joint_jump="off")) == ["sunken"]
    assert list(deck.check(penetration=0.3)) == ["spiked"]
    assert list(deck.check(["sound", "sunken"])) == ["sunken"]
    assert deck.check([]) == {}
    clip = deck.read("sound")
    deck.add("lifted", 30, clip["root_pos"] + [0, 0, 0.2], clip["root_rot"], clip["dof_pos"])
    deck.remove("sunken")
    kinds = {name: [flag["fault"] for flag in flags] for name, flags in deck.check().items()}
    assert kinds == {"spiked": ["joint_jump"], "lifted": ["floating"]}


def test_stored_flags_follow_an_edit_of_the_robots_shapes(planted, open_deck, tmp_path):
    robot = tmp_path / "robot.xml"
    robot.write_text(datasets.DEMO_ROBOT.read_text())
    assert open_deck(planted, robot=robot).check("sound") == {}
    robot.write_text(robot.read_text().replace("0.105 0.045 0.025", "0.105 0.045 0.125"))
    (flag, *_) = open_deck(planted, robot=robot).check("sound")["sound"]
    assert flag["fault"] == "penetration"


@pytest.mark.parametrize("value", [0, -1, float("nan"), None, True, "on"])
def test_a_bad_threshold_is_refused(demo, open_deck, value):
    with pytest.raises(motiondeck.QueryError, match=r"`jitter` is .*above 0"):
        open_deck(demo).check(jitter=value)


def test_an_unknown_fault_is_refused_with_those_that_there_are(demo, open_deck):
    with pytest.raises(motiondeck.QueryError, match=r"`sliding` is not a fault.*self_collision"):
        open_deck(demo).check(sliding=1)
