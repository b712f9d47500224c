"""Reduce the bias that shrinkage gives a denoised series, block by block.

Denoising the principal components shrinks small differences between volumes. But within a block, the denoised
components give a spatial basis. Regressing each volume's residual on that basis restores what was shrunk.
"""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY

_BLOCK = (8, 8, 6)  # voxels
_BLOCK_OFFSETS = ((0, 0, 0), (1, 1, 0), (1, 0, 1), (0, 1, 1))  # half a block along these axes
_LEAST_BASIS_ENERGY = 200.0  # σ²: the energy from which a basis vector counts
_SIGNIFICANT = 3.0  # standard deviations
_LEFT_IN = 0.05  # of the residual outside the signal's subspace is kept, or a fit would find next to none


def refitted(volumes: Tensor, axes: Tensor, components: Tensor, correlation: float) -> Tensor:
    """The denoised (volume, x, y, z).

    Args:
        volumes: the noisy (volume, x, y, z), in units of σ.
        axes: (component, volume), the orthonormal weights of the principal components.
        components: (component, x, y, z), the denoised projections of `volumes` onto `axes`.
        correlation: how many voxels are worth one independent voxel.
    """
    shape, result = volumes.shape[1:], torch.zeros_like(volumes)
    block = _block_for(shape)
    for offsets in _BLOCK_OFFSETS:
        before = [
            half * side // 2 if size > side else 0 for half, side, size in zip(offsets, block, shape, strict=True)
        ]
        for start in range(-before[0], shape[0], block[0]):
            rows = slice(max(0, start), start + block[0])
            margins = (max(0, -start), *before[1:])
            noisy, pilot = (_Blocks(part[:, rows], block, margins) for part in (volumes, components))
            result[:, rows] += noisy.slab_of(_refit(noisy.values, pilot.values, axes, correlation))
    return result.div_(len(_BLOCK_OFFSETS))


def _block_for(shape: torch.Size) -> tuple[int, ...]:
    """Few slices get wider blocks, with as many voxels."""
    slices = min(_BLOCK[2], shape[2])
    side = round((_BLOCK[0] * _BLOCK[1] * _BLOCK[2] / slices) ** 0.5)
    return (side, side, slices)


class _Blocks:
    """A slab one block thick as `values`, (block, volume, voxel). It is padded with zeros to whole blocks."""

    def __init__(self, slab: Tensor, block: tuple[int, ...], margins: tuple[int, ...]) -> None:
        sides = list(zip(slab.shape[1:], margins, block, strict=True))
        padding = itertools.chain(*((before, -(before + size) % side) for size, before, side in reversed(sides)))
        split = functional.pad(slab, tuple(padding)).unflatten(3, (-1, block[2])).unflatten(2, (-1, block[1]))
        self.own = [slice(before, before + size) for size, before, _ in sides]
        blocks = split.permute(2, 4, 0, 1, 3, 5)
        self.shape, self.values = blocks.shape, blocks.flatten(3).flatten(0, 1)

    def slab_of(self, values: Tensor) -> Tensor:
        return values.view(self.shape).permute(2, 3, 0, 4, 1, 5).flatten(4).flatten(2, 3)[:, *self.own]


def _refit(noisy: Tensor, pilot: Tensor, axes: Tensor, correlation: float) -> Tensor:
    """Both are (block, volume or component, voxel)."""
    removed, seen = noisy - axes.T @ pilot, _span(pilot.double(), _LEAST_BASIS_ENERGY * correlation)
    for basis, is_polynomial in ((seen.float(), False), (_tissue_classes(seen, noisy.any(1)[:, None]).float(), True)):
        coefficients = removed @ basis.mT
        along_axes = axes.T @ (axes @ coefficients)
        elsewhere = _significant(coefficients.sub_(along_axes), axes.shape[1] - len(axes), correlation)
        along_axes = _significant(along_axes, len(axes), correlation) if is_polynomial else along_axes
        removed.baddbmm_(along_axes.add_(elsewhere), basis, alpha=-1)
    return removed.lerp_(axes.T @ (axes @ removed), _LEFT_IN).neg_().add_(noisy)


def _significant(coefficients: Tensor, freedom: int, correlation: float) -> Tensor:
    """(block, volume, basis vector), with 0 for each vector whose coefficients noise alone could give."""
    limit = correlation * (freedom + _SIGNIFICANT * (2 * freedom) ** 0.5 + _SIGNIFICANT)
    return coefficients.mul_(coefficients.square().sum(1, keepdim=True) > limit)


def _tissue_classes(seen: Tensor, is_measured: Tensor) -> Tensor:
    """More basis vectors, for tissues that their brightness tells apart: a cubic in the strongest vector of `seen`."""
    count = is_measured.sum(2, keepdim=True).clamp_min(1)
    strongest = (seen[:, -1:] - seen[:, -1:].sum(2, keepdim=True) / count) * is_measured
    strongest = torch.tanh(strongest / (2 * (strongest.square().sum(2, keepdim=True) / count).sqrt() + TINY))
    powers = torch.cat([strongest**power for power in range(4)], 1) * is_measured / count.sqrt()
    return _span(powers - powers @ seen.mT @ seen, 1e-4)


def _span(rows: Tensor, least_energy: float) -> Tensor:
    """Orthonormal rows that span the same space, the strongest last. Those with too little energy are zero."""
    energies, mixes = torch.linalg.eigh(rows @ rows.mT)
    is_present = energies > least_energy
    mixes *= (is_present / energies.clamp_min(least_energy).sqrt())[:, None]
    return mixes[..., -max(1, int(is_present.sum(1).max())) :].mT @ rows
