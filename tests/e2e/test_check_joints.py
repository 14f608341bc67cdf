"""`motiondeck check` on jitter, held limits, speed limits, and fingers and toes."""

import numpy as np
import pytest

from support import datasets, faults
from support.faults import FIRST_DOF, check, only
from support.process import run
from support.settings import real_data

ARM = """<robot name="arm"><link name="base"/><link name="upper"/><link name="lower"/>
  <joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/>
    <limit lower="-3" upper="3" velocity="4"/></joint>
  <joint name="elbow" type="revolute"><parent link="upper"/><child link="lower"/>
    <limit lower="0" upper="3" velocity="0"/></joint></robot>"""


@pytest.fixture
def arm(tmp_path):
    """Writes clips of a two-joint arm from their dofs, and gives the arguments that read them."""

    def arm(fps=30, **clips):
        for name, dofs in clips.items():
            root = np.tile([0, 0, 0.05, 0, 0, 0, 1], (len(dofs[0]), 1))
            datasets.write_csv(tmp_path / f"clips/{name}.csv", np.column_stack([root, *dofs]))
        (tmp_path / "arm.urdf").write_text(ARM)
        return [tmp_path / "clips", "--robot", tmp_path / "arm.urdf", "--fps", fps, "--as-is"]

    return arm


def ramp(frames, values, length=150):
    return np.interp(np.arange(length), frames, values)


def summary(flags):
    return [(flag["fault"], flag["subject"], flag["frames"]) for flag in flags]


def test_a_joint_is_held_to_its_urdf_speed_limit_even_in_an_exported_deck(arm, tmp_path):
    arguments = arm(
        fast=[ramp([30, 45], [-1.5, 1.5]), ramp([0], [1])],
        within=[ramp([30, 54], [-1.5, 1.5]), ramp([0], [1])],
        unlimited=[ramp([0], [0]), ramp([30, 45], [0, 2.9])],
        wild=[ramp([0], [0]), ramp([30, 32], [0, 2.9])],
    )
    flagged = check(*arguments, *only("joint-speed"))
    assert {name: summary(flags) for name, flags in flagged.items()} == {
        "fast": [("joint_speed", "shoulder", [31, 45])],
        "wild": [("joint_speed", "elbow", [31, 32])],
    }
    assert flagged["fast"][0]["value"] == pytest.approx(6 / 4, abs=0.01)
    assert flagged["wild"][0]["value"] == pytest.approx(43.5 / 40, abs=0.01)
    assert (
        run("export", *arguments, "--format", "deck", "--out", tmp_path / "a.deck").returncode == 0
    )
    assert check(tmp_path / "a.deck", *only("joint-speed")) == flagged


def test_a_limit_is_held_only_if_the_joint_stays_there_and_does_not_rest_there(arm):
    straight = ramp([0], [0])
    flagged = check(
        *arm(
            held=[ramp([0, 40, 100, 140], [0, -3, -3, 0]), straight],
            touched=[ramp([0, 40, 60, 100], [0, 3, 3, 0]), straight],
            near=[ramp([0], [2.9]), straight],
        )
    )
    assert list(flagged) == ["held"]
    assert summary(flagged["held"]) == [("held_limit", "shoulder", [40, 100])]
    assert flagged["held"][0]["value"] == pytest.approx(2)


@pytest.mark.parametrize(("fps", "options"), [(30, []), (120, []), (30, ["--resample", 120])])
def test_jitter_is_found_at_its_frames_and_brisk_motion_is_not(arm, fps, options):
    time = np.arange(8 * fps) / fps
    noise = np.random.default_rng(0).normal(size=len(time)) * ((time >= 3) & (time < 6))
    swing = 1.5 + 0.5 * np.sin(2 * np.pi * 0.5 * time)
    brisk = np.sin(2 * np.pi * 3 * time)
    arguments = arm(fps, noisy=[brisk, swing + 0.05 * noise], faint=[brisk, swing + 0.005 * noise])
    flagged = check(*arguments, *options, *only("jitter"))
    assert list(flagged) == ["noisy"]
    (flag,) = flagged["noisy"]
    assert flag["subject"] == "elbow"
    assert np.divide(flag["frames"], 120 if options else fps) == pytest.approx([3, 6], abs=0.35)
    assert 0.04 < flag["value"] < 0.1


def test_a_shaking_root_is_jitter_and_noise_in_every_joint_is_one_flag(tmp_path):
    demo = datasets.demo()
    rows = faults.rows_of(demo, "wave")
    noise = np.random.default_rng(0).normal(size=rows.shape)
    columns = np.arange(rows.shape[1])
    datasets.write_csv(tmp_path / "root.csv", rows + 0.01 * noise * (columns < 2))
    datasets.write_csv(tmp_path / "all.csv", rows + 0.05 * noise * (columns >= FIRST_DOF))
    flagged = check(tmp_path, *demo.options, *only("jitter"))
    assert summary(flagged["root"]) == [("jitter", "pelvis", [0, len(rows) - 1])]
    assert [flag["frames"] for flag in flagged["all"]] == [[0, len(rows) - 1]]


def test_a_flicker_of_a_finger_or_toe_is_no_fault_and_one_of_a_hand_or_foot_is(tmp_path):
    limbs = [["LeftLeg", "LeftFoot", "LeftToeBase"], ["LeftArm", "LeftHand", "LeftHandIndex1"]]
    rotations = "Zrotation Xrotation Yrotation"
    lines = ["HIERARCHY", "ROOT Hips", "{", "OFFSET 0 0 0"]
    lines += [f"CHANNELS 6 Xposition Yposition Zposition {rotations}"]
    for limb in limbs:
        for name in limb:
            lines += [f"JOINT {name}", "{", "OFFSET 0 -30 0", f"CHANNELS 3 {rotations}"]
        lines += ["End Site", "{", "OFFSET 0 0 5", *"}}}}"]
    lines += ["}", "MOTION", "Frames: 60", "Frame Time: 0.0333333"]
    for index, name in enumerate(limbs[0] + limbs[1]):
        rows = np.zeros((60, 24))
        rows[:, 1] = 90
        rows[30, 6 + 3 * index] = 60
        frames = [" ".join(map(str, row)) for row in rows]
        (tmp_path / f"{name}.bvh").write_text("\n".join(lines + frames) + "\n")
    flagged = check(tmp_path, *only("joint-jump"))
    assert set(flagged) == {"LeftLeg", "LeftFoot", "LeftArm", "LeftHand"}


def test_a_real_walk_whose_toes_flick_is_clean():
    assert check(real_data("bvh/mixamo_Walk-In-Circle.bvh")) == {}


def test_the_faults_that_were_planted_in_a_real_walk_are_found_at_their_frames():
    flagged = check(real_data("../cases/check-misses"), *datasets.g1_csv().options)
    assert "clean" not in flagged
    assert summary(flagged["jitter"]) == [("jitter", "left_shoulder_pitch_joint", [0, 149])]
    held = [flag for flag in flagged["pinned_at_limits"] if flag["fault"] == "held_limit"]
    assert [flag["frames"] for flag in held] == [[0, 149]] * 17
    # By MuJoCo, the arm is over 0.05 m deep in frames 56 to 85, and 0.111 m at the most.
    (flag,) = flagged["arm_in_torso"]
    assert (flag["fault"], flag["frames"]) == ("self_collision", [56, 85])
    assert flag["subject"] == "torso_link and left_shoulder_yaw_link"
    assert flag["value"] == pytest.approx(0.111, abs=0.003)
