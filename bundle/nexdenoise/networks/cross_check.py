"""Check the default model's correction against the repeats themselves, and keep only the share that they bear out.

Repeats also differ by pulsation, steady state and small motion. That looks like anatomy, so the network cannot remove
it, and removes true detail instead. Half the repeats' difference is a second draw of all that spoils their mean.
Nudging the input by it shows how much of that the correction removes (Stein, 1981), whatever its statistics.
"""

from collections.abc import Callable

from torch import Tensor

from nexdenoise.networks.channels import (
    DETAIL,
    LEVEL_WIDTH,
    NOISE,
    SIGNAL_LEVEL,
    is_measured,
    magnitude_in_sigma,
    snr_of,
)
from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import blur, sample

_TISSUE_SNR = 4.0  # below it, much of the correction is the Rician floor, which goes in full
_FEWEST_VOXELS = 2000
# Thermal noise needs no check. It is Gaussian, whose kurtosis is 3, and swamps the rest unless the SNR is high.
_GAUSSIAN_KURTOSIS, _HIGH_SNR = 3.3, 25.0
_NUDGE = 0.3  # σ
_WIDTH = 3.0  # voxels, over which the share is measured
_AS_GOOD_AS_ALL = 0.95
_DARKEST, _HIGHEST_FLOOR = 0.2, 2.0  # a quantile of the voxels, and how many times that


def cross_checked(correction: Tensor, channels: Tensor, sigma: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
    """`correction` is the (1, x, y, z) output of `network` for `channels` that hold the difference of two repeats."""
    snr = _snr(sample(channels[SIGNAL_LEVEL]))
    noise, snr = sample(channels[NOISE])[snr > _TISSUE_SNR], snr[snr > _TISSUE_SNR]
    if len(snr) < _FEWEST_VOXELS:
        return correction
    if noise.pow(4).mean() < _GAUSSIAN_KURTOSIS * noise.square().mean().square() and snr.median() < _HIGH_SNR:
        return correction
    noise, detail = channels[NOISE], channels[DETAIL].clone()  # the largest scans have no room for a copy of all
    channels[DETAIL] += _NUDGE * (noise - blur(noise, LEVEL_WIDTH))
    noise_removed = (correction - network(channels[None])[0]).mul_(noise).div_(_NUDGE)
    channels[DETAIL] = detail
    del detail
    all_removed = correction * (correction - blur(correction, LEVEL_WIDTH))
    noise_removed, all_removed = (blur(part.mul_(sigma.square()), _WIDTH) for part in (noise_removed, all_removed))
    unfounded = (1 - noise_removed / (_AS_GOOD_AS_ALL * all_removed.clamp_min_(TINY))).clamp_(0, 1)
    in_tissue = _snr(channels[SIGNAL_LEVEL]).sub_(_TISSUE_SNR - 1).div_(2).clamp_(0, 1)
    return _with_a_true_floor(correction * (1 - unfounded * in_tissue), channels, sigma)


def _with_a_true_floor(correction: Tensor, channels: Tensor, sigma: Tensor) -> Tensor:
    """Where motion swells σ, dim tissue looks like air. But no floor lies far above the darkest part of the image."""
    some = sample(channels)[None]
    magnitudes = (magnitude_in_sigma(some)[0] * sample(sigma))[is_measured(some)[0]]
    darkening = blur(correction * sigma, LEVEL_WIDTH).neg_()
    return darkening.sub_(_HIGHEST_FLOOR * magnitudes.quantile(_DARKEST)).clamp_min_(0).div_(sigma).add_(correction)


def _snr(signal_level: Tensor) -> Tensor:
    return snr_of(signal_level).mul_(signal_level > 0)
