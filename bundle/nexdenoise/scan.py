"""A scan in memory: its repeats, its geometry, how it was acquired and where it came from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

FEW_SLICES = 8
MAX_REPEATS = 16  # in memory at once
GROUP_SIZE = 6  # repeats that are read at a time from a longer scan


@dataclass(frozen=True)
class Acquisition:
    """How a volume was acquired. None where its files do not say."""

    echo_time: float | None = None  # s
    inversion_time: float | None = None  # s
    b_value: float | None = None  # s/mm²
    diffusion_direction: tuple[float, float, float] | None = None  # in RAS+; of length 1, unless a .bvec says otherwise
    time_step: float | None = None  # s, from one volume to the next
    acquired_matrix: tuple[int | None, int | None, int | None] = (None, None, None)  # along x, y, z; not zero-filled
    is_2d: bool | None = None  # excited slice by slice, and not encoded as one slab
    slice_thickness: float | None = None  # mm; less than the spacing where there are gaps
    partial_fourier: float | None = None  # the share of k-space that was acquired; 1 for all of it
    trigger_time: float | None = None  # s, from the heartbeat to a phase of a cine
    labelling: str | None = None  # of an ASL volume: label, control or m0scan
    is_ratio: bool = False  # of two images, as MP2RAGE's uniform one is. It has no floor.


@dataclass(frozen=True)
class Scan:
    """Volumes on one grid, in the scanner's units."""

    repeats: np.ndarray  # (repeat, x, y, z): complex64, or float32 for magnitudes
    affine: np.ndarray  # (4, 4), from voxel indices to RAS+ millimetres
    name: str = "scan"  # safe as a file name, and free of patient details
    sources: tuple[Path, ...] = ()
    header: Any = field(default=None, repr=False)  # what a writer needs to keep the source's geometry and identity
    acquisitions: tuple[Acquisition, ...] = ()  # one for each volume, or none
    contrasts: tuple[int, ...] = ()  # of a series: which one each volume is a repeat of, counted as they appear
    is_time_series: bool = False  # its files mark it as fMRI or ASL, whose users test for changes over time
    noise_volumes: np.ndarray | None = None  # (volume, x, y, z), acquired with no excitation: real or complex
    sigma: np.ndarray | None = None  # (x, y, z): σ of one component of one repeat, where a reconstruction implies it
    volume_index: int | None = None  # its place in the series that it was split from, if it was

    @property
    def spacing(self) -> tuple[float, ...]:
        """Voxel size in millimetres."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def is_complex(self) -> bool:
        return bool(np.iscomplexobj(self.repeats))

    @property
    def is_series(self) -> bool:
        """Whether its volumes are several contrasts or time points, and not all repeats of one image."""
        return bool(self.contrasts)

    @property
    def acquisition(self) -> Acquisition:
        """The first volume's, which repeats share."""
        return self.acquisitions[0] if self.acquisitions else Acquisition()

    def without_voxels(self) -> "Scan":
        """The same shape, type and headers, in no memory. Every voxel reads as 0."""
        return replace(self, repeats=np.broadcast_to(self.repeats.dtype.type(0), self.repeats.shape))

    def split_contrasts(self) -> list["Scan"]:
        """Each contrast of a series as a scan of its repeats. A contrast of one volume is not copied."""

        def part(volume: int, indices: list[int]) -> Scan:
            repeats = self.repeats[indices] if len(indices) > 1 else self.repeats[indices[0]][None]
            acquisitions = tuple(self.acquisitions[index] for index in indices if self.acquisitions)
            alone = replace(self, contrasts=(), is_time_series=False, volume_index=volume)
            return replace(alone, repeats=repeats, acquisitions=acquisitions)

        return [part(*numbered) for numbered in enumerate(repeats_of_each(self.contrasts))]


def repeats_of_each(contrasts: Sequence[int]) -> list[list[int]]:
    """For each contrast, as they appear, the indices of its volumes."""
    members = defaultdict(list)
    for index, contrast in enumerate(contrasts):
        members[contrast].append(index)
    return list(members.values())


def first_repeats(contrasts: Sequence[int]) -> list[int]:
    """The volume at which each contrast first appears."""
    return np.unique(contrasts, return_index=True)[1].tolist()


def is_thick(spacing: Sequence[float], axis: int) -> bool:
    """Whether voxels of this `spacing` are slices along `axis`. Training and inference both put such an axis last."""
    return spacing[axis] > 1.4 * min(spacing)
