"""A new drop-in library reads its files as they are now, while older ones keep what they read."""

import json

import numpy as np
import pytest
import torch

from motiondeck.compat.asap import MotionLibRobot
from support.datasets import write_phc
from support.phc import asap_config, random_motions

FIRST, SECOND = random_motions({"first": 40, "second": 40}).values()


def library(source, **options):
    made = MotionLibRobot(asap_config(source), 1, "cpu", **options)
    made.load_motions(random_sample=False)
    return made


def assert_plays(library, motion):
    state = library.get_motion_state(torch.tensor([0]), torch.tensor([0.0]))
    np.testing.assert_allclose(state["root_pos"][0], motion.root_pos[0], atol=1e-5)


@pytest.mark.parametrize("source", ["clips", "clips/a.pkl", "list.yaml"])
def test_a_file_that_is_rewritten_in_place(tmp_path, source):
    assert np.abs(FIRST.root_pos[0] - SECOND.root_pos[0]).max() > 1e-3
    (tmp_path / "clips").mkdir()
    manifest = {"version": 1, "motions": [{"file": "clips/a.pkl"}]}
    (tmp_path / "list.yaml").write_text(json.dumps(manifest))
    write_phc(tmp_path / "clips/a.pkl", {"a": FIRST})
    old = library(tmp_path / source, budget="8MiB")
    write_phc(tmp_path / "clips/a.pkl", {"a": SECOND})
    new = library(tmp_path / source)
    assert_plays(new, SECOND)
    old.clear_cache()
    assert_plays(old, FIRST)
    assert_plays(new, SECOND)
