"""A case: noisy input, what it should become, and what the baselines are told of it."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage


@dataclass
class Case:
    name: str
    repeats: np.ndarray  # (x, y, z, repeat), or the volumes of a series
    spacing: tuple[float, ...]
    reference: np.ndarray  # complex if the phase is scored too; 4D for a series
    peak: float
    sigma: np.ndarray  # of one component of the repeats' mean
    phases: np.ndarray | None = None  # unit phasors, one per repeat
    kspace_filter: np.ndarray | None = None
    mask: np.ndarray | None = None
    reference_variance: float = 0.0  # the reference's own noise, taken off the error
    options: tuple[str, ...] = ()  # for `nexdenoise denoise`
    coils: int = 1  # in the sum of squares
    as_acquired: np.ndarray | None = None  # what the baselines get instead: the repeats without motion or zero-filling
    noise_scan: np.ndarray | None = None  # one more volume with no signal, for `--noise-scan`
    keeps_floor: bool = False  # the reference is the noisy magnitude's expectation, not the signal

    def psnr(self, result: np.ndarray) -> float:
        error = np.abs(result - self.reference).astype(np.float64) ** 2
        mse = error.mean() if self.mask is None else error[self.mask].mean()
        return float(10 * np.log10(self.peak**2 / (mse - self.reference_variance)))

    def average(self) -> np.ndarray:
        """The repeats' mean with no drift between them, or a series as it is."""
        if self.reference.ndim == 4:
            return self.repeats
        if np.iscomplexobj(self.reference):
            return self.repeats.mean(-1)
        return np.abs((self.repeats if self.phases is None else self.repeats * self.phases.conj()).mean(-1))


def read(path: Path) -> Any:
    if not path.is_file():
        raise SystemExit(f"{path}: no such scan. The scoreboard's README.md says where it comes from.")
    return nib.load(path)


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def complex_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def smooth_field(rng: np.random.Generator, shape: tuple[int, ...], knots: int) -> np.ndarray:
    field = ndimage.zoom(rng.standard_normal((knots,) * len(shape)), np.divide(shape, knots), order=3, mode="nearest")
    return (field - field.mean()) / field.std()
