"""The frames behind ProtoMotions' `MotionLib`: its whole tables, contacts and shifts."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from motiondeck._deck import Deck
from motiondeck._errors import QueryError
from motiondeck.compat._fixed import FixedLibrary
from motiondeck.compat._slots import State, by_slot

LOCAL_ROT = "local_rigid_body_rot"
# By the name of its whole table: each field, and its shape in an empty library.
TABLES = {
    "gts": ("body_pos", (0, 0, 3)),
    "grs": ("body_rot", (0, 0, 4)),
    "gvs": ("body_vel", (0, 0, 3)),
    "gavs": ("body_ang_vel", (0, 0, 3)),
    "dps": ("dof_pos", (0, 0)),
    "dvs": ("dof_vel", (0, 0)),
    "contacts": ("contacts", (0, 0)),
    "lrs": (LOCAL_ROT, None),
    "goal_states": ("goal_states", None),
}


class ProtoFrames(FixedLibrary):
    """Smoothing and shifting apply as frames are read, since the cache's are shared."""

    def __init__(self, deck: Deck | None, clips: list[int], device: Any) -> None:
        super().__init__(deck, clips, device)
        optional = ("contacts", LOCAL_ROT, "goal_states")
        self._channels = {name for name in optional if clips and self._has(name)}
        self._contacts_are_flags = "contacts" in self._channels and self._scan_contacts()
        self._smoothing: int | None = None
        self._shifts: torch.Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        """Makes a whole table when it is first asked for."""
        if name not in TABLES:
            raise AttributeError(f"motiondeck's {type(self).__name__} has no `{name}`")
        return vars(self).setdefault(name, self._whole_table(name))

    def smooth_contacts(self, window_size: int) -> None:
        """From now on, contacts are means over this odd number of frames within their motion."""
        if window_size <= 0 or window_size % 2 == 0:
            raise QueryError(f"`window_size` is {window_size}; give a positive odd number")
        if "contacts" not in self._channels:
            return
        if not self._contacts_are_flags or self._smoothing not in (None, 1):
            raise QueryError("contacts must be binary, and these are smooth already; smooth once")
        self._smoothing = window_size
        vars(self).pop("contacts", None)

    def translate_all_motions_to_origin(self, target_xy: Any = None) -> None:
        """From now on, each motion's root starts above this point, or above the origin."""
        ids = torch.arange(len(self._frame_counts), device=self._on)
        if len(ids):
            starts = self._sample(ids, 0, in_frames=True, fields="root_pos")["root_pos"]
            shifts = torch.zeros_like(starts)
            target = 0 if target_xy is None else torch.as_tensor(target_xy, device=self._on)
            shifts[:, :2] = target - starts[:, :2]
            self._shifts = shifts
            vars(self).pop("gts", None)

    def _read(self, ids: Any, when: Any, fields: list[str], in_frames: bool = False) -> State:
        # Its slerp may give the mean of two frames, even at one of them.
        blending = None if in_frames else "phc"
        state = self._sample(ids, when, in_frames=in_frames, fields=fields, blending=blending)
        if self._shifts is not None and "body_pos" in state:
            state["body_pos"] += by_slot(self._shifts, ids).unsqueeze(-2)
        return state

    def _mean_contacts(self, ids: Any, frames: torch.Tensor) -> torch.Tensor:
        """Over the smoothing window around each frame. Frames clamp, which repeats the ends."""
        reach = (self._smoothing or 1) // 2
        window = frames.unsqueeze(-1) + torch.arange(-reach, reach + 1, device=self._on)
        ids = torch.as_tensor(ids, device=self._on).unsqueeze(-1)
        return self._sample(ids, window, in_frames=True, fields="contacts")["contacts"].mean(-2)

    @property
    def _gives_flags(self) -> bool:
        return self._contacts_are_flags and self._smoothing is None

    def _whole_table(self, name: str) -> torch.Tensor | None:
        field, empty = TABLES[name]
        if not len(self._frame_counts):
            return None if empty is None else torch.empty(empty, device=self._on)
        if name in ("contacts", "lrs", "goal_states") and field not in self._channels:
            return None

        def rows(ids: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
            if name == "contacts" and not self._gives_flags:
                return self._mean_contacts(ids, frames)
            values = self._read(ids, frames, [field], in_frames=True)[field]
            return values.bool() if name in ("contacts", "goal_states") else values

        return torch.cat([rows(*at) for at in self._every_frame()])

    def _scan_contacts(self) -> bool:
        """Whether all are 0 or 1. Drops them if all are 0, lest a reward train on that."""
        touches, are_flags = False, True
        for at in self._every_frame():
            contacts = self._sample(*at, in_frames=True, fields="contacts")["contacts"]
            touches = touches or bool(contacts.any())
            are_flags = are_flags and bool(((contacts == 0) | (contacts == 1)).all())
        if not touches:
            self._channels.remove("contacts")
            message = "every contact label is 0, so there are none; convert the motions with them"
            warnings.warn(message, stacklevel=4)
        return touches and are_flags
