"""Series with known maps, made from one anatomy, and the errors of the maps fitted to them.

Each trial has Rician or multi-coil noise of a σ that varies in space. Series are (volume, x, y, z). Each
function takes the `anatomy` as an (x, y, z) magnitude whose 99th percentile is about 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, stats

from nexdenoise.simulation.fields import smooth_field

_TISSUE, _WHITE_MATTER = 0.25, 0.4  # of the 99th percentile; fractional anisotropy
_DIRECTIONS, _ECHO_TIMES, _PAIRS, _TIME_POINTS = 32, np.arange(1, 9) * 0.015, 20, 40
_ACTIVATION, _ACTIVE_BLOCK, _BLOCK_SPACING = 1.7, (4, 4, 3), 16  # σ; voxels
FALSE_ALARMS = 0.001


@dataclass(frozen=True)
class Trial:
    noisy: np.ndarray
    errors: Callable[[np.ndarray], dict[str, float]]  # of a denoised series, in per cent
    noise_volumes: np.ndarray | None = None  # a noise scan, where there are several coils


def _field(shape: tuple[int, ...], length: float) -> np.ndarray:
    return smooth_field(shape, length).numpy()


def _acquire(clean: np.ndarray, sigma: float, coils: int = 1) -> np.ndarray:
    sigmas, rng = (
        sigma * np.exp(0.15 * _field(clean.shape[1:], 40)),
        np.random.default_rng(int(torch.randint(2**31, ()))),
    )
    return (sigmas * np.sqrt(rng.noncentral_chisquare(2 * coils, (clean / sigmas) ** 2))).astype(np.float32)


def _log_linear_fit(signals: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Weighted least squares on the logarithm of (volume, voxel) signals, as analysis programs do it."""
    logs = np.log(np.maximum(signals, 1e-3).T.astype(np.float64))
    weights = np.exp(2 * logs @ (design @ np.linalg.pinv(design)))
    normal = np.einsum("vn,ni,nj->vij", weights, design, design)
    return np.linalg.solve(normal, ((weights * logs) @ design)[..., None])[..., 0].T


def _bias(found: np.ndarray, true: np.ndarray) -> float:
    return float(100 * (found.mean() / true.mean() - 1))


def _rms(errors: np.ndarray) -> float:
    return float(100 * np.sqrt(np.mean(errors**2)))


def diffusion(anatomy: np.ndarray) -> Trial:
    """b = 1000 s/mm², and two volumes without, at an SNR of about 10. Bright tissue has fibres, which bend."""
    height = (np.arange(_DIRECTIONS) + 0.5) / _DIRECTIONS
    around = np.sqrt(1 - height**2) * np.exp(1j * math.pi * (3 - 5**0.5) * np.arange(_DIRECTIONS))
    gradients = np.vstack([np.zeros((2, 3)), np.c_[around.real, around.imag, height]])
    fibres = np.stack([_field(anatomy.shape, 7) for _ in range(3)])
    fibres /= np.linalg.norm(fibres, axis=0)
    order = np.clip(2 * anatomy - 0.9, 0.05, 0.9) * (0.6 + 0.2 * np.tanh(_field(anatomy.shape, 4)))
    along = np.tensordot(gradients, fibres, 1) ** 2
    lengths = (gradients**2).sum(1).reshape(-1, 1, 1, 1)
    clean = anatomy * np.exp(-(1.3 - 0.6 * anatomy.clip(0, 1)) * (lengths * (1 - order) + 3 * order * along))
    design = np.c_[np.ones(len(gradients)), -np.einsum("ni,nj->nij", gradients, gradients)[:, *np.triu_indices(3)]]
    tissue = anatomy > _TISSUE

    def maps(volumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        upper = np.zeros((tissue.sum(), 3, 3))
        upper[:, *np.triu_indices(3)] = _log_linear_fit(volumes[:, tissue], design)[1:].T
        values = np.linalg.eigvalsh((upper + upper.transpose(0, 2, 1)) / 2).clip(1e-6)
        return np.sqrt(4.5 * values.var(1) / (values**2).sum(1)), values.mean(1)

    def errors(volumes: np.ndarray) -> dict[str, float]:
        (anisotropy, diffusivity), (true, true_diffusivity) = maps(volumes), maps(clean)
        return {
            "Anisotropy in white matter, bias": _bias(anisotropy[true > _WHITE_MATTER], true[true > _WHITE_MATTER]),
            "Anisotropy, RMS error × 100": _rms(anisotropy - true),
            "Diffusivity, bias": _bias(diffusivity, true_diffusivity),
            "Diffusivity, RMS error": _rms(diffusivity / true_diffusivity - 1),
        }

    return Trial(_acquire(clean, np.median(anatomy[tissue]) / 10), errors)


def relaxometry(anatomy: np.ndarray, coils: int) -> Trial:
    """Eight echoes to 120 ms, with a T2 of about 35 to 100 ms."""
    rate = (10 + 16 * anatomy.clip(0, 1)) * np.exp(0.1 * _field(anatomy.shape, 4))
    clean, tissue = anatomy * np.exp(-_ECHO_TIMES.reshape(-1, 1, 1, 1) * rate), anatomy > _TISSUE
    design, name = np.c_[np.ones(len(_ECHO_TIMES)), -_ECHO_TIMES], f"T2 from {coils} coil{'s' * (coils > 1)}"

    def errors(volumes: np.ndarray) -> dict[str, float]:
        ratio = rate[tissue] / _log_linear_fit(volumes[:, tissue], design)[1].clip(1)
        return {f"{name}, bias": 100 * float(np.median(ratio) - 1), f"{name}, RMS error": _rms(ratio - 1)}

    noisy = _acquire(np.concatenate([clean, 0 * clean[:1]]), 0.025, coils)
    return Trial(noisy[:-1], errors, noisy[-1:] if coils > 1 else None)


def spin_labelling(anatomy: np.ndarray) -> Trial:
    """Pairs of control and label. In grey matter they differ by 0.5 σ, and elsewhere by less."""
    sigma, tissue = 0.02, anatomy > _TISSUE
    flow = 0.5 * sigma * tissue * (0.3 + 0.7 * np.exp(-(((anatomy - 0.5) / 0.15) ** 2)))
    grey = flow > 0.8 * flow.max()

    def errors(volumes: np.ndarray) -> dict[str, float]:
        found = (volumes[0::2] - volumes[1::2]).mean(0)
        return {
            "ASL difference, bias": _bias(found[tissue], flow[tissue]),
            "ASL difference at its peak in thin grey matter, bias": _bias(found[grey], flow[grey]),
            "ASL difference, RMS error": _rms((found - flow)[tissue] / flow.max()),
        }

    return Trial(_acquire(np.stack([anatomy, anatomy - flow] * _PAIRS), sigma), errors)


def activation(anatomy: np.ndarray, most_blocks: int = 4) -> Trial:
    """Small blocks that are on in half the volumes. A t-test of each other voxel gives the false alarms."""
    sigma, tissue, is_on = 0.04, anatomy > _TISSUE, np.arange(_TIME_POINTS) // 5 % 2 == 1
    centres = np.zeros_like(tissue)
    lattice = np.argwhere(
        ndimage.binary_erosion(tissue, iterations=2)[5::_BLOCK_SPACING, 6::_BLOCK_SPACING, 4::_BLOCK_SPACING]
    )
    centres[*(lattice[:: max(1, len(lattice) // most_blocks)][:most_blocks] * _BLOCK_SPACING + (5, 6, 4)).T] = True
    active = ndimage.maximum_filter(centres, _ACTIVE_BLOCK)
    quiet = tissue & ~active
    noisy = _acquire(anatomy + _ACTIVATION * sigma * is_on.reshape(-1, 1, 1, 1) * active, sigma)

    def errors(volumes: np.ndarray) -> dict[str, float]:
        size, measured = (float((one[is_on].mean(0) - one[~is_on].mean(0))[active].mean()) for one in (volumes, noisy))
        alarms = stats.ttest_ind(volumes[is_on][:, quiet], volumes[~is_on][:, quiet]).pvalue < FALSE_ALARMS
        return {"Activation kept": 100 * size / measured, f"False alarms at p < {FALSE_ALARMS}": 100 * alarms.mean()}

    return Trial(noisy, errors)
