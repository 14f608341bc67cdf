"""Turns a tracking task's configuration into one that reads a dataset."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from mjlab.envs import ManagerBasedRlEnvCfg
from mjlab.tasks.tracking import mdp

from motiondeck import QueryError
from motiondeck.mjlab import terms
from motiondeck.mjlab._command import DeckCommandCfg

_REPLACEMENTS = [(getattr(mdp, name), getattr(terms, name)) for name in terms.__all__]


def convert(env_cfg: ManagerBasedRlEnvCfg, **options: Any) -> ManagerBasedRlEnvCfg:
    """A copy of a tracking task, with a `DeckCommand` and the terms that read its tracker.

    Every weight, threshold and noise stays, and so does each term that is not mjlab's own.

    Args:
        env_cfg: A task whose command `motion` is mjlab's `MotionCommandCfg`.
        options: Fields of `DeckCommandCfg`, such as `motion_file`, `fps` and `budget`.
    """
    converted = deepcopy(env_cfg)
    original = converted.commands.get("motion")
    # A subclass builds a command of its own, whose behaviour would be lost without notice.
    if type(original) not in (mdp.MotionCommandCfg, DeckCommandCfg):
        raise QueryError(
            f"the task's command `motion` is {type(original).__name__}; give a task where it is "
            "mjlab's MotionCommandCfg, or derive your command from DeckCommand and its "
            "configuration from DeckCommandCfg"
        )
    converted.commands["motion"] = DeckCommandCfg(**{**vars(original), **options})

    observations = [group.terms for group in converted.observations.values() if group]
    for group in (converted.rewards, converted.terminations, *observations):
        for term in filter(None, group.values()):
            if term.params.get("command_name") == "motion":
                term.func = next((new for old, new in _REPLACEMENTS if term.func is old), term.func)
    return converted
