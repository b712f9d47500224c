"""The noise floor of a magnitude: the mean that noise alone has. All tensors are (x, y, z), in the image's units."""

from torch import Tensor

from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise.rician import air_mean, rician_mean, snr_of_mean
from nexdenoise.physics.slabs import voxelwise

_UNRESOLVED = 0.25  # σ above the floor
_DARKEST = 0.02  # the quantile of local means that stands for an image's darkest parts


def expected_magnitude(signal: Tensor, sigma: Tensor, coils: float) -> Tensor:
    """The mean of many noisy magnitudes of this true `signal`. With 0 `coils` there is no floor."""
    return voxelwise(lambda s, unit: rician_mean(s / unit, coils).mul_(unit), signal, sigma) if coils else signal


def without_floor(mean: Tensor, sigma: Tensor, coils: float, volumes: int = 1) -> Tensor:
    """The true signal whose magnitude has this `mean`: the inverse of `expected_magnitude`.

    Just above the floor of many coils the inverse is so steep that leftover noise would become signal, so it fades
    to 0 there. Less noise is left, and less is faded, where several `volumes` were denoised together.
    """
    fade = _UNRESOLVED * min(1, coils - 1) / volumes**0.5

    def invert(mean: Tensor, sigma: Tensor) -> Tensor:
        signal = snr_of_mean(mean.clamp_min(0) / sigma, coils).mul_(sigma)
        if not fade:
            return signal
        resolved = ((mean / sigma - air_mean(coils)) / fade).clamp_(0, 1)
        return signal * resolved.square() * (3 - 2 * resolved)

    return voxelwise(invert, mean, sigma)


def darkest_over_floor(magnitude: Tensor, sigma: Tensor, coils: float, inside: Tensor | None) -> float:
    """The image's darkest parts, over the floor. Air gives 1. Less means that this floor is too high to be true."""
    ratios = sample(blur(magnitude / sigma, 2.0, inside))
    ratios = ratios if inside is None else ratios[sample(inside)]
    return float(ratios.quantile(_DARKEST)) / air_mean(coils) if len(ratios) else 1.0
