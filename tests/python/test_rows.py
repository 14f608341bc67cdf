"""Rows that get other clips, in a sampler or in slots: in stream order, and all or nothing."""

from types import SimpleNamespace

import numpy as np
import pytest
import requests

import motiondeck
from support import ramps
from support.network import Host, be_hasty_and_keyless, by_range
from support.process import run

SECONDS = 60
TIMES = np.linspace(1, 4, 4)
STATED = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("ramps") / "clips", [SECONDS] * 8)


@pytest.fixture(scope="module")
def tight(folder):
    """A budget with room for four of the clips and a table, and for no more."""
    with ramps.open_deck(folder) as deck, deck.slots(range(4)):
        return ramps.held_bytes(deck)


@pytest.fixture
def source(folder, tmp_path, monkeypatch):
    """The clips at `url`, until `is_gone` is set."""
    be_hasty_and_keyless(monkeypatch)
    file = tmp_path / "clips.deck"
    done = run("export", folder, "--robot", ramps.DEMO_ROBOT, "--format", "deck", "--out", file)
    assert done.returncode == 0, done.stderr
    source = SimpleNamespace(is_gone=False)
    answer = by_range(file.read_bytes)
    with Host(lambda request: None if source.is_gone else answer(request)) as host:
        source.url = f"{host.url}/clips.deck"
        yield source


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
@pytest.mark.parametrize("mode", ["embedded", "attached"])
def test_promise_3_a_failed_reset_keeps_the_clips_that_had_to_make_room(
    source, tight, serve, tmp_path, mode
):
    if mode == "embedded":
        deck = motiondeck.open(source.url, device="cpu", budget=tight)
    else:
        socket = tmp_path / "deck.sock"
        serve(source.url, "--socket", socket, "--budget", tight)
        deck = motiondeck.connect(socket)
    with deck, deck.sampler(4, lookahead=0) as sampler:
        sampler.reset(clips=[0, 1, 2, 3])
        source.is_gone = True
        with pytest.raises(motiondeck.ServerGoneError):
            sampler.reset([0, 2], clips=[6, 7])
        assert sampler.clips.tolist() == [0, 1, 2, 3]
        ramps.assert_playing(sampler, [0, 1, 2, 3], TIMES)

        source.is_gone = False
        sampler.reset([0, 2], clips=[6, 7])
        ramps.assert_playing(sampler, [6, 1, 7, 3], TIMES)


def test_promise_3_a_failed_reset_keeps_the_version_that_an_episode_is_on(tight, serve, tmp_path):
    clips = ramps.write(tmp_path / "clips", [SECONDS] * 8)
    server = serve(clips, "--robot", ramps.DEMO_ROBOT, *STATED)

    def replace(clip, label):
        other = ramps.write(tmp_path / "other", {label: SECONDS})
        (other / f"{ramps.name(label)}.pkl").replace(clips / f"{ramps.name(clip)}.pkl")
        requests.post(f"{server.url}/v1/rescan").raise_for_status()

    with motiondeck.connect(server.url, device="cpu", budget=tight) as deck:
        sampler = deck.sampler(4, lookahead=0)
        sampler.reset(clips=[0, 1, 2, 3])
        replace(0, label=50)
        deck.refresh()
        sampler.refresh()
        replace(7, label=57)
        with pytest.raises(motiondeck.Error, match="has changed or gone"):
            sampler.reset([0], clips=[7])
        ramps.assert_playing(sampler, [0, 1, 2, 3], TIMES)


def test_slots_take_other_clips_in_the_room_of_the_old(folder, tight):
    with ramps.open_deck(folder, budget=tight) as deck, deck.slots([0, 1, 2, 3]) as slots:
        slots.assign([4, 5, 6, 7])
        slots.assign([ramps.name(0), 0], rows=[3, 1])
        for clips, rows, why in [
            ([1], None, "1 clips for 4 rows"),
            ([1], [4], "integers from 0 to 3"),
            ([1, 2], [0, 0], "named twice"),
        ]:
            with pytest.raises(motiondeck.QueryError, match=why):
                slots.assign(clips, rows)
        ramps.assert_at(slots.sample(None, TIMES)["root_pos"], [4, 0, 6, 0], TIMES)


@pytest.mark.parametrize("is_captured", [False, True])
def test_rows_change_between_pending_launches_with_no_sync(folder, gpu, is_captured):
    with ramps.open_deck(folder, gpu.name, budget="4MiB") as deck:
        deck.pin().release()
        slots = deck.slots([0, 1, 2, 3])
        stream = gpu.stream()
        times = gpu.array(TIMES, stream)
        options = {"fields": "root_pos", "stream": stream}
        before = slots.sample(None, times, **options)
        if is_captured:
            with gpu.capture(stream) as graph:
                slots.sample(None, times, out=before, **options)
            graph.replay()
        with gpu.counting() as work:
            slots.assign([7], rows=[2], stream=stream)
        assert (work.launches, work.copies, work.syncs) == (1, 0, 0)
        after = slots.sample(None, times, **options)
        deck.trim()
        ramps.assert_at(gpu.read(before["root_pos"]), [0, 1, 2, 3], TIMES)
        ramps.assert_at(gpu.read(after["root_pos"]), [0, 1, 7, 3], TIMES)
