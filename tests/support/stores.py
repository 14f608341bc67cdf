"""Looking at a store and its server, and damaging the first."""

import json

from support.accuracy import assert_matches
from support.process import run, succeeded


def deck_file(store):
    (path,) = store.rglob("*.deck")
    return path


def flip_bytes(path, start, count=8):
    with path.open("r+b") as file:
        file.seek(start)
        flipped = bytes(byte ^ 0xFF for byte in file.read(count))
        file.seek(start)
        file.write(flipped)


def listed(store, *arguments, env=None):
    """What `motiondeck store` reports."""
    done = run("store", "--store", store, "--json", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ids(server):
    return {clip["name"]: clip["id"] for clip in server.clips()}


def rescan(server):
    return succeeded(server.http.post("/v1/rescan")).json()


def assert_serves(server, dataset):
    """It has the dataset's clips and no others, whatever their ids."""
    found = ids(server)
    assert sorted(found, key=str.encode) == dataset.names
    for name, motion in zip(dataset.names, dataset.motions, strict=True):
        assert_matches(server.frames(found[name]), motion.at_frames, fps=motion.fps)
