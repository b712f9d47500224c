"""Sort an MRD file's records, be they k-space lines or images, into the slices and volumes of one grid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import positive
from nexdenoise.io.base.guards import check_grid
from nexdenoise.io.base.parts import LPS_TO_RAS, Component, Grid, Part, opaque_key
from nexdenoise.io.base.series_kinds import SeriesKind, marked_kind
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.scan import Acquisition

KIND = "an MRD file"
COUNTERS = ("contrast", "set", "repetition", "phase", "average")  # that tell volumes apart, slowest first
_TOLERANCE = 0.02  # mm


@dataclass(frozen=True, eq=False)
class Layout:
    path: Path
    header: Header
    grid: Grid  # x is the readout and y the phase encoding
    unoriented: nib.Nifti1Header | None  # if the records state no geometry
    slab: np.ndarray  # of each record: its 2D slice, in spatial order; 0 in 3D
    volume: np.ndarray  # of each record: its row in `counters`
    counters: np.ndarray  # (volume, COUNTERS)

    @property
    def series(self) -> SeriesKind | None:
        """What the volumes are, unless they are repeats or echoes."""
        _, sets, repetitions, phases, _ = np.ptp(self.counters, axis=0)
        if self.header.texts("diffusionDimension"):
            return SeriesKind.DIFFUSION
        names = self.header.texts("protocolName", "sequence_type")
        marked = marked_kind(names, ["EP"] if "epi" in self.header.texts("trajectory") else [])
        return SeriesKind.CINE if phases else SeriesKind.OTHER if sets else marked if repetitions else None

    def part(self, component: Component, slices: Callable[[], Iterator[np.ndarray]], counters: np.ndarray) -> Part:
        """The volumes that have these rows of counters."""
        echo_times, patient = self.header.numbers("TE"), self.header.texts("patientID", "patientName")
        return Part(
            component,
            self.grid,
            len(counters),
            (self.path,),
            slices,
            "mrd",
            self.unoriented,
            patient=opaque_key("mrd", patient[0]) if patient else None,
            contrast=self.header.settings(),
            listed=tuple({"echo": row[0], "set": row[1], "cardiac phase": row[3]} for row in counters.tolist()),
            series=self.series,
            is_oriented=self.unoriented is None,
            acquisitions=tuple(
                Acquisition(echo_time=positive(dict(enumerate(echo_times)).get(echo), 1e-3)) for echo in counters[:, 0]
            ),
        )


def unoriented_header(shape: tuple[int, ...], spacing: tuple[float, ...]) -> nib.Nifti1Header:
    """With neither a qform nor an sform, a NIfTI result has the voxel size and claims no orientation."""
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_zooms(spacing)
    header.set_xyzt_units("mm")
    return header


def arrange(
    path: Path, header: Header, heads: np.ndarray, counters: np.ndarray, matrix: np.ndarray, spacing: np.ndarray
) -> Layout:
    """Place records by their own geometry.

    Args:
        heads: the records' headers, with a `position` and three directions in LPS.
        counters: the records' `slice` and COUNTERS.
        matrix: voxels of one slab along x, y and z. The voxel at index n // 2 lies at the record's position.
        spacing: the voxel size along x, y and z, in mm.
    """
    directions = np.stack([heads[name] for name in ("read_dir", "phase_dir", "slice_dir")], -1).astype(float)
    positions, slab = heads["position"].astype(float), np.unique(counters["slice"], return_inverse=True)[1]
    # Slice counters follow the order of excitation, which is often interleaved.
    _, firsts, by_position = np.unique((positions @ directions[0, :, 2]).round(2), True, True)
    is_oriented = abs(abs(np.linalg.det(directions[0])) - 1) < 0.01 and len(firsts) > slab.max()
    is_stack, affine = np.allclose(directions, directions[0], atol=1e-3), np.eye(4)
    affine[:3, :3] = directions[0] * spacing
    if is_oriented:
        slab, first = by_position, positions[firsts[0]]
        affine[:3, 3] = first - affine[:3, :3] @ (matrix // 2)
        if slab.max():
            affine[:3, 2] = (positions[firsts[-1]] - first) / slab.max()
        is_stack &= np.allclose(positions, first + np.outer(slab, affine[:3, 2]), atol=_TOLERANCE)
    if not is_stack or (slab.max() and matrix[2] > 1):
        raise unsupported(path, "not one slab or one stack of parallel, evenly spaced slices")
    shape = (int(matrix[0]), int(matrix[1]), int(matrix[2] * (slab.max() + 1)))
    unoriented = None if is_oriented else unoriented_header(shape, tuple(spacing))
    grid = Grid(shape, LPS_TO_RAS @ affine if unoriented is None else unoriented.get_base_affine())
    volumes, volume = np.unique(np.stack([counters[name] for name in COUNTERS], 1), axis=0, return_inverse=True)
    check_grid(path, grid, len(volumes))
    return Layout(path, header, grid, unoriented, slab, volume.ravel(), volumes)


def unsupported(path: Path, cause: str) -> Refusal:
    return Refusal(f"{path}: {cause}. Reconstruct it elsewhere, and give each repeat as a complex NIfTI image.")
