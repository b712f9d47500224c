"""Small simulated scans for tests."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage, signal
from scipy.spatial.transform import Rotation

from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom
from nexdenoise.steps.alignment import align_repeats
from nexdenoise.steps.working_frame import to_working_frame


@cache
def _knee(shape):
    with fields.seeded(1):
        return knee_phantom(shape).numpy()


def knee(shape=(48, 48, 48)):
    return _knee(shape).copy()


def gentle_phase(shape):
    with fields.seeded(2):
        return fields.smooth_field(shape, 24).numpy()


def acquire(clean, count=2, sigma=0.08, phase=None, seed=0):
    """Complex repeats, (x, y, z, repeat). `phase` is one map, or one for each repeat."""
    rng = np.random.default_rng(seed)
    phase = gentle_phase(clean.shape) if phase is None else phase
    noise = rng.standard_normal((*clean.shape, count, 2)) @ [1, 1j]
    signal = clean[..., None] * np.exp(1j * phase.reshape(*clean.shape, -1))
    return (signal + np.asarray(sigma)[..., None] * noise).astype(np.complex64)


def as_tensor(repeats):
    return torch.from_numpy(np.moveaxis(repeats, -1, 0).copy())


def rms(values):
    return float(np.sqrt(np.mean(np.abs(np.asarray(values)) ** 2)))


def gain_db(before, after, clean):
    return 20 * np.log10(rms(before - clean) / rms(after - clean))


def moved(clean, degrees=(0, 0, 0), voxels=(0, 0, 0)):
    """Turned about its centre and shifted, by splines."""
    turn, centre = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), (np.array(clean.shape) - 1) / 2
    return ndimage.affine_transform(clean, turn, centre - turn @ centre + voxels, order=4, mode="mirror").clip(0)


def sum_of_squares(clean, coils, sigma, count=1, seed=0):
    """Magnitudes, (x, y, z, repeat)."""
    squares = np.random.default_rng(seed).noncentral_chisquare(
        2 * coils, ((clean / sigma) ** 2)[..., None].repeat(count, -1)
    )
    return (np.asarray(sigma)[..., None] * np.sqrt(squares)).astype(np.float32)


def zero_filled(volume, shape):
    for axis, size in enumerate(shape):
        volume = signal.resample(volume, size, axis=axis)
    return volume


def found_in(repeats, **options):
    """The result for (x, y, z, repeat), and what was found of the noise."""
    scan = Scan(np.ascontiguousarray(np.moveaxis(repeats, -1, 0)), np.eye(4))
    image, findings = load_pipeline(**options).denoise(scan)
    return image, findings.noise


def align_scan(scan):
    return align_repeats(to_working_frame(torch.from_numpy(scan.repeats), scan))


def acquire_each(cleans, sigma=0.05):
    """One complex repeat of each volume."""
    return np.concatenate([acquire(clean, 1, sigma, seed=seed) for seed, clean in enumerate(cleans)], -1)
