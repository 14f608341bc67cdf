"""mjlab's tracking task on a whole dataset. docs/mjlab.md is its manual.

mjlab imports this package through the entry point group `mjlab.tasks`, which registers the task.
"""

from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, register_mjlab_task

from motiondeck.mjlab import terms
from motiondeck.mjlab._command import DeckCommand, DeckCommandCfg
from motiondeck.mjlab._convert import convert
from motiondeck.mjlab._runner import DeckRunner

__all__ = ["DeckCommand", "DeckCommandCfg", "DeckRunner", "convert", "terms"]

_ORIGINAL = "Mjlab-Tracking-Flat-Unitree-G1"

register_mjlab_task(
    "Motiondeck-Tracking-G1",
    env_cfg=convert(load_env_cfg(_ORIGINAL)),
    play_env_cfg=convert(load_env_cfg(_ORIGINAL, play=True)),
    rl_cfg=load_rl_cfg(_ORIGINAL),
    runner_cls=DeckRunner,
)
