"""A connected deck in other processes, such as a DataLoader's workers."""

import operator
import pickle
import warnings

import numpy as np
import pytest
import torch

import motiondeck
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT


@pytest.fixture(params=["attached", "remote"])
def connected(request, serve, tmp_path):
    server = serve("--socket", tmp_path / "deck.sock")
    address = tmp_path / "deck.sock" if request.param == "attached" else server.url
    with motiondeck.connect(address, device="cpu") as deck:
        yield deck


class FirstPoses(torch.utils.data.Dataset):
    def __init__(self, deck):
        self.deck = deck

    def __len__(self):
        return 4

    def __getitem__(self, clip):
        with self.deck.pin(clip) as pin:
            return pin.sample(clip, torch.tensor(0.5))


def test_forked_workers_connect_for_themselves(connected, demo):
    pin = connected.pin([0])
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    for clip, batch in enumerate(torch.utils.data.DataLoader(FirstPoses(connected), **options)):
        state = {name: tensor.numpy() for name, tensor in batch.items()}
        assert_matches(state, demo.motions[clip].sample([0.5]))
    assert connected.stats()["caches"][0]["held_clips"] == 1
    assert_matches(pin.sample([0], [0.5]), demo.motions[0].sample([0.5]))


def test_a_spawned_worker_does_too(connected, demo):
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        state = pool.apply(operator.methodcaller("read", demo.names[1]), [connected])
    assert_matches(state, demo.motions[1].sample(frames=np.arange(demo.motions[1].frames)))


def test_a_copy_connects_on_first_use_and_refuses_other_ids(serve, demo, tmp_path):
    socket = tmp_path / "deck.sock"
    server = serve("--socket", socket)
    pickled = pickle.dumps(motiondeck.connect(socket))
    server.stop()
    copy = pickle.loads(pickled)
    assert str(socket) in repr(copy)
    with pytest.raises(motiondeck.ServerGoneError):
        copy.pin()
    serve(demo.files[1], "--robot", DEMO_ROBOT, "--fps", 30, "--socket", socket)
    with pytest.raises(motiondeck.Error, match="other clips under the ids"):
        copy.pin()


@pytest.mark.parametrize("mode", ["attached", "remote"])
def test_a_servers_notes_reach_its_clients(serve, demo, tmp_path, mode):
    rows = np.loadtxt(demo.files[0], delimiter=",")
    rows[:, 3:7] = np.roll(rows[:, 3:7], 1, axis=1)
    np.savetxt(tmp_path / "wxyz.csv", rows, delimiter=",")
    socket = tmp_path / "deck.sock"
    server = serve(tmp_path / "wxyz.csv", "--robot", DEMO_ROBOT, "--fps", 30, "--socket", socket)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", motiondeck.SourceWarning)
        deck = motiondeck.connect(socket if mode == "attached" else server.url, device="cpu")
    ((path, text),) = deck.notes
    assert path == str(tmp_path / "wxyz.csv")
    assert 'source_quat="wxyz"' in text
