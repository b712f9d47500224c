"""A small network that estimates the noise map of a single image."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.physics.filters import blur, cosine_basis
from nexdenoise.physics.noise.model import SIGMA_FLOOR

_BLOCK = 4
# Widths in blocks. Some stay within the slices, since a map can change quickly from one thick slice to the next.
_WINDOWS = ((0.8, 0.8, 0.8), (1.8, 1.8, 1.8), (4.0, 4.0, 4.0), (2.0, 2.0, 0.0), (4.5, 4.5, 0.6))


class _Vote(nn.Module):
    """Each block gives an estimate and a confidence. Returns their mean over each window, and the weight behind it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.neighbours = nn.Conv3d(width, width, 3, padding=1)
        self.mix = nn.Conv3d(width, width, 1)
        self.head = nn.Conv3d(width, 2, 1)
        nn.init.zeros_(self.head.weight)

    @torch.jit.unused
    def forward(self, features: Tensor, guess: Tensor, vote: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = features + self.mix(functional.silu(self.neighbours(features)))
        offset, confidence = self.head(features).unbind(1)
        weight = vote * torch.exp(5 * torch.tanh(confidence / 5))
        terms = torch.stack([(guess + offset) * weight, weight])
        windows = torch.stack([blur(terms, window) for window in _WINDOWS], 2)
        sums, weights = windows + 0.01 * windows.mean(2, keepdim=True)  # a window with no measurement takes the others'
        return features, sums / weights, weights


class NoiseLevelNet(nn.Module):
    """Estimates the noise map of single images: from positive (batch, x, y, z) to the natural log of σ on that grid.

    For a Rician magnitude, that is the σ of one complex component. For any other image, such as a sum of squares or a
    signed image raised above zero, it is the local standard deviation.

    It reads the cosine spectrum of each 4³ block, relative to that block's own level, so it is independent of units.
    Each block gives an estimate and a confidence, which are averaged over windows of several sizes; blocks with edges
    learn a low confidence. This is done twice, since given the first result a block can recognise air, whose mean gives
    σ closely. Unlike a fixed high-pass filter, this is not misled by zero-filled k-space or by Rayleigh noise.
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
        self.first, self.second = _Vote(width), _Vote(width)
        self.read_first = nn.Conv3d(2 * len(_WINDOWS) + 3, width, 1)
        self.choose = nn.Sequential(
            nn.Conv3d(3 * len(_WINDOWS), width, 1), nn.SiLU(), nn.Conv3d(width, len(_WINDOWS) + 1, 1, bias=False)
        )
        nn.init.zeros_(self.choose[-1].get_parameter("weight"))

    @torch.jit.unused  # part of the encoding, which no export contains
    def forward(self, magnitude: Tensor) -> Tensor:
        shape = magnitude.shape[1:]
        padding = [amount for size in reversed(shape) for amount in (0, -size % _BLOCK)]
        blocks = functional.pad(magnitude, padding, mode="replicate")
        for axis in (1, 2, 3):
            blocks = blocks.unfold(axis, _BLOCK, _BLOCK)
        blocks = _without_background(blocks.flatten(4))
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
        features, means, weights = self.first(features, level, vote)
        guess = means.mean(1)
        snr = torch.exp((amplitude[..., 0] - guess).clamp_max(5)) / _BLOCK**1.5
        excess = torch.stack([torch.tanh(2 * (level - guess)), torch.tanh(snr - 1.25), torch.tanh(4 * snr - 5)], 1)
        features = features + self.read_first(torch.cat([_contrasts(means), weights.log() / 4, excess], 1))
        _, means, weights = self.second(features, guess, vote)
        # The shares sum to 1 but may be negative, which lets a map's slope go on to the border.
        contrasts = _contrasts(means)
        choice = blur(self.choose(torch.cat([contrasts, blur(contrasts.abs(), 3.0), weights.log() / 4], 1)), 1.0)
        log_sigma = means.mean(1) + (contrasts * choice[:, 1:]).sum(1) / 4 + 0.1 * torch.tanh(choice[:, 0])
        # On an image unlike any in training, such as a drawing, σ must still not exceed what varies there.
        log_sigma = log_sigma.minimum(blur(variation, 1.5, vote) + math.log(2.5))
        fine = functional.interpolate(log_sigma[:, None], scale_factor=_BLOCK, mode="trilinear")
        return fine[:, 0, : shape[0], : shape[1], : shape[2]]


def _without_background(blocks: Tensor) -> Tensor:
    """Zero the constant that fills whole blocks, if there is one: it is a mask's value, and no measurement."""
    low, high = blocks.aminmax(dim=-1)
    constant = low.where((low == high) & (low != 0), torch.nan).flatten(1).nanmedian(1).values
    return blocks.where(blocks != constant.view(-1, 1, 1, 1, 1), 0)


def _contrasts(means: Tensor) -> Tensor:
    return torch.tanh(4 * (means - means.mean(1, keepdim=True)))
