"""Estimate all of a scan's NoiseModel: its acquired grid, its σ map and its coils."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.base import raised_above_zero
from nexdenoise.physics.air import Air, find_air
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.floor import Floor, sigma_under_floor, true_to_the_air
from nexdenoise.physics.noise.model import Combined, NoiseModel
from nexdenoise.physics.noise.rician import rician_variance, snr_of_mean
from nexdenoise.physics.noise.zero_filling import acquired_shape, map_on_grid
from nexdenoise.physics.series_noise import relative_noise, scatter_of_series, sigma_of_magnitudes
from nexdenoise.steps.acquired_grid import Stage, to_acquired_grid
from nexdenoise.steps.given_sigma import sigma_map
from nexdenoise.steps.stages import Repeats, Volumes

_FEWEST_COILS = 1.5  # below, the network's own removal of the Rician floor does better
_MOST_COMPARED, _CLEAR_DIFFERENCE = 16, 1.3  # volumes of a series whose noise may differ, and by what factor


@dataclass(frozen=True)
class NoiseEstimator:
    """`sigma` and `coils` are as in Options, and overrule the estimates."""

    network: DenoisingNetwork
    sigma: Any = None
    coils: float | None = None

    def __call__(self, repeats: Repeats) -> Combined:
        """The mean of aligned repeats and its noise, on the acquired grid."""
        repeats, band, given = self._on_acquired_grid(repeats)
        combined = self.network.combine(repeats.values, repeats.frame.measured, repeats.is_signed, repeats.coverage)
        noise, acquired = replace(combined.noise, band=band), len(repeats.values) * repeats.coverage.averaged
        if repeats.is_magnitude:
            air, coils = self._coils(repeats.values[0], repeats.coverage.averaged)
            noise = replace(noise, is_floor_shown=bool(air or self.coils))
            if coils > 1:
                estimate = partial(self._sigma_of_one_repeat, combined, acquired)
                sigma = sigma_under_floor(combined.mean, coils, air, estimate) if given is None else given
                floor = Floor(coils, sigma, air, level=given if self.coils else None)
                noise = replace(noise, sigma=sigma / math.sqrt(acquired), magnitudes=0.0, floor=floor)
            elif air is not None and noise.count == 1:
                noise = replace(noise, sigma=true_to_the_air(noise.sigma, combined.mean, air))
        if given is not None:
            sigma = given / math.sqrt(acquired)
            if noise.count > 1 and repeats.is_magnitude and noise.floor is None:  # the network expects their scatter
                sigma *= blur(rician_variance(snr_of_mean(blur(combined.mean, 1.5) / given)), 3.0).sqrt_()
            noise = replace(noise, sigma=sigma)
        return replace(combined, noise=noise)

    def of_series(self, series: Volumes) -> tuple[Volumes, NoiseModel]:
        """A series on its acquired grid, and its noise."""
        series, band, given = self._on_acquired_grid(series)
        inside, volumes = series.frame.measured, series.values
        volumes = modulus(volumes) if volumes.is_complex() else volumes
        factors = volumes.new_tensor(series.counts).rsqrt()
        if given is None and len(volumes) <= _MOST_COMPARED:
            own = partial(self._gaussian_sigma, inside=inside) if series.is_signed else self.network.single_image_sigma
            seen = relative_noise(volumes, own) * factors.median()
            factors = factors.where((seen / factors).log().abs() < math.log(_CLEAR_DIFFERENCE), seen)
        levelled = volumes / factors.view(-1, 1, 1, 1) if (factors != 1).any() else volumes
        scatter, sample, shares = scatter_of_series(levelled, inside, partial(self._gaussian_sigma, inside=inside))
        noise = NoiseModel(
            scatter if given is None else given, sample, is_signed=series.is_signed, band=band, factors=factors
        )
        if series.is_signed:
            return series, noise
        air, coils = None, 1.0
        order = volumes.sum((1, 2, 3)).argsort().tolist()
        for index in (order[0], order[-1]):  # the dimmest volume has the fewest ghosts, and the brightest most tissue
            if series.is_magnitude and air is None:
                air, coils = self._coils(volumes[index], series.counts[index])
        sigma, scatter = (
            sigma_of_magnitudes(levelled, scatter, shares, coils, inside) if given is None else (given, given)
        )
        if not series.is_magnitude:
            return series, replace(noise, sigma=sigma)
        floor = Floor(coils, sigma, air, level=sigma if coils == 1 else given if self.coils else None)
        return series, replace(noise, sigma=scatter, floor=floor, is_floor_shown=bool(air or self.coils))

    def _on_acquired_grid(self, scan: Stage) -> tuple[Stage, tuple[int, ...] | None, Tensor | None]:
        """Also that grid's size, if it is not the scan's, and the σ that was given."""
        if not scan.is_magnitude and (self.coils or 1) > 1:
            raise Refusal("--coils is for a sum of squares, and this image is complex or signed. Leave it out.")
        given, shape = None if self.sigma is None else sigma_map(self.sigma, scan), scan.values.shape[1:]
        if not self.network.takes_any_image or (band := acquired_shape(scan.values[0], scan.acquired_matrix)) == shape:
            return scan, None, given
        return to_acquired_grid(scan, band), band, None if given is None else map_on_grid(given, band)

    def _coils(self, magnitude: Tensor, averaged: float) -> tuple[Air | None, float]:
        air = find_air(magnitude)
        found = air.coils(averaged) if air else 1
        return air, self.coils or (found if found >= _FEWEST_COILS else 1)

    def _gaussian_sigma(self, image: Tensor, inside: Tensor | None) -> Tensor:
        return self.network.single_image_sigma(raised_above_zero(image, inside))

    def _sigma_of_one_repeat(self, combined: Combined, acquired: float, share: Tensor) -> Tensor:
        """Each voxel's variance is that `share` of σ²."""
        mean, inside = combined.mean, combined.inside
        if combined.noise.count > 1:
            return combined.noise.sigma * (acquired / blur(share, 3.0)).sqrt()
        level = blur(mean, 1.5, inside)
        return self._gaussian_sigma(level + (mean - level) * share.rsqrt(), inside)
