"""PHC's and ASAP's drop-in classes against answers recorded from the originals."""

import json
import sys
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import QueryError
from motiondeck.compat.asap import MotionLibRobot
from motiondeck.compat.phc import FixHeightMode, MotionLibReal, MotionLibSMPL
from support.phc import allowance, asap_config, distance, load, phc_config, poselib_tree
from support.settings import golden, real_data

pytestmark = pytest.mark.filterwarnings("ignore:.*left out 28 of 28 meshes")

QUERIES = {"clip_names", "body_names", "num_frames", "lengths", "num_steps", "motion_ids"}
QUERIES |= {"motion_times", "kind", "offset", "frame0", "frame1", "blend", "height_fix"}
QUERIES |= {"slot_clip", "slot_shape", "local_translation", "parents", "gender_betas"}
QUERIES |= {"limb_weights"}


def limit(name, is_smpl=False):
    """Those that the recordings come with."""
    if is_smpl and name.startswith("dof"):
        return {"dof_pos": 2e-3, "dof_vel": 5e-2}[name]
    limits = {"ang_vel": 3e-2, "vel": 1e-4, "rot": 1e-3, "": 1e-5}
    return next(value for part, value in limits.items() if part in name)


class Recording:
    def __init__(self, name, folder):
        inputs = "phc_smpl" if name == "phc_shapes" else name
        self.answers = dict(np.load(golden(f"{name}/golden.npz")))
        self.names = self.answers["clip_names"].tolist()
        (self.robot,) = golden(inputs).glob("*.xml")
        self.extended = [
            body for it in golden(name).glob("*.json") for body in json.loads(it.read_text())
        ]
        clips = {key: dict(np.load(golden(f"{inputs}/clips/{key}.npz"))) for key in self.names}
        self.file = folder / f"{name}.pkl"
        joblib.dump(clips, self.file)

    def ask(self, library):
        ids, times, offset = (
            torch.from_numpy(self.answers[name])
            for name in ("motion_ids", "motion_times", "offset")
        )
        return library.get_motion_state(ids, times, offset)

    def check(self, library, layout, corrections=(), is_smpl=False):
        state, expected = self.ask(library), self.answers | dict(corrections)
        assert set(state) == set(self.answers) - QUERIES
        for name, values in state.items():
            assert values.dtype == torch.float32
            most = limit(name, is_smpl) + allowance(name, layout)
            assert distance(name, values, expected[name]) < most, name
        assert library._motion_data_keys.tolist() == self.names
        assert library.get_motion_length().tolist() == expected["lengths"].tolist()
        assert library.get_motion_num_steps().tolist() == expected["num_steps"].tolist()

    def limb_weights(self):
        by_slot = np.zeros((len(self.names), 10), np.float32)
        by_slot[self.answers["motion_ids"]] = self.answers["motion_limb_weights"]
        return by_slot


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    names = ("phc_robot", "asap_robot", "phc_smpl", "phc_shapes")
    return {name: Recording(name, folder) for name in names}


@pytest.fixture(params=[None, "bodies"])
def layout(request):
    return request.param


@pytest.fixture
def no_headings(monkeypatch):
    flags = SimpleNamespace(flags=SimpleNamespace(test=True))
    monkeypatch.setitem(sys.modules, "phc.utils.flags", flags)


@pytest.fixture(params=["own", "cuda", "attached"])
def keywords(request, layout, tmp_path):
    """For each place that a cache can be in: the keywords that make a library read from there."""

    def of(recording):
        if request.param == "own":
            return {"layout": layout}
        if request.param == "cuda":
            device = request.getfixturevalue("gpu").name
            deck = motiondeck.open(recording.file, robot=recording.robot, device=device)
        else:
            socket = tmp_path / "deck.sock"
            serve = request.getfixturevalue("serve")
            serve(recording.file, "--robot", recording.robot, "--socket", socket)
            deck = motiondeck.connect(socket, device="cpu")
        request.addfinalizer(deck.close)
        return {"deck": deck, "layout": layout}

    return of


def real_library(recording, robot=None, fix_height=FixHeightMode.no_fix, **keywords):
    robot = robot or recording.robot
    config = phc_config(recording.file, robot, recording.extended, fix_height=fix_height)
    return load(MotionLibReal(config, **keywords), 6, limb_weights=recording.limb_weights())


def test_phc_robot(recordings, keywords, layout):
    recording = recordings["phc_robot"]
    recording.check(real_library(recording, **keywords(recording)), layout)


def test_asap_with_the_angular_velocities_of_phc(recordings, keywords, layout):
    recording, phc = recordings["asap_robot"], recordings["phc_robot"].answers
    config = asap_config(recording.file, recording.robot, recording.extended)
    library = MotionLibRobot(config, 6, "cpu", **keywords(recording))
    library.load_motions(random_sample=False)
    recording.check(library, layout, {name: phc[name] for name in phc if "ang_vel" in name})


def test_phc_smpl(recordings, keywords, layout, no_headings):
    recording = recordings["phc_smpl"]
    library = MotionLibSMPL(phc_config(recording.file, step_dt=1 / 30), **keywords(recording))
    load(library, 3, poselib_tree(recording.robot), limb_weights=recording.limb_weights())
    recording.check(library, layout, is_smpl=True)


def test_phc_shapes(recordings, keywords, layout, no_headings, request):
    recording, answers = recordings["phc_shapes"], recordings["phc_shapes"].answers
    library = MotionLibSMPL(phc_config(recording.file, step_dt=1 / 30), **keywords(recording))
    trees = [poselib_tree(golden(f"phc_shapes/shape_{it}.xml")) for it in answers["slot_shape"]]
    arguments = trees, answers["gender_betas"], answers["limb_weights"], False
    if request.node.callspec.params["keywords"] == "attached":
        with pytest.raises(QueryError, match=r"server's cache.*connect by URL"):
            library.load_motions(*arguments)
    else:
        library.load_motions(*arguments)
        recording.check(library, layout, is_smpl=True)


def bytes_a_frame(library):
    """Whole pages and the slots' table count too, so the library should hold many frames."""
    (cache,) = library._deck.stats()["caches"]
    return cache["held_bytes"] / int(library._motion_num_frames.sum())


def test_real_clips_take_the_bytes_that_the_docs_say(recordings):
    """A clip that fell back to tables would take three times as many."""
    recording = recordings["phc_robot"]
    config = phc_config(real_data("dataset_g1_23dof_asap"), recording.robot, recording.extended)
    robot = MotionLibReal(config)
    assert bytes_a_frame(load(robot, robot._num_unique_motions)) < 450
    human = MotionLibSMPL(phc_config(real_data("phc_smpl_pkl")))
    tree = poselib_tree(recordings["phc_smpl"].robot)
    assert bytes_a_frame(load(human, human._num_unique_motions, tree)) < 640


def test_the_height_fix_is_that_of_the_meshes(recordings, layout, tmp_path):
    recording, meshes = recordings["phc_robot"], real_data("robots/g1_29dof/meshes")
    robot = tmp_path / "g1.xml"
    # This revision's meshes lack one, in the torso, which is never the lowest.
    lines = recording.robot.read_text().splitlines()
    robot.write_text("\n".join(line for line in lines if "waist_support_link" not in line))
    (tmp_path / "meshes").mkdir()
    for mesh in meshes.iterdir():
        (tmp_path / "meshes" / mesh.name.replace("_rev_1_0", "")).symlink_to(mesh)
    answers = recording.answers
    drop = np.outer(answers["height_fix"][answers["motion_ids"]], [0, 0, 1])
    lowered = {name: answers[name] - drop[:, None] for name in ("rg_pos", "rg_pos_t")}
    library = real_library(recording, robot, FixHeightMode.full_fix, layout=layout)
    recording.check(library, layout, lowered | {"root_pos": answers["root_pos"] - drop})


def test_the_joints_layout_is_as_near_as_the_docs_say(recordings):
    recording = recordings["phc_robot"]
    state = recording.ask(real_library(recording, layout="joints"))
    answers = recording.answers
    for name, most in {
        "root_pos": 1e-5,
        "dof_pos": 1e-4,
        "rg_pos_t": 1e-2,
        "rg_rot_t": 5e-3,
    }.items():
        assert distance(name, state[name], answers[name]) < most, name
    for name, most in {"body_vel_t": 0.06, "body_ang_vel_t": 0.15, "dof_vel": 0.07}.items():
        assert np.sqrt(np.mean((state[name].numpy() - answers[name]) ** 2)) < most, name
