"""Smooth curves through keys."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Keys = Mapping[float, float]


def curve(t: Array, keys: Keys, slopes: Keys | None = None) -> Array:
    """A cubic through `{time: value}` that rests at both ends and never overshoots a key.

    So it is exactly still between equal keys, which is what plants a foot.
    `slopes` overrides the rate at some of the keys.
    """
    times = np.array(sorted(keys))
    values = np.array([keys[time] for time in times])
    secants = np.diff(values) / np.diff(times)
    before, after = secants[:-1], secants[1:]
    rates = np.zeros(len(times))
    np.divide(2 * before * after, before + after, out=rates[1:-1], where=before * after > 0)
    for time, slope in (slopes or {}).items():
        rates[np.argmin(abs(times - time))] = slope

    k = np.clip(np.searchsorted(times, t) - 1, 0, len(times) - 2)
    span = times[k + 1] - times[k]
    u = np.clip((t - times[k]) / span, 0, 1)
    eased = values[k] + (values[k + 1] - values[k]) * u * u * (3 - 2 * u)
    return np.asarray(eased + span * u * (1 - u) * (rates[k] * (1 - u) - rates[k + 1] * u))


def cycle(phase: Array, keys: Keys, slopes: Keys | None = None, gain: float = 0) -> Array:
    """A `curve` that repeats, rising by `gain` a lap. Its keys are at phases in [0, 1)."""
    laps = (-1, 0, 1)
    all_keys = {at + lap: value + gain * lap for lap in laps for at, value in keys.items()}
    all_slopes = {at + lap: slope for lap in laps for at, slope in (slopes or {}).items()}
    return curve(phase % 1, all_keys, all_slopes) + gain * np.floor(phase)


def cosine(phase: Array, peak: float = 0) -> Array:
    """One swing from 1 to -1 and back a lap, highest at phase `peak`."""
    return np.cos(2 * np.pi * (phase - peak))
