"""A motion as an animator plans it: the pelvis, the feet and the upper body's joints."""

from fnmatch import filter as matching

import numpy as np

from .curves import Array, Keys, curve

FPS = 30
#: Each side, with the sign of its Y.
SIDES = {"left": 1, "right": -1}


def standing() -> dict[str, float]:
    """Every channel, with its value at ease. Metres and radians.

    A foot's `x`, `y` and `yaw` are its footprint: where it would stand flat. `pitch` tips it onto
    its toe (positive) or heel, and `lift` raises that edge off the floor.
    """
    pelvis = {"x": 0.02, "y": 0, "z": 0.943, "roll": 0, "pitch": 0, "yaw": 0}
    channels = {f"pelvis_{name}": value for name, value in pelvis.items()}
    channels |= dict.fromkeys(["waist_yaw", "waist_roll", "waist_pitch"], 0)
    channels |= dict.fromkeys(["neck_yaw", "neck_pitch"], 0)
    for side, sign in SIDES.items():
        foot = {"x": 0, "y": 0.11 * sign, "yaw": 0.1 * sign, "lift": 0, "pitch": 0}
        arm = {"shoulder_pitch": -0.05, "shoulder_roll": 0.12, "shoulder_yaw": -0.1}
        arm |= {"elbow": 0.25, "wrist": 0.05}
        channels |= {f"{side}_foot_{name}": value for name, value in foot.items()}
        channels |= {f"{side}_{name}": value for name, value in arm.items()}
    return channels


class Take:
    """Channels over time, all at ease until set. A name with `*` sets every channel it matches."""

    def __init__(self, seconds: float) -> None:
        self.t: Array = np.arange(round(seconds * FPS) + 1, dtype=np.float64) / FPS
        self._channels = {name: np.full_like(self.t, value) for name, value in standing().items()}

    def __getitem__(self, name: str) -> Array:
        return self._channels[name]

    def __setitem__(self, pattern: str, values: Array | float) -> None:
        for name in self._names(pattern):
            self._channels[name] = values + np.zeros_like(self.t)

    def add(self, pattern: str, values: Array) -> None:
        for name in self._names(pattern):
            self._channels[name] = self[name] + values

    def move(self, pattern: str, keys: Keys, slopes: Keys | None = None) -> None:
        """Adds a curve through `{seconds: offset}`."""
        self.add(pattern, curve(self.t, keys, slopes))

    def blend(self, weight: Array, pose: dict[str, float]) -> None:
        """Goes from what is planned so far (weight 0) to a pose (weight 1)."""
        for pattern, value in pose.items():
            for name in self._names(pattern):
                self.add(name, weight * (value - self[name]))

    def step(self, side: str, start: float, end: float, x: float, y: float, yaw: float) -> None:
        """Lifts a foot and sets it down on a new footprint. Steps are planned in order of time."""
        foot, span = f"{side}_foot", end - start
        travel = curve(self.t, {start + 0.08 * span: 0, end - 0.08 * span: 1})
        self.blend(travel, {f"{foot}_x": x, f"{foot}_y": y, f"{foot}_yaw": yaw})
        self.move(f"{foot}_lift", {start: 0, start + 0.45 * span: 0.05, end: 0})
        self.move(f"{foot}_pitch", {start - 0.15: 0, start + 0.2 * span: 0.3, end + 0.1: 0})

    def _names(self, pattern: str) -> list[str]:
        if names := matching(self._channels, pattern):
            return names
        raise KeyError(pattern)
