"""`motiondeck check` on self-collision, against MuJoCo's contacts."""

import mujoco
import numpy as np
import pytest

from support import datasets
from support.faults import check, only

MODEL = """<mujoco><asset><mesh name="wedge" file="wedge.obj" scale="1 -1 2"/></asset>
  <worldbody><body name="torso"><freejoint/><geom type="box" size=".2 .15 .3"/>
    <body name="arm" pos="{start} .1 0"><joint name="reach" type="slide" axis="-1 0 0"/>
      <geom size=".08" pos="-.1 0 0"/>
      <body name="hand"><joint name="twist" axis="0 1 0"/>
        <geom pos=".02 0 .03" euler="20 30 10" {solid}/>
  </body></body></body></worldbody>{contact}</mujoco>"""
WEDGE = (
    "v .1 0 -.03\nv -.1 .1 -.03\nv -.1 -.1 -.03\nv 0 0 .06\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n"
)
BALL = 'size=".08"'
THROUGH = np.linspace(0, 1, 60)


def write(folder, solid=BALL, reach=THROUGH, start=0.5, contact=""):
    """A hand that goes through the torso. Gives the clip's rows and the arguments that read it."""
    (folder / "wedge.obj").write_text(WEDGE)
    (folder / "robot.xml").write_text(MODEL.format(solid=solid, start=start, contact=contact))
    root = np.tile([1, 2, 1, 0.1, 0.1, 0.7, 0.7], (len(reach), 1))
    rows = np.column_stack([root, reach, 2 * reach])
    clip = datasets.write_csv(folder / "clip.csv", rows)
    options = ["--robot", folder / "robot.xml", "--fps", 30, "--as-is", *only("self-collision")]
    return rows, [clip, *options]


@pytest.mark.parametrize(
    "solid",
    [
        BALL,
        'type="capsule" size=".05 .1"',
        'type="cylinder" size=".06 .1"',
        'type="box" size=".04 .06 .1"',
        'type="ellipsoid" size=".05 .08 .12"',
        'type="mesh" mesh="wedge"',
    ],
)
def test_the_depth_and_frames_are_mujocos(tmp_path, solid):
    rows, arguments = write(tmp_path, solid)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    data = mujoco.MjData(model)
    depths = []
    for row in rows:
        data.qpos = row[[0, 1, 2, 6, 3, 4, 5, 7, 8]]
        mujoco.mj_forward(model, data)
        depths.append(-data.contact.dist.min(initial=0))
    (flag,) = check(*arguments)["clip"]
    assert flag["subject"] == "torso and hand"
    assert flag["value"] == pytest.approx(max(depths), abs=0.002)
    assert flag["frames"] == np.flatnonzero(np.array(depths) > 0.05)[[0, -1]].tolist()


@pytest.mark.parametrize(
    "change",
    [
        {"contact": '<contact><exclude body1="hand" body2="torso"/></contact>'},
        {"solid": BALL + ' contype="0" conaffinity="0"'},
        {"start": 0.2},
        {"reach": np.array([0, 0, 0, 0.4, 0.4, 0, 0, 0])},
    ],
    ids=["excluded", "only for show", "overlapping at rest", "in passing"],
)
def test_an_overlap_that_the_model_allows_or_that_does_not_last_is_no_fault(tmp_path, change):
    assert check(*write(tmp_path, **change)[1]) == {}
