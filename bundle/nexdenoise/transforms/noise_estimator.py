"""Estimate all of a scan's NoiseModel: its acquired grid, its σ map and its coils."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.base import raised_above_zero
from nexdenoise.physics.air import find_air
from nexdenoise.physics.filters import blur
from nexdenoise.physics.floor import Floor, sigma_under_floor
from nexdenoise.physics.noise import Combined
from nexdenoise.physics.rician import rician_variance, snr_of_mean
from nexdenoise.physics.spectrum import acquired_shape, map_on_grid
from nexdenoise.transforms.acquired_grid import to_acquired_grid
from nexdenoise.transforms.given_sigma import sigma_map
from nexdenoise.transforms.stages import Repeats

_FEWEST_COILS = 1.5  # below, the network's own removal of the Rician floor does better


@dataclass(frozen=True)
class NoiseEstimator:
    """`sigma` and `coils` are as in Options, and overrule the estimates."""

    network: DenoisingNetwork
    sigma: Any = None
    coils: float | None = None

    def __call__(self, repeats: Repeats) -> Combined:
        """The mean of aligned repeats and its noise, on the acquired grid."""
        is_magnitude = not (repeats.values.is_complex() or repeats.is_signed)
        if not is_magnitude and (self.coils or 1) > 1:
            raise Refusal("--coils is for a sum of squares, and this image is complex or signed. Leave it out.")
        given = None if self.sigma is None else sigma_map(self.sigma, repeats)
        shape, band = repeats.values.shape[1:], None
        if (
            self.network.takes_any_grid
            and (found := acquired_shape(repeats.values[0], repeats.acquired_matrix)) != shape
        ):
            repeats, band = to_acquired_grid(repeats, found), found
            given = None if given is None else map_on_grid(given, found)
        combined = self.network.combine(repeats.values, repeats.frame.measured, repeats.is_signed, repeats.coverage)
        noise, acquired = replace(combined.noise, band=band), len(repeats.values) * repeats.coverage.averaged
        if is_magnitude:
            air = find_air(repeats.values[0])
            coils = self.coils or (air.coils(repeats.coverage.averaged) if air else 1)
            noise = replace(noise, is_floor_shown=bool(air or self.coils))
            if coils >= _FEWEST_COILS or (self.coils or 1) > 1:
                estimate = partial(self._sigma_of_one_repeat, combined, acquired)
                sigma = sigma_under_floor(combined.mean, coils, air, estimate) if given is None else given
                floor = Floor(coils, sigma, air, is_exact=given is not None and self.coils is not None)
                noise = replace(noise, sigma=sigma / math.sqrt(acquired), magnitudes=0.0, floor=floor)
        if given is not None:
            sigma = given / math.sqrt(acquired)
            if noise.count > 1 and is_magnitude and noise.floor is None:  # the network expects their scatter
                sigma *= blur(rician_variance(snr_of_mean(blur(combined.mean, 1.5) / given)), 3.0).sqrt_()
            noise = replace(noise, sigma=sigma)
        return replace(combined, noise=noise)

    def _sigma_of_one_repeat(self, combined: Combined, acquired: float, share: Tensor) -> Tensor:
        """Each voxel's variance is that `share` of σ²."""
        mean, inside = combined.mean, combined.inside
        if combined.noise.count > 1:
            return combined.noise.sigma * (acquired / blur(share, 3.0)).sqrt()
        level = blur(mean, 1.5, inside)
        return self.network.single_image_sigma(raised_above_zero(level + (mean - level) * share.rsqrt(), inside))
