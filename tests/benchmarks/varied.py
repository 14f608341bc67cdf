"""A large dataset of distinct motions, with planted copies and made-up labels."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import motiondeck
from benchmarks import clips
from support.settings import real_data

# A row for each frame: the root's position, its rotation as xyzw, and the G1's dofs.
Rows = NDArray[np.float32]

FPS = clips.REAL_FPS
FIRST_DOF, FIRST_ARM_DOF = 7, 22
SIZES = [clips.FULL_CLIPS // 10, clips.FULL_CLIPS]
# Of each run of this many clips, one has another take, and one has a copy.
RUN = 18
COPIES = ["moved", "resampled", "noisy", "all"]
POSTURE_RADIANS, NOISE_RADIANS, NOISE_METRES = 0.03, 0.01, 0.002
CATEGORIES = ["locomotion", "dance", "gesture", "sport", "idle"]


def blended(rows: Rows, places: NDArray[np.float64]) -> Rows:
    early = np.minimum(places.astype(int), len(rows) - 2)
    part: Rows = rows[early]
    part += (rows[early + 1] - part) * (places - early).astype(np.float32)[:, None]
    return part


def moved(rows: Rows, random: np.random.Generator) -> Rows:
    yaw, x, y = random.uniform(-np.pi, np.pi, 3)
    rows = rows.copy()
    c, s = np.cos(yaw), np.sin(yaw)
    rows[:, :2] = rows[:, :2] @ [[c, s], [-s, c]] + [x, y]
    c, s = np.cos(yaw / 2), np.sin(yaw / 2)
    rows[:, 3:7] = rows[:, 3:7] @ [[c, s, 0, 0], [-s, c, 0, 0], [0, 0, c, -s], [0, 0, s, c]]
    return rows


def copied(rows: Rows, kind: str, random: np.random.Generator) -> tuple[float, Rows]:
    fps = float(random.choice([20, 25, 50])) if kind in ("resampled", "all") else FPS
    rows = blended(rows, np.arange(0, len(rows) - 1, FPS / fps)) if fps != FPS else rows.copy()
    if kind in ("noisy", "all"):
        rows[:, :3] += random.normal(0, NOISE_METRES, rows[:, :3].shape)
        rows[:, FIRST_DOF:] += random.normal(0, NOISE_RADIANS, rows[:, FIRST_DOF:].shape)
    return fps, moved(rows, random) if kind in ("moved", "all") else rows


def motions() -> Iterator[tuple[str, float, Rows]]:
    """Names, rates and rows. A planted copy follows its original, and is named `..._copy_KIND`."""
    files = sorted(real_data("dataset_g1_29dof_csv").glob("*.csv"))
    real = [np.loadtxt(file, np.float32, delimiter=",") for file in files]
    for rows in real:
        rows[1:, 3:7] *= np.sign((rows[1:, 3:7] * rows[:-1, 3:7]).sum(1, keepdims=True)).cumprod(0)
    random = np.random.default_rng(0)

    def stretch(frames: int) -> Rows:
        rows = real[random.integers(len(real))]
        places = random.uniform(0, len(rows)) + np.arange(frames) * random.uniform(0.8, 1.2)
        return blended(rows, clips.back_and_forth(places, len(rows)))

    def take(action: Rows) -> Rows:
        rows = moved(action, random)
        rows[:, FIRST_DOF:] += random.normal(0, POSTURE_RADIANS, rows.shape[1] - FIRST_DOF)
        return rows

    kinds = itertools.cycle(COPIES)
    for number, frames in enumerate(clips.lengths(clips.FULL_CLIPS, FPS).tolist()):
        action = stretch(frames)
        action[:, FIRST_ARM_DOF:] = stretch(frames)[:, FIRST_ARM_DOF:]
        rows = take(action)
        yield f"{number:06}", FPS, rows
        if number % RUN == 0:
            yield f"{number:06}_take", FPS, take(action)
        elif number % RUN == 1:
            kind = next(kinds)
            yield f"{number:06}_copy_{kind}", *copied(rows, kind, random)


def write(folder: Path, sizes: list[int]) -> None:
    """Writes `SIZE.deck` for each size, and `labels.csv`. Each deck has the first clips."""
    folder.mkdir()
    first = min(real_data("dataset_g1_29dof_csv").glob("*.csv"))
    with motiondeck.open(first, **clips.g1_options(), fps=FPS, device="cpu") as deck:
        ids = []
        for name, fps, rows in itertools.islice(motions(), max(sizes)):
            rot = rows[:, 3:7] / np.linalg.norm(rows[:, 3:7], axis=1, keepdims=True)
            ids.append(deck.add(name, fps, rows[:, :3], rot, rows[:, FIRST_DOF:]))
        for size in sizes:
            deck.export(folder / f"{size}.deck", format="deck", clips=ids[:size])
        names = deck.names[1:]
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["name", "category", "actor", "description"])
        for number, (name, category) in enumerate(zip(names, itertools.cycle(CATEGORIES))):
            table.writerow([name, category, f"A{number % 522:03}", f"made-up {category} {number}"])


def folder() -> Path:
    return clips.kept("g1-varied", lambda path: write(path, SIZES))
