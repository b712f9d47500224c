"""Weights that combine coil images linearly into one complex image: adaptive combination (Walsh et al., 2000).

Arrays have the axes (z, y, x, coil). A 2D slice is a slab with a z of length 1.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from nexdenoise.physics.reconstruction.grappa import Lattice, fit_kernel, with_unfolding

_SMOOTHING = 0.7  # σ of the Gaussian that averages the coils' covariance, in voxels of the calibration image
_MARGIN = 1.5  # such voxels at each edge mix with the opposite edge, so the sensitivities further in are used
_SHRINKAGE = 0.01  # keeps a dead coil from making the noise covariance singular


def centred_ifft(kspace: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """The orthonormal inverse FFT, with the centres of k-space and of the image at index n // 2."""
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, norm="ortho", overwrite_x=True), axes)


def covariance(samples: np.ndarray) -> np.ndarray:
    """The (coil, coil) covariance of zero-mean samples (..., coil)."""
    rows = samples.reshape(-1, samples.shape[-1]).astype(np.complex128)
    return rows.T @ rows.conj() / len(rows)


def coil_weights(
    calibrations: Sequence[np.ndarray], noise: np.ndarray, positions: Sequence[np.ndarray], lattice: Lattice
) -> Iterator[np.ndarray]:
    """For each slab, the weights (z, y, x, coil) to multiply its zero-filled coil images by, before summing them.

    The sum has the scale of a root-sum-of-squares image, and the highest SNR that the coils' noise allows.

    Args:
        calibrations: for each slab, the fully sampled centre of k-space, (repeat, kz, ky, kx, coil).
        noise: the (coil, coil) covariance of one k-space sample's noise.
        positions: of the voxels along z, y and x, from the centre, as fractions of the encoded field of view.
        lattice: the lines that the images have. The weights unfold any undersampling.
    """
    colour = np.linalg.cholesky(noise + _SHRINKAGE * np.trace(noise).real / len(noise) * np.eye(len(noise)))
    colour, whiten = colour.astype(np.complex64), np.linalg.inv(colour).astype(np.complex64)
    # One virtual coil gives the phase reference of all slabs, so that their phases stay comparable.
    reference = np.linalg.eigh(whiten @ sum(map(covariance, calibrations)) @ whiten.conj().T)[1][:, -1]
    reference = (reference * np.exp(-1j * np.angle(reference[np.abs(reference).argmax()]))).astype(np.complex64)
    for calibration in calibrations:
        whitened = calibration @ whiten.T
        coarse = _sensitivities(whitened, reference)
        kernel = fit_kernel(whitened, lattice) if lattice.acceleration > 1 else None
        weights = np.empty((*map(len, positions), len(noise)), np.complex64)
        for plane, z in zip(weights, positions[0][:, None], strict=True):
            vectors = coarse
            for axis, along in enumerate((z, *positions[1:])):
                vectors = _interpolated(vectors, along, axis)
            phase = np.exp(1j * np.angle(vectors[0] @ reference.conj()))
            scale = np.linalg.norm(vectors[0] @ colour.T, axis=-1) / np.vecdot(vectors[0], vectors[0]).real
            combining = vectors[0].conj() * (phase * scale)[..., None]
            plane[...] = (
                combining if kernel is None else with_unfolding(combining, kernel, z, *positions[1:])
            ) @ whiten
        yield weights


def noise_level(weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The σ (z, y, x) of one component of the combined image, given the (coil, coil) covariance of the coil images."""
    return np.sqrt([np.vecdot(plane, plane @ noise.astype(np.complex64)).real / 2 for plane in weights])


def _sensitivities(kspace: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The strongest eigenvector of the whitened coils' local covariance, which a repeat's phase does not change.

    The grid is as coarse as the calibration data, and starts at the centre of the field of view.
    """
    window = np.einsum("z,y,x->zyx", *(np.hanning(n + 2)[1:-1].astype(np.float32) for n in kspace.shape[1:4]))
    images = np.moveaxis(fft.ifftn(kspace * window[..., None], axes=(1, 2, 3), norm="ortho"), 0, -1)
    local = ndimage.gaussian_filter(images @ images.conj().mT / len(kspace), _SMOOTHING, mode="wrap", axes=(0, 1, 2))
    # Where the signal is weaker than the coils' summed noise, the weights tend to fixed ones. If they followed the
    # noise, air would get a floor.
    local += len(reference) * np.mean(window**2) * np.outer(reference, reference.conj())
    return np.array([np.linalg.eigh(plane)[1][..., -1] for plane in local])


def _interpolated(vectors: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """Linear interpolation of eigenvectors. Their phases are arbitrary, so neighbours are first aligned."""
    following = np.roll(vectors, -1, axis)
    step = following * np.exp(-1j * np.angle(np.vecdot(vectors, following)))[..., None] - vectors
    limit = max(0, vectors.shape[axis] / 2 - _MARGIN)
    index, fraction = np.divmod((positions * vectors.shape[axis]).clip(-limit, limit), 1)
    start, step = (values.take(index.astype(int), axis, mode="wrap") for values in (vectors, step))
    return start + step * fraction.astype(np.float32).reshape(-1, *[1] * (3 - axis))
