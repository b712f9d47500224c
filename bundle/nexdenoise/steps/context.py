"""What the steps hand to each other. Tensors are in the working frame: scaled to about 1, with thick slices last."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nexdenoise.findings import NoiseSource, RepeatChange
from nexdenoise.physics.noise.averaging import ALL_VALID, Validity
from nexdenoise.physics.noise.model import NoisyImage


@dataclass(frozen=True)
class Frame:
    """The working frame of a scan, and the way back to the scan's own.

    Attributes:
        axes: the scan's axis for each working axis.
        affine: the scan's, from voxel indices to RAS+ mm.
        scale: by which the scan was divided.
        measured: false where every volume is 0. None if nowhere.
        invalid: true where the scan is not finite. None if nowhere.
        background: where the scan holds a constant other than 0, and that constant.
        is_signed: its values are real, and no magnitudes.
    """

    axes: tuple[int, ...]
    affine: np.ndarray
    scale: float
    measured: Tensor | None = None
    invalid: Tensor | None = None
    background: tuple[Tensor, float] | None = None
    is_signed: bool = False

    @property
    def spacing(self) -> tuple[float, ...]:
        """The voxel size in mm, along the working axes."""
        return tuple(np.linalg.norm(self.affine[:3, list(self.axes)], axis=0).tolist())

    def to_working_axes(self, image: Tensor) -> Tensor:
        """A view of (…, x, y, z) with its axes in the working order."""
        return image.movedim(tuple(axis - 3 for axis in self.axes), (-3, -2, -1))

    def to_scan_axes(self, image: Tensor) -> Tensor:
        """The inverse of `to_working_axes`."""
        return image.movedim((-3, -2, -1), tuple(axis - 3 for axis in self.axes))

    def restore(self, image: Tensor, keep_background: bool = True) -> Tensor:
        """Give (…, x, y, z) the scan's units, NaNs and axes, and with `keep_background` its zeros and constant."""
        image = image * self.scale
        if keep_background and self.measured is not None:
            image *= self.measured
        if keep_background and self.background is not None:
            image.masked_fill_(*self.background)
        if self.invalid is not None:
            image.masked_fill_(self.invalid, torch.nan)
        return self.to_scan_axes(image)


@dataclass(frozen=True)
class KnownNoise:
    """What is known of the noise without estimating it.

    Attributes:
        source: where `sigma` comes from.
        sigma: (x, y, z), of one component of one repeat.
        coils: the number N of a root sum of squares.
        mask: the voxels in which `sigma` was measured, if that is not all.
    """

    source: NoiseSource = NoiseSource.ESTIMATED
    sigma: Tensor | None = None
    coils: float | None = None
    mask: Tensor | None = None


@dataclass(frozen=True)
class Repeats:
    """A scan from loading until its noise is estimated.

    Attributes:
        values: (volume, x, y, z). Once a series is aligned, each is the mean of one contrast's repeats.
        frame: the way back to the scan.
        numbers: of the volumes, as users count them.
        contrasts: for a series, which contrast each acquired volume is a repeat of.
        is_time_series: true if its files mark it as fMRI or ASL, false if they state different contrasts, else None.
        has_2d_slices: along the last axis; nothing is known of what lies between them.
        may_be_3d: no header says so, but such slices could be a 3D scan's.
        stated_matrix: the acquired matrix, as far as a header states it.
        known_noise: from MeasureNoise.
        validity, changes: from AlignRepeats.
        zero_filled: from ToAcquiredGrid. If it changed the grid, this holds the repeats' average on the scan's.
    """

    values: Tensor
    frame: Frame
    numbers: tuple[int, ...]
    contrasts: tuple[int, ...] = ()
    is_time_series: bool | None = None
    has_2d_slices: bool = False
    may_be_3d: bool = False
    stated_matrix: tuple[int | None, ...] = (None, None, None)
    known_noise: KnownNoise = KnownNoise()
    validity: Validity = ALL_VALID
    changes: tuple[RepeatChange, ...] = ()
    zero_filled: "Repeats | None" = None

    @property
    def is_magnitude(self) -> bool:
        return not (self.values.is_complex() or self.frame.is_signed)

    @property
    def valid(self) -> Tensor:
        """(repeat, x, y, z): where a value is the repeat's own."""
        if self.validity.valid is not None:
            return self.validity.valid
        everywhere = torch.ones((), dtype=torch.bool, device=self.values.device)
        return (everywhere if self.frame.measured is None else self.frame.measured).expand(self.values.shape)

    @property
    def counts(self) -> list[float]:
        """How many acquired repeats go into each volume of the result."""
        return np.bincount(self.contrasts).tolist() if self.contrasts else [len(self.values) * self.validity.averaged]

    def average(self) -> Tensor:
        """(volume, x, y, z): the plain mean of aligned repeats, or the volumes of an aligned series."""
        return self.values if self.contrasts or len(self.values) == 1 else self.values.mean(0, keepdim=True)


@dataclass(frozen=True)
class Context:
    """All that goes past the network: the way back from its stack of images to the result.

    Attributes:
        frame, changes, is_time_series, is_magnitude: as in Repeats.
        counts: how many acquired repeats went into each volume.
        source: where σ comes from.
        average: (volume, x, y, z), the plain average on the scan's grid; a magnitude unless the phase is needed.
        measured: the weighted average on the acquired grid, and its noise.
        phasor: the smooth phase that AddComplexParts took out.
        series: each series that SeriesToComponents replaced, with its (component, volume) weights.
        unresampled: the stack as it was before Resample.
        stack: the images that the network corrects.
        noise_left: the share of the removed noise that LeaveNoiseInTimeSeries put back.
        result: (volume, x, y, z), as FromWorkingFrame got it.
    """

    frame: Frame
    changes: tuple[RepeatChange, ...]
    is_time_series: bool | None
    is_magnitude: bool
    counts: list[float]
    source: NoiseSource
    average: Tensor
    measured: NoisyImage
    phasor: Tensor | None = None
    series: tuple[tuple[NoisyImage, Tensor], ...] = ()
    unresampled: tuple[NoisyImage, ...] = ()
    stack: tuple[NoisyImage, ...] = ()
    noise_left: float = 0.0
    result: Tensor | None = None

    @property
    def is_series(self) -> bool:
        return self.measured.values.ndim == 4

    @property
    def is_zero_filled(self) -> bool:
        return self.measured.values.shape[-3:] != self.average.shape[1:]


def to_device(value: Any, device: torch.device) -> Any:
    """A tensor, or a dataclass with all its tensors, on that device."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: to_device(getattr(value, field.name), device) for field in fields(value)})
    return value.to(device) if isinstance(value, Tensor) else value
