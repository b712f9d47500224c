"""Find the air around the anatomy in a magnitude image, and the number of coils that its noise comes from.

Air of many coils looks like a dark, even tissue. Only its skew, its place and its low variance tell them apart.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # it loads a part on first use
import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.rician import coils_of_air

TISSUE = 1.5  # times the floor; there, the variance has risen most of the way
_CELL = 8  # voxels along both axes of a slice
_FEWEST_CELLS = 24
_MOST_EMPTY = 0.3  # of a cell
_MOST_UNEVEN = 0.3  # the share of a cell's variance that lies between its quarters; white noise has 0.05
_STEEPEST, _SMOOTH_CHANGE = 0.5, 0.06  # by which a cell may lie above its darkest neighbour: deviations, and a share
_DARKER = 0.8  # than the typical air, which fewer cells are than air has
_HIGHEST_RATIO, _RATIO_SPREAD = 20.0, 1.35  # of mean to deviation: 64 coils have 16
# Skew times that ratio is 1 to 1.2 in air of any number of coils. For one coil it is under 0.5 from an SNR of 2.
_LEAST_SKEW, _TISSUES_SKEW = 0.6, 0.25
_RAISED_RATIO = 5.5
_RAYLEIGH_SKEW = 0.54  # itself, as cells show it, or a little less. Real air of over 7 coils stays below.
# Between these ratios, tissue at an SNR of 1.5 to 3 in one coil looks most like the air of a few. It needs more proof.
_RAYLEIGH_RATIO, _FEW_COILS_RATIO, _LEAST_TYPICAL_SKEW = 2.2, 3.6, 0.75
# Noise in tissue over that in air is 1.41, but 1.2 or less over that in dark tissue. Air in the corners needs less.
_LEAST_RISE, _LEAST_RISE_FROM_CORNERS = 1.3, 1.1


@dataclass(frozen=True)
class Air:
    """Its tensors have one value for each cell."""

    is_air: Tensor
    level: Tensor  # its mean, carried on from the nearest air into the tissue
    ratio: float  # of mean to deviation

    def coils(self, averaged: float = 1.0) -> float:
        """`averaged` magnitudes made the image."""
        return coils_of_air(self.ratio / math.sqrt(averaged))


def find_air(magnitude: Tensor) -> Air | None:
    """The darkest even cells that reach the slices' border, if they have all the marks of noise alone."""
    if min(magnitude.shape[:2]) < 3 * _CELL:
        return None
    cells = _cells_of(magnitude)
    measured = cells > 0
    share = measured.float().mean((3, 4))
    level, is_empty = cells.mean((3, 4)) / (share + TINY), share < 1 - _MOST_EMPTY
    relative = (cells / (level[..., None, None] + TINY)).sub_(1).mul_(measured)
    variance, third = (relative.pow(order).mean((3, 4)) / (share + TINY) for order in (2, 3))
    between = relative.unflatten(4, (2, -1)).unflatten(3, (2, -1)).mean((4, 6)).square().mean((3, 4))
    is_air = _darkest_even(level, variance, between, is_empty)
    if is_air is None or not _is_skewed(third[is_air], float(variance[is_air].mean())):
        return None
    floor = _carried_on(level, is_air)
    # A cell's own mean takes some of its variance, and more where neighbours share their noise.
    ratio = float(variance[is_air].mean() + between[is_air].mean() / 3) ** -0.5
    could_be_tissue = _RAYLEIGH_RATIO < ratio < _FEW_COILS_RATIO
    in_corners = (is_air[[0, 0, -1, -1], [0, -1, 0, -1]].float().mean(1) > 0.2).sum() >= 3
    least_rise = _LEAST_RISE_FROM_CORNERS if in_corners and not could_be_tissue else _LEAST_RISE
    if _rise_of_noise(cells, is_air, ~is_empty & (level > TISSUE * floor)) < least_rise:
        return None
    if could_be_tissue and (third / variance.square())[is_air].median() < _LEAST_TYPICAL_SKEW:
        return None
    return Air(is_air, floor, ratio)


def _cells_of(volume: Tensor) -> Tensor:
    """(x, y, z, voxel, voxel), spread evenly from one edge of the slices to the other."""
    for axis in (0, 1):
        size = volume.shape[axis]
        starts = torch.linspace(0, size - _CELL, round(size / _CELL), device=volume.device).round().long()
        volume = volume.unfold(axis, _CELL, 1).index_select(axis, starts)
    return volume


def _darkest_even(level: Tensor, variance: Tensor, between: Tensor, is_empty: Tensor) -> Tensor | None:
    """The variances are relative to the level."""
    is_even = ~is_empty & (between < _MOST_UNEVEN * variance) & (variance > _HIGHEST_RATIO**-2)
    darkest = -functional.max_pool3d(-level.where(is_even, math.inf)[None], (3, 3, 1), 1, (1, 1, 0))[0]
    is_even &= level < darkest * (1 + _SMOOTH_CHANGE + _STEEPEST * variance.sqrt())
    found = _reaching_the_border(is_even, is_empty)
    if found.count_nonzero() < _FEWEST_CELLS:
        return None
    typical = variance[found & (level <= level[found].quantile(0.25))].median()
    found = _reaching_the_border(found & ((variance / typical).log().abs() < 2 * math.log(_RATIO_SPREAD)), is_empty)
    if (count := found.count_nonzero()) < _FEWEST_CELLS:
        return None
    return found if (~is_empty & (level < _DARKER * level[found].median())).count_nonzero() < count else None


def _reaching_the_border(cells: Tensor, is_empty: Tensor) -> Tensor:
    """Those of the cells that join the border of the slices, through each other or through a zeroed margin."""
    regions, _ = scipy.ndimage.label((cells | is_empty).cpu().numpy())
    at_border = np.concatenate([regions[[0, -1]].ravel(), regions[:, [0, -1]].ravel()])
    return cells & torch.from_numpy(np.isin(regions, at_border)).to(cells.device)


def _is_skewed(thirds: Tensor, variance: float) -> bool:
    """From moments relative to the level."""
    skews = thirds / variance**2
    skews = skews.clamp(*skews.quantile(skews.new_tensor([0.03, 0.97])))  # some cells hold a little anatomy
    if float(skews.mean()) * variance**0.5 > _RAYLEIGH_SKEW and variance**-0.5 > _RAISED_RATIO:
        return False  # one coil, and a constant added to the image
    return float(skews.mean()) > max(_LEAST_SKEW, _TISSUES_SKEW + 2 * float(skews.std()) / math.sqrt(len(skews)))


def _carried_on(level: Tensor, known: Tensor) -> Tensor:
    terms = torch.stack([(level + TINY).log() * known, known.float()])
    sums = 1e-6 * terms.mean((1, 2, 3), keepdim=True)
    for weight, width in ((1, 0.6), (1e-2, 2.0), (1e-4, 6.0)):
        sums = sums + weight * blur(terms, (width, width, 3 * width))
    return (sums[0] / sums[1]).exp()


def _rise_of_noise(cells: Tensor, is_air: Tensor, is_tissue: Tensor) -> float:
    """How many times stronger the finest detail is in the tissue next to the air."""
    if not is_tissue.any():
        return 0
    across = cells[..., 0::2, :] - cells[..., 1::2, :]
    detail = (across[..., 0::2] - across[..., 1::2]).abs().flatten(3).sort().values[..., :-4].mean(3)  # without edges
    nearness = blur(is_air.float(), (1.5, 1.5, 3.0))
    is_near = is_tissue & (nearness >= nearness[is_tissue].quantile(0.6))
    return float((detail / _carried_on(detail, is_air))[is_near].median())
