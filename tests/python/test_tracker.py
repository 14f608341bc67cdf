"""The tracker against float64 formulas, with its arrays on the host and on the stand-in's GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from motiondeck import QueryError, ReleasedError
from support.tracking import ROBOT, Step, assert_close

ENVS, ANCHOR, FUTURE = 19, 3, [0.0, 0.11, 1.0, 60.0]


@pytest.fixture
def deck(side, open_deck, demo):
    return open_deck(demo, device=side.device)


@pytest.fixture(scope="module")
def step(demo):
    return Step(demo, ENVS)


@pytest.fixture
def sampler(deck, step):
    with deck.sampler(ENVS) as sampler:
        sampler.reset(clips=step.clips)
        yield sampler


def targets(side, tracker, step, **options):
    return side.get(tracker.targets(*map(side.put, (step.times, *step.pose)), **options))


@pytest.mark.parametrize("heading", ["yaw", "twist"])
def test_targets_and_errors_follow_their_formulas(side, deck, demo, heading):
    origins = np.random.default_rng(1).uniform(-5, 5, (ENVS, 3))
    options = {"future": FUTURE, "heading": heading}
    step = Step(demo, ENVS, anchor=ANCHOR, origins=origins, **options)
    with deck.pin() as pin:
        tracker = pin.tracker(deck.body_names[ANCHOR], origins=side.put(origins), **options)
        assert_close(targets(side, tracker, step, clips=side.put(step.clips)), step.targets)
        assert_close(side.get(tracker.errors(**side.put_all(step.robot))), step.errors)


def test_names_select_and_order_bodies_and_dofs(side, deck, demo, sampler):
    step, bodies, dofs = Step(demo, ENVS, anchor=ANCHOR), [7, ANCHOR, 0], [5, 1]
    rows = list(reversed(range(len(deck.body_names))))
    tracker = sampler.tracker(
        deck.body_names[ANCHOR],
        bodies=[deck.body_names[it] for it in bodies],
        robot_bodies=[deck.body_names[it] for it in rows],
        dofs=[deck.dof_names[it] for it in dofs],
        quat="wxyz",
    )
    robot = {name: it[:, rows if it.ndim == 3 else dofs] for name, it in step.robot.items()}
    robot["body_rot"] = np.roll(robot["body_rot"], 1, -1)
    robot = side.put_all(robot)
    found = side.get(tracker.targets(side.put(step.times), robot["body_pos"], robot["body_rot"]))
    expected = {name: it[:, bodies] if it.ndim == 3 else it for name, it in step.targets.items()}
    expected |= {name: step.targets[name][:, dofs] for name in ROBOT[4:]}
    expected |= {name: np.roll(expected[name], 1, -1) for name in ("body_rot", "anchored_rot")}
    assert_close(found, expected)

    expected = {name: it[:, bodies] if it.ndim == 2 else it for name, it in step.errors.items()}
    for name in ROBOT[4:]:
        expected[name] = np.linalg.norm((step.targets[name] - step.robot[name])[:, dofs], axis=1)
    assert_close(side.get(tracker.errors(**robot)), expected)


def spread(values, by):
    wide = np.full((*values.shape[:-1], by * values.shape[-1]), np.nan, values.dtype)
    wide[..., 1 : 1 + values.shape[-1]] = values
    return wide[..., 1 : 1 + values.shape[-1]]


@pytest.mark.parametrize(
    "view",
    [
        np.float64,
        np.asfortranarray,
        lambda it: spread(it, 3),
        lambda it: spread(it, 9),
        lambda it: np.flip(np.flip(it).copy()),
    ],
    ids=["float64", "transposed", "part of a state", "far apart", "reversed"],
)
def test_the_robots_arrays_may_have_any_strides(side, sampler, step, view):
    tracker = sampler.tracker()
    robot = side.put_all({name: view(values) for name, values in step.robot.items()})
    found = tracker.targets(side.put(step.times), robot["body_pos"], robot["body_rot"])
    assert_close(side.get(found), step.targets)
    assert_close(side.get(tracker.errors(**robot)), step.errors)


def test_only_the_wanted_fields_come_back(side, sampler, step):
    tracker = sampler.tracker(targets=["anchor_pos_b"], errors=["anchored_rot", "dof_vel"])
    assert_close(targets(side, tracker, step), {"anchor_pos_b": step.targets["anchor_pos_b"]})
    found = side.get(tracker.errors(body_rot=side.put(step.robot["body_rot"])))
    assert_close(found, {"anchored_rot": step.errors["anchored_rot"]})
    with pytest.raises(QueryError, match="nothing to compare; give any of body_rot, dof_vel"):
        tracker.errors(body_vel=side.put(step.robot["body_vel"]))


def test_errors_are_against_the_last_targets_whatever_was_reset(side, deck, sampler, step):
    tracker = sampler.tracker()
    targets(side, tracker, step)
    sampler.reset(clips=(step.clips + 1) % len(deck))
    assert_close(side.get(tracker.errors(**side.put_all(step.robot))), step.errors)


@pytest.mark.parametrize("form", ["ids", "mask", "list", "slice"])
def test_env_ids_refresh_only_their_rows(side, deck, demo, form):
    old, new = (Step(demo, ENVS, seed, future=FUTURE) for seed in (0, 1))
    ids = np.array([17, 2, 7, 12])
    mask = np.isin(np.arange(ENVS), ids)
    given = {"ids": side.put(ids), "mask": side.put(mask), "list": ids.tolist()}
    env_ids = given.get(form, slice(2, None, 5))
    with deck.sampler(ENVS) as sampler:
        tracker = sampler.tracker(future=FUTURE)
        sampler.reset(ids, clips=new.clips[ids])
        first = targets(side, tracker, new, env_ids=env_ids)
        assert all(np.isnan(values[~mask]).all() for values in first.values())
        sampler.reset(clips=old.clips)
        targets(side, tracker, old)
        sampler.reset(clips=new.clips)
        assert_close(targets(side, tracker, new, env_ids=[]), old.targets)
        found = targets(side, tracker, new, env_ids=env_ids)
    for name, values in old.targets.items():
        values[mask] = new.targets[name][mask]
    assert_close(found, old.targets)


def test_frames_stand_for_times(side, deck, demo, sampler, step):
    tracker = sampler.tracker(future=FUTURE, loop=True)
    frames, pose = 7 * np.arange(ENVS), [*map(side.put, step.pose)]
    by_time = side.get(tracker.targets(side.put(frames / deck.fps[step.clips]), *pose))
    assert_close(side.get(tracker.targets(None, *pose, frames=side.put(frames))), by_time)
    later = np.add.outer(frames / deck.fps[step.clips], FUTURE)
    looped = sampler.sample(later, loop=True, fields="dof_pos")["dof_pos"]
    np.testing.assert_allclose(by_time["future_dof_pos"], looped, atol=1e-5)


@pytest.mark.parametrize("as_list", [False, True])
def test_origins_are_read_at_every_call_unless_they_are_a_list(side, sampler, step, as_list):
    origins = np.ones((ENVS, 3)).tolist() if as_list else side.put(np.zeros((ENVS, 3)))
    tracker = sampler.tracker(origins=origins)
    targets(side, tracker, step)
    if not as_list:
        origins.write(1) if side.gpu else origins.fill(1)
    found = targets(side, tracker, step)["body_pos"]
    np.testing.assert_allclose(found, step.targets["body_pos"] + 1, atol=3e-4)


def test_host_tensors_work_on_any_deck_and_come_back_as_the_same_tensors(demo, sampler):
    step = Step(demo, ENVS, future=FUTURE)
    tracker = sampler.tracker(future=FUTURE)
    robot = {name: torch.from_numpy(values) for name, values in step.robot.items()}
    first = tracker.targets(None, robot["body_pos"], robot["body_rot"], frames=0)
    assert first["future_dof_pos"][:, 2].numpy() == pytest.approx(
        sampler.sample(1.0)["dof_pos"], abs=1e-6
    )
    found = tracker.targets(torch.from_numpy(step.times), robot["body_pos"], robot["body_rot"])
    assert all(type(it) is torch.Tensor and it is first[name] for name, it in found.items())
    assert_close(found, step.targets)
    assert_close(tracker.errors(**robot), step.errors)

    found["dof_pos"].set_(torch.zeros(3))
    with pytest.raises(QueryError, match="resized; change only a copy"):
        tracker.errors(**robot)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"anchor": "tail"}, "anchor `tail` is not a tracked body; add it to `bodies`, or choose"),
        ({"anchor": 3}, "`anchor` is 3; give a body's name"),
        ({"bodies": ["tail"]}, "`tail` is not one of the skeleton's bodies: "),
        ({"bodies": []}, "`bodies` is empty; name at least the anchor"),
        ({"robot_bodies": ["tail"]}, "`robot_bodies` lacks the tracked body"),
        ({"heading": "roll"}, 'give "yaw" or "twist"'),
        ({"targets": ["root_pos"]}, "`targets` is 'root_pos'; give \"body_pos\" or"),
        ({"errors": ["mpjpe"]}, "`errors` is 'mpjpe'; give .* or \"tilt\""),
        ({"targets": ["future_dof_pos"]}, "`future` is empty; give it times"),
        ({"targets": ["dof_pos"], "future": [1]}, "no field that uses them; add one"),
        ({"future": 0.5}, "give a list of times in seconds"),
        ({"future": [np.nan]}, "give at most 64 finite times"),
        ({"future": [0] * 65}, "give at most 64 finite times"),
    ],
)
def test_a_wrong_option_is_refused_with_its_fix(open_deck, demo, options, words):
    with open_deck(demo).pin() as pin, pytest.raises(QueryError, match=words):
        pin.tracker(**options)


def test_a_wrong_call_is_refused_with_its_fix_and_changes_nothing(side, deck, sampler, step):
    tracker, (pos, rot) = sampler.tracker(), step.pose
    good = {"times": step.times, "body_pos": pos, "body_rot": rot}
    for changes, words in [
        ({"body_pos": pos[:5]}, r"`body_pos` has the shape \[5, \d+, 3\]; give \[19, \d+, 3\]"),
        ({"body_rot": rot[:, :2]}, r"`body_rot` has the shape \[19, 2, 4\];.*`robot_bodies`"),
        ({"body_pos": np.int32(pos)}, "`body_pos` is int32; give float32 or float64"),
        ({"times": np.zeros((ENVS, 2))}, r"give \[19\], for every environment.*`future`"),
        ({"times": np.arange(ENVS)}, "frame numbers as `frames=`"),
        ({"frames": np.arange(ENVS)}, "give either `times`"),
        ({"clips": step.clips}, r"takes no `clips`; choose them with `sampler.reset"),
        ({"env_ids": np.ones(3, bool)}, "give a list of integers, or 19 booleans"),
        ({"env_ids": np.ones(3)}, "`env_ids` is float64"),
    ]:
        with pytest.raises(QueryError, match=words):
            tracker.targets(**side.put_all(good | changes))
    with pytest.raises(QueryError, match="give `body_pos` and `body_rot`"):
        tracker.targets(step.times)
    with pytest.raises(QueryError, match="call `targets` first"):
        tracker.errors(**side.put_all(step.robot))

    good = side.put_all(good)
    own = tracker.targets(**good)
    with pytest.raises(QueryError, match="own results, which this call overwrites; pass a copy"):
        tracker.targets(**good | {"body_pos": own["anchored_pos"]})
    with pytest.raises(QueryError, match=r"`dof_vel` has the shape \[19, 2\];.*`dofs`"):
        tracker.errors(dof_vel=side.put(step.robot["dof_vel"][:, :2]))
    assert not side.get(tracker.errors(body_pos=own["body_pos"]))["body_pos"].any()
    assert_close(side.get(own), step.targets)
    with deck.pin() as pin, pytest.raises(QueryError, match="a pin's tracker needs `clips`"):
        pin.tracker().targets(**good)

    sampler.close()
    with pytest.raises(ReleasedError, match="make a new sampler"):
        tracker.errors(body_pos=good["body_pos"])
    with pytest.raises(ReleasedError, match="make a new sampler"):
        tracker.targets(**good)


def test_a_bad_row_on_the_host_is_refused_and_leaves_no_targets(open_deck, demo, step):
    origins = np.zeros((ENVS, 3))
    with open_deck(demo).sampler(ENVS) as sampler:
        tracker = sampler.tracker(origins=origins)
        with pytest.raises(QueryError, match="environment 0 has no clip; reset it first"):
            tracker.targets(step.times, *step.pose)
        sampler.reset()
        tracker.targets(step.times, *step.pose)
        with pytest.raises(QueryError, match="`env_ids` holds 19; give ids from 0 to below 19"):
            tracker.targets(step.times, *step.pose, env_ids=[ENVS])
        with pytest.raises(QueryError, match="`times` holds NaN"):
            tracker.targets(np.nan, *step.pose)
        origins[4] = np.inf
        with pytest.raises(QueryError, match=r"`origins` holds .* at index 4"):
            tracker.targets(step.times, *step.pose)
        with pytest.raises(QueryError, match="call `targets` first"):
            tracker.errors(**step.robot)


def test_a_robot_that_has_exploded_gets_nan_and_spoils_no_other(side, sampler, step):
    tracker = sampler.tracker(future=None)
    robot = {name: values.copy() for name, values in step.robot.items()}
    for values in robot.values():
        values[4] = np.nan
    robot = side.put_all(robot)
    found = side.get(tracker.targets(side.put(step.times), robot["body_pos"], robot["body_rot"]))
    errors = side.get(tracker.errors(**robot))
    assert_close(*({name: it[name] for name in ROBOT} for it in (found, step.targets)))
    assert all(np.isnan(values[4]).all() for values in errors.values())
    others = [{name: np.delete(it, 4, 0) for name, it in s.items()} for s in (errors, step.errors)]
    assert_close(*others)


def test_a_second_thread_is_refused_with_the_fix(open_deck, demo):
    with open_deck(demo).sampler(4096) as sampler, ThreadPoolExecutor(2) as threads:
        tracker = sampler.tracker()
        pose = sampler.sample(sampler.reset()[1], fields=["body_pos", "body_rot"])
        tracker.targets(0.0, **pose)
        with pytest.raises(QueryError, match="make a tracker for each thread"):
            list(threads.map(lambda _: tracker.targets(0.0, **pose), range(1000)))


@pytest.mark.parametrize("layout", ["joints", "compact", "bodies"])
def test_placing_fewer_bodies_changes_none_of_them(side, open_deck, demo, step, layout):
    deck = open_deck(demo, device=side.device, layout=layout)
    clips, times = side.put(step.clips), side.put(step.times)
    with deck.pin() as pin:
        whole = pin.sample(step.clips, step.times)
        for body, name in enumerate(deck.body_names):
            tracker = pin.tracker(bodies=[name], targets=ROBOT[:4], errors=[])
            found = tracker.targets(times, *(side.put(it[:, :1]) for it in step.pose), clips=clips)
            for field, values in side.get(found).items():
                np.testing.assert_allclose(values[:, 0], whole[field][:, body], atol=1e-4)
