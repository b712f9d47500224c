"""Denoise the volumes of a series together, as principal components."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nexdenoise.findings import RepeatChange
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.networks.base import Run
from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import Combined, NoiseModel, redundancy, shift_past_correlation
from nexdenoise.physics.noise.rician import snr_of_mean
from nexdenoise.physics.phase.smooth import wide_phase
from nexdenoise.physics.phase.unsteady import followed_phase
from nexdenoise.physics.series.components import (
    MOST_COMPONENTS,
    axes_with_signal,
    have_little_in_common,
    project,
    sparsest_mixture,
)
from nexdenoise.physics.series.refit import refitted
from nexdenoise.physics.tissue import is_masked
from nexdenoise.scan import repeats_of_each
from nexdenoise.steps.finishing import finished
from nexdenoise.steps.noise_estimator import NoiseEstimator
from nexdenoise.steps.stages import Repeats, Result, Volumes

Progress = Callable[[int, int], None]
_REAL_PART_BELOW, _MAGNITUDE_ABOVE = 3.0, 6.0  # SNR


def combine_contrasts(repeats: Repeats, contrasts: Sequence[int], align: Callable[[Repeats], Repeats]) -> Volumes:
    """`contrasts` says which one each volume is a repeat of, as in Scan."""
    members = repeats_of_each(contrasts)
    series = Volumes(**vars(repeats), counts=tuple(map(len, members)))
    if len(members) == len(contrasts):
        return series
    means, frame = repeats.values.new_empty((len(members), *repeats.values.shape[1:])), repeats.frame
    changes: list[RepeatChange] = []
    for mean, indices in zip(means, members, strict=True):
        aligned = align(replace(repeats, values=repeats.values[indices], numbers=tuple(index + 1 for index in indices)))
        mean.copy_(aligned.values.mean(0))
        changes += aligned.changes
    if frame.invalid is not None:
        frame = replace(frame, invalid=torch.stack([frame.invalid[indices].any(0) for indices in members]))
    return replace(series, values=means, frame=frame, changes=tuple(changes))


@dataclass(frozen=True)
class DenoiseSeries:
    """From Volumes to a Result whose images are (volume, x, y, z). No volume is moved onto another."""

    network: DenoisingNetwork
    complex_output: bool = False
    strength: float = 1.0
    sigma: Any = None
    coils: float | None = None

    def __call__(self, series: Volumes, run: Run, progress: Progress | None = None) -> Result | None:
        """None if the volumes do better alone."""
        acquired, noise = NoiseEstimator(self.network, self.sigma, self.coils).of_series(series)
        volumes, inside = acquired.values, acquired.frame.measured
        assert noise.factors is not None
        real = _real_images(volumes, noise) if volumes.is_complex() else volumes
        if len(real) <= MOST_COMPONENTS and have_little_in_common(real / noise.sigma / noise.factors.view(-1, 1, 1, 1)):
            return None
        together = partial(self._together, noise=noise, inside=inside, run=run)
        images = together(real, progress=progress)
        if noise.floor is None and not series.is_signed:
            images.clamp_min_(0)
        if self.complex_output:
            phasors = torch.stack([wide_phase(volume) for volume in volumes])
            turned = volumes * phasors.conj()
            images = phasors.mul_(unit(torch.complex(together(turned.real), together(turned.imag)))).mul_(images)
        heights = noise.factors * images.new_tensor(series.counts).sqrt()  # averaging does not lower a floor
        images, average, noise = finished(images, series.values, noise, inside, series.frame, heights)
        for image, given in zip(images, average, strict=True):
            image *= ~is_masked(given == 0) if series.is_signed else given != 0  # masked in this volume alone
        return Result(images, average, noise, series.changes, series.frame, float(self.strength))

    def _together(
        self, volumes: Tensor, noise: NoiseModel, inside: Tensor | None, run: Run, progress: Progress | None = None
    ) -> Tensor:
        """Real volumes with nearly Gaussian noise."""
        assert noise.factors is not None and noise.sample is not None
        factors, redundant = noise.factors.view(-1, 1, 1, 1), math.prod(redundancy(noise.sample))
        volumes = (volumes / noise.sigma).div_(factors)
        axes = axes_with_signal(volumes, volumes[0].numel() if inside is None else max(1, int(inside.sum())), redundant)
        components = project(axes, volumes)
        rotation = sparsest_mixture(components)
        axes, components = rotation @ axes, project(rotation, components)
        sample = noise.sample.roll(shift_past_correlation(noise.sample.shape), (0, 1, 2))
        unit_noise = NoiseModel(torch.ones_like(noise.sigma), sample, is_signed=True)
        for done, component in enumerate(components, 1):
            component.copy_(self.network.denoise_gaussian(Combined(component, unit_noise, inside), run))
            if progress is not None:
                progress(done, len(components) + 1)
        return refitted(volumes, axes, components, redundant).mul_(noise.sigma).mul_(factors)


def _real_images(volumes: Tensor, noise: NoiseModel) -> Tensor:
    """Where signal is low, the real part once the volume's phase is out. Elsewhere the magnitude, less its bias."""
    assert noise.factors is not None
    images = torch.empty_like(volumes.real)
    for image, volume, factor in zip(images, volumes, noise.factors, strict=True):
        sigma, magnitude = noise.sigma * factor, modulus(volume)
        phasor, lost = followed_phase(volume, sigma)
        level = blur(magnitude, 1.0)
        share = ((level / sigma - _REAL_PART_BELOW) / (_MAGNITUDE_ABOVE - _REAL_PART_BELOW)).clamp_(0, 1)
        bias = level - snr_of_mean(level / sigma) * sigma
        torch.lerp(
            (volume * phasor.conj()).real, magnitude - bias, share if lost is None else share.maximum(lost), out=image
        )
    return images.mul_(volumes != 0)
