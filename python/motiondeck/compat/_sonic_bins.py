"""SONIC's adaptive sampling: each clip is cut into bins, which are drawn by how often they fail.

The attributes have SONIC's names, since its trainer logs them and its checkpoints hold them.
"""

from __future__ import annotations

import warnings
from typing import Any, Mapping

import torch

from motiondeck import QueryError
from motiondeck.compat._library import Library
from motiondeck.compat._slots import by_slot
from motiondeck.compat._sources import setting

_COUNTS = ("adp_samp_num_episodes", "adp_samp_num_failures")


class AdaptiveLibrary(Library):
    """A library whose weights come from the bins, if `use_adaptive_sampling`."""

    def _make_bins(self, config: Any) -> None:
        self.adaptive_sampling_cfg = config
        self.use_adaptive_sampling = bool(self._option("enable", False))
        if not self.use_adaptive_sampling:
            return
        size = self.adp_samp_bin_size = int(self._option("bin_size", 50))
        if size < 1:
            raise QueryError(f"`adaptive_sampling.bin_size` is {size}; give a number of frames")
        self.uniform_sampling_rate = self._option("uniform_sampling_rate", 0.1)
        self.adp_samp_failure_rate_max_over_mean = self._option(
            "adp_samp_failure_rate_max_over_mean", 50.0
        )
        frames = torch.tensor(self._deck.num_frames[self._ids].tolist(), device=self._on)
        self.adp_samp_num_frames = frames
        self._bin_counts = (frames + size - 1) // size
        self._first_bins = self._bin_counts.cumsum(0) - self._bin_counts
        clips, within = _runs(self._bin_counts)
        starts = within * size
        ends = torch.minimum(starts + size, frames[clips])
        # By bin: its clip, its first frame, and the frame after its last.
        self.adp_samp_bins = torch.stack([clips, starts, ends], dim=1)
        self.adp_samp_num_bins = len(clips)
        self.adp_samp_bin_motion_length = ends - starts
        self.adp_samp_bin_weights = (ends - starts) / (ends - starts).float().mean()
        if self._option("sequence_length_agnostic", True):
            self.adp_samp_bin_weights /= self._bin_counts[clips]
        ones = torch.ones(len(clips), device=self._on)
        self.adp_samp_num_failures = ones * self._option("init_num_failures", 1)
        self.adp_samp_num_episodes = self.adp_samp_num_failures.clone()
        self.adp_samp_failure_rate = ones
        self.adp_samp_failure_rate_raw = ones.clone()

    def get_state_dict(self) -> dict[str, torch.Tensor]:
        """The counts by bin, for a checkpoint."""
        return {name: getattr(self, name) for name in _COUNTS if self.use_adaptive_sampling}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the counts, unless they are for another number of bins."""
        if not self.use_adaptive_sampling or _COUNTS[0] not in state_dict:
            return
        saved = len(state_dict[_COUNTS[0]])
        own = self.adp_samp_num_bins
        if saved != own:
            message = f"ignored the counts of {saved} bins in the checkpoint, as there are {own}"
            warnings.warn(message, stacklevel=2)
            return
        for name in _COUNTS:
            getattr(self, name).copy_(torch.as_tensor(state_dict[name]))
        self.sync_and_compute_adaptive_sampling()

    def update_adaptive_sampling(
        self, failure: torch.Tensor, motion_ids: torch.Tensor, motion_time_steps: torch.Tensor
    ) -> None:
        """Counts one step of each environment, and a failure for those that failed in it."""
        clips = by_slot(self._loaded.clips, motion_ids)
        within = (motion_time_steps.long() // self.adp_samp_bin_size).clamp(min=0)
        bins = self._first_bins[clips] + torch.minimum(within, self._bin_counts[clips] - 1)
        self.adp_samp_num_episodes.index_add_(0, bins, 1 / self.adp_samp_bin_motion_length[bins])
        failures = failure.float() * self._option("failure_counts_multiplier", 1)
        self.adp_samp_num_failures.index_add_(0, bins, failures)

    def sync_and_compute_adaptive_sampling(
        self, accelerator: Any = None, sync_across_gpus: bool = False
    ) -> None:
        """Makes new probabilities from the counts, after averaging those over ranks if asked."""
        if not self.use_adaptive_sampling:
            return
        if sync_across_gpus:
            own = torch.cat([self.adp_samp_num_episodes, self.adp_samp_num_failures])
            mean = accelerator.gather(own).reshape(-1, len(own)).mean(dim=0)
            self.adp_samp_num_episodes, self.adp_samp_num_failures = mean.chunk(2)
        # With `init_num_failures` at 0, a bin may have no episode yet.
        rate = (self.adp_samp_num_failures / self.adp_samp_num_episodes).nan_to_num(0, 1)
        self.adp_samp_failure_rate = self.adp_samp_failure_rate_raw = rate
        if self._option("use_failure_rate_decay", False):
            self.adp_samp_failure_rate = self._discounted(rate)
        if self._load is not None:
            self.update_adaptive_sampling_probabilities()

    def update_adaptive_sampling_probabilities(self) -> None:
        """Makes `adp_sampling_active_prob`, over the bins of the loaded slots."""
        bins = self.adp_samp_active_motion_bins
        prob = self._bin_probabilities(bins)
        clips = self.adp_samp_bins[bins, 0]
        if self._option("max_prob_per_motion", None):
            totals = self._by_clip(prob, clips)
            capped = self._capped(totals, "max_prob_per_motion", len(clips.unique()))
            prob = prob * (capped / totals).nan_to_num(0)[clips]
        self.adp_sampling_active_prob = prob.float()

    def update_adaptive_sampling_motion_sequences(self) -> None:
        """Makes the weights that the next load draws its clips by."""
        self.adp_sampling_prob = self._bin_probabilities(slice(None))
        totals = self._by_clip(self.adp_sampling_prob, self.adp_samp_bins[:, 0])
        self._sampling_prob = self._capped(totals, "max_prob_per_motion", len(totals)).float()

    def update_adaptive_sampling_motion_frames(self) -> None:
        """Lists the bins of the loaded slots, slot after slot."""
        clips = self._loaded.clips
        self._active_slots, within = _runs(self._bin_counts[clips])
        self.adp_samp_active_motion_bins = self._first_bins[clips[self._active_slots]] + within
        self.update_adaptive_sampling_probabilities()

    def sample_motion_ids_and_time_steps(self, n: int) -> tuple[torch.Tensor, torch.Tensor]:
        """`n` slots and a frame of each: in a random bin, or a little before it."""
        drawn = torch.multinomial(self.adp_sampling_active_prob, max(n, 1), replacement=True)[:n]
        _, start, end = self.adp_samp_bins[self.adp_samp_active_motion_bins[drawn]].unbind(1)
        steps = start + (torch.rand(n, device=self._on) * (end - start)).long()
        lead = self._option("pre_failure_sample_window", 0)
        if lead > 0:
            steps = (steps - torch.randint(lead, (n,), device=self._on)).clamp(min=0)
        return self._active_slots[drawn], steps.int()

    def _option(self, name: str, default: Any) -> Any:
        return setting(self.adaptive_sampling_cfg, name, default)

    def _bin_probabilities(self, bins: torch.Tensor | slice) -> torch.Tensor:
        rate = self.adp_samp_failure_rate[bins].double()
        rate = torch.minimum(rate, rate.mean() * self.adp_samp_failure_rate_max_over_mean)
        uniform = 1 / len(rate)
        share = self.uniform_sampling_rate
        prob = (1 - share) * (rate / rate.sum()).nan_to_num(uniform) + share * uniform
        prob *= self.adp_samp_bin_weights[bins]
        return self._capped(prob / prob.sum(), "max_prob_per_bin", len(prob))

    def _capped(self, prob: torch.Tensor, option: str, count: int) -> torch.Tensor:
        """Cuts off what is over an option's limit, if `count` values can meet it, and rescales."""
        limit = self._option(option, 0)
        limit = (
            self.adp_samp_failure_rate_max_over_mean / count if limit == "auto" else float(limit)
        )
        if limit * count <= 1:
            return prob
        capped = prob.clamp(max=limit)
        return capped / capped.sum()

    def _by_clip(self, prob: torch.Tensor, clips: torch.Tensor) -> torch.Tensor:
        return prob.new_zeros(self._num_unique_motions).index_add_(0, clips, prob)

    def _discounted(self, rate: torch.Tensor) -> torch.Tensor:
        """Adds to each bin those after it in its clip, by powers of `decay_gamma`."""
        clips = self.adp_samp_bins[:, 0]
        decay = self._option("decay_gamma", 0.99)
        longest = int(self._bin_counts.max())
        total = rate.clone()
        reach = 1
        while reach < longest:
            total[:-reach] += decay**reach * total[reach:] * (clips[:-reach] == clips[reach:])
            reach *= 2
        return total


def _runs(counts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For runs of these lengths laid end to end: each item's run, and its place in that."""
    runs = torch.repeat_interleave(counts)
    return runs, torch.arange(len(runs), device=counts.device) - (counts.cumsum(0) - counts)[runs]
