"""PHC's height fix for SMPL figures, from the user's model files and the parser that PHC uses."""

from __future__ import annotations

import os
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from motiondeck import FormatError, QueryError
from motiondeck.compat._holder import load_lock
from motiondeck.compat._library import Batch, FixHeightMode

_MODELS = "data/smpl"
_GENDERS = ("neutral", "male", "female")
_SMPLX = {"use_pca": False, "create_transl": False, "flat_hand_mean": True, "num_betas": 20}
# By `smpl_type`: the parser's class, its keywords, and the values in a frame of `pose_aa`.
_TYPES: dict[str, tuple[str, dict[str, Any], int]] = {
    "smpl": ("SMPL_Parser", {}, 72),
    "smplh": ("SMPLH_Parser", {}, 156),
    "smplx": ("SMPLX_Parser", _SMPLX, 156),
}
# PHC looks for the floor in so many frames at a clip's start.
_FRAMES = 30
# `ankle_fix` leaves out the vertices that chiefly follow these joints.
_TIPS = ("L_Toe", "R_Toe", "L_Hand", "R_Hand")
# The heights that are remembered, which take about 20 MB.
_MOST_HEIGHTS = 1 << 16
# A thread takes about 30 MB while it poses a skin, and more threads would wait for the GIL.
_MOST_THREADS = 16


class _Start(NamedTuple):
    """All that decides how high a slot's skin starts."""

    deck_hash: str
    clip: int
    first: int
    end: int
    gender_betas: bytes
    mode: FixHeightMode


class Skin:
    """The models of one `smpl_type` in a folder, and the heights that they have given."""

    def __init__(self, folder: str, smpl_type: str) -> None:
        if smpl_type not in _TYPES:
            raise QueryError(f"`smpl_type` is {smpl_type!r}; choose from {', '.join(_TYPES)}")
        self._folder = folder
        self._type = smpl_type
        self._heights: OrderedDict[_Start, float] = OrderedDict()

    @cached_property
    def parsers(self) -> dict[int, Any]:
        """PHC's `mesh_parsers`: a parser for each gender, by its number."""
        name, keywords, _ = _TYPES[self._type]
        try:
            from smpl_sim.smpllib import smpl_parser

            parser = partial(getattr(smpl_parser, name), model_path=self._folder, **keywords)
            return {number: parser(gender=gender) for number, gender in enumerate(_GENDERS)}
        # The parser asserts that its file exists.
        except (AssertionError, ImportError, OSError) as error:
            raise FormatError(
                f"cannot read the {self._type} models in {self._folder}: {error}; install them and "
                "smpl_sim as PHC's README says, or set `fix_height` to `FixHeightMode.no_fix`"
            ) from error

    def stand_on_floor(self, batch: Batch, gender_betas: torch.Tensor, mode: FixHeightMode) -> None:
        """Moves each slot so that its skin touches the floor in its crop's first frames.

        A heading turns a slot about Z, so it changes no height.
        """
        shapes = gender_betas.cpu().numpy()
        if not (shapes.ndim == 2 and np.isfinite(shapes).all() and set(shapes[:, 0]) <= {0, 1, 2}):
            raise QueryError("give each row of `gender_betas` a gender of 0, 1 or 2, then betas")
        ends = batch.first_frames + batch.num_frames.clamp(max=_FRAMES).cpu().numpy()
        rows = zip(
            batch.ids.tolist(), batch.first_frames.tolist(), ends.tolist(), map(bytes, shapes)
        )
        deck_hash = batch.deck.hash
        starts = [_Start(deck_hash, *row, mode) for row in rows]
        heights = self._look_up(batch, set(starts))
        batch.move(torch.tensor([[0, 0, -heights[it]] for it in starts], device=batch.device))

    def _look_up(self, batch: Batch, starts: set[_Start]) -> dict[_Start, float]:
        """Measures the heights that are not remembered, and forgets the least recently used."""
        with load_lock():
            heights = {start: self._heights[start] for start in starts if start in self._heights}
        unknown = list(starts.difference(heights))
        # PHC gives torch one thread, and poses its skins in many processes.
        threads = len(os.sched_getaffinity(0)) // torch.get_num_threads()
        with ThreadPoolExecutor(min(max(threads, 1), _MOST_THREADS)) as pool:
            measure = partial(self._measure, self.parsers, batch)
            heights.update(zip(unknown, pool.map(measure, unknown)))
        with load_lock():
            for start, height in heights.items():
                self._heights[start] = height
                self._heights.move_to_end(start)
            while len(self._heights) > _MOST_HEIGHTS:
                self._heights.popitem(last=False)
        return heights

    def _measure(self, parsers: dict[int, Any], batch: Batch, start: _Start) -> float:
        """The height of the lowest vertex, with the skin's pelvis on the clip's root."""
        frames = batch.whole_clip(start.clip, "motion_aa", "root_pos")
        pose = frames["motion_aa"][start.first : start.end]
        root = frames["root_pos"][start.first : start.end]
        width = _TYPES[self._type][2]
        if pose.shape[1] != width or not frames["motion_aa"].any():
            raise FormatError(
                f"clip `{batch.deck.names[start.clip]}` has no `pose_aa` of {width} values a "
                f"frame, which the height fix for `smpl_type` {self._type} needs; check the type, "
                "or set `fix_height` to `FixHeightMode.no_fix`"
            )
        shape = torch.tensor(np.frombuffer(start.gender_betas, np.float32))
        parser = parsers[int(shape[0])]
        with torch.no_grad():
            vertices, joints = parser.get_joints_verts(pose, shape[None, 1:], root)
        heights = vertices[..., 2] + (root[:, 2:] - joints[:, 0, 2:])
        if start.mode is FixHeightMode.ankle_fix:
            tips = [parser.joint_names.index(name) for name in _TIPS]
            heights = heights[:, np.isin(parser.lbs_weights.argmax(1), tips, invert=True)]
        return float(heights.min())


# A trainer's two libraries share one skin, so that evaluation finds the heights of training.
_skins: weakref.WeakValueDictionary[tuple[str, str], Skin] = weakref.WeakValueDictionary()


def installed_skin(smpl_type: str) -> Skin | None:
    """The skin in the working folder's `data/smpl`, where PHC looks, if there is such a folder."""
    if not os.path.exists(_MODELS):
        return None
    folder = os.path.realpath(_MODELS)
    return _skins.setdefault((folder, smpl_type), Skin(folder, smpl_type))
