"""Generated SMPL clips and model files, and a stand-in for smpl_sim's parsers that reads those."""

import os
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from support.datasets import wander
from support.humans import SMPL_JOINTS, UPRIGHT, Tree

LIMBS = [
    ("L_", "Hip Knee Ankle Toe", "Pelvis", [0, 0.07, -0.2]),
    ("R_", "Hip Knee Ankle Toe", "Pelvis", [0, -0.07, -0.2]),
    ("", "Torso Spine Chest Neck Head", "Pelvis", [0.01, 0, 0.12]),
    ("L_", "Thorax Shoulder Elbow Wrist Hand", "Chest", [0, 0.13, 0.01]),
    ("R_", "Thorax Shoulder Elbow Wrist Hand", "Chest", [0, -0.13, 0.01]),
]
NAMES = SMPL_JOINTS[72]
GENDERS = ["neutral", "male", "female"]


def figure(size=1.0, seed=None):
    """With a seed, every offset also moves by a few centimetres."""
    tree = Tree(["Pelvis"], [-1], [np.zeros(3)])
    for side, names, parent, offset in LIMBS:
        for name in names.split():
            tree.add(side + name, tree.names.index(parent), size * np.array(offset))
            parent = side + name
    if seed is not None:
        tree.offsets = list(tree.offsets + np.random.default_rng(seed).normal(0, 0.02, (24, 3)))
    return tree


class Clip:
    def __init__(self, seed, frames=30, fps=30):
        rows, tree = wander(frames, 69, seed, fps), figure()
        self.dof_pos = rows[:, 7:]
        self.local = [Rotation.from_rotvec(it) for it in np.hsplit(self.dof_pos, 23)]
        self.root = Rotation.from_quat(rows[:, 3:7])
        poses = tree.pose(rows[:, :3], [self.root, *self.local])
        self.pos, self.rot = poses.body_pos, poses.body_rot
        # `pose_aa` has SMPL's own order and axes.
        joints = [self.local[tree.names.index(name) - 1] for name in NAMES[1:]]
        turns = [self.root * UPRIGHT, *(UPRIGHT.inv() * it * UPRIGHT for it in joints)]
        self.pose_aa = np.hstack([it.as_rotvec() for it in turns])

    def on(self, tree):
        """[T,J,3] positions, with the bones of another figure."""
        return tree.pose(self.pos[:, 0], [self.root, *self.local]).body_pos

    def stored(self, **more):
        arrays = {"pose_quat_global": self.rot, "root_trans_offset": torch.tensor(self.pos[:, 0])}
        return arrays | {"pose_aa": self.pose_aa} | more


def write_models(folder, vertices=240):
    """A file of SMPL's form for each gender: a cloud of points around each of a figure's joints."""
    folder.mkdir(parents=True)
    for seed, gender in enumerate(GENDERS):
        rng, tree = np.random.default_rng(seed), figure(1 + seed / 10)
        order = [tree.names.index(name) for name in NAMES]
        parents = [-1, *(order.index(tree.parents[body]) for body in order[1:])]
        rest = tree.pose([[0, 0, -0.2]], [Rotation.identity(1)] * 24).body_pos[0, order]
        owners = np.arange(vertices) % 24
        owned = np.eye(24)[owners]
        model = {
            "v_template": UPRIGHT.inv().apply(rest)[owners] + rng.normal(0, 0.03, (vertices, 3)),
            "shapedirs": rng.normal(0, 0.01, (vertices, 3, 10)),
            "posedirs": rng.normal(0, 0.002, (vertices, 3, 207)),
            "weights": 0.8 * owned + 0.2 * np.eye(24)[np.maximum(parents, 0)[owners]],
            "J_regressor": owned.T / owned.sum(0)[:, None],
            "kintree_table": np.array([parents, range(24)]),
            "f": rng.integers(0, vertices, (vertices, 3)),
        }
        (folder / f"SMPL_{gender.upper()}.pkl").write_bytes(pickle.dumps(model))


class Parser(torch.nn.Module):
    """What PHC uses of `SMPL_Parser`, from the equations of the SMPL paper in float64."""

    joint_names = NAMES

    def __init__(self, *, model_path, gender):
        super().__init__()
        path = os.path.join(model_path, f"SMPL_{gender.upper()}.pkl")
        assert os.path.exists(path), f"Path {path} does not exist!"
        with open(path, "rb") as file:
            self.model = pickle.load(file)
        self.faces = self.model["f"]
        self.lbs_weights = torch.tensor(self.model["weights"]).float()
        self.calls = []

    def get_joints_verts(self, pose, th_betas=None, th_trans=None):
        self.calls.append(len(pose))
        model, pose = self.model, pose.reshape(-1, 72).double().numpy()
        betas = torch.zeros(1, 10) if th_betas is None else th_betas
        (betas,) = (betas[:, :10] if betas.shape[1] == 16 else betas).numpy()
        shaped = model["v_template"] + model["shapedirs"] @ betas
        rest = model["J_regressor"] @ shaped
        rot = Rotation.from_rotvec(pose.reshape(-1, 3)).as_matrix().reshape(-1, 24, 3, 3)
        bends = (rot[:, 1:] - np.eye(3)).reshape(-1, 207)
        posed = shaped + np.einsum("vck,tk->tvc", model["posedirs"], bends)
        joints = np.tile(rest, (len(pose), 1, 1))
        for joint, parent in list(enumerate(model["kintree_table"][0]))[1:]:
            joints[:, joint] = joints[:, parent] + rot[:, parent] @ (rest[joint] - rest[parent])
            rot[:, joint] = rot[:, parent] @ rot[:, joint]
        carried = (posed[:, None] - rest[:, None]) @ rot.swapaxes(2, 3) + joints[:, :, None]
        vertices = np.einsum("vj,tjvc->tvc", model["weights"], carried)
        shift = 0 if th_trans is None else th_trans[:, None]
        return torch.tensor(vertices).float() + shift, torch.tensor(joints).float() + shift


def install(folder, monkeypatch):
    """Makes `folder` the working folder of a PHC with its models, and gives smpl_sim's module."""
    write_models(folder / "data/smpl")
    monkeypatch.chdir(folder)
    parsers = SimpleNamespace(SMPL_Parser=Parser)
    monkeypatch.setitem(sys.modules, "smpl_sim", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "smpl_sim.smpllib", SimpleNamespace(smpl_parser=parsers))
    return parsers


def frames_of(library, slot, late=3e-7):
    """Each frame of a slot. It is a little late, so that float32 cannot give the frame before."""
    count = int(library._motion_num_frames[slot])
    times = torch.arange(count) / library._motion_fps[slot] + late
    return library.get_motion_state(torch.full([count], slot), times)


def crop_and_heading(clip, state):
    """The frames of `clip` that a slot's state has, and the turn that it was given."""
    start = np.abs(clip.dof_pos - state["dof_pos"][0].numpy()).max(1).argmin()
    turn = Rotation.from_quat(state["root_rot"][0]) * clip.root[start].inv()
    yaw = turn.as_rotvec()[2]
    return slice(start, start + len(state["dof_pos"])), Rotation.from_euler("z", yaw)
