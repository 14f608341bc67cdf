"""A new drop-in library reads its files as they are now, while older ones keep what they read.

With `deck=`, it has the clips that the deck has, after any `add` and `remove`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck.compat.asap import MotionLibRobot
from support.datasets import DEMO_ROBOT, write_phc
from support.phc import asap_config, random_motions, robot_tables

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


@pytest.mark.parametrize("source", ["clips", "both.pkl"])
def test_clips_that_were_added_to_and_removed_from_the_deck(tmp_path, source):
    write_phc(tmp_path / "both.pkl", {"good": FIRST, "held_out": FIRST})
    for name in ("good", "held_out"):
        write_phc(tmp_path / f"clips/{name}.pkl", {name: FIRST})
    with motiondeck.open(tmp_path / source, robot=DEMO_ROBOT, device="cpu") as deck:
        deck.remove(next(name for name in deck.names if name.endswith("held_out")))
        deck.add("mine", 30, SECOND.root_pos, SECOND.root_rot.as_quat(), SECOND.dof_pos)
        edited = library(tmp_path / source, deck=deck)
        assert [Path(key).stem for key in edited._motion_data_keys] == ["good", "mine"]
        assert_plays(edited, FIRST)
        edited.load_motions(random_sample=False, start_idx=1)
        assert_plays(edited, SECOND)
        state = edited.get_motion_state(torch.zeros(40, dtype=torch.int64), torch.arange(40) / 30)
        # The added clip has PHC's smoothed velocities too.
        np.testing.assert_allclose(state["root_vel"], robot_tables(SECOND)["root_vel"], atol=1e-3)
