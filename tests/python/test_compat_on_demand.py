"""ProtoMotions' and MimicKit's classes, with four times as many clips as fit."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import motiondeck
from motiondeck.compat import mimickit, protomotions
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.peers import Character
from support.reference import Motion, Robot

# The least that a GPU can give.
BUDGET = 2 << 20
MOTIONS = 48
TABLES = {
    "gts": "body_pos",
    "grs": "body_rot",
    "gvs": "body_vel",
    "gavs": "body_ang_vel",
    "dps": "dof_pos",
    "dvs": "dof_vel",
}


def back_and_forth(motion, length, frames):
    """Which of a demo clip's frames make up a motion. Each has its own start and length."""
    steps = (np.arange(length + 3 * motion) + motion) % (2 * frames - 2)
    return np.minimum(steps, 2 * frames - 2 - steps)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    walk = Motion.from_csv(DEMO_CLIPS / "walk.csv", Robot(DEMO_ROBOT), 30).at_frames
    picks = [back_and_forth(motion, 250, len(walk["dof_pos"])) for motion in range(MOTIONS)]
    frames, counts = np.concatenate(picks), torch.tensor([len(it) for it in picks])
    tables = {name: torch.tensor(walk[field][frames]).float() for name, field in TABLES.items()}
    tables |= {"contacts": tables["gts"][..., 2] < 0.01, "goal_states": torch.tensor(frames == 9)}
    by_motion = {"length_starts": counts.cumsum(0) - counts, "motion_num_frames": counts}
    path = tmp_path_factory.mktemp("package") / "all.pt"
    torch.save(tables | by_motion | {"motion_dt": torch.full((MOTIONS,), 1 / 30)}, path)
    return path


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    rows = np.loadtxt(DEMO_CLIPS / "walk.csv", delimiter=",")
    walk = np.hstack([rows[:, :3], Rotation.from_quat(rows[:, 3:7]).as_rotvec(), rows[:, 7:]])
    folder = tmp_path_factory.mktemp("listed")
    files = [folder / f"{motion}.pkl" for motion in range(MOTIONS)]
    for motion, file in enumerate(files):
        frames = np.float32(walk[back_and_forth(motion, 2200, len(walk))])
        file.write_bytes(pickle.dumps({"frames": frames, "fps": 30, "loop_mode": motion % 2}))
    entries = "".join(f"- {{file: {file}, weight: 1}}\n" for file in files)
    (folder / "all.yaml").write_text(f"motions:\n{entries}")
    return folder / "all.yaml"


class Trainer:
    """One of the two classes, and the call that its trainer makes at each step."""

    def __init__(self, name, path):
        self.is_mimickit, self.path = name == "mimickit", path

    def library(self, **keywords):
        if self.is_mimickit:
            return mimickit.MotionLib(self.path, Character(DEMO_ROBOT), "cpu", **keywords)
        config = SimpleNamespace(motion_file=self.path)
        library = protomotions.MotionLib(config, robot=DEMO_ROBOT, **keywords)
        library.smooth_contacts(5)
        return library

    def step(self, library, ids):
        ids = torch.as_tensor(ids, dtype=torch.int64)
        times = torch.linspace(-1, 12, ids.numel()).view(ids.shape)
        if self.is_mimickit:
            return library.calc_motion_frame(ids, times)
        return fields(library.get_motion_state(ids, times))


def fields(state):
    return [values for values in vars(state).values() if values is not None]


def assert_same(got, expected):
    """A row's last bit may depend on where it lies in a batch."""
    torch.testing.assert_close(list(got), list(expected), rtol=0, atol=1e-6)


def cache(deck):
    return deck.stats()["caches"][0]


@pytest.fixture(params=["protomotions", "mimickit"])
def trainer(request):
    files = "listed" if request.param == "mimickit" else "package"
    return Trainer(request.param, request.getfixturevalue(files))


@pytest.fixture
def open_files(trainer, device):
    decks = []

    def open_files(budget):
        with warnings.catch_warnings(action="ignore"):
            options = {"robot": DEMO_ROBOT, "device": device, "budget": budget}
            decks.append(motiondeck.open(trainer.path, **options))
        return decks[-1]

    yield open_files
    for deck in decks:
        deck.close()


@pytest.fixture
def whole(trainer, open_files):
    deck = open_files("32MiB")
    library = trainer.library(deck=deck)
    assert cache(deck)["held_clips"] == MOTIONS and cache(deck)["held_bytes"] >= 4 * BUDGET
    return library


@pytest.fixture
def small(open_files):
    return open_files(BUDGET)


def test_a_quarter_of_the_room_gives_the_same_answers(trainer, whole, small):
    library = trainer.library(deck=small)
    random = np.random.default_rng(0)
    everything = random.permutation(3 * MOTIONS).reshape(-1, 2) % MOTIONS
    for ids in (everything, [], 7, *(random.integers(MOTIONS, size=size) for size in range(30))):
        assert_same(trainer.step(library, ids), trainer.step(whole, ids))
    assert cache(small)["peak_allocated_bytes"] <= BUDGET and cache(small)["evictions"]

    for ids in ([3, -1], [3, MOTIONS]):
        with pytest.raises(motiondeck.QueryError, match=f"no slot {ids[1]}"):
            trainer.step(library, ids)
    library.clear_cache()
    assert cache(small)["resident_bytes"] == 0
    assert_same(trainer.step(library, [3, 40]), trainer.step(whole, [3, 40]))


@pytest.mark.parametrize("trainer", ["protomotions"], indirect=True)
def test_so_does_every_other_member_of_protomotions(trainer, whole, small, tmp_path):
    def answers(library):
        ids = torch.arange(MOTIONS).flip(0)
        library.translate_all_motions_to_origin(torch.tensor([1.0, 2.0]))
        library.save_to_file(tmp_path / "saved.pt")
        saved = torch.load(tmp_path / "saved.pt")
        return [
            *fields(library.get_motion_state_exact_frame(ids, 5 * ids)),
            library.get_motion_positions(ids, ids / 7),
            library.get_goal_state_times(ids),
            library.gts,
            *(saved[name] for name in (*TABLES, "contacts", "goal_states")),
        ]

    assert_same(answers(trainer.library(deck=small)), answers(whole))


def test_threads_get_the_same_answers(trainer, whole, small):
    library = trainer.library(deck=small)

    def read(seed):
        random = np.random.default_rng(seed)
        for size in random.integers(1, 20, size=15):
            ids = random.integers(MOTIONS, size=size)
            assert_same(trainer.step(library, ids), trainer.step(whole, ids))
            if size % 5 == 0:
                library.clear_cache()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(read, range(4)))


def test_a_steady_step_loads_only_its_new_clip(trainer, small, monkeypatch):
    library, ids = trainer.library(deck=small), np.arange(6)
    trainer.step(library, ids)
    monkeypatch.setattr(motiondeck.Deck, "slots", None)
    for step, new in enumerate(range(6, 30)):
        before = cache(small)
        ids[step % 6] = new
        for call in ([new], ids, ids[:2], ids.repeat(3)):
            trainer.step(library, call)
        after = cache(small)
        assert sum(after[key] - before[key] for key in ("hits", "misses")) == 1


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_call_on_held_clips_adds_one_sync(trainer, whole, small, gpu, monkeypatch):
    """Torch has no tensors on the stand-in, so its copies to the host are counted beside it."""

    def work(library):
        trainer.step(library, [4, 9, 4])
        copies = []
        with monkeypatch.context() as patch, gpu.counting() as counts:
            for name in ("cpu", "item", "tolist", "__bool__", "__int__"):
                copy = getattr(torch.Tensor, name)
                patch.setattr(torch.Tensor, name, lambda it, f=copy: copies.append(it) or f(it))
            trainer.step(library, [9, 4])
        return len(copies), counts.syncs, counts.launches, counts.copies

    on_demand, pinned = work(trainer.library(deck=small)), work(whole)
    # The stand-in waits once for each launch, since results go to the host.
    assert pinned[0] == 0 and pinned[1] == pinned[2] > 0
    assert on_demand == (1, *pinned[1:])


def test_two_libraries_share_the_room(trainer, whole, small):
    libraries = [trainer.library(deck=small) for _ in range(2)]
    for turn in range(6):
        ids = np.arange(20) + 5 * turn
        assert_same(trainer.step(libraries[turn % 2], ids), trainer.step(whole, ids))


def test_a_library_that_fitted_goes_on_in_less_room(trainer, whole, open_files):
    deck = open_files(6 * BUDGET)
    library = trainer.library(deck=deck)
    assert cache(deck)["held_clips"] == MOTIONS
    library.clear_cache()
    with deck.variant(layout="bodies").pin(range(1 if trainer.is_mimickit else 8)):
        assert_same(trainer.step(library, range(MOTIONS)), trainer.step(whole, range(MOTIONS)))
        assert cache(deck)["evictions"]


def test_room_for_one_clip_is_enough_and_less_is_refused_at_once(trainer):
    ids = [47, 0, 46]
    expected = trainer.step(trainer.library(budget="32MiB"), ids)
    assert_same(trainer.step(trainer.library(budget="300KiB"), ids), expected)
    with pytest.raises(motiondeck.BudgetError, match=r"(?s)clip `(all/)?47` alone.*_BUDGET"):
        trainer.library(budget="170KiB")
