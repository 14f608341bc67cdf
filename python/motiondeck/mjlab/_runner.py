"""mjlab's tracking runner, with what a dataset adds to a run."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from typing import Any

import torch
from mjlab.rl import MjlabOnPolicyRunner
from mjlab.tasks.tracking.rl import MotionTrackingOnPolicyRunner

from motiondeck import QueryError, SourceWarning
from motiondeck.mjlab._command import DeckCommand, command_of

_KEY = "motiondeck_sampler"


class DeckRunner(MotionTrackingOnPolicyRunner):
    """Saves the sampler in checkpoints, merges the ranks' failures, and serves the viewer."""

    @property
    def command(self) -> DeckCommand:
        return command_of(self.env.unwrapped, "motion")

    def learn(self, num_learning_iterations: int, init_at_random_ep_len: bool = False) -> None:
        command = self.command
        with ExitStack() as run:
            if self.gpu_global_rank == 0 and command.cfg.viewer_port is not None:
                server = run.enter_context(command.deck.serve(command.cfg.viewer_port))
                print(f"[INFO] motiondeck's viewer: {server.viewer_link}", flush=True)
            # The loop has no hook that every rank calls, but its ranks do step together.
            command.sync_interval = self.cfg["num_steps_per_env"]
            run.callback(setattr, command, "sync_interval", None)
            super().learn(num_learning_iterations, init_at_random_ep_len)

    def save(self, path: str, infos: dict[str, Any] | None = None) -> None:
        super().save(path, {**(infos or {}), _KEY: self.command.sampler.state_dict()})

    def load(
        self,
        path: str,
        load_cfg: dict[str, bool] | None = None,
        strict: bool = True,
        map_location: str | None = None,
    ) -> Any:
        """Restores the sampler with the iteration. `play` loads the policy alone."""
        infos = super().load(path, load_cfg, strict, map_location)
        resumes = load_cfg is None or load_cfg.get("iteration")
        if resumes and _KEY in (infos or {}):
            self._restore_sampler(infos[_KEY])
        return infos

    def export_policy_to_onnx(
        self, path: str, filename: str = "policy.onnx", verbose: bool = False
    ) -> None:
        """With one clip, mjlab's file of the policy and that clip. With more, the policy alone."""
        has_one_clip = len(self.command.clip_ids) == 1
        exporter = MotionTrackingOnPolicyRunner if has_one_clip else MjlabOnPolicyRunner
        exporter.export_policy_to_onnx(self, path, filename, verbose)

    def _restore_sampler(self, state: dict[str, Any]) -> None:
        command = self.command
        try:
            command.sampler.load_state_dict(state)
        except QueryError as error:
            # Fine-tuning on other clips is a good use of a checkpoint.
            warnings.warn(f"the sampler starts afresh: {error}", SourceWarning, stacklevel=3)
            return
        command.sampler.set_weights(command.cfg.weights)
        # The state has put environments on other clips. Their episodes end here, unreported.
        with torch.inference_mode():
            self.env.unwrapped.episode_length_buf.zero_()
            self.env.reset()
