"""`motiondeck select`: its steps, and the manifests that it writes."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

import motiondeck
from support import datasets, faults
from support.process import info, run

OPTIONS = ["--robot", datasets.DEMO_ROBOT, "--fps", 30]
DEMO = [datasets.DEMO_CLIPS, *OPTIONS]
# Made-up labels.
KINDS = dict.fromkeys(["march", "run", "sidestep", "turn", "walk", "jump"], "travel")
KINDS |= dict.fromkeys(["jumping_jacks", "kick", "punch", "squat"], "sport")
KINDS |= dict.fromkeys(["bow", "wave"], "gesture")


def select(*arguments, cwd=None):
    done = run("select", *arguments, "--json", cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def split(folder, *arguments):
    """The names on the two sides."""
    targets = ["--out", folder / "train.yaml", "--test-out", folder / "test.yaml", "--force"]
    report = select(*arguments, *targets)
    return report["clips"], report["test_clips"]


def opened(folder, sources, **options):
    return motiondeck.open(sources, device="cpu", store=folder / "store", **options)


def weights(manifest):
    return {clip["name"]: clip["weight"] for clip in info(manifest)[0]["clips"]}


def demo_rows(name):
    return faults.rows_of(datasets.demo(), name)


def elsewhere(rows):
    """The same motion in another place, facing another way."""
    turn = Rotation.from_euler("z", 2.0)
    rows = rows.copy()
    rows[:, :3] = turn.apply(rows[:, :3]) + np.array([3, -2, 0])
    rows[:, 3:7] = (turn * Rotation.from_quat(rows[:, 3:7])).as_quat()
    return rows


def teleported(rows, *frames):
    for frame in frames:
        rows = faults.moved(rows, slice(frame, None), x=0.5)
    return rows


def write(folder, clips):
    for name, rows in clips.items():
        datasets.write_csv(folder / f"{name}.csv", rows)
    return [folder, *OPTIONS]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "kinds.csv"
    path.write_text("name,kind\n" + "".join(f"{name},{kind}\n" for name, kind in KINDS.items()))
    return ["--labels", path]


def test_terms_narrow_one_another(labels):
    assert select(*DEMO, *labels, "--where", "kind=gesture")["clips"] == ["bow", "wave"]
    report = select(*DEMO, *labels, "--where", "jump", "--where", "kind!=travel")
    assert report["clips"] == ["jumping_jacks"]
    seconds = (len(demo_rows("jumping_jacks")) - 1) / 30
    assert report["steps"][1] == {"step": "--where", "clips": 1, "seconds": pytest.approx(seconds)}
    assert run("select", *DEMO, *labels, "--where", "gesture").stdout == "bow\nwave\n"


def test_clean_drops_flagged_clips_at_checks_thresholds(tmp_path):
    sources = write(tmp_path, {"good": demo_rows("bow"), "bad": teleported(demo_rows("bow"), 50)})
    assert select(*sources, "--clean")["clips"] == ["good"]
    assert select(*sources, "--clean", "--teleport", "off")["clips"] == ["bad", "good"]


def test_clean_parts_are_the_frames_between_flags_that_last_a_second(tmp_path):
    # The stretches are frames 0 to 30, 32 to 61 and 63 to 108. The second is a frame too short.
    rows = teleported(demo_rows("bow"), 31, 62)
    sources = write(tmp_path / "raw", {"bow": rows, "wave": demo_rows("wave")})
    report = select(*sources, "--clean-parts", "--out", tmp_path / "parts.yaml")
    assert report["clips"] == ["bow@0-1", "bow@2.1-3.6", "wave"]
    deck = opened(tmp_path, tmp_path / "parts.yaml")
    for name, frames in [("bow@0-1", slice(31)), ("bow@2.1-3.6", slice(63, None))]:
        np.testing.assert_allclose(deck.read(name)["root_pos"], rows[frames, :3], atol=1e-4)


@pytest.mark.parametrize("rate", [30, 12, 50])
def test_parts_of_a_resampled_part_hold_the_frames_that_were_checked(tmp_path, rate):
    rows = faults.moved(demo_rows("bow"), slice(58, None), x=2)
    write(tmp_path, {"bow": rows})
    entry = {"file": "bow.csv", "start_s": 0.21, "name": "late", "resample": rate}
    (tmp_path / "in.yaml").write_text(yaml.safe_dump({"version": 1, "motions": [entry]}))
    select(tmp_path / "in.yaml", *OPTIONS, "--clean-parts", "--out", tmp_path / "out.yaml")
    checked = run("check", tmp_path / "out.yaml")
    assert (checked.returncode, checked.stderr) == (0, ""), checked.stdout
    deck = opened(tmp_path, tmp_path / "out.yaml")
    assert 3 < deck.durations.sum() < 3.4
    whole = opened(tmp_path, tmp_path / "in.yaml", robot=datasets.DEMO_ROBOT, fps=30)
    for name in deck.names:
        first, last = (round(float(time) * rate) for time in name.removeprefix("late@").split("-"))
        expected = whole.read(0)["dof_pos"][first : last + 1]
        np.testing.assert_allclose(deck.read(name)["dof_pos"], expected, atol=2e-4)


def test_unique_sees_parts_as_they_are_cut(tmp_path):
    bow = demo_rows("bow")
    joined = np.vstack([elsewhere(bow), faults.moved(demo_rows("wave"), slice(None), x=9)])
    sources = write(tmp_path, {"bow": bow, "bow2": elsewhere(bow), "joined": joined})
    assert select(*sources, "--unique")["clips"] == ["bow", "joined"]
    first, second = select(*sources, "--clean-parts", "--unique")["clips"]
    assert (first, second[:10]) == ("bow", "joined@3.6")


def test_like_starts_with_a_copy_of_a_clip_that_was_left_out(tmp_path):
    clips = {f"take_{name}": demo_rows(name) for name in ["bow", "run", "wave"]}
    sources = write(
        tmp_path, clips | {"walk": demo_rows("walk"), "take_z": elsewhere(demo_rows("walk"))}
    )
    nearest = select(*sources, "--where", "take", "--like", "walk", "--count", 2)["clips"]
    assert (nearest[0], len(nearest)) == ("take_z", 2)
    assert "walk" not in select(*sources, "--like", "walk")["clips"]


def test_diverse_takes_one_of_each_action(tmp_path):
    copies = {"walk": 5, "bow": 1, "kick": 2}
    clips = {f"{name}-{at}": demo_rows(name) for name in copies for at in range(copies[name])}
    chosen = select(*write(tmp_path, clips), "--diverse", 3)["clips"]
    assert sorted(name.split("-")[0] for name in chosen) == sorted(copies)


def test_balance_gives_each_value_a_share_and_keeps_the_weights_within_it(tmp_path):
    given = {"walk": 3, "run": 1, "jump": 0, "bow": 5, "kick": 1, "punch": 1}
    motions = [
        {"file": str(datasets.DEMO_CLIPS / f"{it}.csv"), "weight": given[it], "name": it}
        for it in given
    ]
    (tmp_path / "in.yaml").write_text(yaml.safe_dump({"version": 1, "motions": motions}))
    (tmp_path / "kinds.csv").write_text("name,kind\nwalk,a\nrun,a\njump,a\nbow,b\nkick,\npunch,\n")
    arguments = ["in.yaml", *OPTIONS, "--labels", "kinds.csv", "--balance", "kind"]
    done = run("select", *arguments, "--out", "out.yaml", cwd=tmp_path)
    assert "2 of 6 clips have no `kind`" in done.stderr
    expected = {"walk": 1.5, "run": 0.5, "jump": 0, "bow": 2, "kick": 1, "punch": 1}
    assert weights(tmp_path / "out.yaml") == pytest.approx(expected)
    assert (
        select(*arguments, "--where", "kind!=", "--out", "b.yaml", cwd=tmp_path)["steps"][1][
            "clips"
        ]
        == 4
    )


def test_each_side_of_a_split_has_every_value_and_is_balanced(tmp_path, labels):
    _, test = split(tmp_path, *DEMO, *labels, "--balance", "kind", "--split", 0.5)
    assert Counter(KINDS[name] for name in test) == {"travel": 3, "sport": 2, "gesture": 1}
    for side in ["train", "test"]:
        shares = Counter()
        for name, weight in weights(tmp_path / f"{side}.yaml").items():
            shares[KINDS[name]] += weight
        assert shares == pytest.approx(dict.fromkeys(KINDS.values(), 2))


def test_a_split_follows_its_seed_and_not_the_order_of_the_sources(tmp_path):
    files = datasets.demo().files
    train, test = split(tmp_path, *files, *OPTIONS, "--split", 0.25)
    assert (len(test), sorted(train + test)) == (3, sorted(KINDS))
    assert sorted(split(tmp_path, *files[::-1], *OPTIONS, "--split", 0.25)[1]) == sorted(test)
    assert sorted(split(tmp_path, *DEMO, "--split", 0.25, "--seed", 1)[1]) != sorted(test)
    assert [len(split(tmp_path, *DEMO, "--split", share)[1]) for share in (0.01, 0.99)] == [1, 11]


def test_a_split_keeps_a_clip_with_its_mirror_copies_and_parts(tmp_path):
    # Only their names link the clips that are called mirrors here.
    families = {
        "kick": {"kick": demo_rows("kick"), "kick_M": demo_rows("squat")},
        "000021": {"000021": demo_rows("punch"), "M000021": demo_rows("march")},
        "walk": {"walk": demo_rows("walk"), "stroll": elsewhere(demo_rows("walk"))},
        "bow": {"bow": teleported(demo_rows("bow"), 50)},
        # The one link between `wave` and `hello_M` is a copy, which `--where` leaves out.
        "wave": {
            "wave": demo_rows("wave"),
            "hello": demo_rows("wave"),
            "hello_M": demo_rows("run"),
        },
    }
    family = {name: key for key, clips in families.items() for name in clips}
    for clips in families.values():
        sources = write(tmp_path / "raw", clips)
    sources += ["--mirror", "--clean-parts", "--store", tmp_path / "store"]
    sources += ["--where", "name!=hello", "--where", "name!=hello_mirror"]
    tested = set()
    for seed in range(8):
        sides = split(tmp_path, *sources, "--split", 0.4, "--seed", seed)
        assert [len(side) for side in sides] == [12, 8]
        train, test = (
            {family[name.removesuffix("_mirror").split("@")[0]] for name in side} for side in sides
        )
        assert not train & test
        tested |= test
    assert tested == set(families)


def test_a_split_keeps_named_parts_of_one_file_together(tmp_path):
    bow = str(datasets.DEMO_CLIPS / "bow.csv")
    motions = [
        {"file": bow, "end_s": 1.5, "name": "down"},
        {"file": bow, "start_s": 2, "name": "up"},
    ]
    (tmp_path / "in.yaml").write_text(yaml.safe_dump({"version": 1, "motions": motions}))
    targets = ["--out", "a.yaml", "--test-out", "b.yaml"]
    done = run("select", tmp_path / "in.yaml", *OPTIONS, "--split", 0.5, *targets)
    assert (done.returncode, "nothing to set aside" in done.stderr) == (2, True)


def test_a_split_keeps_a_real_datasets_own_mirrors_together(tmp_path):
    arguments = [*datasets.g1_csv().arguments, "--store", tmp_path / "store"]
    for seed in range(3):
        sides = split(tmp_path, *arguments, "--split", 0.3, "--seed", seed)
        train, test = ({name.removesuffix("_M") for name in side} for side in sides)
        assert not train & test
        assert abs(len(sides[1]) - 6) <= 1


@pytest.mark.parametrize("layout", ["joints", "compact", "bodies"])
def test_a_manifest_opens_anywhere_with_its_repairs_mirrors_and_labels(tmp_path, layout):
    lifted = faults.moved(demo_rows("kick"), slice(None), z=0.2)
    write(tmp_path / "raw", {"kick": lifted, "no": demo_rows("punch"), "1e3": demo_rows("bow")})
    (tmp_path / "text.csv").write_text("name,text\nkick,left kick\nno,=1+1\n1e3,left bow\n")
    shutil.copy(datasets.DEMO_ROBOT, tmp_path / "robot.xml")
    options = ["--robot", "robot.xml", "--fps", 30, "--layout", layout, "--labels", "text.csv"]
    options += ["--repair", "ground", "--mirror", "--contacts"]
    terms = ["--where", "text!=left kick", "--where", "name!=1e3_mirror"]
    names = select("raw", *options, *terms, "--out", "lists/some.yaml", cwd=tmp_path)["clips"]
    assert sorted(names) == ["1e3", "kick_mirror", "no", "no_mirror"]

    keywords = {"robot": datasets.DEMO_ROBOT, "fps": 30, "labels": tmp_path / "text.csv"}
    keywords |= {"repair": "ground", "mirror": True, "contacts": True, "layout": layout}
    with pytest.warns(motiondeck.SourceWarning, match="repaired clips: ground in 1;"):
        whole = opened(tmp_path, tmp_path / "raw", **keywords)
        some = opened(tmp_path, tmp_path / "lists/some.yaml")
    assert [some.names[clip] for clip in some.source_order] == names
    assert f"in the {layout} layout" in run("info", tmp_path / "lists/some.yaml").stdout
    for name in names:
        ours, theirs = (deck.read(name, fields=["body_pos", "contacts"]) for deck in (some, whole))
        np.testing.assert_equal(ours, theirs)
    assert list(some.table()["text"]) == ["left bow", "right kick", "=1+1", "=1+1"]


@pytest.mark.parametrize("is_packed", [False, True])
def test_parts_keep_their_own_timed_labels_and_are_balanced_by_them(tmp_path, is_packed):
    sources = write(
        tmp_path / "raw", {"bow": teleported(demo_rows("bow"), 54), "wave": demo_rows("wave")}
    )
    rows = ["name,start_time,end_time,phase", "bow,0,1.5,down", "bow,2,3.6,up", "wave,0,1,up"]
    (tmp_path / "phases.csv").write_text("\n".join(rows))
    sources += ["--labels", tmp_path / "phases.csv"]
    if is_packed:
        done = run("export", *sources, "--format", "deck", "--out", tmp_path / "all.deck")
        assert done.returncode == 0, done.stderr
        sources = [tmp_path / "all.deck"]
    out = tmp_path / "out.yaml"
    select(*sources, "--clean-parts", "--balance", "phase", "--out", out)
    assert weights(out) == pytest.approx({"bow@0-1.767": 1.5, "bow@1.833-3.6": 0.75, "wave": 0.75})
    assert select(out, "--where", "phase=up")["clips"] == ["bow@1.833-3.6", "wave"]


def test_a_server_gives_names_and_no_manifest(serve, tmp_path):
    url = serve().url
    assert select(url, "--where", "jump", "--clean", "--unique")["clips"] == [
        "jump",
        "jumping_jacks",
    ]
    done = run("select", url, "--out", tmp_path / "a.yaml")
    assert (done.returncode, "export them to a .deck first" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--where tango", "--where keeps none of 12 clips"),
        ("--like tango", "no clip named `tango`"),
        ("--balance colour", "colour"),
        ("--count 3", "--like"),
        ("--diverse 0", "--diverse"),
        ("--seed 3", "--split"),
        ("--skating 1", "thresholds are for --clean"),
        ("--split 0.2", "--test-out"),
        ("--split 20 --test-out b.yaml", "above 0 and below 1"),
        ("--split 0.2 --test-out b.deck", "name a .yaml file"),
        ("--split 0.2 --test-out ./a.yaml --force", "one file"),
        ("--split 0.2 --test-out old.yaml", "--force"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(tmp_path, arguments, words):
    (tmp_path / "old.yaml").write_text("kept")
    done = run("select", *DEMO, "--out", "a.yaml", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.yaml": "kept"}


def test_a_source_is_never_replaced(tmp_path):
    select(*DEMO, "--out", tmp_path / "all.yaml")
    done = run("select", "all.yaml", "--where", "bow", "--out", "all.yaml", "--force", cwd=tmp_path)
    assert (done.returncode, "sources are never changed" in done.stderr) == (2, True)
