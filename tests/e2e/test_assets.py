"""The demo clips are what the generator makes, and MuJoCo finds them physically sensible."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
import pytest

ASSETS = Path(__file__).parents[2] / "assets"
FPS = 30
NAMES = [
    *("bow", "jump", "jumping_jacks", "kick", "march", "punch"),
    *("run", "sidestep", "squat", "turn", "walk", "wave"),
]
AIRBORNE = {"jump", "jumping_jacks", "run"}
# Four decimals of each angle move a foot by a fraction of this.
MILLIMETRE = 1e-3


@dataclass
class Played:
    name: str
    rows: np.ndarray
    soles: np.ndarray  # [frame, corner, xyz] of both feet's boxes

    @property
    def clearance(self):
        return self.soles[..., 2].min(axis=1)


def load(path):
    return np.loadtxt(path, delimiter=",")


@pytest.fixture(scope="module")
def humanoid():
    return mujoco.MjModel.from_xml_path(str(ASSETS / "humanoid.xml"))


@pytest.fixture(scope="module", params=NAMES)
def played(request, humanoid):
    rows = load(ASSETS / "clips" / f"{request.param}.csv")
    feet = [humanoid.body(f"{side}_foot").geomadr[0] for side in ("left", "right")]
    corners = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    data = mujoco.MjData(humanoid)
    soles = []
    for row in rows:
        data.qpos[:] = np.r_[row[:3], row[6], row[3:6], row[7:]]
        mujoco.mj_kinematics(humanoid, data)
        soles.append(
            [
                data.geom_xpos[foot] + data.geom_xmat[foot].reshape(3, 3) @ corner
                for foot in feet
                for corner in corners * humanoid.geom_size[foot]
            ]
        )
    return Played(request.param, rows, np.array(soles))


def test_committed_clips_are_the_generators_output(tmp_path):
    subprocess.run([sys.executable, "-B", ASSETS / "generate.py", tmp_path], check=True)
    committed = sorted((ASSETS / "clips").iterdir())
    assert [path.stem for path in committed] == NAMES
    assert sorted(path.stem for path in tmp_path.iterdir()) == NAMES
    for path in committed:
        np.testing.assert_allclose(load(path), load(tmp_path / path.name), rtol=0, atol=1.5e-4)
    assert sum(path.stat().st_size for path in committed) < 600_000


def test_feet_touch_the_floor_and_never_sink(played):
    assert played.clearance.min() > -MILLIMETRE
    grounded = played.clearance < MILLIMETRE
    if played.name in AIRBORNE:
        assert 0.5 < grounded.mean() < 0.9
    else:
        assert grounded.all()


def test_feet_do_not_skate(played):
    touching = played.soles[..., 2] < MILLIMETRE
    planted = touching[1:] & touching[:-1]
    travel = np.linalg.norm(np.diff(played.soles[..., :2], axis=0), axis=-1)
    assert travel[planted].max() < MILLIMETRE


def test_joints_stay_within_limits_and_never_jump(played, humanoid):
    angles = played.rows[:, 7:]
    low, high = humanoid.jnt_range[1:].T
    assert ((low <= angles) & (angles <= high)).all()
    # Radians a second; a sprinter's knee reaches about 20.
    assert abs(np.diff(angles, axis=0)).max() * FPS < 18
    assert 2 <= (len(angles) - 1) / FPS <= 6


@pytest.mark.parametrize("played", sorted(AIRBORNE), indirect=True)
def test_flight_is_ballistic(played):
    flying = played.clearance > MILLIMETRE
    mid_air = flying[:-2] & flying[1:-1] & flying[2:]
    acceleration = np.diff(played.rows[:, :3], 2, axis=0)[mid_air] * FPS**2
    assert len(acceleration) >= 5
    np.testing.assert_allclose(acceleration[:, 2], -9.81, atol=0.2)
    np.testing.assert_allclose(acceleration[:, 0], 0, atol=0.2)
