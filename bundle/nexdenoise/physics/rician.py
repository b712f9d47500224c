"""Moments of a magnitude whose true signal is `snr` times the σ of each complex component, in units of that σ.

One coil gives a Rician magnitude, and a root sum of squares of several a noncentral chi. Their mean square is exact.
Their variance is exact in air and far above it, and within 0.03 between. That lets the mean be inverted exactly.
"""

import math

from torch import Tensor


def air_mean(coils: float) -> float:
    """The floor: 1.25 for one coil, and nearly √(2 coils) for many."""
    return math.sqrt(2) * math.exp(math.lgamma(coils + 0.5) - math.lgamma(coils))


def air_variance(coils: float) -> float:
    """From 0.43 for one coil up to 0.5."""
    return 2 * coils - air_mean(coils) ** 2


def coils_of_air(mean_over_deviation: float) -> float:
    """The number of coils, seldom whole, whose air has this ratio."""
    coils = max(1.0, mean_over_deviation**2 / 4)
    for _ in range(3):
        coils = max(1.0, (mean_over_deviation**2 + 1) * air_variance(coils) / 2)
    return coils


def rician_variance(snr: Tensor, coils: float = 1) -> Tensor:
    return 1 - _shortfall(coils) / (snr.square() + 2 * coils)


def rician_mean(snr: Tensor, coils: float = 1) -> Tensor:
    return (snr.square() + 2 * coils - rician_variance(snr, coils)).sqrt()


def snr_of_mean(mean: Tensor, coils: float = 1) -> Tensor:
    """The inverse of `rician_mean`; 0 below the floor."""
    half = (mean.clamp_min(air_mean(coils)).square() + 1) / 2
    return (half * (1 + (1 - _shortfall(coils) / half.square()).sqrt()) - 2 * coils).clamp_min(0).sqrt()


def _shortfall(coils: float) -> float:
    return 2 * coils * (1 - air_variance(coils))
