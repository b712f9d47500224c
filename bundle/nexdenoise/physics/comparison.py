"""Compare two magnitude volumes that should be repeats: has the anatomy moved, or has its contrast changed?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import average_to, blur, blur_variance

_LONGEST_AXIS = 64  # volumes are compared at this size or less
_WIDTH = 1.5  # of the blur, in those larger voxels
_CORRELATION = 8  # twofold zero-filling leaves this many times fewer independent voxels
_SHORTEST_AXIS = 8  # along a shorter one, motion is not measured


@dataclass
class Mismatch:
    """Differences that noise does not explain."""

    overall: float  # root mean square, as a fraction of the signal's
    local: float  # the fraction of the voxels that differ by a third of the bright end


@dataclass
class Motion:
    """Rigid motion, as the root-mean-square displacement of the tissue."""

    voxels: float
    millimetres: float
    degrees: float
    explained: float  # the share of the squared difference that it accounts for
    significant: bool


class Comparison:
    """Two magnitude volumes on one grid, scaled to about 1, at a resolution where little noise is left."""

    def __init__(self, first: Tensor, second: Tensor, spacing: Sequence[float]) -> None:
        shape = [math.ceil(size / math.ceil(size / _LONGEST_AXIS)) for size in first.shape]
        self.spacing = first.new_tensor(spacing)
        self.zoom = first.new_tensor(first.shape) / first.new_tensor(shape)
        pair = torch.stack([average_to(first, shape), average_to(second, shape)])
        self.first, self.second = blur(pair, _WIDTH)
        difference = first - second
        variance = average_to(difference.square_(), shape)
        self.noise = blur(variance, _WIDTH).sub_((self.first - self.second).square()).clamp_min_(TINY).sqrt_()
        self.level = (self.first + self.second) / 2
        # Repeats of unequal noise have unequal Rician floors. This bounds the gap, which fades as the signal rises.
        self.floor = 1.3 * self.noise / (1 + (2.5 * (self.level / self.noise - 1.5).clamp_min(0)).square()).sqrt()
        self.noise_kept = min(1.0, _CORRELATION * blur_variance(shape, _WIDTH) / float(self.zoom.prod()))

    def mismatch(self) -> Mismatch:
        excess = ((self.first - self.second).abs() - self.floor).clamp_min(0)
        energy = excess.square().sum() - self.noise_kept * self.noise.square().sum()
        standing_out = excess > 1 / 3 + 4 * math.sqrt(self.noise_kept) * self.noise
        overall = (energy.clamp_min(0) / (self.level.square().sum() + TINY)).sqrt()
        return Mismatch(float(overall), float(standing_out.float().mean()))

    def motion(self, thorough: bool) -> Motion:
        """One Gauss–Newton step tells whether anything moved. A `thorough` fit also gets the size of large motion."""
        shape, step = self.first.shape, self.spacing * self.zoom
        free = self.first.new_tensor([size >= _SHORTEST_AXIS for size in shape])
        lines = [(torch.arange(size).to(step) - (size - 1) / 2) * mm for size, mm in zip(shape, step, strict=True)]
        places = torch.stack(torch.meshgrid(lines, indexing="ij"), -1)
        rotation, shift = torch.eye(3).to(step), (self._peak_shift() * step * free if thorough else 0 * step)
        for _ in range(12 if thorough else 1):
            moved, covered = self._second_at(places @ rotation.T + shift) if thorough else (self.second, None)
            update, left = self._rigid_step(moved, covered, places, step, free)
            shift = shift + rotation @ update[:3]
            rotation = rotation @ torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3).to(step), update[None, 3:6]))
        before = self._rigid_step(self.second, None, places, step, 0 * free)[1]
        explained = float(1 - left / (before + TINY))
        tissue = places[self.first >= self.first.mean().clamp_max(self.first.max())]
        displacement = tissue @ rotation.T + shift - tissue
        return Motion(
            voxels=float((displacement / self.spacing).square().sum(1).mean().sqrt()),
            millimetres=float(displacement.square().sum(1).mean().sqrt()),
            degrees=math.degrees(math.acos(max(-1.0, min(1.0, (float(rotation.trace()) - 1) / 2)))),
            explained=explained,
            significant=explained * self.first.numel() * blur_variance(shape, _WIDTH) > 35,
        )

    def _peak_shift(self) -> Tensor:
        first, second = (torch.fft.fftn(volume - volume.mean()) for volume in (self.first, self.second))
        peak = torch.stack(torch.unravel_index(torch.fft.ifftn(second * first.conj()).real.argmax(), first.shape))
        size = peak.new_tensor(first.shape)
        return (peak + size // 2) % size - size // 2

    def _second_at(self, places: Tensor) -> tuple[Tensor, Tensor]:
        grid = places / (self.spacing * self.zoom * places.new_tensor(self.second.shape) / 2)
        moved = functional.grid_sample(self.second[None, None], grid.flip(-1)[None], "bilinear", "border", False)
        return moved[0, 0], (grid.abs() <= 1).all(-1)

    def _rigid_step(
        self, second: Tensor, covered: Tensor | None, places: Tensor, step: Tensor, free: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The least-squares shift (mm) and rotation (rad), and the mean squared difference that is left."""
        mean = (self.first + second) / 2
        # A change of gain or of the Rician floor is no motion.
        fading = self.noise.square() / (self.level + self.noise)
        columns = torch.stack([mean, torch.ones_like(mean), self.floor, self.noise, fading], -1)
        if free.any():
            slopes = [torch.gradient(mean, dim=axis)[0] / step[axis] if free[axis] else 0 * mean for axis in range(3)]
            gradient = torch.stack(slopes, -1)
            turns = torch.linalg.cross(places, gradient) * free.roll(1) * free.roll(2)
            columns = torch.cat([gradient, turns, columns], -1)
        columns, difference = columns.flatten(0, 2), (self.first - second).flatten()
        if covered is not None and covered.any():
            columns, difference = columns[covered.flatten()], difference[covered.flatten()]
        normal = (columns.T @ columns).double()
        normal += torch.diag(1e-4 * normal.diagonal() + 1e-12)
        solution = torch.linalg.solve(normal, (columns.T @ difference).double()).float()
        return solution[:6] if free.any() else solution.new_zeros(6), (difference - columns @ solution).square().mean()
