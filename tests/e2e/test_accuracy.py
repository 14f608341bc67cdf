"""Samples against MuJoCo in float64, on both back ends."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support import datasets, reference
from support.accuracy import assert_matches
from support.datasets import JOINTED_ROBOT, ODD_ROBOT
from support.reference import ALL_FIELDS


def awkward_times(motion, random, count=200):
    """Between frames, on them, a hair to either side of them, and outside the clip."""
    end = motion.duration
    on_frames = random.integers(motion.frames, size=8) / motion.fps
    outside = [-1e30, -1, -1e-9, end + 1e-9, end + 0.5 / motion.fps, end + 1, 1e30]
    between = random.uniform(0, end, count)
    return np.hstack([between, 0, end, on_frames, on_frames - 1e-9, on_frames + 1e-9, outside])


def check_dataset(server, dataset, label, every_frame=True):
    assert [clip["name"] for clip in server.clips()] == dataset.names
    random = np.random.default_rng(0)
    for clip, (name, motion) in enumerate(zip(dataset.names, dataset.motions, strict=True)):
        terms = {"fields": ALL_FIELDS, "fps": motion.fps, "label": label, "where": name}
        if every_frame:
            got = server.frames(clip, fields=",".join(ALL_FIELDS))
            assert_matches(got, motion.at_frames, **terms)
        times = awkward_times(motion, random)
        for vel_at in ("link", "com"):
            got = server.sample([clip] * len(times), times, fields=ALL_FIELDS, vel_at=vel_at)
            assert_matches(got, motion.sample(times, vel_at=vel_at), **terms)


@pytest.mark.parametrize("load", [datasets.g1_csv, datasets.g1_asap])
def test_every_real_clip(serve, backend, load):
    dataset = load()
    server = serve(*dataset.arguments, backend=backend)
    check_dataset(server, dataset, f"{load.__name__} {backend.device}")


def test_every_demo_clip(demo_server, backend, demo):
    assert len(demo.names) >= 12
    check_dataset(demo_server, demo, f"demo {backend.device}")


def test_joint_offsets_oblique_axes_stacked_hinges_and_fixed_bodies(serve, backend, tmp_path):
    dataset = datasets.generated(tmp_path, [90, 400], ODD_ROBOT)
    server = serve(*dataset.arguments, backend=backend)
    check_dataset(server, dataset, f"odd robot {backend.device}")


def test_balls_and_slides(serve, backend, tmp_path):
    dataset = datasets.generated(tmp_path, [1, 2, 90, 400], JOINTED_ROBOT)
    server = serve(*dataset.arguments, backend=backend)
    skeleton = server.get("/v1/skeletons/0")
    assert skeleton["dof_names"] == dataset.robot.dof_names
    assert skeleton["dof_kinds"][:5] == ["ball"] * 3 + ["slide", "hinge"]
    check_dataset(server, dataset, f"balls and slides {backend.device}")


@pytest.mark.parametrize("layout", ["joints", "bodies"])
def test_a_ball_spins_on_through_half_turns(serve, backend, tmp_path, layout):
    rows = datasets.wander(200, len(reference.Robot(JOINTED_ROBOT).dof_names), seed=3)
    # Six turns, so the stored vector flips six times.
    rows[:, 7:10] = np.outer(np.arange(200) * 0.19, [0.6, 0, 0.8])
    datasets.write_csv(tmp_path / "spin.csv", rows)
    dataset = datasets.csv_folder(tmp_path, JOINTED_ROBOT)
    server = serve(*dataset.arguments, "--layout", layout, backend=backend)
    times = np.linspace(0, 6.6, 500)
    got = server.sample([0] * 500, times)
    expected = Rotation.from_rotvec(np.outer(times * 30 * 0.19, [0.6, 0, 0.8]))
    assert (Rotation.from_rotvec(got["dof_pos"][:, :3]) * expected.inv()).magnitude().max() < 2e-4
    assert np.linalg.norm(got["dof_pos"][:, :3], axis=1).max() < np.pi + 1e-5
    assert np.abs(got["dof_vel"][:, :3] - np.multiply([0.6, 0, 0.8], 30 * 0.19)).max() < 1e-2


@pytest.mark.parametrize("robot", [ODD_ROBOT, JOINTED_ROBOT], ids=["hinges", "balls"])
def test_the_bodies_layout_blends_each_body_directly(serve, backend, tmp_path, robot):
    dataset = datasets.generated(tmp_path, [1, 2, 90, 400], robot)
    server = serve(*dataset.arguments, "--layout", "bodies", backend=backend)
    assert server.get("/v1/dataset")["layout"] == "bodies"
    random = np.random.default_rng(4)
    for clip, motion in enumerate(dataset.motions):
        times = awkward_times(motion, random)
        laps = random.uniform(-3, 3, 100) * motion.duration
        moved = {"yaw": random.uniform(-4, 4, 100), "offset": random.normal(size=(100, 3))}
        for when, options in [(times, {}), (laps, moved | {"loop": True})]:
            got = server.sample([clip] * len(when), when, fields=ALL_FIELDS, **options)
            expected = motion.sample_tables(when, **options)
            assert_matches(got, expected, ALL_FIELDS, label=f"bodies layout {backend.device}")


def test_clips_of_every_length_around_a_page(serve, backend, tmp_path):
    dataset = datasets.generated(tmp_path, [1, 2, 3, *range(40, 72)])
    check_dataset(serve(*dataset.arguments, backend=backend), dataset, f"short {backend.device}")


def test_a_one_frame_clip_stands_still_even_when_looped(serve, backend, tmp_path):
    dataset = datasets.generated(tmp_path, [1])
    server = serve(*dataset.arguments, backend=backend)
    assert server.clip(0)["duration"] == 0
    got = server.sample([0, 0, 0], [-2, 0, 7.3], loop=True)
    assert_matches(got, dataset.motions[0].sample(frames=[0, 0, 0]))
    assert not any(values.any() for name, values in got.items() if name.endswith("_vel"))


def test_a_two_hour_clip_is_as_exact_at_its_end(serve, backend, tmp_path):
    # Here a float32 frame position is only good to 1/64 of a frame.
    dataset = datasets.generated(tmp_path, [216_000], ODD_ROBOT)
    server = serve(*dataset.arguments, backend=backend)
    check_dataset(server, dataset, f"long {backend.device}", every_frame=False)


@pytest.mark.parametrize("fps", [10, 29.97, 120])
def test_other_frame_rates(serve, backend, tmp_path, fps):
    dataset = datasets.generated(tmp_path, [300], fps=fps)
    server = serve(*dataset.arguments, backend=backend)
    assert server.clip(0)["fps"] == fps
    check_dataset(server, dataset, label=None)


def test_large_root_turns_between_frames_take_the_short_way(serve, backend, tmp_path, demo):
    random = np.random.default_rng(1)
    turns = [Rotation.identity()]
    while len(turns) < 200:
        turn = Rotation.from_quat(random.normal(size=4))
        # Which way is shorter is undefined at exactly half a turn.
        if all((turn * earlier.inv()).magnitude() < np.radians(178) for earlier in turns[-2:]):
            turns.append(turn)
    rows = datasets.wander(len(turns), len(demo.robot.dof_names), seed=1)
    rows[:, 3:7] = Rotation.concatenate(turns).as_quat() * random.choice([-1, 1], (len(turns), 1))
    datasets.write_csv(tmp_path / "tumble.csv", rows)
    dataset = datasets.csv_folder(tmp_path)
    check_dataset(serve(*dataset.arguments, backend=backend), dataset, f"tumble {backend.device}")


def test_a_pose_that_never_changes(serve, backend, tmp_path, demo):
    rows = datasets.wander(1, len(demo.robot.dof_names), seed=2).repeat(20, axis=0)
    datasets.write_csv(tmp_path / "statue.csv", rows)
    dataset = datasets.csv_folder(tmp_path)
    check_dataset(serve(*dataset.arguments, backend=backend), dataset, label=None)


@pytest.mark.parametrize("batch", [0, 1, 3, 15, 16, 17, 129, 4099])
def test_batches_of_mixed_clips_at_sizes_that_leave_a_remainder(demo_server, demo, batch):
    random = np.random.default_rng(batch)
    clips, times = random.integers(len(demo.names), size=batch), random.uniform(0, 3, batch)
    got = demo_server.sample(clips, times)
    if batch == 0:
        assert got["body_rot"].shape == (0, len(demo.robot.body_names), 4)
    else:
        assert_matches(got, reference.sample(demo.motions, clips, times))


def test_reading_through_from_the_store_gives_what_the_cache_gives(tight, large):
    random = np.random.default_rng(3)
    clips, times = random.integers(40, 48, size=300), random.uniform(-1, 60, (300, 2))
    options = {"yaw": random.uniform(-3, 3, 300), "loop": True, "vel_at": "com"}
    cached = tight.sample(clips, times, fields=ALL_FIELDS, **options)
    assert all(clip["resident"] for clip in tight.clips()[40:])

    tight.trim()
    tight.lease_the_whole_budget()
    through = tight.sample(clips, times, fields=ALL_FIELDS, **options)
    assert not any(clip["resident"] for clip in tight.clips()[40:])
    assert_matches(through, reference.sample(large.motions, clips, times, **options), ALL_FIELDS)
    for name in ALL_FIELDS:
        np.testing.assert_allclose(through[name], cached[name], rtol=1e-5, atol=2e-5, err_msg=name)
