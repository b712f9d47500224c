"""Find the voxels of each repeat that are spoilt: by a spike, a dropped slice or local motion."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, power
from nexdenoise.physics.filters import Widths, blur, blur_halved, halve, sample, unhalve
from nexdenoise.physics.noise.model import MEDIAN_OF_NORMAL, rough_sigma
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import tissue_of


class Scale(NamedTuple):
    """A difference of local means counts beyond all three of these."""

    widths: Widths
    sigmas: float
    of_signal: float
    of_bright_end: float


# Pulsation and steady state change small spots much, and regions a little. No repeat is then the right one.
_IN_2D = [Scale((0, 0, 0), 6, 0.6, 0.5), Scale((1, 1, 0), 5.5, 0.35, 0.22), Scale((2.5, 2.5, 0), 5.5, 0.35, 0.15)]
_IN_3D = [_IN_2D[0], Scale((1, 1, 1), 5.5, 0.35, 0.22), _IN_2D[2], Scale((2.5, 2.5, 2.5), 5.5, 0.25, 0.08)]
# Noise alone takes some voxels this far, so these count only where many do.
_SUSPECT = [Scale((0, 0, 0), 3, 0.15, 0.05), Scale((1, 1, 0), 3, 0.15, 0.05)]
_CROWDED = 0.2  # the share of suspect voxels around one
_DISPLACED = 0.35  # the share of the detail there that the repeats do not have in common
_FEWEST_PULSATING, _MOST_PULSATING = 4, 0.1  # slices, and a share of the tissue
_FRINGE = 0.03  # of a blurred region: what lies around it differs too, if less
_FLOOR = 1.5  # of a magnitude in air, over its own scatter and that of a quieter one
_SPIKE = 1.5  # times the brightest voxel of the other repeat
_HUGE_SPIKE = 5.0  # times the bright end
_MOST_OF_A_SLICE, _MOST_SLICES = 0.45, 0.35  # shares of the tissue
_SMALLEST_SLICE, _SMALLEST_SHARE = 50, 0.15  # of tissue: in voxels, and of the fullest slice's
_DECISIVE = 0.1  # of its neighbours' power: how much further from it a slice must lie than the other repeat's


class Agreement:
    """Tells where magnitudes disagree by more than this pair of them usually does."""

    def __init__(self, first: Tensor, second: Tensor, usable: Tensor, within_slices: bool) -> None:
        self.within_slices = within_slices
        self.scales = _IN_2D if within_slices else _IN_3D
        self.surroundings: Widths = (3.0, 3.0, 1.0 if within_slices else 3.0)
        # From the finest detail, which a spoilt region raises least.
        difference, counts = (first - second).mul_(usable), halve(usable.float())
        detail = halve(blur(difference, (1, 1, 0)).sub_(difference).abs_().mul_(usable))
        noise = blur_halved(detail, (4, 4, 4)).div_(blur_halved(counts, (4, 4, 4)).add_(TINY)).add_(TINY)
        self.noise, self.level = unhalve(noise, first.shape), blur(first + second, (1, 1, 0)).div_(2)
        self.tissue = tissue_of(self.level)
        self.counted = sample(usable & self.tissue)
        self.bright_end = float(sample(self.level)[self.counted].quantile(0.99)) if self.counted.any() else torch.inf
        # Repeats of unequal noise have unequal floors.
        quieter, louder = sorted(float(rough_sigma(volume)) + TINY for volume in (first, second))
        self.floor_gap = _FLOOR * (1 - quieter / louder)
        self.spreads: dict[Widths, float] = {}  # of the blurred difference over `noise`, from the first pair compared

    def compare(self, one: Tensor, other: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
        """The voxels that are disputed, and those that are suspect."""
        difference = (one - other).mul_(usable)
        disputed, suspect = torch.zeros_like(usable), torch.zeros_like(usable)
        for widths in sorted({scale.widths for scale in self.scales + _SUSPECT}):
            mean = blur(difference, widths) if any(widths) else difference
            if widths not in self.spreads:
                ratios = (sample(mean).abs() / sample(self.noise))[self.counted]
                self.spreads[widths] = float(ratios.median()) / MEDIAN_OF_NORMAL if len(ratios) else torch.inf
            level = self.level if any(widths) else (one + other).div_(2)
            for scale in (scale for scale in _SUSPECT if scale.widths == widths):
                suspect |= voxelwise(partial(self._stands_out, scale), mean, level, self.noise)
            for scale in (scale for scale in self.scales if scale.widths == widths):
                found = voxelwise(partial(self._stands_out, scale), mean, level, self.noise)
                if found.any():
                    disputed |= found | (blur(found.float(), widths) > _FRINGE)
            del mean, level  # the largest scans need the room
        del difference
        if self._is_pulsation(disputed):
            disputed.zero_()
        # Local motion makes many voxels brighter and as many darker, which no mean shows.
        if (crowded := blur_halved(halve(suspect.float()), self.surroundings) > _CROWDED).any():
            crowded &= self._unshared_detail(one, other, usable) > _DISPLACED
            disputed |= unhalve(blur_halved(crowded.float(), self.surroundings) > _FRINGE, one.shape)
        return disputed & usable, suspect

    def _is_pulsation(self, disputed: Tensor) -> bool:
        """A fault is local or fills a region. Pulsation, as of the fluid along a spinal cord, is in spots all along."""
        slices, with_tissue = (int(volume.any(0).any(0).count_nonzero()) for volume in (disputed, self.tissue))
        is_sparse = disputed.count_nonzero() < _MOST_PULSATING * self.tissue.count_nonzero()
        return slices >= max(_FEWEST_PULSATING, with_tissue / 2) and bool(is_sparse)

    def _unshared_detail(self, one: Tensor, other: Tensor, usable: Tensor) -> Tensor:
        """About 1 where the anatomy lies elsewhere, and near 0 where it only pulsates. On the halved grid."""
        first, second = (
            blur(volume, (0.7, 0.7, 0), usable) - blur(volume, (2, 2, 0), usable) for volume in (one, other)
        )
        powers = ((first - second).square_(), first.square_().add_(second.square_()))
        unshared, whole = (blur_halved(halve(part.mul_(usable)), self.surroundings) for part in powers)
        return unshared / (whole + TINY)

    def _stands_out(self, scale: Scale, difference: Tensor, level: Tensor, noise: Tensor) -> Tensor:
        of_noise = scale.sigmas * self.spreads[scale.widths] + self.floor_gap * self.spreads[0, 0, 0]
        of_level = scale.of_signal / (1 - scale.of_signal / 2)  # the share is of the brighter one
        least = torch.maximum(of_noise * noise, of_level * level).clamp_min_(scale.of_bright_end * self.bright_end)
        return difference.abs() > least

    def spoilt(self, first: Tensor, second: Tensor, usable: Tensor, suspect: Tensor) -> Tensor:
        """(2, x, y, z): where a disagreement is plainly the fault of the first, and of the second.

        Only what no anatomy can do counts. A mere lack of smoothness does not, or a moved lesion would vanish.
        """
        spoilt = torch.stack([first > _SPIKE * second.max(), second > _SPIKE * first.max()]) & suspect
        tissue = self.tissue & usable
        for axis, (area, differing) in enumerate(zip(_profiles(tissue), _profiles(suspect & tissue), strict=True)):
            is_large = area >= max(_SMALLEST_SLICE, _SMALLEST_SHARE * float(area.max()))
            is_bad = (differing > _MOST_OF_A_SLICE * area) & is_large
            if (self.within_slices and axis < 2) or not 0 < area[is_bad].sum() <= _MOST_SLICES * area.sum():
                continue
            powers = torch.stack([_profiles(volume.square().mul_(usable))[axis] for volume in (first, second)])
            powers /= _profiles(usable)[axis].clamp_min(1)
            good = (~is_bad & (area > 0)).nonzero()[:, 0]
            for index in is_bad.nonzero()[:, 0].tolist():
                expected = powers[:, good[(good - index).abs().argsort()[:2]]].mean()
                misses = (powers[:, index] - expected).abs()
                culprit = 0 if misses[0] - misses[1] > _DECISIVE * expected else 1
                spoilt[culprit].select(axis, index).copy_(usable.select(axis, index))
        return spoilt


def _profiles(volume: Tensor) -> list[Tensor]:
    """The sums of its slices along each axis."""
    volume = volume.float()
    lines = volume.sum(2)
    return [lines.sum(1), lines.sum(0), volume.sum((0, 1))]


def consensus(magnitudes: Tensor, usable: Tensor) -> Tensor:
    """The median of the usable repeats. Of two middle values, it is the one on the earliest repeat's side."""

    def median(magnitudes: Tensor, usable: Tensor) -> Tensor:
        ordered, count = magnitudes.where(usable, torch.inf).sort(0).values, usable.sum(0, keepdim=True)
        lower, upper = (ordered.gather(0, index.clamp_min(0)) for index in ((count - 1) // 2, count // 2))
        earliest = magnitudes.gather(0, usable.byte().argmax(0, keepdim=True))
        return earliest.clamp(lower, upper).where(count > 0, 0)[0]

    return voxelwise(median, magnitudes, usable)


def without_spikes(repeats: Tensor) -> Tensor:
    """False where one repeat far exceeds both the bright end, which is 1, and every voxel of the others."""
    peaks = torch.stack([voxelwise(power, repeat).max() for repeat in repeats])
    limit = max(_HUGE_SPIKE**2, _SPIKE**2 * float(peaks.topk(2).values[1]))
    return voxelwise(lambda slab: power(slab) <= limit, repeats) if peaks.max() > limit else peaks.new_ones(()).bool()


def measured_voxels(repeats: Tensor) -> Tensor:
    """False in regions that are zero in some repeats only. A lone zero is a value that was rounded down."""
    measured = repeats != 0
    if not measured.all():
        emptiness = torch.stack([blur((~own).float(), 1.0) for own in measured])
        everywhere = measured.any(0)
        measured |= everywhere & (emptiness - emptiness.amin(0) < 0.2)
    return measured
