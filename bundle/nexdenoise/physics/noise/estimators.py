"""The estimators of σ, side by side. Images are (x, y, z), and every σ is in their units.

| From                    | Function                                          |
|-------------------------|---------------------------------------------------|
| Noise-only data         | `sigma_and_coils_of_noise`                        |
| Two or more repeats     | `combine_repeats` in averaging.py                 |
| A series                | `scatter_of_series`, or `sigma_across_phase`      |
| One image               | `NoiseLevelNet` in networks/, a trained network   |
| One image, as a number  | `rough_sigma`, for weights and thresholds         |
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, power
from nexdenoise.physics.filters import average_to, blur, sample, spread_out
from nexdenoise.physics.noise.model import SIGMA_FLOOR
from nexdenoise.physics.noise.rician import air_variance, rician_variance, snr_of_mean
from nexdenoise.physics.series.components import principal_axes, project

MEDIAN_OF_NORMAL = 0.6745  # the median absolute value of Gaussian noise with σ = 1
POOLING_WIDTH = 3.0  # voxels: the σ of the Gaussian over which squared noise is averaged
_MOST_WEAK_COMPONENTS, _MOST_ESTIMATED_COMPONENTS, _MOST_VOLUMES = 16, 3, 24  # more only cost time
_ESTIMATOR_TOLERANCE = 1.05


def rough_sigma(image: Tensor) -> Tensor:
    """One σ from the image's diagonal Haar coefficients. Too low for correlated noise, too high for sharp anatomy."""
    detail = image.real
    for axis in (-3, -2, -1):
        if (pairs := detail.shape[axis] // 2) > 0:
            first, second = detail.narrow(axis, 0, 2 * pairs).unflatten(axis, (pairs, 2)).unbind(axis)
            detail = (first - second) * 0.5**0.5
    detail = sample(detail, 50_000).abs()
    return detail.where(detail > 0, torch.nan).nanmedian().nan_to_num(0) / MEDIAN_OF_NORMAL


def sigma_and_coils_of_noise(
    volumes: Tensor, inside: Tensor | None, spacing: Sequence[float], coils: float | None = None
) -> tuple[Tensor, float]:
    """The σ map and the number of coils N of noise-only data.

    The square of N coils' root sum of squares has the mean 2Nσ² and the relative variance 1 / N.

    Args:
        volumes: (volume, x, y, z) with no signal.
        inside: the voxels that count, or None for all. The map is filled in elsewhere.
        spacing: the voxel size. σ varies with distance, so thick slices are pooled less.
        coils: N if it is known. Real Gaussian noise has one component, so its N is 0.5.
    """
    squares = power(volumes)
    x, y, z = (POOLING_WIDTH * math.prod(spacing) ** (1 / 3) / step for step in spacing)
    once = blur(squares.mean(0), (x, y, z), inside)
    # Twicing (Tukey, 1977) undoes the flattening of the map by the blur.
    level = (2 * once - blur(once, (x, y, z), inside)).maximum(once / 2).add_(TINY)
    if coils is None:
        ratios = squares / level
        coils = 1 / max(float((ratios if inside is None else ratios[:, inside]).var()), TINY)
    return filled_in(level.div_(2 * coils).sqrt_(), inside), coils


def scatter_of_series(
    volumes: Tensor, inside: Tensor | None, estimate: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The noise of a series, from the principal components that hold least signal.

    Args:
        volumes: real (volume, x, y, z), all with the same noise level.
        inside: the voxels that count, or None for all.
        estimate: gives the σ map of one signed image. It caps the result, since motion leaves signal in the weak
            components, which raises their variance more than it raises this estimate.

    Returns:
        The map of the standard deviation, a sample of the noise, and each volume's share in them.
    """
    energies, axes = principal_axes(volumes)
    axes = axes[energies >= 0.01 * energies.median().clamp_min(0)]  # an empty or a copied volume gives a null one
    # The very last components of a long series are those in which the noise happens to be weakest.
    count = max(1, min(len(axes) // 3, _MOST_WEAK_COMPONENTS))
    axes = axes[len(axes) - count - len(axes) // 8 :][:count]
    weak = project(axes, volumes)
    width = min(4.0, max(1.5, 5 * count ** (-1 / 3)))
    widths = (width, width, width) if volumes.shape[3] > 3 else (2 * width, 2 * width, 0.0)
    scatter = blur(weak.square().mean(0), widths, inside).sqrt_().clamp_min_(SIGMA_FLOOR)
    cap = torch.stack([estimate(one) for one in weak[-_MOST_ESTIMATED_COMPONENTS:]]).mean(0) * _ESTIMATOR_TOLERANCE
    return scatter.minimum(cap).clamp_min_(SIGMA_FLOOR), weak[-1] / scatter, axes.square().mean(0)


def sigma_across_phase(turned: Tensor, inside: Tensor | None) -> Tensor:
    """The σ map of complex (volume, x, y, z) whose smooth phase is out, so that their imaginary parts are noise."""
    return blur(turned.imag.square().mean(0), POOLING_WIDTH, inside).sqrt_().clamp_min_(SIGMA_FLOOR)


def sigma_of_scatter(
    scatter: Tensor, magnitudes: Tensor, coils: float, inside: Tensor | None, shares: Tensor | None = None
) -> Tensor:
    """The σ of one component at which magnitudes have this standard deviation. Near the floor they vary less than σ.

    Args:
        scatter: the local standard deviation of one magnitude.
        magnitudes: (volume, x, y, z), which give the local signal.
        coils: the number N of their noncentral chi distribution.
        inside: the voxels that count, or None for all.
        shares: (volume,), by which the volumes went into `scatter`. Equal by default.
    """
    shares = magnitudes.new_ones(len(magnitudes)) if shares is None else shares
    shares, chosen = shares.topk(min(len(shares), _MOST_VOLUMES))
    shape = [math.ceil(size / 2) for size in scatter.shape]  # the correction is smooth, so half the resolution will do
    measured = None if inside is None else average_to(inside.float(), shape) > 0.99
    levels, coarse = blur(average_to(magnitudes[chosen], shape), 0.7, measured), average_to(scatter, shape)
    ratio = air_variance(coils) ** 0.5  # σ is approached from above: faint signal with less noise looks like air
    for _ in range(3):
        variances = rician_variance(snr_of_mean(levels * ratio / coarse, coils), coils)
        ratio = blur(project(shares / shares.sum(), variances), POOLING_WIDTH / 2).sqrt_()
    return scatter / spread_out(ratio, scatter.shape)


def filled_in(sigma: Tensor, inside: Tensor | None) -> Tensor:
    """The map with its values outside `inside` continued from those nearby, and far away from their median."""
    if inside is None or not inside.any():
        return sigma
    typical, weight = sample(sigma[inside][None, None]).median(), inside.float()
    return sigma.where(inside, (blur(sigma * weight, 3.0) + 0.01 * typical) / (blur(weight, 3.0) + 0.01))
