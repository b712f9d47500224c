"""Synthetic phase and noise, for (x, y, z) volumes. Every draw comes from torch's global generator.

In a distribution, a `share` is a probability, a Range holds the limits of a draw, and lengths are in voxels.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from nexdenoise.physics.filters import apply_separable, low_pass_matrix

Range = tuple[float, float]
is_seeded = ContextVar("is_seeded", default=False)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Within this block, all draws follow from `seed`, whatever a transform's own random state.

    The draws after the block are unaffected. With None, the block simply continues torch's sequence.
    """
    with ExitStack() as restore:
        restore.callback(is_seeded.reset, is_seeded.set(True))
        if seed is not None:
            restore.enter_context(torch.random.fork_rng([]))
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


@dataclass(eq=False, kw_only=True)
class PhaseDistribution:
    """Smooth background phase, sometimes with ramps of up to `steepest` rad a voxel, or with jumps between slices."""

    steepest: float = 0.9
    length: Range = (16, 64)
    radians: Range = (0.2, 1.8)
    thick_slice_share: float = 0.3
    ramp_share: float = 0.4
    local_ramp_share: float = 0.12  # that change from place to place, as near air or metal
    slice_jump_share: float = 0.08

    def draw(self, shape: Sequence[int]) -> Tensor:
        """exp(i × phase), of that shape."""
        length = log_uniform(*self.length)
        lengths = (length, length, length / (uniform(1, 6) if chance(self.thick_slice_share) else 1))
        phase = uniform(-math.pi, math.pi) + uniform(*self.radians) * smooth_field(shape, lengths)
        if chance(self.ramp_share):
            phase += sum(uniform(-self.steepest, self.steepest) * axis for axis in coordinates(shape))
        if chance(self.local_ramp_share):
            length, slope = log_uniform(3, 16), uniform(0.1, self.steepest)
            phase += slope * length * smooth_field(shape, length) * smooth_field(shape, 24).clamp(0, 1)
        if chance(self.slice_jump_share):
            phase += uniform(0, 1.5) * smooth_field(shape, (24, 24, 0.5)) + log_uniform(0.3, 6) * torch.randn(shape[2])
        return torch.polar(torch.ones(()), phase)


@dataclass(eq=False, kw_only=True)
class NoiseDistribution:
    """How noise varies over the image (the g-factor and coil sensitivity), and over k-space."""

    length: Range = (24, 80)
    log_gain: Range = (0.1, 0.35)
    sense_step: Range = (0.2, 0.9)  # by which σ rises at the edge of a fold
    cutoff: Range = (0.5, 1.2)  # of k-space; from 1, nothing is zero-filled
    softness: Range = (0, 0.6)
    common_cutoff_share: float = 0.75  # of the axes
    slice_window_share: float = 0.6

    def draw_map(self, shape: Sequence[int], sense_edges: bool = False, thickness: float | None = None) -> Tensor:
        """A smooth map of relative σ, around 1. Slices are `thickness` voxels apart; by default, at random."""
        length = log_uniform(*self.length)
        lengths = (length, length, length / (thickness or (uniform(1, 4) if chance(0.3) else 1)))
        gain = torch.exp(uniform(*self.log_gain) * smooth_field(shape, lengths))
        if sense_edges:
            gain *= 1 + uniform(*self.sense_step) * (smooth_field(shape, lengths) > uniform(-0.3, 0.8))
        return gain

    def draw_window(self, shape: Sequence[int]) -> list[Tensor | None]:
        """Zero-filling and apodisation along all axes, or within the slices only, for `apply_separable`."""
        cutoff, softness = min(1.0, uniform(*self.cutoff)), uniform(*self.softness)
        cutoffs = [cutoff if chance(self.common_cutoff_share) else uniform(self.cutoff[0], 1) for _ in shape]
        x, y, z = (low_pass_matrix(size, own, softness) for size, own in zip(shape, cutoffs, strict=True))
        return [x, y, z if chance(self.slice_window_share) else None]


random_phase, random_noise_map = PhaseDistribution().draw, NoiseDistribution().draw_map


def noisy_repeats(
    clean: Tensor, sigma: Tensor | float, factors: Tensor, window: Sequence[Tensor | None] = (None, None, None)
) -> Tensor:
    """Complex (repeat, x, y, z) images, one for each factor, with noise of σ = `sigma` × factor in each component."""
    # Normalised rows give every voxel the same variance, including those at the faces.
    window = [None if matrix is None else matrix / matrix.norm(dim=1, keepdim=True) for matrix in window]
    noise = apply_separable(torch.randn(2, len(factors), *clean.shape), window) * sigma * factors.view(-1, 1, 1, 1)
    return clean + torch.complex(noise[0], noise[1])


def sums_of_squares(
    clean: Tensor, sigma: Tensor, factors: Tensor, coils: float, window: Sequence[Tensor | None] = (None, None, None)
) -> Tensor:
    """Noncentral chi (repeat, x, y, z) images: the root sum of squares over 2 or more `coils`, at the cost of two.

    The signal lies along one of the 2 × `coils` components. The χ² of the others is made from that of three: its cube
    root is nearly normal (Wilson and Hilferty, 1931), so rescaling that gives any number of degrees of freedom.
    """
    first, second = (noisy_repeats(torch.zeros_like(clean), 1.0, torch.ones_like(factors), window) for _ in range(2))
    root = ((first.imag.square() + second.real.square() + second.imag.square()) / 3) ** (1 / 3)
    freedom = 2 * coils - 1
    root = 1 - 2 / (9 * freedom) + (root - 25 / 27) * math.sqrt(3 / freedom)
    sigma = sigma * factors.view(-1, 1, 1, 1)
    return ((clean / sigma + first.real).square() + freedom * root.clamp_min(0) ** 3).sqrt() * sigma


def sum_of_squares_moments(snr: Tensor, coils: float) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of such an image in σ, to 1%, from the cumulants of its square."""
    power = snr.square()
    first, second, third = 2 * coils + power, 4 * (coils + power), 8 * (2 * coils + 3 * power)
    variance = second / (4 * first) * (1 - third / (2 * first * second) + 7 * second / (8 * first.square()))
    return (first - variance).sqrt(), variance.sqrt()
