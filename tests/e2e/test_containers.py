"""Old pickle protocols, pickled objects, oversized text, and formats that are refused by name."""

import enum
import io
import json
import os
import pickle
import resource
import subprocess
from collections import OrderedDict

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.process import info, run
from support.settings import BINARY

ROBOT = ["--robot", DEMO_ROBOT]
WALK = np.loadtxt(DEMO_CLIPS / "walk.csv", delimiter=",")[:40]
GMR = {"fps": 30, "root_pos": WALK[:, :3], "root_rot": WALK[:, 3:7], "dof_pos": WALK[:, 7:]}


class LoopMode(enum.Enum):
    CLAMP = 0
    WRAP = 1


class Motion:
    def __init__(self, **fields):
        vars(self).update(fields)


class Slotted:
    __slots__ = tuple(GMR)


class Record(dict):
    pass


class EnumsByName(pickle.Pickler):
    """Pickles enums as Python 3.11.0 did."""

    def reducer_override(self, value):
        return (getattr, (LoopMode, value.name)) if isinstance(value, LoopMode) else NotImplemented


def assert_walks(server, clip):
    state = server.frames(clip, count=len(WALK))
    assert_allclose(state["root_pos"], WALK[:, :3], atol=1e-5)
    assert_allclose(state["dof_pos"], WALK[:, 7:], atol=2e-4)


@pytest.mark.parametrize("protocol", [0, 1])
def test_protocols_0_and_1_read_as_later_ones_do(protocol, serve, tmp_path):
    extras = {"note": "café\n\\u 歩", "seed": 10**30, "flag": True, "pair": (1, (), -np.inf)}
    contents = {
        "arrays": GMR | extras,
        "lists": {key: np.asarray(value).tolist() for key, value in GMR.items()},
        "tensors": {key: torch.tensor(value) for key, value in GMR.items()},
        "ordered": OrderedDict(GMR, fps=np.float32(30)),
        "subclass": Record(GMR),
        "object": Motion(**GMR),
    }
    for name, content in contents.items():
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(content, protocol))
    joblib.dump(GMR, tmp_path / "joblib.pkl", protocol=protocol, compress=3)
    server = serve(tmp_path, *ROBOT, "--strict")
    for clip in range(len(contents) + 1):
        assert_walks(server, clip)


def test_python_2s_default_pickle(serve, tmp_path):
    """Python 2 wrote protocol 0, with names and array data as the `repr` of byte strings."""

    def string(data):
        return b"S" + repr(data)[1:].encode() + b"\n"

    def array(values):
        return (
            b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
            + b"(I1\n(L%dL\nL%dL\nt" % values.shape
            + b"cnumpy\ndtype\n(S'f8'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
            + string(values.tobytes())
            + b"tb"
        )

    fields = [string(key.encode()) + array(GMR[key]) + b"s" for key in GMR if key != "fps"]
    data = b"(dp0\nS'fps'\nI30\ns" + b"".join(fields) + b"."
    np.testing.assert_equal(pickle.loads(data, encoding="latin1"), GMR)
    (tmp_path / "walk.pkl").write_bytes(data)
    assert_walks(serve(tmp_path / "walk.pkl", *ROBOT), 0)

    (tmp_path / "walk.pkl").write_bytes(data[:-100])
    assert "truncated" in run("info", tmp_path / "walk.pkl", *ROBOT).stderr


@pytest.mark.parametrize("pickler", [pickle.Pickler, EnumsByName])
@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_mimickits_pickled_objects_give_their_state(pickler, protocol, serve, tmp_path):
    turns = Rotation.from_quat(WALK[:, 3:7]).as_rotvec()
    frames = np.hstack([WALK[:, :3], turns, WALK[:, 7:]])
    for mode in LoopMode:
        file = io.BytesIO()
        pickler(file, protocol).dump(Motion(loop_mode=mode, fps=30, frames=frames))
        (tmp_path / f"{mode.name}.pkl").write_bytes(file.getvalue())
    server = serve(tmp_path, *ROBOT, "--strict")
    assert [(it["name"], it["loop"]) for it in info(tmp_path, *ROBOT)[0]["clips"]] == [
        ("CLAMP", False),
        ("WRAP", True),
    ]
    assert_walks(server, 1)


def test_an_object_with_slots_gives_its_state(serve, tmp_path):
    clip = Slotted()
    for key, value in GMR.items():
        setattr(clip, key, value)
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(clip))
    assert_walks(serve(tmp_path / "walk.pkl", *ROBOT), 0)


@pytest.mark.parametrize("protocol", [0, 1, 4])
def test_promise_7_reading_an_objects_state_runs_no_code(protocol, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),), GMR

    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(MakesAFolder(), protocol))
    assert info(tmp_path / "walk.pkl", *ROBOT)[0]["clips"][0]["frames"] == len(WALK)
    assert not (tmp_path / "ran").exists()


GLTF = {"asset": {"version": "2.0"}, "accessors": []}
FOREIGN = {
    "binary.fbx": (b"Kaydara FBX Binary  \0\x1a\0\xe8\x1c\0\0", "an FBX file", "as BVH"),
    "text.fbx": (b"; FBX 7.4.0 project file\nFBXHeaderExtension:  {\n", "an FBX file", "as BVH"),
    "walk.glb": (b"glTF\x02\0\0\0\x80\0\0\0", "a glTF file", "as BVH"),
    "walk.gltf": (json.dumps(GLTF | {"animations": []}).encode(), "a glTF file", "as BVH"),
    "walk.h5": (b"\x89HDF\r\n\x1a\n\0\0\0\0", "an HDF5 file", "--keys"),
    "walk.parquet": (b"PAR1\x15\x04\x15\x10", "a Parquet file", "as CSV"),
    "01_01.amc": (
        b"#!OML:ASF 01.asf\r\n:FULLY-SPECIFIED\r\n:DEGREES\r\n1\r\nroot 9 17 -17 -2 -7 -3\r\n",
        "AMC motion",
        "to BVH",
    ),
}


def test_other_motion_formats_are_named_with_a_way_on(tmp_path):
    for name, (content, *_) in FOREIGN.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "mesh.gltf").write_text(json.dumps(GLTF))
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(GMR))
    skipped = {
        os.path.basename(it["path"]): it["reason"] for it in info(tmp_path, *ROBOT)[0]["skipped"]
    }
    assert set(skipped) == set(FOREIGN)
    for name, (_, what, way_on) in FOREIGN.items():
        assert what in skipped[name]
        assert way_on in skipped[name]


def test_text_over_the_limit_is_refused_without_being_read(tmp_path):
    path = tmp_path / "big.csv"
    path.write_bytes((DEMO_CLIPS / "walk.csv").read_bytes())
    os.truncate(path, 3 << 30)
    command = [BINARY, "info", path, *ROBOT, "--fps", 30, "--store", tmp_path / "store"]
    done = subprocess.run(
        list(map(str, command)),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (768 << 20,) * 2),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "over 1024 MiB" in done.stderr
