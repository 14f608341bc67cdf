"""Registration, `convert`, and settings that are refused."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers.reward_manager import RewardTermCfg
from mjlab.scripts import train
from mjlab.tasks.registry import load_env_cfg
from mjlab.tasks.tracking import mdp
from tasks import OURS, THEIRS, build, command_of, configure

import motiondeck
from motiondeck import FormatError, QueryError
from motiondeck.mjlab import DeckCommandCfg, convert, terms


@pytest.mark.parametrize("is_broken", [False, True])
def test_mjlab_lists_our_task_and_keeps_its_own_if_we_are_broken(is_broken):
    script = f"""
import sys, support.torchscript
support.torchscript.restore()
if {is_broken}:
    sys.modules["motiondeck._native"] = None
from mjlab.tasks.registry import list_tasks
print(*list_tasks())
"""
    tasks = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert THEIRS in tasks and (OURS in tasks) != is_broken


def test_convert_takes_another_task_at_another_rate(folder):
    def upright(env):
        return command_of(env).anchor_quat_w[:, 0].abs()

    original = configure(f"{THEIRS}-No-State-Estimation", folder)
    original.decimation = 8
    original.rewards["upright"] = RewardTermCfg(func=upright, weight=1)
    split = ("idle_loop_001__A234", "walk_forward_loop_001__A021")
    cfg = convert(original, fps=30, clips=split)
    assert original.rewards["motion_body_pos"].func.__module__.startswith("mjlab")
    assert type(load_env_cfg(THEIRS).commands["motion"]) is mdp.MotionCommandCfg
    assert cfg.rewards["upright"].func is upright
    groups = [cfg.rewards, cfg.terminations, *(it.terms for it in cfg.observations.values())]
    funcs = [term.func for group in groups for term in group.values()]
    assert sum(func.__module__ == terms.__name__ for func in funcs) == 6 + 3 + 1 + 4

    env = ManagerBasedRlEnv(cfg, "cpu")
    command = command_of(env)
    drawn = set()
    for _ in range(6):
        env.reset()
        drawn |= {command.deck.names[clip] for clip in command.sampler.clips}
    assert drawn == set(split) and set(command.deck.fps) == {25}
    assert env.step(torch.zeros(4, 29))[1].isfinite().all()
    with pytest.raises(QueryError, match=r"sampler\.sample"):
        _ = command.motion


def test_convert_refuses_a_task_without_mjlabs_command():
    with pytest.raises(QueryError, match="MotionCommandCfg"):
        convert(load_env_cfg("Mjlab-Velocity-Flat-Unitree-G1"))


def test_train_accepts_a_url(csv, tmp_path):
    robot = mdp.__file__.split("tasks")[0] + "asset_zoo/robots/unitree_g1/xmls/g1.xml"
    with motiondeck.open(csv, robot=robot, fps=30, device="cpu") as deck:
        cfg = train.TrainConfig.from_task(OURS)
        command = cfg.env.commands["motion"]
        assert isinstance(command, DeckCommandCfg)
        cfg.env.commands["motion"] = replace(command, motion_file=deck.serve(0).url)
        cfg.agent.logger = "tensorboard"
        cfg.agent.max_iterations = 1
        cfg.env.scene.num_envs = 4
        train.run_train(OURS, cfg, tmp_path)
    assert (tmp_path / "model_0.pt").exists()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({}, FormatError, "env.commands.motion.fps"),
        ({"fps": 30, "adaptive_kernel_size": 3}, QueryError, "leave it at 1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(folder, settings, error, message):
    with pytest.raises(error, match=message):
        build(OURS, folder, **settings)
