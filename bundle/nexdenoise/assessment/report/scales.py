"""The ranges in which the page shows a volume, and the steps to which it rounds it."""

import math
from dataclasses import dataclass

import numpy as np

_MOST_SAMPLES = 1_000_000
_PHASE_STEP = 0.02  # rad


@dataclass(frozen=True)
class Scales:
    """In the image's units. Percentiles set them, so that a few extreme voxels cost the rest no precision."""

    black: float
    white: float
    sigma: float  # the median
    most_sigma: float
    most_removed: float
    texture: float  # the mean difference between neighbours in the result

    @property
    def is_signed(self) -> bool:
        return self.black < 0

    @property
    def steps(self) -> dict[str, float]:
        """Round numbers, so that the values which the page prints add up."""
        finest = min(self.sigma / 8, (self.white - self.black) / 1024)
        largest = max(abs(self.black), abs(self.white))
        return {
            # Steps much finer than the texture would cost more bits than the page's size allows.
            "after": _round_number(max(finest, self.texture / 128, largest / 65536)),
            "removed": _round_number(self.most_removed / 40),
            "noise": _round_number(self.most_sigma / 128),
            "phaseBefore": _PHASE_STEP,
            "phaseAfter": _PHASE_STEP,
        }


def measure_scales(before: np.ndarray, after: np.ndarray, noise: np.ndarray) -> Scales:
    places = np.arange(before.size) if before.size <= _MOST_SAMPLES else _random_places(before.size)
    x, y, z = np.unravel_index(places, before.shape)
    samples = np.stack([before[x, y, z], after[x, y, z], noise[x, y, z], after[np.maximum(x - 1, 0), y, z]])
    samples = np.abs(samples) if np.iscomplexobj(samples) else samples
    before, after, noise, neighbours = samples[:, np.isfinite(samples).all(0)]
    black, white = _window(before)
    most_sigma = _percentile(noise, 99.5) or white - black
    most_removed = _percentile(np.abs(before - after), 99.5) or most_sigma
    texture = float(np.abs(after - neighbours).clip(max=white - black).sum()) / len(places)
    return Scales(black, white, _percentile(noise, 50), most_sigma, most_removed, texture)


def _window(values: np.ndarray) -> tuple[float, float]:
    """From 0, unless the image is signed or lies far above 0."""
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
    """A regular stride could fall in step with the rows, and see only the edge of the image."""
    return np.sort(np.random.default_rng(0).integers(count, size=_MOST_SAMPLES))


def _percentile(values: np.ndarray, percent: float) -> float:
    """Leaving out a zeroed background; 0 if there is nothing else."""
    measured = values[values != 0]
    return float(np.percentile(measured, percent)) if measured.size else 0.0
