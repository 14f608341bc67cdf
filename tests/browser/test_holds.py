"""The viewer among trainers: it never loses a frame, and never costs them a pin."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from viewer_page import address, assert_right_pose

from support import datasets
from support.process import CPU, Server, eventually
from support.settings import PAGE

# The most that the viewer keeps of a clip.
BUFFER_FRAMES = 160
# The smallest budget on CUDA.
BUDGET = "2MiB"
# Software takes a second to draw the G1's meshes, and these tests step through every frame.
AS_BONES = "&show=bones"


@pytest.fixture(scope="module")
def demo_and_ballast(tmp_path_factory, demo):
    """The demo's longest clips end to end, among enough others to overflow the budget."""
    folder = tmp_path_factory.mktemp("ballast")
    takes = [demo.files[demo.names.index(name)].read_text() for name in ("turn", "kick")]
    (folder / "tour.csv").write_text("".join(takes))
    # Short clips let leases fill the budget to the last page.
    return datasets.generated(folder, [2500] * 20 + [60 * size for size in range(1, 13)] * 2)


@pytest.fixture(scope="module")
def g1(tmp_path_factory):
    return datasets.g1_csv().repeated(tmp_path_factory.mktemp("g1"), 4)


@pytest.fixture(params=["demo-cpu", "demo-cuda", "g1-cpu"])
def scene(request, serve):
    """A server whose dataset overflows its budget, that dataset, and the id of a clip to watch."""
    source, device = request.param.split("-")
    dataset = request.getfixturevalue("g1" if source == "g1" else "demo_and_ballast")
    name = "000/walk_sideway_090_loop_002__A021" if source == "g1" else "tour"
    backend = CPU if device == "cpu" else request.getfixturevalue("cuda")
    server = serve(*dataset.arguments, "--budget", BUDGET, backend=backend)
    assert sum(clip["bytes"] for clip in server.clips()) > 2 * server.cache()["budget_bytes"]
    clip = dataset.names.index(name)
    assert dataset.motions[clip].frames > 1.5 * BUFFER_FRAMES
    return server, dataset, clip


class Churn:
    """Another client, which leases more than the budget holds, in turns, and trims."""

    def __init__(self, server, spared):
        self.server, self.trims = server, 0
        others = [clip for clip in server.clips() if clip["id"] != spared]
        # Half the budget, so that the viewer is never asked to let go.
        room = server.cache()["budget_bytes"] // 2
        self.turns, taken = [[]], 0
        for clip in others:
            if taken + clip["bytes"] > room:
                self.turns, taken = [*self.turns, []], 0
            self.turns[-1].append(clip["id"])
            taken += clip["bytes"]

    def round(self):
        for turn in self.turns:
            self.server.release(self.server.lease(turn, owner="trainer"))
        for turn in (self.turns * 8)[:8]:
            self.server.trim()
            self.trims += 1
            self.server.frames(turn[-1], count=1, fields="root_pos")


@contextmanager
def in_background(work):
    """Repeats `work` meanwhile; yields a function that waits until it has run once more."""
    stop, rounds = threading.Event(), threading.Semaphore(0)

    def repeat():
        try:
            while not stop.is_set():
                work()
                rounds.release()
        finally:
            rounds.release(10_000)

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(repeat)
        try:
            yield rounds.acquire
        finally:
            stop.set()
            done.result()


def test_promise_1_held_frames_are_never_deleted_while_others_evict_and_trim(view, scene):
    server, dataset, clip = scene
    viewer = view(f"{server.url}/{address(dataset.names[clip], 0)}{AS_BONES}")
    viewer.page.set_viewport_size({"width": 320, "height": 240})
    viewer.wait()
    churn, before = Churn(server, clip), server.cache()
    with in_background(churn.round) as one_more_round:
        for frame in range(dataset.motions[clip].frames):
            one_more_round()
            assert_right_pose(viewer.wait(frame=frame), dataset)
            shown = server.clip(clip)
            assert shown["resident"]
            assert shown["pins"] >= 1
            viewer.press("ArrowRight")

    after = server.cache()
    assert after["evictions"] - before["evictions"] >= 2000
    assert churn.trims >= 2000
    assert after["peak_allocated_bytes"] <= after["budget_bytes"]


def lease_every_page(server, spared):
    """Leases other clips, none of which may be refused, until no page of the budget is left."""
    left, leases = server.cache()["budget_bytes"], []
    clips = sorted(server.clips(), key=lambda clip: -clip["bytes"])
    for clip in clips:
        if clip["id"] != spared and clip["bytes"] + PAGE <= left:
            leases.append(server.lease([clip["id"]], owner="trainer", ttl_s=600))
            left -= clip["bytes"] + PAGE
            leased = clip["id"]
    # A further lease of a held clip costs only its table.
    return leases + [
        server.lease([leased], owner="trainer", ttl_s=600) for _ in range(left // PAGE)
    ]


def test_it_plays_on_when_trainers_take_the_whole_budget(view, scene):
    server, dataset, clip = scene
    viewer = view(f"{server.url}/{address(dataset.names[clip], 0)}{AS_BONES}")
    viewer.wait()
    assert server.clip(clip)["pins"] == 1

    leases = lease_every_page(server, clip)
    cache = server.cache()
    assert cache["held_bytes"] == cache["budget_bytes"]
    assert {holder["owner"] for holder in server.stats()["holders"]} == {"trainer"}
    assert not server.clip(clip)["resident"]
    eventually(lambda: viewer.memory_shares()[0] > 0.98 and viewer.says_it_let_go())

    # Once through and round again, so that every frame has come from the store.
    viewer.press("Space")
    frame, laps = 0, 0
    while laps == 0 or frame < BUFFER_FRAMES // 2:
        state = viewer.wait(f"state.frame !== {frame}", playing=True)
        assert_right_pose(state, dataset)
        frame, laps = state["frame"], laps + (state["frame"] < frame)
    assert not server.clip(clip)["resident"]

    viewer.go(address(dataset.names[0], 17))
    assert_right_pose(viewer.wait(clip=dataset.names[0], frame=17), dataset)
    viewer.go(address(dataset.names[clip], 200))
    assert_right_pose(viewer.wait(clip=dataset.names[clip], frame=200), dataset)

    for lease in leases:
        server.release(lease)
    eventually(lambda: server.clip(clip)["pins"] == 1 and not viewer.says_it_let_go())


def test_promise_5_it_holds_the_clip_shown_until_the_page_closes(view, serve, demo):
    server = serve()
    viewer = view(f"{server.url}/{address('walk', 0)}")

    def held():
        return [clip["name"] for clip in server.clips() if clip["pins"]]

    viewer.wait()
    assert held() == ["walk"]
    viewer.go(address("run", 0))
    viewer.wait(clip="run")
    assert held() == ["run"]
    viewer.page.close()
    eventually(lambda: held() == [] and server.cache()["held_bytes"] == 0)


def test_the_memory_bar_follows_the_cache(view, serve, demo):
    server = serve("--budget", "256KiB")
    viewer = view(f"{server.url}/{address('walk', 0)}")
    viewer.wait()

    def bar_is_right():
        cache = server.cache()
        edges = [0, cache["held_bytes"], cache["resident_bytes"], cache["budget_bytes"]]
        return np.abs(viewer.memory_shares() - np.diff(edges) / edges[-1]).max() < 0.015

    eventually(bar_is_right)
    lease = server.lease([0, 1, 2, 3])
    eventually(bar_is_right)
    server.release(lease)
    eventually(bar_is_right)
    assert viewer.memory_shares()[1] > 0.1


def test_it_resumes_with_a_restarted_servers_frames(view, serve, tmp_path):
    old = datasets.generated(tmp_path / "old", [50, 50])
    new_folder = tmp_path / "new"
    rows = datasets.wander(50, len(old.robot.dof_names), seed=99)
    datasets.write_csv(new_folder / "clip0001.csv", rows)
    new = datasets.csv_folder(new_folder)

    with Server(*old.arguments) as server:
        viewer = view(f"{server.url}/{address('clip0001', 20)}")
        assert_right_pose(viewer.wait(), old)
    viewer.wait_for_notice("No connection to the server")

    server = serve(*new.arguments, port=server.url.rpartition(":")[2])
    root_x = new.motions[0].root_pos[20, 0]
    state = viewer.wait(f"Math.abs(state.body_pos[0][0] - {root_x}) < 1e-3", frame=20)
    assert_right_pose(state, new)
    viewer.page.get_by_role("status").wait_for(state="hidden")
    assert server.clip(0)["pins"] == 1
