"""Find the voxels of aligned repeats that are plainly corrupted: zeros, spikes and dropped slices."""

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, power
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import tissue_of

_SPIKE, _LARGEST_SPIKE = 1.5, 27  # times the brightest voxel of any other repeat; voxels
_SLICE_POWER_RATIO = 1.4  # between two repeats, from which a slice is examined
_SLICE_DIFFERENCE = 2.0  # times the usual difference between the two, which most of a corrupted slice exceeds
_FEWEST_SLICE_VOXELS, _LEAST_TISSUE = 50, 0.25  # a slice with less tissue, or less of an average slice's, is not judged


def measured_voxels(repeats: Tensor) -> Tensor:
    """For (repeat, x, y, z): false in regions that are zero in some repeats only. A lone zero was merely rounded."""
    measured = repeats != 0
    if not measured.all():
        emptiness = torch.stack([blur((~own).float(), 1.0) for own in measured])
        measured |= measured.any(0) & (emptiness - emptiness.amin(0) < 0.2)
    return measured


def spikes(repeats: Tensor) -> Tensor | None:
    """For (repeat, x, y, z): true in a few voxels of one repeat that far exceed all of the others. None if none do."""
    highest, second = torch.stack([voxelwise(power, repeat).max() for repeat in repeats]).topk(2).values.tolist()
    if highest <= _SPIKE**2 * second:
        return None
    found = voxelwise(lambda slab: power(slab) > _SPIKE**2 * second, repeats)
    return found if found.count_nonzero() <= _LARGEST_SPIKE else None  # a larger spot may be anatomy


def corrupted_slices(first: Tensor, second: Tensor, usable: Tensor, axes: list[int]) -> list[tuple[int, int, int]]:
    """Slices in which one of two magnitudes lost its signal or has stripes, while the other is like its neighbours.

    Args:
        first, second: registered (x, y, z) magnitudes.
        usable: the voxels that both have.
        axes: those along which the scan may have been acquired slice by slice.

    Returns:
        For each such slice: the repeat (0 or 1), the axis and the index.
    """
    lines = torch.stack([usable.float(), first.square().mul_(usable), second.square().mul_(usable)])
    rows = lines.sum(3)
    profiles = torch.cat([rows.sum(2), rows.sum(1), lines.sum((1, 2))], 1).cpu().split(list(first.shape), 1)
    suspects = []
    for axis in axes:
        counts, powers = profiles[axis][0], (profiles[axis][1:] / profiles[axis][0].clamp_min(1) + TINY).log()
        gaps = (powers[0] - powers[1]).abs().exp()
        sound = ((gaps < _SLICE_POWER_RATIO) & (counts > 0)).nonzero()[:, 0]
        for index in (gaps >= _SLICE_POWER_RATIO).nonzero()[:, 0].tolist() if len(sound) > len(gaps) / 2 else ():
            misses = (powers[:, index] - powers[:, sound[(sound - index).abs().argsort()[:2]]].mean()).abs()
            if misses.max() > 2 * misses.min():
                suspects.append((int(misses.argmax()), axis, index))
    if not suspects:
        return []
    # Most of the slice's tissue must differ by more than usual, as a lesion in one repeat changes only a part.
    differences = (first - second).abs_().masked_fill_(~(tissue_of(blur(first + second, 1.5)) & usable), torch.nan)
    least = _SLICE_DIFFERENCE * sample(differences).nanmedian()
    tissue_voxels = differences.isfinite().count_nonzero()

    def is_corrupted(axis: int, index: int) -> bool:
        plane, average = differences.select(axis, index), tissue_voxels / first.shape[axis]
        has_tissue = plane.isfinite().count_nonzero() >= average.mul(_LEAST_TISSUE).clamp_min(_FEWEST_SLICE_VOXELS)
        return bool(has_tissue and plane.nanmedian() > least)

    return [(repeat, axis, index) for repeat, axis, index in suspects if is_corrupted(axis, index)]
