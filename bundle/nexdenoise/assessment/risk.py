"""A denoiser's error with no reference, by Stein's unbiased risk estimate (Monte Carlo SURE, Ramani et al. 2008)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nexdenoise.inference import Result
from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.averaging import along_signal
from nexdenoise.physics.noise.model import SIGMA_FLOOR, decorrelating_shift
from nexdenoise.physics.noise.rician import rician_mean
from nexdenoise.physics.noise.zero_filling import map_on_grid
from nexdenoise.steps import Repeats

# The size of the perturbation, in σ, chosen on simulations. A larger one overstates the error, and a smaller one is
# lost in rounding. For magnitudes, a larger one offsets a bias of the Rician terms.
_COMPLEX_STEP, _MAGNITUDE_STEP = 0.16, 0.25
_TISSUE_SNR = 3.0
_BLOCK = 4096  # voxels; the mean errors of blocks this long count as independent


def variance_of_average(repeats: Tensor) -> Tensor:
    """From (repeat, x, y, z), each voxel's unbiased if noisy estimate of the variance of the average's magnitude."""
    mean = repeats.mean(0)
    total = sum(along_signal(repeat - mean, mean).square() for repeat in repeats)
    return total / (len(repeats) * (len(repeats) - 1))  # type: ignore[return-value]


@dataclass
class Risk:
    """For each voxel of tissue, noisy but unbiased estimates of squared errors."""

    denoised: Tensor
    average: Tensor  # with its Rician bias
    variance: Tensor  # of the average


class RiskProbe:
    """Estimates the error of any denoiser on two or more `aligned` repeats. `pilot`, their result, marks the tissue.

    SURE is the squared residual, less the noise variance, plus twice the noise that the denoiser lets through. The last
    is measured by perturbing the scan with the difference of two repeats: noise of the right strength and spectrum.
    """

    def __init__(self, aligned: Repeats, pilot: Result) -> None:
        self.aligned, repeats = aligned, aligned.values
        mean, signal = repeats.mean(0), pilot.working_image.abs().to(repeats.device)
        noise = pilot.context.measured.noise
        self.sigma = map_on_grid(noise.floor_sigma(), signal.shape).clamp_min(SIGMA_FLOOR).to(signal)
        self.coils = max(1.0, noise.coils)
        # In air, a magnitude's noise is too far from Gaussian for the estimate to hold.
        snr = blur(signal, 1.0).div_(self.sigma)
        self.tissue = snr > _TISSUE_SNR * self.coils**0.25
        self.clear_voxels = int(self.tissue.sum())  # before those that some repeat lacks are taken out
        weights = noise.weights
        difference = along_signal(repeats[0] - repeats[1], mean) / math.sqrt(1 / weights[0] + 1 / weights[1])
        difference *= aligned.valid[0] & aligned.valid[1]
        # Shifted, or it would add to one repeat's noise and take from the other's, and so change their weights.
        self.probe = (difference / self.sigma).roll(decorrelating_shift(mean.shape), (0, 1, 2)) * self.sigma
        # Only where every repeat has its own value do their differences show the noise.
        inside = aligned.valid.all(0)
        self.probe *= inside
        self.tissue &= self.probe != 0
        self.step = _COMPLEX_STEP if mean.is_complex() else _MAGNITUDE_STEP
        self.perturbation = self.step * self.probe * (unit(mean) if mean.is_complex() else 1)
        self.snr = snr[self.tissue].clamp_max(30)
        self.average = modulus(mean)[self.tissue]
        self.variance = variance_of_average(repeats)[self.tissue]

    def __call__(self, denoise: Callable[[Repeats], Tensor], denoised: Tensor | None = None) -> Risk:
        """`denoise` takes repeats to an image in their frame; `denoised` is its result for these, if at hand."""
        sigma = self.sigma[self.tissue]
        image = (denoise(self.aligned) if denoised is None else denoised).abs().to(sigma)[self.tissue]
        perturbed = (
            denoise(replace(self.aligned, values=self.aligned.values + self.perturbation)).abs().to(sigma)[self.tissue]
        )
        expected, expected_perturbed = (
            sigma * rician_mean(values / sigma, self.coils) for values in (image, perturbed)
        )
        let_through = self.probe[self.tissue] * (expected_perturbed - expected) / self.step
        error = (expected - self.average).square() - self.variance + 2 * let_through
        # That is the error of the expected magnitude, which follows the signal less steeply near the noise.
        slope = (rician_mean(self.snr + 0.25, self.coils) - rician_mean(self.snr - 0.25, self.coils)) / 0.5
        return Risk(error / slope.square(), self.variance + (expected - image).square(), self.variance)


def mean_and_error(values: Tensor) -> tuple[float, float]:
    """The mean of neighbouring, and so correlated, voxels' values, and its standard error."""
    blocks = max(16, len(values) // _BLOCK)
    if len(values) < 16 * blocks:
        return math.nan, math.inf
    means = torch.stack([block.mean() for block in values.tensor_split(blocks)])
    return float(values.mean()), float(means.std()) / math.sqrt(blocks)
