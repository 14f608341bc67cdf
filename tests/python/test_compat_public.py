"""The public names that the drop-in classes are built from, and that they use no others."""

import ast
import re

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck import FormatError, Profile, QueryError, Skeleton
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.reference import Robot
from support.settings import REPO

# The libraries' own members keep the originals' names, and `character` is MimicKit's object.
OWNERS = {"self", "super()", "library", "character"}
BUILT_ON_TOP = ["compat", "mjlab"]
FILE_WRITERS = {"json", "tempfile", "xml", "yaml"}


def is_private(name):
    return bool(name) and name.startswith("_") and not name.endswith("__")


def breaks_the_rule(node):
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
        return any(
            it.startswith("motiondeck.") or it.split(".")[0] in FILE_WRITERS for it in modules
        )
    if isinstance(node, ast.ImportFrom):
        if node.module == "motiondeck":
            return any(alias.name not in motiondeck.__all__ for alias in node.names)
        top, *rest = (node.module or "").split(".")
        return (
            node.level > 0
            or top in FILE_WRITERS
            or (top == "motiondeck" and rest[0] not in BUILT_ON_TOP)
        )
    if isinstance(node, ast.Attribute):
        return is_private(node.attr) and ast.unparse(node.value) not in OWNERS
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
        return is_private(getattr(node.args[1], "value", None))
    return isinstance(node, ast.keyword) and is_private(node.arg)


def test_the_drop_in_classes_use_public_names_alone():
    files = [it for top in BUILT_ON_TOP for it in (REPO / "python/motiondeck" / top).rglob("*.py")]
    found = [
        f"{file.name}:{node.lineno}: {ast.unparse(node)}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if breaks_the_rule(node)
    ]
    assert files and not found


def test_the_class_in_the_manual():
    section = (REPO / "docs/trainers.md").read_text().split("## Write your own class")[1]
    example = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], example)
    library = example["library"]
    for clip, found in zip(library.clips, example["state"]["root_pos"], strict=True):
        rows = np.loadtxt(DEMO_CLIPS / f"{library.deck.names[clip]}.csv", delimiter=",")
        np.testing.assert_allclose(found, rows[15, :3], atol=1e-5)


def test_a_skeleton_has_the_models_rest_pose_and_axes(deck):
    model = Robot(DEMO_ROBOT).model
    skeleton = deck.skeleton()
    np.testing.assert_allclose(skeleton.body_pos[1:], model.body_pos[2:], atol=1e-6)
    np.testing.assert_allclose(np.roll(skeleton.body_rot[1:], 1, 1), model.body_quat[2:], atol=1e-6)
    np.testing.assert_allclose(skeleton.dof_axes, model.jnt_axis[1:], atol=1e-6)


def arm(**changes):
    arrays = {
        "body_names": ["base", "upper", "lower", "hand"],
        "parents": torch.tensor([-1, 0, 1, 2]),
        "body_pos": [[0, 0, 0], [0, 0, 0.2], [0.3, 0, 0], [0.25, 0, 0]],
        "body_rot": [[0, 0, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 1]],
        "joints": [None, "ball", [0, 2, 0], None],
        "joint_names": ["", "shoulder", "elbow", ""],
    }
    return Skeleton.from_arrays(**arrays | changes)


def test_a_skeleton_from_arrays_is_a_robot(tmp_path):
    swing = [0.1, -0.2, 0.3]
    np.savetxt(tmp_path / "wave.csv", [[0, 0, 1, 0, 0, 0, 1, *swing, 0.5]] * 2, delimiter=",")
    options = {"fps": 30, "source_quat": "xyzw", "source_joint_order": "mjcf", "as_is": True}
    with motiondeck.open(tmp_path / "wave.csv", robot=arm(), device="cpu", **options) as deck:
        assert deck.dof_names == ["shoulder_x", "shoulder_y", "shoulder_z", "elbow"]
        hand = deck.read(0)["body_pos"][0, 3]
    upper = Rotation.from_euler("z", np.pi / 2) * Rotation.from_rotvec(swing)
    lower = upper * Rotation.from_euler("y", 0.5)
    expected = upper.apply([0.3, 0, 0]) + lower.apply([0.25, 0, 0]) + [0, 0, 1.2]
    np.testing.assert_allclose(hand, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parents": [-1, 0, 0, 1]}, "`hand` is not in depth-first order"),
        ({"body_pos": np.zeros((3, 3))}, r"(?s)`body_pos`.*\[4, 3\]"),
        ({"body_rot": np.zeros((4, 4))}, "unit quaternion"),
        ({"joints": [None, "ball"]}, "each of 4 bodies"),
        ({"joints": [None, "ball", "hinge", None]}, "axis of elbow"),
        ({"joints": ["ball"] * 4}, "free root"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(QueryError, match=message):
        arm(**changes)


@pytest.mark.parametrize(
    "profile", ["sonic-50", Profile("phc"), Profile("sonic"), Profile("mimickit", grounded=True)]
)
def test_a_bad_profile_is_refused(deck, profile):
    with pytest.raises(QueryError, match="profile"):
        deck.variant(profile=profile)


def test_read_manifest_gives_files_as_written(tmp_path):
    path = tmp_path / "list.yaml"
    path.write_text("motions:\n- {file: b/absent.pkl, weight: 2}\n- {file: a.pkl}\n")
    listed = [{"file": "b/absent.pkl", "weight": 2}, {"file": "a.pkl", "weight": 1}]
    assert motiondeck.read_manifest(path) == listed
    path.write_text("clips: []")
    for bad in (path, tmp_path / "absent.yaml"):
        with pytest.raises(FormatError, match=bad.name):
            motiondeck.read_manifest(bad)
