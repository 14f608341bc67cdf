"""Our task beside mjlab's own, step by step."""

import inspect

import pytest
import torch
from mjlab.managers.scene_entity_config import SceneEntityCfg
from mjlab.tasks.tracking import mdp
from tasks import OURS, THEIRS, build, command_of

from motiondeck import QueryError
from motiondeck.mjlab import terms

STEPS = 60
# An environment that starts this many frames before the clip's end gets there before it falls.
LAST_FRAMES = 10


def roll_out(env, late, states=None):
    """With mjlab's noise, pushes and perturbed resets. `states` replaces the robot's each step."""
    command = command_of(env)
    torch.manual_seed(0)
    env.reset()
    command.reset_to_frame(torch.tensor([1]), 100)
    command.reset_to_frame(
        torch.tensor([2]), command.motion.time_step_total - LAST_FRAMES if late else 50
    )
    env.sim.forward()
    command.update_relative_body_poses()
    data = env.sim.data
    steps = []
    for step in range(STEPS):
        state = {name: getattr(data, name) for name in ("qpos", "qvel", "qacc_warmstart")}
        for name, values in states[step].items() if states else ():
            state[name][:] = values
        record = {"state": {name: values.clone() for name, values in state.items()}}
        observations, _, terminated, truncated, _ = env.step(0.1 * torch.randn(env.num_envs, 29))
        record["observations"] = torch.cat([observations["actor"], observations["critic"]], 1)
        record["rewards"] = env.reward_manager._step_reward.clone()
        record["ends"] = torch.stack([terminated, truncated])
        record["frames"] = command.time_steps.clone()
        steps.append(record)
    return steps


def assert_same(ours, theirs, **limits):
    assert any(step["ends"].any() for step in theirs), "no robot fell"
    for name, limit in ({"ends": 0, "frames": 0} | limits).items():
        found, expected = (torch.stack([step[name] for step in run]) for run in (ours, theirs))
        print(f"{name} differ by {(found.double() - expected.double()).abs().max():.1e}")
        torch.testing.assert_close(found, expected, atol=limit, rtol=0)


@pytest.fixture(scope="module")
def env(npz):
    return build(OURS, npz, sampling_mode="start", layout="bodies")


def test_the_same_steps_from_mjlabs_file(env, npz):
    theirs = roll_out(build(THEIRS, npz, sampling_mode="start"), late=True)
    assert theirs[LAST_FRAMES - 1]["frames"][2] == 0, "no robot reached the clip's end"
    assert_same(roll_out(env, late=True), theirs, observations=1e-5, rewards=1e-5)


def test_the_same_steps_from_the_raw_csv_under_default_settings(csv, npz):
    theirs = roll_out(build(THEIRS, npz, sampling_mode="start"), late=False)
    # Contacts would magnify the layout's rounding, so each step begins in mjlab's state.
    states = [step["state"] for step in theirs]
    ours = roll_out(build(OURS, csv, sampling_mode="start", fps=30), False, states)
    # The limit is the default layout's for joint velocities at 50 fps.
    assert_same(ours, theirs, observations=1e-2 * 50 / 30, rewards=1e-3)


@pytest.fixture
def stumbling(env):
    env.reset()
    for _ in range(8):
        env.step(torch.randn(env.num_envs, 29))
    return env


def test_each_of_mjlabs_terms_works_on_our_command_and_agrees_with_ours(stumbling):
    given = {"command_name": "motion", "std": 0.7, "asset_cfg": SceneEntityCfg("robot")}
    for name in terms.__all__:
        ours = getattr(terms, name)
        theirs = getattr(mdp, name)
        takes = inspect.signature(theirs).parameters
        assert list(inspect.signature(ours).parameters) == list(takes)
        for bodies in (None, ("left_wrist_yaw_link", "pelvis")):
            results = []
            for threshold in torch.logspace(-4, 0.5, 40).tolist():
                options = given | {"body_names": bodies, "threshold": threshold}
                options = {key: it for key, it in options.items() if key in takes}
                results.append(ours(stumbling, **options))
                expected = theirs(stumbling, **options)
                torch.testing.assert_close(results[-1], expected, atol=1e-5, rtol=0, msg=name)
            assert len(torch.stack(results).unique()) > 1


def test_the_logged_errors_are_mjlabs(stumbling):
    command = command_of(stumbling)
    command._update_metrics()
    ours = dict(command.metrics)
    mdp.MotionCommand._update_metrics(command)
    assert len(ours) == 10
    torch.testing.assert_close(ours, command.metrics, atol=1e-5, rtol=1e-5)
    command.metrics = ours


def test_a_reset_of_some_leaves_the_others(stumbling):
    before = stumbling.obs_buf["critic"].clone()
    after = stumbling.reset(env_ids=torch.tensor([0]))[0]["critic"]
    assert not after[0].allclose(before[0]) and after[1:].allclose(before[1:], atol=1e-5)


def test_a_body_that_is_not_tracked_is_refused(env):
    with pytest.raises(QueryError, match=r"left_foot.*choose from pelvis"):
        terms.bad_motion_body_pos(env, "motion", 0.25, ("pelvis", "left_foot"))
