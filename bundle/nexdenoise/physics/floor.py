"""The floor of a root sum of squares of several coils, and its removal."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nexdenoise.physics.air import Air
from nexdenoise.physics.filters import blur, spread_out
from nexdenoise.physics.floor_fit import fit_floor
from nexdenoise.physics.noise.rician import air_mean, rician_variance, snr_of_mean

_UNRESOLVED = 0.25  # σ above the floor. The inverse is so steep there that it would turn leftover noise into signal.
_RAYLEIGH_AIR, _SOME_AIR = 1.6, 0.05  # σ; a share of the neighbours
_CORRECTIONS = (0.9, 1.03)  # little upwards, since a faint signal lifts the mean too


@dataclass(frozen=True)
class Floor:
    coils: float
    sigma: Tensor  # of one coil's component in one repeat, as the noise shows it
    air: Air | None = None
    level: Tensor | None = None  # the σ that the floor's own height shows, once it is known

    def removed_from(self, means: Tensor, inside: Tensor | None, factors: Tensor) -> "Floor":
        """Turn denoised magnitudes, (volume, x, y, z), into their true signal, in place.

        Returns the floor with its level. Each volume's floor is its factor times this one.
        """
        overall, height = torch.tensordot(1 / factors, means, 1) / len(means), air_mean(self.coils)
        in_air = None if self.air is None else (self.air.is_air, self.air.level / height)
        level, unevenness = (
            fit_floor(overall / height, inside, self.sigma, in_air)
            if self.level is None
            else (self.level, overall.new_zeros(()))
        )
        margin = (3 * height * unevenness).clamp_min(_UNRESOLVED)
        in_all = (overall / level - height) / margin * len(means) ** 0.25  # less noise is left in their mean
        for mean, factor in zip(means, factors, strict=True):
            snr = mean / (level * factor)
            resolved = in_all.maximum((snr - height) / margin - float(len(means) > 1)).clamp_(0, 1)
            torch.mul(snr_of_mean(snr, self.coils), level * factor * resolved.square() * (3 - 2 * resolved), out=mean)
        return replace(self, level=level)


def true_to_the_air(sigma: Tensor, magnitude: Tensor, air: Air) -> Tensor:
    """One coil's σ, corrected near the air by its mean, which is more precise than any estimate from its noise."""
    is_air = (
        spread_out(air.is_air.float(), sigma.shape)
        .mul_(blur(magnitude, 1.5) < _RAYLEIGH_AIR * sigma)
        .mul_(magnitude > 0)
    )
    ratio = (blur(is_air * magnitude / sigma, 4.0) / air_mean(1) + _SOME_AIR) / (blur(is_air, 4.0) + _SOME_AIR)
    return ratio.clamp_(*_CORRECTIONS).mul_(sigma)


def sigma_under_floor(magnitude: Tensor, coils: float, air: Air | None, estimate: Callable[[Tensor], Tensor]) -> Tensor:
    """σ of one component. `estimate` gives it from a map of the share of σ² that each voxel's variance has."""
    level = blur(magnitude, 1.5, magnitude > 0)

    def given(sigma: Tensor) -> Tensor:
        return estimate(rician_variance(snr_of_mean(level / sigma, coils), coils))

    if air is None:
        return given(given(estimate(torch.ones_like(level))))
    return given(spread_out(air.level, level.shape) / air_mean(coils))
