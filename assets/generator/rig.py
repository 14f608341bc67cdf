"""Turns a planned take into the robot's joint angles."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from .curves import Array
from .take import SIDES, Take

X, Y, Z = range(3)


class Rig:
    """The model's joints and leg measurements."""

    def __init__(self, model: Path) -> None:
        world = ElementTree.parse(model).findall("worldbody")[0]
        self._offsets = {
            body.attrib["name"]: numbers(body.get("pos", "0 0 0")) for body in world.iter("body")
        }
        self._joints = [joint.attrib["name"] for joint in world.iter("joint")]

    def solve(self, take: Take) -> Array:
        """A row a frame: root position, root quaternion (xyzw), joints in the model's order."""
        position = np.stack([take[f"pelvis_{axis}"] for axis in "xyz"], axis=-1)
        roll, pitch, yaw = (take[f"pelvis_{angle}"] for angle in ("roll", "pitch", "yaw"))
        rotation = about(Z, yaw) @ about(Y, pitch) @ about(X, roll)
        legs: dict[str, Array] = {}
        for side in SIDES:
            hip = position + rotation @ self._offsets[f"{side}_hip_yaw_link"]
            legs |= self._leg(side, hip, rotation, *self._foot(side, take))
        angles = [legs[name] if name in legs else take[name] for name in self._joints]
        return np.column_stack([position, *quaternion(roll, pitch, yaw), *angles])

    def _foot(self, side: str, take: Take) -> tuple[Array, Array]:
        """The ankle's position and the foot's rotation."""
        x, y, lift, pitch, yaw = (
            take[f"{side}_foot_{name}"] for name in ("x", "y", "lift", "pitch", "yaw")
        )
        toe, heel = self._offsets[f"{side}_toe"], self._offsets[f"{side}_heel"]
        edge = np.where(pitch[:, None] > 0, toe, heel)
        pivot = np.stack([x + edge[:, X] * np.cos(yaw), y + edge[:, X] * np.sin(yaw), lift], -1)
        rotation = about(Z, yaw) @ about(Y, pitch)
        return pivot - np.einsum("tij,tj->ti", rotation, edge), rotation

    def _leg(
        self, side: str, hip: Array, pelvis: Array, ankle: Array, foot: Array
    ) -> dict[str, Array]:
        """Inverse kinematics in closed form, working up from the foot."""
        thigh, shin = (-self._offsets[f"{side}_{body}"][Z] for body in ("shin", "ankle_link"))
        to_hip = np.einsum("tji,tj->ti", foot, hip - ankle)
        reach = np.linalg.norm(to_hip, axis=-1)
        if (excess := reach - thigh - shin).max() > 0:
            raise ValueError(
                f"the {side} foot is {excess.max():.3f} m out of reach in frame {excess.argmax()}"
            )
        knee = np.arccos((reach**2 - thigh**2 - shin**2) / (2 * thigh * shin))
        shin_lead = np.arctan2(thigh * np.sin(knee), shin + thigh * np.cos(knee))
        ankle_pitch = -np.arcsin(to_hip[:, X] / reach) - shin_lead
        ankle_roll = np.arctan2(to_hip[:, Y], to_hip[:, Z])
        # What is left over is the hip's: yaw, then roll, then pitch.
        rest = pelvis.swapaxes(1, 2) @ foot @ about(X, -ankle_roll) @ about(Y, -ankle_pitch - knee)
        return {
            f"{side}_hip_yaw": np.arctan2(-rest[:, X, Y], rest[:, Y, Y]),
            f"{side}_hip_roll": np.arcsin(rest[:, Z, Y]),
            f"{side}_hip_pitch": np.arctan2(-rest[:, Z, X], rest[:, Z, Z]),
            f"{side}_knee": knee,
            f"{side}_ankle_pitch": ankle_pitch,
            f"{side}_ankle_roll": ankle_roll,
        }


def numbers(text: str) -> Array:
    return np.array(text.split(), dtype=np.float64)


def about(axis: int, angles: Array) -> Array:
    """A rotation matrix for each angle."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrices = np.tile(np.eye(3), (len(angles), 1, 1))
    matrices[:, a, a] = matrices[:, b, b] = np.cos(angles)
    matrices[:, b, a], matrices[:, a, b] = np.sin(angles), -np.sin(angles)
    return matrices


def quaternion(roll: Array, pitch: Array, yaw: Array) -> list[Array]:
    """The x, y, z and w of turns about the fixed X, Y and Z axes, in that order."""
    halves = np.stack([roll, pitch, yaw]) / 2
    (cr, cp, cy), (sr, sp, sy) = np.cos(halves), np.sin(halves)
    return [
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
        cr * cp * cy + sr * sp * sy,
    ]
