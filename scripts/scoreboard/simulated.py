"""Real anatomy with seeded noise, in each of the ways that a scan is made."""

from dataclasses import replace

import numpy as np
from case import Case, complex_noise, generator, smooth_field
from scipy import ndimage, signal, special
from scipy.spatial.transform import Rotation

Spacing = tuple[float, ...]


def simulate(name: str, volume: np.ndarray, spacing: Spacing, condition: str) -> Case:
    return CONDITIONS[condition](f"{condition}/{name}", volume, spacing)


def _scaled_crop(rng: np.random.Generator, volume: np.ndarray, shrink: int = 1) -> tuple[np.ndarray, float]:
    """The centre of a volume, in random units, and its bright end."""
    peak, side = float(10 ** rng.uniform(0, 4)), (96 if min(volume.shape) >= 64 else 176) // shrink
    clean = volume[tuple(slice(max(0, (n - side) // 2), (n + side) // 2) for n in volume.shape)].astype(np.float64)
    return clean * (peak / np.percentile(clean[clean > 0], 99)), peak


def _kspace_window(shape: tuple[int, ...]) -> np.ndarray:
    """0.8 mm acquired and 0.714 mm reconstructed, with a soft edge in k-space."""
    axes = [np.abs(np.fft.fftfreq(n)) * 2 / (0.714 / 0.8) for n in shape]
    x, y, z = (np.sin(np.pi / 2 * np.clip((1 - k) / 0.3, 0, 1)) ** 2 for k in axes)
    return x[:, None, None] * y[None, :, None] * z[None, None, :]


def _repeats(name: str, volume: np.ndarray, spacing: Spacing, count: int, level: float, scanner: bool = False) -> Case:
    rng = generator(name)
    clean, peak = _scaled_crop(rng, volume)
    shape = clean.shape
    gain = np.exp(0.25 * smooth_field(rng, shape, 3))
    phase = np.repeat((1.2 * smooth_field(rng, shape, 4))[..., None], count, -1)
    noise = complex_noise(rng, (*shape, count))
    window = None
    if scanner:
        gain *= 1 + 0.4 * (smooth_field(rng, shape, 4) > 0.5)  # the edge of a SENSE fold
        phase[..., 1] += 0.4 + 0.15 * smooth_field(rng, shape, 2)  # drift between repeats
        window = _kspace_window(shape)
        clean = np.abs(np.fft.ifftn(np.fft.fftn(clean) * window))
        noise = np.fft.ifftn(np.fft.fftn(noise, axes=(0, 1, 2)) * window[..., None], axes=(0, 1, 2))
        noise /= noise.real.std()
    scales, sigma, phases = rng.uniform(0.8, 1.2, count), level * peak * gain, np.exp(1j * phase)
    repeats = (clean[..., None] * phases + noise * sigma[..., None] * scales).astype(np.complex64)
    return Case(name, repeats, spacing, clean, peak, sigma * np.linalg.norm(scales) / count, phases, window)


def paper(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """Two complex repeats with white noise."""
    return _repeats(name, volume, spacing, 2, 0.10)


def scanner(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """Two complex repeats with a SENSE edge, a k-space window and drift."""
    return _repeats(name, volume, spacing, 2, 0.08, scanner=True)


def magnitude(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """One Rician image."""
    case = _repeats(name, volume, spacing, 1, 0.06)
    return replace(case, repeats=np.abs(case.repeats), phases=None)


def moved(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """As `scanner`, but the second repeat is 1 to 3 voxels and 1.5° away. Thick slices move within their plane."""
    case, rng = scanner(name.replace("moved/", "scanner/"), volume, spacing), generator(name)
    free = np.array([1, 1, spacing[2] < 1.5 * spacing[0]])
    shift, axis = rng.standard_normal(3) * free, rng.standard_normal(3) * free[2] + [0, 0, 0.01]
    shift *= rng.uniform(1, 3) / np.linalg.norm(shift)
    turn = Rotation.from_rotvec(1.5 * axis / np.linalg.norm(axis), degrees=True).as_matrix()
    turn = turn * np.array(spacing) / np.array(spacing)[:, None]
    centre = (np.array(case.reference.shape) - 1) / 2
    clean = ndimage.affine_transform(case.reference, turn, centre - turn @ centre + shift, order=5, mode="mirror")
    repeats = case.repeats.copy()
    assert case.phases is not None
    repeats[..., 1] += (clean - case.reference) * case.phases[..., 1]
    return replace(case, name=name, repeats=repeats, as_acquired=case.repeats)


def shots(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """Four complex repeats in which every slice has a phase of its own, as in 2D diffusion imaging."""
    rng = generator(name)
    clean, peak = _scaled_crop(rng, volume)
    nx, ny, nz = clean.shape
    x, y = np.meshgrid(np.arange(nx) / nx, np.arange(ny) / ny, indexing="ij")
    phase = np.empty((nx, ny, nz, 4))
    for z, repeat in np.ndindex(nz, 4):
        offset, lines_x, lines_y = rng.uniform(), *rng.normal(0, 2.5, 2)
        phase[:, :, z, repeat] = 2 * np.pi * (offset + lines_x * x + lines_y * y) + 0.5 * smooth_field(rng, x.shape, 3)
    sigma, phases = 0.12 * peak * np.exp(0.25 * smooth_field(rng, clean.shape, 3)), np.exp(1j * phase)
    repeats = clean[..., None] * phases + complex_noise(rng, phase.shape) * sigma[..., None]
    return Case(name, repeats.astype(np.complex64), spacing, clean, peak, sigma / 2, phases)


def phase(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """Two complex repeats whose phase holds the field of the tissues' susceptibility. The complex error is scored."""
    rng = generator(name)
    clean, peak = _scaled_crop(rng, volume)
    kx, ky, kz = np.meshgrid(*map(np.fft.fftfreq, clean.shape, spacing), indexing="ij")
    dipole = 1 / 3 - kz**2 / (kx**2 + ky**2 + kz**2 + 1e-12)
    field = np.fft.ifftn(np.fft.fftn(np.cos(4 * ndimage.gaussian_filter(clean / peak, 0.7))) * dipole).real
    background = np.exp(1.2j * smooth_field(rng, clean.shape, 4))
    truth = clean * background * np.exp(0.4j * (field - field.mean()) / field.std())
    sigma = 0.07 * peak * np.exp(0.25 * smooth_field(rng, clean.shape, 3))
    repeats = (truth[..., None] + complex_noise(rng, (*clean.shape, 2)) * sigma[..., None]).astype(np.complex64)
    return Case(name, repeats, spacing, truth, peak, sigma / 2**0.5, background[..., None], options=("--complex",))


def coils(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """One root sum of squares of 4 to 32 coils, with air in its corners, and a noise scan to remove its floor by."""
    rng = generator(name)
    clean, peak = _scaled_crop(rng, volume)
    x, y = np.meshgrid(*(np.linspace(-1, 1, n) for n in clean.shape[:2]), indexing="ij")
    clean *= np.clip((0.98 - np.hypot(x, y)) * 30, 0, 1)[..., None]
    count, sigma = int(rng.integers(4, 33)), 0.04 * peak * np.exp(0.15 * smooth_field(rng, clean.shape, 3))
    image = sigma * np.sqrt(rng.noncentral_chisquare(2 * count, (clean / sigma) ** 2))
    noise = (sigma * np.sqrt(rng.chisquare(2 * count, clean.shape))).astype(np.float32)
    return Case(name, image[..., None].astype(np.float32), spacing, clean, peak, sigma, coils=count, noise_scan=noise)


def mean_magnitude(snr: np.ndarray, coils: int) -> np.ndarray:
    """The expectation of a root sum of squares, in σ."""
    return 2**0.5 * special.poch(coils, 0.5) * special.hyp1f1(-0.5, coils, -(snr**2) / 2)


def floor(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """As `coils` with no noise scan. The right result keeps the floor, as an average of many such images would."""
    case = coils(name.replace("floor/", "coils/"), volume, spacing)
    expected = case.sigma * mean_magnitude(case.reference / case.sigma, case.coils)
    return replace(case, name=name, reference=expected, noise_scan=None, keeps_floor=True)


def zero_fill(image: np.ndarray) -> np.ndarray:
    """Twice as many voxels along both axes of a slice."""
    return signal.resample(signal.resample(image, 2 * image.shape[0], axis=0), 2 * image.shape[1], axis=1)


def zerofilled(name: str, volume: np.ndarray, spacing: Spacing) -> Case:
    """One magnitude image, zero-filled to twice its matrix within the slices, as GE scanners export it."""
    rng = generator(name)
    clean, peak = _scaled_crop(rng, volume, shrink=2)
    sigma = 0.06 * peak * np.exp(0.25 * smooth_field(rng, clean.shape, 3))
    acquired = clean + complex_noise(rng, clean.shape) * sigma
    image = np.abs(zero_fill(acquired))[..., None].astype(np.float32)
    fine = (spacing[0] / 2, spacing[1] / 2, spacing[2])
    return Case(name, image, fine, np.abs(zero_fill(clean)), peak, sigma, as_acquired=np.abs(acquired)[..., None])


CONDITIONS = {f.__name__: f for f in (paper, scanner, magnitude, moved, shots, phase, coils, floor, zerofilled)}
