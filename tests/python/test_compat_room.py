"""How drop-in libraries share a device, seen through PHC's: giving way, defaults and variables."""

import gc
import multiprocessing
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import BudgetError, QueryError, Skeleton
from motiondeck.compat import _holder, _load, _sources
from motiondeck.compat._load import Load
from motiondeck.compat._slots import SlotLibrary
from motiondeck.compat.phc import MotionLibReal
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import load, phc_config, random_motions
from support.process import PATIENCE_S
from support.settings import MIB, REAL_GPU

FRAMES = 850
SLOTS = 6
MOTIONS = random_motions({f"clip{clip:02}": FRAMES for clip in range(2 * SLOTS)})
ROOTS = np.stack([motion.root_pos[7] for motion in MOTIONS.values()])
# One library's clips take about 2.5 MiB.
TIGHT = "4MiB"
ROOMY = "16MiB"
POINT = Skeleton.from_arrays(["point"], [-1], [[0, 0, 0]], joints=[None])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_phc(tmp_path_factory.mktemp("room") / "clips.pkl", MOTIONS)


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """No variable is set, and no library of another test holds anything or lends its cache."""
    monkeypatch.delenv("MOTIONDECK_BUDGET", raising=False)
    monkeypatch.delenv("MOTIONDECK_LAYOUT", raising=False)
    monkeypatch.setattr(_holder, "_holders", weakref.WeakSet())
    _load.origins.clear()


@pytest.fixture
def make(file, device, request, monkeypatch):
    """Makes libraries whose cache is on a device of 16 MiB, and whose tensors are on the host."""
    if device == "cpu":
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(motiondeck.max_budget("cpu") // (16 * MIB)))
    elif REAL_GPU:
        pytest.skip("a real GPU's memory cannot be set")
    else:
        request.getfixturevalue("gpu").set_memory(16 * MIB)
    monkeypatch.setattr(_sources, "device_of", lambda _: Named(device))

    def make(**keywords):
        library = MotionLibReal(phc_config(file), **keywords)
        request.addfinalizer(library._deck.close)
        return library

    return make


class Named(str):
    """A device by its name. Torch's own cannot have as high a number as the stand-in's."""

    @property
    def type(self):
        return self.split(":")[0]


def fill(library, first, count=SLOTS):
    clips = (torch.arange(count) + first) % len(MOTIONS)
    return load(library, count, start_idx=first, limb_weights=clips[:, None].float())


def read(library, times=1):
    """Checks reads of the first slot, whose limb weight names its clip, and gives that clip."""
    for _ in range(times):
        state = library.get_motion_state(torch.tensor([0]), torch.tensor([7 / 30]))
        clip = int(state["motion_limb_weights"][0, 0])
        assert np.abs(state["root_pos"].numpy() - ROOTS[clip]).max() < 1e-5
    return clip


def cache(library):
    return library._deck.stats()["caches"][0]


@pytest.mark.parametrize("budget", [None, TIGHT])
def test_training_and_evaluation_take_turns_in_the_memory_of_one(make, budget):
    train = fill(make(budget=budget), 0)
    evaluation = make()
    level = cache(train)["allocated_bytes"]
    for _ in range(8):
        assert read(fill(evaluation, SLOTS)) == SLOTS
        assert cache(train)["held_clips"] == SLOTS
        assert read(train) == 0
        assert cache(train)["resident_clips"] == SLOTS
        assert cache(train)["allocated_bytes"] == level
    assert cache(train)["peak_allocated_bytes"] <= (4 * MIB if budget else level)


def test_a_dropped_library_leaves_nothing_behind(make):
    train = fill(make(), 0)
    level = cache(train)["allocated_bytes"]
    fill(make(), SLOTS)
    gc.collect()
    assert (read(train), cache(train)["allocated_bytes"]) == (0, level)


def test_in_a_roomy_budget_a_library_goes_once_it_is_idle(make):
    train = fill(make(budget=ROOMY), 0)
    evaluation = make()
    level = cache(train)["allocated_bytes"]
    for _ in range(3):
        read(fill(evaluation, SLOTS), 5)
        read(train, 5)
        assert cache(train)["held_clips"] == 2 * SLOTS
        read(train, 64)
        assert cache(train)["allocated_bytes"] == level
    assert read(evaluation) == SLOTS


@pytest.mark.parametrize("budget", [None, ROOMY])
@pytest.mark.parametrize("pause", [1, 100])
def test_two_that_are_both_in_use_both_stay(make, budget, pause):
    train = fill(make(budget=budget), 0)
    viewed = fill(make(), SLOTS)

    def misses_after(rounds):
        for _ in range(rounds):
            assert (read(train, pause), read(viewed)) == (0, SLOTS)
        return cache(train)["misses"]

    assert misses_after(1) == misses_after(400 // pause) <= 4 * SLOTS
    fill(train, 0)
    assert cache(train)["held_clips"] == 2 * SLOTS
    read(train, 300)
    assert cache(train)["resident_clips"] == SLOTS


def test_two_in_use_that_cannot_both_fit_raise_and_name_the_holder(make, file):
    train = fill(make(budget=TIGHT), 0)
    viewed = fill(make(), SLOTS, count=SLOTS - 1)
    with pytest.raises(BudgetError) as refusal:
        for _ in range(5):
            read(train)
            read(viewed)
    message = str(refusal.value)
    assert message.startswith(f"MotionLibReal({file}, slots=5) does not fit")
    assert f"held by `MotionLibReal({file}, slots=6) in process {os.getpid()}`" in message
    assert "MOTIONDECK_BUDGET" in message and "MOTIONDECK_LAYOUT" in message

    misses = cache(train)["misses"]
    for _ in range(50):
        read(train)
        with pytest.raises(BudgetError):
            read(viewed)
    assert cache(train)["misses"] == misses
    assert read(fill(viewed, SLOTS)) == SLOTS


def test_long_turns_need_no_load_between_them(make):
    libraries = [fill(make(budget=TIGHT), first) for first in (0, SLOTS)]
    for _ in range(6):
        assert [read(library, 40) for library in libraries] == [0, SLOTS]


@pytest.mark.parametrize("budget", [None, TIGHT])
def test_a_failed_load_gives_back_the_room_that_it_took(make, budget):
    train = fill(make(budget=budget), 0)
    before = cache(train)["held_bytes"]
    with pytest.raises(QueryError, match="target_heading"):
        load(make(), SLOTS, start_idx=SLOTS, target_heading=[0, 1])
    if budget:
        with pytest.raises(BudgetError):
            fill(make(), 0, count=2 * SLOTS)
    assert cache(train)["held_bytes"] == before
    assert read(train) == 0


@pytest.mark.parametrize("viewed", ["train", "evaluation"])
def test_a_viewer_thread_reads_through_every_round(make, viewed):
    libraries = {"train": fill(make(), 0), "evaluation": fill(make(), SLOTS)}
    train, evaluation = libraries.values()
    done = threading.Event()

    def view():
        seen = {read(libraries[viewed])}
        while not done.is_set():
            seen.add(read(libraries[viewed]))
        return seen

    with ThreadPoolExecutor(1) as pool:
        viewer = pool.submit(view)
        try:
            for _ in range(6):
                assert read(fill(evaluation, SLOTS), 80) == SLOTS
                assert read(train, 80) == 0
        finally:
            done.set()
    assert viewer.result() == {0 if viewed == "train" else SLOTS}


def test_a_library_whose_read_was_captured_never_gives_way(file, gpu):
    with motiondeck.open(file, robot=DEMO_ROBOT, device=gpu.name, budget=TIGHT) as deck:
        captured, other = (MotionLibReal(phc_config(file), deck=deck) for _ in range(2))
        pin = fill(captured, 0)._loaded.pin
        stream = gpu.stream()
        times = gpu.array(np.float32([7 / 30]), stream)
        out = pin.sample(0, times, stream=stream)
        with gpu.capture(stream):
            pin.sample(0, times, out=out, stream=stream)
        with pytest.raises(BudgetError, match=r"\(the given deck, slots=6\) is in use"):
            fill(other, SLOTS)
        read(fill(other, SLOTS, count=1), 100)
        assert captured._holder.pinned.pin is pin
        # Its own reads release no other, since they may be inside a capture.
        read(captured, 100)
        assert cache(other)["held_clips"] == SLOTS + 1


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_pages_that_a_stream_still_reads_come_back_too(make, gpu, monkeypatch):
    train = fill(make(), 0)
    stream = gpu.stream()
    monkeypatch.setattr(_load.Load, "is_in_torchs_gpu", True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: gpu.catch_up())
    level = gpu.slab_bytes()
    times = gpu.array(np.float32([7 / 30]), stream)
    state = train._loaded.pin.sample(0, times, stream=stream)
    fill(make(), SLOTS)
    assert gpu.slab_bytes() == level
    assert np.abs(gpu.read(state["root_pos"], stream) - ROOTS[0]).max() < 1e-5


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_full_gpu_first_takes_back_what_torch_keeps_and_then_the_old_load(make, gpu, monkeypatch):
    train = make()
    gpu.set_memory(2 * MIB)
    with pytest.raises(BudgetError, match=r"(?s)OUT_OF_MEMORY.*MOTIONDECK_LAYOUT"):
        fill(train, 0)
    assert gpu.slab_bytes() == 0
    monkeypatch.setattr(_load.Load, "is_in_torchs_gpu", True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: gpu.catch_up())
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: gpu.set_memory(5 * MIB))
    assert [read(fill(train, first)) for first in (0, SLOTS, 0)] == [0, SLOTS, 0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_libraries_alone(file, tmp_path, serve):
    serve(file, "--robot", DEMO_ROBOT, "--socket", tmp_path / "deck.sock", "--budget", ROOMY)
    with motiondeck.connect(tmp_path / "deck.sock", device="cpu") as deck:
        train = fill(MotionLibReal(phc_config(file), deck=deck), 0)
        deck.pin([0]).release()
        before = cache(train)["resident_clips"]
        child = multiprocessing.get_context("fork").Process(
            target=lambda: read(fill(MotionLibReal(phc_config(file)), SLOTS), 100)
        )
        child.start()
        child.join(PATIENCE_S)
        child.kill()
        assert (child.exitcode, cache(train)["resident_clips"], read(train)) == (0, before, 0)


def test_a_library_whose_deck_has_closed_is_in_no_ones_way(make):
    closed = fill(make(layout="joints", budget=ROOMY), 0)
    closed._deck.close()
    assert read(fill(make(budget=TIGHT), SLOTS), 100) == SLOTS


def test_with_no_budget_a_load_may_take_most_of_the_device(make):
    library = fill(make(layout="bodies"), 0, count=7)
    assert cache(library)["budget_bytes"] == pytest.approx(16 * MIB, rel=0.01)
    assert cache(library)["held_bytes"] > 12 * MIB


def test_a_library_that_loads_on_demand_keeps_a_quarter_to_itself(make, file):
    slotted = make()
    with _sources.open_deck(file, robot=DEMO_ROBOT, device="cpu", on_demand=True) as deck:
        budget = deck.stats()["caches"][0]["budget_bytes"]
    assert budget == pytest.approx(cache(slotted)["budget_bytes"] / 4, rel=0.01)


@pytest.mark.parametrize("is_large", [False, True])
def test_with_no_budget_reloads_leave_nothing_cached(make, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(_holder, "_SMALL_BYTES", MIB)
    library = fill(make(), 0, count=4)
    level = cache(library)["allocated_bytes"]
    for first in range(3, 40, 3):
        assert read(fill(library, first, count=4)) == first % len(MOTIONS)
        assert cache(library)["resident_clips"] == 4
    assert cache(library)["peak_allocated_bytes"] <= (level if is_large else 2 * level)


def test_the_variables_set_what_no_keyword_does(make, file, monkeypatch):
    def settings(**keywords):
        library = fill(make(**keywords), 0, count=1)
        stats = cache(library)
        library.clear_cache()
        return stats["budget_bytes"], stats["held_bytes"]

    sizes = {it: settings(layout=it, budget="6MiB")[1] for it in ("joints", "compact", "bodies")}
    assert sizes["joints"] < sizes["compact"] < sizes["bodies"]
    assert settings()[1] == sizes["compact"]
    monkeypatch.setenv("MOTIONDECK_BUDGET", "8MiB")
    monkeypatch.setenv("MOTIONDECK_LAYOUT", "joints")
    assert settings() == (8 * MIB, sizes["joints"])
    assert settings(budget="10MiB", layout="bodies") == (10 * MIB, sizes["bodies"])
    with motiondeck.open(file, robot=DEMO_ROBOT, device="cpu", budget="2MiB") as deck:
        assert settings(deck=deck) == (2 * MIB, sizes["joints"])


@pytest.mark.parametrize(
    ("variable", "value", "error"),
    [
        ("MOTIONDECK_LAYOUT", "small", QueryError),
        ("MOTIONDECK_BUDGET", "plenty", QueryError),
        ("MOTIONDECK_BUDGET", "2", BudgetError),
        ("MOTIONDECK_BUDGET", "900TiB", BudgetError),
    ],
)
def test_a_bad_variable_is_named(file, monkeypatch, variable, value, error):
    monkeypatch.setenv(variable, value)
    with pytest.raises(error, match=f"^{variable} is .{value}."):
        MotionLibReal(phc_config(file))


class Marked(SlotLibrary):
    """Each load has a part: a clip made for it, which stands at a given height."""

    def __init__(self, deck):
        super().__init__("cpu")
        self._deck = deck

    def fill(self, height, frames=10):
        made = self._deck.blank(POINT)
        poses = [np.tile(row, (frames, 1)) for row in ([0, 0, height], [0, 0, 0, 1], [])]
        new = Load(self._deck, [0], self._on)
        new.parts["mark"] = Load(made, [made.add("mark", 30, *poses)], self._on)
        self._replace_load(new)

    def height(self):
        return self._read(lambda it: it.parts["mark"].sample(0, 0.0)["root_pos"].ravel()[2])


def test_a_loads_parts_come_and_go_with_it(make):
    train = make(budget=TIGHT)
    library = Marked(train._deck)
    for height in range(20):
        library.fill(height, frames=90_000 if height > 17 else 10)
        assert (library.height(), cache(train)["resident_clips"]) == (height, 2)
    before = cache(train)["held_bytes"]
    with pytest.raises(BudgetError):
        library.fill(-1, frames=150_000)
    assert (cache(train)["held_bytes"], library.height()) == (before, 19)

    fill(train, SLOTS)
    assert cache(train)["resident_clips"] == SLOTS
    assert (library.height(), cache(train)["held_bytes"]) == (19, before)


def test_a_replaced_loads_parts_are_freed_without_the_collector(make):
    library = Marked(make()._deck)
    gc.disable()
    try:
        library.fill(0)
        made = weakref.ref(library._loaded.parts["mark"].deck)
        library.fill(1)
        assert made() is None
    finally:
        gc.enable()
