"""The display ranges of a volume, and the precision to which the page stores it."""

import math
from typing import Any

import numpy as np

_MOST_SAMPLES = 1_000_000
_PHASE_STEP = 0.02  # rad


def measure_scales(before: np.ndarray, after: np.ndarray, noise: np.ndarray) -> dict[str, Any]:
    """The scales of three (x, y, z) volumes, in their units and by the viewer's names. Complex ones count by magnitude.

    `black` and `white` end the window, and `mostRemoved` and `mostSigma` the colour scales. They are percentiles, so
    that a few extreme voxels do not distort them. `steps` has the quantisation step of each layer: round numbers, so
    that the values in the readout add up.
    """
    places = np.arange(before.size) if before.size <= _MOST_SAMPLES else _random_places(before.size)
    x, y, z = np.unravel_index(places, before.shape)
    samples = np.stack([before[x, y, z], after[x, y, z], noise[x, y, z], after[np.maximum(x - 1, 0), y, z]])
    samples = np.abs(samples) if np.iscomplexobj(samples) else samples
    before, after, noise, neighbours = samples[:, np.isfinite(samples).all(0)]
    black, white = _window(before)
    most_sigma = _percentile(noise, 99.5) or white - black
    most_removed = _percentile(np.abs(before - after), 99.5) or most_sigma
    # Steps much finer than the difference between neighbours would cost more bits than the page's size allows.
    texture = float(np.abs(after - neighbours).clip(max=white - black).sum()) / len(places)
    finest = min(_percentile(noise, 50) / 8, (white - black) / 1024)
    steps = {
        "after": _round_number(max(finest, texture / 128, max(abs(black), abs(white)) / 65536)),
        "removed": _round_number(most_removed / 40),
        "noise": _round_number(most_sigma / 128),
        "phaseBefore": _PHASE_STEP,
        "phaseAfter": _PHASE_STEP,
    }
    return {"black": black, "white": white, "mostRemoved": most_removed, "mostSigma": most_sigma, "steps": steps}


def _window(values: np.ndarray) -> tuple[float, float]:
    """Black and white. Black is 0, unless the image is signed or lies far above 0."""
    low, high = _percentile(values, 0.5), _percentile(values, 99.5)
    if low < high and not -high / 100 <= low <= high / 2:
        return low, high
    bright = _percentile(values, 99.9)
    return (min(bright, 0), max(bright, 0)) if bright else (0, 1)


def _round_number(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    power = math.floor(math.log10(value))
    return min((float(f"{digits}e{power}") for digits in (1, 2, 5, 10)), key=lambda step: abs(math.log(step / value)))


def _random_places(count: int) -> np.ndarray:
    """Random, because a regular stride could match the row length and sample only the edge of the image."""
    return np.sort(np.random.default_rng(0).integers(count, size=_MOST_SAMPLES))


def _percentile(values: np.ndarray, percent: float) -> float:
    """The percentile of the nonzero values, which ignores a masked background; 0 if there are none."""
    measured = values[values != 0]
    return float(np.percentile(measured, percent)) if measured.size else 0.0
