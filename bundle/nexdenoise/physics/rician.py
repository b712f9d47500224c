"""Moments of a magnitude whose true signal is `snr` times the σ of each complex component, in units of that σ."""

import math

import torch
from torch import Tensor


def rician_mean(snr: Tensor) -> Tensor:
    quarter = snr.square() / 4
    return math.sqrt(math.pi / 2) * (
        (1 + 2 * quarter) * torch.special.i0e(quarter) + 2 * quarter * torch.special.i1e(quarter)
    )


def rician_variance(snr: Tensor) -> Tensor:
    """From 0.43 in air up to 1."""
    snr = snr.clamp_max(15)  # beyond, it is 1 to within 0.3%, and the difference below loses its digits
    return 2 + snr.square() - rician_mean(snr).square()
