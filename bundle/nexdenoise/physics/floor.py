"""The floor of a root sum of squares of several coils: how high it lies in each voxel, and its removal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.air import TISSUE, Air
from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import average_to, blur
from nexdenoise.physics.rician import air_mean, rician_variance, snr_of_mean
from nexdenoise.physics.smooth_fit import SmoothFit

_UNRESOLVED = 0.3  # σ above the floor. The inverse is so steep there that it would turn leftover noise into signal.
_MOST_CELLS = 48  # along an axis
# The rest are differences of log σ.
_FLANK = 0.18  # above the floor: tissue, however dim
_MOST_OVER_AIR = 0.35  # texture, motion and parallel imaging swell the noise of tissue more than its floor
_AIR_ERROR, _TISSUE_ERROR = 0.01, 0.3  # of one cell. The latter allows for its neighbours' erring alike.
_TOLERANCES = (0.05, 0.03, 0.02, 0.02, 0.015, 0.015, 0.01, 0.01)  # by which air may miss the fit, round by round
_FADED = 4  # tolerances. What lies further below the floor was dimmed afterwards, as the margin of a warped image is.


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
        level, unevenness = self._fit(overall, inside) if self.level is None else (self.level, overall.new_zeros(()))
        margin = (3 * height * unevenness).clamp_min(_UNRESOLVED / len(means) ** 0.25)
        resolved = ((overall / level - height) / margin).clamp_(0, 1)
        resolved = resolved.square().mul_(3 - 2 * resolved)
        for mean, factor in zip(means, factors, strict=True):
            torch.mul(snr_of_mean(mean / (level * factor), self.coils), level * factor * resolved, out=mean)
        return replace(self, level=level)

    def _fit(self, mean: Tensor, inside: Tensor | None) -> tuple[Tensor, Tensor]:
        """A smooth σ whose floor meets the air, lies nowhere above the image, and follows the noise within tissue.

        1% too little would leave a seventh of the floor, and the noise alone is not that precise.
        Also gives the share by which the air departs from that floor, outside the anatomy.
        """
        shape = [min(_MOST_CELLS, math.ceil(size / 3)) for size in mean.shape]
        inside = torch.ones_like(mean) if inside is None else inside.float()
        share = average_to(inside, shape)
        highest = _log_on_cpu(average_to(mean * inside, shape) / (share * air_mean(self.coils) + TINY))
        noise, is_measured = (
            _log_on_cpu(average_to(self.sigma, shape)),
            (share > 0.8).cpu() & (highest > math.log(TINY) / 2),
        )
        seeds, ceiling = torch.zeros_like(is_measured), mean.new_tensor(math.inf)
        if self.air is not None:
            seeds = is_measured & (average_to(self.air.is_air.float(), shape) > 0.5).cpu()
            ceiling = spread_out(self.air.level, mean.shape).mul_(math.exp(_MOST_OVER_AIR) / air_mean(self.coils))
            noise = noise.minimum(_log_on_cpu(average_to(ceiling, shape)))
        of_noise = is_measured * (highest - noise).div(math.log(TISSUE)).clamp(0.2, 1).square() / _TISSUE_ERROR**2
        seeds &= _is_exterior(highest - noise - _median((highest - noise)[seeds]), seeds)
        of_air, fit = seeds.double(), SmoothFit(shape)
        for tolerance in _TOLERANCES:
            of_air = of_air / _AIR_ERROR**2
            coefficients = fit.coefficients(of_noise * noise + of_air * highest, of_noise + of_air)
            above = highest - fit.field(coefficients, shape)
            unevenness = 1.5 * _median(above[seeds].abs())
            misses = above / max(tolerance, 2 * unevenness)
            is_air = torch.exp(-0.5 * misses.square()) * _is_exterior(above, seeds)
            of_air = is_measured * is_air.maximum((-misses / 2).clamp(0, 1) / (1 + (misses / _FADED).square()))
        outside = spread_out(_is_exterior(above, seeds).to(mean), mean.shape)
        return fit.field(coefficients.to(mean), mean.shape).exp_().minimum(ceiling), outside.mul_(unevenness)


def _log_on_cpu(values: Tensor) -> Tensor:
    return values.clamp_min(TINY).log().cpu().double()


def _median(values: Tensor) -> float:
    return float(values.median()) if len(values) else 0.0


def _is_exterior(above_floor: Tensor, is_air: Tensor) -> Tensor:
    """Where tissue does not lie on both sides within the slice, as it does around dark marrow or a lung."""
    is_tissue = (above_floor > _FLANK) & ~is_air
    flanked = [is_tissue.cummax(axis).values & is_tissue.flip(axis).cummax(axis).values.flip(axis) for axis in (0, 1)]
    return ~(flanked[0] | flanked[1])


def sigma_under_floor(magnitude: Tensor, coils: float, air: Air | None, estimate: Callable[[Tensor], Tensor]) -> Tensor:
    """σ of one component. `estimate` gives it from a map of the share of σ² that each voxel's variance has."""
    level = blur(magnitude, 1.5, magnitude > 0)

    def given(sigma: Tensor) -> Tensor:
        return estimate(rician_variance(snr_of_mean(level / sigma, coils), coils))

    if air is None:
        return given(given(estimate(torch.ones_like(level))))
    return given(spread_out(air.level, level.shape) / air_mean(coils))


def spread_out(cells: Tensor, shape: Sequence[int]) -> Tensor:
    return functional.interpolate(cells[None, None], tuple(shape), mode="trilinear")[0, 0]
