"""Measure the noise of a series in the components that hold least signal."""

from collections.abc import Callable

import torch
from torch import Tensor

from nexdenoise.physics.components import principal_axes, project
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise import SIGMA_FLOOR
from nexdenoise.physics.rician import rician_variance, snr_of_mean

_MOST_COMPONENTS, _MOST_ESTIMATED, _MOST_VOLUMES = 16, 3, 24
_WIDEST_RATIO = 8.0
_SHARE_WIDTH = 3.0  # voxels
_LEAST_SHARE = 0.8  # of σ². Air has less, but comes out flatter this way.
_NOISELESS = 0.01
_ESTIMATORS_MISS = 1.05


def scatter_of_series(
    volumes: Tensor, inside: Tensor | None, estimate: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The standard deviation at each voxel, and a sample of the noise.

    Signal that is left in those components, as motion leaves it, swells their variance. It does less to `estimate`,
    which gives the noise of one signed image.
    """
    energies, axes = principal_axes(volumes)
    axes = axes[energies >= _NOISELESS * energies.median().clamp_min(0)]  # an empty or a copied volume gives one
    # The very last ones of a long series are those in which the noise happens to be weakest.
    count = max(1, min(len(axes) // 3, _MOST_COMPONENTS))
    first = len(axes) - count - len(axes) // 8
    weak = project(axes[first : first + count], volumes)
    width = min(4.0, max(1.5, 5 * count ** (-1 / 3)))
    widths = (width, width, width) if volumes.shape[3] > 3 else (2 * width, 2 * width, 0.0)
    plain = blur(weak.square().mean(0), widths, inside).sqrt_()
    estimated = torch.stack([estimate(one) for one in weak[-_MOST_ESTIMATED:]]).mean(0)
    scatter = plain.minimum(estimated.mul_(_ESTIMATORS_MISS)).clamp_min_(SIGMA_FLOOR)
    return scatter, weak[-1] / plain.clamp_min_(SIGMA_FLOOR)


def sigma_of_magnitudes(volumes: Tensor, scatter: Tensor, coils: float, inside: Tensor | None) -> tuple[Tensor, Tensor]:
    """σ of one component, and the noise for the network to remove. Magnitudes scatter less where signal is low."""
    levels = blur(volumes[:: -(-len(volumes) // _MOST_VOLUMES)], 1.0, inside)
    sigma = scatter
    for _ in range(4):
        share = rician_variance(snr_of_mean(levels / sigma, coils), coils).mean(0)
        sigma = scatter / blur(share, _SHARE_WIDTH).sqrt_()
    return sigma, sigma * share.clamp_min_(_LEAST_SHARE).sqrt_()


def relative_noise(volumes: Tensor, estimate: Callable[[Tensor], Tensor]) -> Tensor:
    """Each volume's σ over a typical one's. Scanners average some contrasts more often than others."""
    overall = sample(volumes.abs().mean(0))
    tissue = overall >= overall.mean()
    sigmas = torch.stack([sample(estimate(volume))[tissue] for volume in volumes])
    return (sigmas / sigmas.median(0).values).median(1).values.clamp(1 / _WIDEST_RATIO, _WIDEST_RATIO)
