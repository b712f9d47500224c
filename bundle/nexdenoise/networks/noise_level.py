"""A small network that estimates the noise map of a single magnitude image."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.physics.filters import blur, cosine_basis
from nexdenoise.physics.noise import SIGMA_FLOOR

_BLOCK = 4


class NoiseLevelNet(nn.Module):
    """(batch, x, y, z) magnitudes to the natural log of σ of one complex component, on the same grid.

    It reads the cosine spectrum of each 4³ block, relative to that block's own level, so it knows no units. Each
    block gives an estimate and a confidence, and flat blocks outvote their neighbours at edges. Unlike a fixed
    high-pass filter, it is not fooled by zero-filled k-space or by the narrower Rayleigh noise in air.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        line = cosine_basis(_BLOCK)
        half = torch.eye(2).repeat_interleave(_BLOCK // 2, 1)
        octants = torch.kron(torch.kron(half, half), half)
        octants[0, 0] = 0  # the block's mean is no detail
        self.basis: Tensor
        self.octants: Tensor
        self.register_buffer("basis", torch.kron(torch.kron(line, line), line), persistent=False)
        self.register_buffer("octants", octants / octants.sum(1, keepdim=True), persistent=False)
        self.spectrum = nn.Conv3d(_BLOCK**3 + 8 + 2, width, 1)
        self.neighbours = nn.Conv3d(width, width, 3, padding=1)
        self.mix = nn.Conv3d(width, width, 1)
        self.head = nn.Conv3d(width, 2, 1)
        nn.init.zeros_(self.head.weight)

    @torch.jit.unused  # part of the encoding, which no export contains
    def forward(self, magnitude: Tensor) -> Tensor:
        shape = magnitude.shape[1:]
        padding = [amount for size in reversed(shape) for amount in (0, -size % _BLOCK)]
        blocks = functional.pad(magnitude, padding, mode="replicate")
        for axis in (1, 2, 3):
            blocks = blocks.unfold(axis, _BLOCK, _BLOCK)
        blocks = blocks.flatten(4)
        measured = (blocks != 0).float().mean(-1)
        energy = (blocks @ self.basis.T).square_()
        variation = 0.5 * torch.log(energy[..., 1:].mean(-1) + SIGMA_FLOOR**2)
        energy = torch.cat([energy, energy @ self.octants.T], -1)
        amplitude = energy.add_(1e-4 * energy[..., -8:].mean(-1, keepdim=True) + SIGMA_FLOOR**2).log_().mul_(0.5)
        level = amplitude[..., -8:].mean(-1)
        vote = measured**8 + 1e-6  # a block that straddles a zeroed background says little
        extras = torch.stack([level - blur(level, 1.5, vote), measured], -1)
        features = torch.cat([amplitude - level[..., None], extras], -1).movedim(-1, 1)

        features = functional.silu(self.spectrum(features * (measured > 0)[:, None]))
        features = features + self.mix(functional.silu(self.neighbours(features)))
        offset, confidence = self.head(features).unbind(1)
        log_sigma = blur(level + offset, 1.5, vote * torch.exp(4 * torch.tanh(confidence / 4)))
        # On an image unlike any in training, such as a drawing, σ must still not exceed what varies there.
        log_sigma = log_sigma.minimum(blur(variation, 1.5, vote) + math.log(2.5))
        fine = functional.interpolate(log_sigma[:, None], scale_factor=_BLOCK, mode="trilinear")
        return fine[:, 0, : shape[0], : shape[1], : shape[2]]
