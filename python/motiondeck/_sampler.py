"""Exact draws from a whole dataset, holding only the clips that environments are on."""

from __future__ import annotations

import base64
import json
import operator
from typing import TYPE_CHECKING, Any, ContextManager, Mapping, NoReturn

import numpy as np
from numpy.typing import NDArray

from motiondeck import _arguments, _native, _sampler_ranks
from motiondeck._arrays import NUMPY, framework_of, to_host
from motiondeck._errors import QueryError
from motiondeck._pin import Pin
from motiondeck._sampler_arrays import (
    HOST,
    ArraySpec,
    Frameworks,
    borrow,
    mask_to_ids,
    seconds_on_host,
)

if TYPE_CHECKING:
    from motiondeck._deck import Deck
    from motiondeck._tracker import Tracker

# A saved state's bytes begin with their version.
_VERSION_BYTES = 4


class Sampler(ContextManager["Sampler"]):
    """Gives each environment a clip and a start. `Deck.sampler` makes one.

    Draws depend on the seed, the rank and the weights. They never depend on timing, nor on the
    budget while `stats()["deferred"]` is 0. A reset that fails changes nothing. Any thread may use
    a sampler.
    """

    def __init__(
        self,
        deck: Deck,
        num_envs: int,
        weights: Any,
        clips: list[int] | None,
        base_weights: Any,
        options: dict[str, Any],
    ) -> None:
        if options.get("rank") is None:
            options["rank"] = _sampler_ranks.rank()
        self._num_envs = as_uint(num_envs, "num_envs")
        self._device = deck.device
        base = None if base_weights is None else _weights(base_weights, "base_weights")
        self._core = _native.Sampler(
            deck._core, self._num_envs, _weights(weights), clips, base, options
        )
        self._pin = Pin(self._core.pin())
        gpu = None if deck.device == "cpu" else int(deck.device.split(":")[1])
        self._frameworks = Frameworks(self._core, gpu)
        deck._core.adopt(self)

    @property
    def num_envs(self) -> int:
        """How many environments there are."""
        return self._num_envs

    @property
    def clips(self) -> Any:
        """By environment: its clip's id as int64, or -1 before its first reset.

        Resets update the array in place, so change only a copy. Its framework is the one last given
        to `reset`, and it is on the deck's device unless that framework is NumPy.
        """
        return self._frameworks.env_array("clips", self._num_envs, "int64")

    @property
    def durations(self) -> Any:
        """By environment: its clip's length in seconds as float32, updated like `clips`."""
        return self._frameworks.env_array("durations", self._num_envs, "float32")

    def reset(
        self,
        env_ids: Any = None,
        clips: Any = None,
        starts: Any = None,
        *,
        training: bool = True,
        stream: Any = None,
    ) -> tuple[Any, Any]:
        """Gives some environments new clips, and waits for any that has yet to load.

        Args:
            env_ids: Ids, a boolean mask or a slice. The default is all. They are read on the host.
            clips: Ids or names to use in place of draws, one for each environment or one for all.
            starts: Seconds to use in place of the drawn starts, likewise.
            training: False for an evaluation or a replay, whose episodes and reports then count
                for nothing in the weights, the draws and `stats`. It needs `clips`, and `starts`
                defaults to 0.
            stream: As for `Pin.sample`.

        Returns:
            The clips as int64 and the starts as float32, in the framework and on the device of
            `env_ids`.

        Raises:
            BudgetError: Forced clips do not fit, or at the first drawn reset, the environments'
                usual clips would not. The message gives a budget that would do. A later draw that
                does not fit waits for room, and its environment plays a clip that is already held.
        """
        frameworks = self._frameworks
        given = ArraySpec.of(env_ids, clips, starts)
        named = {"env_ids": self._ids(env_ids), "clips": self._clip_ids(clips), "starts": starts}
        with frameworks.changing_clips("`sampler.reset`", given, stream) as on:
            arrays = borrow("`sampler.reset`", named, stream)
            drawn, begins, warning = self._core.reset(*arrays, on, not training)
        if warning:
            _arguments.warn([warning])
        frameworks.preferred = given or frameworks.spec
        spec = given or (frameworks.spec if env_ids is None else HOST)
        return spec.make(drawn, stream), spec.make(begins, stream)

    def sample(self, times: Any = None, env_ids: Any = None, **options: Any) -> dict[str, Any]:
        """The state of environments' clips, with the options and the costs of `Pin.sample`.

        `times` is [B] or [B, K], with a row for each of `env_ids`, or else for every environment.
        """
        frameworks = self._frameworks
        # A trainer that resumes from a checkpoint has called no `reset` to show its framework.
        frameworks.preferred = frameworks.preferred or ArraySpec.of(times)
        if isinstance(env_ids, slice):
            env_ids = range(self._num_envs)[env_ids]
        elif env_ids is not None:
            env_ids = mask_to_ids(env_ids, self._num_envs)
        state = self._pin.sample(env_ids, times, **options)
        if self._pin.was_captured and frameworks.captured is None:
            results = state.values()
            frameworks.captured = ArraySpec.of(times, options.get("frames"), env_ids, *results)
        return state

    def tracker(self, anchor: str | None = None, **options: Any) -> Tracker:
        """A tracker of every environment's clip, with the options of `Pin.tracker`."""
        tracker = self._pin.tracker(anchor, **options)
        tracker._frameworks = self._frameworks
        return tracker

    def draw(self, n: int, offsets: Any = None, **options: Any) -> dict[str, Any]:
        """Random windows of motion, as for an AMP discriminator. It never shifts a reset's draws.

        They come from a pool of draws, of which each call replaces `pool_turnover`. Results are
        like `clips` in framework and device, unless `yaw`, `offset` or `out` has arrays.

        Args:
            n: How many.
            offsets: K times in seconds, relative to each window's own. Results are [n, K, ...], and
                with no offsets [n, ...].
            options: Those of `Pin.sample`.
        """
        count = as_uint(n, "n")
        stream = options.get("stream")
        out = options.get("out")
        results = out.values() if isinstance(out, Mapping) else ()
        given = ArraySpec.of(options.get("yaw"), options.get("offset"), *results)
        spec = given or self._frameworks.spec.on(self._frameworks.gpu)
        spread = seconds_on_host(0 if offsets is None else offsets, "offsets")
        shape = (count,) if offsets is None else (count, spread.size)

        def sample(pool: _native.Pin, rows: NDArray[Any], times: NDArray[Any]) -> dict[str, Any]:
            query = spec.make(rows, stream), spec.make(times.reshape(shape), stream)
            return Pin(pool).sample(*query, **options)

        on = self._frameworks.stream("`sampler.draw`", given, stream)
        state, warning = self._core.draw(count, spread, on, sample)
        if warning:
            _arguments.warn([warning])
        return state

    def report(self, env_ids: Any, times: Any, failed: Any, *, stream: Any = None) -> None:
        """Says how far environments have got, for adaptive weights and the viewer.

        Call it every step, or only as episodes end, but before their `reset`. It never waits for a
        GPU, so a bad value there is raised by a later call. The arrays may be changed at once.

        Args:
            env_ids: As for `reset`. With a mask, the others may cover every environment.
            times: Seconds into each one's clip.
            failed: Whether each has failed there.
            stream: As for `Pin.sample`.
        """
        self._frameworks.stream("`sampler.report`", ArraySpec.of(env_ids, times, failed), stream)
        named = {"env_ids": self._ids(env_ids), "times": times, "failed": failed}
        arrays, on = borrow("`sampler.report`", named, stream)
        self._core.report(arrays, on)
        if on:
            # The caller may overwrite the arrays at once, on their framework's current stream.
            for spec in map(ArraySpec.of, named.values()):
                if spec and spec.gpu is not None:
                    spec.framework.join(*on)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """By clip id: the chance of being the next draw to be queued."""
        return self._core.probabilities()

    def set_weights(self, weights: Any) -> None:
        """Takes what `Deck.sampler` takes. They apply after the `lookahead` draws now queued."""
        self._core.set_weights(_weights(weights))

    def refresh(self) -> None:
        """Takes up the deck's dataset as it is now. Episodes on removed clips play on."""
        with self._frameworks.changing_clips("`sampler.refresh`", None, None) as on:
            notes = self._core.refresh(on)
        _arguments.warn(notes)

    def sync(self, group: Any = None) -> None:
        """Merges what every rank was reported since the last call, leaving equal adaptive weights.

        Every rank of torch.distributed's `group` must call it. In a lone process it does nothing.
        """
        self._core.check_open()
        _sampler_ranks.merge(self._core, self._frameworks.gpu, group)

    def state_dict(self) -> dict[str, Any]:
        """All that later draws depend on, as an integer `version` and a string of `data`."""
        saved = self._core.save()
        version = int.from_bytes(saved[:_VERSION_BYTES], "little")
        return {"version": version, "data": base64.b64encode(saved[_VERSION_BYTES:]).decode()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes exactly, or warns of how the dataset, an option or the rank differs.

        Raises:
            QueryError: The state is damaged, of a newer version, or of quite other clips.
        """
        with self._frameworks.changing_clips("`sampler.load_state_dict`", None, None) as on:
            notes = self._core.load(_state_bytes(state), on)
        _arguments.warn(notes)

    def stats(self) -> dict[str, Any]:
        """Figures to log once an iteration.

        The counts are `episodes`, `failures`, `deferred`, `windows`, `stalls` and `stall_seconds`.
        `entropy`, in nats, and `top_probability` are those of `probabilities`.
        """
        stats: dict[str, Any] = json.loads(self._core.stats_json())
        return stats

    def close(self, *, graphs_done: bool = False) -> None:
        """Stops loading and lets every clip go, as `Pin.release` does. Twice is harmless."""
        self._core.close()
        self._pin.release(graphs_done=graphs_done)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sampler cannot be copied or pickled; save its `state_dict()`")

    def __repr__(self) -> str:
        state = "" if self._pin._core.is_open else ", closed"
        return f"<motiondeck.Sampler of {self._num_envs} environments on {self._device}{state}>"

    def _ids(self, env_ids: Any) -> Any:
        """Turns a slice into ids."""
        if isinstance(env_ids, slice):
            return np.arange(*env_ids.indices(self._num_envs))
        return env_ids

    def _clip_ids(self, clips: Any) -> Any:
        """Turns any names among the clips into ids."""
        is_plain = clips is not None and framework_of(clips) in (None, NUMPY)
        if not is_plain or to_host(clips, "clips").dtype.kind not in "OU":
            return clips
        # Converted afresh, since NumPy turns the ids in a list that also has names into strings.
        mixed = np.array(clips, object)
        ids = [self._core.clip_id(clip) if isinstance(clip, str) else clip for clip in mixed.flat]
        return np.reshape(ids, mixed.shape).tolist()


def as_uint(value: Any, name: str) -> int:
    try:
        if not isinstance(value, bool) and 0 <= operator.index(value) < 2**32:
            return operator.index(value)
    except TypeError:
        pass
    raise QueryError(f"`{name}` is {value!r}; give an integer from 0 to below 2**32")


def _weights(given: Any, name: str = "weights") -> str | NDArray[np.float64]:
    if isinstance(given, str):
        return given
    array = to_host(given, name)
    if array.dtype.kind not in "fiub" or array.ndim > 1:
        raise QueryError(
            f"`{name}` is {array.dtype.name} of shape {array.shape}; give a number for each clip"
        )
    return array.astype(np.float64).reshape(-1)


def _state_bytes(state: Any) -> bytes:
    if not (isinstance(state, Mapping) and isinstance(state.get("version"), int)):
        raise QueryError("this is not a sampler's state; give what `state_dict` returned")
    try:
        version: bytes = state["version"].to_bytes(_VERSION_BYTES, "little")
        # A newer version may have no `data`, and should be refused for being newer.
        return version + base64.b64decode(state.get("data", ""), validate=True)
    except (OverflowError, TypeError, ValueError) as cause:
        raise QueryError(
            f"the sampler's state is damaged: {cause}; load another checkpoint, or go on without it"
        ) from None
