"""What `select` takes for a copy, a mirror by motion, or a clip that covers others."""

import itertools
import json
import shutil

import numpy as np
import pytest

import motiondeck
from benchmarks import varied
from support import copies, datasets
from support.process import run
from support.settings import real_data

pytestmark = pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")

# ASAP has this take twice, retargeted to within 0.01 rad.
ASAP_TWIN = "0-motions_raw_tairantestbed_smpl_video_CR7_level1_filter_amass"


@pytest.fixture
def select(tmp_path):
    """Runs `select` on a deck's clips as they are, and gives the names that it keeps."""

    def select(deck, *steps):
        source = tmp_path / f"{deck.hash}.deck"
        if not source.exists():
            deck.export(source, format="deck")
        done = run("select", source, *steps, "--out", tmp_path / "out.yaml", "--force", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["clips"]

    return select


@pytest.fixture(params=["demo", "g1_csv", "g1_asap", "smpl", "bvh"])
def any_deck(request, open_deck):
    if request.param == "smpl":
        robot = real_data("robots/smpl/smpl_humanoid.xml")
        return motiondeck.open(real_data("phc_smpl_pkl"), robot=robot, device="cpu")
    if request.param == "bvh":
        return motiondeck.open(real_data("bvh/Boxing_Toes.bvh"), device="cpu")
    return open_deck(getattr(datasets, request.param)())


def test_unique_drops_planted_copies_and_keeps_every_take_and_mirror(any_deck, select):
    with any_deck as deck:
        names = list(deck.names)
        for clip, name in enumerate(names):
            motion = copies.poses(deck, clip)
            planted = {
                "moved": copies.moved(motion),
                "noisy": copies.noisy(motion, 0.02),
                "slower rate": copies.resampled(deck, clip, 15),
                "stretched": copies.resampled(deck, clip, 24, is_stretched=True),
                "all": copies.noisy(copies.moved(copies.resampled(deck, clip, 50))),
            }
            for kind, copy in planted.items():
                deck.add(f"{name} {kind}", **copy)
        assert set(select(deck, "--unique")) == set(names) - {ASAP_TWIN}


def test_unique_keeps_other_stretches_of_the_same_length(open_deck, select):
    deck = open_deck(datasets.g1_csv())
    for name in ("idle_loop_001__A234", "walk1_subject2"):
        motion = copies.poses(deck, name)
        for start in range(0, len(motion["root_pos"]) - 120, 120):
            deck.add(f"{name} from {start}", **copies.cut(motion, slice(start, start + 120)))
    assert sorted(select(deck, "--unique")) == sorted(deck.names)


def test_unique_keeps_clips_that_differ_in_one_way(open_deck, select):
    deck = open_deck(datasets.g1_csv())
    motion = copies.poses(deck, "walk_forward_loop_001__A021")
    frames = np.arange(len(motion["root_pos"]))

    def with_wrist(angles):
        dof_pos = motion["dof_pos"].copy()
        dof_pos[:, deck.dof_names.index("left_wrist_yaw_joint")] += angles
        return motion | {"dof_pos": dof_pos}

    deck.add("gesture", **with_wrist(0.4 * np.exp(-(((frames - 300) / 15) ** 2))))
    deck.add("shaking", **with_wrist(0.6 * np.sin(2 * np.pi * frames / 7.5)))
    deck.add("faster", **motion | {"fps": 33})
    deck.add("backwards", **copies.cut(motion, frames[::-1]))
    deck.add("sideways", **motion | {"root_pos": copies.moved(motion, np.pi / 2)["root_pos"]})
    assert sorted(select(deck, "--unique")) == sorted(deck.names)


def test_unique_drops_only_copies_of_clips_that_it_keeps(open_deck, tmp_path, select):
    deck = open_deck(datasets.generated(tmp_path / "clips", [120]))
    motion = copies.poses(deck, 0)
    for step in range(1, 21):
        deck.add(f"step {step:02}", **motion | {"dof_pos": motion["dof_pos"] * (1 - step / 100)})
    kept = np.sort(deck.ids(select(deck, "--unique")))
    assert kept[0] == 0
    assert 3 <= len(kept) <= 10


def test_a_split_finds_mirrors_and_copies_under_any_name(open_deck, select):
    deck = open_deck(datasets.g1_csv())
    names = list(deck.names)
    groups = []
    for name in (name for name in names if f"{name}_M" in names):
        mirror = copies.moved(copies.poses(deck, f"{name}_M"))
        motions = [copies.poses(deck, name), mirror, copies.noisy(mirror)]
        groups.append([f"{letter}{len(groups)}" for letter in "abc"])
        for new_name, motion in zip(groups[-1], motions, strict=True):
            deck.add(new_name, **motion)
    for name in names:
        deck.remove(name)
    for seed in range(4):
        steps = ["--split", 0.5, "--seed", seed, "--test-out", "test.yaml"]
        train = set(select(deck, *steps))
        assert {len(train.intersection(group)) for group in groups} == {0, 3}


def test_diverse_takes_one_of_each_kind(open_deck, tmp_path, select):
    deck = open_deck(datasets.generated(tmp_path / "clips", [60] * 5))
    for name, count in zip(list(deck.names), [30, 10, 3, 1, 0], strict=True):
        motion = copies.poses(deck, name)
        for number in range(count):
            scale = 0.99 - number / 1000
            deck.add(f"{name} {number}", **motion | {"dof_pos": motion["dof_pos"] * scale})
    kinds = sorted(name.split()[0] for name in select(deck, "--diverse", 5))
    assert kinds == deck.names[:5]


def test_unique_drops_exactly_the_copies_among_the_benchmarks_clips(tmp_path, monkeypatch, select):
    monkeypatch.setenv("BENCH_DATA", str(tmp_path))
    varied.write(tmp_path / "varied", [400])
    names = {name for name, _, _ in itertools.islice(varied.motions(), 400)}
    planted = {name for name in names if "_copy_" in name}
    assert len(planted) == sum(name.endswith("_take") for name in names) == 20
    with motiondeck.open(tmp_path / "varied/400.deck", device="cpu") as deck:
        assert set(select(deck, "--unique")) == names - planted


def test_clips_that_came_with_no_robot_are_compared_by_their_bodies(tmp_path, select):
    clips = tmp_path / "clips"
    clips.mkdir()
    for name, file in [
        ("a", "right_kick"),
        ("b", "soccer-standard-009_right"),
        ("c", "right_kick"),
    ]:
        shutil.copyfile(real_data(f"beyondmimic_npz/{file}.npz"), clips / f"{name}.npz")
    with motiondeck.open(clips, layout="bodies", device="cpu") as deck:
        assert deck.similar("a").tolist() == [2, 1]
        assert select(deck, "--unique") == ["a", "b"]
