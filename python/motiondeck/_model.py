"""Skeletons and profiles, which say how a deck's clips are built."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import Any, List, NamedTuple, NoReturn, Sequence

import numpy as np
from numpy.typing import NDArray

from motiondeck import _native
from motiondeck._arrays import to_host
from motiondeck._errors import QueryError

_KINDS = {"Hinge": "hinge", "Slide": "slide", "Ball": "ball", "Unplaced": "unknown"}


class Profile(NamedTuple):
    """Makes an import compute another motion library's tables, such as its smoothed velocities.

    Attributes:
        name: `phc-robot`, `phc-smpl`, `sonic`, `mimickit`, `mimickit-velocities`, or
            `as-stored` for the file's own.
        fps: The rate that `sonic` resamples to.
        grounded: Whether `phc-robot` or `sonic` stands each clip's first frame on the floor.
        smpl, soma: SONIC's paired human motion, to add to the clips as channels: a folder with a
            `.pkl` for each clip, or one file with a dict by the clips' keys.
        soma_joints: How many joints the files of `soma` have.
    """

    name: str
    fps: int | None = None
    grounded: bool = False
    smpl: str | os.PathLike[str] | None = None
    soma: str | os.PathLike[str] | None = None
    soma_joints: int = 26


@dataclass(frozen=True, repr=False)
class Skeleton:
    """A robot's bodies and dofs, in the order of a sample. `open` takes one as its `robot`.

    Attributes:
        id: Its number in its deck, or `None` if it came from `from_arrays`.
        name: The model's name.
        body_names: Depth-first, root first.
        parents: By body: its parent's index, or -1 for the root.
        body_pos: By body: its rest position in its parent's frame, in metres.
        body_rot: By body: its rest rotation in its parent's frame, as xyzw.
        dof_names: A ball joint has three.
        dof_kinds: By dof: `hinge`, `slide` or `ball`, or `unknown` for a file with no robot.
        dof_bodies: By dof: the index of the body that it moves.
        dof_axes: By dof: its axis in that body's frame, or zeros if its kind is `unknown`.
        dof_limits: By dof: its lowest and highest value, or `None` if the model sets none.
    """

    id: int | None
    name: str
    body_names: list[str]
    parents: list[int]
    body_pos: list[list[float]]
    body_rot: list[list[float]]
    dof_names: list[str]
    dof_kinds: list[str]
    dof_bodies: list[int]
    dof_axes: list[list[float]]
    dof_limits: list[list[float] | None]
    # The JSON of Rust's `Skeleton`, which also has the joints' anchors and the centres of mass.
    _model: str = field(compare=False)

    @staticmethod
    def from_arrays(
        body_names: Sequence[str],
        parents: Any,
        body_pos: Any,
        body_rot: Any = None,
        *,
        joints: Sequence[Any],
        joint_names: Sequence[str] | None = None,
        name: str = "robot",
    ) -> Skeleton:
        """A skeleton for a robot that has no model file. Each array has a row for every body.

        Args:
            body_names: Depth-first, root first.
            parents: Each body's parent's index, or -1 for the root.
            body_pos: [J, 3] rest positions in the parent's frame.
            body_rot: [J, 4] rest rotations as xyzw. The default is no turn.
            joints: `"ball"`, a hinge's axis, or `None` for the root and for a fixed body.
            joint_names: The default is the bodies' names. A ball's dofs add `_x`, `_y` and `_z`.
            name: The robot's name.
        """
        count = len(body_names)
        joint_names = body_names if joint_names is None else joint_names
        if not count == len(joints) == len(joint_names):
            raise QueryError(f"give `joints` and `joint_names` an item for each of {count} bodies")
        rotations = [[0, 0, 0, 1]] * count if body_rot is None else body_rot
        columns = {
            "name": list(body_names),
            "parent": [None if at < 0 else int(at) for at in _array(parents, "parents", count)],
            "pos": _array(body_pos, "body_pos", count, 3).tolist(),
            "rot": _unit(_array(rotations, "body_rot", count, 4)),
            "joints": list(map(_joints, joints, joint_names)),
        }
        bodies = [dict(zip(columns, row)) for row in zip(*columns.values())]
        model = json.dumps({"name": name, "bodies": bodies})
        _native.check_skeleton(model)
        return skeleton_of(model, None)

    def __repr__(self) -> str:
        size = f"{len(self.body_names)} bodies and {len(self.dof_names)} dofs"
        return f"<motiondeck.Skeleton {self.name!r} of {size}>"


class SharedList(List[Any]):
    """A read-only list, since every caller gets the same one."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this list is the deck's own; change a copy, from list()")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def skeleton_of(model: str, id: int | None) -> Skeleton:
    """The `Skeleton` for the JSON of Rust's."""
    parsed = json.loads(model)
    bodies = parsed["bodies"]
    dofs = []
    for index, body in enumerate(bodies):
        for kind, joint in (item for tagged in body["joints"] for item in tagged.items()):
            axes = np.eye(3).tolist() if kind == "Ball" else [joint.get("axis", [0.0] * 3)]
            for dof, axis in zip(joint.get("dofs") or [joint["dof"]], axes):
                dofs.append({**dof, "kind": _KINDS[kind], "body": index, "axis": axis})
    return Skeleton(
        id=id,
        name=parsed["name"],
        body_names=SharedList(body["name"] for body in bodies),
        parents=SharedList(-1 if body["parent"] is None else body["parent"] for body in bodies),
        body_pos=SharedList(body["pos"] for body in bodies),
        body_rot=SharedList(body["rot"] for body in bodies),
        dof_names=SharedList(dof["name"] for dof in dofs),
        dof_kinds=SharedList(dof["kind"] for dof in dofs),
        dof_bodies=SharedList(dof["body"] for dof in dofs),
        dof_axes=SharedList(dof["axis"] for dof in dofs),
        dof_limits=SharedList(dof.get("range") for dof in dofs),
        _model=model,
    )


def _joints(joint: Any, name: str) -> list[dict[str, Any]]:
    """One item of `from_arrays`' `joints`, as Rust's `Body` lists it."""
    if joint is None:
        return []
    if isinstance(joint, str) and joint == "ball":
        return [{"Ball": {"dofs": [{"name": f"{name}_{it}"} for it in "xyz"], "anchor": [0] * 3}}]
    axis = _unit(_array(joint, f"the axis of {name}", 3))
    return [{"Hinge": {"dof": {"name": name}, "axis": axis, "anchor": [0] * 3, "reference": 0}}]


def _array(given: Any, name: str, *shape: int) -> NDArray[np.float64]:
    array = to_host(given, name)
    if array.shape != shape or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise QueryError(f"`{name}` is {given!r}; give finite numbers in the shape {list(shape)}")
    return array.astype(np.float64)


def _unit(rows: NDArray[np.float64]) -> Any:
    """Normalised rows as lists. A zero row stays zero, for Rust to refuse by its body's name."""
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-30)).tolist()
