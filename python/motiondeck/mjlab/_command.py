"""mjlab's motion command, on a sampler and a tracker in place of one clip's tables."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Callable, Literal, Sequence

import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers import CommandTerm
from mjlab.tasks.tracking.mdp import MotionCommand, MotionCommandCfg
from torch import Tensor

from motiondeck import QueryError
from motiondeck.mjlab._dataset import chosen_clips, make_sampler, open_deck
from motiondeck.mjlab._ghosts import Ghosts
from motiondeck.mjlab._robot import RobotState

# mjlab's names for the reference, and ours.
_TABLES = {
    "joint_pos": "dof_pos",
    "joint_vel": "dof_vel",
    "body_pos_w": "body_pos",
    "body_quat_w": "body_rot",
    "body_lin_vel_w": "body_vel",
    "body_ang_vel_w": "body_ang_vel",
}
# mjlab's logged errors, and the tracker's fields that they come from.
_ANCHOR_LOGS = {
    "error_anchor_pos": "body_pos",
    "error_anchor_rot": "body_rot",
    "error_anchor_lin_vel": "body_vel",
    "error_anchor_ang_vel": "body_ang_vel",
}
_BODY_LOGS = {
    "error_body_pos": "anchored_pos",
    "error_body_rot": "anchored_rot",
    "error_body_lin_vel": "body_vel",
    "error_body_ang_vel": "body_ang_vel",
}
_JOINT_LOGS = {"error_joint_pos": "dof_pos", "error_joint_vel": "dof_vel"}
# The sampler's statistics wait for the GPU, so they are read about once an iteration.
_STEPS_BETWEEN_STATS = 24


@dataclass(kw_only=True)
class DeckCommandCfg(MotionCommandCfg):
    """mjlab's `MotionCommandCfg`, whose `motion_file` is any source of `motiondeck.open`."""

    motion_file: str
    """A file, a folder, a manifest, a `.deck` or a URL."""
    fps: float | None = None
    """The frame rate of files that store none, such as CSV. The default is MOTIONDECK_FPS."""
    budget: str | None = None
    """The cache's hard limit, such as 2GiB. The default is MOTIONDECK_BUDGET, or else a quarter of
    the device."""
    layout: Literal["joints", "compact", "bodies"] | None = None
    """How clips are stored. `compact` and `bodies` keep a file's own velocities."""
    clips: tuple[str, ...] | None = None
    """The names of the clips to draw. The default is all."""
    viewer_port: int | None = 0
    """The port of motiondeck's viewer during training: 0 for a free one, None for no viewer."""
    url: str | None = None
    """Where a URL that is given as `motion_file` is kept."""

    def __post_init__(self) -> None:
        # mjlab's `train` refuses a motion file that is not on disk.
        if "://" in str(self.motion_file):
            self.url = self.motion_file
            self.motion_file = os.devnull

    @property
    def weights(self) -> str:
        """The sampler's weights for `sampling_mode`."""
        return "adaptive" if self.sampling_mode == "adaptive" else "uniform"

    def build(self, env: ManagerBasedRlEnv) -> DeckCommand:
        return DeckCommand(self, env)


def _target(field: str) -> Any:
    return property(lambda self: self.targets[field])


def _anchor_target(field: str) -> Any:
    return property(lambda self: self.targets[field][:, self.motion_anchor_body_index])


class DeckCommand(MotionCommand):
    """Gives each environment a clip of its own. Terms written for `MotionCommand` work on it.

    Attributes:
        deck, sampler, tracker: What it reads.
        targets: The tracker's arrays for this step, by name. The next step overwrites them.
        time_steps: By environment: its frame in the clip `sampler.clips` names.
        sync_interval: Every this many steps, ranks merge their failures. `DeckRunner` sets it.
    """

    cfg: DeckCommandCfg

    joint_pos = _target("dof_pos")
    joint_vel = _target("dof_vel")
    body_pos_w = _target("body_pos")
    body_quat_w = _target("body_rot")
    body_lin_vel_w = _target("body_vel")
    body_ang_vel_w = _target("body_ang_vel")
    body_pos_relative_w = _target("anchored_pos")
    body_quat_relative_w = _target("anchored_rot")
    anchor_pos_w = _anchor_target("body_pos")
    anchor_quat_w = _anchor_target("body_rot")
    anchor_lin_vel_w = _anchor_target("body_vel")
    anchor_ang_vel_w = _anchor_target("body_ang_vel")

    def __init__(self, cfg: DeckCommandCfg, env: ManagerBasedRlEnv) -> None:
        # `MotionCommand.__init__` loads one npz, so this sets what its other methods read.
        CommandTerm.__init__(self, cfg, env)
        self.robot = env.scene[cfg.entity_name]
        bodies = self.robot.find_bodies(cfg.body_names, preserve_order=True)[0]
        self.body_indexes = torch.tensor(bodies, device=self.device)
        self.robot_anchor_body_index = self.robot.body_names.index(cfg.anchor_body_name)
        self.motion_anchor_body_index = cfg.body_names.index(cfg.anchor_body_name)
        self.time_steps = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._ghost_model = None
        self._ghost_color = np.array(cfg.viz.ghost_color, np.float32)
        self._pending_forward = False

        self.deck = open_deck(cfg, env)
        self.clip_ids = chosen_clips(cfg, self.deck)
        self.sampler = make_sampler(cfg, env, self.deck, self.clip_ids)
        self._state = RobotState(env, self.robot, self.body_indexes)
        joint_names = list(self.robot.joint_names)
        origins = env.scene.env_origins
        self.tracker = self.sampler.tracker(
            cfg.anchor_body_name,
            bodies=cfg.body_names,
            dofs=joint_names,
            robot_bodies=self._state.body_names,
            quat="wxyz",
            origins=origins,
        )
        self.sync_interval: int | None = None
        self._ghosts = Ghosts(self.deck, joint_names, self._state.qpos, origins, env.step_dt)
        self._frames_by_clip = torch.tensor(self.deck.num_frames, device=self.device)
        self._first_frames = torch.zeros_like(self.time_steps)
        self._frame_counts = torch.zeros_like(self.time_steps)
        self._columns: dict[tuple[str, ...], Tensor] = {}
        self._errors: dict[str, Tensor] = {}
        self._errors_step: int | None = None
        self._stats: dict[str, float] = {}
        self._stats_step = -math.inf
        logs = [*_ANCHOR_LOGS, *_BODY_LOGS, *_JOINT_LOGS]
        self.metrics = dict(zip(logs, torch.zeros(len(logs), self.num_envs, device=self.device)))

        # The observation manager reads every term before the first reset, to learn its shape.
        everyone = torch.arange(self.num_envs, device=self.device)
        self.sampler.reset(everyone, clips=int(self.clip_ids[0]), training=False)
        self._frame_counts[:] = self._frames_by_clip[self.clip_ids[0]]
        self.update_relative_body_poses()

    @property
    def errors(self) -> dict[str, Tensor]:
        """The tracker's errors, which the first term to ask after physics computes for all."""
        if self._errors_step != self._env.common_step_counter:
            state = self._state
            self._errors = self.tracker.errors(
                body_pos=state.body_pos,
                body_rot=state.body_rot,
                body_vel=state.body_vel(),
                body_ang_vel=state.body_ang_vel,
                dof_pos=state.dof_pos,
                dof_vel=state.dof_vel,
            )
            self._errors_step = self._env.common_step_counter
        return self._errors

    def anchor_error(self, field: str) -> Tensor:
        """[N]: the anchor's column of one of `errors`."""
        return self.errors[field][:, self.motion_anchor_body_index]

    def body_errors(self, field: str, body_names: Sequence[str] | None = None) -> Tensor:
        """[N, J]: one of `errors`, for some tracked bodies or all."""
        if body_names is None:
            return self.errors[field]
        names = (body_names,) if isinstance(body_names, str) else tuple(body_names)
        if names not in self._columns:
            tracked = self.cfg.body_names
            if unknown := [name for name in names if name not in tracked]:
                raise QueryError(
                    f"a term names {', '.join(unknown)}, which the command does not track; choose "
                    f"from {', '.join(tracked)}, or add to the command's `body_names`"
                )
            columns = sorted(map(tracked.index, set(names)))
            self._columns[names] = torch.tensor(columns, dtype=torch.long, device=self.device)
        return self.errors[field].index_select(1, self._columns[names])

    @cached_property
    def motion(self) -> SimpleNamespace:
        """The tables of mjlab's `MotionLoader`, if there is just one clip."""
        if len(self.clip_ids) > 1:
            raise QueryError(
                f"`motion` holds one clip, and this command has {len(self.clip_ids)}; read other "
                "frames with `command.sampler.sample(frames=...)`"
            )
        clip = self.deck.read(
            int(self.clip_ids[0]),
            bodies=self.cfg.body_names,
            dofs=self.robot.joint_names,
            quat="wxyz",
        )
        tables = {name: torch.tensor(clip[it], device=self.device) for name, it in _TABLES.items()}
        return SimpleNamespace(time_step_total=len(clip["dof_pos"]), **tables)

    def update_relative_body_poses(self) -> None:
        """Makes `targets` those of `time_steps` and of the robot's pose now."""
        self._refresh_targets(None)
        self._errors_step = None

    def reset(self, env_ids: Tensor) -> dict[str, float]:
        return {**super().reset(env_ids), **self._recent_stats()}

    def reset_to_frame(self, env_ids: Tensor, frame: int) -> None:
        self.time_steps[env_ids] = frame
        self._first_frames[env_ids] = frame
        self._refresh_targets(env_ids)
        super().reset_to_frame(env_ids, frame)

    def create_gui(
        self,
        name: str,
        server: Any,
        get_env_idx: Callable[[], int],
        on_change: Callable[[], None] | None = None,
        request_action: Callable[[str, Any], None] | None = None,
    ) -> None:
        """mjlab's slider over the frames, if there is just one clip."""

        def show_frame() -> None:
            self.update_relative_body_poses()
            if on_change:
                on_change()

        if len(self.clip_ids) == 1:
            super().create_gui(name, server, get_env_idx, show_frame, request_action)

    def _update_metrics(self) -> None:
        metrics = self.metrics
        for name, field in _ANCHOR_LOGS.items():
            metrics[name].copy_(self.anchor_error(field))
        for name, field in _BODY_LOGS.items():
            torch.mean(self.errors[field], -1, out=metrics[name])
        for name, field in _JOINT_LOGS.items():
            metrics[name].copy_(self.errors[field])

    def _update_command(self, env_ids: Tensor | None = None) -> None:
        self._ghosts.record(self.time_steps)
        if env_ids is None:
            self.time_steps += 1
        else:
            self.time_steps[env_ids] += 1
        ended = (self.time_steps >= self._frame_counts).nonzero().flatten()
        if len(ended):
            self._resample_command(ended)
        # A robot that has been put on a new clip has old body poses until `forward`.
        if self._pending_forward:
            self._pending_forward = False
            self._env.sim.forward()
        self.update_relative_body_poses()
        interval = self.sync_interval
        if interval and env_ids is None and self._env.common_step_counter % interval == 0:
            self.sampler.sync()

    def _resample_command(self, env_ids: Tensor) -> None:
        self._report(env_ids)
        from_start = self.cfg.sampling_mode == "start"
        clips, starts = self.sampler.reset(env_ids, starts=0.0 if from_start else None)
        counts = self._frames_by_clip[clips]
        frames = torch.minimum((starts / self._env.step_dt).long(), counts - 1)
        self._frame_counts[env_ids] = counts
        self._first_frames[env_ids] = frames
        self.time_steps[env_ids] = frames
        self._refresh_targets(env_ids)
        # With its own draws turned off below, mjlab's method puts the robots on those targets.
        super()._resample_command(env_ids)

    def _adaptive_sampling(self, env_ids: Tensor) -> None:
        """The sampler has drawn already."""

    _uniform_sampling = _adaptive_sampling

    def _refresh_targets(self, env_ids: Tensor | None) -> None:
        self.targets: dict[str, Tensor] = self.tracker.targets(
            frames=self.time_steps,
            body_pos=self._state.body_pos,
            body_rot=self._state.body_rot,
            env_ids=env_ids,
        )

    def _report(self, env_ids: Tensor) -> None:
        """Tells the sampler and the viewer how these environments' clips went."""
        # One that has taken no step since its reset still carries the flag of its last episode.
        played = env_ids[self._env.episode_length_buf[env_ids] > 0]
        if not len(played):
            return
        failed = self._env.termination_manager.terminated[played]
        self.sampler.report(played, self.time_steps[played] * self._env.step_dt, failed)
        if self.cfg.viewer_port is not None:
            self._ghosts.show(
                played[failed], self.sampler.clips, self._first_frames, self.time_steps
            )

    def _recent_stats(self) -> dict[str, float]:
        step = self._env.common_step_counter
        if abs(step - self._stats_step) >= _STEPS_BETWEEN_STATS:
            stats = self.sampler.stats()
            most_entropy = math.log(len(self.clip_ids))
            self._stats = {
                "sampling_entropy": stats["entropy"] / most_entropy if most_entropy else 1.0,
                "sampling_top1_prob": stats["top_probability"],
                "sampling_deferred": stats["deferred"],
                "cache_stall_seconds": stats["stall_seconds"],
                "cache_evictions": sum(it["evictions"] for it in self.deck.stats()["caches"]),
            }
            self._stats_step = step
        return self._stats


def command_of(env: ManagerBasedRlEnv, name: str) -> DeckCommand:
    command = env.command_manager.get_term(name)
    if not isinstance(command, DeckCommand):
        raise QueryError(
            f"the command `{name}` is {type(command).__name__}, which has no tracker; pass the "
            "task through motiondeck.mjlab.convert"
        )
    return command
