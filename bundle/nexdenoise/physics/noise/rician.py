"""Moments of a magnitude whose true signal is `snr` times the σ of each complex component, in units of that σ.

One coil gives a Rician magnitude, and a root sum of squares of several a noncentral chi. Their mean square is exact.
Their variance is exact in air and far above it, and within 0.03 between.
"""

import math

from torch import Tensor


def air_mean(coils: float) -> float:
    """The mean of noise alone, which is the floor: 1.25 for one coil, and nearly √(2 coils) for many."""
    return math.sqrt(2) * math.exp(math.lgamma(coils + 0.5) - math.lgamma(coils))


def air_variance(coils: float) -> float:
    """The variance of noise alone: from 0.43 for one coil up to 0.5."""
    return 2 * coils - air_mean(coils) ** 2


def rician_variance(snr: Tensor, coils: float = 1) -> Tensor:
    """The variance of a magnitude with this true signal. It rises to 1 with the signal."""
    return _variance(snr.square() + 2 * coils, coils)


def rician_mean(snr: Tensor, coils: float = 1) -> Tensor:
    """The mean of a magnitude with this true signal. Its excess over the signal is the Rician bias."""
    return (snr.square() + 2 * coils - rician_variance(snr, coils)).sqrt()


def snr_of_mean(mean: Tensor, coils: float = 1) -> Tensor:
    """The inverse of `rician_mean`; 0 below the floor."""
    squared = mean.square().clamp_min_(air_mean(coils) ** 2)
    mean_square = squared + air_variance(coils)
    for _ in range(3):
        mean_square = _variance(mean_square, coils).add_(squared)
    return mean_square.sub_(2 * coils).clamp_min_(0).sqrt_()


def _variance(mean_square: Tensor, coils: float) -> Tensor:
    """A cubic in the noise's share of the mean square, with the exact value and slope at both ends."""
    share, in_air, linear = 2 * coils / mean_square, air_variance(coils), (2 * coils - 1) / (4 * coils)
    cubic = 3 * in_air + linear - 2
    return 1 - share * (linear + share * (1 - in_air - linear - cubic + share * cubic))
