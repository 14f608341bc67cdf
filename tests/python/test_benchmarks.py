"""The benchmark's baselines compute the right thing, and its verdicts follow from its figures."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import benchmarks
from benchmarks import clips, publish, report, sampling
from benchmarks.figure import Figure, Target
from benchmarks.rows import GROUPS, ROWS, Outcome
from benchmarks.tables import Tables, assert_agree
from motiondeck.compat.phc import MotionLibReal
from support import datasets, phc, reference


def tensors(state):
    return {name: torch.tensor(state[name]).float() for name in reference.DEFAULT_FIELDS}


def test_the_tables_agree_with_the_reference(open_deck):
    dataset = datasets.demo()
    tables = Tables(open_deck(dataset, layout="bodies"))
    for clip in (0, len(dataset.motions) - 1):
        motion = dataset.motions[clip]
        times = np.random.default_rng(0).uniform(-0.2, motion.duration + 0.2, 50)
        found = tables.sample(torch.full([50], clip), torch.tensor(times).float())
        assert_agree(found, tensors(motion.sample_tables(times)), 1e-3)
        with pytest.raises(AssertionError, match="away from"):
            assert_agree(found, tensors(motion.sample_tables(times + 0.01)), sampling.TOLERANCE)


def test_the_tables_blend_balls_as_rotations(open_deck):
    tables = Tables(open_deck(datasets.demo()), balls=True)
    local = tables.tables["local_rot"]
    first, second = (Rotation.from_quat(local[frame, 1:].numpy()) for frame in (20, 21))
    expected = first * Rotation.from_rotvec(0.25 * (first.inv() * second).as_rotvec())
    found = tables.sample(torch.tensor([0]), torch.tensor([20.25 / 30]))["dof_pos"]
    np.testing.assert_allclose(found.view(-1, 3), expected.as_rotvec(), atol=1e-3)


def test_the_phc_tables_return_what_the_drop_in_does(tmp_path):
    file = datasets.write_phc(tmp_path / "clips.pkl", phc.random_motions({"a": 20, "b": 35}))
    library = phc.load(MotionLibReal(phc.phc_config(file, extended=phc.EXTENDED)), 2)
    tables = sampling.phc_tables(library)
    query = *sampling.draw(tables, 100), torch.rand(100, 3)
    assert_agree(tables.get_motion_state(*query), library.get_motion_state(*query), 1e-3)


def test_the_full_dataset_has_the_stated_size():
    lengths = clips.lengths(142_220, 50)
    assert (len(lengths), lengths.sum()) == (142_220, 52_000_000)
    assert lengths.min() > 2


@pytest.mark.parametrize(
    ("target", "limit"),
    [
        (Target("faster", 4), 2),
        (Target("within", 2), 16),
        (Target("beyond", 2), 10),
        (Target("most", 3), 3),
    ],
)
def test_a_verdict_goes_by_the_best_baseline(target, limit):
    for value, is_good in [(limit, True), (limit + 0.1, False)]:
        outcome = Outcome([Figure("work", value, "s", {"eager": 9, "compiled": 8}, target)])
        assert report.from_json(report.to_json(outcome)).is_good == is_good
    assert not Outcome(failed="it broke").is_good


def test_every_row_exists_and_has_a_place_in_the_docs():
    for module in pkgutil.iter_modules(benchmarks.__path__):
        import_module(f"benchmarks.{module.name}")
    for row in ROWS.values():
        module, function = row.function.split(".")
        assert callable(getattr(getattr(benchmarks, module), function))
    for group in GROUPS:
        assert "\na new table\n" in publish.replaced(publish.PAGE.read_text(), group, "a new table")
