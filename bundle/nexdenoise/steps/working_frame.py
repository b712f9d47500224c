"""Into the working frame, where a scan is scaled to about 1 and has thick slices along its last axis, and back."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from monai.data import MetaTensor
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import join_complex, split_complex
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise.averaging import ALL_VALID
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import is_masked, percentile_99
from nexdenoise.scan import FEW_SLICES, MAX_REPEATS, Acquisition, Scan, is_thick
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context, Frame, Repeats

_NEAR_ZERO = 0.01  # of the 99th percentile. Interpolation takes a magnitude a little below zero,
_MOST_RINGING = 0.02  # but in no larger share of its voxels than this.
_WIDEST_RANGE = 10_000  # times the 99th percentile
_PLATEAU = 5  # voxels along the side of a square of one value
_WIDEST_SPACING = 1.05  # of slices with no gap, over their thickness
_THICK = 1.5  # times the smallest side of a voxel
_THINNEST_SLICE, _THICKEST_PARTITION = 2.0, 3.0  # mm, of 2D and of 3D scans where no header says which it is


@dataclass(frozen=True)
class CheckInput(Transform):
    """Refuse a `scan` whose number or kind of repeats does not suit the `network`, or `complex_output`."""

    network: DenoisingNetwork
    complex_output: bool = False

    def __call__(self, data: Data) -> Data:
        scan: Scan = data["scan"]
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
        return data


@dataclass(frozen=True)
class ToWorkingFrame(Transform):
    """`image`, as LoadScan gives it, becomes Repeats on the device of `network`. See `to_working_frame`."""

    network: DenoisingNetwork | None = None

    def __call__(self, data: Data) -> Data:
        image, scan = data["image"], data["scan"]
        if len(image) != len(scan.repeats) * (1 + scan.is_complex) or image.ndim != 4:
            raise Refusal(f"a transform changed the scan's channels to {tuple(image.shape)}. Keep their number.")
        values = image.as_tensor().to("cpu" if self.network is None else self.network.device, torch.float32)
        values = join_complex(values) if scan.is_complex else values
        repeats = to_working_frame(values, replace(scan, affine=image.affine.numpy()), in_place=scan.is_complex)
        validity = data.get("validity", ALL_VALID)
        if (lost := validity.phase_lost) is not None:
            lost = repeats.frame.to_working_axes(lost).to(values.device) if lost.shape == values.shape[1:] else None
        repeats = replace(repeats, validity=replace(validity, phase_lost=lost), changes=data.get("changes", ()))
        return {**data, "image": repeats}


class FromWorkingFrame(Transform):
    """`pred` becomes a real MetaTensor of (channel, x, y, z) on the CPU, with the scan's units, axes and affine.

    Its channels are as LoadScan gives them, so MONAI's own transforms can follow.
    """

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        if not data["pred"].sum().isfinite():
            raise Refusal("the result is not finite. Use other weights, or report this as a fault.")
        image = context.frame.restore(data["pred"]).cpu()
        image = MetaTensor(split_complex(image) if image.is_complex() else image, torch.as_tensor(context.frame.affine))
        return {**data, "pred": image, "context": replace(context, result=data["pred"])}


def to_working_frame(volumes: Tensor, scan: Scan, in_place: bool = False) -> Repeats:
    """Divide (volume, x, y, z) by their 99th percentile, and put an axis of few or thick slices last, as in training.

    A constant background and voxels that are not finite become 0, and count as not measured. `scan` gives the
    geometry and the headers. With `in_place`, `volumes` may be overwritten.
    """
    shape, axes = volumes.shape[1:], [0, 1, 2]
    axes.sort(key=lambda axis: (max(0, FEW_SLICES - shape[axis]), is_thick(scan.spacing, axis)))
    values = volumes.permute(0, *(axis + 1 for axis in axes))
    values = values.contiguous() if in_place else values.clone(memory_format=torch.contiguous_format)
    if (background := _constant_background(values)) is not None:
        values.masked_fill_(background[0], 0)
    scale, invalid = percentile_99(values), None
    if not math.isfinite(largest := _largest_part(values)):
        invalid = ~values.isfinite() if scan.is_series else ~values.isfinite().all(0)
        largest = _largest_part(values.masked_fill_(invalid, 0))
    if largest > _WIDEST_RANGE * scale:
        raise Refusal(
            f"its largest value, {largest:.3g}, is over {_WIDEST_RANGE:,} times its 99th percentile, and would "
            "corrupt the voxels around it. Set such values to NaN; if they are a small object, crop the scan to it."
        )
    values.mul_(1 / scale)
    measured = voxelwise(lambda slab: functools.reduce(torch.logical_or, slab != 0), values)
    is_shifted = background is not None and background[1] < -_NEAR_ZERO * scale  # as z-scoring leaves it
    is_signed = not values.is_complex() and (scan.acquisition.is_ratio or is_shifted or any(map(_is_signed, values)))
    if is_signed:
        measured = ~is_masked(~measured) if background is None else ~(is_masked(~measured) | background[0])
        if invalid is not None and invalid.ndim == 3:
            measured &= ~invalid
    frame = Frame(tuple(axes), scan.affine, scale, None if measured.all() else measured, invalid, background, is_signed)
    acquisition = scan.acquisition
    is_unstated = acquisition.is_2d is None and acquisition.slice_thickness is None
    weightings = {(one.b_value, one.echo_time, one.inversion_time) for one in scan.acquisitions}
    return Repeats(
        values,
        frame,
        numbers=tuple(range(1, len(values) + 1)),
        contrasts=scan.contrasts,
        is_time_series=scan.is_time_series or (False if len(weightings) > 1 else None),
        has_2d_slices=_are_2d_slices(frame.spacing, acquisition),
        may_be_3d=is_unstated and frame.spacing[2] <= _THICKEST_PARTITION,
        stated_matrix=tuple(acquisition.acquired_matrix[axis] for axis in axes),
    )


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
    # Saturated tissue is flat too, at a value that the rest of the image comes up to but does not pass.
    highest = planes.nan_to_num(-math.inf, -math.inf).max()
    is_saturated = planes.where(planes < highest, -math.inf).max() > 0.95 * highest
    if not len(plateaus := plateaus[(plateaus != 0) & ~(is_saturated & (plateaus == highest))].cpu()):
        return None
    constant = float(plateaus.mode().values)
    is_equal = functools.reduce(torch.logical_and, (repeat == constant for repeat in values))
    # Noise in whole numbers meets the value too, but seldom in a quarter of a voxel's neighbours.
    background = is_equal & (blur(is_equal.float(), 1.0) > 0.25)
    return (background, constant) if background.any() else None


def _is_signed(volume: Tensor) -> bool:
    """Whether negative values are common or form a region. A magnitude has at most scattered ones."""
    negative = volume < -_NEAR_ZERO
    if not negative.any():
        return False
    is_common = sample(negative).count_nonzero() > _MOST_RINGING * sample(volume).count_nonzero()
    return bool(is_common or blur(negative.float(), 1.5).max() > 0.5)
