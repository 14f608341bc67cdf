"""SONIC's augmentations against its formulas in float64, and the settings of its recipes."""

import gc
import random
import weakref

import joblib
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck import BudgetError, Profile, QueryError
from motiondeck.compat.sonic import MotionLibRobot
from support import peers
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import asap_config, random_motions
from support.reference import Robot
from support.sonic import (
    GETTERS,
    SMPL,
    SOMA,
    assert_pair,
    assert_within,
    every_frame,
    pair_tables,
    smpl_pair,
    soma_pair,
    tables_of,
    write,
    write_robot,
)

on_each_back_end = peers.on_each_back_end

LENGTHS = {"2025_walk": 41, "dance": 61, "wave": 10}
PAIRS = {"smpl": smpl_pair(100), "soma": soma_pair(61, fps=30)}
LIMITS = {"pos": 3e-4, "rot": 3e-4, "vel": 5e-3, "ang_vel": 1e-2}
FREEZE = {"freeze_frame_aug": True, "freeze_frame_prob": 1}
SWAP = {"cat_upper_body_poses": True, "cat_upper_body_poses_prob": 1}
NOISE = {"randomize_wrist_poses": True, "randomize_wrist_prob": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("augment")
    motions = random_motions(LENGTHS, robot_file=write_robot(folder / "robot.xml"))
    for key, motion in motions.items():
        write_phc(folder / "robot" / f"{key}.pkl", {key: motion})
    write(folder / "smpl/dance.pkl", PAIRS["smpl"])
    write(folder / "soma/dance.pkl", {"dance": PAIRS["soma"]})
    return folder


def library_of(files, keys=tuple(LENGTHS), keywords=(), **changes):
    config = asap_config(files / "robot", files / "robot.xml", filter_motion_keys=keys)
    config["lower_joint_indices_mujoco"] = list(range(12))
    config.update({f"{human}_motion_file": str(files / human) for human in PAIRS})
    return MotionLibRobot(config | changes, len(keys), "cpu", **dict(keywords))


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def load(library, number=0):
    seed(number)
    library.load_motions(random_sample=False)
    seed(number)
    return library


def clip_of(files, key):
    return joblib.load(files / "robot" / f"{key}.pkl")[key]


def assert_slot(library, slot, files, clip):
    tables = tables_of(Robot(files / "robot.xml"), clip)
    query = every_frame(library, slot)
    for field, name in GETTERS.items():
        found = getattr(library, f"get_body_{name}_w_full")(*query)
        assert_within(LIMITS[field], name, found, tables[f"body_{field}"])
    assert_within(2e-4, "dof_pos", library.get_dof_pos(*query), tables["dof_pos"])
    assert_within(1e-2, "dof_vel", library.get_dof_vel(*query), tables["dof_vel"])


def frozen(array, last):
    return array[np.minimum(np.arange(len(array)), last)]


def test_a_freeze_holds_a_frame_of_the_file_and_its_pairs(files):
    library = load(library_of(files, ["dance"], **FREEZE))
    np.random.random()
    last = np.random.randint(61)
    assert 5 < last < 55 and last % 3
    clip = clip_of(files, "dance")
    clip.update({key: frozen(clip[key], last) for key in ("pose_aa", "root_trans_offset")})
    assert_slot(library, 0, files, clip)
    pairs = pair_tables(PAIRS["smpl"], SMPL) | pair_tables(PAIRS["soma"], SOMA)
    assert_pair(library, 0, {name: frozen(it, last * 50 // 30) for name, it in pairs.items()})
    assert library.motion_has_smpl.all() and library.motion_has_soma.all()


def test_a_walk_takes_a_stretch_of_another_clips_upper_body(files):
    library = load(library_of(files, ["2025_walk", "dance"], **SWAP))
    random.random(), random.random(), random.choice("a")
    start = random.randint(0, 61 - 41)
    assert start > 0
    walk, dance = clip_of(files, "2025_walk"), clip_of(files, "dance")
    walk["pose_aa"][:, 13:] = dance["pose_aa"][start : start + 41, 13:]
    assert_slot(library, 0, files, walk)
    assert_slot(library, 1, files, dance)


def test_a_shorter_upper_body_plays_to_and_fro(files):
    library = load(library_of(files, ["dance", "wave"], upper_body_augment_prefixes=["da"], **SWAP))
    dance = clip_of(files, "dance")
    order = np.resize([*range(10), *range(8, -1, -1)], 61)
    dance["pose_aa"][:, 13:] = clip_of(files, "wave")["pose_aa"][order, 13:]
    assert_slot(library, 0, files, dance)
    assert_pair(library, 0, pair_tables(PAIRS["smpl"], SMPL))


def test_a_load_of_walks_alone_keeps_their_upper_bodies(files):
    library = load(library_of(files, ["2025_walk"], **SWAP))
    assert_slot(library, 0, files, clip_of(files, "2025_walk"))


@pytest.mark.parametrize("layout", [None, "bodies"])
def test_wrist_noise_turns_the_hands_about_every_axis(files, layout, on_each_back_end):
    keywords = on_each_back_end(files / "robot", robot=files / "robot.xml") | {"layout": layout}
    changes = NOISE | {"randomize_wrist_std": 0.2}
    library = load(library_of(files, ["2025_walk", "dance"], keywords, **changes))
    for slot, key in enumerate(["2025_walk", "dance"]):
        clip = clip_of(files, key)
        noise = 0.2 * torch.randn(LENGTHS[key], 6, 3).numpy()
        clip["pose_aa"][:, [20, 21, 22, 27, 28, 29]] += noise
        assert_slot(library, slot, files, clip)
    assert library.motion_has_smpl.tolist() == [False, True]
    assert_pair(library, 1, pair_tables(PAIRS["smpl"], SMPL))


def test_evaluation_changes_no_slot(files):
    library = load(library_of(files, **FREEZE, **SWAP, **NOISE))
    library.load_motions_for_evaluation()
    for slot, key in enumerate(LENGTHS):
        assert_slot(library, slot, files, clip_of(files, key))


@pytest.mark.parametrize(
    ("changes", "share"),
    [
        ({"freeze_frame_aug": True, "freeze_frame_aug_prob": 0.4}, 0.4),
        (SWAP | {"cat_upper_body_poses_prob": 0.5}, 0.25),
        ({"randomize_wrist_poses": True}, 0.3),
    ],
    ids=["freeze", "swap", "noise"],
)
def test_each_slot_draws_for_itself(files, changes, share):
    library = library_of(files, ["2025_walk", "dance"], **changes)
    library.load_motions_for_evaluation()
    plain = library.get_dof_pos(torch.arange(2), torch.tensor(99))
    seed(0)
    library.load_motions(num_motions_to_load=300)
    found = library.get_dof_pos(library.motion_ids, torch.tensor(99))
    is_changed = (found - plain[library._curr_motion_ids]).abs().amax(dim=1) > 1e-3
    assert is_changed.float().mean() == pytest.approx(share, abs=0.08)


def test_reloads_keep_nothing_of_earlier_slots(files, tmp_path):
    deck = motiondeck.open(files / "robot", robot=files / "robot.xml", store=tmp_path, device="cpu")
    library = load(library_of(files, keywords={"deck": deck}, **FREEZE, **SWAP, **NOISE))

    def footprint():
        stored = sum(it.stat().st_size for it in tmp_path.rglob("*"))
        return stored, deck.stats()["caches"][0]["resident_clips"], len(library._loaded.deck.names)

    before = footprint()
    copies = []
    gc.disable()
    try:
        for _ in range(200):
            copies.append(weakref.ref(library._loaded.deck))
            library.load_motions(random_sample=False)
        assert not any(copy() for copy in copies)
    finally:
        gc.enable()
    assert footprint() == before


def test_a_load_whose_own_clips_do_not_fit_changes_nothing(files):
    library = load(library_of(files, keywords={"budget": "2MiB"}, **NOISE))
    query = every_frame(library, 1)
    before = library.get_body_quat_w(*query)
    with pytest.raises(BudgetError):
        library.load_motions(num_motions_to_load=60)
    assert library.curr_motion_keys == list(LENGTHS)
    assert torch.equal(library.get_body_quat_w(*query), before)


def test_a_changed_slot_keeps_the_height_fix(files, tmp_path):
    (tmp_path / "tail.obj").write_text("v 0 0 -0.5\nv 0.1 0 0\nv 0 0.1 0\nf 1 2 3\n")
    model = (files / "robot.xml").read_text()
    model = model.replace("<freejoint/>", '<freejoint/><geom type="mesh" mesh="tail"/>')
    model = model.replace(
        "<worldbody>", '<asset><mesh name="tail" file="tail.obj"/></asset><worldbody>'
    )
    (tmp_path / "robot.xml").write_text(model)
    asset = {"assetRoot": str(tmp_path), "assetFileName": "robot.xml"}
    library = load(library_of(files, ["dance"], asset=asset, fix_height="full_fix", **FREEZE))
    root = Rotation.from_quat(library.get_root_quat_w([0], [0]))
    tip = library.get_root_pos_w([0], [0]).numpy() + root.apply([0, 0, -0.5])
    assert abs(tip[0, 2]) < 1e-4 and library._loaded.deck is not library._deck


def test_a_changed_slot_keeps_its_actions(files, tmp_path):
    action = np.arange(41 * 2, dtype=np.float32).reshape(41, 2)
    clip = clip_of(files, "2025_walk") | {"action": action, "fps": 50}
    source = str(write(tmp_path / "walk.pkl", {"walk": clip}))
    library = load(library_of(files, ["walk"], motion_file=source, **FREEZE))
    assert library.get_motion_actions([0], [39.5 / 50]).tolist() == [action[39].tolist()]


def test_a_copy_of_a_deck_takes_clips_with_a_profile_and_leaves_the_deck_alone(files):
    deck = motiondeck.open(
        files / "robot", robot=files / "robot.xml", layout="bodies", device="cpu"
    )
    copy = deck.copy()
    poses = [deck.read("wave")[name] for name in ("root_pos", "root_rot", "dof_pos")]
    added = copy.add("smooth", 30, *poses, profile=Profile("sonic", 50))
    expected = tables_of(Robot(files / "robot.xml"), clip_of(files, "wave"))["body_vel"]
    np.testing.assert_allclose(copy.read(added)["body_vel"], expected, atol=1e-3)
    copy.refresh()
    assert copy.names == [*deck.names, "smooth"] and len(deck) == 3
    with pytest.raises(QueryError, match=r"`local_aa` must be of shape \[frames, 30, 3\]"):
        copy.add("bad", 30, *poses, {"local_aa": np.zeros((10, 3))}, profile=Profile("phc-robot"))
    with pytest.raises(QueryError, match="reads no paired motion"):
        copy.add("bad", 30, *poses, profile=Profile("sonic", 50, smpl=files / "smpl"))


def test_wrist_noise_is_refused_for_a_robot_with_other_joints(tmp_path):
    source = write_phc(tmp_path / "walk.pkl", random_motions({"walk": 5}))
    with pytest.raises(QueryError, match="does not support `randomize_wrist_poses`"):
        MotionLibRobot(asap_config(source, DEMO_ROBOT, **NOISE), 1, "cpu")


# What SONIC's command hands to the library under every released recipe, at commit 1983e88.
SHARED_SETTINGS = {
    "extend_config": [],
    "target_fps": 50,
    "multi_thread": True,
    "filter_motion_keys": None,
    "adaptive_sampling": {
        "enable": True,
        "bin_size": 50,
        "sequence_length_agnostic": True,
        "init_num_failures": 1,
        "uniform_sampling_rate": 0.1,
        "pre_failure_sample_window": 200,
        "use_failure_rate_decay": False,
        "decay_gamma": 0.8,
        "adp_samp_failure_rate_max_over_mean": 200,
    },
    "smpl_y_up": True,
    "mujoco_to_isaaclab_dof": list(reversed(range(29))),
    "mujoco_to_isaaclab_body": [0, *reversed(range(1, 30))],
    "body_indexes_data": [0, 4, 10, 18, 5, 11, 19, 9, 16, 22, 28, 17, 23, 29],
    "lower_joint_indices_mujoco": list(range(12)),
    "cat_upper_body_poses": True,
    "cat_upper_body_poses_prob": 0.5,
    "randomize_heading": False,
    "freeze_frame_aug": True,
    "freeze_frame_aug_prob": 0.1,
    "randomize_wrist_poses": False,
    "randomize_wrist_prob": 0.3,
    "randomize_wrist_std": 0.1,
}
RELEASE = {
    "smpl_motion_file": "smpl",
    "upper_body_augment_prefixes": [
        *("2025", "sonic_mixed_walking_running", "sonic_squating_different_height_switching"),
        *("sonic_running", "sonic_walking", "sonic_squating_different_height_hold"),
        *("sonic_walking_other_style", "balance"),
    ],
}
RECIPES = {
    "sonic_release": RELEASE,
    "sonic_v1_1": RELEASE | {"randomize_wrist_poses": True},
    "sonic_bones_seed": {
        "smpl_motion_file": "dummy",
        "soma_motion_file": "soma",
        "soma_y_up": True,
    },
    "sonic_h2": {"smpl_motion_file": "dummy"},
}
# What its command, its wrapper and its callbacks read from the library.
MEMBERS = """
    _curr_motion_ids _motion_data_keys _motion_num_frames _num_motions _num_unique_motions
    _sampling_prob adp_samp_failure_rate_raw adp_samp_num_episodes adp_samp_num_failures
    adp_sampling_active_prob curr_motion_keys length_starts m_cfg motion_has_smpl motion_has_soma
    num_bodies_full smpl_y_up soma_y_up use_adaptive_sampling
"""
READS = """
    dof_pos dof_vel root_pos_w root_quat_w root_lin_vel_w root_ang_vel_w body_pos_w body_quat_w
    body_lin_vel_w body_ang_vel_w body_pos_w_full body_quat_w_full feet_l feet_r smpl_pose
    smpl_joints smpl_transl
"""


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_released_recipe_trains_and_evaluates(files, recipe, monkeypatch):
    monkeypatch.chdir(files)
    config = asap_config("robot", files / "robot.xml") | SHARED_SETTINGS | RECIPES[recipe]
    library = MotionLibRobot(config, 40, "cpu")
    seed(0)
    library.load_motions()
    assert library._loaded.deck is not library._deck
    is_paired = [key == "dance" for key in library.curr_motion_keys]
    for human in PAIRS:
        has_files = config.get(f"{human}_motion_file") == human
        found = getattr(library, f"motion_has_{human}").tolist()
        assert found == [it and has_files for it in is_paired]

    assert all(getattr(library, name) is not None for name in MEMBERS.split())
    ids, steps = library.sample_motion_ids_and_time_steps(40)
    soma = list(SOMA) if "soma_motion_file" in config else []
    for name in READS.split() + soma:
        values = getattr(library, f"get_{name}")(ids, steps)
        assert len(values) == 40 and values.isfinite().all()
    library.update_adaptive_sampling(steps > 20, ids, steps)
    library.sync_and_compute_adaptive_sampling()
    library.load_state_dict(library.get_state_dict())
    assert library.load_motions_for_training(max_num_seqs=2)
    library.load_motions_for_evaluation()
    assert sorted(library.curr_motion_keys) == list(LENGTHS)
