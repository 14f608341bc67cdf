"""What every drop-in class shares, seen through PHC's: one cache, atomic loads and clearing."""

import gc
import multiprocessing
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import BudgetError, QueryError
from motiondeck.compat import _slots
from motiondeck.compat.asap import MotionLibRobot
from motiondeck.compat.phc import MotionLibReal
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import asap_config, load, phc_config, random_motions
from support.process import PATIENCE_S
from support.settings import KIB

FRAMES, SLOTS = 40, 3
MOTIONS = random_motions({f"clip{clip}": FRAMES for clip in range(12)})
ROOTS = np.stack([motion.root_pos for motion in MOTIONS.values()])
ROBOT = MOTIONS["clip0"].robot
CLIP_BYTES = FRAMES * 4 * (13 * len(ROBOT.body_names) + 2 * len(ROBOT.dof_names))


def room_for(clips):
    return clips * (CLIP_BYTES + 8 * KIB) + 32 * KIB


@pytest.fixture(autouse=True)
def layout_of_clip_bytes(monkeypatch):
    monkeypatch.setenv("MOTIONDECK_LAYOUT", "bodies")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_phc(tmp_path_factory.mktemp("slots") / "clips.pkl", MOTIONS)


def load_from(library, first, count=SLOTS):
    """Each slot's limb weights name its clip, which ties a pose to the load that it came from."""
    clips = (torch.arange(count) + first) % len(MOTIONS)
    return load(library, count, start_idx=first, limb_weights=clips[:, None].float())


def read(library, frame=7):
    """Checks a read of each slot, and gives their clips."""
    state = library.get_motion_state(torch.arange(SLOTS), torch.full([SLOTS], frame / 30))
    clips = state["motion_limb_weights"][:, 0].long().numpy()
    assert np.abs(state["root_pos"].numpy() - ROOTS[clips, frame]).max() < 1e-5
    assert np.all(np.diff(clips) % len(MOTIONS) == 1)
    return clips.tolist()


def cache(library):
    return library._deck.stats()["caches"][0]


def test_libraries_over_the_same_files_share_one_cache_while_they_live(file):
    train = load_from(MotionLibReal(phc_config(file), budget="8MiB"), 0)
    held = cache(train)["held_bytes"]
    evaluation = load_from(MotionLibReal(phc_config(file, im_eval=True)), 0)
    small = MotionLibRobot(asap_config(file), 1, "cpu", layout="joints")
    small.load_motions()
    assert cache(small)["budget_bytes"] == 8 << 20
    assert cache(small)["held_clips"] == SLOTS + 1
    assert cache(train)["held_bytes"] < held + CLIP_BYTES / 2

    deck = weakref.ref(train._deck)
    del train, evaluation, small
    gc.collect()
    assert deck() is None


def test_libraries_on_one_deck_share_its_clips_and_duplicate_slots_are_free(file):
    with motiondeck.open(file, robot=DEMO_ROBOT, device="cpu", budget=room_for(2)) as deck:
        libraries = [MotionLibReal(phc_config("unused"), deck=deck) for _ in range(2)]
        for library in libraries:
            library.update_hard_sampling_weight(["clip3", "clip4"])
            load(library, 200, random_sample=True)
        assert deck.stats()["caches"][0]["held_clips"] == 2


def test_clear_cache_gives_the_memory_back_and_the_next_read_takes_it_again(file):
    library = MotionLibReal(phc_config(file), budget=room_for(5))
    library.clear_cache()
    load_from(library, 4).clear_cache()
    assert cache(library)["allocated_bytes"] == 0
    assert library.get_motion_length().tolist() == pytest.approx([1.3] * SLOTS)
    assert cache(library)["allocated_bytes"] == 0
    assert read(library) == [4, 5, 6]
    assert cache(library)["held_clips"] == SLOTS


def test_a_load_that_cannot_fit_leaves_the_old_one(file):
    library = load_from(MotionLibReal(phc_config(file), budget=room_for(4)), 0)
    with pytest.raises(BudgetError):
        load_from(library, 5, count=6)
    assert cache(library)["held_clips"] == library.num_motions() == SLOTS
    assert read(library) == [0, 1, 2]


@pytest.mark.parametrize("count", [SLOTS, SLOTS + 1])
def test_a_load_may_take_the_room_of_the_old_one(file, count):
    library = load_from(MotionLibReal(phc_config(file), budget=room_for(4)), 0)
    with pytest.raises(QueryError, match="target_heading"):
        load(library, count, start_idx=5, target_heading=[0, 1])
    assert read(library) == [0, 1, 2]
    assert read(load_from(library, 5, count)) == [5, 6, 7]
    assert cache(library)["held_clips"] == count


def test_as_many_slots_that_cannot_fit_leave_the_old_clips_pinned(file):
    library = MotionLibReal(phc_config(file), budget=room_for(4))
    library.update_hard_sampling_weight(["clip1"])
    load(library, 6, random_sample=True)
    with pytest.raises(BudgetError):
        load_from(library, 5, count=6)
    assert cache(library)["held_clips"] == 1
    roots = library.get_root_pos_smpl(torch.arange(6), torch.zeros(6))["root_pos"]
    assert np.abs(roots.numpy() - ROOTS[1, 0]).max() < 1e-5


def test_a_read_that_an_exchange_overtakes_is_repeated(file, monkeypatch):
    library = load_from(MotionLibReal(phc_config(file), budget=room_for(4)), 0)
    sample = motiondeck.Pin.sample

    def overtaken_sample(*arguments, **options):
        monkeypatch.undo()
        load_from(library, 5)
        return sample(*arguments, **options)

    monkeypatch.setattr(motiondeck.Pin, "sample", overtaken_sample)
    assert read(library) == [5, 6, 7]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_load_can_load(file, monkeypatch):
    library = MotionLibReal(phc_config(file))
    slots = motiondeck.Deck.slots
    parent = os.getpid()
    is_loading = threading.Event()
    may_finish = threading.Event()

    def held_up_slots(deck, clips, name):
        if os.getpid() == parent:
            is_loading.set()
            may_finish.wait()
        return slots(deck, clips, name=name)

    def in_child():
        assert read(load_from(MotionLibReal(phc_config(file)), 4)) == [4, 5, 6]

    monkeypatch.setattr(motiondeck.Deck, "slots", held_up_slots)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(load_from, library, 0)
        try:
            assert is_loading.wait(PATIENCE_S)
            child.start()
            child.join(PATIENCE_S)
            child.kill()
        finally:
            may_finish.set()
    assert child.exitcode == 0


def test_readers_do_not_wait_for_a_load_that_fits(file, monkeypatch):
    library = load_from(MotionLibReal(phc_config(file), budget=room_for(7)), 0)
    pin, meanwhile = motiondeck.Deck.slots, []

    def slow_pin(deck, clips, name):
        meanwhile.append(pool.submit(read, library).result(timeout=30))
        return pin(deck, clips, name=name)

    monkeypatch.setattr(motiondeck.Deck, "slots", slow_pin)
    with ThreadPoolExecutor(1) as pool:
        load_from(library, 5)
    assert (meanwhile, read(library)) == ([[0, 1, 2]], [5, 6, 7])


@pytest.mark.parametrize(
    ("room", "on_gpu"),
    [(12, False), (2 * SLOTS, False), (2 * SLOTS, True)],
    ids=["roomy", "too small for a swap", "too small for a swap, on cuda"],
)
def test_readers_get_whole_loads_during_200_reloads_and_clears(
    file, room, on_gpu, request, monkeypatch
):
    sample = motiondeck.Pin.sample

    def slow_sample(*arguments, **options):
        """Puts most of a reader's time where a swap would hurt it."""
        time.sleep(1e-3)
        return sample(*arguments, **options)

    monkeypatch.setattr(motiondeck.Pin, "sample", slow_sample)
    device = request.getfixturevalue("gpu").name if on_gpu else "cpu"
    # A GPU's memory comes in units of 2 MiB, so another pin takes up the surplus.
    deck = motiondeck.open(file, robot=DEMO_ROBOT, device=device, budget="4MiB")
    request.addfinalizer(deck.close)
    train, evaluation = (
        load_from(MotionLibReal(phc_config(file), deck=deck), first) for first in (0, 6)
    )
    surplus = (4 << 20) - room_for(room)
    frames = surplus // (20 + 2 * len(ROBOT.dof_names) + 2)
    ballast = (
        np.zeros((frames, 3)),
        [[0, 0, 0, 1]] * frames,
        np.zeros((frames, len(ROBOT.dof_names))),
    )
    with deck.pin([deck.add("ballast", 30, *ballast)]):
        done, has_read = threading.Event(), threading.Semaphore(0)

        def keep_reading(library):
            seen = set()
            try:
                while not done.is_set():
                    seen.add(read(library)[0])
                    has_read.release()
            finally:
                has_read.release(1000)
            return seen

        with ThreadPoolExecutor(2) as pool:
            readers = [pool.submit(keep_reading, library) for library in (train, evaluation)]
            try:
                for turn in range(200):
                    load_from(train, 3 * (turn % 2))
                    if turn % 5 == 0:
                        load_from(evaluation, 6 + 3 * (turn % 2))
                    evaluation.clear_cache()
                    has_read.acquire()
            finally:
                done.set()
        assert [reader.result() for reader in readers] == [{0, 3}, {6, 9}]
        if room < 3 * SLOTS:
            read(evaluation)
            with pytest.raises(BudgetError):
                train._deck.pin(["clip0", "clip1", "clip2"])


def test_graph_capture_is_refused_by_name(monkeypatch):
    library = _slots.SlotLibrary("cuda:0")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    library.clear_cache()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    for call in (library._read, library._replace_load, lambda _: library.clear_cache()):
        with pytest.raises(QueryError, match="cannot be captured in a CUDA graph"):
            call(None)
