"""`extra_bodies`: bodies fixed to the robot's, which its model lacks."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import motiondeck
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import distance, random_motions

MOTION = random_motions({"walk": 20})["walk"]
TILT = Rotation.from_rotvec([0.3, 0, 0.4])
PACK = {"name": "pack", "parent": "left_shin", "pos": [0.1, 0, 0.2], "rot": TILT.as_quat()}
STRAP = {"name": "strap", "parent": "pack", "pos": [0, 0.5, 0]}


@pytest.fixture
def read(tmp_path):
    file = write_phc(tmp_path / "walk.pkl", {"walk": MOTION})

    def read(extra_bodies, **options):
        options |= {"robot": DEMO_ROBOT, "device": "cpu", "extra_bodies": extra_bodies}
        with motiondeck.open(file, **options) as deck:
            return deck.body_names, deck.read("walk")

    return read


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_they_follow_their_parents_and_move_no_other_body(read, layout):
    names, state = read([PACK, STRAP], layout=layout)
    assert names[8:12] == ["left_toe", "pack", "strap", "right_hip_yaw_link"]
    expected, shin = MOTION.at_frames, MOTION.robot.body_names.index("left_shin")
    others = np.delete(state["body_pos"], [9, 10], axis=1)
    assert distance("pos", others, expected["body_pos"]) < 1e-4
    frame = Rotation.from_quat(expected["body_rot"][:, shin])
    strap = expected["body_pos"][:, shin] + frame.apply(PACK["pos"] + TILT.apply(STRAP["pos"]))
    assert distance("pos", state["body_pos"][:, 10], strap) < 1e-4
    assert distance("rot", state["body_rot"][:, 10], (frame * TILT).as_quat()) < 1e-4


def test_the_store_knows_which_bodies_it_was_made_with(read):
    assert "pack" not in read([])[0]
    near, far = (read([PACK | {"pos": [0, 0, z]}])[1]["body_pos"][:, 9] for z in (0, 1))
    assert np.linalg.norm(far - near, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parent": "tail"}, "`tail`, which the robot lacks"),
        ({"name": "head"}, "two bodies are named `head`"),
        ({"rot": [0, 0, 0, 0]}, "unit quaternion"),
    ],
)
def test_a_bad_one_is_refused(read, change, message):
    with pytest.raises(motiondeck.FormatError, match=message):
        read([PACK | change])
