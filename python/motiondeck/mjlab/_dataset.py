"""Opens the deck and the sampler that a command's configuration describes."""

from __future__ import annotations

import os
import secrets
from typing import TYPE_CHECKING, Any

import numpy as np
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.tracking.mdp import MotionCommandCfg

import motiondeck
from motiondeck import Deck, FormatError, QueryError, Sampler
from motiondeck.mjlab._robot import model_file

if TYPE_CHECKING:
    from motiondeck.mjlab._command import DeckCommandCfg


def open_deck(cfg: DeckCommandCfg, env: ManagerBasedRlEnv) -> Deck:
    """The clips at the control rate, so that a step is a frame, as in mjlab's own files."""
    source = cfg.url if cfg.motion_file in ("", os.devnull) else cfg.motion_file
    if not source:
        raise QueryError("the command has no clips; set its `motion_file` to a file or a folder")
    fps = cfg.fps if cfg.fps is not None else _number_in("MOTIONDECK_FPS")
    try:
        deck = motiondeck.open(
            source,
            robot=model_file(env.cfg.scene.entities[cfg.entity_name]),
            device=env.device,
            budget=cfg.budget or os.environ.get("MOTIONDECK_BUDGET") or None,
            layout=cfg.layout,
            fps=fps,
            resample=round(1 / env.step_dt, 6),
        )
    except FormatError as error:
        if fps is None and "fps=" in str(error):
            raise FormatError(
                f"{error}\nIn mjlab that is --env.commands.motion.fps, or MOTIONDECK_FPS for `play`"
            ) from None
        raise
    skeleton = deck.skeleton()
    joints = env.scene[cfg.entity_name].joint_names
    if sorted(skeleton.dof_names) != sorted(joints) or "ball" in skeleton.dof_kinds:
        raise FormatError(
            f"the clips of {source} do not have the hinges of the entity `{cfg.entity_name}`, but "
            f"{', '.join(skeleton.dof_names)}; give clips that were retargeted to that robot"
        )
    return deck


def _number_in(variable: str) -> float | None:
    text = os.environ.get(variable)
    try:
        return float(text) if text else None
    except ValueError:
        raise QueryError(f"{variable} is {text!r}; set it to a number") from None


def chosen_clips(cfg: DeckCommandCfg, deck: Deck) -> Any:
    # mjlab's `play` has no flags for the command, and is what starts every episode at frame 0.
    played = os.environ.get("MOTIONDECK_CLIP") if cfg.sampling_mode == "start" else None
    names = played or cfg.clips
    return deck.source_order if names is None else np.unique(deck.ids(names))


def make_sampler(cfg: DeckCommandCfg, env: ManagerBasedRlEnv, deck: Deck, clip_ids: Any) -> Sampler:
    for name in ("adaptive_kernel_size", "adaptive_lambda", "adaptive_alpha"):
        default = getattr(MotionCommandCfg, name)
        if getattr(cfg, name) != default:
            raise QueryError(
                f"`{name}` is {getattr(cfg, name)}, but motiondeck's sampler has no such setting; "
                f"leave it at {default}"
            )
    # mjlab's `train` adds the rank to its seed, and a sampler does that for itself.
    seed = secrets.randbits(32) if env.cfg.seed is None else env.cfg.seed
    return deck.sampler(
        env.num_envs,
        cfg.weights,
        seed=(seed - int(os.environ.get("RANK") or 0)) % 2**32,
        clips=clip_ids,
        base_weights="manifest",
        floor=cfg.adaptive_uniform_ratio,
    )
