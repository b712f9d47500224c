"""Compare two registered repeats: how their magnitudes differ beyond their noise."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import Widths, average_to, blur, blur_variance, sample, spread_out
from nexdenoise.physics.noise.estimators import MEDIAN_OF_NORMAL, rough_sigma
from nexdenoise.physics.noise.model import correlation_lengths
from nexdenoise.physics.tissue import box_of_tissue, tissue_of

_MOST_VOXELS = 600_000  # volumes are compared at this size or less
_FINE, _COARSE = 1.5, 4.0  # the σ of two Gaussians, in voxels of that size
_LEAST_DETAIL = 0.04  # of the signal. An object with less has no anatomy to compare.
_OUTLIER_SIGMAS = 5.0  # a difference is an outlier if it exceeds so many standard deviations of its noise,
_OUTLIER_SHARE = 0.15  # and also this fraction of the signal
_REACH = 8.0  # mm that local motion may displace tissue
_NEW_CONTRAST = 0.3  # of the 99th percentile: a change that counts as enhancement
_BLOCK_CONTRAST, _HALF_A_BLOCK = 0.2, 5.0  # a smaller one counts too, if it fills a block of tissue 2 × 5 mm wide
_MIRRORED_SIDE = 48  # the matrix size at which mirror images are tested,
_FEWEST_MIRRORED = 1000  # given at least so many voxels


class Comparison:
    """Measures of the difference between two repeats. None depends on how much air is around the tissue.

    Args:
        first, second: registered (x, y, z) magnitudes.
        usable: the voxels that both have.
        spacing: the voxel size in mm.
        within_slices: no blur crosses the last axis.
    """

    def __init__(
        self, first: Tensor, second: Tensor, usable: Tensor, spacing: Sequence[float], within_slices: bool
    ) -> None:
        self.spacing, self.within_slices, self.shape = spacing, within_slices, first.shape
        self.box = box_of_tissue(first + second)
        first, second, usable = first[self.box], second[self.box], usable[self.box]
        zoom = math.ceil((first.numel() / _MOST_VOXELS) ** (1 / 2 if within_slices else 1 / 3))
        self.zoom = [1 if (within_slices and axis == 2) or first.shape[axis] < 8 * zoom else zoom for axis in range(3)]
        shape = [math.ceil(size / step) for size, step in zip(first.shape, self.zoom, strict=True)]
        # The noise is judged by the finest detail, where anatomy that differs adds least.
        difference = (first - second).mul_(usable)
        difference.sub_(blur(difference, self._widths(_FINE))).mul_(usable)
        self.correlation_lengths = correlation_lengths(difference)
        self.valid_fraction = average_to(usable.float(), shape)
        self.blurred_fractions = {
            width: blur(self.valid_fraction, self._widths(width)).clamp_min_(1e-6) for width in (_FINE, _COARSE)
        }
        self.variance = self._smooth(average_to(difference.square_(), shape), _COARSE)
        self.variance /= (1 - min(0.5, self._variance_factor(_FINE, [1, 1, 1]))) ** 2
        self.power = torch.stack([average_to(volume.square().mul_(usable), shape) for volume in (first, second)])
        # Repeats of unequal noise differ in their mean square by 2(σ₁² − σ₂²). In terms of the variance of their
        # difference, that factor is 2 in tissue and 4.7 in air, so it lies between 0 and twice `floor_gap`.
        one, other = (rough_sigma(volume).square() + TINY for volume in (first, second))
        self.floor_gap = 3 * self.variance * (one - other) / (one + other)
        self.fine, self.coarse = (self._smooth(self.power, width).sqrt_() for width in (_FINE, _COARSE))
        self.tissue = tissue_of(self.fine.amax(0)) & (self.valid_fraction > 0.5)

    def brightness_change(self) -> float:
        """As a share of the tissue's signal. It is large for another echo, contrast or gain.

        The median change in each quartile of intensity counts in full. A change that differs from place to place
        counts half, since flow and pulsation cause that too.
        """
        maps = torch.stack([*self.coarse, self.floor_gap, self._noise(_COARSE)])
        maps = maps[:, self.tissue]
        if not (voxels := maps.shape[1]):
            return 0.0
        first, second, floor_gap, variance = sample(maps[:, None, None], 50_000)
        gap, level = first.square() - second.square() - floor_gap, (first + second) / 2 + TINY
        change = gap.sign() * (gap.abs() - floor_gap.abs()).clamp_min(0) / (2 * level.square())
        noise = (variance.sqrt() / level).median()
        # A small piece of tissue has too few independent values for the medians to average their noise away.
        noise *= MEDIAN_OF_NORMAL + 3 / math.sqrt(1 + voxels * self._variance_factor(_COARSE, [1, 1, 1]))
        common = torch.stack([part.median() for part in change[level.argsort()].chunk(4)]).square().mean()
        excess = (common - noise.square()).maximum((change.abs().median().square() - noise.square()) / 4)
        return float(excess.clamp_min(0).sqrt())

    def anatomy_change(self) -> float:
        """The share of the tissue's local detail that the two do not have in common: 1 for other anatomy."""
        first, second = (self.fine - self.coarse) * self.tissue
        noise = self._noise(_FINE) * self.tissue
        squares = torch.stack([(first - second).square_(), noise, first.square() + second.square()])
        unshared, noise, detail = self._smooth(squares, _COARSE)
        detail += (_LEAST_DETAIL * self.coarse).square().sum(0) + TINY
        independent = self.tissue.count_nonzero() * self._variance_factor(_FINE, [1, 1, 1])
        excess = (unshared - noise * (1 + 3 * (2 / independent).sqrt())) / detail  # less three standard errors
        return float(excess.clamp(-1, 1).where(self.tissue, torch.nan).nanmean().nan_to_num())

    def outliers(self) -> Tensor:
        """On the volumes' own grid: the regions whose local means differ, with a margin around them."""
        margin = blur(self._outliers().float(), self._widths(_FINE))
        found = torch.zeros(self.shape, dtype=torch.bool, device=margin.device)
        found[self.box] = spread_out(margin, found[self.box].shape) > 0.01
        return found

    def enhancing_voxels(self) -> int:
        """How many voxels are brighter or darker than local motion can explain, as after a contrast agent."""
        outliers = self._outliers()
        if not (outliers.any() and self.tissue.any()):
            return 0
        bright = float(sample(self.fine.amin(0)[self.tissue][None, None]).quantile(0.99))
        pair = blur(self.power.clamp_max((2 * bright) ** 2), self._widths(1.0))  # clamped, or a spike would spread
        pair = pair.div_(blur(self.valid_fraction, self._widths(1.0)).clamp_min_(1e-6)).sqrt_()
        # A spot is new if no tissue within reach in the other volume comes near its brightness.
        extremes = self._max_filter(
            torch.cat([pair, -pair]).masked_fill_(self.valid_fraction <= 0.5, -torch.inf), _REACH
        )
        brightest, darkest = extremes[:2].flip(0), -extremes[2:].flip(0)
        is_new = torch.maximum(pair - brightest, darkest - pair).amax(0) > _NEW_CONTRAST * bright
        # Nor does motion give all the differences within a block one sign, whatever lies near it.
        block = self._max_filter(-self._max_filter(pair - pair.flip(0), _HALF_A_BLOCK), _HALF_A_BLOCK)
        is_new |= block.amax(0) > torch.where(tissue_of(self.fine.amin(0)), _BLOCK_CONTRAST, _NEW_CONTRAST) * bright
        is_new &= outliers
        if is_new.shape[2] > 2:  # what one slice alone has is a fault of that slice
            is_new = is_new[..., 1:] & is_new[..., :-1]
        return int(is_new.sum()) * math.prod(self.zoom)

    def _outliers(self) -> Tensor:
        first, second = self.fine
        noise = self._noise(_FINE)
        # Local motion raises the local estimate of the noise, and would hide behind it.
        noise = noise.minimum(4 * sample(noise).where(sample(self.tissue), torch.nan).nanmedian().nan_to_num(math.inf))
        least = (_OUTLIER_SIGMAS * noise.sqrt_()).maximum(_OUTLIER_SHARE * first.maximum(second))
        floor = 2 * self.floor_gap.abs() / (first + second + TINY)
        return ((first - second).abs() > least + floor) & self.tissue

    def _max_filter(self, volumes: Tensor, millimetres: float) -> Tensor:
        """The maximum within that distance along each axis."""
        for step, zoom in zip(self.spacing, self.zoom, strict=True):  # each axis comes first in turn, where it is quick
            reach = min(max(1, round(millimetres / (step * zoom))), 12)
            padded = functional.pad(volumes, (0, 0, 0, 0, reach, reach), value=-torch.inf)
            volumes = padded.unfold(1, 2 * reach + 1, 1).amax(-1).movedim(1, -1).contiguous()
        return volumes

    def _widths(self, width: float) -> Widths:
        return width, width, 0.0 if self.within_slices else width

    def _smooth(self, weighted: Tensor, width: float) -> Tensor:
        return blur(weighted, self._widths(width)).div_(self.blurred_fractions[width])

    def _noise(self, width: float) -> Tensor:
        """At least the variance that noise leaves in the blurred difference."""
        return self._variance_factor(width, self.zoom) * self.variance

    def _variance_factor(self, width: float, zooms: Sequence[int]) -> float:
        axes = zip(self.valid_fraction.shape, self._widths(width), zooms, self.correlation_lengths, strict=True)
        return math.prod(min(1.0, blur_variance((size, 1, 1), own) * more / zoom) for size, own, zoom, more in axes)


def mirror_fit(first: Tensor, registered: Tensor, stored: Tensor, usable: Tensor) -> float:
    """The squared difference of `first` from the best mirror image of the second volume, over that from the volume.

    A head is so nearly symmetric that in large voxels nothing else tells it from its mirror image. All tensors are
    (x, y, z). The second volume is given both `registered` onto the first, and as it was `stored`.
    """
    shape = [math.ceil(size / math.ceil(size / _MIRRORED_SIDE)) for size in first.shape]
    first, registered, stored, share = (average_to(one, shape) for one in (first, registered, stored, usable.float()))
    counted = share > 0.99
    errors = ((first - torch.stack([registered, *map(stored.flip, range(3))])).square() * counted).sum((1, 2, 3))
    return float((errors[1:].min() / (errors[0] + TINY)).where(counted.sum() >= _FEWEST_MIRRORED, math.inf))
