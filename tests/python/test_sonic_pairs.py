"""SONIC's paired SMPL and SOMA motion, in each form that SONIC reads."""

import os

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import FormatError, Profile, QueryError, SourceWarning
from motiondeck.compat.sonic import MotionLibRobot
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import asap_config, random_motions
from support.sonic import (
    SMPL,
    SOMA,
    assert_pair,
    assert_within,
    every_frame,
    pair_tables,
    smpl_pair,
    soma_pair,
    write,
)

# At 50 fps they have 100, 52 and 15 frames.
MOTIONS = random_motions({"a": 61, "b": 32, "lone": 10})
SMPL_PAIRS = {"a": smpl_pair(100), "b": smpl_pair(32, fps=30, seed=1), "unused": smpl_pair(3)}
SOMA_PAIRS = {"a": soma_pair(61, fps=30), "b": soma_pair(52, seed=1)}
NO_PAIR = {
    "smpl_pose": np.zeros((15, 72)),
    "smpl_joints": np.zeros((15, 24, 3)),
    "smpl_transl": np.zeros((15, 3)),
    "soma_joints": np.zeros((15, 26, 3)),
    "soma_root_quat": np.tile([1.0, 0, 0, 0], (15, 1)),
    "soma_transl": np.zeros((15, 3)),
}


@pytest.fixture
def files(tmp_path):
    for key, motion in MOTIONS.items():
        write_phc(tmp_path / "robot" / "day" / f"{key}.pkl", {"any key": motion})
    write_phc(tmp_path / "robot.pkl", MOTIONS)
    for key, pair in SMPL_PAIRS.items():
        write(tmp_path / "smpl" / f"{key}.pkl", pair)
    for key, pair in SOMA_PAIRS.items():
        write(tmp_path / "soma" / "day" / f"{key}.pkl", {key: pair})
    write(tmp_path / "smpl.pkl", SMPL_PAIRS)
    write(tmp_path / "soma.pkl", SOMA_PAIRS)
    return tmp_path


def library_of(source, smpl=None, soma=None, deck=None, **changes):
    paths = {"smpl_motion_file": smpl and str(smpl), "soma_motion_file": soma and str(soma)}
    config = asap_config(source, filter_motion_keys=".*", **paths, **changes)
    library = MotionLibRobot(config, 2, "cpu", deck=deck)
    library.load_motions_for_training()
    return library


@pytest.mark.parametrize("robot", ["robot", "robot.pkl"])
@pytest.mark.parametrize("ending", ["", ".pkl"], ids=["folders", "files"])
def test_pairs_are_found_by_key_and_brought_to_the_robots_rate(files, robot, ending):
    library = library_of(files / robot, files / f"smpl{ending}", files / f"soma{ending}")
    assert library.motion_has_smpl.tolist() == library.motion_has_soma.tolist() == [1, 1, 0]
    assert_pair(library, 2, NO_PAIR)
    for slot, key in enumerate("ab"):
        assert_pair(library, slot, pair_tables(SMPL_PAIRS[key], SMPL))
        assert_pair(library, slot, pair_tables(SOMA_PAIRS[key], SOMA))


def test_the_state_blends_clips_with_and_without_a_pair(files):
    library = library_of(files / "robot", files / "smpl", files / "soma")
    state = library.get_motion_state(torch.tensor([2, 0]), torch.tensor([3.25, 3.25]) / 50)
    tables = pair_tables(SMPL_PAIRS["a"], SMPL) | pair_tables(SOMA_PAIRS["a"], SOMA)
    for name, table in tables.items():
        between = 0.75 * table[3] + 0.25 * table[4]
        between /= np.linalg.norm(between) if "quat" in name else 1
        assert_within(2e-4, name, state[name], np.stack([NO_PAIR[name][0], between]))


def test_a_pair_may_lack_arrays_and_have_others_at_the_robots_rate(files):
    joints = SMPL_PAIRS["a"]["smpl_joints"]
    slow = smpl_pair(61, fps=30)
    write(files / "smpl/a.pkl", {"pose_aa": slow["pose_aa"], "smpl_joints": joints, "fps": 30})
    soma = soma_pair(100, joints=5)["soma_joints"]
    write(files / "soma.pkl", {"a": {"soma_joints": soma}})
    library = library_of(files / "robot", files / "smpl", files / "soma.pkl", num_soma_joints=5)
    expected = {"smpl_joints": joints, "smpl_transl": np.zeros((100, 3)), "soma_joints": soma}
    expected["soma_root_quat"] = np.tile([1.0, 0, 0, 0], (100, 1))
    assert_pair(library, 0, pair_tables(slow, SMPL) | expected)


def test_without_files_every_clip_has_no_pair(files):
    with pytest.warns(SourceWarning, match="`smpl_motion_file`.*does not exist"):
        absent = library_of(files / "robot", files / "absent", "zeros")
    for library in (absent, library_of(files / "robot", "dummy", "dummy")):
        assert_pair(library, 2, NO_PAIR)
        assert not library.motion_has_smpl.any() and not library.motion_has_soma.any()
        assert set(NO_PAIR) < set(library.get_motion_state([0], [0.0]))
    with pytest.raises(QueryError, match="set the config's `soma_motion_file`"):
        library_of(files / "robot", "dummy").get_soma_joints([0], [0])


def test_smpl_adds_under_300_bytes_a_frame_and_little_without_a_pair(files):
    motions = random_motions({"long": 5000, "lone": 5000}, fps=50)
    write_phc(files / "long.pkl", motions)
    write(files / "smpl/long.pkl", smpl_pair(5000))

    def bytes_of(**paths):
        profile = Profile("sonic", 50, **paths)
        options = {"robot": DEMO_ROBOT, "layout": "compact", "profile": profile}
        with motiondeck.open(files / "long.pkl", device="cpu", **options) as deck:
            return deck._catalog.column("bytes").astype(float)

    lone, paired = (bytes_of(smpl=files / "smpl") - bytes_of()) / 5000
    assert 280 < paired < 300 and lone < 40


@pytest.mark.parametrize("robot", ["robot", "robot.pkl"])
def test_a_changed_added_or_removed_pair_is_noticed(files, robot):
    profile = Profile("sonic", 50, smpl=files / "smpl")
    deck = motiondeck.open(files / robot, robot=DEMO_ROBOT, profile=profile, device="cpu")
    library_of(files / robot, files / "smpl")
    changed, added = smpl_pair(100, seed=7), smpl_pair(15, seed=8)
    write(files / "smpl/a.pkl", changed)
    write(files / "smpl/lone.pkl", added)
    (files / "smpl/b.pkl").unlink()

    library = library_of(files / robot, files / "smpl")
    assert library.motion_has_smpl.tolist() == [True, False, True]
    assert_pair(library, 0, pair_tables(changed, SMPL))
    assert_pair(library, 2, pair_tables(added, SMPL))
    deck.refresh()
    assert [deck.read(clip, fields="has_smpl")["has_smpl"][0] for clip in range(3)] == [1, 0, 1]


def test_a_changed_file_of_pairs_is_noticed(files):
    library_of(files / "robot", files / "smpl.pkl")
    write(files / "smpl.pkl", {"lone": smpl_pair(15)})
    assert library_of(files / "robot", files / "smpl.pkl").motion_has_smpl.tolist() == [0, 0, 1]


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        ("transl", np.zeros((99, 3)), "`transl` has 99 frames at 50 fps, and the robot's clip 100"),
        ("pose_aa", np.zeros((100, 156)), r"`pose_aa`.*shape \[any, 72\]"),
        ("pose_aa", None, "no `pose_aa`"),
        ("smpl_joints", np.full((100, 24, 3), np.nan), "`smpl_joints` is NaN"),
        ("fps", 0.02, "`fps` is 0.02"),
        ("transl", MakesAFolder, "`transl` is an object that only running"),
    ],
    ids=["length", "shape", "no pose", "NaN", "fps", "code"],
)
def test_a_clip_with_a_bad_pair_is_skipped_with_the_reason(files, key, value, why):
    value = MakesAFolder(files / "ran") if value is MakesAFolder else value
    write(files / "smpl/a.pkl", SMPL_PAIRS["a"] | {key: value})
    with pytest.warns(SourceWarning, match=f"its pair in .*smpl/a.pkl: .*{why}"):
        library = library_of(files / "robot", files / "smpl")
    assert library.curr_motion_keys == ["b", "lone"]
    assert not (files / "ran").exists()


def test_a_file_of_one_pair_is_not_taken_for_a_dict_of_them(files):
    with pytest.raises(FormatError, match="not a dict by the clips' keys; give its folder"):
        library_of(files / "robot", files / "smpl/a.pkl")


def test_a_callers_deck_gets_pairs_and_its_added_clips_have_none(files):
    deck = motiondeck.open(files / "robot", robot=DEMO_ROBOT, device="cpu")
    motion = MOTIONS["lone"]
    deck.add("made", 30, motion.root_pos, motion.root_rot.as_quat(), motion.dof_pos)
    library = library_of(files / "robot", files / "smpl", deck=deck)
    assert library.motion_has_smpl.tolist() == [True, True, False, False]
    assert_pair(library, 0, pair_tables(SMPL_PAIRS["a"], SMPL))
    assert not library.get_smpl_joints(*every_frame(library, 3)).any()


def test_a_servers_cache_refuses_pairs_and_changed_slots_by_name(files, serve):
    serve(files / "robot", "--robot", DEMO_ROBOT, "--socket", files / "deck.sock")
    with motiondeck.connect(files / "deck.sock", device="cpu") as deck:
        with pytest.raises(QueryError, match="connected deck cannot take paired SMPL"):
            library_of(files / "robot", files / "smpl", deck=deck)
        with pytest.raises(QueryError, match="does not support `freeze_frame_aug` in a server's"):
            library_of(files / "robot", deck=deck, freeze_frame_aug=True)
        assert library_of(files / "robot", "dummy", deck=deck).num_motions() == 3
