"""How two registered magnitude volumes differ beyond their noise. No measure depends on how much air is around."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import Widths, average_to, blur, blur_variance, sample
from nexdenoise.physics.noise.model import MEDIAN_OF_NORMAL, redundancy, rough_sigma
from nexdenoise.physics.tissue import box_of_tissue, tissue_of

_MOST_VOXELS = 600_000  # volumes are compared at this size or less
_FINE, _COARSE = 1.5, 4.0  # widths of blur, in voxels of that size
_MIRRORED_SIDE, _FEWEST_MIRRORED = 48, 1000  # voxels
_LEAST_DETAIL = 0.04  # of the signal. An object with less has no anatomy to compare.
# A spot is new if no tissue within this reach in the other volume comes near its brightness.
_REACH, _HALF_A_BLOCK = 8.0, 5.0  # mm
_NEW_CONTRAST, _BLOCK_CONTRAST = 0.3, 0.2  # of the bright end; the second holds within tissue


class Comparison:
    """Only voxels that are `usable` count. With `within_slices`, no blur crosses the last axis."""

    def __init__(
        self, first: Tensor, second: Tensor, usable: Tensor, spacing: Sequence[float], within_slices: bool
    ) -> None:
        self.spacing, self.within_slices = spacing, within_slices
        self.box = box_of_tissue(first + second)
        first, second, usable = first[self.box], second[self.box], usable[self.box]
        zoom = math.ceil((first.numel() / _MOST_VOXELS) ** (1 / 2 if within_slices else 1 / 3))
        self.zoom = [1 if (within_slices and axis == 2) or first.shape[axis] < 8 * zoom else zoom for axis in range(3)]
        shape = [math.ceil(size / step) for size, step in zip(first.shape, self.zoom, strict=True)]
        # The noise is judged by the finest detail, where anatomy that differs adds least.
        difference = (first - second).mul_(usable)
        difference.sub_(blur(difference, self._widths(_FINE))).mul_(usable)
        self.redundancy = redundancy(difference)
        self.share = average_to(usable.float(), shape)
        self.variance = self._smooth(average_to(difference.square_(), shape), _COARSE)
        self.variance /= (1 - min(0.5, self._kept(_FINE, [1, 1, 1]))) ** 2
        self.power = torch.stack([average_to(volume.square().mul_(usable), shape) for volume in (first, second)])
        # Repeats of unequal noise have unequal floors, which add to their power alike everywhere.
        one, other = (float(rough_sigma(volume)) ** 2 + TINY for volume in (first, second))
        # That gap lies between 0 and twice this, as magnitudes near their floor scatter less than their noise.
        self.floor_gap = 3 * self.variance * (one - other) / (one + other)
        self.fine, self.coarse = (self._smooth(self.power, width).sqrt_() for width in (_FINE, _COARSE))
        self.tissue = tissue_of(self.fine.amax(0)) & (self.share > 0.5)

    def brightness_change(self) -> float:
        """As a share of the tissue's signal. Large for another echo, contrast or gain.

        What tissues of one brightness have in common counts in full. What differs from place to place counts half,
        since flow and pulsation do that too.
        """
        if not self.tissue.any():
            return 0.0
        first, second = self.coarse[:, self.tissue]
        gap, floor_gap, level = (
            first.square() - second.square(),
            self.floor_gap[self.tissue],
            (first + second) / 2 + TINY,
        )
        change = (
            (gap - floor_gap).sign() * ((gap - floor_gap).abs() - floor_gap.abs()).clamp_min(0) / (2 * level.square())
        )
        noise = MEDIAN_OF_NORMAL * float((self._noise(_COARSE)[self.tissue].sqrt() / level).median())
        common = torch.stack([part.median() for part in change[level.argsort()].chunk(4)]).square().mean()
        return math.sqrt(max(0.0, float(common) - noise**2, (float(change.abs().median()) ** 2 - noise**2) / 4))

    def anatomy_change(self) -> float:
        """The share of the local detail that the two do not have in common, over the tissue: 1 for other anatomy."""
        first, second = (self.fine - self.coarse) * self.tissue
        unshared = self._smooth((first - second).square_().sub_(self._noise(_FINE) * self.tissue), _COARSE)
        detail = self._smooth(first.square() + second.square(), _COARSE) + (_LEAST_DETAIL * self.coarse).square().sum(0)
        return float((unshared / (detail + TINY))[self.tissue].clamp(-1, 1).mean().nan_to_num())

    def new_voxels(self, disputed: Tensor) -> int:
        """How many `disputed` voxels are brighter or darker than local motion explains, as with a contrast agent."""
        if not (self.tissue.any() and disputed.any()):
            return 0
        bright = float(sample(self.fine.amin(0)[self.tissue][None, None]).quantile(0.99))
        pair = self._smooth(self.power.clamp_max((2 * bright) ** 2), 1.0).sqrt_()  # a spike must not spread
        extremes = self._highest(torch.cat([pair, -pair]).masked_fill_(self.share <= 0.5, -torch.inf), _REACH)
        brightest, darkest = extremes[:2].flip(0), -extremes[2:].flip(0)
        is_new = torch.maximum(pair - brightest, darkest - pair).amax(0) > _NEW_CONTRAST * bright
        # Motion does not change a thick block all one way either, whatever lies near it.
        block = self._highest(-self._highest(pair - pair.flip(0), _HALF_A_BLOCK), _HALF_A_BLOCK)
        is_new |= block.amax(0) > torch.where(tissue_of(self.fine.amin(0)), _BLOCK_CONTRAST, _NEW_CONTRAST) * bright
        is_new &= (self.share > 0.5) & (average_to(disputed[self.box].float(), is_new.shape) > 0.5)
        if is_new.shape[2] > 2:  # what one slice alone has is a fault of that slice
            is_new = is_new[..., 1:] & is_new[..., :-1]
        return int(is_new.sum()) * math.prod(self.zoom)

    def _highest(self, volumes: Tensor, millimetres: float) -> Tensor:
        """Within that distance along each axis."""
        for step, zoom in zip(self.spacing, self.zoom, strict=True):  # each axis comes first in turn, where it is quick
            reach = min(max(1, round(millimetres / (step * zoom))), 12)
            padded = functional.pad(volumes, (0, 0, 0, 0, reach, reach), value=-torch.inf)
            volumes = padded.unfold(1, 2 * reach + 1, 1).amax(-1).movedim(1, -1).contiguous()
        return volumes

    def _widths(self, width: float) -> Widths:
        return width, width, 0.0 if self.within_slices else width

    def _smooth(self, weighted: Tensor, width: float) -> Tensor:
        return blur(weighted, self._widths(width)) / blur(self.share, self._widths(width)).clamp_min(1e-6)

    def _noise(self, width: float) -> Tensor:
        """At least the variance that noise leaves in the blurred difference."""
        return self._kept(width, self.zoom) * self.variance

    def _kept(self, width: float, zooms: Sequence[int]) -> float:
        axes = zip(self.share.shape, self._widths(width), zooms, self.redundancy, strict=True)
        return math.prod(min(1.0, blur_variance((size, 1, 1), own) * more / zoom) for size, own, zoom, more in axes)


def mirror_fit(first: Tensor, registered: Tensor, stored: Tensor, usable: Tensor) -> float:
    """The squared difference from the best mirror image of the second volume as `stored`, over that once registered.

    A head is so nearly symmetric that in large voxels nothing else tells it from its mirror image.
    """
    shape = [math.ceil(size / math.ceil(size / _MIRRORED_SIDE)) for size in first.shape]
    first, registered, stored, share = (
        average_to(volume, shape) for volume in (first, registered, stored, usable.float())
    )
    if (counted := share > 0.99).sum() < _FEWEST_MIRRORED:
        return math.inf
    as_it_is, *mirrored = (
        (first - other)[counted].square().sum() for other in (registered, *map(stored.flip, range(3)))
    )
    return float(min(mirrored) / (as_it_is + TINY))
