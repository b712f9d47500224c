"""Denoise the volumes of a series together, as principal components. No volume is moved onto another."""

import math
from dataclasses import dataclass, replace

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage, correlation_lengths, decorrelating_shift
from nexdenoise.physics.noise.rician import snr_of_mean
from nexdenoise.physics.phase.unsteady import background_phase
from nexdenoise.physics.series.components import (
    MOST_COMPONENTS,
    axes_with_signal,
    is_full_rank,
    project,
    sparsest_mixture,
)
from nexdenoise.physics.series.refit import refitted
from nexdenoise.physics.series.time_series import has_one_contrast, share_to_leave
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context

_REAL_PART_BELOW, _MAGNITUDE_ABOVE = 1.5, 3.0  # SNR


class BetterAlone(Refusal):
    """The volumes of a series have too little in common. The pipeline then runs again, whole, on each of them."""


class SeriesToComponents(Transform):
    """Replace each series in the stack by those of its principal components that hold signal, in units of σ."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        if not context.is_series:
            return data
        stack: list[NoisyImage] = []
        found: list[tuple[NoisyImage, Tensor]] = []
        for series in data["image"]:
            series = replace(series, values=_real_volumes(series)) if series.values.is_complex() else series
            volumes, noise, inside = series.values / _sigmas(series.noise), series.noise, series.inside
            if not found and len(volumes) <= MOST_COMPONENTS and is_full_rank(volumes):
                raise BetterAlone(
                    "its volumes have too little in common to be denoised together. Give them one by one."
                )
            voxels = volumes[0].numel() if inside is None else max(1, int(inside.sum()))
            axes = axes_with_signal(volumes, voxels, _correlation_volume(noise))
            components = project(axes, volumes)
            rotation = sparsest_mixture(components)
            sample = noise.sample.roll(decorrelating_shift(noise.sample.shape), (0, 1, 2))
            unit_noise = NoiseModel(torch.ones_like(noise.sigma), sample, is_gaussian=True, coils=0)
            stack += [NoisyImage(component, unit_noise, inside) for component in project(rotation, components)]
            found.append((series, rotation @ axes))
        return {**data, "image": stack, "context": replace(context, series=tuple(found))}


class ComponentsToSeries(Transform):
    """From the denoised components in `pred` back to each series, refitted so that maps made of it have no bias."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        if not context.is_series:
            return data
        images, results = iter(data["pred"]), []
        for series, axes in context.series:
            components, sigmas = torch.stack([next(images) for _ in axes]), _sigmas(series.noise)
            volumes = refitted(series.values / sigmas, axes, components, _correlation_volume(series.noise))
            results.append(volumes.mul_(sigmas))
        return {**data, "pred": results}


@dataclass(frozen=True)
class LeaveNoiseInTimeSeries(Transform):
    """If the volumes in `pred` show one contrast, put back enough of the removed noise for a t-test to stay valid."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        if not context.is_series or context.is_time_series is False:
            return data
        if context.is_time_series is None and not has_one_contrast(data["pred"][0]):
            return data
        noisy = [series.values for series, _ in context.series]
        share = share_to_leave(noisy[0], data["pred"][0])
        results = [result.lerp(given, share) for result, given in zip(data["pred"], noisy, strict=True)]
        return {**data, "pred": results, "context": replace(context, noise_left=share)}


def _sigmas(noise: NoiseModel) -> Tensor:
    assert noise.factors is not None
    return noise.sigma * noise.factors if (noise.factors != 1).any() else noise.sigma


def _correlation_volume(noise: NoiseModel) -> float:
    """How many voxels are worth one independent voxel."""
    assert noise.sample is not None
    return math.prod(correlation_lengths(noise.sample))


def _real_volumes(series: NoisyImage) -> Tensor:
    """Where signal is low, the real part once the volume's phase is out. Elsewhere the magnitude, less its bias."""
    images = torch.empty_like(series.values.real)
    for index, (image, volume) in enumerate(zip(images, series.values, strict=True)):
        sigma, magnitude = series.noise.component_sigma(index), modulus(volume)
        phasor, lost = background_phase(volume, sigma)
        level = blur(magnitude, 1.0)
        share = ((level / sigma - _REAL_PART_BELOW) / (_MAGNITUDE_ABOVE - _REAL_PART_BELOW)).clamp_(0, 1)
        unbiased = magnitude - level + snr_of_mean(level / sigma) * sigma
        torch.lerp((volume * phasor.conj()).real, unbiased, share if lost is None else share.maximum(lost), out=image)
    return images.mul_(series.values != 0)
