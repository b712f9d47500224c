"""Fully sampled multi-coil k-space to one complex image a repeat, by adaptive combination (Walsh et al., 2000)."""

import numpy as np
from scipy import fft

_WIDTH = 6  # voxels: the Gaussian's σ. It spans so many that no voxel's noise sways its own weights.
_PULL = 0.5  # noise variances. Where the signal is weaker than this, the weights tend to fixed ones, not to the noise.
_SHRINKAGE = 0.01  # keeps a dead coil from making the noise covariance singular


def combined_images(kspace: np.ndarray) -> np.ndarray:
    """(repeat, slice, coil, readout, phase) to (repeat, slice, readout, phase), with the same weights for each repeat.

    The sensitivities have unit norm, so the signal has the scale of a root-sum-of-squares image, and coils with
    independent noise of one σ give that σ. They come from covariances, which a repeat's phase does not change.
    The corners of the field of view must be air. `kspace` is overwritten.
    """
    for repeat in kspace:
        repeat[...] = _inverse_fft(repeat)
    coil_images = kspace
    # The edges of k-space would not do for noise: sharp anatomy reaches them, and whitening would then shade it.
    rows, columns = (np.r_[: n // 8 + 1, n - n // 8 : n] for n in kspace.shape[3:])
    noise = _covariance(coil_images[..., rows[:, None], columns])
    noise += _SHRINKAGE * np.trace(noise).real / len(noise) * np.eye(len(noise))
    colour: np.ndarray = np.linalg.cholesky(noise)
    whiten: np.ndarray = np.linalg.inv(colour)
    # One virtual coil gives the phase reference of all slices, so that their phases stay comparable.
    reference: np.ndarray = np.linalg.eigh(whiten @ _covariance(coil_images) @ whiten.conj().T)[1][:, -1]
    reference *= np.exp(-1j * np.angle(reference[np.abs(reference).argmax()]))
    colour, whiten, reference = (values.astype(np.complex64) for values in (colour, whiten, reference))

    images = np.empty(kspace.shape[:2] + kspace.shape[3:], np.complex64)
    for z in range(kspace.shape[1]):
        coils = np.tensordot(whiten, coil_images[:, z], (1, 1))  # (coil, repeat, readout, phase)
        weights = _sensitivities(coils, reference)
        scale = np.linalg.norm(np.tensordot(colour, weights, 1), axis=0)
        images[:, z] = (weights.conj()[:, None] * coils).sum(0) * scale
    return images


def _inverse_fft(kspace: np.ndarray) -> np.ndarray:
    axes = (-2, -1)
    return fft.fftshift(fft.ifft2(fft.ifftshift(kspace, axes), norm="ortho"), axes)


def _covariance(coil_images: np.ndarray) -> np.ndarray:
    """Between coils, over all repeats and slices."""
    planes = (plane.reshape(len(plane), -1).astype(np.complex128) for repeat in coil_images for plane in repeat)
    return np.mean([plane @ plane.conj().T / plane.shape[1] for plane in planes], axis=0)


def _sensitivities(coils: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Unit vectors (coil, row, column): the strongest eigenvector of the whitened coils' local covariance."""
    (down_rows, up_rows), (down_columns, up_columns) = map(_resampling, coils.shape[2:])
    local = np.array([down_rows @ (coil * coils.conj()).mean(1) @ down_columns.T for coil in coils])
    local = local.transpose(2, 3, 0, 1) + _PULL * np.outer(reference, reference.conj())
    vectors = np.linalg.eigh(local)[1][..., -1]
    # An eigenvector's phase is arbitrary. Its projector has none, and so can be interpolated.
    projectors = up_rows @ np.einsum("yxi,yxj->ijyx", vectors, vectors.conj()) @ up_columns.T
    weights = reference[:, None, None]
    for _ in range(3):  # once leaves the wrong direction where the reference coil is nearly blind
        weights = (projectors * weights).sum(1)
        weights /= np.maximum(np.linalg.norm(weights, axis=0), np.finfo(np.float32).tiny)
    return weights


def _resampling(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that blur an axis onto knots, and that interpolate back. Knots save most of the eigenvectors."""
    voxels = np.arange(length)
    knots = np.linspace(0, length - 1, length // _WIDTH + 2)
    distance = np.abs(voxels - knots[:, None]) / _WIDTH
    down = np.exp(-0.5 * distance**2) * (distance < 5)  # the far tail would be subnormal numbers, which are slow
    up = np.array([np.interp(voxels, knots, one) for one in np.eye(len(knots))]).T
    return (down / down.sum(1, keepdims=True)).astype(np.float32), up.astype(np.float32)
