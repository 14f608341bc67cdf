"""`motiondeck check`, on clean clips and on faults that are planted in them."""

import numpy as np
import pytest
import yaml

from support import datasets, faults
from support.faults import check
from support.process import info, run
from support.settings import real_data

G1_WALK = "walk_sideway_090_loop_002__A021"


@pytest.fixture(scope="module", params=["demo", "g1_csv"])
def planted(request, tmp_path_factory):
    """A walk, and the flags of copies of it that each have one fault."""
    dataset, folder = getattr(datasets, request.param)(), tmp_path_factory.mktemp("planted")
    rows = faults.rows_of(dataset, "walk" if request.param == "demo" else G1_WALK)
    knee = next(at for at, name in enumerate(dataset.robot.dof_names) if "knee" in name)
    elbow = next(at for at, name in enumerate(dataset.robot.dof_names) if "elbow" in name)
    highest = dataset.robot.model.jnt_range[1 + elbow, 1]

    def to_limit(excess):
        share = np.interp(np.arange(len(rows)), [10, 40, 50, 80], [0, 1, 1, 0])
        return faults.bent(
            rows, slice(None), elbow, share * (highest + excess - rows[:, 7 + elbow])
        )

    for name, copy in {
        "untouched": rows,
        "offset": faults.moved(rows, slice(None), z=0.12),
        "hovering": faults.eased(rows, 30, 70, z=0.3),
        "sunken": faults.eased(rows, 30, 40, z=-0.2),
        "dragged": faults.dragged(rows, 30, 60, speed=1.5),
        "teleported": faults.moved(rows, slice(45, None), x=0.5),
        "spiked": faults.bent(rows, slice(45, 46), knee, 0.9),
        "overbent": to_limit(0.1),
        "at its limit": to_limit(0),
    }.items():
        datasets.write_csv(folder / f"{name}.csv", copy)
    arguments = [folder, *dataset.options]
    return dataset, arguments, check(*arguments)


@pytest.mark.parametrize(
    ("clip", "fault", "frames", "slack", "value", "subject"),
    [
        ("hovering", "floating", [30, 70], 4, (0.3, 0.04), ""),
        ("sunken", "penetration", [30, 40], 4, (0.2, 0.04), ""),
        ("dragged", "skating", [31, 60], 1, (1.5, 0.4), ""),
        ("teleported", "teleport", [45, 45], 0, (15, 0.5), ""),
        ("spiked", "joint_jump", [45, 46], 0, (27, 1.5), "knee"),
        ("overbent", "joint_limit", [40, 50], 2, (0.1, 1e-3), "elbow"),
    ],
)
def test_each_planted_fault_is_found_at_its_frames(
    planted, clip, fault, frames, slack, value, subject
):
    (flag,) = planted[2][clip]
    assert flag["fault"] == fault
    assert np.abs(np.subtract(flag["frames"], frames)).max() <= slack
    assert flag["frames"][0] <= flag["worst_frame"] <= flag["frames"][1]
    assert flag["value"] == pytest.approx(value[0], abs=value[1])
    assert flag["value"] > flag["threshold"]
    assert subject in flag["subject"]


def test_a_constant_offset_floats_throughout_and_a_touched_limit_is_no_fault(planted):
    _, arguments, flagged = planted
    frames = len(np.loadtxt(arguments[0] / "offset.csv", delimiter=","))
    assert [(it["fault"], it["frames"]) for it in flagged["offset"]] == [
        ("floating", [0, frames - 1])
    ]
    assert not {"untouched", "at its limit"} & set(flagged)


def test_thresholds_can_be_set_or_turned_off(planted):
    flagged = check(*planted[1], "--floating", 0.2, "--teleport", "off", "--joint-limit", 0.2)
    assert set(flagged) == {"hovering", "sunken", "dragged", "spiked"}
    assert flagged["hovering"][0]["threshold"] == pytest.approx(0.2)
    refused = run("check", "--skating", "-1")
    assert (refused.returncode, "above 0, or off" in refused.stderr) == (2, True)


def test_both_layouts_and_a_higher_frame_rate_find_the_same_faults(planted):
    def kinds(flagged):
        return {name: [flag["fault"] for flag in flags] for name, flags in flagged.items()}

    assert kinds(check(*planted[1], "--layout", "bodies")) == kinds(planted[2])
    assert kinds(check(*planted[1], "--resample", 120)) == kinds(planted[2])


def test_the_repairs_that_the_report_names_mend_those_clips_and_no_others(planted):
    _, arguments, flagged = planted
    assert {name: flag["repair"] for name, (flag,) in flagged.items()} == {
        "offset": "ground",
        "hovering": "ground",
        "sunken": "ground",
        "dragged": "skating",
        "spiked": "spikes",
        "teleported": None,
        "overbent": None,
    }
    text = run("check", *arguments).stdout.splitlines()
    assert "spiked  (--repair spikes mends 1 of 1 flags)" in text
    assert text[-1] == "--repair spikes,ground,skating mends every flag in 5"
    assert set(check(*arguments, *text[-1].split()[:2])) == {"teleported", "overbent"}


def test_a_clip_keeps_every_flag_so_that_the_frames_between_them_are_clean(tmp_path):
    demo = datasets.demo()
    rows = np.tile(faults.rows_of(demo, "walk")[:1], (620, 1))
    datasets.write_csv(tmp_path / "many.csv", faults.bent(rows, slice(20, None, 20), 3, 0.9))
    flags = check(tmp_path, *demo.options)["many"]
    jumps = [flag["frames"] for flag in flags if flag["fault"] == "joint_jump"]
    assert jumps == [[frame, frame + 1] for frame in range(20, 620, 20)]


def test_the_demo_is_clean_jumps_and_runs_included():
    done = run("check")
    assert (done.returncode, done.stdout) == (
        0,
        f"{len(datasets.demo().names)} of {len(datasets.demo().names)} clips are clean\n",
    )


def test_the_real_walks_and_turns_are_clean():
    assert check(*datasets.g1_csv().arguments) == {}


def test_clips_of_one_and_two_frames_are_checked(tmp_path):
    demo = datasets.demo()
    rows = faults.rows_of(demo, "walk")
    datasets.write_csv(tmp_path / "one.csv", faults.moved(rows[:1], slice(None), z=-0.2))
    datasets.write_csv(tmp_path / "two.csv", faults.moved(rows[:2], slice(1, 2), x=2))
    flagged = check(tmp_path, *demo.options)
    assert [flag["fault"] for name in ("one", "two") for flag in flagged[name]] == [
        "penetration",
        "teleport",
    ]


def test_a_glitch_of_every_joint_is_one_flag_and_hides_no_other(tmp_path):
    demo = datasets.demo()
    rows = faults.bent(faults.rows_of(demo, "walk"), slice(100, 101), 3, 0.9)
    rows[40, faults.FIRST_DOF :] += 2
    datasets.write_csv(tmp_path / "glitch.csv", rows)
    flags = check(tmp_path, *demo.options)["glitch"]
    assert [it["frames"] for it in flags if it["fault"] == "joint_jump"] == [[40, 41], [100, 101]]


def test_a_short_clip_floats_and_an_unreadable_one_fails_the_check(tmp_path):
    demo = datasets.demo()
    rows = faults.rows_of(demo, "walk")[:5]
    datasets.write_csv(tmp_path / "short.csv", faults.moved(rows, slice(None), z=1))
    assert [it["fault"] for it in check(tmp_path, *demo.options)["short"]] == ["floating"]
    datasets.write_csv(tmp_path / "broken.csv", faults.moved(rows, slice(2, 3), z=np.nan))
    done = run("check", tmp_path, *demo.options, "--floating", "off")
    assert (done.returncode, done.stdout) == (
        1,
        "1 of 1 clips are clean, and 1 more could not be read\n",
    )


def test_the_clean_manifest_needs_no_options_and_replaces_nothing(planted, tmp_path):
    target = tmp_path / "lists/clean.yaml"
    check(*planted[1], "--clean-manifest", target)
    assert [clip["name"] for clip in info(target)[0]["clips"]] == ["at its limit", "untouched"]
    again = run("check", *planted[1], "--clean-manifest", target)
    assert (again.returncode, "--force" in again.stderr) == (2, True)
    assert run("check", target, "--clean-manifest", target, "--force").returncode == 2


ALL_OFF = [word for kind in faults.KINDS for word in (f"--{kind}", "off")]


def assert_manifest_gives_the_same_dataset(folder, *arguments):
    check(*arguments, *ALL_OFF, "--clean-manifest", folder / "all.yaml")
    before, after = (info(*sources)[0] for sources in (arguments, [folder / "all.yaml"]))
    assert after["hash"] == before["hash"]
    assert after["clips"] and [it["weight"] for it in after["clips"]] == [
        it["weight"] for it in before["clips"]
    ]
    return yaml.safe_load((folder / "all.yaml").read_text())["motions"]


def test_a_manifest_keeps_keys_ranges_weights_rates_and_awkward_names(tmp_path):
    demo = datasets.demo()
    names = ["<i>é</i>", "a: b #c", 'q"\\', "1e3", "line\u2028\nbreak", "😀"]
    datasets.write_phc(tmp_path / "many.pkl", dict(zip(names, demo.motions, strict=False)))
    motions = [
        {"file": "many.pkl", "weight": 0.25},
        {"file": str(demo.files[0]), "start_s": 0.2, "end_s": 0.9, "name": "part"},
        {"file": str(demo.files[1]), "fps": 60, "name": "quick"},
    ]
    (tmp_path / "list.yaml").write_text(yaml.safe_dump({"version": 1, "motions": motions}))
    options = ["--robot", datasets.DEMO_ROBOT, "--fps", 25, "--resample", 50, "--layout", "bodies"]
    entries = assert_manifest_gives_the_same_dataset(tmp_path, tmp_path / "list.yaml", *options)
    assert [entry["clip"] for entry in entries[: len(names)]] == names


def test_a_manifest_picks_from_a_deck(tmp_path):
    done = run(
        "export", *datasets.demo().arguments, "--format", "deck", "--out", tmp_path / "a.deck"
    )
    assert done.returncode == 0, done.stderr
    assert_manifest_gives_the_same_dataset(tmp_path, tmp_path / "a.deck")


def test_the_flags_of_a_deck_are_kept_in_the_store_and_not_in_the_working_folder(tmp_path):
    run("export", *datasets.demo().arguments, "--format", "deck", "--out", tmp_path / "a.deck")
    assert run("check", "a.deck", "--store", "store", cwd=tmp_path).returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.deck", "store"]
    assert list((tmp_path / "store").glob("*.data"))


def test_a_manifest_keeps_real_human_formats(tmp_path):
    assert_manifest_gives_the_same_dataset(tmp_path, real_data("bvh"))
