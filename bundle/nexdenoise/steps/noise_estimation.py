"""Average the aligned repeats, and complete their noise model."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.estimators import scatter_of_series, sigma_across_phase, sigma_of_scatter
from nexdenoise.physics.noise.floor import darkest_over_floor
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage
from nexdenoise.physics.noise.rician import rician_variance, snr_of_mean
from nexdenoise.physics.phase.smooth import smooth_phase
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import brightest_box, median_in_tissue
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context, KnownNoise, Repeats

_SIGMA_ERROR = 0.1  # the share by which an estimate of σ may be wrong
_CLEAR_DIFFERENCE, _WIDEST_RATIO = 1.3, 8.0  # between the noise levels of a series' volumes
_MOST_TURNED = 4  # volumes of a complex series, whose imaginary parts give its σ
_COMPARED_BOX = (64, 64, 24)  # voxels, in which those levels are compared


@dataclass(frozen=True)
class EstimateNoise(Transform):
    """From aligned Repeats in `image` to a stack of one NoisyImage, and the `context`.

    σ is what MeasureNoise found. Otherwise it is the scatter between repeats, that of a series' weakest principal
    components, or for a single image the estimate of the `network`. A magnitude counts as one coil's unless more are
    known. The phase is kept for later steps only with `complex_output`.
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
        facts = (
            repeats.changes,
            repeats.is_time_series,
            repeats.is_magnitude,
            repeats.counts,
            repeats.known_noise.source,
        )
        context = Context(exported.frame, *facts, average, image)
        return {**data, "image": [image], "context": context}

    def _one_image(self, repeats: Repeats) -> NoisyImage:
        known, inside, root = repeats.known_noise, repeats.frame.measured, math.sqrt(repeats.counts[0])
        image = self.network.combine(repeats.values, inside, repeats.frame.is_signed, repeats.validity)
        noise, coils, is_single = image.noise, known.coils or 1.0, len(repeats.values) == 1
        if not repeats.is_magnitude:
            sigma = noise.sigma if known.sigma is None else _known_sigma(known, noise.sigma * root) / root
            return replace(image, noise=replace(noise, sigma=sigma))
        estimate = noise.sigma
        if coils > 1 or not is_single:
            scatter = self.network.gaussian_sigma(image.values, inside) if is_single else noise.sigma * root
            estimate = sigma_of_scatter(scatter, image.volumes, coils, inside)
        sigma, coils = _bounded(known, estimate, image.values, inside)
        if coils > 1:  # the network knows only the Rician floor, so it keeps this one for RemoveFloor
            noise = replace(noise, sigma=sigma / root, is_gaussian=True, coils=coils)
        elif is_single:
            noise = replace(noise, sigma=sigma)
        elif known.sigma is None:
            noise = replace(noise, component=sigma / root)
        else:  # the network expects the scatter between magnitudes
            share = blur(rician_variance(snr_of_mean(blur(image.values, 1.5) / sigma)), 3.0).sqrt_()
            noise = replace(noise, sigma=share.mul_(sigma / root), component=sigma / root)
        return replace(image, noise=noise)

    def _series(self, series: Repeats) -> NoisyImage:
        known, inside = series.known_noise, series.frame.measured
        volumes = modulus(series.values) if series.values.is_complex() else series.values
        counts, factors = volumes.new_tensor(series.counts).view(-1, 1, 1, 1), self._noise_factors(volumes, series)
        levelled = volumes / factors if (factors != 1).any() else volumes
        scatter, sample, shares = scatter_of_series(
            levelled, inside, partial(self.network.gaussian_sigma, inside=inside)
        )
        noise = NoiseModel(scatter, sample, is_gaussian=True, coils=0, factors=factors)
        if series.frame.is_signed:
            return NoisyImage(series.values, replace(noise, sigma=_known_sigma(known, scatter)), inside)
        estimate = sigma_of_scatter(scatter, levelled, known.coils or 1, inside, shares)
        if not series.is_magnitude:
            some = series.values[:_MOST_TURNED] / factors[:_MOST_TURNED]
            across = sigma_across_phase(some * torch.stack(list(map(smooth_phase, some))).conj(), inside)
            estimate = across.minimum((1 + _SIGMA_ERROR) * estimate)  # phase that cannot be followed raises it
            return NoisyImage(series.values, replace(noise, sigma=_known_sigma(known, estimate)), inside)
        sigma, coils = _bounded(known, estimate, (levelled / counts.sqrt()).mean(0), inside)
        return NoisyImage(volumes, replace(noise, sigma=sigma, coils=coils, magnitudes=counts), inside)

    def _noise_factors(self, volumes: Tensor, series: Repeats) -> Tensor:
        """Each volume's σ over that of one typical repeat. Scanners average some contrasts more often than others."""
        overall = volumes.abs().mean(0)
        box = tuple(brightest_box(overall, _COMPARED_BOX))
        inside = None if series.frame.measured is None else series.frame.measured[box]
        is_signed, known = series.frame.is_signed, series.known_noise.sigma
        estimate = partial(self.network.gaussian_sigma, inside=inside) if is_signed else self.network.single_image_sigma
        levels = torch.tensor([median_in_tissue(estimate(one[box]), overall[box], inside) for one in volumes])
        expected = torch.tensor(series.counts, dtype=torch.float32).rsqrt()
        levels /= expected
        ratios = (levels / levels.median()).clamp(1 / _WIDEST_RATIO, _WIDEST_RATIO)
        ratios = ratios.where(ratios.log().abs() > math.log(_CLEAR_DIFFERENCE), 1)
        if known is not None:  # it is the σ of those volumes whose noise is most like it
            misses = (ratios * levels.median() / median_in_tissue(known[box], overall[box], inside)).log().abs()
            if misses.min() < math.log(_CLEAR_DIFFERENCE) < misses[levels.median(0).indices]:
                ratios /= ratios[misses.argmin()].clone()
        return (ratios * expected).to(volumes.device).view(-1, 1, 1, 1)


def _known_sigma(known: KnownNoise, estimate: Tensor) -> Tensor:
    """Beyond a noise mask σ was not measured, so there it may not lie much above the estimate."""
    if known.sigma is None:
        return estimate
    if known.mask is None:
        return known.sigma
    return known.sigma.where(known.mask, known.sigma.minimum((1 + _SIGMA_ERROR) * estimate))


def _bounded(known: KnownNoise, estimate: Tensor, magnitude: Tensor, inside: Tensor | None) -> tuple[Tensor, float]:
    """The σ of one repeat, and the coils whose floor is to go. With only an estimate of σ, the image bounds that."""
    if known.sigma is not None or (known.coils or 1) == 1:
        return _known_sigma(known, estimate), known.coils or 1.0
    assert known.coils is not None
    ratio = darkest_over_floor(magnitude, estimate, known.coils, inside)
    if ratio >= 1 - _SIGMA_ERROR:
        return estimate * min(1, ratio), known.coils
    # That floor is too high for any error of σ. So the darkest parts need not be air, and the floor stays well below.
    return estimate * (1 - _SIGMA_ERROR), max(1.0, known.coils * (ratio / (1 - _SIGMA_ERROR)) ** 4)
