"""A dataset and its cache, and the server that shows them."""

from __future__ import annotations

import json
import os
import pathlib
from contextlib import suppress
from functools import lru_cache
from typing import Any, ContextManager, Generator, Iterable, Literal, Mapping, Tuple

import numpy as np
from numpy.typing import NDArray

from motiondeck import _arguments, _native
from motiondeck._arrays import framework_of, to_host
from motiondeck._errors import BudgetError, Error, QueryError
from motiondeck._evaluator import Evaluator
from motiondeck._model import Profile, SharedList, Skeleton, skeleton_of
from motiondeck._pin import Pin, Slots
from motiondeck._sampler import Sampler, as_uint

_Batch = Tuple["NDArray[np.int64]", Pin]
_cached = lru_cache(maxsize=None)
# Keeps servers alive, since a caller such as `deck.serve().url` keeps no reference to one.
_RUNNING: set[Server] = set()


class Deck(ContextManager["Deck"]):
    """Clips, and a cache of them on one device. `motiondeck.open` and `connect` make one.

    Any thread may use it. Arrays by id are read-only, and a removed clip keeps its place in them.
    """

    def __init__(self, core: _native.Deck) -> None:
        self._core = core
        self._last_catalog: Catalog | None = None

    def __len__(self) -> int:
        return len(self._catalog.core)

    @property
    def device(self) -> str:
        """Where the cache is: `cpu` or `cuda:N`."""
        return self._core.device

    @property
    def hash(self) -> str:
        """A digest that changes whenever an id, a name or a clip's content does."""
        return self._catalog.core.hash()

    @property
    def names(self) -> list[str]:
        """The clips' names, by id."""
        return self._catalog.names()

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The path of each file or clip that could not be read, and the reason."""
        return self._core.skipped()

    @property
    def notes(self) -> list[tuple[str, str]]:
        """Each assumption and warning of the import, after the path of its file."""
        return self._core.notes()

    def ids(self, names: str | Iterable[str]) -> NDArray[np.int64]:
        """The ids of the clips with these names."""
        return self._catalog.ids(names)

    @property
    def source_order(self) -> NDArray[np.int64]:
        """The ids, in the order of the manifest or files that they came from."""
        return self._catalog.column("source_order")

    @property
    def durations(self) -> NDArray[np.float64]:
        """Each clip's seconds from its first frame to its last, by id."""
        return self._catalog.column("durations")

    @property
    def num_frames(self) -> NDArray[np.int64]:
        """Each clip's number of frames, by id."""
        return self._catalog.column("num_frames")

    @property
    def fps(self) -> NDArray[np.float64]:
        """Each clip's frame rate, by id."""
        return self._catalog.column("fps")

    @property
    def loops(self) -> NDArray[np.bool_]:
        """Whether each clip's source marks it as a cycle, by id."""
        return self._catalog.column("loops")

    @property
    def weights(self) -> NDArray[np.float64]:
        """The weight that a manifest gave each clip, and otherwise 1, by id."""
        return self._catalog.column("weights")

    @property
    def body_names(self) -> list[str]:
        """The bodies, in the order of a sample. Where skeletons are mixed, use `skeleton`."""
        return self.skeleton().body_names

    @property
    def dof_names(self) -> list[str]:
        """The dofs, in the order of a sample. Where skeletons are mixed, use `skeleton`."""
        return self.skeleton().dof_names

    def skeleton(self, clip: int | str | None = None) -> Skeleton:
        """A clip's skeleton. The clip may be left out where all have the same."""
        return self._catalog.skeleton(clip)

    def pin(self, clips: Any = None) -> Pin:
        """Loads clips, given by id or name, and holds them until released. The default is all.

        Raises:
            BudgetError: They do not all fit. Nothing was evicted.
        """
        catalog = self._catalog
        ids = catalog.column("live_ids") if clips is None else np.unique(catalog.ids(clips))
        return Pin(self._core.pin(catalog.core, ids), len(ids))

    def slots(self, clips: Any, *, name: str | None = None) -> Slots:
        """Like `pin`, but sampled by row: row i is on `clips[i]`. A repeated clip is held once.

        `stats` and a `BudgetError` list the pin among the cache's holders by its `name`.
        """
        ids = self._catalog.ids(clips)
        return Slots(self._core.slots(ids, name), len(ids), self)

    def sampler(
        self,
        num_envs: int,
        weights: Any = "uniform",
        seed: int = 0,
        *,
        clips: Any = None,
        base_weights: Any = None,
        **options: Any,
    ) -> Sampler:
        """Draws clips for environments from the whole dataset, and holds only those in use.

        Args:
            num_envs: How many environments there are.
            weights: `"uniform"`, `"duration"`, `"manifest"`, `"adaptive"`, or an array by clip id.
            seed: The same on every rank.
            clips: Ids or names of the only clips to draw, such as a training split.
            base_weights: Fixed weights that multiply `weights`: `"duration"`, `"manifest"`, or an
                array by clip id.
            options: `rank`, `lookahead`, `start_prob`, `end_margin`, `bin_seconds`, `lead_in`,
                `floor`, `pool_size` and `pool_turnover`, which docs/sampler.md describes.
        """
        ids = None if clips is None else self._catalog.ids(clips).tolist()
        return Sampler(self, num_envs, weights, ids, base_weights, {"seed": seed, **options})

    def batches(
        self, clips: Any = None, *, max_clips: int | None = None, longest_first: bool = False
    ) -> Generator[_Batch, None, None]:
        """Walks every clip once, as `(ids, pin)` batches that fit beside what others hold.

        A pin lasts until the next batch. However the loop ends, the cache is then trimmed.

        Args:
            clips: Ids or names, in place of all.
            max_clips: The most in a batch, such as the number of environments.
            longest_first: Whether to sort by duration, so that a batch's episodes end together.
        """
        catalog = self._catalog
        ids = catalog.column("live_ids") if clips is None else catalog.ids(clips)
        ids = ids[np.sort(np.unique(ids, return_index=True)[1])]
        if longest_first:
            ids = ids[np.argsort(-catalog.column("durations")[ids], kind="stable")]
        most = len(ids) if max_clips is None else as_uint(max_clips, "max_clips")
        if max_clips == 0:
            raise QueryError("`max_clips` is 0; give 1 or more, or None for as many as fit")
        return self._walk(catalog, ids, most)

    def evaluator(
        self,
        protocols: str | Iterable[str],
        dt: float,
        bodies: Iterable[str] | None = None,
        *,
        dofs: Iterable[str] | None = None,
        anchor: str | None = None,
        subsets: Mapping[str, Iterable[str]] | None = None,
    ) -> Evaluator:
        """Scores a policy on the clips as they are now, by one trainer's protocol or by several.

        Args:
            protocols: `"phc"`, `"sonic"`, `"holomotion"` or `"mjlab"`, or a list of them.
            dt: The seconds between the policy's steps.
            bodies: The names of the bodies in the arrays that you record. The default is all.
            dofs: Likewise for the dofs.
            anchor: The body that takes the place of each protocol's own anchor.
            subsets: Bodies that take the place of a protocol's own, by the name of their subset.
                docs/evaluation.md lists the subsets, and their defaults for the G1 and SMPL.
        """
        keywords = bodies, dofs, anchor, subsets
        evaluator = Evaluator(_native.Evaluator(self._core, protocols, dt, keywords), self._core)
        self._core.adopt(evaluator)
        return evaluator

    def table(
        self, columns: str | Iterable[str] | None = None, *, where: str | Iterable[str] = ()
    ) -> dict[str, Any]:
        """Columns with a row for each clip, in the order of ids, for pandas, polars or DuckDB.

        They are `clip` (the id), `name`, `duration`, the labels, `flags` and `failure_rate`. The
        first use of `flags` checks every clip, which takes a while. See docs/table.md.

        Args:
            columns: The only columns to give.
            where: Terms that each clip must meet: `"column=value"`, `"column!=value"`,
                `"column<number"`, `"column>number"`, or a word in its name or any label.
        """
        return _native.table(self._core, columns, where)

    def read(
        self,
        clip: int | str,
        *,
        fields: str | Iterable[str] | None = None,
        bodies: str | Iterable[str] | None = None,
        dofs: str | Iterable[str] | None = None,
        quat: Literal["xyzw", "wxyz"] = "xyzw",
        vel_at: Literal["link", "com"] = "link",
    ) -> dict[str, NDArray[np.float32]]:
        """Every frame of one clip, as NumPy arrays. It needs no pin, and no room in the cache.

        The options are as for `Pin.sample`.
        """
        options = fields, bodies, dofs, quat, False, vel_at, None
        return self._core.read(self._catalog.id(clip), options)

    def similar(self, clip: int | str, count: int = 10) -> NDArray[np.int64]:
        """The ids of the `count` other clips that move most like `clip`, nearest first.

        Place, heading and frame rate do not count, and only clips with the same bodies are
        compared. The first call reads every clip whose features are not in the store yet.
        """
        nearest = self._core.similar(self._catalog.id(clip), as_uint(count, "count"))
        return np.array(nearest, np.int64)

    def check(
        self, clips: Any = None, **thresholds: float | Literal["off"]
    ) -> dict[str, list[dict[str, Any]]]:
        """Scans for faults, and gives the flags of each clip that has any, by the clip's name.

        A flag is as in `motiondeck check --json`. The scan leaves the cache alone.

        Args:
            clips: Ids or names, in place of all.
            thresholds: A number or `"off"` for any fault of docs/faults.md, as in `joint_jump=20`.
        """
        catalog = self._catalog
        ids = catalog.column("live_ids") if clips is None else np.unique(catalog.ids(clips))
        return dict(json.loads(self._core.flags_json(ids, thresholds)))

    def add(
        self,
        name: str,
        fps: float,
        root_pos: Any,
        root_rot: Any,
        dof_pos: Any,
        channels: Mapping[str, Any] | None = None,
        *,
        profile: Profile | None = None,
    ) -> int:
        """Adds a clip to a deck from `open`, and returns its id. Pins that exist do not see it.

        Args:
            name: The clip's name, which no other clip may have.
            fps: Frames a second.
            root_pos: [T, 3].
            root_rot: [T, 4], as xyzw.
            dof_pos: [T, D], in the order of `dof_names`.
            channels: [T, ...] arrays by name. Booleans blend as flags and numbers linearly; a pair
                `(array, rule)` chooses `"linear"`, `"slerp"`, `"hold"` or `"either"`.
            profile: The trainer whose tables to make. `phc-robot` and `sonic` place the bodies by a
                channel `local_aa` if there is one: [T, J, 3], each body's turn from its rest.
        """
        poses = _arguments.poses(root_pos, root_rot, dof_pos)
        return self._core.add(name, fps, poses, _arguments.channels(channels), profile)

    def export(
        self,
        path: _arguments.Path,
        format: str | None = None,
        clips: Any = None,
        *,
        force: bool = False,
        joint_order: Literal["mjcf", "isaac"] | None = None,
        joint_names: Iterable[str] | None = None,
        extra_bodies: int | None = None,
        torch: bool = False,
    ) -> list[pathlib.Path]:
        """Writes clips as the deck holds them, added ones too, and returns the paths.

        Either every file is written or none is. What a format cannot hold is a `SourceWarning`.

        Args:
            path: One file with the format's extension, or a folder, which gets one file a clip.
            format: As in docs/export.md. A `.deck`, `.csv`, `.bvh` or `.motion` needs none.
            clips: Ids or names, in place of all.
            force: Whether to replace files that exist. The deck's own sources are never replaced.
            joint_order: For `beyondmimic`, `amp` and `csv`: the order to write.
            joint_names: Your simulator's own list of joints, in place of that order.
            extra_bodies: For `phc`: how many bodies the trainer's `extend_config` adds.
            torch: For `phc`: whether to write a SMPL clip's root position as a tensor.
        """
        ids = None if clips is None else self._catalog.ids(clips)
        rows = None if extra_bodies is None else as_uint(extra_bodies, "extra_bodies")
        keywords = format, joint_order, joint_names, rows, torch, force
        paths, warnings = self._core.export(os.fsdecode(path), ids, keywords)
        _arguments.warn(warnings)
        return paths

    def copy(self) -> Deck:
        """A deck of the clips as they are now, with their ids, in the same cache. It costs little.

        What is added to the copy is freed with it. Closing this deck closes it too.
        """
        copy = Deck(self._core.copy())
        self._core.adopt(copy)
        return copy

    def remove(self, name: str | int) -> None:
        """Takes a clip out of the dataset. Pins keep it, and no other clip gets its id."""
        self._core.remove(self._catalog.id(name))

    def stats(self) -> dict[str, Any]:
        """The cache's accounts, its holders and the host's memory, as in `GET /v1/stats`."""
        stats: dict[str, Any] = json.loads(self._core.stats_json())
        return stats

    def trim(self) -> None:
        """Drops every unheld clip, and gives its memory back to the device."""
        self._core.trim()

    def refresh(self) -> None:
        """Picks up new, changed and deleted clips. Ids stay, and pins keep what they hold."""
        known = self._core.warnings()
        self._core.refresh()
        _arguments.warn(it for it in self._core.warnings() if it not in known)

    def variant(
        self,
        *,
        layout: Literal["joints", "compact", "bodies"] | None = None,
        profile: Profile | None = None,
        extra_bodies: Iterable[Any] | None = None,
    ) -> Deck:
        """A deck of the same sources imported another way, in the same cache.

        It reads the files as they are now, and follows what `add` and `remove` have done so far.
        Closing this deck closes it too.

        Args:
            layout: How clips are stored and blended. The default is this deck's.
            profile: The trainer whose tables to make.
            extra_bodies: Bodies to fix to the robot's, as for `motiondeck.open`.
        """
        core = self._core.variant(layout, profile, _arguments.extra_bodies(extra_bodies))
        variant = Deck(core)
        self._core.adopt(variant)
        known = self._core.warnings()
        _arguments.warn(it for it in core.warnings() if it not in known)
        return variant

    def blank(self, skeleton: Skeleton) -> Deck:
        """A deck with no clips, in the same cache and layout, to `add` clips of `skeleton` to.

        Their host memory is freed with it, so it suits clips that are made anew at each load.
        Closing this deck closes it too.
        """
        if not isinstance(skeleton, Skeleton):
            raise QueryError(f"`skeleton` is {skeleton!r}; give a `Skeleton`")
        blank = Deck(self._core.blank(skeleton._model))
        self._core.adopt(blank)
        return blank

    def serve(
        self,
        port: int = 8642,
        *,
        host: str = "127.0.0.1",
        token: str | None = None,
        no_auth: bool = False,
    ) -> Server:
        """Serves the viewer and the HTTP API from this cache, until it or the deck is closed.

        Port 0 picks a free one. It answers only this user and root, on loopback, unless it has a
        `token` or `no_auth`.
        """
        server = Server(*self._core.serve(host, port, token, no_auth))
        self._core.adopt(server)
        return server

    def log_rollout(
        self, clip: int | str, start: float, dt: float, root_pos: Any, root_rot: Any, dof_pos: Any
    ) -> None:
        """Shows what a policy did as a ghost beside `clip` in the viewer.

        The arrays are as for `add`, with a row every `dt` seconds from `start` in the clip.
        """
        poses = _arguments.poses(root_pos, root_rot, dof_pos)
        self._core.log_rollout(self._catalog.id(clip), start, dt, poses)

    def close(self) -> None:
        """Ends the deck's pins, samplers and servers, and frees its cache. Twice is harmless."""
        self._core.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self._core)

    def __reduce__(self) -> tuple[type[Deck], tuple[_native.Deck]]:
        return Deck, (self._core,)

    @property
    def _catalog(self) -> Catalog:
        """The lists of the clips as they are now. They stay readable once the deck is closed."""
        dataset = self._core.dataset()
        catalog = self._last_catalog
        if catalog is None or catalog.core is not dataset:
            catalog = self._last_catalog = Catalog(dataset)
        return catalog

    def _walk(
        self, catalog: Catalog, ids: NDArray[Any], most: int
    ) -> Generator[_Batch, None, None]:
        """Pins from the dataset of `catalog`, so that a refresh meanwhile cannot upset the walk."""
        skeletons = catalog.column("skeletons")[ids]
        try:
            for skeleton in dict.fromkeys(skeletons.tolist()):
                left = ids[skeletons == skeleton]
                while len(left):
                    batch, pin = self._pin_first(catalog, left[:most])
                    left = left[len(batch) :]
                    with pin:
                        yield batch, pin
        finally:
            # A deck that has closed, or lost its server, has nothing to give back.
            with suppress(Error):
                self.trim()
        self._core.check()

    def _pin_first(self, catalog: Catalog, ids: NDArray[Any]) -> _Batch:
        """Only the cache knows what fits, with its tables and shared clips. A refusal is cheap."""
        while True:
            try:
                return ids.copy(), Pin(self._core.pin(catalog.core, ids), len(ids))
            except BudgetError:
                if len(ids) == 1:
                    raise
            ends = np.cumsum(catalog.column("bytes")[ids])
            budget = max(cache["budget_bytes"] for cache in self.stats()["caches"])
            fitting = np.searchsorted(ends, min(0.9 * ends[-1], budget), "right")
            ids = ids[: max(int(fitting), 1)]


class Server(ContextManager["Server"]):
    """What `Deck.serve` returns. It serves in the background until it or its deck is closed.

    Attributes:
        url: The address of the viewer and the API, such as `http://127.0.0.1:8642`.
        viewer_link: What to open in a browser: `url`, with a secret if the server asks for a token.
    """

    def __init__(self, core: _native.Server, url: str, viewer_link: str) -> None:
        self._core = core
        self.url = url
        self.viewer_link = viewer_link
        _RUNNING.add(self)

    def close(self) -> None:
        """Gives requests in progress 5 s to finish, and ends its leases. Twice is harmless."""
        self._core.close()
        _RUNNING.discard(self)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<motiondeck.Server at {self.url}{'' if self in _RUNNING else ', closed'}>"


class Catalog:
    """One dataset's lists, each made when it is first asked for."""

    def __init__(self, core: _native.Dataset) -> None:
        self.core = core
        self.names = _cached(lambda: SharedList(core.names()))
        self.column = _cached(lambda name: _read_only(core.column(name)))
        self._skeleton = _cached(lambda index: skeleton_of(core.model_json(index), index))

    def skeleton(self, clip: Any) -> Skeleton:
        """A clip's skeleton, or with `None` the one that all the clips have."""
        return self._skeleton(self.core.skeleton_id(None if clip is None else self.id(clip)))

    def id(self, clip: Any) -> int:
        """The id of a clip that is given by name or id."""
        plain = to_host(clip).tolist() if framework_of(clip) else clip
        return int(self.core.ids([plain])[0])

    def ids(self, clips: Any) -> NDArray[np.int64]:
        """The ids of one clip or of any collection of clips, given by name or id."""
        if framework_of(clips):
            clips = to_host(clips, "clips").ravel().tolist()
        elif isinstance(clips, (str, bytes)) or not hasattr(clips, "__iter__"):
            clips = [clips]
        return self.core.ids(list(clips))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
