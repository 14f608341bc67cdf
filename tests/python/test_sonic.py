"""SONIC's drop-in class, against its formulas in float64."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from motiondeck import QueryError
from motiondeck.compat.sonic import MotionLibRobot
from support.datasets import write_phc
from support.phc import asap_config, assert_near, random_motions, robot_tables
from support.sonic import GETTERS, assert_within, every_frame, largest_positive

MOTIONS = random_motions({"walk_a": 61, "walk_b": 32, "2025_run": 10})
ROBOT = MOTIONS["walk_a"].robot
BODIES = [0, *range(len(ROBOT.body_names) - 1, 0, -1)]
DOFS = np.roll(np.arange(len(ROBOT.dof_names)), 5).tolist()
TRACKED = [0, 9, 4]
ORDERS = {"mujoco_to_isaaclab_body": BODIES, "mujoco_to_isaaclab_dof": DOFS}
ORDERS["body_indexes_data"] = TRACKED


def at_50_fps(motion):
    state = motion.sample(np.arange(0, motion.duration, 1 / 50))
    root = {"root_pos": state["root_pos"], "root_rot": Rotation.from_quat(state["root_rot"])}
    return replace(motion, fps=50, dof_pos=state["dof_pos"], **root)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sonic")
    for key, motion in MOTIONS.items():
        write_phc(folder / key[:4] / f"{key}.pkl", {key: motion})
    return folder


def library_of(source, keys=tuple(MOTIONS), layout="bodies", **changes):
    config = asap_config(source, filter_motion_keys=keys, **changes)
    library = MotionLibRobot(config, 2, "cpu", layout=layout)
    assert library.load_motions_for_training(max_num_seqs=1024)
    return library


def test_the_getters_give_the_tables_at_the_target_rate_in_isaac_labs_order(folder):
    library = library_of(folder, **ORDERS)
    assert library.get_motion_num_steps().tolist() == [100, 52, 15]
    for slot, motion in enumerate(MOTIONS.values()):
        tables = robot_tables(at_50_fps(motion))
        steps = torch.arange(int(library.get_time_step_total([slot])))
        query = torch.full_like(steps, slot), steps
        state = library.get_motion_state(query[0], steps / 50)
        for field, name in GETTERS.items():
            full = np.roll(tables[f"body_{field}"][:, BODIES], field == "rot", axis=-1)
            assert_near(name, getattr(library, f"get_body_{name}_w_full")(*query), full)
            assert_near(name, getattr(library, f"get_body_{name}_w")(*query), full[:, TRACKED])
            assert_near(name, getattr(library, f"get_root_{name}_w")(*query), full[:, 0])
            assert_near(name, state[f"body_{name}_w"], full[:, TRACKED])
        for name in ("dof_pos", "dof_vel"):
            assert_near(name, getattr(library, f"get_{name}")(*query), tables[name][:, DOFS])
            assert_near(name, state[name], tables[name][:, DOFS])
    beyond = library.get_root_pos_w(torch.tensor([[2]]), torch.tensor([[-3, 99]]))
    assert_near("pos", beyond[0], tables["root_pos"][[0, -1]])


def test_a_foot_is_down_where_it_is_low_and_still(tmp_path):
    motion = MOTIONS["walk_a"]
    frames = np.arange(motion.frames)
    root_pos = np.stack([0.03 * np.maximum(frames - 40, 0), 0 * frames, 1.01 - 0.005 * frames], 1)
    upright = Rotation.identity(motion.frames)
    motion = replace(
        motion, fps=50, root_pos=root_pos, root_rot=upright, dof_pos=0 * motion.dof_pos
    )
    library = library_of(write_phc(tmp_path / "sink.pkl", {"sink": motion}), None)
    is_down = (motion.at_frames["body_pos"][:, 6, 2] < 0.0499) & (frames < 40)
    is_sure = np.abs(motion.at_frames["body_pos"][:, 6, 2] - 0.05) > 1e-3
    assert 0 < is_down.sum() < 40
    ids, steps = torch.zeros(61, dtype=torch.int64), torch.from_numpy(frames)
    state = library.get_motion_state(ids, (steps - 0.3) / 50)
    for found in (library.get_feet_l(ids, steps), state["feet_l"]):
        assert np.array_equal(found[is_sure, 0], is_down[is_sure])


def test_the_config_chooses_the_clips_and_the_loads_walk_them(folder):
    library = library_of(folder, ["walk_.*", "2025.*"], remove_motion_keys=["walk_b"])
    assert library.curr_motion_keys == ["2025_run", "walk_a"]
    assert not library.load_motions_for_training(1)
    library = library_of(folder)
    library.load_motions_for_evaluation(start_idx=2)
    assert library.get_motion_ids_in_dataset(torch.arange(2)).tolist() == [2, 2]
    assert library.load_motions_for_training(1) and library._num_motions == 1


def test_headings_apply_to_training_alone(folder):
    library = library_of(folder, ["walk_a"], zero_root_xy=True, randomize_heading=True)
    query = every_frame(library, 0)
    whole = at_50_fps(MOTIONS["walk_a"]).root_pos
    whole = whole - whole[0] * [1, 1, 0]

    turned = Rotation.from_euler("z", float(library._loaded.yaw)).apply(whole)
    assert_near("pos", library.get_root_pos_w(*query), turned)
    assert_near("pos", library.get_motion_state(query[0], query[1] / 50)["root_pos"], turned)
    library.load_motions_for_evaluation()
    assert_near("pos", library.get_root_pos_w(*query), whole)


@pytest.mark.parametrize("layout", ["compact", "bodies", "joints"])
def test_a_quaternion_has_its_largest_component_positive_and_keeps_that_until_the_next_frame(
    tmp_path, layout
):
    spin = Rotation.from_rotvec(np.outer(0.2 * np.arange(61), [0, 0.1, 1]))
    motion = replace(MOTIONS["walk_a"], fps=50, root_rot=spin)
    source = write_phc(tmp_path / "spin.pkl", {"spin": motion})
    torch.manual_seed(0)
    library = library_of(source, None, layout, randomize_heading=True)
    heading = Rotation.from_euler("z", float(library._loaded.yaw))
    turned = heading * Rotation.from_quat(motion.at_frames["body_rot"].reshape(-1, 4))
    quats = largest_positive(turned.as_quat()).reshape(61, -1, 4)
    agrees = np.sign((quats[1:] * quats[:-1]).sum(-1, keepdims=True))
    assert (agrees[:, 0] < 0).any()

    ids, steps = every_frame(library, 0)
    assert_within(2e-4, "by frame", library.get_body_quat_w(ids, steps), quats)
    assert_within(2e-4, "the root", library.get_root_quat_w(ids, steps), quats[:, 0])
    between = 0.1 * quats[:-1] + 0.9 * agrees * quats[1:]
    state = library.get_motion_state(ids[:-1], (steps[:-1] + 0.9) / 50)
    assert_within(1e-2, "between frames", state["body_quat_w"], between)
    assert_within(1e-2, "the root's", state["root_rot"], between[:, 0])


def test_adaptive_sampling_follows_the_failures_and_resumes(folder):
    options = {"enable": True, "bin_size": 50, "uniform_sampling_rate": 0.2}
    library = library_of(folder, adaptive_sampling=options)
    assert library.adp_samp_bins.tolist() == [
        *([0, 0, 50], [0, 50, 100], [1, 0, 50], [1, 50, 52], [2, 0, 15])
    ]
    failed, ids = torch.tensor([True, True, False]), torch.tensor([0, 0, 1])
    library.update_adaptive_sampling(failed, ids, torch.tensor([60, 70, 51]))
    other_rank = torch.ones(10)
    accelerator = SimpleNamespace(gather=lambda own: torch.cat([own, other_rank]))
    library.sync_and_compute_adaptive_sampling(accelerator, sync_across_gpus=True)

    rate = np.array([1, 2, 1, 1, 1]) / [1, 1.02, 1, 1.25, 1]
    expected = (0.8 * rate / rate.sum() + 0.2 / 5) * [25, 25, 25, 1, 15]
    expected /= expected.sum()
    resumed = library_of(folder, adaptive_sampling=options)
    resumed.load_state_dict(library.get_state_dict())
    for it in (library, resumed):
        assert it.adp_sampling_active_prob.tolist() == pytest.approx(expected, rel=1e-5)
    torch.manual_seed(0)
    ids, steps = resumed.sample_motion_ids_and_time_steps(40_000)
    assert (steps < resumed.get_time_step_total(ids)).all()
    assert ((2 * ids + steps // 50).bincount() / 40_000).tolist() == pytest.approx(
        expected, abs=0.01
    )
    resumed.load_motions()
    by_clip = np.add.reduceat(expected, [0, 2, 4])
    assert resumed._sampling_prob.tolist() == pytest.approx(by_clip, rel=1e-5)
    with pytest.warns(UserWarning, match="5 bins"):
        library_of(folder, ["walk_b"], adaptive_sampling=options).load_state_dict(
            library.get_state_dict()
        )


def test_decay_and_limits_on_the_bins(folder):
    options = {"enable": True, "bin_size": 20, "use_failure_rate_decay": True, "decay_gamma": 0.5}
    options |= {"uniform_sampling_rate": 0, "max_prob_per_motion": 0.4}
    library = library_of(folder, adaptive_sampling=options)
    library.sync_and_compute_adaptive_sampling()
    rate = np.array([1.9375, 1.875, 1.75, 1.5, 1, 1.75, 1.5, 1, 1])
    assert library.adp_samp_failure_rate.tolist() == rate.tolist()
    totals = np.add.reduceat(rate * [4, 4, 4, 4, 4, 20 / 3, 20 / 3, 4, 15], [0, 5, 8])
    capped = np.minimum(totals / totals.sum(), 0.4)
    found = np.add.reduceat(library.adp_sampling_active_prob.numpy(), [0, 5, 8])
    assert found == pytest.approx(capped / capped.sum(), rel=1e-5)


def test_what_the_config_leaves_out_is_absent(folder):
    library = library_of(folder)
    assert not library.use_adaptive_sampling
    assert library.get_hand_dof_pos([0], [0]) is None
    assert library.motion_has_object.tolist() == [False] * 3
    with pytest.raises(QueryError, match="objects"):
        library.get_object_root_pos([0], [0])


@pytest.mark.parametrize(
    "changes",
    [
        {"object_motion_file": "objects.pkl"},
        {"target_fps": 29.97},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_what_cannot_be_done_is_refused_by_name(folder, changes):
    with pytest.raises(QueryError, match=f"does not support.*{next(iter(changes))}"):
        library_of(folder, **changes)
