"""Average aligned repeats, (repeat, x, y, z), and measure the noise from their differences."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, modulus, power, unit
from nexdenoise.physics.filters import blur, blur_halved, halve, sample, unhalve
from nexdenoise.physics.noise.estimators import POOLING_WIDTH, rough_sigma
from nexdenoise.physics.noise.model import SIGMA_FLOOR, NoiseModel, NoisyImage, decorrelating_shift
from nexdenoise.physics.slabs import voxelwise

_LARGEST_WEIGHT = 2.5  # of a repeat over a typical one, since a small variance is the hardest to measure


@dataclass(frozen=True)
class Validity:
    """Per-voxel validity of each aligned repeat.

    Attributes:
        valid: (repeat, x, y, z), false where a repeat's value was replaced by the mean of the others. None if nowhere.
        phase_lost: (x, y, z), true where complex repeats differed in phase, so that their magnitudes were averaged.
        averaged: how many acquired repeats each one is already the mean of.
    """

    valid: Tensor | None = None
    phase_lost: Tensor | None = None
    averaged: float = 1.0


ALL_VALID = Validity()


def mean_of_valid(repeats: Tensor, valid: Tensor) -> Tensor:
    """For each voxel, the mean of the repeats that are `valid` there, or 0 if none is."""
    return functools.reduce(torch.add, repeats * valid) * (1 / valid.sum(0, dtype=torch.uint8).clamp_min(1))


def repeat_weights(repeats: Tensor, valid: Tensor | None = None) -> Tensor:
    """Inverse-variance weights that sum to 1, from the voxels that are `valid` in all repeats."""
    common = None if valid is None else functools.reduce(torch.logical_and, valid)
    if len(repeats) == 2:  # from their finest detail. Anatomy adds to both alike, so these err towards equal.
        spreads = [rough_sigma(one if common is None else one.real.where(common, torch.nan)) for one in repeats]
        variances = torch.stack(spreads).square()
    else:  # from the variances of all pairs' differences, which also hold stripes and ghosts
        voxels = sample(repeats, 50_000)
        voxels = voxels if common is None else voxels[:, sample(common, 50_000)]
        sums = torch.stack([power(voxels - one).mean(1).sum() for one in voxels]).nan_to_num()
        variances = (sums - sums.sum() / (2 * len(sums) - 2)) / (len(sums) - 2)
    weights = 1 / variances.maximum(variances.median() / _LARGEST_WEIGHT).clamp_min(SIGMA_FLOOR**2)
    weights = weights.maximum(weights.max() / _LARGEST_WEIGHT**4)
    return weights / weights.sum()


def along_signal(deviation: Tensor, mean: Tensor) -> Tensor:
    """The part of a deviation from `mean` that changes the magnitude. Unsteady phase is no noise to a magnitude."""
    return (deviation * unit(mean).conj()).real if mean.is_complex() else deviation


def combine_repeats(
    repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, validity: Validity = ALL_VALID
) -> NoisyImage:
    """The least noisy weighted mean of two or more aligned repeats, with their local scatter as its σ.

    Args:
        repeats: (repeat, x, y, z), scaled to about 1.
        inside: the voxels that count towards the noise, or None for all.
        is_signed: real repeats are no magnitudes, and have no floor.
        validity: what alignment found.
    """
    weights, valid = repeat_weights(repeats, validity.valid).tolist(), validity.valid

    def weighted(terms: Tensor, valid: Tensor | None = None) -> Tensor:
        return functools.reduce(Tensor.add_, map(torch.mul, terms if valid is None else terms * valid, weights))

    def scatter(repeats: Tensor, mean: Tensor, *valid: Tensor) -> Tensor:
        return weighted(along_signal(repeats - mean, mean).square(), *valid)

    count: Tensor | float = len(repeats)
    if valid is None:
        mean = voxelwise(weighted, repeats)
        variance = blur(voxelwise(scatter, repeats, mean), POOLING_WIDTH, inside).div_(count - 1)
    else:
        count, share = valid.sum(0, dtype=torch.uint8), voxelwise(weighted, valid).clamp_min_(TINY)
        mean = voxelwise(weighted, repeats, valid).div_(share)
        variance = _pooled(voxelwise(scatter, repeats, mean, valid), count.clamp_min(1) - 1.0)
        variance.div_(share.where(count > 0, 1))
    sigma = variance.sqrt_().clamp_min_(SIGMA_FLOOR)

    # The sample is of the real part, since in air the signal's direction is random and would hide the correlation.
    one, other = sorted(sorted(range(len(weights)), key=lambda index: -weights[index])[:2])
    difference = repeats[one].real - repeats[other].real
    magnitudes = 0.0 if is_signed or repeats.is_complex() else count * validity.averaged
    if validity.phase_lost is not None:
        magnitudes = validity.phase_lost * (count * validity.averaged)
        difference = difference.where(~validity.phase_lost, modulus(repeats[one]) - modulus(repeats[other]))
    difference.div_(sigma).mul_((1 / weights[one] + 1 / weights[other]) ** -0.5)
    if valid is not None:
        difference = difference.div_(share.sqrt_()).mul_(valid[one] & valid[other])
    noise = NoiseModel(sigma, difference, tuple(weights), magnitudes, is_signed, coils=float(not is_signed))
    return NoisyImage(mean, noise, inside)


def first_of_two(pair: Tensor, inside: Tensor | None = None) -> NoisyImage:
    """The first of two repeats, with noise that is measured from both but tells nothing of the second's voxels."""
    both = combine_repeats(pair, inside).noise
    assert both.sample is not None
    moved = both.sample.roll(decorrelating_shift(both.sample.shape), (0, 1, 2))
    sigma, magnitudes = both.sigma / both.weights[0] ** 0.5, both.magnitudes / 2
    return NoisyImage(pair[0], replace(both, sigma=sigma, sample=moved, weights=(1.0,), magnitudes=magnitudes), inside)


def _pooled(scatter: Tensor, freedom: Tensor) -> Tensor:
    """The local variance. Where only one repeat is valid, it is that of the nearest place where several are."""
    sums = []
    for terms in (scatter, freedom):
        far = blur_halved(halve(terms), (4 * POOLING_WIDTH,) * 3).mul_(0.02).add_(1e-5 * terms.mean() + TINY)
        sums.append(blur(terms, POOLING_WIDTH).add_(unhalve(far, terms.shape)))
    return sums[0].div_(sums[1])
