"""The description of image files that a reader makes from their headers, before any voxel is read."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.scan import Acquisition

Item = TypeVar("Item")
Key = TypeVar("Key")

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


class Component(StrEnum):
    """What the values of an image are."""

    MAGNITUDE = "magnitude"
    PHASE = "phase"
    REAL = "real"
    IMAGINARY = "imaginary"
    COMPLEX = "complex"


COMPONENT_LETTERS = {"M": Component.MAGNITUDE, "P": Component.PHASE, "R": Component.REAL, "I": Component.IMAGINARY}


@dataclass(frozen=True, eq=False)
class Grid:
    """The size of a volume in voxels, and its place in the scanner."""

    shape: tuple[int, int, int]
    affine: np.ndarray  # from voxel indices to RAS+ millimetres

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    def difference(self, other: "Grid") -> str | None:
        """How another grid differs, in words; None if its voxels lie where ours do, up to the rounding in headers."""
        if self.shape != other.shape:
            return f"{size_text(self.shape)} voxels against {size_text(other.shape)}"
        corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n - 1) for n in self.shape))])
        distance = np.linalg.norm(corners @ (self.affine - other.affine).T, axis=1).max()
        return None if distance <= 0.05 * min(self.spacing) else f"voxels up to {distance:.3g} mm apart"


@dataclass(frozen=True, eq=False)
class Part:
    """Volumes of one component, such as the magnitude or the phase, on one grid."""

    component: Component
    grid: Grid
    count: int
    sources: tuple[Path, ...]
    slices: Callable[[], Iterator[np.ndarray]]  # every (x, y) slice in the scanner's units, volume after volume
    format: str
    header: Any = None  # what this format's writer needs
    sidecars: tuple[Path, ...] = ()
    patient: str | None = None  # a hash of the identity; None if the files give none
    contrast: Mapping[str, Any] = field(default_factory=dict)  # the settings that repeats must share, where known
    listed: tuple[Mapping[str, Any], ...] = ()  # for each volume, the settings that differ between volumes
    series: SeriesKind | None = None  # the kind of series that its names or headers show
    fields: Callable[[], Mapping[str, Any]] = dict  # reads what a result's sidecar keeps, under BIDS's names
    repeat_number: int | None = None  # from names or headers; pairs a magnitude with its phase
    stated_units: str | None = None  # of phase, from the header
    usual_units: tuple[str, ...] = ()  # of phase, from the vendor's conventions
    is_oriented: bool = True  # False where the files give the voxel size, but no directions or position
    is_result: bool = False  # its header says that this program wrote it
    is_uniform: bool = False  # MP2RAGE's UNI image, a ratio whose background looks like wrapped phase
    is_noise: bool = False  # acquired with no excitation
    label: str = ""  # which image of its DICOM series it is, if there are several: WATER, e2
    remark: str | None = None  # what users must be told about its result
    derived: str | None = None  # what it is, if its header says that it was calculated from images
    agent: Mapping[str, Any] = field(default_factory=dict)  # what its files say of a contrast agent, if one was given
    acquisitions: tuple[Acquisition, ...] = ()  # one for each volume, or none
    sigma: Callable[[], np.ndarray | None] | None = None  # a reconstruction's (x, y, z) σ; call it after `slices`


class Family(NamedTuple):
    """Shared by the scans that are denoised together but get a result each, such as the echoes of one acquisition."""

    name: str
    key: object


@dataclass(frozen=True, eq=False)
class Candidate:
    """The parts that probably make up one scan. `assemble` checks them against one another."""

    name: str
    subject: str
    parts: tuple[Part, ...]
    variant: str = ""  # tells apart the echoes and other contrasts of one acquisition
    family: Family | None = None
    study: str = ""  # its DICOM study
    noise: tuple["Candidate", ...] = ()  # its noise scans

    @property
    def session(self) -> str | Path:
        """Equal for scans that were probably acquired together: a DICOM study, or a folder."""
        return self.study or self.parts[0].sources[0].absolute().parent


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items by their keys, both in the order in which they come."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def natural_key(name: str) -> str:
    """A sort key that orders numbers by value, so that e2 comes before e10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def size_text(lengths: tuple[float, ...]) -> str:
    """For example: 256×256×180."""
    return "×".join(f"{length:.3g}" if isinstance(length, float) else str(length) for length in lengths)


def opaque_key(*values: object) -> str:
    """A short, stable hash that tells values apart without revealing them, as patient details must not be."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]
