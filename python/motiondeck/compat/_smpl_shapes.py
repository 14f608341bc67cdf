"""SMPL skeletons from PHC's trees, and a body shape for each slot over one copy of its clip.

A shape changes only the bones, and positions are linear in those. So a slot's bodies are its clip's
plus a displacement, which follows from the clip's rotations and the change in each bone. PHC
smooths velocities over 17 frames, so the displacement's is made at each load and kept in the cache.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from motiondeck import Deck, QueryError, Skeleton
from motiondeck.compat._library import Batch
from motiondeck.compat._load import Load, State, on_host
from motiondeck.compat._slots import Query, by_slot

# In metres. PHC rounds a figure's offsets to a tenth of a millimetre.
_OFFSET_TOLERANCE = 1e-5
# PHC's Gaussian filter has a sigma of two frames, and is cut off at four sigmas.
_RADIUS = 8
_WEIGHTS = torch.softmax(-0.5 * (torch.arange(-_RADIUS, _RADIUS + 1) / 2) ** 2, 0).tolist()


class Trees:
    """The poselib trees of a load, which may differ in their offsets alone."""

    def __init__(self, trees: Sequence[Any]) -> None:
        if len(trees) == 0:
            raise QueryError("`skeleton_trees` is empty; give one for each environment")
        distinct = {id(tree): tree for tree in trees}
        self._bodies = _bodies(trees[0])
        if any(_bodies(tree) != self._bodies for tree in distinct.values()):
            raise QueryError("`skeleton_trees` differ in their bodies; give shapes of one figure")
        offsets = {key: np.asarray(on_host(it.local_translation)) for key, it in distinct.items()}
        self._offsets = np.array([offsets[id(tree)] for tree in trees], np.float32)
        if not np.isfinite(self._offsets).all():
            raise QueryError("`skeleton_trees` have offsets that are not finite; check the betas")

    def first(self) -> Skeleton:
        return _ball_skeleton(*self._bodies, self._offsets[0])

    def have_bodies_of(self, skeleton: Skeleton) -> bool:
        return self._bodies == (skeleton.body_names, skeleton.parents)

    def include(self, skeleton: Skeleton) -> bool:
        return self.have_bodies_of(skeleton) and not self.changes(skeleton).any((1, 2)).all()

    def changes(self, skeleton: Skeleton) -> NDArray[np.float32]:
        """[slots, bodies, 3]: each offset less the skeleton's. The root's is unused, so it is 0."""
        changes: NDArray[np.float32] = self._offsets - np.array(skeleton.body_pos, np.float32)
        changes[:, 0] = 0
        changes[np.abs(changes).max((1, 2)) <= _OFFSET_TOLERANCE] = 0
        return changes


def _bodies(tree: Any) -> tuple[list[str], list[int]]:
    return list(tree.node_names), np.asarray(on_host(tree.parent_indices)).tolist()


class Shapes:
    """How each slot of one load differs from its deck's skeleton."""

    def __init__(self, batch: Batch, skeleton: Skeleton, changes: NDArray[np.float32]) -> None:
        """Adds the velocities to `batch`, which has its headings and is not pinned yet."""
        self._chains = _Chains(skeleton, batch.device)
        self._changes = torch.tensor(changes, device=batch.device)
        self._turns = None if batch.yaw is None else _turn_factors(batch.yaw)
        self._yxz = torch.tensor([1, 0, 2], device=batch.device)
        velocities = _velocities(batch, _Chains(skeleton, "cpu"), changes)
        batch.parts["shapes"] = Load(*velocities, batch.device)

    def apply(self, batch: Batch, query: Query, state: State) -> None:
        """Moves the bodies of a state that `batch` gave to where each slot's shape has them."""
        slots = query.slots
        times, blending = batch.clip_times(slots, query.when)
        place = (times * by_slot(batch.fps, slots)).clamp_(0, 1 << 30)
        early = place.long()
        frames = torch.stack([early, early + 1], dim=1)
        yaw = None if batch.yaw is None else by_slot(batch.yaw, slots)
        rot = batch.sample(slots, frames=frames, yaw=yaw, fields="body_rot")["body_rot"]
        # PHC blends the positions in two frames, which a blend of their rotations would not give.
        bones = self._chains.bones(rot, by_slot(self._changes, slots)[:, None])
        blended = bones[:, 0].lerp(bones[:, 1], place.frac_().float()[:, None, None])
        state["body_pos"] += self._chains.sums(blended)

        vel = batch.parts["shapes"].sample(slots, times, blending=blending, fields="vel")["vel"]
        if self._turns is None:
            state["body_vel"] += vel
        else:
            cos, sin = by_slot(self._turns, slots).split(1, dim=1)
            state["body_vel"].addcmul_(vel, cos).addcmul_(vel.index_select(2, self._yxz), sin)


class _Chains:
    """Forward kinematics of positions, for bodies whose rotations in the world are known."""

    def __init__(self, skeleton: Skeleton, device: Any) -> None:
        self._parents = torch.tensor(list(skeleton.parents), device=device).clamp(min=0)
        # Row j marks body j and its ancestors.
        chains = np.eye(len(skeleton.parents))
        for body, parent in enumerate(skeleton.parents[1:], 1):
            chains[body] += chains[parent]
        # The matrix is float64, because a GPU may multiply float32 ones to only three digits.
        self._chains = torch.tensor(np.kron(chains.T, np.eye(3)), device=device)

    def bones(self, rot: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        """[..., J, 3] offsets, each turned by its parent's row of [..., J, 4] xyzw rotations."""
        xyz, w = rot.index_select(-2, self._parents).split(3, dim=-1)
        offsets = offsets.expand_as(xyz)
        inner = xyz.cross(offsets, dim=-1).addcmul_(w, offsets)
        return offsets.add(xyz.cross(inner, dim=-1), alpha=2)

    def sums(self, bones: torch.Tensor) -> torch.Tensor:
        """For each body, the sum of the [N, J, 3] bones from the root to it."""
        return (bones.flatten(1).double() @ self._chains).float().view(bones.shape)


def _velocities(
    batch: Batch, chains: _Chains, changes: NDArray[np.float32]
) -> tuple[Deck, NDArray[np.int64]]:
    """A deck with a clip of the channel `vel` for each distinct clip and shape, and each slot's."""
    deck = batch.deck
    clips = batch.ids
    made = deck.blank(Skeleton.from_arrays(["root"], [-1], [[0, 0, 0]], joints=[None]))

    def add(fps: float, vel: torch.Tensor) -> int:
        frames = len(vel)
        root_rot = np.tile(np.array([0, 0, 0, 1], np.float32), (frames, 1))
        still = np.zeros((frames, 3), np.float32)
        return made.add(str(len(made)), fps, still, root_rot, still[:, :0], {"vel": vel.numpy()})

    ids = np.full(len(clips), add(1, torch.zeros(1, *changes.shape[1:])))
    shapes, slot_shapes = np.unique(changes.reshape(len(clips), -1), axis=0, return_inverse=True)
    slot_shapes = slot_shapes.reshape(-1)
    moves = changes.any((1, 2)) & (deck.num_frames[clips] > 1)
    for clip in np.unique(clips[moves]).tolist():
        rot = batch.whole_clip(clip, "body_rot")["body_rot"]
        fps = float(deck.fps[clip])
        slots = np.flatnonzero(moves & (clips == clip))
        for shape in np.unique(slot_shapes[slots]):
            moved = chains.sums(chains.bones(rot, torch.from_numpy(shapes[shape]).view(-1, 3)))
            ids[slots[slot_shapes[slots] == shape]] = add(fps, _smoothed_steps(moved) * fps)
    return made, ids


def _smoothed_steps(values: torch.Tensor) -> torch.Tensor:
    """Central differences along the first axis, through PHC's filter with the ends repeated."""
    frames = len(values)
    steps = torch.from_numpy(np.gradient(values.numpy(), axis=0))
    padded = steps.index_select(0, torch.arange(-_RADIUS, frames + _RADIUS).clamp(0, frames - 1))
    smoothed = torch.zeros_like(steps)
    for tap, weight in enumerate(_WEIGHTS):
        smoothed.add_(padded[tap : tap + frames], alpha=weight)
    return smoothed


def _turn_factors(yaw: torch.Tensor) -> torch.Tensor:
    """[N, 2, 3]: what a vector's xyz and its yxz are multiplied by, to turn it about Z."""
    c = yaw.cos()
    s = yaw.sin()
    o = torch.zeros_like(yaw)
    return torch.stack([c, c, o + 1, -s, s, o], dim=1).view(-1, 2, 3)


def placeholder_skeleton() -> Skeleton:
    """An SMPL figure of no true size, which will do for listing a file's clips."""
    bodies: list[tuple[str, int, tuple[float, ...]]] = [("Pelvis", -1, (0, 0, 0))]

    def chain(prefix: str, names: str, parent: int, offset: tuple[float, ...]) -> None:
        for name in names.split():
            bodies.append((prefix + name, parent, offset))
            parent = len(bodies) - 1

    chain("L_", "Hip Knee Ankle Toe", 0, (0, 0.1, -0.2))
    chain("R_", "Hip Knee Ankle Toe", 0, (0, -0.1, -0.2))
    chain("", "Torso Spine Chest Neck Head", 0, (0, 0, 0.1))
    chest = len(bodies) - 3
    chain("L_", "Thorax Shoulder Elbow Wrist Hand", chest, (0, 0.1, 0))
    chain("R_", "Thorax Shoulder Elbow Wrist Hand", chest, (0, -0.1, 0))
    return _ball_skeleton(*zip(*bodies))


def _ball_skeleton(names: Any, parents: Any, offsets: Any) -> Skeleton:
    joints = [None, *["ball"] * (len(names) - 1)]
    return Skeleton.from_arrays(names, parents, offsets, joints=joints, name="smpl")
