"""Find where a residual holds more than noise."""

import math

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, modulus
from nexdenoise.physics.filters import Widths, average_to, blur, blur_variances, sample, spread_out
from nexdenoise.physics.noise.model import SIGMA_FLOOR

_TEST_WIDTHS = (0.7, 1.2)  # voxels: the residual is tested as it is, and after Gaussians with these σ
_BIAS_WIDTH = 4.0  # voxels. What is smoother than this is a bias, such as the floor, and no structure.
_THRESHOLD = 4.0  # standard errors, from which the weight rises. It reaches 1 one standard error later.
_LARGEST_LOCAL_SIGMA = 1.3  # σ is capped at this many times its mean over the surroundings,
_SURROUNDINGS = (12.0, 12.0, 0.0)  # which are a Gaussian with this σ in voxels, within the slice
_CELL = 4  # wide Gaussians are applied on a grid that is this many times coarser


def outlier_weights(residual: Tensor, sigma: Tensor, inside: Tensor | None = None) -> Tensor:
    """For each voxel, from 0 where noise explains the residual to 1 where it clearly does not.

    Args:
        residual: (x, y, z), real or complex: a measurement less its estimate.
        sigma: (x, y, z), the standard deviation of the measurement, in the same units.
        inside: the voxels that count, or None for all.
    """
    scores = residual / capped_sigma(sigma, inside)
    if not scores.is_complex():
        scores -= _low_pass(scores, (_BIAS_WIDTH,) * 3, inside)
    scores = scores if inside is None else scores.mul_(inside)
    largest = modulus(scores)
    typical = _median_inside(largest, inside)
    for width in _TEST_WIDTHS:
        means = modulus(blur(scores, width)).mul_(blur_variances(largest, width).rsqrt_())
        # Correlated noise averages down more slowly than white noise, which the residual itself shows.
        torch.maximum(largest, means.div_((_median_inside(means, inside) / (typical + TINY)).clamp_min(1)), out=largest)
    weights = largest.sub_(_THRESHOLD).clamp_(0, 1)
    return weights if inside is None else weights.mul_(inside)


def capped_sigma(sigma: Tensor, inside: Tensor | None) -> Tensor:
    """σ without its local peaks. A true difference between repeats inflates σ, which would mask that outlier."""
    return _low_pass(sigma, _SURROUNDINGS, inside).mul_(_LARGEST_LOCAL_SIGMA).clamp_min_(SIGMA_FLOOR).minimum(sigma)


def _low_pass(values: Tensor, widths: Widths, inside: Tensor | None) -> Tensor:
    cells = [math.ceil(size / _CELL) if width else size for size, width in zip(values.shape, widths, strict=True)]
    widths = (widths[0] / _CELL, widths[1] / _CELL, widths[2] / _CELL)
    mean = blur(average_to(values if inside is None else values * inside, cells), widths)
    if inside is not None:
        mean /= blur(average_to(inside.float(), cells), widths).add_(TINY)
    return spread_out(mean, values.shape)


def _median_inside(sizes: Tensor, inside: Tensor | None) -> Tensor:
    some = sample(sizes, 20_000)
    return (some if inside is None else some.where(sample(inside, 20_000), torch.nan)).nanmedian().nan_to_num()
