"""Read the voxels of a scan's parts into one array, a slab at a time so that no second copy is made."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.parts import Component, Part
from nexdenoise.io.phase import choose_units

_SLAB = 16  # slices transposed at a time; single slices would be written at a cache line a voxel


def load_repeats(first: Sequence[Part], second: Sequence[Part], phase_units: str | None) -> np.ndarray:
    """(repeat, x, y, z) from magnitudes or complex images alone, or from a pair of components."""
    is_magnitude = first[0].component is Component.MAGNITUDE
    shape = (sum(part.count for part in first), *first[0].grid.shape)
    repeats = np.empty(shape, np.float32 if is_magnitude and not second else np.complex64)
    for part, volumes in _filled(first, repeats.real if second else repeats):
        if is_magnitude:
            _check_unsigned(part, volumes)
    for part, volumes in _filled(second, repeats.imag) if second else ():
        if is_magnitude:
            _convert_to_radians(part, volumes, phase_units)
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


def _finite_range(volumes: np.ndarray) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for volume in volumes:
        finite = np.isfinite(volume)
        low = min(low, float(volume.min(where=finite, initial=math.inf)))
        high = max(high, float(volume.max(where=finite, initial=-math.inf)))
    return low, high


def _convert_to_radians(part: Part, volumes: np.ndarray, given: str | None) -> None:
    try:
        unit = choose_units(*_finite_range(volumes), given, part.stated_units, part.usual_units)
    except Refusal as refusal:
        raise Refusal(f"{part.sources[0]}: {refusal}") from None
    volumes -= unit.zero
    volumes *= math.tau / unit.cycle


def _check_unsigned(part: Part, volumes: np.ndarray) -> None:
    """Interpolation leaves a magnitude slightly negative here and there. Whole negative regions mean another image."""
    for volume in volumes:
        if np.fmin.reduce(volume, axis=None) >= 0:
            continue
        values = np.nan_to_num(volume[:, :, :: max(1, volume.shape[2] // 32)], posinf=0, neginf=0)
        # Means of 4×4 voxels, in which ringing and noise cancel.
        nx, ny = (min(4, length) for length in values.shape[:2])
        values = values[: values.shape[0] // nx * nx, : values.shape[1] // ny * ny]
        means = values.reshape(values.shape[0] // nx, nx, -1, ny, values.shape[2]).mean(axis=(1, 3))
        if np.mean(means < -0.1 * np.percentile(np.abs(values), 99)) > 0.002:
            raise Refusal(
                f"{part.sources[0]}: whole regions are negative, so this is not an MR magnitude image (a phase, a real "
                "part or CT?). Give magnitudes, with --phase for their phase, or real parts with --imaginary."
            )
