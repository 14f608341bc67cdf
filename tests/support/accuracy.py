"""The documented accuracy of a sample, and the worst errors that this run has seen."""

import numpy as np

from support.reference import DEFAULT_FIELDS

METRES, RADIANS, METRES_A_SECOND, RADIANS_A_SECOND = 1e-4, 2e-4, 5e-3, 1e-2
LIMITS = {
    "root_pos": METRES,
    "body_pos": METRES,
    "root_rot": RADIANS,
    "body_rot": RADIANS,
    "local_rot": RADIANS,
    "dof_pos": RADIANS,
    "root_vel": METRES_A_SECOND,
    "body_vel": METRES_A_SECOND,
    "root_ang_vel": RADIANS_A_SECOND,
    "body_ang_vel": RADIANS_A_SECOND,
    "dof_vel": RADIANS_A_SECOND,
}

# {label: {field: error}}, printed after the run.
worst = {}


def note(label, name, found):
    seen = worst.setdefault(label, {})
    seen[name] = float(np.maximum(seen.get(name, 0), found))


def error(name, got, expected):
    """The largest distance between two arrays of a field; for rotations, the largest angle."""
    got = got.astype(np.float64)
    if name.startswith("dof_"):
        return np.abs(got - expected).max(initial=0)
    if name.endswith("_rot"):
        # The chord to the nearer of q and -q. Unlike a dot product, it also sees a wrong length.
        chord = np.minimum(*(np.linalg.norm(got - q, axis=-1) for q in (expected, -expected)))
        return 4 * np.arcsin(np.minimum(chord.max(initial=0) / 2, 1))
    return np.linalg.norm(got - expected, axis=-1).max(initial=0)


def assert_matches(
    got, expected, fields=DEFAULT_FIELDS, *, fps=30, balls=False, label=None, where=""
):
    """`got` has exactly `fields`, as float32 of the right shapes, each within its limit.

    The documented limits are twice as wide for a skeleton of `balls`.
    """
    assert set(got) == set(fields)
    beyond = []
    for name in fields:
        assert (got[name].dtype, got[name].shape) == (np.float32, expected[name].shape), name
        limit = LIMITS[name] * (max(1, fps / 30) if name.endswith("_vel") else 1)
        limit *= 2 if balls else 1
        found = error(name, got[name], expected[name])
        if label:
            note(label, name, found)
        if not found <= limit:
            beyond.append(f"{name} is off by {found:.2e} (limit {limit:.0e})")
    assert not beyond, f"{where or label or 'sample'}: {'; '.join(beyond)}"


def assert_identical(got, expected):
    assert set(got) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(got[name], values, err_msg=name, strict=True)


def rows(state, index):
    """The same rows of every field."""
    return {name: values[index] for name, values in state.items()}
