"""Refuse an image whose values show that it is not the component that its name or header suggests."""

import math

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Part
from nexdenoise.io.base.phase import spanning_units
from nexdenoise.io.formats import FORMATS

_FEWEST_VOXELS = 2000  # for the fractions below to be reliable


def finite_range(volumes: np.ndarray) -> tuple[float, float]:
    """The lowest and highest finite value."""
    low, high = math.inf, -math.inf
    for volume in volumes:
        finite = np.isfinite(volume)
        low = min(low, float(volume.min(where=finite, initial=math.inf)))
        high = max(high, float(volume.max(where=finite, initial=-math.inf)))
    return low, high


def check_image(part: Part, volumes: np.ndarray, has_phase: bool) -> None:
    """Refuse supposed magnitudes, (volume, x, y, z), that are phase or CT. Without a phase, they may be signed."""
    for volume in volumes:
        some = np.nan_to_num(volume[:, :, :: max(1, volume.shape[2] // 32)], posinf=0, neginf=0)
        is_signed = _has_negative_regions(some)
        if is_signed and has_phase:
            raise Refusal(
                f"{part.sources[0]}: whole regions are negative, so this is not the magnitude that goes with a phase. "
                "Give magnitudes with --phase for their phase, or real parts with --imaginary."
            )
        if is_signed and _is_hounsfield(some):
            raise Refusal(f"{part.sources[0]}: air is at -1000, as in CT, and only MR is denoised. Leave it out.")
        if part.is_uniform:
            continue
        if _is_wrapped_phase(some) or (is_signed and spanning_units(*finite_range(volume[None]))):
            is_from_scanner = FORMATS[part.format].find_scans
            named = "Give it with --phase beside its magnitude, end its name in _UNI if it is from MP2RAGE"
            remedy = "Export it with its tags kept" if is_from_scanner else named
            raise Refusal(
                f"{part.sources[0]}: its values span one turn and wrap around, so this is a phase image, though "
                f"nothing marks it as one. {remedy}, or leave it out."
            )


def check_signed(part: Part, volumes: np.ndarray) -> None:
    """Refuse a real or imaginary part with no negative value: noise would give some, so its offset is lost."""
    low, high = finite_range(volumes)
    if 0 <= low < high:
        raise Refusal(
            f"{part.sources[0]}: no value is negative, so this is not the {part.component} part of an image, or the "
            "scaling that gives its zero is lost. Export it again with its scaling, or give one complex NIfTI file."
        )


def _has_negative_regions(values: np.ndarray) -> bool:
    """Whether means of 4×4 voxels are negative. The ringing of an interpolated magnitude cancels in those."""
    if values.min() >= 0:
        return False
    nx, ny = (min(4, length) for length in values.shape[:2])
    values = values[: values.shape[0] // nx * nx, : values.shape[1] // ny * ny]
    means = values.reshape(values.shape[0] // nx, nx, -1, ny, values.shape[2]).mean(axis=(1, 3))
    return bool(np.mean(means < -0.1 * np.percentile(np.abs(values), 99)) > 0.002)


def _is_hounsfield(values: np.ndarray) -> bool:
    air, darker, water = (
        np.mean((low < values) & (values < high)) for low, high in ((-1050, -950), (-1900, -1100), (-150, 150))
    )
    return bool(min(air, water) > 0.03 and darker < 0.01 * air)


def _is_wrapped_phase(values: np.ndarray) -> bool:
    """Whether neighbouring voxels often jump by nearly the whole range, as a 12-bit magnitude's seldom do."""
    low, high = float(values.min()), float(values.max())
    if values[1:].size < _FEWEST_VOXELS or not spanning_units(low, high):
        return False
    turns = (values - low) / (high - low)
    steps = np.abs(np.diff(turns, axis=0))
    leaps = np.mean((steps > 0.9) & (np.maximum(turns[1:], turns[:-1]) < 1))  # 0.01 where there is only noise
    fewest_leaps = 0.005 if np.mean(turns == 1) > 0.001 else 0.001  # clipping steepens a magnitude's edges
    has_smooth_regions = np.mean(steps < 0.05) > 0.15  # 0.1 in random numbers, which anonymisers put in place of pixels
    fills_the_turn = np.histogram(turns, 8)[0].min() > 0.005 * turns.size
    return bool(leaps > fewest_leaps and has_smooth_regions and fills_the_turn)
