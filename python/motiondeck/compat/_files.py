"""From the files that a trainer lists to a deck's clips."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Sequence, Union

from motiondeck._deck import Deck
from motiondeck._errors import Error, FormatError, QueryError
from motiondeck.compat._decks import shared_deck

PathLike = Union[str, "os.PathLike[str]"]


def read_list(path: PathLike) -> list[tuple[str, float]]:
    """Each `file` and `weight` of a YAML list of `motions`. Its other keys mean nothing here."""
    import yaml  # The trainers that have such lists depend on it.

    try:
        entries = yaml.safe_load(Path(path).read_bytes())["motions"]
        listed = [(os.fspath(entry["file"]), float(entry.get("weight", 1))) for entry in entries]
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        fix = "give `motions`, a list of entries with a `file` and a `weight`"
        raise FormatError(f"{path} is not a list of motions ({error!r}); {fix}") from None
    if not listed:
        raise FormatError(f"{path} lists no motions; add one")
    for file, weight in listed:
        if not 0 <= weight < float("inf"):
            raise FormatError(f"{path}: the weight of {file} is {weight}; give 0 or more")
    return listed


def open_files(files: Sequence[str], key: object, **options: Any) -> tuple[Deck, list[int]]:
    """A deck of just these files, and the clip of each. `key` says where the list is from.

    A file that cannot be read is an error, since leaving it out would renumber the others.
    """
    paths = [os.path.abspath(file) for file in files]
    distinct = list(dict.fromkeys(paths))
    folder = os.path.commonpath([os.path.dirname(path) for path in distinct])
    lines = ["version: 1", "motions:"]
    for path in distinct:
        entry = {"file": path, "name": os.path.splitext(os.path.relpath(path, folder))[0]}
        lines.append(f"  - {json.dumps(entry, ensure_ascii=False)}")
    manifest = cached_file("\n".join(lines), ".yaml", key)
    deck = shared_deck(manifest, deck=None, strict=True, **options)
    if len(deck) != len(distinct):
        counts = f"{len(distinct)} files in {folder} hold {len(deck)} clips"
        raise FormatError(f"{counts}; list files of one clip each")
    clips = dict(zip(distinct, deck.source_order.tolist()))
    return deck, [clips[path] for path in paths]


def open_clip(file: PathLike, *, deck: Deck | None, **options: Any) -> tuple[Deck, int]:
    """The one clip of a file, or the clip of `deck` whose name the file's path ends in."""
    if deck is None:
        opened = shared_deck(file, deck=None, strict=True, **options)
        if len(opened) > 1:
            fix = "open it yourself, and pass it as `deck=` with a clip's name as the file"
            raise QueryError(f"{file} holds {len(opened)} clips; {fix}")
        return opened, int(opened.source_order[0])

    opened = shared_deck(None, deck=deck, **options)
    names, path = set(opened.names), Path(file)
    for parts in (path.parts, path.absolute().parts):
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            for candidate in (name, os.path.splitext(name)[0]):
                if candidate in names:
                    return opened, int(opened.ids([candidate])[0])
    raise QueryError(f"`deck` has no clip for {file}; give one of `deck.names` as the file")


def cached_file(text: str, suffix: str, key: object) -> Path:
    """A file with this text, at a path that `key` alone decides, so its store is found again."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "motiondeck/compat" / (hashlib.sha256(repr(key).encode()).hexdigest() + suffix)
    content = text.encode(errors="surrogateescape")
    try:
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Other ranks may be reading it.
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, path)
    except OSError as error:
        fix = "set XDG_CACHE_HOME to a folder that you may write to"
        raise Error(f"cannot write {path}: {error.strerror}; {fix}") from None
    return path
