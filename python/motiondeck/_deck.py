"""A dataset and its cache."""

from __future__ import annotations

import json
from typing import Any, ContextManager, Generator, Iterable, Literal, Mapping

import numpy as np
from numpy.typing import NDArray

from motiondeck import _arguments, _evaluation, _native
from motiondeck._catalog import Catalog
from motiondeck._model import Profile, Skeleton
from motiondeck._pin import Pin, Slots
from motiondeck._sampler import Sampler
from motiondeck._server import Server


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

    def slots(self, clips: Any) -> Slots:
        """Like `pin`, but sampled by row: row i is on `clips[i]`. A repeated clip is held once."""
        ids = self._catalog.ids(clips)
        return Slots(self._core.slots(ids), len(ids), self)

    def sampler(
        self, num_envs: int, weights: Any = "uniform", seed: int = 0, **options: Any
    ) -> Sampler:
        """Draws clips for environments from the whole dataset, and holds only those in use.

        Args:
            num_envs: How many environments there are.
            weights: `"uniform"`, `"duration"`, `"manifest"`, `"adaptive"`, or an array by clip id.
            seed: The same on every rank.
            options: `rank`, `lookahead`, `start_prob`, `end_margin`, `bin_seconds`, `lead_in`,
                `floor`, `pool_size` and `pool_turnover`, which docs/sampler.md describes.
        """
        return Sampler(self, num_envs, weights, {"seed": seed, **options})

    def batches(
        self, clips: Any = None, *, max_clips: int | None = None, longest_first: bool = False
    ) -> Generator[tuple[NDArray[np.int64], Pin], None, None]:
        """Walks every clip once, as `(ids, pin)` batches that fit beside what others hold.

        A pin lasts until the next batch. However the loop ends, the cache is then trimmed.

        Args:
            clips: Ids or names, in place of all.
            max_clips: The most in a batch, such as the number of environments.
            longest_first: Whether to sort by duration, so that a batch's episodes end together.
        """
        return _evaluation.batches(self, clips, max_clips, longest_first)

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

    def add(
        self,
        name: str,
        fps: float,
        root_pos: Any,
        root_rot: Any,
        dof_pos: Any,
        channels: Mapping[str, Any] | None = None,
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
        """
        poses = _arguments.poses(root_pos, root_rot, dof_pos)
        return self._core.add(name, fps, poses, _arguments.channels(channels))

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
        layout: Literal["joints", "bodies"] | None = None,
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
