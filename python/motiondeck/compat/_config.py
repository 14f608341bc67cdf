"""Reading trainers' configs, which may be dicts, EasyDicts, OmegaConf nodes or plain objects."""

from __future__ import annotations

from typing import Any, Mapping

from motiondeck._errors import QueryError


def setting(config: Any, path: str, default: Any = ...) -> Any:
    """The value at a dotted path. One that is `None` counts as absent.

    With no `default`, the value is required.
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
