"""Choose the volumes of a series that the page holds."""

import math
from dataclasses import dataclass

import numpy as np

_SERIES_VOXELS = 2**23  # the limit for all volumes together, unless _FEWEST volumes exceed it
_LONGEST_WHOLE = 128  # volumes; each one slows the opening of the page, however small it is
_FEWEST, _MOST = 3, 12  # volumes kept of a series that does not fit
_SAMPLES = 10_000  # voxels of each volume that are compared


@dataclass(frozen=True)
class VolumeChoice:
    indices: list[int]  # from 0, as in the result
    total: int
    most_changed: int | None = None  # if some are left out: the volume that denoising changed most, relative to σ


def choose_volumes(before: np.ndarray, after: np.ndarray, noise: np.ndarray) -> VolumeChoice:
    """All volumes if they fit; otherwise evenly spaced ones and the most changed. Arrays are (volume, x, y, z)."""
    total, voxels = len(after), math.prod(after.shape[1:])
    capacity = max(_SERIES_VOXELS // voxels, _FEWEST)
    if total <= min(capacity, _LONGEST_WHOLE):
        return VolumeChoice(list(range(total)), total)
    places = np.unravel_index(np.random.default_rng(0).integers(voxels, size=_SAMPLES), after.shape[1:])
    changes = [_relative_change(*(array[index][places] for array in (before, after, noise))) for index in range(total)]
    most_changed = int(np.argmax(changes))
    indices = np.linspace(0, total - 1, min(capacity, _MOST)).round().astype(int)
    if most_changed not in indices:  # it replaces the nearest one, but never the first or the last
        indices[1 + np.abs(indices[1:-1] - most_changed).argmin()] = most_changed
    return VolumeChoice(indices.tolist(), total, most_changed)


def _relative_change(before: np.ndarray, after: np.ndarray, sigma: np.ndarray) -> float:
    removed, noise = (
        np.square(np.abs(values[np.isfinite(values)]), dtype=float).sum() for values in (before - after, sigma)
    )
    return float(removed / noise) if noise else 0.0
