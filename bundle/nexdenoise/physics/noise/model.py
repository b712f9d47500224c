"""The model of a scan's noise, and its measurement from the differences between repeats."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, modulus, power, unit
from nexdenoise.physics.filters import blur, blur_halved, halve, sample, unhalve
from nexdenoise.physics.floor import Floor
from nexdenoise.physics.noise.rician import rician_variance
from nexdenoise.physics.slabs import voxelwise

SIGMA_FLOOR = 1e-5  # for images scaled to about 1; keeps divisions finite where there is no noise
MEDIAN_OF_NORMAL = 0.6745  # of the size of a value with σ = 1
_MOST_WEIGHT = 2.5  # of a repeat over a typical one, since a small variance is the hardest to measure
_WIDTH = 3.0  # voxels, of the Gaussian over which the scatter is pooled


@dataclass(frozen=True)
class Coverage:
    """What aligned repeats are worth."""

    trusted: Tensor | None = None  # (repeat, x, y, z): false where a value is just the others' mean; None if nowhere
    as_magnitudes: Tensor | None = None  # where complex repeats were given one phase, as theirs could not be followed
    averaged: float = 1.0  # how many acquired repeats each one is the mean of


FULL_COVERAGE = Coverage()


@dataclass(frozen=True)
class NoiseModel:
    """The noise of the weighted mean of some repeats."""

    sigma: Tensor  # of one component; where it was measured between `magnitudes`, their scatter
    sample: Tensor | None = None  # real noise alone, with the mean's spectrum and a variance of about 1
    weights: tuple[float, ...] = (1.0,)  # of the repeats: the inverse of their variances, with a sum of 1
    magnitudes: Tensor | float = 0.0  # how many were averaged, each with its Rician floor; 0 where noise is Gaussian
    is_signed: bool = False  # the image is real, and no magnitude
    floor: Floor | None = None  # if the magnitude is denoised as a Gaussian image, and only then freed of it
    is_floor_shown: bool | None = None  # of a magnitude: whether its air, or the user, told the number of coils
    band: tuple[int, ...] | None = None  # the size of the acquired grid, where the scan's own is zero-filled
    factors: Tensor | None = (
        None  # of a series: each volume's noise is its factor times `sigma`, which is their scatter
    )

    @property
    def is_gaussian(self) -> bool:
        """Whether the image is real, and the network is to keep its local mean."""
        return self.is_signed or self.floor is not None

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def power_of_air(self) -> Tensor:
        """The mean square of the average where there is no signal. Averaging magnitudes does not lower it."""
        if self.floor is not None:
            return 2 * self.floor.coils * self.floor.sigma.square()
        return 2 * self.sigma.square() * torch.as_tensor(self.magnitudes, device=self.sigma.device).clamp_min(1)

    def of_average(self, signal: Tensor, inside: Tensor | None) -> Tensor:
        """σ of one complex component of the repeats' plain average, given the denoised magnitude."""
        measured = self.sigma.square() * sum(1 / weight for weight in self.weights) / self.count**2
        variance, magnitudes = measured, torch.as_tensor(self.magnitudes, device=signal.device)
        if self.count > 1 and magnitudes.any():  # they scatter less where the signal is low
            for _ in range(3):
                variance = measured / blur(rician_variance(signal / (variance * magnitudes + TINY).sqrt()), 3.0, inside)
        sigma = variance.sqrt().nan_to_num_(0, 0)
        if self.factors is None:
            return without_holes(sigma, inside)
        return without_holes(self.floor.sigma if self.floor else sigma, inside) * self.factors.view(-1, 1, 1, 1)


def without_holes(sigma: Tensor, inside: Tensor | None) -> Tensor:
    """A voxel that was rounded or masked to 0 had noise too."""
    if inside is None or not inside.any():
        return sigma
    typical = sample(sigma[inside][None, None]).median()
    return sigma.where(inside, (blur(sigma * inside, 3.0) + 0.01 * typical) / (blur(inside.float(), 3.0) + 0.01))


@dataclass(frozen=True)
class Combined:
    """The least noisy mean of some repeats."""

    mean: Tensor
    noise: NoiseModel
    inside: Tensor | None = None  # false where nothing was measured
    repeats: Tensor | None = None  # only for networks that read them apart


def finest_detail(volume: Tensor) -> Tensor:
    """Diagonal Haar coefficients: anatomy mostly cancels in them, and white noise keeps its σ."""
    for axis in (-3, -2, -1):
        if (pairs := volume.shape[axis] // 2) > 0:
            first, second = volume.narrow(axis, 0, 2 * pairs).unflatten(axis, (pairs, 2)).unbind(axis)
            volume = (first - second) * 0.5**0.5
    return volume


def rough_sigma(volume: Tensor) -> Tensor:
    """One σ for a whole volume, from its finest detail. Too low for correlated noise, too high for sharp anatomy."""
    detail = sample(finest_detail(volume.real), 50_000).abs()
    detail = detail[detail > 0]
    return detail.median() / MEDIAN_OF_NORMAL if len(detail) else detail.new_zeros(())


def redundancy(noise: Tensor) -> list[float]:
    """Along each axis, how many voxels of this noise are worth one independent voxel, or a little more."""
    flat, factors = noise.flatten(), []
    for axis, size in enumerate(noise.shape):
        step = noise.shape[axis + 1 :].numel()  # pairs that wrap around a line's end are few
        lag = float(flat[:-step] @ flat[step:] / (flat @ flat + TINY)) if size > 1 else 0.0
        lag = min(max(lag, 0.0), 0.85)
        factors.append(1 + 2 * (lag + lag**4 + lag**9))  # as if the correlation fell off like a Gaussian
    return factors


def trusted_mean(repeats: Tensor, trusted: Tensor) -> Tensor:
    if trusted.all():
        return functools.reduce(torch.add, repeats) / len(repeats)
    return (repeats * trusted).sum(0) / trusted.sum(0).clamp_min(1)


def repeat_weights(repeats: Tensor, trusted: Tensor | None = None) -> Tensor:
    """Inverse-variance weights that sum to 1, from the voxels that all repeats have of their own."""
    own = None if trusted is None else functools.reduce(torch.logical_and, trusted)
    if len(repeats) == 2:  # by their finest detail. Anatomy adds to both alike, so these err towards equal.
        spreads = [rough_sigma(repeat if own is None else repeat.real.where(own, torch.nan)) for repeat in repeats]
        variances = torch.stack(spreads).square()
    else:  # by the variances of all pairs' differences, which also hold stripes and ghosts
        voxels = sample(repeats, 50_000)
        voxels = voxels if own is None else voxels[:, sample(own, 50_000)]
        sums = torch.stack([power(voxels - one).mean(1).sum() for one in voxels]).nan_to_num()
        variances = (sums - sums.sum() / (2 * len(sums) - 2)) / (len(sums) - 2)
    weights = 1 / variances.clamp_min(max(SIGMA_FLOOR**2, float(variances.median()) / _MOST_WEIGHT))
    weights = weights.clamp_min(weights.max() / _MOST_WEIGHT**4)
    return weights / weights.sum()


def along_signal(deviation: Tensor, mean: Tensor) -> Tensor:
    """The part of a deviation that changes the magnitude. Unsteady phase is no noise to a magnitude image."""
    return (deviation * unit(mean).conj()).real if mean.is_complex() else deviation


def shift_past_correlation(shape: Sequence[int]) -> list[int]:
    """Voxels along each axis by which to move noise to make it independent of itself. Oblique to any usual streak."""
    return [step if size > 2 * abs(step) else 0 for step, size in zip((7, -4, 3), shape, strict=True)]


def first_of_two(pair: Tensor, inside: Tensor | None = None) -> Combined:
    """The first repeat alone, with its noise measured from both, in a way that tells nothing of the second's voxels."""
    noise = combine_repeats(pair, inside).noise
    assert noise.sample is not None
    sample = noise.sample.roll(shift_past_correlation(noise.sample.shape), (0, 1, 2))
    alone = replace(
        noise,
        sigma=noise.sigma / noise.weights[0] ** 0.5,
        sample=sample,
        weights=(1.0,),
        magnitudes=noise.magnitudes / 2,
    )
    return Combined(pair[0], alone, inside)


def combine_repeats(
    repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, coverage: Coverage = FULL_COVERAGE
) -> Combined:
    """Combine two or more aligned repeats. Voxels that are not `inside` do not count towards the noise."""
    weights, trusted = repeat_weights(repeats, coverage.trusted), coverage.trusted
    shares = weights.tolist()

    def weighted(terms: Tensor, trusted: Tensor | None = None) -> Tensor:
        return functools.reduce(Tensor.add_, map(torch.mul, terms if trusted is None else terms * trusted, shares))

    def scatter(repeats: Tensor, mean: Tensor, *trusted: Tensor) -> Tensor:
        return weighted(along_signal(repeats - mean, mean).square(), *trusted)

    count: Tensor | float = len(repeats)
    if trusted is None:
        mean = voxelwise(weighted, repeats)
        variance = blur(voxelwise(scatter, repeats, mean), _WIDTH, inside).div_(count - 1)
    else:
        count, share = trusted.sum(0, dtype=torch.uint8), voxelwise(weighted, trusted).clamp_min_(TINY)
        mean = voxelwise(weighted, repeats, trusted).div_(share)
        variance = _pooled(voxelwise(scatter, repeats, mean, trusted), count.clamp_min(1) - 1.0)
        variance.div_(share.where(count > 0, 1))
    sigma = variance.sqrt_().clamp_min_(SIGMA_FLOOR)

    # The signal's direction is random in air, and would hide the noise's correlation there.
    one, other = sorted(weights.topk(2).indices.tolist())
    difference = repeats[one].real - repeats[other].real
    magnitudes = 0.0 if is_signed or repeats.is_complex() else count * coverage.averaged
    if coverage.as_magnitudes is not None:
        magnitudes = coverage.as_magnitudes * (count * coverage.averaged)
        difference = difference.where(~coverage.as_magnitudes, modulus(repeats[one]) - modulus(repeats[other]))
    difference.div_(sigma).mul_((1 / weights[one] + 1 / weights[other]) ** -0.5)
    if trusted is not None:
        difference = _filled(difference.div_(share.sqrt_()), trusted[one] & trusted[other])
    return Combined(mean, NoiseModel(sigma, difference, tuple(shares), magnitudes, is_signed), inside)


def _pooled(scatter: Tensor, freedom: Tensor) -> Tensor:
    """The local variance. Where one repeat stands alone, that of the nearest place where it does not."""
    sums = []
    for terms in (scatter, freedom):
        far = blur_halved(halve(terms), (4 * _WIDTH,) * 3).mul_(0.02).add_(1e-5 * terms.mean() + TINY)
        sums.append(blur(terms, _WIDTH).add_(unhalve(far, terms.shape)))
    return sums[0].div_(sums[1])


def _filled(noise: Tensor, known: Tensor) -> Tensor:
    """Where the sample of noise has gaps, noise from elsewhere in it."""
    for share in (0.11, -0.13, 0.29, -0.31, 0.5):
        if known.all():
            break
        shift = [round(share * size) or 1 for size in noise.shape]
        noise, known = noise.where(known, noise.roll(shift, (0, 1, 2))), known | known.roll(shift, (0, 1, 2))
    return noise.mul_(known)
