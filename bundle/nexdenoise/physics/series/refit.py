"""Give a denoised series back what it lost, block by block, so that maps fitted to it have no bias.

Shrinking components shrinks small differences between volumes. But within a block, the denoised images show which
spatial patterns are there, and least squares gives each volume's amount of them without shrinkage.
"""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import blur

_BLOCK = (8, 8, 6)
_LATTICES = ((0, 0, 0), (1, 1, 0), (1, 0, 1), (0, 1, 1))  # half a block apart
_PATTERN = 200.0  # σ², the energy from which a denoised pattern counts as there
_SIGNIFICANT = 3.0  # standard deviations
_POWERS = 4
# Of the components that showed no signal. Without it, a test across the volumes would find next to no variance.
_LEFT_IN = 0.05
_FEATURE_WIDTH, _FAINTEST, _LONE = 3.0, 0.005, 1.4  # voxels; σ²; times the energy around it
_REFITTED = 0.9  # all of the shortfall would raise a peak above the truth, to make up for its lost skirts
_MARGIN = 1.1  # over the most energy that noise alone gives a pattern


def refitted(volumes: Tensor, axes: Tensor, components: Tensor, redundancy: float) -> Tensor:
    """`components` are the denoised projections onto `axes` of `volumes`, whose noise has σ = 1.

    So many voxels as `redundancy` are worth one independent voxel.
    """
    shape, result = volumes.shape[1:], torch.zeros_like(volumes)
    block = _block_for(shape)
    for lattice in _LATTICES:
        before = [
            half * side // 2 if size > side else 0 for half, side, size in zip(lattice, block, shape, strict=True)
        ]
        for start in range(-before[0], shape[0], block[0]):
            rows = slice(max(0, start), start + block[0])
            margins = (max(0, -start), *before[1:])
            noisy, pilot = (_Blocks(part[:, rows], block, margins) for part in (volumes, components))
            result[:, rows] += noisy.slab_of(_refit(noisy.values, pilot.values, axes, redundancy))
    return result.div_(len(_LATTICES))


def _block_for(shape: torch.Size) -> tuple[int, ...]:
    """Few slices get wider blocks, with as many voxels."""
    slices = min(_BLOCK[2], shape[2])
    side = round((_BLOCK[0] * _BLOCK[1] * _BLOCK[2] / slices) ** 0.5)
    return (side, side, slices)


class _Blocks:
    """A slab one block thick as `values`, (block, volume, voxel). Zeros fill the `margins` before it, and the rest."""

    def __init__(self, slab: Tensor, block: tuple[int, ...], margins: tuple[int, ...]) -> None:
        sides = list(zip(slab.shape[1:], margins, block, strict=True))
        padding = itertools.chain(*((before, -(before + size) % side) for size, before, side in reversed(sides)))
        split = functional.pad(slab, tuple(padding)).unflatten(3, (-1, block[2])).unflatten(2, (-1, block[1]))
        self.own = [slice(before, before + size) for size, before, _ in sides]
        blocks = split.permute(2, 4, 0, 1, 3, 5)
        self.shape, self.values = blocks.shape, blocks.flatten(3).flatten(0, 1)

    def slab_of(self, values: Tensor) -> Tensor:
        return values.view(self.shape).permute(2, 3, 0, 4, 1, 5).flatten(4).flatten(2, 3)[:, *self.own]


def _refit(noisy: Tensor, pilot: Tensor, axes: Tensor, redundancy: float) -> Tensor:
    """All are (block, volume or component, voxel)."""
    is_measured, left = noisy.any(1)[:, None], noisy - axes.T @ pilot
    seen = _span(pilot.double(), _PATTERN * redundancy)
    for patterns, must_stand_out in ((seen.float(), False), (_tissues(seen, is_measured).float(), True)):
        amounts = left @ patterns.mT
        along_axes = axes.T @ (axes @ amounts)
        elsewhere = _significant(amounts.sub_(along_axes), axes.shape[1] - len(axes), redundancy)
        along_axes = _significant(along_axes, len(axes), redundancy) if must_stand_out else along_axes
        left.baddbmm_(along_axes.add_(elsewhere), patterns, alpha=-1)
    left -= _beyond_noise(left, is_measured.sum((1, 2)) / redundancy, redundancy)
    return left.lerp_(axes.T @ (axes @ left), _LEFT_IN).neg_().add_(noisy)


def _significant(amounts: Tensor, freedom: int, redundancy: float) -> Tensor:
    """(block, volume, pattern), with 0 for each pattern whose amounts noise alone could give."""
    limit = redundancy * (freedom + _SIGNIFICANT * (2 * freedom) ** 0.5 + _SIGNIFICANT)
    return amounts.mul_(amounts.square().sum(1, keepdim=True) > limit)


def _tissues(seen: Tensor, is_measured: Tensor) -> Tensor:
    """Further patterns, for tissues that their brightness tells apart: powers of the strongest one that was seen."""
    count = is_measured.sum(2, keepdim=True).clamp_min(1)
    lead = (seen[:, -1:] - seen[:, -1:].sum(2, keepdim=True) / count) * is_measured
    lead = torch.tanh(lead / (2 * (lead.square().sum(2, keepdim=True) / count).sqrt() + TINY))
    powers = torch.cat([lead**power for power in range(_POWERS)], 1) * is_measured / count.sqrt()
    return _span(powers - powers @ seen.mT @ seen, 1e-4)


def _span(rows: Tensor, least_energy: float) -> Tensor:
    """Orthonormal rows, the strongest last, with zeros for those that have too little energy."""
    energies, mixes = torch.linalg.eigh(rows @ rows.mT)
    is_there = energies > least_energy
    mixes *= (is_there / energies.clamp_min(least_energy).sqrt())[:, None]
    return mixes[..., -max(1, int(is_there.sum(1).max())) :].mT @ rows


def _beyond_noise(left: Tensor, voxels: Tensor, redundancy: float) -> Tensor:
    """What stands out of the spectrum of pure noise (Marchenko and Pastur), such as a change in one volume alone.

    It is shrunk as Gavish and Donoho (2017) found best.
    """
    count, is_long = left.shape[1], left.shape[1] > left.shape[2]
    products = left.mT @ left if is_long else left @ left.mT
    highest, lowest = (((voxels.sqrt() + sign * count**0.5).square() * redundancy)[:, None] for sign in (1, -1))
    identity = torch.eye(products.shape[1], device=left.device)
    # A Cholesky factor tells far sooner than eigenvalues that there is nothing.
    some = torch.linalg.cholesky_ex(_MARGIN * highest[..., None] * identity - products).info > 0
    energies, vectors = (part.float() for part in torch.linalg.eigh(products[some].double()))
    kept = (
        (energies - highest[some]).clamp_min(0) * (energies - lowest[some]).clamp_min(0)
    ).sqrt() / energies.clamp_min(1)
    shrink = (vectors * (kept * (energies > _MARGIN * highest[some]))[:, None]) @ vectors.mT
    found = torch.zeros_like(left)
    found[some] = left[some] @ shrink if is_long else shrink @ left[some]
    return found


def with_lone_features_unshrunk(denoised: Tensor, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Scale what stands alone in an image, such as a bleed's field, to its least-squares size."""
    detail = denoised - blur(denoised, _FEATURE_WIDTH)
    energy = blur(detail.square(), _FEATURE_WIDTH).add_(TINY)
    around = blur(energy, 3 * _FEATURE_WIDTH).addcmul_(sigma, sigma, value=_FAINTEST)
    is_lone = (energy / around).sub_(_LONE).clamp_(0, 1)
    shortfall = blur((noisy - denoised) * detail, _FEATURE_WIDTH).div_(energy).clamp_(0, 1)
    return denoised.addcmul(detail, shortfall.mul_(is_lone), value=_REFITTED)
