"""Measure the noise of a series in the components that hold least signal."""

from collections.abc import Callable

import torch
from torch import Tensor

from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise.model import SIGMA_FLOOR
from nexdenoise.physics.noise.rician import air_variance, rician_variance, snr_of_mean
from nexdenoise.physics.series.components import principal_axes, project

_MOST_COMPONENTS, _MOST_ESTIMATED, _MOST_VOLUMES = 16, 3, 24
_WIDEST_RATIO = 8.0
_SHARE_WIDTH = 3.0  # voxels
_LEAST_SHARE = 0.8  # of σ². Air has less, but comes out flatter this way.
_NOISELESS = 0.01
_ESTIMATORS_MISS = 1.05


def scatter_of_series(
    volumes: Tensor, inside: Tensor | None, estimate: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The standard deviation at each voxel, a sample of the noise, and the volumes' shares in them.

    Signal that is left in those components, as motion leaves it, swells their variance. It does less to `estimate`,
    which gives the noise of one signed image.
    """
    energies, axes = principal_axes(volumes)
    axes = axes[energies >= _NOISELESS * energies.median().clamp_min(0)]  # an empty or a copied volume gives one
    # The very last ones of a long series are those in which the noise happens to be weakest.
    count = max(1, min(len(axes) // 3, _MOST_COMPONENTS))
    first = len(axes) - count - len(axes) // 8
    axes = axes[first : first + count]
    weak = project(axes, volumes)
    width = min(4.0, max(1.5, 5 * count ** (-1 / 3)))
    widths = (width, width, width) if volumes.shape[3] > 3 else (2 * width, 2 * width, 0.0)
    plain = blur(weak.square().mean(0), widths, inside).sqrt_()
    estimated = torch.stack([estimate(one) for one in weak[-_MOST_ESTIMATED:]]).mean(0)
    scatter = plain.minimum(estimated.mul_(_ESTIMATORS_MISS)).clamp_min_(SIGMA_FLOOR)
    return scatter, weak[-1] / plain.clamp_min_(SIGMA_FLOOR), axes.square().mean(0)


def sigma_of_magnitudes(
    volumes: Tensor, scatter: Tensor, shares: Tensor, coils: float, inside: Tensor | None
) -> tuple[Tensor, Tensor]:
    """σ of one component, and the noise for the network to remove. Magnitudes scatter less where signal is low."""
    shares, chosen = shares.topk(min(len(shares), _MOST_VOLUMES))
    levels = blur(volumes[chosen], 1.5, inside)
    sigma = scatter / air_variance(coils) ** 0.5  # from above: in air, a faint signal with less noise looks the same
    for _ in range(3):
        share = project(shares / shares.sum(), rician_variance(snr_of_mean(levels / sigma, coils), coils))
        sigma = scatter / blur(share, _SHARE_WIDTH).sqrt_()
    return sigma, sigma * share.clamp_min_(_LEAST_SHARE).sqrt_()


def relative_noise(volumes: Tensor, estimate: Callable[[Tensor], Tensor]) -> Tensor:
    """Each volume's σ over a typical one's. Scanners average some contrasts more often than others."""
    overall = sample(volumes.abs().mean(0))
    tissue = overall >= overall.mean()
    sigmas = torch.stack([sample(estimate(volume))[tissue] for volume in volumes])
    return (sigmas / sigmas.median(0).values).median(1).values.clamp(1 / _WIDEST_RATIO, _WIDEST_RATIO)
