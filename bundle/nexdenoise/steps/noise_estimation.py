"""Average the aligned repeats, and complete their noise model."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.findings import NoiseSource
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise.estimators import scatter_of_series, sigma_across_phase, sigma_of_scatter
from nexdenoise.physics.noise.floor import darkest_over_floor
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage
from nexdenoise.physics.noise.rician import air_mean, rician_variance, snr_of_mean
from nexdenoise.physics.phase.smooth import smooth_phase
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import brightest_box, median_in_tissue
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context, KnownNoise, Repeats

_SIGMA_ERROR = 0.1  # the fraction by which an estimate of σ may be wrong
_NOISE_SCAN_RATIOS = (0.15, 2.0)  # the range of a noise scan's σ over the estimate, which motion and pulsation raise
_CLEAR_DIFFERENCE = 1.3  # the ratio from which two noise levels count as different
_WIDEST_RATIO = 8.0  # between the noise levels of a series' volumes
_COMPARED_BOX = (64, 64, 24)  # voxels in which the volumes' noise levels are compared
_LOW_QUANTILE = 0.05
_AIR_TEXTURE = 0.45  # divided by √N: in pure noise, the darkest spots lie less far below the darkest regions than this
_FLOOR_UNDER_TISSUE = 0.7  # where no air is seen, the floor is capped at this fraction of the lowest local mean
_MOST_PHASE_CORRECTED = 4  # volumes of a complex series, whose imaginary parts give its σ


@dataclass(frozen=True)
class EstimateNoise(Transform):
    """From aligned Repeats in `image` to a stack of one NoisyImage, and the `context`.

    σ is what MeasureNoise found. Otherwise it is the local standard deviation between repeats, that of a series'
    weakest principal components, or for a single image the estimate of the `network`. A magnitude counts as one
    coil's unless more are known. The phase is kept for later steps only with `complex_output`.
    """

    network: DenoisingNetwork
    complex_output: bool = False

    def __call__(self, data: Data) -> Data:
        repeats: Repeats = data["image"]
        image = self._series(repeats) if repeats.contrasts else self._one_image(repeats)
        exported = repeats.zero_filled or repeats
        average = exported.average()
        if average.is_complex() and not self.complex_output and repeats.zero_filled is None:
            average = voxelwise(modulus, average)
        context = Context(
            frame=exported.frame,
            changes=repeats.changes,
            is_time_series=repeats.is_time_series,
            is_magnitude=repeats.is_magnitude,
            counts=repeats.counts,
            source=repeats.known_noise.source,
            average=average,
            measured=image,
        )
        return {**data, "image": [image], "context": context}

    def _one_image(self, repeats: Repeats) -> NoisyImage:
        known, inside, sqrt_count = repeats.known_noise, repeats.frame.measured, math.sqrt(repeats.counts[0])
        image = self.network.combine(repeats.values, inside, repeats.frame.is_signed, repeats.validity)
        noise, coils, is_single = image.noise, known.coils or 1.0, len(repeats.values) == 1
        if not repeats.is_magnitude:
            if known.sigma is None:
                return image
            sigma = _known_sigma(known, noise.sigma * sqrt_count, image.values, inside)
            return replace(image, noise=replace(noise, sigma=sigma / sqrt_count))
        estimate = noise.sigma
        if coils > 1 or not is_single:
            scatter = self.network.gaussian_sigma(image.values, inside) if is_single else noise.sigma * sqrt_count
            estimate = sigma_of_scatter(scatter, image.volumes, coils, inside)
        sigma, coils = _sigma_and_coils(known, estimate, image.values, inside)
        if coils > 1:  # the network knows only the Rician floor, so RemoveFloor takes out this higher one
            noise = replace(noise, sigma=sigma / sqrt_count, is_gaussian=True, coils=coils)
        elif is_single:
            noise = replace(noise, sigma=sigma)
        elif known.sigma is None:
            noise = replace(noise, component=sigma / sqrt_count)
        else:  # the network expects the standard deviation of magnitudes, which is below σ near the floor
            deviation = blur(rician_variance(snr_of_mean(blur(image.values, 1.5) / sigma)), 3.0).sqrt_()
            noise = replace(noise, sigma=deviation.mul_(sigma / sqrt_count), component=sigma / sqrt_count)
        return replace(image, noise=noise)

    def _series(self, series: Repeats) -> NoisyImage:
        known, inside = series.known_noise, series.frame.measured
        volumes = modulus(series.values) if series.values.is_complex() else series.values
        counts, factors = volumes.new_tensor(series.counts).view(-1, 1, 1, 1), self._noise_factors(volumes, series)
        equal_noise = volumes / factors if (factors != 1).any() else volumes
        scatter, noise_sample, shares = scatter_of_series(
            equal_noise, inside, partial(self.network.gaussian_sigma, inside=inside)
        )
        noise = NoiseModel(scatter, noise_sample, is_gaussian=True, coils=0, factors=factors)
        estimate = scatter
        if not series.frame.is_signed:
            estimate = sigma_of_scatter(scatter, equal_noise, known.coils or 1, inside, shares)
        if series.is_magnitude:
            sigma, coils = _sigma_and_coils(known, estimate, (equal_noise / counts.sqrt()).mean(0), inside)
            return NoisyImage(volumes, replace(noise, sigma=sigma, coils=coils, magnitudes=counts), inside)
        if series.values.is_complex():
            some = series.values[:_MOST_PHASE_CORRECTED] / factors[:_MOST_PHASE_CORRECTED]
            quadrature = sigma_across_phase(some * torch.stack(list(map(smooth_phase, some))).conj(), inside)
            estimate = quadrature.minimum((1 + _SIGMA_ERROR) * estimate)  # phase that cannot be followed raises it
        sigma = _known_sigma(known, estimate, volumes[0], inside)
        return NoisyImage(series.values, replace(noise, sigma=sigma), inside)

    def _noise_factors(self, volumes: Tensor, series: Repeats) -> Tensor:
        """Each volume's σ over that of one typical repeat. Scanners average some contrasts more often than others."""
        overall = volumes.abs().mean(0)
        box = tuple(brightest_box(overall, _COMPARED_BOX))
        inside = None if series.frame.measured is None else series.frame.measured[box]
        is_signed, known = series.frame.is_signed, series.known_noise.sigma
        estimate = partial(self.network.gaussian_sigma, inside=inside) if is_signed else self.network.single_image_sigma
        maps = torch.stack([estimate(one[box]) * n**0.5 for one, n in zip(volumes, series.counts, strict=True)])
        levels = torch.tensor([median_in_tissue(one, overall[box], inside) for one in maps])
        ratios = (levels / levels.median()).clamp(1 / _WIDEST_RATIO, _WIDEST_RATIO)
        typical = int(levels.median(0).indices)
        for index in ratios.ne(1).nonzero().flatten().tolist():
            pair = [index, typical]
            if not _noise_differs(maps[pair], volumes[pair][:, *box].abs(), float(ratios[index]), inside):
                ratios[index] = 1
        if known is not None:  # it is the σ of those volumes whose noise is most like it
            misses = (ratios * levels.median() / median_in_tissue(known[box], overall[box], inside)).log().abs()
            if misses.min() < math.log(_CLEAR_DIFFERENCE) < misses[typical]:
                ratios /= ratios[misses.argmin()].clone()
        return (ratios / torch.tensor(series.counts).sqrt()).to(volumes.device).view(-1, 1, 1, 1)


def _noise_differs(sigmas: Tensor, pair: Tensor, ratio: float, inside: Tensor | None) -> bool:
    """Whether the first of a `pair` of volumes truly has `ratio` times the second's noise, as their `sigmas` suggest.

    Fine anatomy raises such estimates, above all in a bright b = 0 or M0 volume. But it does so only in places, and
    by less than the signal rises.
    """
    if max(ratio, 1 / ratio) < _CLEAR_DIFFERENCE:
        return False
    local = sigmas[0] / sigmas[1]
    if ratio < 1:
        return _quantile(1 / local, _LOW_QUANTILE, inside) > 1 + _SIGMA_ERROR
    own, other = blur(pair, 1.5, inside)
    brighter = _quantile(own / other / local, _LOW_QUANTILE, inside)
    return brighter < 1 and _quantile(local, _LOW_QUANTILE, inside) > 1 + _SIGMA_ERROR


def _known_sigma(known: KnownNoise, estimate: Tensor, image: Tensor, inside: Tensor | None) -> Tensor:
    """A given σ as it is, a mask's capped by the scan's own `estimate`, and a noise scan's checked against that."""
    if known.sigma is None:
        return estimate
    if known.mask is not None:  # it may hold dim tissue, and beyond it σ was not measured
        return known.sigma.minimum(estimate * torch.where(known.mask, _CLEAR_DIFFERENCE, 1 + _SIGMA_ERROR))
    if known.source == NoiseSource.NOISE_SCAN:
        ratio = median_in_tissue(known.sigma / estimate, image, inside)  # in air, the estimate is often too low
        if ratio < _NOISE_SCAN_RATIOS[0] or ratio > _NOISE_SCAN_RATIOS[1]:
            raise Refusal(
                f"its noise scan has {ratio:.2g} times the scan's own noise, so it holds signal or has another "
                "scaling. Give --noise-scan noise alone in the scan's units, or give --sigma."
            )
    return known.sigma


def _sigma_and_coils(
    known: KnownNoise, estimate: Tensor, magnitude: Tensor, inside: Tensor | None
) -> tuple[Tensor, float]:
    """The σ of one repeat and the number of coils. If σ is only estimated, the darkest regions limit the floor."""
    if known.sigma is not None or (known.coils or 1) == 1:
        return _known_sigma(known, estimate, magnitude, inside), known.coils or 1.0
    assert known.coils is not None
    regions = darkest_over_floor(magnitude, estimate, known.coils, inside)
    spots = _quantile(blur(magnitude / estimate, 1.0, inside), 0.002, inside) / air_mean(known.coils)
    if abs(regions - 1) <= _SIGMA_ERROR and 1 - spots / regions < _AIR_TEXTURE / known.coils**0.5:  # as air is
        return estimate * min(1, regions), known.coils
    # The darkest parts may be tissue, so the floor stays well below them.
    return estimate, max(1.0, known.coils * min(1, _FLOOR_UNDER_TISSUE * spots) ** 2)


def _quantile(values: Tensor, share: float, inside: Tensor | None) -> float:
    some = sample(values)
    return float((some if inside is None else some.where(sample(inside), torch.nan)).nanquantile(share))
