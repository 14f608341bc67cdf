"""mjlab's own `train` and `play`, and the runner."""

import os
import re
import subprocess
import sys
from dataclasses import asdict
from datetime import timedelta
from unittest import mock

import httpx
import numpy as np
import onnx
import pytest
import torch
import viser
from mjlab.rl import RslRlVecEnvWrapper
from mjlab.scripts import play, train
from mjlab.tasks.registry import load_rl_cfg
from onnx.reference import ReferenceEvaluator
from tasks import OURS, build, command_of

import motiondeck
from motiondeck.mjlab import DeckRunner

BUDGET = 1536 << 10


def run(script, *arguments):
    with mock.patch.object(sys, "argv", ["mjlab", OURS, *map(str, arguments)]):
        script.main()


def run_train(folder, logs, *arguments):
    """Gives the runner, and the sampler's probabilities as training began."""
    seen = {}
    learn = train.MjlabOnPolicyRunner.learn

    def watch(runner, *arguments):
        seen.update(runner=runner, probabilities=runner.command.sampler.probabilities)
        return learn(runner, *arguments)

    flags = f"""--gpu-ids None --log-root {logs} --agent.logger tensorboard --env.scene.num-envs 8
        --env.commands.motion.motion-file {folder} --env.commands.motion.fps 30
        --env.commands.motion.budget {BUDGET}B"""
    with mock.patch.object(train.MjlabOnPolicyRunner, "learn", watch):
        run(train, *flags.split(), *arguments)
    return seen["runner"], seen["probabilities"]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def trained(folder, logs):
    return run_train(folder, logs, "--agent.max-iterations", 4, "--agent.run-name", "first")[0]


@pytest.fixture(scope="module")
def checkpoint(trained, logs):
    (path,) = logs.glob("*/*_first/model_3.pt")
    return path


def make_runner(env, logs=None):
    agent = asdict(load_rl_cfg(OURS)) | {"logger": "tensorboard"}
    return DeckRunner(RslRlVecEnvWrapper(env), agent, logs and str(logs))


def test_it_trains_on_more_than_the_budget_holds(trained):
    deck = trained.command.deck
    (cache,) = deck.stats()["caches"]
    assert len(deck) == 20 and set(deck.fps) == {50}
    assert cache["evictions"] > 0 and cache["peak_allocated_bytes"] <= BUDGET
    assert trained.command.sampler.stats()["failures"] > 8
    with pytest.raises(motiondeck.BudgetError):
        deck.pin()


def test_it_resumes_with_the_failures_that_it_had_seen(trained, checkpoint, folder, logs):
    flags = "--agent.resume True --agent.load-run .*_first --agent.max-iterations 1"
    resumed, probabilities = run_train(folder, logs, *flags.split())
    expected = trained.command.sampler.probabilities
    assert np.ptp(expected) > 0.01
    np.testing.assert_array_equal(probabilities, expected)
    assert resumed.env.unwrapped.common_step_counter == 5 * 24
    # With the robot at the same path, the second run finds the first one's import.
    robots = os.listdir(os.path.join(os.environ["XDG_CACHE_HOME"], "motiondeck/robots"))
    assert len(robots) == 1


def test_the_exported_policy_acts_as_the_trained_one(trained, checkpoint):
    (path,) = checkpoint.parent.glob("*.onnx")
    model = onnx.load(path)
    observations = trained.env.get_observations()[:1]
    (actions,) = ReferenceEvaluator(model).run(None, {"obs": observations["actor"].numpy()})
    with torch.inference_mode():
        np.testing.assert_allclose(actions, trained.get_inference_policy()(observations), atol=1e-5)
    assert {it.key: it.value for it in model.metadata_props}["anchor_body_name"] == "torso_link"


def test_a_checkpoint_starts_a_run_on_another_clip_which_is_then_exported(
    checkpoint, npz, tmp_path
):
    runner = make_runner(build(OURS, npz, layout="bodies"))
    with pytest.warns(motiondeck.SourceWarning, match="starts afresh"):
        runner.load(str(checkpoint))
    runner.export_policy_to_onnx(str(tmp_path))
    inputs = {"obs": np.zeros((1, 160), np.float32), "time_step": np.float32([[70]])}
    (joint_pos,) = ReferenceEvaluator(str(tmp_path / "policy.onnx")).run(["joint_pos"], inputs)
    np.testing.assert_array_equal(joint_pos[0], np.load(npz)["joint_pos"][70])


def test_the_viewer_answers_at_the_printed_link_and_gets_the_falls(folder, tmp_path, capsys):
    runner = make_runner(build(OURS, folder, fps=30), tmp_path)
    command = runner.command
    log_rollout = command.deck.log_rollout
    ghosts = []
    answers = []

    def spy(clip, **rollout):
        log_rollout(clip, **rollout)
        ghosts.append((clip, rollout))
        for link in re.findall(r"viewer: (http://127\.0\.0\.1:\d+)", capsys.readouterr().out):
            answers.append(httpx.get(f"{link}/v1/dataset", trust_env=False).json())

    with mock.patch.object(command.deck, "log_rollout", spy):
        runner.learn(2)
    assert [answer["hash"] for answer in answers] == [command.deck.hash]
    assert 2 < len(ghosts) <= command.sampler.stats()["failures"]
    for clip, ghost in ghosts:
        # A ghost begins where the robot was put: on its clip, but for the reset's perturbation.
        frames = command.deck.read(clip)
        first = round(ghost["start"] * 50)
        np.testing.assert_allclose(ghost["root_pos"][0], frames["root_pos"][first], atol=0.1)
        assert abs(ghost["root_rot"][0] @ frames["root_rot"][first]) > 0.98
        assert np.abs(ghost["dof_pos"][0] - frames["dof_pos"][first]).mean() < 0.1


OTHER_RANK = """
import sys, torch.distributed, motiondeck
folder, robot, meeting = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=1, world_size=2)
deck = motiondeck.open(folder, robot=robot, fps=30, resample=50, device="cpu")
sampler = deck.sampler(500, "adaptive", base_weights="manifest")
sampler.reset(clips=0, starts=0.0)
sampler.report(None, [0.5] * 500, [True] * 500)
sampler.sync()
print(sampler.probabilities.tolist())
"""


def test_ranks_share_their_failures_each_iteration(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    runner = make_runner(build(OURS, folder, fps=30, viewer_port=None))
    (robot,) = os.scandir(os.path.join(os.environ["XDG_CACHE_HOME"], "motiondeck/robots"))
    meeting = tmp_path / "meeting"
    command = [sys.executable, "-c", OTHER_RANK, folder, robot.path, meeting]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other:
        group = {"rank": 0, "world_size": 2, "timeout": timedelta(minutes=3)}
        torch.distributed.init_process_group("gloo", f"file://{meeting}", **group)
        try:
            runner.learn(1)
            printed = other.communicate(timeout=60)[0]
        finally:
            torch.distributed.destroy_process_group()
            other.kill()
    probabilities = runner.command.sampler.probabilities
    assert printed.splitlines()[-1] == str(probabilities.tolist())
    assert probabilities.argmax() == 0


@pytest.mark.parametrize("chosen_by", ["file", "name"])
def test_play_follows_a_chosen_clip(checkpoint, folder, csv, chosen_by, monkeypatch, request):
    monkeypatch.setenv("MOTIONDECK_FPS", "30")
    if chosen_by == "name":
        monkeypatch.setenv("MOTIONDECK_CLIP", csv.stem)
    seen = {}

    class Viewer(play.ViserPlayViewer):
        """mjlab's viewer, on loopback and for three steps."""

        def __init__(self, *arguments, **options):
            server = viser.ViserServer("127.0.0.1", 0, verbose=False)
            request.addfinalizer(server.stop)
            super().__init__(*arguments, viser_server=server, **options)

        def run(self):
            super().run(num_steps=3)
            seen["command"] = command_of(self.env)

    monkeypatch.setattr(play, "ViserPlayViewer", Viewer)
    source = csv if chosen_by == "file" else folder
    run(play, "--checkpoint-file", checkpoint, "--motion-file", source, "--viewer", "viser")
    command = seen["command"]
    assert command.time_steps[0] >= 4
    # Frame 50 at 50 fps is the file's row 30. The slider moves the reference there.
    command._scrubber_handles[0].value = 50
    row = np.loadtxt(csv, delimiter=",")[30]
    np.testing.assert_allclose(command.joint_pos[0], row[7:], atol=2e-4)
