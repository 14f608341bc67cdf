"""A sampler's state as a dict that any checkpoint format can hold."""

from __future__ import annotations

import base64
from typing import Any, Mapping

from motiondeck._errors import QueryError

# The native bytes begin with their version.
_VERSION_BYTES = 4


def to_dict(saved: bytes) -> dict[str, Any]:
    version, data = saved[:_VERSION_BYTES], saved[_VERSION_BYTES:]
    return {"version": int.from_bytes(version, "little"), "data": base64.b64encode(data).decode()}


def from_dict(state: Any) -> bytes:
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
