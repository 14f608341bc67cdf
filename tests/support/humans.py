"""Human motion files read in float64 with NumPy and SciPy, down to each body's world pose."""

import json
import re
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

Y_TO_Z = Rotation.from_euler("x", 90, degrees=True)
UPRIGHT = Rotation.from_quat([0.5, 0.5, 0.5, 0.5])

SMPL_BODY = [
    "Pelvis", "L_Hip", "R_Hip", "Torso", "L_Knee", "R_Knee", "Spine", "L_Ankle", "R_Ankle", "Chest",
    "L_Toe", "R_Toe", "Neck", "L_Thorax", "R_Thorax", "Head", "L_Shoulder", "R_Shoulder", "L_Elbow",
    "R_Elbow", "L_Wrist", "R_Wrist",
]  # fmt: skip
SMPL_FINGERS = [
    f"{side}_{finger}{bone}"
    for side in "LR"
    for finger in ("Index", "Middle", "Pinky", "Ring", "Thumb")
    for bone in (1, 2, 3)
]
# By the width of `poses`.
SMPL_JOINTS = {
    66: SMPL_BODY,
    72: [*SMPL_BODY, "L_Hand", "R_Hand"],
    156: SMPL_BODY + SMPL_FINGERS,
    165: [*SMPL_BODY, "Jaw", "L_Eye", "R_Eye", *SMPL_FINGERS],
}


@dataclass
class Tree:
    """Parents come before their children."""

    names: list
    parents: list
    offsets: list

    @classmethod
    def from_mjcf(cls, path):
        """For models whose bodies have a `pos` and no rotation."""
        tree = cls([], [], [])

        def add(body, parent):
            index = len(tree.names)
            tree.add(body.get("name"), parent, np.array(body.get("pos").split(), float))
            for child in body.findall("body"):
                add(child, index)

        add(ElementTree.parse(path).find("worldbody/body"), -1)
        return tree

    def add(self, name, parent, offset):
        self.names.append(name)
        self.parents.append(parent)
        self.offsets.append(offset)

    def pose(self, root_pos, rotations, *, local=True, offsets=None):
        """Takes each body's rotations by frame, in its parent or in the world."""
        pos, rot = [np.asarray(root_pos, float)], [rotations[0]]
        for body, parent in list(enumerate(self.parents))[1:]:
            offset = np.array((offsets or self.offsets)[body], float)
            pos.append(pos[parent] + rot[parent].apply(offset))
            rot.append(rot[parent] * rotations[body] if local else rotations[body])
        return Poses(self.names, np.stack(pos, 1), np.stack([r.as_quat() for r in rot], 1))


@dataclass
class Poses:
    names: list
    body_pos: np.ndarray
    body_rot: np.ndarray

    def turned(self, turn, scale=1.0):
        """With the world's axes and each body's own turned alike."""
        pos = turn.apply(self.body_pos.reshape(-1, 3)).reshape(self.body_pos.shape)
        rot = turn * Rotation.from_quat(self.body_rot.reshape(-1, 4)) * turn.inv()
        return Poses(self.names, pos * scale, rot.as_quat().reshape(self.body_rot.shape))


def by_body(quaternions):
    return [Rotation.from_quat(q) for q in np.array(quaternions, float).swapaxes(0, 1)]


def bvh(text):
    """A tidy file, in its own units and axes."""
    head, motion = text.split("MOTION")
    rows = np.loadtxt(motion.strip().splitlines()[2:], ndmin=2)
    columns, tree, rotations, places, open_joints = iter(rows.T), Tree([], [], []), [], [], [-1]
    head = re.sub(r"End Site\s*{[^}]*}", "", head)
    joint = r"(?:ROOT|JOINT) (\S+)\s*{\s*OFFSET([^C]*)CHANNELS \d((?:\s+[XYZ]\w+)*)|}"
    for name, offset, channels in re.findall(joint, head):
        if not name:
            open_joints.pop()
            continue
        tree.add(name, open_joints[-1], np.array(offset.split(), float))
        open_joints.append(len(rotations))
        place, rotation = np.tile(tree.offsets[-1], (len(rows), 1)), Rotation.identity(len(rows))
        for channel in channels.split():
            if channel.endswith("position"):
                place[:, "XYZ".index(channel[0])] = next(columns)
            else:
                rotation *= Rotation.from_euler(channel[0], next(columns)[:, None], degrees=True)
        places.append(place)
        rotations.append(rotation)
    return tree.pose(places[0], rotations, offsets=places)


def amass(poses, trans, tree):
    """On an upright model: SMPL's own kinematics, with the model's bones in SMPL's axes."""
    vectors = np.array(poses, float).reshape(len(poses), -1, 3).swapaxes(0, 1)
    stored = dict(zip(SMPL_JOINTS[poses.shape[1]], vectors, strict=True))
    local = [Rotation.from_rotvec(stored.get(name, 0 * vectors[0])) for name in tree.names]
    bones = list(UPRIGHT.inv().apply(np.array(tree.offsets)))
    posed = tree.pose(trans + tree.offsets[0], local, offsets=bones)
    rot = Rotation.from_quat(posed.body_rot.reshape(-1, 4)) * UPRIGHT.inv()
    return Poses(tree.names, posed.body_pos, rot.as_quat().reshape(posed.body_rot.shape))


def phc_smpl(clip, tree):
    return tree.pose(clip["root_trans_offset"], by_body(clip["pose_quat_global"]), local=False)


def poselib(path):
    file = np.load(path, allow_pickle=True).item()
    skeleton = file["skeleton_tree"]
    parents, offsets = (skeleton[key]["arr"] for key in ("parent_indices", "local_translation"))
    tree = Tree(skeleton["node_names"], parents, offsets)
    rotations = by_body(file["rotation"]["arr"].reshape(-1, len(parents), 4))
    root_pos = file["root_translation"]["arr"].reshape(-1, 3)
    return tree.pose(root_pos, rotations, local=file["is_local"])


def deepmimic(motion, character):
    rows = np.array(json.loads(motion.read_text())["Frames"])
    tree, rotations, rest = Tree([], [], []), [], rows[:, 4:]
    for joint in json.loads(character.read_text())["Skeleton"]["Joints"]:
        tree.add(joint["Name"], joint["Parent"], [joint[f"Attach{axis}"] for axis in "XYZ"])
        width = {"fixed": 0, "revolute": 1}.get(joint["Type"], 4)
        values, rest = rest[:, :width], rest[:, width:]
        if width == 4:
            rotations.append(Rotation.from_quat(values, scalar_first=True))
        else:
            rotations.append(Rotation.from_rotvec(np.outer(values.sum(axis=1), [0, 0, 1])))
    return tree.pose(rows[:, 1:4], rotations).turned(Y_TO_Z)
