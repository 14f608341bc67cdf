"""Fill a corpus folder for each fuzz target, from the fixtures and from real files cut short.

Usage: fuzz_seeds.py CORPUS [REAL_DATA]
"""

import collections
import hashlib
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from support.containers import load

REPOSITORY = Path(__file__).parent.parent
FRAMES = 3
MOST_BYTES = 64 << 10
BINARY = {"npy": b"\x93NUMPY", "zip": b"PK"}
BINARY_SUFFIXES = {".pkl", ".npy", ".npz", ".pt", ".motion"}
MESH_SUFFIXES = {".stl", ".obj", ".dae"}
# What marks each kind of text, in the order to try.
TEXT = {
    "mjcf": rb"<mujoco",
    "urdf": rb"<robot",
    "character": rb'"Skeleton"',
    "deepmimic": rb'"Frames"',
    "bvh": rb"HIERARCHY",
    "manifest": rb'(?i)motions"?\s*:',
    "csv": rb"\d,-?\d",
}

# For the fuzz targets' tiny robot, since no real sample of these is at hand.
BONES_SEED = (
    b"Frame,root_translateX,root_translateY,root_translateZ,root_rotateX,root_rotateY,root_rotateZ,"
    b"arm_dof,hip_dof,knee_dof\n0,10,20,90,0,0,90,5,9,-9\n1,30,40,95,0,9,90,0,0,0\n"
)
SONIC = (
    b"joint_0,joint_1,joint_2\n0,0.5,0\n\f1,2,1,1,2,0.6\n\f1,0,0,0,1,0,0,0\n\f"
    b"Body part indexes:\n[0 3]\n\f1,2,3\n\f0,0,0,0,0,0\n\f0,0,0,0,7,0\n"
)


def arrays(item: Any) -> Iterator[np.ndarray]:
    if isinstance(item, dict):
        for value in item.values():
            yield from arrays(value)
    elif isinstance(item, np.ndarray) and item.ndim > 1:
        yield item


def first_frames(data: Any) -> Any:
    """Takes the commonest first axis for time."""
    lengths = collections.Counter(len(array) for array in arrays(data))
    frames = max(lengths, key=lambda length: lengths[length], default=0)

    def cut(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: cut(value) for key, value in item.items()}
        in_time = isinstance(item, np.ndarray) and item.shape[:1] == (frames,)
        return item[:FRAMES] if in_time else item

    return cut(data)


def short_binary(path: Path) -> bytes:
    data, out = first_frames(load(path)), io.BytesIO()
    if path.suffix == ".npz":
        np.savez(out, **data)
    elif path.suffix == ".npy":
        np.save(out, data)
    else:
        joblib.dump(data, out)
    return out.getvalue()


def short_text(target: str, text: bytes) -> bytes:
    if target == "deepmimic":
        motion = json.loads(text)
        return json.dumps(motion | {"Frames": motion["Frames"][:FRAMES]}).encode()
    if target == "bvh":
        head, mark, rest = re.sub(rb"Frames:\s*\d+", b"Frames: %d" % FRAMES, text).partition(
            b"Time"
        )
        return head + mark + b"".join(rest.splitlines(keepends=True)[: 1 + FRAMES])
    lines = {"csv": 1 + FRAMES, "manifest": 40}.get(target)
    return b"".join(text.splitlines(keepends=True)[:lines])


def seed(path: Path, is_real: bool) -> tuple[str, bytes] | None:
    data = path.read_bytes()
    if path.suffix.lower() in MESH_SUFFIXES:
        return "mesh", data
    if path.suffix in BINARY_SUFFIXES:
        data = short_binary(path) if is_real else data
        return next((name for name in BINARY if data.startswith(BINARY[name])), "pickle"), data
    target = next((name for name, mark in TEXT.items() if re.search(mark, data)), None)
    if target is None or path.suffix in {".py", ".md", ".json"}:
        return None
    return target, short_text(target, data) if is_real or target == "csv" else data


def main(corpus: Path, *real: Path) -> None:
    ours = [REPOSITORY / "server/formats/tests/fixtures", REPOSITORY / "assets"]
    seeds = [
        seed(path, folder in real)
        for folder in [*ours, *real]
        for path in sorted(folder.rglob("*"))
        # The two datasets are many files of one kind.
        if path.is_file() and not path.parent.name.startswith(("dataset_", "__"))
    ]
    seeds.append(("manifest", b"version: 1\nmotions:\n- {file: a.csv, weight: 2, end_s: 1.5}\n"))
    seeds += [("csv", BONES_SEED), ("sonic", SONIC)]
    for target, data in filter(None, seeds):
        (corpus / target).mkdir(parents=True, exist_ok=True)
        if len(data) <= MOST_BYTES:
            (corpus / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
