"""The first steps: from files or a Scan to Repeats in the working frame."""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan, read_scan
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import bright_end, is_masked
from nexdenoise.scan import FEW_SLICES, MAX_REPEATS, Acquisition, Scan, is_thick
from nexdenoise.steps.stages import Frame, Repeats

# Of the bright end. Interpolation takes a magnitude a little below zero, in scattered voxels.
_NEAR_ZERO, _DEEPEST_RINGING, _MOST_SCATTERED = 0.01, 0.25, 0.02
_WIDEST_RANGE = 10_000  # times the bright end
_PLATEAU, _MOSTLY = 5, 0.25  # voxels along a square's side; a share of the neighbours
_WIDEST_SPACING = 1.05  # of slices with no gap, over their thickness
_THICK = 1.5  # times the smallest side of a voxel
_THINNEST_SLICE, _THICKEST_PARTITION = 2.0, 3.0  # mm, of 2D and of 3D scans where no header says which it is


class LoadScan(Transform):
    """The Scan of `image`: a path, several paths, a FoundScan or a Scan. MONAI's loader drops the imaginary part."""

    def __call__(self, data: Mapping[str, Any]) -> Scan:
        source = data["image"]
        if isinstance(source, FoundScan):
            return source.load()
        if isinstance(source, Scan):
            return source
        return read_scan([Path(source)] if isinstance(source, str | Path) else [Path(path) for path in source])


class CheckKind(Transform):
    """Refuse a number or kind of repeats that the network, or complex output, cannot be had from."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, scan: Scan) -> Scan:
        if (count := max(Counter(scan.contrasts).values(), default=len(scan.repeats))) > MAX_REPEATS:
            raise Refusal(
                f"its last axis holds {count} repeats, and the limit is {MAX_REPEATS}. "
                "If the volumes differ, use --series to denoise them together, or --each for one by one."
            )
        if self.complex_output and not scan.is_complex:
            raise Refusal(
                "--complex needs the phase, and this scan has only magnitudes. Add its phase or drop --complex."
            )
        self.network.check_input(count, scan.is_complex)
        return scan


class ToWorkingFrame(Transform):
    """Divide by the bright end, on the device of `network`. Voxels that are not finite in every repeat become 0.

    An axis of very few or of thick slices moves to the end, where training had it.
    """

    def __init__(self, network: DenoisingNetwork | None = None) -> None:
        self.network = network

    def __call__(self, scan: Scan) -> Repeats:
        shape, axes = scan.repeats.shape[1:], [0, 1, 2]
        axes.sort(key=lambda axis: (max(0, FEW_SLICES - shape[axis]), is_thick(scan.spacing, axis)))
        source = torch.from_numpy(scan.repeats).permute(0, *(axis + 1 for axis in axes))
        device = "cpu" if self.network is None else self.network.device
        values = source.to(device, memory_format=torch.contiguous_format, copy=True)
        if (background := _constant_background(values)) is not None:
            values.masked_fill_(background[0], 0)
        scale, invalid = bright_end(values), None
        if not math.isfinite(largest := _largest_part(values)):
            invalid = ~values.isfinite() if scan.is_series else ~values.isfinite().all(0)
            largest = _largest_part(values.masked_fill_(invalid, 0))
        if largest > _WIDEST_RANGE * scale:
            raise Refusal(
                f"its largest value, {largest:.3g}, is over {_WIDEST_RANGE:,} times its 99th percentile, and would "
                "spoil the voxels around it. Set such values to NaN; if they are a small object, crop the scan to it."
            )
        values.mul_(1 / scale)
        measured = voxelwise(lambda slab: functools.reduce(torch.logical_or, slab != 0), values)
        is_shifted = background is not None and background[1] < -_NEAR_ZERO * scale  # as z-scoring leaves it
        is_signed = not values.is_complex() and (
            scan.acquisition.is_ratio or is_shifted or any(map(_is_signed, values))
        )
        if is_signed:
            measured = ~is_masked(~measured) if background is None else ~(is_masked(~measured) | background[0])
            if invalid is not None and invalid.ndim == 3:
                measured &= ~invalid
        elif not values.is_complex():
            values.clamp_min_(0)
        frame = Frame(tuple(axes), scan.affine, scale, None if measured.all() else measured, invalid, background)
        spacing, numbers = tuple(scan.spacing[axis] for axis in axes), tuple(range(1, len(values) + 1))
        is_unstated = scan.acquisition.is_2d is None and scan.acquisition.slice_thickness is None
        may_be_3d = is_unstated and spacing[2] <= _THICKEST_PARTITION
        are_slices, matrix = _are_2d_slices(spacing, scan.acquisition), scan.acquisition.acquired_matrix
        stated = tuple(matrix[axis] for axis in axes)
        return Repeats(values, spacing, frame, numbers, is_signed, are_slices, may_be_3d, acquired_matrix=stated)


def _largest_part(values: Tensor) -> float:
    """The largest size of a real or imaginary part; NaN if there is one."""
    return float(torch.stack((torch.view_as_real(values) if values.is_complex() else values).aminmax()).abs().max())


def _are_2d_slices(spacing: Sequence[float], acquisition: Acquisition) -> bool:
    """Whether the last axis has gaps, or slices too thick to interpolate between. A 3D scan has neither."""
    if acquisition.is_2d is False:
        return False
    has_gaps = spacing[2] > _WIDEST_SPACING * (acquisition.slice_thickness or math.inf)
    is_slab = spacing[2] >= _THICK * min(spacing)
    return has_gaps or (is_slab and (acquisition.is_2d or spacing[2] >= _THINNEST_SLICE))


def _constant_background(values: Tensor) -> tuple[Tensor, float] | None:
    """Where every repeat holds one value other than 0, as padding, a mask or z-scoring leave it, and that value."""
    if values.is_complex() or min(values.shape[1:3]) < _PLATEAU:
        return None
    planes = values[0, :, :, :: max(1, values.shape[3] // 16)]
    squares = planes.unfold(0, _PLATEAU, _PLATEAU).unfold(1, _PLATEAU, _PLATEAU).flatten(3)
    plateaus = squares[(squares == squares[..., :1]).all(-1)][:, 0]
    if not len(plateaus := plateaus[plateaus != 0].cpu()):
        return None
    constant = float(plateaus.mode().values)
    is_equal = functools.reduce(torch.logical_and, (repeat == constant for repeat in values))
    # Noise in whole numbers meets the value too, but seldom in most of a voxel's neighbours.
    background = is_equal & (blur(is_equal.float(), 1.0) > _MOSTLY)
    return (background, constant) if background.any() else None


def _is_signed(volume: Tensor) -> bool:
    """Whether negative values are noise about zero or true signal, and not just a magnitude's ringing."""
    if (lowest := float(volume.min())) >= 0:
        return False
    is_common = (sample(volume) < -_NEAR_ZERO).float().mean() > _MOST_SCATTERED
    return lowest < -_DEEPEST_RINGING or bool(is_common or blur(volume, 1.0).min() < -_NEAR_ZERO)
