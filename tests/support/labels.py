"""Made-up labels for the demo's clips, and decks that have them."""

import shutil

import numpy as np

import motiondeck
from support.datasets import DEMO_CLIPS, DEMO_ROBOT

OWN_COLUMNS = ("clip", "name", "duration", "flags", "failure_rate")


def clips(folder, *names):
    """A folder with a copy of one clip under each name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(DEMO_CLIPS / "walk.csv", folder / f"{name}.csv")
    return folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def open_csv(source, **options):
    stated = {"source_quat": "xyzw", "source_joint_order": "mjcf"}
    return motiondeck.open(source, robot=DEMO_ROBOT, fps=30, device="cpu", **stated, **options)


def labels_of(deck):
    """`{clip: {column: value}}`, without the values that a clip lacks."""
    table = deck.table()
    columns = {
        name: values.tolist() if isinstance(values, np.ndarray) else values
        for name, values in table.items()
        if name not in OWN_COLUMNS
    }

    def row(place):
        values = {name: column[place] for name, column in columns.items()}
        return {name: it for name, it in values.items() if it not in (None, []) and it == it}

    return {name: row(place) for place, name in enumerate(table["name"])}


def read(source, labels=None, **options):
    with open_csv(source, labels=labels, **options) as deck:
        return labels_of(deck)
