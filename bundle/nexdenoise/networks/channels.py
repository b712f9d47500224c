"""The default model's five input channels, all in units of the local noise."""

import math

import torch
from torch import Tensor

from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import Combined
from nexdenoise.physics.slabs import voxelwise

DETAIL, DEFICIT, NOISE, SIGNAL_LEVEL, RICIAN_FLOOR = range(5)
LEVEL_WIDTH = 2.0  # voxels, of the local mean that DETAIL leaves out


def make_channels(combined: Combined, magnitude: Tensor, phasor: Tensor | None, lost: Tensor | None) -> Tensor:
    """From the mean's `magnitude` and, if it is complex, its smooth phase and where that was `lost`."""
    mean, inside, sigma, sample = combined.mean, combined.inside, combined.noise.sigma, combined.noise.sample
    level = blur(magnitude, LEVEL_WIDTH, inside)
    channels = sigma.new_zeros((5, *sigma.shape))
    torch.sub(magnitude, level, out=channels[DETAIL]).div_(sigma)
    # How many magnitudes each voxel is the mean of. In training, only magnitudes came without a sample of their noise.
    count = torch.as_tensor(combined.noise.magnitudes, device=sigma.device) + (
        combined.noise.is_gaussian and sample is None
    )
    is_scatter = (count > 0) & (sample is not None)
    if phasor is not None:
        voxelwise(_phase_deficit, mean, phasor, magnitude, sigma, out=channels[DEFICIT])
        if lost is not None:  # there, it goes in as the magnitude that no phase can harm
            count = count.maximum(lost)
        if sample is None:
            sample = voxelwise(lambda z, u, s: (z * u.conj()).imag / s, mean, phasor, sigma).mul_(count == 0)
    if sample is not None:
        torch.clamp(sample, -5, 5, out=channels[NOISE])
    if count.any():
        parts = (part.expand(sigma.shape) for part in (count, is_scatter))
        level = voxelwise(_as_magnitudes, channels, level, blur(magnitude, 1.0, inside).div_(sigma), *parts, out=level)
    voxelwise(lambda level, sigma: 0.25 + 6 / (2 + level / sigma), level, sigma, out=channels[SIGNAL_LEVEL])
    return channels if inside is None else channels.mul_(inside)


def snr_of(signal_level: Tensor) -> Tensor:
    """Undo its compression, as far as float32 can: to 600. For magnitudes it is one repeat's."""
    return 6 / (signal_level - 0.25).clamp_min(0.01) - 2


def magnitude_in_sigma(image: Tensor) -> Tensor:
    """Undo the split of a batch of channels into DETAIL and SIGNAL_LEVEL."""
    detail, _, _, signal_level, floor = image.unbind(1)  # TorchScript reads no globals
    return torch.addcmul(detail, snr_of(signal_level), torch.exp((floor - 1).clamp_min(0) * math.log(2.0)))


def is_measured(image: Tensor) -> Tensor:
    _, _, _, signal_level, _ = image.unbind(1)
    return signal_level > 0


def _phase_deficit(mean: Tensor, phasor: Tensor, magnitude: Tensor, sigma: Tensor) -> Tensor:
    """Added to the detail, this gives the real part, whose noise is Gaussian. It saturates where phase was missed."""
    return ((mean * phasor.conj()).real - magnitude).div_(sigma).clamp_min_(-6)


def _as_magnitudes(channels: Tensor, level: Tensor, snr: Tensor, count: Tensor, is_scatter: Tensor) -> Tensor:
    """Set the channels that tell of the Rician bias, which follows the SNR of one repeat, and return that one's level.

    The deficit is a first guess at that bias. The exact inverse is so steep near air that it would amplify errors of
    σ, so the network learns what is left.
    """
    root, in_air = count.clamp_min(1).sqrt(), torch.where(is_scatter, 1.95, 1.25)  # σ between magnitudes is less there
    snr = (snr / root).maximum(in_air)
    bias = (1 + (1.4 * in_air - 0.25) * (in_air / snr) ** 6) / (2 * snr)
    channels[DEFICIT] = channels[DEFICIT].where(count == 0, -root * bias)
    channels[RICIAN_FLOOR] = (1 + root.log2()) * (count > 0)
    return level / root
