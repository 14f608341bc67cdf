"""The two ways to get a deck."""

from __future__ import annotations

import itertools
import os
from typing import Any, Iterable, Literal, Mapping, Sequence, Union

from motiondeck import _arguments, _native
from motiondeck._arguments import Path
from motiondeck._deck import Deck
from motiondeck._model import Profile, Skeleton

Source = Union[Path, Mapping[str, Any]]
Robot = Union[Path, Skeleton]


def open(
    sources: Source | Iterable[Source] | None = None,
    *more_sources: Source,
    robot: Robot | Iterable[Robot] | None = None,
    device: Any = "auto",
    budget: int | str | None = None,
    layout: Literal["joints", "compact", "bodies"] | None = None,
    velocities: Literal["file", "central"] | None = None,
    resample: float | None = None,
    repair: str | Sequence[str] | None = None,
    contacts: bool = False,
    fps: float | None = None,
    source_quat: Literal["xyzw", "wxyz"] | None = None,
    source_joint_order: Literal["mjcf", "isaac"] | None = None,
    scale: float | None = None,
    up: Literal["x", "y", "z"] | None = None,
    keys: Mapping[str, str] | str | None = None,
    as_is: bool = False,
    match_joints: bool = False,
    mirror: bool | Literal["only"] = False,
    labels: Path | Iterable[Path] | None = None,
    root: Path | None = None,
    store: Path | None = None,
    strict: bool = False,
    extra_bodies: Iterable[Any] | None = None,
    profile: Profile | None = None,
) -> Deck:
    """Imports clips, or reuses their last import, and opens an empty cache in this process.

    Whatever it assumes, skips or falls back to is a `SourceWarning`.

    Args:
        sources: Files, folders, manifests, `.deck`s or their URLs, and dicts with the keys of a
            manifest's entry. With none, the demo.
        robot: The MJCF or URDF model or a `Skeleton`, or several for a folder that mixes robots.
        device: `"cpu"`, `"cuda:N"`, a `torch.device`, or `"auto"` for this rank's GPU if usable.
        budget: The cache's hard limit, in bytes or as `"2GiB"`. The default is a quarter of the
            device's memory.
        layout: How clips are stored and blended. The default is a `.deck`'s own, or `"joints"`.
        velocities: Where those of the `bodies` layout come from.
        resample: A frame rate to bring every clip to, keeping its duration.
        repair: Any of `"ground"`, `"skating"` and `"spikes"`, as a list or with commas. `notes`
            says what each changed.
        contacts: Whether to add the channel `contacts`, with a flag for each body, to clips that
            have none.
        fps: The frame rate of files that store none, such as CSV.
        source_quat: The quaternion order of files that cannot tell.
        source_joint_order: The joint order of files that cannot tell.
        scale: Metres in one of a file's units.
        up: The axis of the files that points up.
        keys: Where files of no known format keep `root_pos`, `root_rot` and `dof_pos`, or `qpos`:
            a dict from those to the file's keys, or text such as `"qpos=states"`.
        as_is: Whether to read files as the options say, even where the motion shows another
            order or another robot.
        match_joints: Whether to fit named joints to another revision of the robot. Extra joints
            are dropped, and missing ones rest at zero.
        mirror: Whether to add `NAME_mirror` for each clip, with left and right swapped. `"only"`
            leaves the originals out.
        labels: Label files: CSV, Parquet, JSON Lines or BABEL's JSON, or a folder of HumanML3D's
            texts. `Deck.table` gives them.
        root: Where a manifest's paths start, for one from another machine.
        store: The folder for encoded clips. The default is in the user's cache folder.
        strict: Whether an unreadable file in a folder or a manifest is an error.
        extra_bodies: Bodies to fix to the robot's: dicts of `name`, `parent`, `pos` and `rot`
            (xyzw, optional), or the entries of PHC's `extend_config`.
        profile: The trainer whose velocities and tables to make, for a drop-in class.

    Raises:
        FormatError: A source or a robot is missing or cannot be read.
    """
    arguments = locals()
    listed = [*_arguments.several(sources), *more_sources]
    robots = _arguments.several(robot)
    core = _native.open(
        None if sources is None and not more_sources else _group_entries(listed),
        robots=_arguments.paths([it for it in robots if not isinstance(it, Skeleton)], "robot"),
        skeletons=[it._model for it in robots if isinstance(it, Skeleton)],
        profile=profile,
        extra_bodies=_arguments.extra_bodies(extra_bodies),
        root=root,
        store=store,
        strict=strict,
        device=_arguments.device(device),
        budget=_arguments.budget(budget),
        keys={key: arguments[key] for key in _native.option_keys()},
    )
    _arguments.warn(core.warnings())
    return Deck(core)


def max_budget(device: Any = "auto") -> int:
    """The `budget` that leaves a cache all of a GPU's memory, or this rank's share of the host's.

    A cache takes memory only as it fills, and keeps unheld clips until `Deck.trim`.
    """
    return _native.max_budget(_arguments.device(device))


def read_manifest(path: Path) -> list[dict[str, Any]]:
    """The `file`, as written, and the `weight` of each motion in a manifest. No clip is opened."""
    listed = _native.read_manifest(os.fsdecode(path))
    return [{"file": file, "weight": weight} for file, weight in listed]


def _group_entries(sources: list[Any]) -> list[Any]:
    """Turns each run of dicts into one list, which the native half reads as a manifest."""
    grouped: list[Any] = []
    for are_entries, run in itertools.groupby(sources, lambda it: isinstance(it, Mapping)):
        items = list(run)
        grouped += [items] if are_entries else _arguments.paths(items, "sources")
    return grouped


def connect(
    address: Path,
    *,
    device: Any = "auto",
    budget: int | str | None = None,
    token: str | None = None,
) -> Deck:
    """Uses the clips of a running `motiondeck serve`.

    The deck can be pickled, or inherited by a fork, and connects again on first use there.

    Args:
        address: The path of its socket, to read its cache in place, or its `http://` URL, to fetch
            clips into a cache in this process.
        device: Which of the server's caches to read, or where to put this process's own.
        budget: The limit of this process's cache, for a URL.
        token: The server's token, for a URL. The default is `MOTIONDECK_TOKEN`.

    Raises:
        ServerGoneError: No server answers there.
    """
    core = _native.connect(
        os.fsdecode(address), _arguments.device(device), _arguments.budget(budget), token
    )
    _arguments.warn(core.warnings())
    return Deck(core)
