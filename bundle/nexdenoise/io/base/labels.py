"""Recognise a mask or label image by its values."""

import statistics
from collections import Counter
from contextlib import suppress
from itertools import islice

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Component, Part

LABELS = "a mask or label image"
_FEW_VALUES = 16
_ENOUGH_VOXELS = 2000
# The fraction of voxels that equal their neighbours is below the first in an image, and above the second in an atlas.
_NOISY, _FLAT = 0.05, 0.45


def holds_labels(part: Part) -> bool:
    """Whether the first volume has only non-negative integers, which are few or form uniform regions.

    Reading stops at the first slices that show noise.
    """
    if part.component is not Component.MAGNITUDE or part.is_noise:
        return False
    voxels: Counter[float] = Counter()
    flat: Counter[float] = Counter()
    with suppress(Refusal):  # damaged voxels are refused when the scan is loaded
        for plane in islice(part.slices(), part.grid.shape[2]):
            if plane.min() < 0 or not np.array_equal(plane, np.rint(plane)):
                return False
            inner = plane[1:, 1:]
            voxels.update(_counts(plane))
            flat.update(_counts(inner[(inner == plane[:-1, 1:]) & (inner == plane[1:, :-1])]))
            flatness = statistics.median(flat[value] / count for value, count in voxels.items())
            if len(voxels) > _FEW_VALUES and voxels.total() - voxels[0] > _ENOUGH_VOXELS and flatness < _NOISY:
                return False
        is_patchy = flatness > (_NOISY if part.derived == LABELS else _FLAT)
        return 0 in voxels and len(voxels) > 1 and (len(voxels) <= _FEW_VALUES or is_patchy)
    return False


def _counts(values: np.ndarray) -> dict[float, int]:
    return dict(zip(*(array.tolist() for array in np.unique(values, return_counts=True)), strict=True))
