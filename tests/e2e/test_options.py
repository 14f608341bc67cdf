"""Each option of a sample, on both back ends and in each form of request."""

import numpy as np
import pytest
import safetensors.numpy

from support import reference
from support.accuracy import assert_identical, assert_matches
from support.process import arrays, succeeded
from support.reference import ALL_FIELDS, BODY_FIELDS, DOF_FIELDS

BATCH = 37


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def clips(demo, random):
    return random.integers(len(demo.names), size=BATCH)


@pytest.fixture
def times(random):
    return random.uniform(0, 2, BATCH)


@pytest.fixture
def check(demo_server, demo, clips):
    def check(times=None, **options):
        got = demo_server.sample(clips, times, fields=ALL_FIELDS, **options)
        assert_matches(got, reference.sample(demo.motions, clips, times, **options), ALL_FIELDS)

    return check


def select(state, robot, bodies, dofs):
    """The named bodies and dofs of a reference state whose rows are [B] or [B,K]."""
    bodies = [robot.body_names.index(name) for name in bodies]
    dofs = [robot.dof_names.index(name) for name in dofs]
    by_body = {name: state[name][..., bodies, :] for name in (*BODY_FIELDS, "local_rot")}
    return state | by_body | {name: state[name][..., dofs] for name in DOF_FIELDS}


def test_the_default_fields_are_the_ten(demo_server, demo, clips, times):
    assert_matches(demo_server.sample(clips, times), reference.sample(demo.motions, clips, times))


@pytest.mark.parametrize("field", ALL_FIELDS)
def test_one_field_alone(demo_server, demo, clips, times, field):
    options = {"yaw": times, "vel_at": "com"}
    got = demo_server.sample(clips, times, fields=[field], **options)
    assert_matches(got, reference.sample(demo.motions, clips, times, **options), [field])


@pytest.mark.parametrize("window", [1, 5])
def test_windows_put_k_after_b(check, random, window):
    check(random.uniform(-0.5, 4, (BATCH, window)))


@pytest.mark.parametrize("shape", [(BATCH,), (BATCH, 3)])
@pytest.mark.parametrize("loop", [False, True])
def test_frames_stand_in_for_times(check, random, shape, loop):
    check(frames=random.integers(-100, 300, shape), loop=loop)


def test_yaw_turns_about_the_worlds_z(check, random, times):
    check(times, yaw=random.uniform(-20, 20, BATCH))


def test_offset_moves_positions_alone(check, random, times):
    check(times, offset=random.uniform(-50, 50, (BATCH, 3)))


def test_yaw_comes_before_offset_and_both_follow_b_in_a_window(check, random):
    yaw, offset = random.uniform(-3, 3, BATCH), random.uniform(-5, 5, (BATCH, 3))
    check(random.uniform(0, 2, (BATCH, 4)), yaw=yaw, offset=offset)


def test_loop_wraps_time_forwards_and_backwards(check, random):
    check(random.uniform(-20, 20, (BATCH, 8)), loop=True)


def test_each_lap_adds_the_horizontal_travel(serve, backend, tmp_path, demo):
    ramp = np.zeros((31, 7 + len(demo.robot.dof_names)))
    ramp[:, :3], ramp[:, 6] = np.linspace([1, 0, 1], [3, -1, 2], 31), 1
    np.savetxt(tmp_path / "ramp.csv", ramp, delimiter=",")
    server = serve(tmp_path, *demo.options, backend=backend)
    got = server.sample([0, 0, 0], [0.5, 3.5, -0.5], loop=True)["root_pos"]
    np.testing.assert_allclose(got, [[2, -0.5, 1.5], [8, -3.5, 1.5], [0, 0.5, 1.5]], atol=1e-5)


def test_loop_by_clip_clamps_a_clip_with_no_flag(demo_server, demo, clips, times):
    got = demo_server.sample(clips, times + 30, loop="clip")
    assert_matches(got, reference.sample(demo.motions, clips, times + 30))


def test_vel_at_com_changes_linear_velocities_alone(demo_server, check, clips, times):
    check(times, vel_at="com")
    link, com = (demo_server.sample(clips, times, vel_at=point) for point in ("link", "com"))
    assert np.abs(link["body_vel"] - com["body_vel"]).max() > 0.05
    for state in (link, com):
        del state["body_vel"], state["root_vel"]
    assert_identical(com, link)


def test_wxyz_moves_w_to_the_front_of_every_rotation(demo_server, clips, times):
    xyzw, wxyz = (
        demo_server.sample(clips, times, fields=ALL_FIELDS, quat=order)
        for order in ("xyzw", "wxyz")
    )
    assert_identical(xyzw, demo_server.sample(clips, times, fields=ALL_FIELDS))
    rolled = {name: np.roll(xyzw[name], 1, axis=-1) for name in xyzw if name.endswith("_rot")}
    assert_identical(wxyz, xyzw | rolled)


@pytest.mark.parametrize(
    "pick", [slice(None, None, -1), slice(-1, None), slice(0, 1), slice(None, 1, -5)], ids=str
)
def test_bodies_and_dofs_select_and_reorder(demo_server, demo, clips, times, pick):
    names = {"bodies": demo.robot.body_names[pick], "dofs": demo.robot.dof_names[pick]}
    got = demo_server.sample(clips, times, fields=ALL_FIELDS, **names)
    expected = select(reference.sample(demo.motions, clips, times), demo.robot, **names)
    assert_matches(got, expected, ALL_FIELDS)


@pytest.mark.parametrize("id_type", [np.int32, np.int64])
@pytest.mark.parametrize("time_type", [np.float32, np.float64, np.int32, np.int64])
def test_a_safetensors_request_with_every_option(
    demo_server, demo, clips, random, id_type, time_type
):
    key = "times" if np.issubdtype(time_type, np.floating) else "frames"
    tensors = {
        key: random.uniform(-20, 20, (BATCH, 3)).astype(time_type),
        "yaw": random.uniform(-3, 3, BATCH).astype(np.float32),
        "offset": random.uniform(-5, 5, (BATCH, 3)).astype(np.float32),
    }
    lists = {
        "fields": ALL_FIELDS,
        "bodies": demo.robot.body_names[::-3],
        "dofs": demo.robot.dof_names[::-2],
    }
    options = {"quat": "wxyz", "loop": True, "vel_at": "com"}
    response = demo_server.http.post(
        "/v1/sample",
        content=safetensors.numpy.save(tensors | {"clips": clips.astype(id_type)}),
        headers={"Content-Type": "application/octet-stream"},
        params=options | {name: ",".join(names) for name, names in lists.items()},
    )
    got = arrays(response)

    state = reference.sample(demo.motions, clips, **tensors, loop=True, vel_at="com")
    state |= {name: np.roll(state[name], 1, axis=-1) for name in state if name.endswith("_rot")}
    assert_matches(got, select(state, demo.robot, lists["bodies"], lists["dofs"]), ALL_FIELDS)
    assert_identical(got, demo_server.sample(clips, **tensors, **lists, **options))


def test_json_answers_hold_the_same_numbers(demo_server, clips, random):
    body = {"clips": clips.tolist(), "times": random.uniform(0, 2, (BATCH, 2)).tolist()}
    accept = {"Accept": "application/json"}
    for response, expected in [
        (
            demo_server.http.post("/v1/sample", json=body, headers=accept),
            demo_server.sample(**body),
        ),
        (demo_server.http.get("/v1/clips/1/frames", headers=accept), demo_server.frames(1)),
    ]:
        assert succeeded(response).headers["Content-Type"] == "application/json"
        lists = response.json()
        assert_identical({name: np.array(lists[name], np.float32) for name in lists}, expected)


def test_frames_of_a_clip_take_the_options_too(demo_server, demo):
    names = {"bodies": demo.robot.body_names[:0:-4], "dofs": demo.robot.dof_names[3:0:-1]}
    params = {key: ",".join(value) for key, value in names.items()}
    got = demo_server.frames(2, start=4, count=9, vel_at="com", **params)
    expected = demo.motions[2].sample(frames=np.arange(4, 13), vel_at="com")
    assert_matches(got, select(expected, demo.robot, **names))
