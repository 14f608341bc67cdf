"""Isaac's joint order, and a simulator's own list through `--joint-names`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.datasets import DEMO_CLIPS, DEMO_ROBOT, write_csv
from support.exports import export_one, refusal
from support.process import info
from support.reference import Robot

# The model's order. The links' names sort the other way round from their joints'.
JOINTS = ["left_arm", "left_elbow", "right_arm", "head"]
LINKS = {"left_arm": "y", "left_elbow": "w", "right_arm": "x", "head": "z"}
ANGLES = dict(zip(JOINTS, [0.1, 0.2, 0.3, 0.4], strict=True))
# As Isaac Lab lists Unitree's H2, whose head comes before its arms though its URDF has it last.
ISAAC = ["head", "left_arm", "right_arm", "left_elbow"]
OWN = ["right_arm", "head", "left_arm", "left_elbow"]


@pytest.fixture
def robot(tmp_path):
    def limb(joint, link):
        parent = LINKS["left_arm"] if joint == "left_elbow" else "base"
        return (
            f'<link name="{link}"/><joint name="{joint}" type="continuous">'
            f'<parent link="{parent}"/><child link="{link}"/>'
            f'<origin xyz="0 0 {ANGLES[joint]}"/><axis xyz="0 0 1"/></joint>'
        )

    limbs = "".join(limb(*names) for names in LINKS.items())
    path = tmp_path / "torso.urdf"
    path.write_text(f'<robot name="torso"><link name="base"/>{limbs}</robot>')
    return ["--robot", path, "--fps", 50]


@pytest.fixture
def source(robot, tmp_path):
    rows = np.tile([0, 0, 0, 0, 0, 0, 1, *ANGLES.values()], (3, 1))
    return [write_csv(tmp_path / "pose.csv", rows), *robot]


def assert_in_order(path, joints):
    file = np.load(path)
    assert file["joint_names"].tolist() == joints
    assert file["body_names"].tolist() == ["base", *(LINKS[joint] for joint in joints)]
    assert_allclose(file["joint_pos"][0], [ANGLES[joint] for joint in joints], atol=1e-6)
    heights = ANGLES | {"left_elbow": ANGLES["left_arm"] + ANGLES["left_elbow"]}
    assert_allclose(file["body_pos_w"][0, 1:, 2], [heights[joint] for joint in joints], atol=1e-6)


def test_isaacs_order_sorts_siblings_by_their_joints_names(source, tmp_path):
    assert_in_order(export_one(source, "beyondmimic", tmp_path), ISAAC)


def test_a_csv_in_isaacs_order_reads_back_as_it_was_written(source, robot, serve, tmp_path):
    path = export_one(source, "csv", tmp_path, "--joint-order", "isaac")
    written = np.loadtxt(path, delimiter=",")[0, 7:]
    assert_allclose(written, [ANGLES[joint] for joint in ISAAC], atol=1e-6)
    server = serve(path, *robot, "--source-joint-order", "isaac")
    assert_allclose(server.frames(0)["dof_pos"][0], list(ANGLES.values()), atol=1e-4)


@pytest.mark.parametrize("keeps_names", [True, False])
def test_an_npz_with_siblings_in_the_models_order_still_reads(
    keeps_names, source, robot, serve, tmp_path
):
    (tmp_path / "names.txt").write_text("left_arm\nright_arm\nhead\nleft_elbow\n")
    path = export_one(source, "beyondmimic", tmp_path, "--joint-names", tmp_path / "names.txt")
    arrays = {key: it for key, it in np.load(path).items() if keeps_names or "names" not in key}
    np.savez(path, **arrays)
    assert_allclose(serve(path, *robot).frames(0)["dof_pos"][0], list(ANGLES.values()), atol=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(OWN).encode(),
        ("# From the robot's log\r\n" + "\r\n".join(OWN) + "\r\n\r\n").encode("utf-8-sig"),
        ", ".join(OWN).encode("utf-16"),
        f"Joint names: {OWN}\n".encode(),
        str(tuple(OWN)).encode(),
        str(np.array(OWN)).encode(),
        json.dumps({"joint_names": OWN}, indent=2).encode(),
        ("joint_names:\n" + "".join(f"  - {name}\n" for name in OWN)).encode(),
    ],
    ids=["lines", "windows", "commas", "list", "tuple", "numpy", "json", "yaml"],
)
def test_joint_names_give_the_order_of_joints_and_bodies(content, source, tmp_path):
    (tmp_path / "names").write_bytes(content)
    path = export_one(source, "beyondmimic", tmp_path, "--joint-names", tmp_path / "names")
    assert_in_order(path, OWN)


def test_joint_names_order_the_other_formats_too(source, tmp_path):
    (tmp_path / "names").write_text("\n".join(OWN))
    options, angles = ["--joint-names", tmp_path / "names"], [ANGLES[joint] for joint in OWN]
    rows = np.loadtxt(export_one(source, "csv", tmp_path, *options), delimiter=",")
    assert_allclose(rows[0, 7:], angles, atol=1e-6)
    amp = np.load(export_one(source, "amp", tmp_path, *options))
    assert amp["dof_names"].tolist() == OWN
    assert_allclose(amp["dof_positions"][0], angles, atol=1e-6)


@pytest.mark.parametrize(
    ("names", "why"),
    [
        (OWN[1:], "lacks `right_arm` of robot `torso`"),
        ([*OWN, "tail"], "`tail`, which is no joint"),
        ([*OWN, "head"], "`head` twice"),
        ([], "the file is empty"),
    ],
)
def test_joint_names_must_be_the_robots(names, why, source, tmp_path):
    (tmp_path / "names").write_text("\n".join(names))
    out = tmp_path / "out.npz"
    assert why in refusal(source, "beyondmimic", out, "--joint-names", tmp_path / "names")
    assert not out.exists()


def test_a_csv_with_siblings_in_the_models_order_is_told_to_name_its_columns(serve, tmp_path):
    rows, robot = np.loadtxt(DEMO_CLIPS / "wave.csv", delimiter=","), Robot(DEMO_ROBOT)
    model = robot.model
    depths = np.zeros(model.nbody, int)
    for body in range(2, model.nbody):
        depths[body] = depths[model.body_parentid[body]] + (model.body_jntnum[body] > 0)
    columns = 7 + np.argsort(depths[model.jnt_bodyid[1:]], kind="stable")
    path = write_csv(tmp_path / "clip.csv", rows[:, [*range(7), *columns]])
    arguments = [path, "--robot", DEMO_ROBOT, "--fps", 30]
    assert "sorted by name" in info(*arguments, "--source-joint-order", "isaac")[1]

    header = ["x", "y", "z", "qx", "qy", "qz", "qw", *np.array(robot.dof_names)[columns - 7]]
    path.write_text(",".join(header) + "\n" + path.read_text())
    server = serve(*arguments)
    assert_allclose(server.frames(0, count=len(rows))["dof_pos"], rows[:, 7:], atol=2e-4)
