"""`Deck.table`, its terms, and labels that follow their clips. All of the labels are made up."""

import json
import re

import numpy as np
import pytest
import yaml

import motiondeck
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.labels import OWN_COLUMNS, clips, labels_of, open_csv, read, write
from support.network import Host, by_range
from support.process import run
from support.settings import REPO

pytestmark = pytest.mark.filterwarnings("error::motiondeck.SourceWarning")

LABELS = """name,Move Type,text,speed,is_mirror,note
bow,greeting,a change of position,n/a,False,=1+1
jump,Sport,Sits after a highJump,2.5,True,no
kick,sport,向前踢腿 Élevé,10,False,1e3
run,locomotion,,3.0,False,null
walk,locomotion,a slow walk,1,False,
walk,idle,,,,
"""
EVENTS = """name,start,end,event
walk,0,1,"Left foot, upright"
walk,1,2.3,turn_right counter-clockwise
walk,2.3,,stop
"""
CSV = ["--robot", DEMO_ROBOT, "--fps=30"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Five of the demo's clips with labels and `wave` with none, as the arguments of `open_csv`."""
    folder = tmp_path_factory.mktemp("labelled")
    for name in ("bow", "jump", "kick", "run", "walk", "wave"):
        write(folder / f"clips/{name}.csv", (DEMO_CLIPS / f"{name}.csv").read_bytes())
    return {"source": folder / "clips", "labels": write(folder / "labels.csv", LABELS)}


@pytest.fixture
def deck(files):
    with open_csv(**files) as deck:
        yield deck


@pytest.fixture
def events(tmp_path):
    return write(tmp_path / "events.csv", EVENTS)


def export(out, *arguments):
    done = run("export", *arguments, "--format=deck", "--out", out)
    assert done.returncode == 0, done.stderr
    return out


def read_deck(source, **options):
    with motiondeck.open(source, device="cpu", **options) as deck:
        return labels_of(deck)


def test_the_columns_and_their_types(deck):
    table = deck.table()
    labels = ["move type", "text", "speed", "is_mirror", "note"]
    assert list(table) == [*OWN_COLUMNS[:3], *labels, *OWN_COLUMNS[3:]]
    assert (table["clip"].tolist(), table["name"]) == (list(range(6)), deck.names)
    np.testing.assert_array_equal(table["duration"], deck.durations)
    np.testing.assert_array_equal(table["speed"], [np.nan, 2.5, 10, 3, 1, np.nan])
    assert table["is_mirror"] == [False, True, False, False, False, None]
    assert table["note"] == ["=1+1", "no", "1e3", "null", None, None]
    assert table["move type"][-3:] == [["locomotion"], ["locomotion", "idle"], []]
    whole = deck.table(["speed", "is_mirror"], where="speed>2.6")
    assert [column.dtype for column in whole.values()] == [np.int64, np.bool_]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("move_type=SPORT", "jump kick"),
        ("Move Type = idle", "walk"),
        ("move_type!=locomotion", "bow jump kick wave"),
        ("speed=3", "run"),
        ("speed<3", "jump walk"),
        (["speed>1", "speed<10"], "jump run"),
        ("speed=", "bow wave"),
        ("text!=", "bow jump kick walk"),
        ("is_mirror=true", "jump"),
        ("is_mirror=0", "bow kick run walk"),
        ("note==1+1", "bow"),
        ("note=1000", ""),
        ("name=wave", "wave"),
        ("wa", "walk wave"),
        ("sit", "jump"),
        ("2.5", "jump"),
        (["jump", "high"], "jump"),
        ("slow walk", "walk"),
        ("踢", "kick"),
        ("e\u0301LEVÉ", "kick"),
    ],
)
def test_terms(deck, terms, names):
    assert deck.table("name", where=terms)["name"] == names.split()


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("kind=a", "no column `kind`; the columns are clip, name, duration, move type"),
        ("text>1", "holds `a change of position`, which is no number"),
        ("speed>=1", "has `>=`, which is not offered"),
        ("move type==sport", "no value of `move type` starts with `=`; write one `=`"),
        ("speed>fast", "compares with no number"),
        ("flags!=flaoting", "no fault `flaoting`; the faults are"),
        ("duration=long", "`long` is no number"),
        ("=a", "names no column"),
        (" ", "is empty"),
    ],
)
def test_a_bad_term_is_refused(deck, term, words):
    with pytest.raises(motiondeck.QueryError, match=re.escape(words)):
        deck.table(where=term)


def test_flags_failures_and_edits_show(deck):
    walk = deck.read("walk")
    raised = walk["root_pos"] + [0, 0, 0.5]
    added = deck.add("raised", 30, raised, walk["root_rot"], walk["dof_pos"])
    deck.remove("bow")
    sampler = deck.sampler(4, clips=["run"])
    sampler.reset(np.arange(4))
    sampler.report(np.arange(4), np.full(4, 0.5), np.array([True, False, False, False]))
    sampler.reset(np.arange(4))
    table = deck.table()
    assert table["clip"].tolist() == [1, 2, 3, 4, 5, added]
    assert table["note"] == ["no", "1e3", "null", None, None, None]
    assert "floating" in table["flags"][-1] and "floating" not in table["flags"][3]
    np.testing.assert_array_equal(table["failure_rate"], [np.nan, np.nan, 0.25, *[np.nan] * 3])
    assert deck.table("name", where="flags=floating")["name"] == ["raised"]
    assert len(deck.table("name", where="flags!=Self-Collision")["name"]) == 6
    assert deck.table("name", where="failure_rate>0.2")["name"] == ["run"]


def test_a_part_keeps_its_own_spans_and_a_mirror_swaps_sides(tmp_path, events):
    file = DEMO_CLIPS / "walk.csv"
    entries = [
        {"file": file, "start_s": 1, "end_s": 3, "name": "part", "mirror": True},
        {"file": file, "fps": 30, "end_s": 1},
    ]
    found = read(entries, events)
    spans = [[0, 1.3], [1.3, 2]]
    assert found.pop("part") == {
        "event": ["turn_right counter-clockwise", "stop"],
        "event_spans": spans,
    }
    assert found.pop("part_mirror") == {
        "event": ["turn_left clockwise", "stop"],
        "event_spans": spans,
    }
    assert list(found.values()) == [{"event": ["Left foot, upright"], "event_spans": [[0, 1]]}]


def test_a_mirror_keeps_a_right_that_is_no_side(tmp_path):
    labels = write(
        tmp_path / "text.csv", "name,text\nwalk,turns right at a right angle right away\n"
    )
    entry = {"file": DEMO_CLIPS / "walk.csv", "mirror": "only", "name": "a"}
    assert read([entry], labels)["a"]["text"] == "turns left at a right angle right away"


def test_labels_follow_a_clip_through_a_deck(tmp_path, events):
    labelled = export(tmp_path / "a.deck", DEMO_CLIPS / "walk.csv", *CSV, "--labels", events)
    events.rename(tmp_path / "moved.csv")
    entry = {"file": labelled, "clip": "walk", "fps": 60, "start_s": 0.25, "end_s": 1, "name": "a"}
    with pytest.warns(motiondeck.SourceWarning, match="plays at its entry's `fps`"):
        found = read_deck(entry | {"mirror": "only"})["a"]
    assert found["event"] == ["Right foot, upright", "turn_left clockwise"]
    assert found["event_spans"] == [[0, 0.25], [0.25, 0.75]]


def test_names_in_a_deck_say_how_their_clips_were_made(tmp_path, events):
    clips(tmp_path, "walk")
    manifest = write(tmp_path / "m.yaml", "motions: [{file: walk.csv, start_s: 2, end_s: 3}]")
    plain = export(tmp_path / "a.deck", manifest, *CSV, "--mirror")
    found = read_deck(plain, labels=events)
    assert found == read(manifest, events, mirror=True)
    assert found["walk@2-3_mirror"]["event_spans"] == [[0, 0.3], [0.3, 1]]


def test_a_manifest_names_label_files_from_its_own_folder(tmp_path, events):
    clips(tmp_path, "walk", "run")
    write(tmp_path / "lists/own.csv", "name,kind\nwalk,a\nrun,b\n")
    motions = [{"file": "../walk.csv", "labels": ["own.csv", str(events)]}, {"file": "../run.csv"}]
    manifest = write(tmp_path / "lists/m.yaml", yaml.safe_dump({"version": 1, "motions": motions}))
    more = write(tmp_path / "more.csv", "name,actor\nwalk,x\nrun,y\n")
    run_labels, walk_labels = read(manifest, more).values()
    assert run_labels == {"actor": "y"}
    assert (walk_labels["actor"], walk_labels["kind"], len(walk_labels["event"])) == ("x", "a", 3)


def test_every_kind_of_deck_has_the_labels(deck, files, serve, tmp_path):
    expected = labels_of(deck)
    arguments = [files["source"], *CSV, "--labels", files["labels"]]
    exported = export(tmp_path / "all.deck", *arguments)
    assert read_deck(exported) == expected
    assert read_deck(exported, layout="compact", resample=50) == expected
    assert read_deck(export(tmp_path / "each", *arguments)) == expected
    assert labels_of(deck.variant(layout="bodies")) == labels_of(deck.copy()) == expected
    with Host(by_range(exported.read_bytes)) as host:
        assert read_deck(f"{host.url}/all.deck") == expected
        assert read_deck(f"{host.url}/all.deck", resample=50) == expected
    server = serve(*arguments, "--socket", tmp_path / "socket")
    for address in (tmp_path / "socket", server.url):
        with motiondeck.connect(address, device="cpu") as connected:
            assert labels_of(connected) == expected


def test_a_label_file_replaces_what_a_deck_has(files, tmp_path):
    exported = export(tmp_path / "all.deck", files["source"], *CSV, "--labels", files["labels"])
    newer = write(tmp_path / "newer.csv", "name,note\nbow,new\nrun,new\nwave,new\n")
    found = read_deck(exported, labels=newer)
    assert [it.get("note") for it in found.values()] == ["new", "no", "1e3", "new", None, "new"]


def test_damaged_labels_are_an_error_and_leave_the_clips_readable(files, tmp_path):
    exported = export(tmp_path / "all.deck", files["source"], *CSV, "--labels", files["labels"])
    exported.write_bytes(exported.read_bytes().replace(b"greeting", b"greetinG"))
    with motiondeck.open(exported, device="cpu") as deck:
        deck.read("bow")
        with pytest.raises(motiondeck.Error, match="cannot read the labels: they are damaged"):
            deck.table()


def test_a_deck_of_version_1_takes_labels(tmp_path):
    old = REPO / "server/cache/fixtures/v1_joints.deck"
    assert read_deck(old) == {"takes/été@0-1": {}, "walk": {}}
    labels = write(tmp_path / "labels.json", json.dumps({"walk": "a", "été": "b"}))
    new = export(tmp_path / "new.deck", old, "--labels", labels)
    assert read_deck(new) == {"takes/été@0-1": {"label": "b"}, "walk": {"label": "a"}}


def test_a_refresh_takes_new_labels_and_leaves_the_store_alone(tmp_path):
    folder = clips(tmp_path / "clips", "walk")
    text = write(tmp_path / "texts/walk.txt", "old")
    with open_csv(folder, labels=text.parent, store=tmp_path / "store") as deck:
        (stored,) = (tmp_path / "store").glob("*.deck")
        inode = stored.stat().st_ino
        text.write_text("new")
        deck.refresh()
        assert (labels_of(deck), stored.stat().st_ino) == ({"walk": {"caption": "new"}}, inode)

        clips(folder, "amble")
        write(text.with_name("amble.txt"), "first by name")
        deck.refresh()
        assert deck.table("caption")["caption"] == ["new", "first by name"]


def test_only_a_deck_keeps_the_labels_of_exported_clips(deck, tmp_path):
    deck.export(tmp_path / "some.deck", clips=["wave", "run"])
    expected = labels_of(deck)
    assert read_deck(tmp_path / "some.deck") == {name: expected[name] for name in ("run", "wave")}
    with pytest.warns(motiondeck.SourceWarning) as warnings:
        deck.export(tmp_path / "csv", format="csv", clips=["wave", "run"])
    assert any("clip `run`: dropped its labels" in str(it.message) for it in warnings)


def test_an_export_never_replaces_a_label_file(tmp_path):
    labels = write(tmp_path / "labels.csv", "name,kind\nwalk,a\n")
    arguments = [DEMO_CLIPS / "walk.csv", *CSV, "--labels", labels, "--format=csv", "--force"]
    assert run("export", *arguments, "--out", labels).returncode == 2
    assert labels.read_text() == "name,kind\nwalk,a\n"


def test_the_evaluator_reports_each_value_as_if_it_had_only_those_clips(deck):
    def summary(names, **options):
        evaluator = deck.evaluator("phc", 1 / 30)
        with deck.pin() as pin:
            for name in names:
                error = {"jump": 0.01, "kick": 0.6, "walk": 0.03, "wave": 0.04}[name]
                for frame, body_pos in enumerate(deck.read(name)["body_pos"] + np.float32(error)):
                    evaluator.record(pin, [name], frame / 30, body_pos[None])
        return evaluator.summary(**options)["phc"]

    by = summary(["jump", "kick", "walk", "wave"], by="move_type")["by"]
    groups = {"": ["wave"], "Sport": ["jump", "kick"], "idle": ["walk"], "locomotion": ["walk"]}
    np.testing.assert_equal(by, {value: summary(names) for value, names in groups.items()})
    assert by["Sport"]["success_rate"] == 0.5
    assert by["idle"]["all"]["mpjpe_g"] == pytest.approx(30 * 3**0.5, abs=0.1)
