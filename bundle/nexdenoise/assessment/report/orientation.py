"""Which way a scan's voxel axes run in the patient."""

import itertools
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from nexdenoise.scan import Scan


@dataclass(frozen=True)
class Orientation:
    """The voxel axes nearest to left, posterior and inferior; in stored order if the orientation is not known."""

    axes: tuple[int, ...]
    flipped: tuple[bool, ...]  # for each of `axes`: it is stored in the opposite direction
    is_known: bool
    tilt_degrees: float = 0.0  # of the voxel axis that is furthest from its anatomical one
    shear_degrees: float = 0.0  # the most that two voxel axes depart from a right angle

    def apply(self, volume: np.ndarray) -> np.ndarray:
        """Reorient an (x, y, z) volume to these axes, without copying it."""
        return np.flip(volume.transpose(self.axes), tuple(np.flatnonzero(self.flipped)))


def orientation_of(scan: Scan) -> Orientation:
    directions = -scan.affine[:3, :3] / scan.spacing  # towards left, posterior and inferior
    shear = float(np.degrees(np.arcsin(np.abs(np.triu(directions.T @ directions, 1)).max().clip(max=1))))
    if _is_placeholder(scan):
        return Orientation((0, 1, 2), (False,) * 3, is_known=False)
    left, _, right = np.linalg.svd(directions)
    rotation, rows = left @ right, np.arange(3)
    # Try every order of the axes: choosing them one at a time can mirror a steeply oblique scan.
    axes = max(itertools.permutations(range(3)), key=lambda order: np.abs(rotation[rows, order]).sum())
    tilt = float(np.degrees(np.arccos(np.abs(directions[rows, axes]).min().clip(max=1))))
    return Orientation(axes, tuple((rotation[rows, axes] < 0).tolist()), True, tilt, shear)


def _is_placeholder(scan: Scan) -> bool:
    """Whether the file has no qform or sform, or only voxel sizes with the first voxel at the origin."""
    header = scan.header[0] if scan.header else None
    if isinstance(header, nib.Nifti1Header) and not (header["qform_code"] or header["sform_code"]):
        return True
    return bool(np.array_equal(scan.affine, np.diag(scan.affine.diagonal())))
