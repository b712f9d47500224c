"""What a scan is between the steps of the pipeline: Scan → Repeats → Prepared, or a series' Volumes → Result.

Their tensors are in the working frame: scaled to about 1, and with thick slices along the last axis.
"""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nexdenoise.findings import Findings, NoiseFindings, RepeatChange
from nexdenoise.networks import Encoding
from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.filters import sample
from nexdenoise.physics.noise.model import FULL_COVERAGE, Combined, Coverage, NoiseModel


@dataclass(frozen=True)
class Frame:
    """The way back from the working frame to the scan's own."""

    axes: tuple[int, ...]  # the scan's axis for each working axis
    affine: np.ndarray  # the scan's
    scale: float
    measured: Tensor | None  # false where every repeat is 0; None if nowhere
    invalid: Tensor | None  # true where a repeat is not finite
    background: tuple[Tensor, float] | None = None  # where the scan holds a constant other than 0, and which

    def restore(self, image: Tensor) -> Tensor:
        """Give an image the scan's units, zeros, NaNs and order of axes."""
        image = image * self.scale
        if self.measured is not None:
            image *= self.measured
        if self.background is not None:
            image.masked_fill_(*self.background)
        return self.restore_map(image, scale=False)

    def restore_map(self, image: Tensor, scale: bool = True) -> Tensor:
        """As `restore`, for what has a value in the background too."""
        image = image * self.scale if scale else image
        if self.invalid is not None:
            image.masked_fill_(self.invalid, torch.nan)
        return image.movedim((-3, -2, -1), tuple(axis - 3 for axis in self.axes))


@dataclass(frozen=True)
class Repeats:
    values: Tensor  # (repeat, x, y, z)
    spacing: tuple[float, ...]  # mm
    frame: Frame
    numbers: tuple[int, ...]  # as users count these repeats
    is_signed: bool = False  # real values that are no magnitudes
    has_2d_slices: bool = False  # along the last axis; nothing is known of what lies between them
    may_be_3d: bool = False  # no header says so, but such slices could be a 3D scan's
    coverage: Coverage = FULL_COVERAGE
    changes: tuple[RepeatChange, ...] = ()
    acquired_matrix: tuple[int | None, ...] = (None, None, None)  # as a header states it
    is_part: bool = False  # of a longer scan, whose other parts are brought onto the same first repeat

    @property
    def is_magnitude(self) -> bool:
        return not (self.values.is_complex() or self.is_signed)

    @property
    def trusted(self) -> Tensor:
        """(repeat, x, y, z): where a value is the repeat's own."""
        if self.coverage.trusted is not None:
            return self.coverage.trusted
        everywhere = torch.ones((), dtype=torch.bool, device=self.values.device)
        return (everywhere if self.frame.measured is None else self.frame.measured).expand(self.values.shape)


@dataclass(frozen=True)
class Volumes(Repeats):
    """A series. Each of its `values` is the mean of one contrast's aligned repeats."""

    counts: tuple[int, ...] = ()  # of those repeats


def to_device(value: Any, device: torch.device) -> Any:
    """A stage with its tensors on that device."""
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: to_device(getattr(value, field.name), device) for field in fields(value)})
    return value.to(device) if isinstance(value, Tensor) else value


@dataclass(frozen=True)
class Prepared:
    combined: Combined  # as the network gets it
    average: Tensor  # of the repeats, on the scan's grid; only its magnitude where the phase is not needed
    frame: Frame
    changes: tuple[RepeatChange, ...]
    acquired: Combined | None = None  # if the network works on another grid


@dataclass(frozen=True)
class Context:
    """What goes past the network."""

    encoding: Encoding
    average: Tensor
    frame: Frame
    changes: tuple[RepeatChange, ...]
    acquired: Combined | None = None


@dataclass(frozen=True)
class Result:
    """All that the pipeline found. `image`, `average` and `noise_map` are on the scan's grid and scale.

    They are (x, y, z), or (volume, x, y, z) for a series.
    """

    denoised: Tensor  # at full strength
    aligned_average: Tensor
    noise: NoiseModel
    changes: tuple[RepeatChange, ...]
    frame: Frame
    strength: float

    @property
    def findings(self) -> Findings:
        noise, frame = self.noise, self.frame
        first = self.denoised if self.denoised.ndim == 3 else self.denoised[0]
        signal, sigma = sample(modulus(first)), sample(noise.sigma)
        found = NoiseFindings(
            sigma=float(sigma[signal >= signal.mean()].median()) * frame.scale,
            coils=(noise.floor.coils if noise.floor else 1.0) if noise.is_floor_shown else None,
            is_magnitude=noise.is_floor_shown is not None,
            is_signed=noise.is_signed,
            acquired_matrix=noise.band and tuple(noise.band[frame.axes.index(axis)] for axis in range(3)),
            background=frame.background and frame.background[1],
        )
        return Findings(self.changes, found)

    @property
    def blended(self) -> Tensor:
        """At `strength`, in the working frame."""
        if self.strength == 1:
            return self.denoised
        image = self.aligned_average + self.strength * (self.denoised - self.aligned_average)
        if not image.is_complex():
            return image
        return torch.lerp(modulus(self.aligned_average), modulus(self.denoised), self.strength) * unit(image)

    @property
    def image(self) -> np.ndarray:
        return self.frame.restore(self.blended).cpu().numpy()

    @property
    def average(self) -> np.ndarray:
        """The image at strength 0."""
        return self.frame.restore(self.aligned_average).cpu().numpy()

    @property
    def noise_map(self) -> np.ndarray:
        """σ of one component of the average."""
        return self.frame.restore_map(self.noise.of_average(self.denoised.abs(), self.frame.measured)).cpu().numpy()
