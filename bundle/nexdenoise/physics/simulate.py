"""Synthetic phase and noise. Every draw comes from torch's global generator."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from nexdenoise.physics.filters import apply_separable, low_pass_matrix


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The same random draws every time, leaving the draws outside as they were."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def log_uniform(low: float, high: float) -> float:
    return math.exp(uniform(math.log(low), math.log(high)))


def chance(probability: float) -> bool:
    return uniform(0, 1) < probability


def smooth_field(shape: Sequence[int], length: float | Sequence[float]) -> Tensor:
    """A Gaussian random field of variance 1 that changes over about `length` voxels."""
    lengths = length if isinstance(length, Sequence) else [length] * 3
    matrices = []
    for size, step in zip(shape, lengths, strict=True):
        knots = torch.arange(-1, size / step + 2) - uniform(0, 1)
        distance = (torch.arange(size)[:, None] / step - knots).abs()
        weights = torch.exp(-distance.square() / 0.7) * (distance < 3)
        matrices.append(weights / weights.norm(dim=1, keepdim=True))
    return apply_separable(torch.randn([matrix.shape[1] for matrix in matrices]), matrices)


def coordinates(shape: Sequence[int]) -> list[Tensor]:
    """Voxel indices from the centre, one broadcastable tensor for each axis."""
    x, y, z = (torch.arange(size) - (size - 1) / 2 for size in shape)
    return [x[:, None, None], y[None, :, None], z[None, None, :]]


def random_phase(shape: Sequence[int], steepest: float = 0.9) -> Tensor:
    """Unit phasors: smooth phase, at times with ramps of up to `steepest` rad a voxel, or new in every slice."""
    length = log_uniform(16, 64)
    through_slice = length / (uniform(1, 6) if chance(0.3) else 1)
    phase = uniform(-math.pi, math.pi) + uniform(0.2, 1.8) * smooth_field(shape, (length, length, through_slice))
    if chance(0.4):
        phase += sum(uniform(-steepest, steepest) * axis for axis in coordinates(shape))
    if chance(0.12):  # ramps that change from place to place, as near air or metal
        length = log_uniform(3, 16)
        phase += uniform(0.1, steepest) * length * smooth_field(shape, length) * smooth_field(shape, 24).clamp(0, 1)
    if chance(0.08):
        phase += uniform(0, 1.5) * smooth_field(shape, (24, 24, 0.5)) + log_uniform(0.3, 6) * torch.randn(shape[2])
    return torch.polar(torch.ones(()), phase)


def random_noise_map(shape: Sequence[int], sense_edges: bool = False, thickness: float | None = None) -> Tensor:
    """A smooth gain around 1, with the sharp edges of a SENSE fold if asked.

    Slices are `thickness` times as far apart as the voxels within them; by default, at random.
    """
    length = log_uniform(24, 80)
    lengths = (length, length, length / (thickness or (uniform(1, 4) if chance(0.3) else 1)))
    gain = torch.exp(uniform(0.1, 0.35) * smooth_field(shape, lengths))
    if sense_edges:
        gain *= 1 + uniform(0.2, 0.9) * (smooth_field(shape, lengths) > uniform(-0.3, 0.8))
    return gain


def random_kspace_window(shape: Sequence[int]) -> list[Tensor | None]:
    """Zero-filling and apodisation along all axes, or within the slices only, for `apply_separable`."""
    cutoff, softness = min(1.0, uniform(0.5, 1.2)), uniform(0, 0.6)
    cutoffs = [cutoff if chance(0.75) else uniform(0.5, 1) for _ in shape]
    x, y, z = (low_pass_matrix(size, own, softness) for size, own in zip(shape, cutoffs, strict=True))
    return [x, y, z if chance(0.6) else None]


def noisy_repeats(
    clean: Tensor, sigma: Tensor | float, factors: Tensor, window: Sequence[Tensor | None] = (None, None, None)
) -> Tensor:
    """Complex repeats, one for each factor, whose noise per component has σ = `sigma` × factor, windowed or not."""
    noise = apply_separable(torch.randn(2, len(factors), *clean.shape), window)
    kept_variance = math.prod(float(matrix.square().sum(1).mean()) for matrix in window if matrix is not None)
    noise *= sigma * factors.view(-1, 1, 1, 1) / math.sqrt(kept_variance)
    return clean + torch.complex(noise[0], noise[1])
