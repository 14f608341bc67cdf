"""From a trainer's config and files to a deck. Libraries over the same files share one cache."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence, Union

import motiondeck
from motiondeck import BudgetError, Deck, FormatError, QueryError
from motiondeck.compat._holder import load_lock
from motiondeck.compat._load import Origin, origins
from motiondeck.compat._slots import device_of

PathLike = Union[str, "os.PathLike[str]"]


def setting(config: Any, path: str, default: Any = ...) -> Any:
    """The value at a dotted path in a dict, an EasyDict, an OmegaConf node or a plain object.

    A value of `None` counts as absent. With no `default`, the value is required.
    """
    value = config
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
        if value is None:
            if default is ...:
                raise QueryError(f"the config has no `{path}`; set it")
            return default
    return value


def unsupported(what: str, fix: str) -> QueryError:
    """The error for something that the original does and its replacement cannot."""
    return QueryError(f"motiondeck does not support {what}; {fix}")


def layout_of(layout: str | None) -> str:
    """The layout that a keyword names, or else `MOTIONDECK_LAYOUT`, or else `compact`."""
    origin = "`layout`"
    if layout is None:
        origin = "MOTIONDECK_LAYOUT"
        layout = os.environ.get(origin) or "compact"
    if layout not in ("compact", "bodies", "joints"):
        raise QueryError(f"{origin} is {layout!r}; give 'compact', 'bodies' or 'joints'")
    return layout


def open_deck(
    sources: Any,
    *,
    device: Any,
    budget: int | str | None = None,
    layout: str | None = None,
    deck: Deck | None = None,
    robot: Any = None,
    strict: bool = False,
    on_demand: bool = False,
    **variant: Any,
) -> Deck:
    """A variant of `deck`, or else of `sources`, in the cache of any other library over them.

    `variant` has the keywords of `Deck.variant`. With no `budget` or `MOTIONDECK_BUDGET`, a cache
    of any size will do, and a new one may take the whole device. A library that loads clips
    `on_demand` would fill that, so its cache has the default budget of `motiondeck.open`.
    """
    variant["layout"] = layout_of(layout)
    if deck is not None:
        if not isinstance(deck, Deck):
            fix = "give what `motiondeck.open` or `connect` returns"
            raise QueryError(f"`deck` is {deck!r}; {fix}")
        if budget is not None:
            raise QueryError("`deck` has a budget already; leave `budget` out")
        return deck.variant(**variant)

    variable = (os.environ.get("MOTIONDECK_BUDGET") or None) if budget is None else None
    budget = variable or budget
    on = device_of(device)
    where = str(on) if on.type == "cuda" else "cpu"
    key = (_identity(sources), _identity(robot), strict, where, on_demand)
    with load_lock():
        for known, origin in list(origins.items()):
            if origin.key == key and budget in (None, origin.budget):
                # A variant reads the files as they are now. Unchanged clips are still held once.
                deck = known.variant(**variant)
                break
        else:
            origin = Origin(_describe(sources), budget is None and not on_demand, key, budget)
            limit = motiondeck.max_budget(where) if origin.is_unbounded else budget
            with _blaming(variable):
                deck = motiondeck.open(
                    sources, robot=robot, device=where, budget=limit, strict=strict, **variant
                )
        origins[deck] = origin
        return deck


@contextmanager
def _blaming(variable: str | None) -> Iterator[None]:
    """Names `MOTIONDECK_BUDGET` in an error about the budget, if it has set that to `variable`."""
    try:
        yield
    except (BudgetError, QueryError) as error:
        if variable and isinstance(error, BudgetError):
            raise BudgetError(f"MOTIONDECK_BUDGET is {variable!r}: {error}") from None
        if variable and str(error).startswith("`budget`"):
            raise QueryError(str(error).replace("`budget`", "MOTIONDECK_BUDGET", 1)) from None
        raise


def _describe(sources: Any) -> str:
    """A motion file, or the first of a list of files or entries."""
    if isinstance(sources, (str, os.PathLike)):
        return os.fspath(sources)
    if not isinstance(sources, Sequence) or not sources:
        return str(sources)
    first = setting(sources[0], "file", sources[0])
    return f"{first} and {len(sources) - 1} more" if len(sources) > 1 else str(first)


def is_own_manifest(path: str) -> bool:
    """Whether a file is a manifest in motiondeck's own shape, which has a `version`.

    It may cut, repair and mirror its files, so it cannot be read as a list of files and weights.
    """
    is_yaml = path.endswith((".yaml", ".yml")) and os.path.isfile(path)
    return is_yaml and re.search(rb"(?m)^version *:", Path(path).read_bytes()) is not None


def open_files(files: Sequence[str], **options: Any) -> tuple[Deck, list[int]]:
    """A deck of just these files, and the clip of each.

    A file that cannot be read is an error, since leaving it out would renumber the others.
    """
    paths = [os.path.abspath(file) for file in files]
    distinct = list(dict.fromkeys(paths))
    folder = os.path.commonpath([os.path.dirname(path) for path in distinct])
    entries = [
        {"file": path, "name": os.path.splitext(os.path.relpath(path, folder))[0]}
        for path in distinct
    ]
    deck = open_deck(entries, strict=True, **options)
    if len(deck) != len(distinct):
        counts = f"{len(distinct)} files in {folder} hold {len(deck)} clips"
        raise FormatError(f"{counts}; list files of one clip each")
    clips = dict(zip(distinct, deck.source_order.tolist()))
    return deck, [clips[path] for path in paths]


def open_clip(file: PathLike, *, deck: Deck | None, **options: Any) -> tuple[Deck, int]:
    """The one clip of a file, or the clip of `deck` whose name the file's path ends in."""
    profile = motiondeck.Profile("as-stored")
    opened = open_deck(file, deck=deck, strict=True, profile=profile, **options)
    if deck is None:
        if len(opened) > 1:
            fix = "open it yourself, and pass it as `deck=` with a clip's name as the file"
            raise QueryError(f"{file} holds {len(opened)} clips; {fix}")
        return opened, int(opened.source_order[0])

    clips = clips_by_name(opened)
    for parts in (Path(file).parts, Path(file).absolute().parts):
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            for candidate in (name, os.path.splitext(name)[0]):
                if candidate in clips:
                    return opened, clips[candidate]
    raise QueryError(f"`deck` has no clip for {file}; give one of `deck.names` as the file")


def clips_by_name(deck: Deck) -> dict[str, int]:
    """The ids of a deck's clips, in source order."""
    names = deck.names
    return {names[clip]: clip for clip in deck.source_order.tolist()}


def _identity(source: Any) -> object:
    """A value that is equal for the same sources or robot, in any working folder."""
    if isinstance(source, (str, os.PathLike)):
        # A variant reads the first deck's path again, and a link in that path may have changed.
        is_local = os.path.exists(source)
        return (os.path.abspath(source), os.path.realpath(source)) if is_local else source
    if isinstance(source, Sequence) and not isinstance(source, bytes):
        return [_identity(item) for item in source]
    return source
