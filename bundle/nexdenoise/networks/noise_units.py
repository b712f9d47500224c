"""The encoding of the default and the large model: five input channels and one output, in units of the local σ."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from nexdenoise.networks.base import DenoisingNetwork, raised_above_zero
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import SIGMA_FLOOR, NoisyImage
from nexdenoise.physics.phase.unsteady import background_phase
from nexdenoise.physics.slabs import voxelwise

DETAIL = 0  # the magnitude less its local mean
DEFICIT = 1  # the real part, once the smooth phase is out, less the magnitude; or else minus the likely Rician bias
NOISE = 2  # a sample of the noise alone, which shows its correlation
SIGNAL_LEVEL = 3  # the local SNR, compressed; 0 where nothing was measured
RICIAN_FLOOR = 4  # the number of magnitudes that were averaged, compressed; 0 for complex input
_LEVEL_WIDTH = 2.0  # voxels: the σ of the Gaussian that gives the local mean


class NoiseUnitNetwork(DenoisingNetwork):
    """Takes (batch, 5, x, y, z) and gives (batch, 1, x, y, z): what to add to the magnitude or the signed image.

    Its submodule `noise_level`, a NoiseLevelNet, estimates the σ of a single image.
    """

    largest_correction = 12.0  # noise, plus the Rician floor of 16 repeats

    def single_image_sigma(self, image: Tensor) -> Tensor:
        return self.get_submodule("noise_level")(modulus(image)[None])[0].detach().exp().clamp_min_(SIGMA_FLOOR)

    def encode(self, image: NoisyImage) -> tuple[Tensor, NoisyImage]:
        values, noise = image.values, image.noise
        if noise.is_gaussian:
            return _channels(image, raised_above_zero(values, image.inside), None, None), image
        phasor, lost = background_phase(values, noise.sigma) if values.is_complex() else (None, None)
        magnitude = voxelwise(modulus, values) if values.is_complex() else values.clamp_min(0)
        return _channels(image, magnitude, phasor, lost), replace(image, values=magnitude)

    def decode(self, output: Tensor, image: NoisyImage) -> Tensor:
        return output[0]


class UsersNetwork(NoiseUnitNetwork):
    """Any torch `module` with five input channels and one output, and the estimator of σ that it lacks."""

    receptive_radius, grid, bytes_per_voxel = 32, 16, 512  # assumed, unless the module states its own

    def __init__(self, module: nn.Module, noise_level: nn.Module) -> None:
        super().__init__()
        self.module, self.noise_level = module, noise_level
        for name in ("receptive_radius", "grid", "bytes_per_voxel"):
            setattr(self, name, getattr(module, name, getattr(self, name)))

    def forward(self, image: Tensor) -> Tensor:
        return self.module(image)


def snr_of(signal_level: Tensor) -> Tensor:
    """Undo the compression of SIGNAL_LEVEL, as far as float32 can: to an SNR of 600. For magnitudes, one repeat's."""
    return 6 / (signal_level - 0.25).clamp_min(0.01) - 2


def magnitude_in_sigma(image: Tensor) -> Tensor:
    """From a batch of channels to its (batch, x, y, z) magnitudes: DETAIL plus the local mean."""
    detail, _, _, signal_level, floor = image.unbind(1)  # TorchScript reads no globals
    return torch.addcmul(detail, snr_of(signal_level), torch.exp((floor - 1).clamp_min(0) * math.log(2.0)))


def is_measured(image: Tensor) -> Tensor:
    """From a batch of channels to the (batch, x, y, z) voxels that hold a measurement."""
    _, _, _, signal_level, _ = image.unbind(1)
    return signal_level > 0


def _channels(image: NoisyImage, magnitude: Tensor, phasor: Tensor | None, lost: Tensor | None) -> Tensor:
    """`phasor` is a complex image's smooth phase, and `lost` marks where the image departs from it."""
    values, inside, sigma, sample = image.values, image.inside, image.noise.sigma, image.noise.sample
    level = blur(magnitude, _LEVEL_WIDTH, inside)
    channels = sigma.new_zeros((5, *sigma.shape))
    torch.sub(magnitude, level, out=channels[DETAIL]).div_(sigma)
    # How many magnitudes each voxel is the mean of. In training, only magnitudes came without a sample of their noise.
    count = float(sample is None) if image.noise.is_gaussian else image.noise.magnitudes
    has_magnitudes = isinstance(count, Tensor) or count > 0 or lost is not None
    count = count if isinstance(count, Tensor) else sigma.new_full((), count)
    is_scatter = (count > 0) & (sample is not None)
    if phasor is not None:
        voxelwise(_phase_deficit, values, phasor, magnitude, sigma, out=channels[DEFICIT])
        if lost is not None:  # there it goes in as a magnitude, which no phase can harm
            count = count.maximum(lost)
        if sample is None:
            sample = voxelwise(lambda z, u, s: (z * u.conj()).imag / s, values, phasor, sigma).mul_(count == 0)
    if sample is not None:
        torch.clamp(sample, -5, 5, out=channels[NOISE])
    if has_magnitudes:
        parts = (part.expand(sigma.shape) for part in (count, is_scatter))
        level = voxelwise(_as_magnitudes, channels, level, blur(magnitude, 1.0, inside).div_(sigma), *parts, out=level)
    voxelwise(lambda level, sigma: 0.25 + 6 / (2 + level / sigma), level, sigma, out=channels[SIGNAL_LEVEL])
    return channels if inside is None else channels.mul_(inside)


def _phase_deficit(values: Tensor, phasor: Tensor, magnitude: Tensor, sigma: Tensor) -> Tensor:
    """Added to the detail, this gives the real part, whose noise is Gaussian. It saturates where phase was missed."""
    return ((values * phasor.conj()).real - magnitude).div_(sigma).clamp_min_(-6)


def _as_magnitudes(channels: Tensor, level: Tensor, snr: Tensor, count: Tensor, is_scatter: Tensor) -> Tensor:
    """Set the channels that describe the Rician bias, and return the level that gives the SNR of one repeat.

    The deficit is only a first guess at the bias. The exact inverse is so steep near air that it would amplify errors
    of σ, so the network learns the rest. The constants are part of the weights' format.
    """
    root, in_air = count.clamp_min(1).sqrt(), torch.where(is_scatter, 1.95, 1.25)  # the mean of air, in `sigma`
    snr = (snr / root).maximum(in_air)
    bias = (1 + (1.4 * in_air - 0.25) * (in_air / snr) ** 6) / (2 * snr)
    channels[DEFICIT] = channels[DEFICIT].where(count == 0, -root * bias)
    channels[RICIAN_FLOOR] = (1 + root.log2()) * (count > 0)
    return level / root
