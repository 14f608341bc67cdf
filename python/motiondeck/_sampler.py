"""Exact draws from a whole dataset, holding only the clips that environments are on."""

from __future__ import annotations

import json
from typing import Any, Mapping, NoReturn

import numpy as np
from numpy.typing import NDArray

from motiondeck import (
    _arguments,
    _native,
    _sampler_arguments,
    _sampler_ranks,
    _sampler_state,
)
from motiondeck._arrays import to_host
from motiondeck._errors import QueryError
from motiondeck._pin import Pin
from motiondeck._sampler_arguments import by_env, check_forms, seconds, unmasked, vector, as_uint
from motiondeck._sampler_arrays import HOST, Style
from motiondeck._sampler_engine import Engine

# The options of `Pin.sample` that go with a call's rows.
_BY_ROW = ("yaw", "offset", "out", "stream")


class Sampler:
    """Gives each environment a clip and a start. `Deck.sampler` makes one.

    Draws depend on the seed, the rank and the weights, and never on the budget or on timing. A
    reset that fails changes nothing. Any thread may use it.
    """

    __module__ = "motiondeck"

    def __init__(self, link: Any, num_envs: int, weights: Any, **options: Any) -> None:
        self._link, self._num_envs = link, as_uint(num_envs, "num_envs")
        if options["rank"] is None:
            options["rank"] = _sampler_ranks.rank()
        weights, options = _sampler_arguments.weights(weights), _sampler_arguments.options(options)
        self._core = _native.Sampler(link._core, self._num_envs, weights, options)
        self._engine = Engine(link, self._core, self._num_envs)
        link._core.adopt(self._engine)
        self._gpu = None if link.device == "cpu" else int(link.device.split(":")[1])
        self._style, self._has_style = Style.usual_on(self._gpu), False
        self._captured_style: Style | None = None
        self._catalog = link._catalog

    @property
    def num_envs(self) -> int:
        """How many environments there are."""
        return self._num_envs

    @property
    def clips(self) -> Any:
        """By environment: its clip's id as int64, or -1 before its first reset.

        It is of the kind last given to `reset`, or before that first to `sample`, and on the deck's
        device unless that was NumPy. Resets update it in place.
        """
        with self._engine.exclusive():
            return self._engine.playing.get(0, self._style.on(self._gpu))

    @property
    def durations(self) -> Any:
        """By environment: its clip's length in seconds as float32, kept like `clips`."""
        with self._engine.exclusive():
            return self._engine.playing.get(1, self._style.on(self._gpu))

    def reset(
        self, env_ids: Any = None, clips: Any = None, starts: Any = None, *, stream: Any = None
    ) -> tuple[Any, Any]:
        """Gives some environments new clips, and waits for any that has yet to load.

        Args:
            env_ids: Ids, a boolean mask or a slice. The default is all. They are read on the host.
            clips: Ids or names to use in place of draws, one for each environment or one for all.
            starts: Seconds to use in place of the drawn starts, likewise.
            stream: As for `Pin.sample`.

        Returns:
            The clips as int64 and the starts as float32, of the kind and device of `env_ids`.

        Raises:
            BudgetError: The clips do not fit. The message gives a budget that would do.
        """
        given = Style.of(env_ids, clips, starts)
        if isinstance(clips, (list, tuple)) and any(isinstance(clip, str) for clip in clips):
            # NumPy would spell out the ids among the names.
            clips = np.array(clips, object)
        named = {
            "env_ids": self._spelled_out(env_ids),
            "clips": clips,
            "starts": seconds(starts, "starts"),
        }
        with self._engine.exclusive():
            self._refuse_capture("`sampler.reset`", given, stream)
            named = {name: value for name, value in named.items() if value is not None}
            arrays = self._engine.courier.fetch("`sampler.reset`", named, stream).open()
            check_forms(arrays, self._num_envs)
            arrays = by_env(arrays, self._num_envs)
            self._engine.count_reports()
            if clips is not None:
                clips = arrays["clips"].tolist()
            if starts is not None:
                starts = arrays["starts"].astype(np.float64)
            try:
                drawn = self._core.reset(arrays["env_ids"], clips, starts)
            except QueryError as error:
                raise self._with_advice(error) from None
            finally:
                self._engine.publish(stream)
            self._style, self._has_style = given or self._style, True
            style = given or (self._style if env_ids is None else HOST)
            return style.make(drawn[0], stream), style.make(drawn[1], stream)

    def sample(self, times: Any = None, env_ids: Any = None, **options: Any) -> dict[str, Any]:
        """The state of environments' clips, with the options and the costs of `Pin.sample`.

        `times` is [B] or [B, K], with a row for each of `env_ids`, or else for every environment.
        """
        if env_ids is None:
            when = options.get("frames") if times is None else times
            env_ids = _sampler_arguments.every_env(when, self._num_envs)
        elif isinstance(env_ids, slice):
            env_ids = range(self._num_envs)[env_ids]
        else:
            env_ids = unmasked(env_ids, self._num_envs)
        if not self._has_style:
            # A trainer that resumes from a checkpoint has called no `reset` to show its kind.
            self._style, self._has_style = Style.of(times) or self._style, True
        hold = self._engine.hold
        state = hold.sample(env_ids, times, **options)
        if hold._core.was_captured:
            self._captured_style = Style.of(times, options.get("frames"), env_ids)
        return state

    def draw(self, n: int, offsets: Any = None, **options: Any) -> dict[str, Any]:
        """Random windows of motion, as for an AMP discriminator. It never shifts a reset's draws.

        They come from a pool of draws, of which each call replaces `pool_turnover`. Results are
        like `clips` in kind and device, unless `yaw`, `offset` or `out` has arrays.

        Args:
            n: How many.
            offsets: K times in seconds, relative to each window's own. Results are [n, K, ...], and
                with no offsets [n, ...].
            options: Those of `Pin.sample`.
        """
        count, stream, out = as_uint(n, "n"), options.get("stream"), options.get("out")
        arrays = [
            options.get("yaw"),
            options.get("offset"),
            *(out.values() if isinstance(out, Mapping) else ()),
        ]
        given = Style.of(*arrays)
        with self._engine.exclusive():
            self._refuse_capture("`sampler.draw`", given, stream)
            style = given or self._style.on(self._gpu)
            listed = [0] if offsets is None else seconds(offsets, "offsets")
            spread = vector(to_host(listed, "offsets"), "offsets")
            # A misspelt option should be refused before the pool turns over.
            common = {name: value for name, value in options.items() if name not in _BY_ROW}
            self._engine.hold.sample(np.empty(0, np.int64), np.empty(0), **common)
            self._engine.count_reports()
            pool, rows, times = self._core.windows(count, spread.reshape(-1).tolist())
            times = times if offsets is None else times.reshape(count, spread.size)
            return Pin(pool).sample(style.make(rows, stream), style.make(times, stream), **options)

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
        named = {
            "env_ids": self._spelled_out(env_ids),
            "times": seconds(times, "times"),
            "failed": failed,
        }
        with self._engine.exclusive():
            self._refuse_capture("`sampler.report`", None, stream)
            parcel = self._engine.courier.fetch("`sampler.report`", named, stream)
            check_forms(parcel.arrays, self._num_envs)
            self._engine.report(parcel)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """By clip id: the chance of being the next draw to be queued."""
        with self._engine.settled():
            return self._core.probabilities()

    def set_weights(self, weights: Any) -> None:
        """Takes what `Deck.sampler` takes. They apply after the `lookahead` draws now queued."""
        with self._engine.settled():
            try:
                self._core.set_weights(_sampler_arguments.weights(weights))
            except QueryError as error:
                raise self._with_advice(error) from None

    def refresh(self) -> None:
        """Takes up the deck's dataset as it is now. Episodes on removed clips play on."""
        with self._engine.settled():
            _arguments.warn(self._core.refresh())
            self._catalog = self._link._catalog

    def sync(self, group: Any = None) -> None:
        """Merges what every rank was reported since the last call, leaving equal adaptive weights.

        Every rank of torch.distributed's `group` must call it. In a lone process it does nothing.
        """
        with self._engine.settled():
            _sampler_ranks.merge(self._core, self._gpu, group)

    def state_dict(self) -> dict[str, Any]:
        """All that later draws depend on, as an integer `version` and a string of `data`."""
        with self._engine.settled():
            return _sampler_state.to_dict(self._core.save())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes exactly, or warns of how the dataset, an option or the rank differs.

        Raises:
            QueryError: The state is damaged, of a newer version, or of quite other clips.
        """
        with self._engine.settled():
            try:
                notes = self._core.load(_sampler_state.from_dict(state))
            finally:
                self._engine.publish(None)
        _arguments.warn(notes)

    def stats(self) -> dict[str, Any]:
        """Counts of `episodes`, `failures` and `windows`, and of `stalls` and `stall_seconds`."""
        with self._engine.settled():
            stats: dict[str, Any] = json.loads(self._core.stats_json())
            return stats

    def close(self, *, graphs_done: bool = False) -> None:
        """Stops loading and lets every clip go, as `Pin.release` does. Twice is harmless."""
        self._engine.close()
        self._engine.hold.release(graphs_done=graphs_done)

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sampler cannot be copied or pickled; save its `state_dict()`")

    def __repr__(self) -> str:
        state = "" if self._engine.hold._core.is_open else ", closed"
        return (
            f"<motiondeck.Sampler of {self._num_envs} environments on {self._link.device}{state}>"
        )

    def _with_advice(self, error: QueryError) -> QueryError:
        if self._link._catalog is self._catalog:
            return error
        return QueryError(f"{error}. The deck's clips have changed: call `sampler.refresh()` first")

    def _spelled_out(self, env_ids: Any) -> Any:
        if env_ids is None or isinstance(env_ids, slice):
            return np.arange(self._num_envs)[env_ids or slice(None)]
        return env_ids

    def _refuse_capture(self, what: str, given: Style | None, stream: Any) -> None:
        style = given if given and given.gpu is not None else self._style.on(self._gpu)
        gpu = self._gpu if style.gpu is None and stream is not None else style.gpu
        self._engine.courier.refuse_capture(what, gpu, style.stream(stream))
        # A trainer may reset with NumPy while it captures samples of another library.
        captured = self._captured_style
        if captured and captured.kind is not style.kind:
            self._engine.courier.refuse_capture(what, captured.gpu, captured.stream())
