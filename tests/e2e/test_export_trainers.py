"""Exports for ProtoMotions and for SONIC's deployment program, read as their loaders read them."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.exports import angle_between, export, export_one, files_below
from support.reference import Motion, Robot
from support.settings import real_data

BODY_KEYS = {
    "rigid_body_pos": ("body_pos", 1e-5),
    "rigid_body_vel": ("body_vel", 1e-3),
    "rigid_body_ang_vel": ("body_ang_vel", 1e-3),
}
G1 = "robots/g1_29dof/g1_29dof_rev_1_0.xml"


def test_protomotions_gets_tensors_in_the_models_order(tmp_path):
    clip = DEMO_CLIPS / "turn.csv"
    path = export_one([clip, "--robot", DEMO_ROBOT, "--fps", 30], "protomotions", tmp_path)
    file = torch.load(path, weights_only=True)
    expected = Motion.from_csv(clip, Robot(DEMO_ROBOT), 30).at_frames

    assert set(file) == {"fps", "dof_pos", "dof_vel", "rigid_body_rot", *BODY_KEYS}
    assert file.pop("fps") == 30
    assert {tensor.dtype for tensor in file.values()} == {torch.float32}
    fields = BODY_KEYS | {"dof_pos": ("dof_pos", 1e-6), "dof_vel": ("dof_vel", 1e-3)}
    for key, (field, limit) in fields.items():
        assert_allclose(file[key].numpy(), expected[field], atol=limit)
    assert angle_between(file["rigid_body_rot"].numpy(), expected["body_rot"]) < 1e-5


def test_a_real_protomotions_clip_comes_back_with_its_contacts_and_local_rotations(tmp_path):
    source = real_data("protomotions/smplx_C3___Run_stageii.motion")
    arguments = [source, "--robot", real_data("robots/smpl/smplx_humanoid.xml")]
    ours = torch.load(export_one(arguments, "protomotions", tmp_path), weights_only=True)
    stand_in = (str, "protomotions.simulator.base_simulator.simulator_state.StateConversion")
    with torch.serialization.safe_globals([stand_in]):
        theirs = torch.load(source, weights_only=True)

    assert torch.equal(ours["rigid_body_contacts"], theirs["rigid_body_contacts"])
    assert ours["rigid_body_contacts"].dtype == torch.bool
    assert_allclose(ours["rigid_body_pos"].numpy(), theirs["rigid_body_pos"].numpy(), atol=1e-4)
    # Its loader makes joint values of these when it blends two frames.
    joints = Rotation.from_rotvec(theirs["dof_pos"].reshape(-1, 3).numpy()).as_quat()
    assert angle_between(ours["local_rigid_body_rot"][:, 1:].numpy(), joints) < 1e-5


def sonic_table(folder, name):
    """SONIC skips one line, and then takes numbers between commas."""
    return np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)


def test_sonic_gets_what_isaac_recorded(tmp_path):
    source = real_data("beyondmimic_npz/soccer-standard-009_right.npz")
    export([source, "--robot", real_data(G1)], "sonic", tmp_path)
    folder, isaac = tmp_path / source.stem, np.load(source)
    frames = len(isaac["joint_pos"])

    assert_allclose(sonic_table(folder, "joint_pos"), isaac["joint_pos"], atol=1e-6)
    positions = sonic_table(folder, "body_pos").reshape(frames, 30, 3)
    assert_allclose(positions, isaac["body_pos_w"], atol=1e-5)
    ours = np.roll(sonic_table(folder, "body_quat").reshape(frames, 30, 4), -1, axis=-1)
    assert angle_between(ours, np.roll(isaac["body_quat_w"], -1, axis=-1)) < 1e-4
    # It reads the indexes from one line only.
    lines = (folder / "metadata.txt").read_text().splitlines()
    indexes = re.findall(r"\d+", lines[lines.index("Body part indexes:") + 1])
    assert list(map(int, indexes)) == list(range(30))


def test_sonic_gets_beyondmimics_arrays_at_50_fps_in_one_level_of_folders(serve, tmp_path):
    manifest = tmp_path / "set.yaml"
    manifest.write_text(f"version: 1\nmotions:\n  - {{file: {DEMO_CLIPS}/walk.csv, name: a/b}}\n")
    arguments = [manifest, "--robot", DEMO_ROBOT, "--fps", 30]
    report = export(arguments, "sonic", tmp_path / "out")
    npz = np.load(export_one(arguments, "beyondmimic", tmp_path, "--resample", 50))

    names = ["body_ang_vel", "body_lin_vel", "body_pos", "body_quat", "joint_pos", "joint_vel"]
    files = [*(f"a_b/{name}.csv" for name in names), "a_b/metadata.txt"]
    assert (files_below(tmp_path / "out"), report["files"]) == (files, 7)
    for name in names:
        array = npz[f"{name}_w" if "body" in name else name]
        table = sonic_table(tmp_path / "out/a_b", name)
        assert_array_equal(np.float32(table), array.reshape(len(array), -1))

    server = serve(tmp_path / "out", "--robot", DEMO_ROBOT)
    expected = Motion.from_csv(DEMO_CLIPS / "walk.csv", Robot(DEMO_ROBOT), 30).sample([0.5, 1.0])
    assert server.clip(0)["fps"] == 50
    played = server.sample([0, 0], [0.5, 1.0])["body_pos"]
    assert played == pytest.approx(expected["body_pos"], abs=3e-4)
