"""`--resample`: another frame rate, the same movement and duration."""

import numpy as np
import pytest

from support import datasets
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT, JOINTED_ROBOT
from support.process import info, run
from support.retime import resampled


def report(*arguments):
    return info(*arguments)[0]


@pytest.mark.parametrize(("source_fps", "fps"), [(30, 50), (100, 30), (29.97, 30)])
def test_frame_k_is_the_source_at_k_over_fps(serve, tmp_path, source_fps, fps):
    dataset = datasets.generated(tmp_path, [1, 2, 36, 102], fps=source_fps)
    server = serve(*dataset.arguments, "--resample", fps)
    for clip, source in zip(server.clips(), dataset.motions, strict=True):
        assert (clip["fps"], clip["frames"]) == (fps, round(source.duration * fps) + 1)
        assert abs(clip["duration"] - source.duration) <= 0.5 / fps
        assert_matches(server.frames(clip["id"]), resampled(source, fps).at_frames, fps=fps)


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_balls_go_by_slerp_and_slides_in_a_line(serve, tmp_path, layout):
    # So few frames a second that slerp and a straight line are far apart.
    dataset = datasets.generated(tmp_path, [12], JOINTED_ROBOT, fps=2)
    expected = resampled(dataset.motions[0], 9)
    got = serve(*dataset.arguments, "--resample", 9, "--layout", layout).frames(0)
    times = np.arange(expected.frames) / 9
    state = expected.at_frames if layout == "joints" else expected.sample_tables(times)
    assert_matches(got, state, balls=True)


def test_a_clip_already_at_the_rate_is_untouched(demo):
    assert report(*demo.arguments, "--resample", 30) == report(*demo.arguments)


def test_each_rate_has_its_own_store(demo, tmp_path):
    for fps in (50, 60, 50):
        clips = report(*demo.arguments, "--resample", fps, "--store", tmp_path)["clips"]
        assert {clip["fps"] for clip in clips} == {fps}


def test_a_runaway_size_is_refused(tmp_path):
    dataset = datasets.generated(tmp_path, [2000], fps=1)
    done = run("info", *dataset.arguments, "--resample", 100_000)
    assert done.returncode == 2
    assert "--resample" in done.stderr


@pytest.mark.parametrize(
    "option", ["--resample=0", "--resample=nan", "--resample=1e9", "--scale=0", "--up=w"]
)
def test_a_value_that_means_nothing_is_refused(demo, option):
    done = run("info", demo.files[0], "--robot", DEMO_ROBOT, "--fps", 30, option)
    assert done.returncode == 2
    assert option.split("=")[0] in done.stderr


def test_velocities_are_the_files_or_made_anew(serve, tmp_path, demo):
    motion = demo.motions[0]
    state = motion.sample_tables(np.arange(motion.frames) / motion.fps)
    np.savez(
        tmp_path / "take.npz",
        fps=[motion.fps],
        joint_pos=state["dof_pos"],
        joint_vel=state["dof_vel"] + 1,
        body_pos_w=state["body_pos"],
        body_quat_w=np.roll(state["body_rot"], 1, axis=-1),
        body_lin_vel_w=state["body_vel"],
        body_ang_vel_w=state["body_ang_vel"],
    )
    arguments = [tmp_path, "--robot", DEMO_ROBOT, "--layout", "bodies", "--resample", 60]
    kept = serve(*arguments).frames(0)["dof_vel"]
    np.testing.assert_allclose(kept[::2], state["dof_vel"] + 1, atol=1e-5)
    made = serve(*arguments, "--velocities", "central").frames(0)["dof_vel"]
    np.testing.assert_allclose(made, resampled(motion, 60).at_frames["dof_vel"], atol=1e-4)

    in_vain = run("info", tmp_path, "--robot", DEMO_ROBOT, "--velocities", "file")
    assert "--layout bodies" in in_vain.stderr
