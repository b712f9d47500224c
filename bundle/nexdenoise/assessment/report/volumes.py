"""Choose the volumes of a series that the page holds."""

import math
from dataclasses import dataclass

import numpy as np

_SERIES_VOXELS = 2**23  # in all, unless the fewest volumes have more
_LONGEST_WHOLE = 128  # volumes; each takes the page some time to open, however small
_FEWEST, _MOST = 3, 12  # of a series that does not fit
_SAMPLES = 10_000  # voxels of each volume


@dataclass(frozen=True)
class Choice:
    indices: list[int]  # from 0, as in the result
    total: int
    most_changed: int | None = None  # where some are left out: the one that lost the most against its noise


def choose_volumes(before: np.ndarray, after: np.ndarray, noise: np.ndarray) -> Choice:
    """All that fit; otherwise some evenly spaced ones, and the one most worth a look. Each is (volume, x, y, z)."""
    total, voxels = len(after), math.prod(after.shape[1:])
    room = max(_SERIES_VOXELS // voxels, _FEWEST)
    if total <= min(room, _LONGEST_WHOLE):
        return Choice(list(range(total)), total)
    places = np.unravel_index(np.random.default_rng(0).integers(voxels, size=_SAMPLES), after.shape[1:])
    changes = [_change(*(volume[places] for volume in volumes)) for volumes in zip(before, after, noise, strict=True)]
    most_changed = int(np.argmax(changes))
    indices = np.linspace(0, total - 1, min(room, _MOST)).round().astype(int)
    if most_changed not in indices:  # it takes the place of its neighbour, but never of the first or the last
        indices[1 + np.abs(indices[1:-1] - most_changed).argmin()] = most_changed
    return Choice(indices.tolist(), total, most_changed)


def _change(before: np.ndarray, after: np.ndarray, sigma: np.ndarray) -> float:
    removed, noise = (
        np.square(np.abs(values[np.isfinite(values)]), dtype=float).sum() for values in (before - after, sigma)
    )
    return float(removed / noise) if noise else 0.0
