"""PHC's class for SMPL figures with a body shape for each slot, on generated clips."""

import gc
import os
import weakref

import joblib
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck import BudgetError, QueryError, ReleasedError, Skeleton
from motiondeck.compat.phc import MotionLibSMPL
from support import smpl
from support.phc import assert_near, body_tables, phc_config, poselib_tree
from support.settings import KIB

FRAMES = 200
CLIPS = {"a": smpl.Clip(0, FRAMES), "b": smpl.Clip(1, FRAMES, 50), "two": smpl.Clip(2, 2)}
RATES = {"a": 30, "b": 50, "two": 30}
FIGURES = [smpl.figure(), smpl.figure(0.8), *(smpl.figure(1.1, seed) for seed in range(10))]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "amass.pkl"
    clips = {key: it.stored(fps=RATES[key]) for key, it in CLIPS.items()}
    joblib.dump(clips | {"one": smpl.Clip(3, 1).stored(fps=30)}, path)
    return path


def load(library, figures, **options):
    trees, zeros = [poselib_tree(it) for it in figures], torch.zeros(len(figures), 17)
    library.load_motions(trees, zeros, zeros[:, :10], **{"random_sample": False} | options)
    return library


def check(library, figures, layout=None):
    """Checks positions and velocities 0.4 of the way from each frame to the next."""
    for slot, key in enumerate(library.curr_motion_keys):
        if key == "one":
            state = smpl.frames_of(library, slot)
            bone = (state["rg_pos"][0, 2] - state["rg_pos"][0, 1]).norm()
            assert_near("pos", bone, np.linalg.norm(figures[slot].offsets[2]), layout)
            assert not state["body_vel"].any()
            continue
        clip, fps = CLIPS[key], RATES[key]
        frames, _ = smpl.crop_and_heading(clip, smpl.frames_of(library, slot))
        yaw = library._loaded.yaw[slot].item()
        turn = Rotation.from_euler("z", yaw).as_matrix()
        tables = body_tables(clip.on(figures[slot]), clip.rot, fps)
        state = smpl.frames_of(library, slot, late=0.4 / fps)
        for name, found in [("body_pos", state["rg_pos"]), ("body_vel", state["body_vel"])]:
            early = tables[name][frames] @ turn.T
            late = np.concatenate([early[1:], early[-1:]])
            assert_near(name, found, 0.6 * early + 0.4 * late, layout)


def cache(library):
    return library._deck.stats()["caches"][0]


@pytest.mark.parametrize("max_length", [-1, 25])
@pytest.mark.parametrize("layout", [None, "bodies"])
def test_each_slot_has_its_own_bones_under_a_heading_and_a_crop(file, layout, max_length):
    library = MotionLibSMPL(phc_config(file, max_length=max_length), layout=layout)
    figures = FIGURES[:9] + FIGURES[:7]
    check(load(library, figures), figures, layout)
    ids, offset = torch.arange(16), torch.ones(16, 3)
    before = library.get_motion_state(ids, torch.full([16], -5.0), offset)["rg_pos"]
    assert_near("pos", before - 1, library.get_motion_state(ids, torch.zeros(16))["rg_pos"])
    assert library.get_motion_state([], [])["rg_pos"].shape == (0, 24, 3)


def test_a_shape_adds_only_its_velocities_and_a_repeated_one_nothing(file):
    library = MotionLibSMPL(phc_config(file))
    library.update_hard_sampling_weight(["a"])
    plain = cache(load(library, FIGURES[:1] * 22, random_sample=True))
    assert plain["held_clips"] == 1
    shaped = cache(load(library, FIGURES[:11] * 2, random_sample=True))
    # A velocity has six bytes, and a clip's root 32. Each clip and table ends on a whole page.
    assert shaped["held_bytes"] - plain["held_bytes"] < 10 * (FRAMES * (24 * 6 + 32) + 8 * KIB)


def test_reloads_leave_nothing_behind(file, cache_home):
    def on_disk():
        return [os.path.join(at, name) for at, _, names in os.walk(cache_home) for name in names]

    library = load(MotionLibSMPL(phc_config(file)), FIGURES[:4])
    first, files, deck_hash = cache(library), on_disk(), library._deck.hash
    velocities = weakref.ref(library._loaded.parts["shapes"].deck)
    gc.disable()
    try:
        for seed in range(200):
            load(library, [FIGURES[0], *(smpl.figure(1, 3 * seed + it) for it in range(3))])
        assert velocities() is None
    finally:
        gc.enable()
    for name in ("held_bytes", "resident_clips"):
        assert cache(library)[name] == first[name]
    assert (on_disk(), library._deck.hash) == (files, deck_hash)


def test_velocities_count_against_the_budget_and_a_failed_load_changes_nothing(file):
    library = MotionLibSMPL(phc_config(file), budget=480 * KIB)
    load(library, FIGURES[:1] * 48)
    held = cache(load(library, FIGURES[:4]))["held_bytes"]
    with pytest.raises(BudgetError):
        load(library, FIGURES + FIGURES[::-1])
    assert cache(library)["held_bytes"] == held
    check(library, FIGURES[:4])
    library.clear_cache()
    assert cache(library)["allocated_bytes"] == 0
    check(library, FIGURES[:4])


def test_the_callers_deck_serves_any_shape_of_its_figure(file, device):
    tree = smpl.figure(0.95)
    joints = [None, *["ball"] * 23]
    robot = Skeleton.from_arrays(tree.names, tree.parents, np.array(tree.offsets), joints=joints)
    with motiondeck.open(file, robot=robot, device=device, budget="8MiB") as deck:
        library = load(MotionLibSMPL(phc_config(file), deck=deck), FIGURES[:6])
        check(library, FIGURES[:6])
        other = smpl.figure()
        other.names[-1] = "R_Claw"
        with pytest.raises(QueryError, match="differ from the skeleton of `deck`"):
            load(library, [other])
        with pytest.raises(QueryError, match="differ in their bodies"):
            load(library, [FIGURES[0], other])
        with pytest.raises(QueryError, match="not finite"):
            load(library, [FIGURES[0], smpl.figure(np.nan)])
        check(library, FIGURES[:6])


def test_a_blank_deck_shares_the_cache_and_closes_with_its_parent(deck):
    with pytest.raises(QueryError, match="give a `Skeleton`"):
        deck.blank("g1.xml")
    names, blank = deck.names, deck.blank(deck.skeleton())
    frames = deck.read(0)
    clip = blank.add("made", 30, frames["root_pos"] + 1, frames["root_rot"], frames["dof_pos"])
    pin = blank.pin()
    assert_near("pos", pin.sample(clip, 0.0)["root_pos"], frames["root_pos"][0] + 1)
    assert (blank.names, deck.names) == (["made"], names)
    assert deck.stats()["caches"][0]["held_clips"] == 1
    deck.close()
    with pytest.raises(ReleasedError):
        pin.sample(clip, 0.0)
