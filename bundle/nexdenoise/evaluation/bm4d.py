"""BM4D as a method to compare with. Its package is for non-commercial use only, so it is an optional extra."""

import importlib
import importlib.util

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.physics.noise.model import SIGMA_FLOOR
from nexdenoise.physics.phase.smooth import denoised_phase, smooth_phase

MISSING = "BM4D is missing: it comes with the `peers` extra."


def is_installed() -> bool:
    return importlib.util.find_spec("bm4d") is not None


def _filter(volume: np.ndarray, spectrum: np.ndarray | None = None) -> np.ndarray:
    """Remove Gaussian noise of variance 1: white, or with a power `spectrum` whose mean is 1."""
    if not hasattr(np, "trapz"):  # given a spectrum, bm4d 4.2.5 calls it by this name, which NumPy has dropped
        vars(np)["trapz"] = np.trapezoid
    noise = 1.0 if spectrum is None else spectrum * spectrum.size
    return importlib.import_module("bm4d").bm4d(volume, noise).reshape(volume.shape)


def separable_spectrum(noise: Tensor) -> np.ndarray:
    """The power spectrum of real noise as a product of one for each axis, with a mean of 1."""
    power = np.abs(np.fft.fftn(noise.numpy())) ** 2
    x, y, z = (power.mean(others, keepdims=True) / power.mean() for others in ((1, 2), (0, 2), (0, 1)))
    return x * y * z


class RicianStabiliser:
    """Maps a magnitude, in σ, to a value whose noise has a variance near 1 at any signal, and its mean back."""

    def __init__(self) -> None:
        self.grid = np.linspace(0, 24, 1201)
        spread = np.interp(self.grid, stats.rice.mean(self.grid), stats.rice.std(self.grid))
        self.values = np.cumsum(self.grid[1] / spread)
        self.signals = self.grid[self.grid <= 16]
        density = stats.rice.pdf(self.grid, self.signals[:, None])
        self.expected = density @ self.values / density.sum(1)

    def forward(self, magnitude: np.ndarray) -> np.ndarray:
        return np.interp(magnitude, self.grid, self.values) + (magnitude - self.grid[-1]).clip(0)

    def inverse(self, mean: np.ndarray) -> np.ndarray:
        """The signal at which `forward` has this expected value, so that no Rician bias is left."""
        return np.interp(mean, self.expected, self.signals) + (mean - self.expected[-1]).clip(0)

    def sigma(self, magnitude: np.ndarray) -> float:
        """The one σ at which the stabilised image's finest detail has a variance of 1."""
        sigma = max(float(rough_sigma(torch.from_numpy(magnitude))), SIGMA_FLOOR)
        for _ in range(5):
            sigma = max(sigma * float(rough_sigma(torch.from_numpy(self.forward(magnitude / sigma)))), SIGMA_FLOOR)
        return sigma


def blind_bm4d(magnitude: Tensor) -> Tensor:
    """Denoise an (x, y, z) `magnitude` with Rician noise of one unknown level, as in the paper."""
    stabiliser, image = RicianStabiliser(), magnitude.numpy()
    sigma = stabiliser.sigma(image)
    return torch.from_numpy(sigma * stabiliser.inverse(_filter(stabiliser.forward(image / sigma)))).float()


def informed_bm4d(repeats: Tensor, sigma: Tensor, is_white: bool) -> Tensor:
    """Denoise the average of (2, x, y, z) complex `repeats`, given the (x, y, z) map of its noise, `sigma`.

    BM4D gets the real part after phase correction. Unless the noise `is_white`, the repeats' difference gives its
    spectrum.
    """
    sigma = sigma.clamp_min(SIGMA_FLOOR)
    mean = repeats.mean(0)
    phasor = denoised_phase(mean, smooth_phase(mean, sigma), sigma)  # smooth phase alone can lose signal
    first, second = (repeats * phasor.conj()).real / sigma
    spectrum = None if is_white else separable_spectrum(first - second)
    return (torch.from_numpy(_filter(((first + second) / 2).numpy(), spectrum)).float() * sigma).clamp_min(0)
