"""The height fix of PHC's class for SMPL figures, and what PHC's visualisers ask of that class."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import joblib
import numpy as np
import pytest
import torch
from easydict import EasyDict

from motiondeck import FormatError, QueryError
from motiondeck.compat import _library, _smpl_skin
from motiondeck.compat.phc import MotionLibSMPL
from support import smpl
from support.phc import assert_near, load, phc_config, poselib_tree
from support.process import PATIENCE_S

CLIPS = {"long": smpl.Clip(0, 70), "bare": smpl.Clip(1, 45), "short": smpl.Clip(2, 9)}
# It sinks after the frames that the fix looks at.
CLIPS["long"].pos[30:, :, 2] -= 0.5
TREE = poselib_tree(smpl.figure())
Mode = Enum("FixHeightMode", {"no_fix": 0, "full_fix": 1, "ankle_fix": 2})
SHAPES = torch.tensor(np.random.default_rng(0).normal(size=(12, 17))).float()
SHAPES[:, 0] = torch.arange(12) // 3 % 3


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("skin") / "amass.pkl"
    beta = {"beta": np.zeros(10)}
    joblib.dump(
        {key: it.stored(**({} if key == "bare" else beta)) for key, it in CLIPS.items()}, path
    )
    return path


@pytest.fixture(autouse=True)
def parsers(tmp_path, monkeypatch):
    return smpl.install(tmp_path, monkeypatch)


def library_of(file, layout=None, **changes):
    changes = {"fix_height": Mode.full_fix, "smpl_type": "smpl"} | changes
    return MotionLibSMPL(phc_config(file, **changes), layout=layout)


def lowest(clip, frames, shape, mode=Mode.full_fix):
    """The least height of a skin whose pelvis is on the root, in the first 30 of `frames`."""
    parser = smpl.Parser(model_path="data/smpl", gender=smpl.GENDERS[int(shape[0])])
    pose = torch.tensor(clip.pose_aa[frames][:30])
    vertices, joints = parser.get_joints_verts(pose, shape[None, 1:])
    heights = (vertices - joints[:, :1])[..., 2].numpy() + clip.pos[frames][:30, :1, 2]
    owners = np.resize(smpl.NAMES, heights.shape[1])
    counted = [mode is Mode.full_fix or name[2:] not in ("Toe", "Hand") for name in owners]
    return heights[:, counted].min()


def times_posed(library):
    return sum(len(parser.calls) for parser in library.mesh_parsers.values())


@pytest.mark.parametrize("max_length", [-1, 20, 40])
@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize("layout", [None, "bodies"])
def test_each_slot_stands_on_its_own_skin_in_its_crops_first_frames(file, layout, mode, max_length):
    library = library_of(file, layout, fix_height=mode, max_length=max_length)
    load(library, len(SHAPES), TREE, shapes=SHAPES)
    for slot, key in enumerate(library.curr_motion_keys):
        clip, state = CLIPS[key], smpl.frames_of(library, slot)
        frames, turn = smpl.crop_and_heading(clip, state)
        drop = 0 if mode is Mode.no_fix else lowest(clip, frames, SHAPES[slot], mode)
        expected = clip.pos[frames] @ turn.as_matrix().T - [0, 0, drop]
        assert_near("pos", state["rg_pos"][..., 2], expected[..., 2], layout)
        root = library.get_root_pos_smpl([slot], [0.0])["root_pos"]
        assert_near("pos", root[:, 2], expected[:1, 0, 2], layout)
        assert state["motion_aa"].any() == (key != "bare")


def test_a_height_is_measured_once_for_both_of_a_trainers_libraries(file):
    train, evaluation = library_of(file), library_of(file, im_eval=True)
    load(train, 50, TREE)
    assert times_posed(train) == len(CLIPS)
    load(train, 50, TREE, random_sample=True)
    load(evaluation, 5, TREE)
    assert times_posed(train) == times_posed(evaluation) == len(CLIPS)
    load(evaluation, 4, TREE, shapes=SHAPES)
    assert times_posed(train) == len(CLIPS) + 4


def test_only_the_latest_heights_are_remembered(file, monkeypatch):
    monkeypatch.setattr(_smpl_skin, "_MOST_HEIGHTS", 2)
    library, posed = library_of(file), []
    for clip in (0, 1, 0, 2, 0, 1):
        posed.append(times_posed(load(library, 1, TREE, start_idx=clip)))
    assert posed == [1, 2, 2, 3, 3, 4]
    load(library, len(SHAPES), TREE, shapes=SHAPES)
    assert len(library._skin._heights) == 2


def test_the_clips_that_were_measured_do_not_pile_up_beside_the_old_load(file, monkeypatch):
    monkeypatch.setattr(_library, "_MOST_UNHELD_FRAMES", 5)
    monkeypatch.setattr(_smpl_skin, "_MOST_THREADS", 1)
    library, resident = load(library_of(file), 1, TREE), []
    library.mesh_parsers[0].get_joints_verts = lambda *arguments: (
        resident.append(library._deck.stats()["caches"][0]["resident_clips"])
        or smpl.Parser.get_joints_verts(library.mesh_parsers[0], *arguments)
    )
    load(library, 3, TREE)
    assert resident == [1, 1]


def test_other_frames_under_the_same_key_get_their_own_height(tmp_path):
    libraries = []
    for name in ("long", "bare"):
        joblib.dump({"clip": CLIPS[name].stored()}, tmp_path / "one.pkl")
        libraries.append(load(library_of(tmp_path / "one.pkl"), 1, TREE))
        height = CLIPS[name].pos[0, 0, 2] - lowest(CLIPS[name], slice(None), torch.zeros(17))
        assert_near("pos", smpl.frames_of(libraries[-1], 0)["root_pos"][0, 2], height, None)


def test_mesh_parsers_are_what_the_renderer_draws(file):
    parser = copy.deepcopy(library_of(file, fix_height=Mode.no_fix).mesh_parsers[0])
    vertices, _ = parser.get_joints_verts(pose=torch.zeros(1, 72))
    with open("data/smpl/SMPL_NEUTRAL.pkl", "rb") as model:
        assert_near("pos", vertices[0], joblib.load(model)["v_template"])


def test_smpl_type_chooses_the_parser_and_the_width_of_a_pose(file, parsers):
    parsers.SMPLH_Parser = lambda **keywords: ("smplh", keywords)
    parsers.SMPLX_Parser = lambda **keywords: ("smplx", keywords)
    smplx = {"use_pca": False, "create_transl": False, "flat_hand_mean": True, "num_betas": 20}
    for kind, more in [("smplh", {}), ("smplx", smplx)]:
        library = library_of(file, smpl_type=kind)
        for number, gender in enumerate(smpl.GENDERS):
            name, keywords = library.mesh_parsers[number]
            assert keywords.pop("model_path").endswith("data/smpl")
            assert (name, keywords) == (kind, {"gender": gender} | more)
        with pytest.raises(FormatError, match=f"`long` has no `pose_aa` of 156.*{kind}"):
            load(library, 1, TREE)
    with pytest.raises(QueryError, match=r"`smpl_type` is 'star'.*smplx"):
        library_of(file, smpl_type="star")


def test_without_the_folder_there_is_no_fix_and_no_need_of_smpl_sim(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "data")
    monkeypatch.setitem(sys.modules, "smpl_sim.smpllib", None)
    library = load(library_of(file, im_eval=True, min_length=1), 1, TREE)
    assert library.mesh_parsers is None
    assert_near("pos", smpl.frames_of(library, 0, late=0)["root_pos"], CLIPS["long"].pos[:, 0])


def test_what_the_fix_lacks_is_named(file, tmp_path, monkeypatch):
    (tmp_path / "data/smpl/SMPL_MALE.pkl").unlink()
    with pytest.raises(FormatError, match=r"(?s)SMPL_MALE.*no_fix"):
        load(library_of(file), 1, TREE)
    monkeypatch.setitem(sys.modules, "smpl_sim.smpllib", None)
    with pytest.raises(FormatError, match=r"smpl_sim.*no_fix"):
        load(library_of(file), 1, TREE)
    load(library_of(file, fix_height=Mode.no_fix), 1, TREE)


def test_a_load_whose_fix_fails_changes_nothing(tmp_path):
    poseless = {key: it for key, it in CLIPS["bare"].stored().items() if key != "pose_aa"}
    joblib.dump({"long": CLIPS["long"].stored(), "poseless": poseless}, tmp_path / "two.pkl")
    with pytest.warns(UserWarning, match="upright_start"):
        library = load(library_of(tmp_path / "two.pkl"), 1, TREE)
    before = smpl.frames_of(library, 0)["rg_pos"]
    with pytest.raises(FormatError, match="`poseless` has no `pose_aa`"):
        load(library, 2, TREE)
    for bad in (3, np.nan):
        with pytest.raises(QueryError, match="gender of 0, 1 or 2"):
            load(library, 1, TREE, shapes=torch.full([1, 17], bad))
    assert torch.equal(smpl.frames_of(library, 0)["rg_pos"], before)


def test_the_visualiser_plays_while_its_key_loads_the_next_clip(file):
    """The arguments have the script's types. MuJoCo's viewer handles keys on another thread."""
    config = {"motion_file": str(file), "device": torch.device("cpu"), "fix_height": Mode.full_fix}
    config |= {"min_length": -1, "max_length": -1, "im_eval": False, "smpl_type": "smpl"}
    library, played = MotionLibSMPL(EasyDict(config)), threading.Semaphore(0)
    floors = {key: lowest(it, slice(None), torch.zeros(17)) for key, it in CLIPS.items()}

    def press(count):
        library.load_motions(
            skeleton_trees=[TREE],
            gender_betas=[torch.zeros(17)],
            limb_weights=[np.zeros(10)],
            random_sample=False,
            start_idx=count,
        )

    def keep_pressing():
        for count in range(1, 60):
            press(count)
            # The second frame from now is wholly of this load.
            while played.acquire(blocking=False):
                pass
            assert played.acquire(timeout=PATIENCE_S) and played.acquire(timeout=PATIENCE_S)

    press(0)
    frame, seen = 0, set()
    with ThreadPoolExecutor(1) as pool:
        keys = pool.submit(keep_pressing)
        while not keys.done():
            frame = (frame + 1) % round(library.get_motion_length(0).item() * 30)
            state = library.get_motion_state(torch.tensor([0]), torch.tensor([frame / 30]))
            at = {key: min(frame, len(clip.pos) - 1) for key, clip in CLIPS.items()}
            dofs = state["dof_pos"][0].numpy()
            key = min(CLIPS, key=lambda it: np.abs(CLIPS[it].dof_pos[at[it]] - dofs).max())
            heights = CLIPS[key].pos[at[key], :, 2] - floors[key]
            assert_near("pos", state["rg_pos"][0, :, 2], heights, None)
            seen.add(key)
            played.release()
        keys.result()
    assert seen == set(CLIPS)
