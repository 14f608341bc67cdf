"""PHC's and ASAP's drop-in classes against answers recorded from the originals."""

import json
import sys
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import torch

import motiondeck
from motiondeck.compat.asap import MotionLibRobot
from motiondeck.compat.phc import FixHeightMode, MotionLibReal, MotionLibSMPL
from support.phc import asap_config, distance, load, phc_config, poselib_tree
from support.settings import golden, real_data

pytestmark = pytest.mark.filterwarnings("ignore:.*left out 28 of 28 meshes")

QUERIES = {"clip_names", "body_names", "num_frames", "lengths", "num_steps", "motion_ids"}
QUERIES |= {"motion_times", "kind", "offset", "frame0", "frame1", "blend", "height_fix"}


def limit(name, is_smpl=False):
    """Those that the recordings come with."""
    if is_smpl and name.startswith("dof"):
        return {"dof_pos": 2e-3, "dof_vel": 5e-2}[name]
    limits = {"ang_vel": 3e-2, "vel": 1e-4, "rot": 1e-3, "": 1e-5}
    return next(value for part, value in limits.items() if part in name)


class Recording:
    def __init__(self, name, folder):
        self.answers = dict(np.load(golden(f"{name}/golden.npz")))
        self.names = self.answers["clip_names"].tolist()
        (self.robot,) = golden(name).glob("*.xml")
        self.extended = [
            body for it in golden(name).glob("*.json") for body in json.loads(it.read_text())
        ]
        clips = {key: dict(np.load(golden(f"{name}/clips/{key}.npz"))) for key in self.names}
        self.file = folder / f"{name}.pkl"
        joblib.dump(clips, self.file)

    def ask(self, library):
        ids, times, offset = (
            torch.from_numpy(self.answers[name])
            for name in ("motion_ids", "motion_times", "offset")
        )
        return library.get_motion_state(ids, times, offset)

    def check(self, library, corrections=(), is_smpl=False):
        state, expected = self.ask(library), self.answers | dict(corrections)
        assert set(state) == set(self.answers) - QUERIES
        for name, values in state.items():
            assert values.dtype == torch.float32
            assert distance(name, values, expected[name]) < limit(name, is_smpl), name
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
    return {name: Recording(name, folder) for name in ("phc_robot", "asap_robot", "phc_smpl")}


@pytest.fixture(params=["own", "cuda", "attached"])
def keywords(request, tmp_path):
    """For each place that a cache can be in: the keywords that make a library read from there."""

    def of(recording):
        if request.param == "own":
            return {}
        if request.param == "cuda":
            device = request.getfixturevalue("gpu").name
            deck = motiondeck.open(recording.file, robot=recording.robot, device=device)
        else:
            socket = tmp_path / "deck.sock"
            serve = request.getfixturevalue("serve")
            serve(recording.file, "--robot", recording.robot, "--socket", socket)
            deck = motiondeck.connect(socket, device="cpu")
        request.addfinalizer(deck.close)
        return {"deck": deck}

    return of


def real_library(recording, robot=None, fix_height=FixHeightMode.no_fix, **keywords):
    robot = robot or recording.robot
    config = phc_config(recording.file, robot, recording.extended, fix_height=fix_height)
    return load(MotionLibReal(config, **keywords), 6, limb_weights=recording.limb_weights())


def test_phc_robot(recordings, keywords):
    recording = recordings["phc_robot"]
    recording.check(real_library(recording, **keywords(recording)))


def test_asap_with_the_angular_velocities_of_phc(recordings, keywords):
    recording, phc = recordings["asap_robot"], recordings["phc_robot"].answers
    config = asap_config(recording.file, recording.robot, recording.extended)
    library = MotionLibRobot(config, 6, "cpu", **keywords(recording))
    library.load_motions(random_sample=False)
    recording.check(library, {name: phc[name] for name in phc if "ang_vel" in name})


def test_phc_smpl(recordings, keywords, monkeypatch):
    recording = recordings["phc_smpl"]
    flags = SimpleNamespace(flags=SimpleNamespace(test=True))
    monkeypatch.setitem(sys.modules, "phc.utils.flags", flags)
    library = MotionLibSMPL(phc_config(recording.file, step_dt=1 / 30), **keywords(recording))
    load(library, 3, poselib_tree(recording.robot), limb_weights=recording.limb_weights())
    recording.check(library, is_smpl=True)


def test_the_height_fix_is_that_of_the_meshes(recordings, tmp_path):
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
    library = real_library(recording, robot, FixHeightMode.full_fix)
    recording.check(library, lowered | {"root_pos": answers["root_pos"] - drop})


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
