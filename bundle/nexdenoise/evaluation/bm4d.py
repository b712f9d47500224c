"""BM4D as a method to compare with. Its package is for non-commercial use only, so it is an optional extra."""

import importlib
import importlib.util

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from nexdenoise.physics.noise import SIGMA_FLOOR, rough_sigma
from nexdenoise.physics.phase import smooth_phase
from nexdenoise.physics.rician import rician_mean, rician_variance

MISSING = "BM4D is missing: it comes with the `peers` extra."


def is_installed() -> bool:
    return importlib.util.find_spec("bm4d") is not None


def _filter(volume: np.ndarray) -> np.ndarray:
    """Remove white Gaussian noise of variance 1."""
    return importlib.import_module("bm4d").bm4d(volume, 1.0).reshape(volume.shape)


class RicianStabiliser:
    """Maps a magnitude, in σ, to a value whose noise has a variance near 1 at any signal, and its mean back."""

    def __init__(self) -> None:
        self.grid = np.linspace(0, 24, 1201)
        signal = torch.from_numpy(self.grid)
        spread = np.interp(self.grid, rician_mean(signal), rician_variance(signal).sqrt())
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
    """For Rician noise of one unknown level, as in the paper."""
    stabiliser, image = RicianStabiliser(), magnitude.numpy()
    sigma = stabiliser.sigma(image)
    return torch.from_numpy(sigma * stabiliser.inverse(_filter(stabiliser.forward(image / sigma)))).float()


def informed_bm4d(image: Tensor, sigma: Tensor) -> Tensor:
    """On the real part of a complex image, after its smooth phase is removed, in units of the noise map `sigma`."""
    sigma = sigma.clamp_min(SIGMA_FLOOR)
    real = (image * smooth_phase(image, sigma).conj()).real
    return (torch.from_numpy(_filter((real / sigma).numpy())).float() * sigma).clamp_min(0)
