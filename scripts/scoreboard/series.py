"""Series of different volumes, with seeded Rician noise. All volumes are scored, in tissue."""

from pathlib import Path

import numpy as np
from case import Case, complex_noise, generator, read, smooth_field
from scipy import ndimage


def _spiral(count: int) -> np.ndarray:
    z = (np.arange(count) + 0.5) / count
    angle = z * count * np.pi * (1 + 5**0.5)
    return np.c_[np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z]


def _design(bvals: np.ndarray, g: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(g)), -bvals[:, None] * np.c_[g**2, 2 * g * np.roll(g, -1, 1)]]


DESIGN = _design(np.r_[0, 0, [1000.0] * 32], np.r_[np.zeros((2, 3)), _spiral(32)])


def _fit(signals: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Weighted least squares: the log of S0, then xx, yy, zz, xy, yz and zx."""
    logs = np.log(np.maximum(signals, 1e-3 * signals.mean()).astype(np.float64))
    weights = np.exp(2 * logs @ np.linalg.pinv(design).T @ design.T)
    normal = np.einsum("vn,ni,nj->vij", weights, design, design)
    return np.linalg.solve(normal, ((weights * logs) @ design)[..., None])[..., 0]


def _tensors(fit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(fit[:, [1, 4, 6, 4, 2, 5, 6, 5, 3]].reshape(-1, 3, 3))
    return np.maximum(values, 1e-6), vectors


def anisotropy_errors(case: Case, result: np.ndarray) -> tuple[float, float]:
    """For a `tensor_series`: the bias of fractional anisotropy in white matter, and its RMS error in all tissue."""
    values = [_tensors(_fit(volumes[case.mask], DESIGN))[0] for volumes in (case.reference, result)]
    true, found = (np.sqrt(4.5 * v.var(1) / (v**2).sum(1)) for v in values)
    return float(found[true > 0.4].mean() / true[true > 0.4].mean() - 1), float(np.sqrt(np.mean((found - true) ** 2)))


def noisy_series(name: str, clean: np.ndarray, spacing: tuple[float, ...], level: float) -> Case:
    name = f"series/{name}"
    rng, peak = generator(name), float(np.percentile(clean.max(-1), 99))
    sigma = level * peak * np.exp(0.2 * smooth_field(rng, clean.shape[:2], 3))[..., None] * np.ones(clean.shape[:3])
    volumes = np.abs(clean + complex_noise(rng, clean.shape) * sigma[..., None]).astype(np.float32)
    smooth = ndimage.gaussian_filter(clean.mean(-1), (1, 1, 0))
    mask = (smooth > 0.25 * np.percentile(smooth, 99)) & (clean.min(-1) > 0)
    return Case(name, volumes, tuple(map(float, spacing)), clean, peak, sigma, mask=mask, options=("--series",))


def tensor_series(name: str, folder: Path, part: tuple[slice, ...]) -> Case:
    """32 directions, made without noise from the tensors of a real brain, at an SNR of about 10."""
    image = read(folder / "magnitude.nii.gz")
    volumes = image.get_fdata()[part]
    design = _design(np.loadtxt(folder / "dwi.bval"), np.loadtxt(folder / "dwi.bvec").T)
    brain = ndimage.binary_fill_holes(volumes.mean(-1) > 0.25 * np.percentile(volumes.mean(-1), 99))
    fit = _fit(volumes[brain], design)
    values, vectors = _tensors(fit)
    fit[:, 1:] = np.einsum("vij,vj,vkj->vik", vectors, values, vectors).reshape(-1, 9)[:, [0, 4, 8, 1, 5, 2]]
    clean = np.zeros((*brain.shape, len(DESIGN)))
    clean[brain] = np.exp(fit @ DESIGN.T)
    level = np.median(clean[brain, 0]) / 10 / np.percentile(clean.max(-1), 99)
    return noisy_series(name, clean, image.header.get_zooms()[:3], level)
