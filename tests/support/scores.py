"""Four trainers' recorded scores of four rollouts, and checks of our reports against them."""

import json

import numpy as np
import pytest

from support.settings import golden

PROTOCOLS = ["phc", "sonic", "holomotion", "mjlab"]
DT = 1 / 50


def recorded():
    """The scores by trainer, and the arrays of each frame."""
    scores = json.loads(golden("metrics/golden.json").read_text())
    return scores, dict(np.load(golden("metrics/golden.npz")))


def rollout(name):
    return dict(np.load(golden(f"metrics/rollouts/{name}.npz")))


def assert_near(found, expected, millimetres=2e-3, others=1e-5, but=()):
    """The default limits are those that the recordings come with."""
    for name in set(expected) - set(but):
        in_millimetres = name.startswith(("mpjpe", "vel_dist", "accel_dist"))
        limit = millimetres if in_millimetres else others
        assert found[name] == pytest.approx(expected[name], abs=limit, rel=0), name


def assert_as_recorded(protocol, summary, rows, **limits):
    """`rows` has each clip's row of the table, by name."""
    scores, frames = recorded()
    expected = scores[protocol]
    assert (summary["protocol"], summary["dt"], summary["clips"]) == (protocol, DT, 4)
    assert set(rows) == set(expected["per_clip"])
    for name, row in rows.items():
        values = dict(expected["per_clip"][name])
        assert row["success"] == values.pop("success")
        if protocol == "holomotion":
            too_low = np.flatnonzero(frames[f"holomotion.{name}.root_height_error"] > 0.25)
            values["first_failure"] = too_low[0] if len(too_low) else None
            for metric in ("mpjpe_pa", "vel_dist", "accel_dist"):
                values[metric] = frames[f"holomotion.{name}.{metric}"].mean(dtype=float)
        step = values.pop("first_failure")
        assert np.array_equal(*np.array([row["first_failure"], step], float), equal_nan=True)
        assert_near(row, values, **limits)

    found = summary | summary["all"]
    if protocol == "holomotion":
        assert_near(found, {"success_rate": expected["success_rate"]}, **limits)
        assert_near(found, expected["over_clips"]["mean"], **limits)
        columns = {key: np.array([row[key] for row in rows.values()]) for key in summary["all"]}
        medians = {key: np.median(values) for key, values in columns.items()}
        assert_near(medians, expected["over_clips"]["median"], **limits)
        steps = np.array([row["steps"] for row in rows.values()])
        by_frame = {
            key: np.average(values, weights=steps - (key == "root_vel_error"))
            for key, values in columns.items()
        }
        assert_near(by_frame, expected["over_frames"]["mean"], **limits)
        return
    assert set(summary["all"]) == set(expected["all"]) - {"success_rate"}
    assert_near(found, expected["all"], **limits)
    assert_near(summary | summary["successes"], expected.get("successes", {}), **limits)
    if protocol == "phc":
        assert summary["success_rate"] == expected["logged"]["eval/success_rate"]


def fitted_distance(moved, fixed):
    """The mean distance after Umeyama's fit of [J, 3] points, by a float64 SVD."""
    moved = moved - moved.mean(0, dtype=float)
    fixed = fixed - fixed.mean(0, dtype=float)
    u, singular, vt = np.linalg.svd(fixed.T @ moved)
    signs = np.array([1, 1, np.sign(np.linalg.det(u @ vt))])
    scale = singular @ signs / max((moved**2).sum(), 1e-300)
    return np.linalg.norm(scale * moved @ (u * signs @ vt).T - fixed, axis=1).mean()
