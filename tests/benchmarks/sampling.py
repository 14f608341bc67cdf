"""`pin.sample` and the PHC drop-in from Python, beside the PyTorch tables."""

import json
import platform
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Skipped, Target
from benchmarks.tables import PhcTables, State, Tables, assert_agree, eager_and_compiled
from benchmarks.timing import Call, race
from motiondeck.compat.phc import MotionLibReal
from support.phc import load, phc_config
from support.settings import golden, real_data

CLIPS, QUERIES = 4000, 4096
BUDGET = "2GiB"
# The tables place a time in float32, and their slerp takes the midpoint of a small turn.
TOLERANCE = 5e-3
# Between frames, motiondeck's bodies follow the joints, where tables cut the corner.
BLENDED_ALIKE = ["root_pos", "root_rot", "root_vel", "root_ang_vel", "dof_pos", "dof_vel"]


class Contest:
    """The same clips in a pin and in tables."""

    def __init__(self, deck: motiondeck.Deck, balls: bool = False) -> None:
        self.device = deck.device
        self.pin, self.tables = deck.pin(), Tables(deck, deck.device, balls=balls)
        self.baselines = eager_and_compiled(self.tables.sample)

    def check(self, baseline: Callable[..., State], queries: int) -> None:
        ids, times = draw(self.tables, queries)
        between = baseline(ids, times)
        ours = self.pin.sample(ids, times, fields=BLENDED_ALIKE)
        assert_agree(ours, {name: between[name] for name in BLENDED_ALIKE}, TOLERANCE)
        dt = self.tables.dt[ids]
        at_frames = (times / dt).floor() * dt
        assert_agree(self.pin.sample(ids, at_frames), baseline(ids, at_frames), TOLERANCE)

    def speed(self, work: str, queries: int, times: float | None) -> Figure:
        for baseline in self.baselines.values():
            self.check(baseline, queries)
        taken = race(
            {"ours": self.pin.sample, **self.baselines},
            partial(draw, self.tables, queries),
            calls=max(2, 10 * QUERIES // queries) * (1 if self.device == "cpu" else 20),
            wait=partial(wait_for, self.device),
        )
        target = Target("faster", times) if times else None
        return Figure(work, taken.pop("ours"), baselines=taken, target=target)

    def against_filling(self, work: str, target: Target | None) -> Figure:
        out = self.pin.sample(*draw(self.tables, QUERIES))

        def fill(*_: Tensor) -> None:
            for values in out.values():
                values.fill_(0.5)

        taken = race(
            {"ours": partial(self.pin.sample, out=out), "filling": fill},
            partial(draw, self.tables, QUERIES),
            turns=31,
            wait=partial(wait_for, self.device),
        )
        return Figure(work, taken.pop("ours"), baselines=taken, target=target)


def draw(tables: Tables, queries: int) -> tuple[Tensor, Tensor]:
    device = tables.frames.device
    ids = torch.randint(len(tables.frames), (queries,), device=device)
    return ids, torch.rand(queries, device=device) * tables.lengths[ids]


def wait_for(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize(device)


def need_gpu() -> str:
    if not torch.cuda.is_available():
        raise Skipped("torch sees no GPU")
    return "cuda:0"


def g1_deck(device: str = "cpu") -> motiondeck.Deck:
    source = clips.g1_folder(CLIPS)
    return motiondeck.open(source, **clips.g1_options(), device=device, budget=BUDGET)


def smpl_deck(device: str = "cpu") -> motiondeck.Deck:
    source = clips.joblib_file("smpl", clips.smpl_clips(CLIPS), CLIPS)
    robot, store = real_data(clips.SMPL), clips.folder() / "store"
    return motiondeck.open(source, robot=robot, store=store, device=device, budget=BUDGET)


def sample() -> Iterator[Figure]:
    contest = Contest(g1_deck())
    yield contest.speed("`pin.sample`, 4,096 queries", QUERIES, 20)
    yield contest.against_filling("The same with `out=`", Target("within", 2))


def threads() -> Iterator[Figure]:
    yield Contest(g1_deck()).speed("Two threads", QUERIES, 10)


def sizes() -> Iterator[Figure]:
    contest = Contest(g1_deck())
    for queries in (256, 32_768):
        yield contest.speed(f"{queries:,} queries", queries, 10)


def balls() -> Iterator[Figure]:
    yield Contest(smpl_deck(), balls=True).speed("SMPL's ball joints", QUERIES, 10)


def avx2() -> Iterator[Figure]:
    if platform.machine() != "x86_64":
        raise Skipped("this processor has no AVX2")
    yield Contest(g1_deck()).speed("AVX2 only", QUERIES, 10)


def phc() -> Iterator[Figure]:
    yield phc_speed("PHC's `get_motion_state`", "cpu", Target("faster", 8))


def phc_speed(work: str, device: str, target: Target | None) -> Figure:
    source = clips.joblib_file("asap", clips.asap_clips(), CLIPS)
    extended = json.loads(golden("phc_robot/extend_config.json").read_text())
    config = phc_config(source, real_data(clips.ASAP_G1), extended, device=device)
    library = load(MotionLibReal(config, budget=BUDGET), CLIPS)
    tables = phc_tables(library)

    def with_offsets() -> tuple[Tensor, ...]:
        return *draw(tables, QUERIES), torch.rand(QUERIES, 3, device=device)

    baselines, query = eager_and_compiled(tables.get_motion_state), with_offsets()
    for baseline in baselines.values():
        assert_agree(library.get_motion_state(*query), baseline(*query), TOLERANCE)
    contenders = {"ours": library.get_motion_state, **baselines}
    taken = race(contenders, with_offsets, wait=partial(wait_for, device))
    return Figure(work, taken.pop("ours"), baselines=taken, target=target)


def phc_tables(library: MotionLibReal) -> PhcTables:
    """The frames of a library that has loaded each clip once, in order."""
    robot, weights = library.mesh_parsers, library._motion_limb_weights
    return PhcTables(library._deck, robot.body_names_augment, robot.num_bodies, weights)


def one_query() -> Iterator[Figure]:
    deck, random = g1_deck(), np.random.default_rng(0)
    pin = deck.pin()
    shapes = {name: values.shape for name, values in pin.sample([0], [0.0]).items()}

    def allocate_numpy(*_: object) -> object:
        return {name: np.empty(shape, np.float32) for name, shape in shapes.items()}

    def allocate_torch(*_: object) -> object:
        return {name: torch.empty(shape) for name, shape in shapes.items()}

    def query(convert: Call) -> tuple[object, object]:
        ids = random.integers(len(deck), size=1)
        return convert(ids), convert((random.random() * deck.durations[ids]).astype(np.float32))

    kinds: list[tuple[str, Call, Call]] = [
        ("NumPy", allocate_numpy, np.asarray),
        ("torch", allocate_torch, torch.from_numpy),
    ]
    for kind, allocate, convert in kinds:
        contenders = {"ours": pin.sample, "allocating": allocate}
        taken = race(contenders, partial(query, convert), turns=101, calls=100)
        ours = taken.pop("ours")
        yield Figure(f"One query, {kind}", ours, baselines=taken, target=Target("within", 3))


def gpu() -> Iterator[Figure]:
    contest = Contest(g1_deck(need_gpu()))
    yield contest.speed("`pin.sample`, 4,096 queries", QUERIES, 20)
    yield contest.against_filling("The same with `out=`", None)
    for queries in (256, 32_768):
        yield contest.speed(f"{queries:,} queries", queries, None)
    del contest
    yield Contest(smpl_deck("cuda:0"), balls=True).speed("SMPL's ball joints", QUERIES, None)
    yield phc_speed("PHC's `get_motion_state`", "cuda:0", None)
