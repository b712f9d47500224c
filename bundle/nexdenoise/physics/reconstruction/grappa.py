"""Unfold regular undersampling by GRAPPA (Griswold et al., 2002), applied as weights in the image domain.

Each voxel is then a weighted sum of the aliased coil images, so its noise is Gaussian and its σ is known exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nexdenoise.errors import Refusal

CALIBRATION_SIZE = 32  # the most lines along an axis, at the centre of k-space, that calibrate the coils
_REGULARISATION = 5e-5  # of the mean power. With many coils, there can be fewer equations than unknowns.


class Lattice(NamedTuple):
    """Regular sampling: every `y`-th line and `z`-th partition, moved by `shift` partitions a line (CAIPIRINHA)."""

    y: int = 1
    z: int = 1
    shift: int = 0

    @property
    def acceleration(self) -> int:
        return self.y * self.z

    def interleave(self, kz: np.ndarray, ky: np.ndarray) -> np.ndarray:
        """Which of the shifted copies of the lattice each line lies on; 0 for the copy through the origin."""
        return ky % self.y * self.z + (kz - ky // self.y * self.shift) % self.z


def fit_kernel(calibration: np.ndarray, lattice: Lattice) -> np.ndarray:
    """The kernel (kz, ky, kx, source coil, target coil) that fills the gaps of zero-filled k-space.

    `calibration` is (repeat, kz, ky, kx, coil), with white noise, and zero where it was not acquired.
    """
    # Noise in the calibration data shrinks the kernel, which loses signal. So the repeats are summed in phase,
    # as their first principal component, and each patch of k-space is weighted by its power.
    repeats, coils = calibration.reshape(len(calibration), -1), calibration.shape[-1]
    block = np.tensordot(np.linalg.eigh(repeats @ repeats.conj().T)[1][:, -1].conj(), calibration, 1)
    block /= abs(block).max()
    steps = np.array([lattice.z, lattice.y, 2])
    reach = np.minimum(steps + (steps > 1) * (1, 1, 0), np.array(block.shape[:3]) // 4)
    size = tuple(2 * reach + 1)
    patches = np.moveaxis(sliding_window_view(block, size, (0, 1, 2)), 3, -1)
    is_whole = np.asarray(sliding_window_view(block.any(-1), size).all((3, 4, 5)))
    kz, ky, _ = np.indices(size) - reach[:, None, None, None]
    kernel = np.zeros((*size, coils, coils), np.complex64)
    kernel[*reach] = np.eye(coils)
    for interleave in range(1, lattice.acceleration):
        sources = lattice.interleave(kz, ky) == interleave
        count = sources.sum() * coils
        if is_whole.sum() < count / 4 or (reach < steps - 1).any():
            raise Refusal("too few calibration lines to unfold its undersampling")
        products = np.zeros((count, count + coils), np.complex128)
        for plane, inside in zip(patches, is_whole, strict=True):
            whole = plane[inside]
            rows = np.hstack([whole[:, sources].reshape(-1, count), whole[:, *reach]])
            products += rows[:, :count].conj().T * np.vecdot(rows, rows).real @ rows
        gram, targets = np.hsplit(products, [count])
        gram += _REGULARISATION * np.trace(gram).real / count * np.eye(count)
        kernel[sources] = np.linalg.solve(gram, targets).reshape(-1, coils, coils)
    return kernel


def with_unfolding(weights: np.ndarray, kernel: np.ndarray, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From one plane's weights (y, x, coil) for unfolded coil images, those for the aliased coil images.

    `z` (one value), `y` and `x` are the voxels' positions from the centre, as fractions of the encoded field of view.
    """
    along_z, along_y, along_x = (
        np.exp(-2j * np.pi * np.outer(positions, np.arange(n) - n // 2)).astype(np.complex64)
        for positions, n in zip((z, y, x), kernel.shape, strict=False)
    )
    rows = np.tensordot(along_y, np.tensordot(along_z[0], kernel, 1), 1)  # (y, kx, source, target)
    combined = weights @ rows.reshape(len(y), -1, weights.shape[-1]).mT
    return (along_x[:, None] @ combined.reshape(len(y), len(x), kernel.shape[2], -1))[:, :, 0]
