"""An SMPL figure's skeleton, which PHC's trainer gives as a poselib tree and not as a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple, Sequence
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from motiondeck._arrays import to_host
from motiondeck._deck import Deck
from motiondeck.compat._config import unsupported
from motiondeck.compat._decks import model_bodies
from motiondeck.compat._files import cached_file

# In metres. PHC rounds a figure's offsets to a tenth of a millimetre.
_TOLERANCE = 1e-5
_LIMBS = ("Hip Knee Ankle Toe", "Thorax Shoulder Elbow Wrist Hand")


class Figure(NamedTuple):
    """Bodies in depth-first order, each on a ball joint."""

    names: list[str]
    parents: list[int]
    offsets: NDArray[np.float32]

    @classmethod
    def of_trees(cls, trees: Sequence[Any]) -> Figure:
        """The one figure that all the trees describe."""
        first, *others = (
            cls(
                list(tree.node_names),
                to_host(tree.parent_indices).tolist(),
                to_host(tree.local_translation).astype(np.float32),
            )
            for tree in {id(tree): tree for tree in trees}.values()
        )
        if not all(map(first.matches, others)):
            raise unsupported(
                "per-environment body shapes, which these `skeleton_trees` have",
                "set `has_shape_variation` to False",
            )
        return first

    @classmethod
    def of_deck(cls, deck: Deck, clip: int) -> Figure:
        skeleton = deck.skeleton(clip)
        offsets = np.array([body["pos"] for body in model_bodies(deck, clip)], np.float32)
        return cls(list(skeleton.body_names), [int(it) for it in skeleton.parents], offsets)

    @classmethod
    def placeholder(cls) -> Figure:
        """One of no true size, which will do for listing a file's clips."""
        figure: list[tuple[str, int, tuple[float, ...]]] = [("Pelvis", -1, (0, 0, 0))]

        def chain(prefix: str, names: str, parent: int, offset: tuple[float, ...]) -> None:
            for name in names.split():
                figure.append((prefix + name, parent, offset))
                parent = len(figure) - 1

        chain("L_", _LIMBS[0], 0, (0, 0.1, -0.2))
        chain("R_", _LIMBS[0], 0, (0, -0.1, -0.2))
        chain("", "Torso Spine Chest Neck Head", 0, (0, 0, 0.1))
        chest = len(figure) - 3
        chain("L_", _LIMBS[1], chest, (0, 0.1, 0))
        chain("R_", _LIMBS[1], chest, (0, -0.1, 0))
        names, parents, offsets = zip(*figure)
        return cls(list(names), list(parents), np.array(offsets, np.float32))

    def matches(self, other: Figure) -> bool:
        """The motion places the root, so its offset does not count."""
        return (self.names, self.parents) == (other.names, other.parents) and np.allclose(
            self.offsets[1:], other.offsets[1:], rtol=0, atol=_TOLERANCE
        )

    def model_file(self) -> Path:
        """An MJCF file of it."""
        model = ElementTree.Element("mujoco", model="smpl")
        elements = {-1: ElementTree.SubElement(model, "worldbody")}
        for body, (name, parent, offset) in enumerate(zip(*self)):
            pos = " ".join(map(repr, offset.tolist()))
            elements[body] = ElementTree.SubElement(elements[parent], "body", name=name, pos=pos)
            kind = "free" if parent < 0 else "ball"
            ElementTree.SubElement(elements[body], "joint", name=name, type=kind)
        text = ElementTree.tostring(model, encoding="unicode")
        return cached_file(text, ".xml", key=text)
