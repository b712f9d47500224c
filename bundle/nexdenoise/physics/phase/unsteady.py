"""Find where phase is inconsistent, so that it would cancel signal and magnitudes must be used instead."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.filters import blur_halved, blur_variance, halve, unhalve
from nexdenoise.physics.noise.averaging import mean_of_valid
from nexdenoise.physics.noise.model import SIGMA_FLOOR, correlation_lengths
from nexdenoise.physics.phase.smooth import closer_phase, smooth_phase
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.scan import FEW_SLICES

_NOISE_WIDTHS = (3.0, 3.0, 3.0)  # voxels
_SAMPLED_PLANES = 32
_VARIANCE_ERROR = 0.12  # by how much an estimate may be too low
_ABOVE_AIR = 1.45  # σ; the mean magnitude of air is 1.25
_WORTH_A_SECOND_ROUND = 0.01  # the share of voxels whose phase was missed, from which it is refined
_BY_CHANCE, _MOST_UNFOLLOWED = 0.0005, 0.2  # of the tissue: less is ignored; with more, all of the image counts


def equalise_phases(repeats: Tensor, valid: Tensor, within_slices: bool) -> Tensor | None:
    """Where aligned repeats still differ in phase by more than noise, give them one phase, in place.

    Their complex mean would cancel signal there. It becomes the mean of their magnitudes.

    Args:
        repeats: complex (repeat, x, y, z).
        valid: of the same shape; where each repeat has its own value.
        within_slices: no test crosses the last axis.

    Returns:
        The (x, y, z) regions that were changed, or None. Single voxels are changed too, but not listed.
    """

    def scatters(repeats: Tensor, valid: Tensor) -> Tensor:
        mean, moduli = mean_of_valid(repeats, valid), modulus(repeats)
        turned = (repeats - mean).mul_(unit(mean).conj()).mul_(valid)
        level = mean_of_valid(moduli, valid)
        of_moduli = (moduli - level).mul_(valid)
        squares = [functools.reduce(torch.add, part.square()) for part in (turned.imag, turned.real, of_moduli)]
        return torch.stack([*squares, level])

    # At any SNR, noise has the same variance in phase with the mean (`along`) and in quadrature (`across`). Random
    # phase raises both, but not that of the magnitudes, which is at least 0.43 σ²; 0.38 leaves room for its error.
    across, along, of_moduli, level = voxelwise(scatters, repeats, valid)
    variance = blur_halved(halve(along), _NOISE_WIDTHS).minimum(blur_halved(halve(of_moduli), _NOISE_WIDTHS) / 0.38)
    variance, freedom = unhalve(variance.clamp_min_(SIGMA_FLOOR**2), level.shape), len(repeats) - 1
    # A voxel that cancels has no direction, so there all scatter counts.
    is_isolated = along.sub_(of_moduli).add_(across).div_(variance) > 2 * _chi_square_limit(2 * freedom)
    snr, excess = level.mul_(variance.rsqrt()).mul_(freedom**0.5), across.div_(variance)
    middle = repeats[:2, len(level) // 4 :][:, :_SAMPLED_PLANES]
    regions = _beyond_noise(
        excess, freedom, correlation_lengths(modulus(middle[0]) - modulus(middle[1])), snr, within_slices
    )
    if regions is not None:
        some = repeats[:, regions]
        repeats[:, regions] = modulus(some) * unit(mean_of_valid(some, valid[:, regions]) + 0.1 * some[0])
    # Where the repeats cancel in a lone voxel, its neighbours decide. An outlying phase there would count as noise.
    lone, flat = is_isolated.flatten().nonzero()[:, 0], repeats.view(len(repeats), -1)
    steps = lone.new_tensor([sign * step for sign in (1, -1) for step in repeats[0].stride()])
    around = flat[0, (lone[:, None] + steps).clamp(0, flat.shape[1] - 1)].mean(1)
    flat[:, lone] = modulus(flat[:, lone]) * unit(flat[:, lone].mean(0) + around)
    return regions


def background_phase(image: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor | None]:
    """The smooth phase of a complex (x, y, z) `image`, and the regions where the image departs from it, or None.

    `sigma` is the noise of one component. In those regions the real part would lose signal.
    """
    phasor = smooth_phase(image, sigma)
    lost = _unfollowed(image, phasor, sigma)
    if lost is not None and lost.count_nonzero() > _WORTH_A_SECOND_ROUND * lost.numel():
        phasor = closer_phase(image, phasor)
        lost = _unfollowed(image, phasor, sigma)
    return phasor, lost


def _unfollowed(image: Tensor, smooth: Tensor, sigma: Tensor) -> Tensor | None:
    across = voxelwise(lambda z, u, s: (z * u.conj()).imag / s, image, smooth, sigma)
    lengths = correlation_lengths(across)
    return _beyond_noise(
        across.square_(), 1, lengths, voxelwise(modulus, image).div_(sigma), image.shape[2] < FEW_SLICES
    )


def _beyond_noise(
    squares: Tensor, freedom: int, lengths: Sequence[float], snr: Tensor, within_slices: bool
) -> Tensor | None:
    """Where local means of `squares`, which noise alone gives a mean of 1, are clearly higher.

    If that is much of the tissue, it is everywhere. `lengths` are the noise's correlation lengths.
    """
    halved = halve(squares.clamp_max_(_chi_square_limit(freedom)))  # a lone voxel does not count for its neighbours
    found = torch.zeros_like(halved, dtype=torch.bool)
    for widths in [(2.5, 2.5, 0.0), (6.0, 6.0, 0.0)] if within_slices else [(2.5, 2.5, 0.0), (4.0, 4.0, 4.0)]:
        kept = blur_variance(squares.shape, widths) * math.prod(r for r, w in zip(lengths, widths, strict=True) if w)
        found |= blur_halved(halved, widths) > _VARIANCE_ERROR + _chi_square_limit(freedom / min(kept, 1))
    has_signal = blur_halved(halve(snr), _NOISE_WIDTHS) > _ABOVE_AIR  # air has no signal to lose
    share = float((found & has_signal).count_nonzero() / has_signal.count_nonzero().clamp_min(1))
    if share < _BY_CHANCE:
        return None
    return unhalve(found.fill_(True) if share > _MOST_UNFOLLOWED else found & has_signal, squares.shape)


def _chi_square_limit(freedom: float) -> float:
    """About what a mean of so many squared normal values exceeds once in 10,000."""
    return 1 + 3.7 * math.sqrt(2 / freedom) + 9.5 / freedom
