"""Reading label files, and matching their names with clips. All of the labels are made up."""

import json
import re

import pytest

import motiondeck
from support.labels import clips, read, write
from support.settings import REPO

pytestmark = pytest.mark.filterwarnings("error::motiondeck.SourceWarning")

CLEAN = """name,category,text,speed,is_mirror,actor
walk,Locomotion,"walks, then says ""hi"" twice",1.5,False,007
kick,Fight,un coup de pied élevé,2,True,012
"""
EXPECTED = {
    "walk": {
        "category": "Locomotion",
        "text": 'walks, then says "hi" twice',
        "speed": 1.5,
        "is_mirror": False,
        "actor": "007",
    },
    "kick": {
        "category": "Fight",
        "text": "un coup de pied élevé",
        "speed": 2,
        "is_mirror": True,
        "actor": "012",
    },
}


def separated(by):
    return re.sub(r",(?! )", by, CLEAN)


def with_header(change):
    header, rest = CLEAN.split("\n", 1)
    return f"{change(header)}\n{rest}"


SAVED = {
    "clean": CLEAN,
    "Excel's UTF-8": ("\ufeff" + CLEAN.replace("\n", "\r\n").replace("True", "TRUE")),
    "Excel's Unicode text": separated("\t").replace("\n", "\r\n").encode("utf-16"),
    "decimal commas": separated(";").replace("1.5", "1,5"),
    "decimal commas in quotes": CLEAN.replace("1.5", '"1,5"'),
    "separator hint": "sep=;\n" + separated(";"),
    "old Mac": CLEAN.replace("\n", "\r").replace("é", "e\u0301"),
    "no-break spaces": CLEAN.replace("un coup", "un\u00a0coup"),
    "padded": separated(", "),
    "title": "Takes,,,,,\nExported:,March,,,,\n,,,,,\n" + CLEAN,
    "empty cells around": CLEAN.replace("\n", ",\n") + ",,,,,,\n  \n\n",
    "no last newline": CLEAN.rstrip(),
    "header in capitals": with_header(lambda header: header.upper().replace(",", " ,")),
    "pandas' row numbers": "," + CLEAN.replace("\nwalk", "\n0,walk").replace("\nkick", "\n1,kick"),
    "pandas' index": CLEAN.removeprefix("name"),
    "key of another name": CLEAN.replace("name", "take"),
    "paths": CLEAN.replace("\nwalk", "\ng1\\walk.csv").replace("\nkick", "\ng1/Kick.npz"),
    "a repeated row": CLEAN + CLEAN.splitlines()[1],
    "JSON Lines": "\n".join(json.dumps({"name": name} | row) for name, row in EXPECTED.items()),
    "a JSON list": json.dumps([{"name": name} | row for name, row in EXPECTED.items()], indent=1),
    "JSON by name": json.dumps(EXPECTED),
}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return clips(tmp_path_factory.mktemp("clips"), "walk", "kick")


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(two, tmp_path, form):
    assert read(two, write(tmp_path / "labels", SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no labels"),
        ("name,category\n", "holds no labels"),
        ("walk\nkick\n", "give a header such as `name,category`"),
        ("walk,Locomotion\nkick,Fight\n", "it starts with the clip `walk`"),
        ("name,text\r\nwalk,a\r\nkick,b, then c\r\n", "line 3: it has 3 cells and the header 2"),
        ('name,text\nwalk,"a\nkick,b\n', "line 2: a quote opens and never closes"),
        ("name,start,end,text\nwalk,0,soon,a\n", "line 2: `end` is `soon`; give seconds"),
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8 text"),
        (b"PK\x03\x04", "save the labels as CSV"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ('{"name": "walk"}\n{"name": kick}\n', "at line 2"),
        ('{"name": "walk"}\n[1]\n', "line 2: it is no record"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(two, tmp_path, content, words):
    with pytest.raises(motiondeck.FormatError, match=f"bad.csv: .*{re.escape(words)}"):
        read(two, write(tmp_path / "bad.csv", content))


def test_a_missing_file_is_refused_before_the_import(two, tmp_path):
    with pytest.raises(motiondeck.FormatError, match=r"gone\.csv: cannot read the labels"):
        read(two, tmp_path / "gone.csv", store=tmp_path / "store")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_parquet_as_pyarrow_writes_it(tmp_path, compression):
    folder = clips(tmp_path, "210531/walk", "210531/kick", "run")
    assert read(folder, REPO / f"tests/support/labels_{compression}.parquet") == {
        "210531/walk": {
            "move_name": "Walk",
            "category": "Locomotion",
            "is_mirror": False,
            "frames": 121,
            "height": 1.7,
            "tags": ["slow", "flat"],
            "description": ["steps off"],
            "description_spans": [[0, 1.5]],
        },
        "210531/kick": {"move_name": "Kick", "category": "Fight", "is_mirror": True, "frames": 70},
        "run": {"move_name": "Run", "is_mirror": False, "frames": 90, "height": 1.85},
    }


def test_bones_seed_metadata_and_events_add_up(tmp_path):
    name = "turn_001__A037"
    folder = clips(tmp_path / "g1/csv", f"210531/{name}", f"210531/{name}_M")
    rows = [f"Turn,{it},g1/csv/210531/{it}.csv,{it != name},9" for it in (name, f"{name}_M")]
    header = "move_name,filename,move_g1_path,is_mirror,duration"
    metadata = write(tmp_path / "metadata.csv", "\n".join([header, *rows]))
    events = [
        {"start_time": 0, "end_time": 1.25, "description": "stands"},
        {"start_time": 1.25, "end_time": 3, "description": "turns"},
    ]
    lines = [{"filename": name, "events": events}, {"filename": f"{name}_M", "events": []}]
    timeline = write(tmp_path / "events.jsonl", "\n".join(map(json.dumps, lines)))
    found = read(folder, [metadata, timeline])
    assert found[f"210531/{name}"] == {
        "move_name": "Turn",
        "move_g1_path": f"g1/csv/210531/{name}.csv",
        "is_mirror": False,
        "label_duration": 9,
        "description": ["stands", "turns"],
        "description_spans": [[0, 1.25], [1.25, 3]],
    }
    assert found[f"210531/{name}_M"]["is_mirror"] is True


def test_humanml3d_texts(tmp_path):
    folder = clips(tmp_path / "clips", "000021", "M000021")
    lines = (
        "take #2 of a walk#walk/VERB#0.0#0.0\nhe stops.#stop/VERB#1.5#3.0\nslow#slow/ADJ#nan#nan\n"
    )
    write(tmp_path / "HumanML3D/texts/000021.txt", lines)
    write(tmp_path / "HumanML3D/texts/M000021.txt", "a walk\r\n")
    write(tmp_path / "HumanML3D/train.txt", "000021\n")
    found = read(folder, tmp_path / "HumanML3D/texts")
    whole = found["M000021"]["caption_spans"][0]
    assert whole[0] == 0 and whole[1] > 3
    assert found["M000021"]["caption"] == ["a walk"]
    assert found["000021"] == {
        "caption": ["take #2 of a walk", "he stops.", "slow"],
        "caption_spans": [whole, [1.5, 3], whole],
    }
    assert read(folder, tmp_path / "HumanML3D") == found
    without_zeros = write(tmp_path / "saved.csv", "id,kind\n21,own\nM000021,mirror\n")
    assert read(folder, without_zeros) == {"000021": {"kind": "own"}, "M000021": {"kind": "mirror"}}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (".", "KIT/3/slow walk_poses"),
        ("KIT/3", "KIT/3/slow walk_poses"),
        (".", "KIT/3/slow_walk_stageii"),
        (".", "0-KIT_3_slow walk_poses"),
    ],
)
def test_babel_finds_its_clips_in_any_copy_of_amass(tmp_path, source, name):
    def label(text, categories, **span):
        return {"raw_label": text.title(), "proc_label": text, "act_cat": categories, **span}

    sequences = {
        "1": {
            "feat_p": "KIT/KIT/3/slow walk_poses.npz",
            "seq_ann": {"labels": [label("stroll", None)]},
            "frame_ann": {"labels": [label("veer", ["walk", "turn"], start_t=0.5, end_t=2)]},
        },
        "2": {
            "feat_p": "KIT/KIT/4/slow walk_poses.npz",
            "seq_anns": [{"labels": [label("limp", ["walk"])]}],
            "frame_anns": None,
        },
    }
    babel = write(tmp_path / "train.json", json.dumps(sequences))
    (found,) = read(clips(tmp_path / "amass", name) / source, babel).values()
    assert (found["proc_label"], found["raw_label"]) == (["stroll", "veer"], ["Stroll", "Veer"])
    assert (found["act_cat"], found["act_cat_spans"]) == (["walk", "turn"], [[0.5, 2], [0.5, 2]])


def warned(source, labels, words):
    with pytest.warns(motiondeck.SourceWarning, match=re.escape(words)):
        return read(source, labels)


def test_few_matches_are_reported_with_a_name_from_each_side(two, tmp_path):
    labels = write(tmp_path / "labels.csv", "name,kind\nwalk,a\nkick_take1,b\n")
    words = "match 1 of 2 clips; it has names such as `kick_take1`, and the clips that it misses"
    found = warned(two, labels, f"{words} have names such as `kick`")
    assert found == {"walk": {"kind": "a"}, "kick": {}}


def test_a_label_does_not_go_to_a_namesake(tmp_path):
    folder = clips(tmp_path / "clips", "walk", "old/walk")
    labels = write(tmp_path / "labels.csv", "name,kind\nwalk,a\n")
    assert read(folder, labels) == {"walk": {"kind": "a"}, "old/walk": {}}

    write(labels, "name,kind\nnew/walk,a\nold/run,b\n")
    assert warned(folder / "old", labels, "match 0 of 1") == {"walk": {}}


def test_names_that_fit_in_several_ways_are_reported(tmp_path):
    folder = clips(tmp_path / "clips", "g1/walk", "h1/walk")
    labels = write(tmp_path / "labels.csv", "name,kind\nwalk,a\n")
    found = warned(folder, labels, "`walk` fits both `g1/walk` and `h1/walk`")
    assert list(found.values()) == [{"kind": "a"}] * 2

    write(labels, "name,kind\na/walk,a\nb/walk,b\nrun,c\nkick,d\n")
    folder = clips(tmp_path / "flat", "walk", "run", "kick")
    with pytest.warns(motiondeck.SourceWarning, match="match 2 of 3"):
        assert warned(folder, labels, "several of its names fit the clip `walk`")["walk"] == {}


def test_rows_that_spell_a_name_otherwise_are_reported(two, tmp_path):
    labels = write(tmp_path / "labels.csv", "name,kind\nWALK,a\nwalk,b\nkick,c\n")
    warned(two, labels, "its rows for `WALK` are left out; if they are for `walk`")


def test_times_in_frames_are_reported(two, tmp_path):
    labels = write(tmp_path / "labels.csv", "name,start,end,text\nwalk,0,90,a\nkick,0,1,b\n")
    warned(two, labels, "runs from 0 to 90 in the clip `walk`")


def test_a_label_file_among_the_clips_is_no_motion(tmp_path):
    folder = clips(tmp_path, "walk")
    header = ",".join(f"c{column}" for column in range(20))
    labels = write(folder / "labels.csv", f"name,{header}\nwalk{',1' * 20}\n")
    assert read(folder, labels, strict=True)["walk"]["c19"] == 1
