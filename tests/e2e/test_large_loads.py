"""Pins so large that several threads load them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import datasets, reference
from support.process import run
from support.settings import MIB

CLIPS = 24


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Distinct clips and their `.deck`, of over 32 MiB."""
    folder = tmp_path_factory.mktemp("large")
    dataset, deck = datasets.generated(folder / "clips", [700] * CLIPS), folder / "large.deck"
    done = run("export", *dataset.arguments, "--layout=bodies", "--format=deck", "--out", deck)
    assert done.returncode == 0, done.stderr
    assert deck.stat().st_size > 32 * MIB
    return dataset, deck


@pytest.fixture
def serve_large(serve, backend):
    threaded = backend.with_env(MOTIONDECK_THREADS=4)
    return lambda deck: serve(deck, "--budget", "64MiB", backend=threaded)


def assert_right(server, dataset, clips, lease):
    frames = np.tile(np.arange(0, 700, 99), (len(clips), 1))
    found = server.sample(clips, frames=frames, fields=["body_pos"], lease=lease)
    expected = reference.sample(dataset.motions, clips, frames=frames)
    np.testing.assert_allclose(found["body_pos"], expected["body_pos"], atol=1e-4)


def test_pins_that_race_for_the_same_clips_all_get_them(serve_large, large):
    (dataset, deck), clips = large, np.arange(CLIPS)
    server = serve_large(deck)
    with ThreadPoolExecutor(3) as pool:
        for lease in pool.map(server.lease, [clips] * 3):
            assert_right(server, dataset, clips, lease)
    assert server.cache()["misses"] == CLIPS


def test_a_damaged_clip_fails_each_pin_that_wants_it_and_no_other(serve_large, large, tmp_path):
    (dataset, deck), damaged = large, tmp_path / "damaged.deck"
    contents = bytearray(deck.read_bytes())
    # The clips are of one size, so this is the middle of clip 7.
    contents[int(len(contents) * 7.5 / CLIPS)] ^= 1
    damaged.write_bytes(contents)
    server = serve_large(damaged)

    def lease_all(_):
        return server.http.post("/v1/leases", json={"clips": list(range(CLIPS))})

    with ThreadPoolExecutor(3) as pool:
        for answer in pool.map(lease_all, range(3)):
            assert "`clip0007`: its checksum is wrong" in answer.json()["error"]["message"]
    assert server.cache()["held_bytes"] == 0
    others = np.delete(np.arange(CLIPS), 7)
    assert_right(server, dataset, others, server.lease(others))
