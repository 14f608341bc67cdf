"""The two tasks, from mjlab's registry alone, so that only the entry point can have added ours."""

from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

OURS = "Motiondeck-Tracking-G1"
THEIRS = "Mjlab-Tracking-Flat-Unitree-G1"


def configure(task, motion_file, num_envs=4, **command):
    cfg = load_env_cfg(task)
    cfg.seed = 0
    cfg.scene.num_envs = num_envs
    for name, value in {"motion_file": str(motion_file), **command}.items():
        assert hasattr(cfg.commands["motion"], name)
        setattr(cfg.commands["motion"], name, value)
    return cfg


def build(*arguments, **options):
    return ManagerBasedRlEnv(configure(*arguments, **options), "cpu")


def command_of(env):
    return env.unwrapped.command_manager.get_term("motion")
