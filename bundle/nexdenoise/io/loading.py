"""Read the voxels of a scan's parts into one array, a slab at a time so that no second copy is made."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.parts import Component, Part
from nexdenoise.io.phase import choose_units
from nexdenoise.io.value_checks import check_magnitude, check_signed, finite_range

_SLAB = 16  # slices transposed at a time; single slices would be written at a cache line a voxel


def load_repeats(first: Sequence[Part], second: Sequence[Part], phase_units: str | None) -> np.ndarray:
    """(repeat, x, y, z) from magnitudes or complex images alone, or from a pair of components."""
    is_magnitude = first[0].component is Component.MAGNITUDE
    shape = (sum(part.count for part in first), *first[0].grid.shape)
    repeats = np.empty(shape, np.float32 if is_magnitude and not second else np.complex64)
    for part, volumes in _filled(first, repeats.real if second else repeats):
        if is_magnitude:
            check_magnitude(part, volumes)
        elif second:
            check_signed(part, volumes)
    for part, volumes in _filled(second, repeats.imag) if second else ():
        if is_magnitude:
            _convert_to_radians(part, volumes, phase_units)
        else:
            check_signed(part, volumes)
    if is_magnitude and second:
        with np.errstate(invalid="ignore"):
            for plane in repeats.reshape(-1, *shape[2:]):
                plane[...] = plane.real * np.exp(1j * plane.imag)
    return repeats


def _filled(parts: Sequence[Part], target: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
    start = 0
    for part in parts:
        volumes = target[start : start + part.count]
        slices = part.slices()
        for volume in volumes:
            for z in range(0, volume.shape[2], _SLAB):
                slab = volume[:, :, z : z + _SLAB]
                with np.errstate(over="ignore", invalid="ignore"):
                    slab[...] = np.stack([plane.T for plane in itertools.islice(slices, slab.shape[2])]).T
        next(slices, None)  # lets the reader verify its checksum and close its file
        start += part.count
        yield part, volumes


def _convert_to_radians(part: Part, volumes: np.ndarray, given: str | None) -> None:
    try:
        unit = choose_units(*finite_range(volumes), given, part.stated_units, part.usual_units)
    except Refusal as refusal:
        raise Refusal(f"{part.sources[0]}: {refusal}") from None
    volumes -= unit.zero
    volumes *= math.tau / unit.cycle
