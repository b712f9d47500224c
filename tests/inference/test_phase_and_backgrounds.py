import numpy as np
import pytest
from scans import acquire, as_tensor, found_in, gain_db, gentle_phase, knee, rms

from nexdenoise import denoise
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan

CLEAN = knee((40, 40, 32))
X, Y, Z = np.ogrid[-16:16, -16:16, -16:16]


@pytest.mark.parametrize("count", [1, 2])
def test_a_small_dipole_field_is_kept_and_the_phase_is_denoised(count):
    squared = X**2 + Y**2 + Z**2
    field = np.where(squared > 2.5**2, (3 * Z**2 / np.maximum(squared, 1) - 1) * np.maximum(squared, 1) ** -1.5, 0)
    field *= 0.3 / field.max()
    background = gentle_phase(field.shape)
    noisy = acquire(np.ones(field.shape), count, 0.1 * count**0.5, background + field)
    before, after = (
        np.angle(z * np.exp(-1j * background)) for z in (noisy.mean(-1), denoise(noisy, complex_output=True))
    )
    assert (after * field).sum() / (field**2).sum() > 0.8
    assert gain_db(before, after, field) > 6


@pytest.mark.parametrize("constant", [-0.001, 0.5, 1000.0])
@pytest.mark.parametrize("count", [1, 2])
def test_a_constant_background_is_kept_and_changes_nothing_else(constant, count):
    inside = np.broadcast_to(np.hypot(*np.ogrid[-20:20, -20:20])[..., None] < 14, CLEAN.shape)
    noisy = np.abs(acquire(CLEAN, count, 0.06)) * inside[..., None]
    image, found = found_in(np.where(inside[..., None], noisy, np.float32(constant)))
    assert found.background == pytest.approx(constant)
    assert (image[~inside] == np.float32(constant)).all()
    np.testing.assert_allclose(image[inside], denoise(noisy)[inside], atol=1e-3)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("sigma", [0.001, 0.0001])
def test_a_very_clean_image_gets_no_worse(sigma, count):
    noisy = np.abs(acquire(CLEAN, count, sigma))
    tissue = CLEAN > 0.05
    assert gain_db(noisy.mean(-1)[tissue], denoise(noisy)[tissue], CLEAN[tissue]) > -0.1


@pytest.mark.parametrize("count", [1, 2])
def test_the_noise_map_has_no_holes(count):
    noisy = np.abs(acquire(30 * CLEAN, count, 1.5)).round()
    noisy[:, :6] = 0
    noise_map = load_pipeline().run(Scan(as_tensor(noisy).numpy(), np.eye(4))).noise_map
    np.testing.assert_allclose(noise_map[(noisy == 0).all(-1)], 1.5 / count**0.5, rtol=0.4)


def test_a_signed_image_keeps_its_mean():
    clean = CLEAN - 0.4
    noisy = clean + 0.08 * np.random.default_rng(0).standard_normal(clean.shape)
    image = denoise(noisy)
    assert abs((image - noisy).mean()) < 0.01 * 0.08
    assert rms(image - clean) < 0.4 * 0.08


def test_a_masked_image_that_was_z_scored_has_no_floor():
    inside = np.broadcast_to(np.hypot(*np.ogrid[-20:20, -20:20])[..., None] < 12, CLEAN.shape)
    shifted = np.abs(acquire(CLEAN + 0.6, 1, 0.06))[..., 0] * inside - 0.45
    image, found = found_in(shifted[..., None])
    assert found.is_signed
    assert image[inside].mean() == pytest.approx(shifted[inside].mean(), abs=0.002)


@pytest.mark.parametrize("series", [False, True])
def test_zeros_among_signed_whole_numbers_are_measurements(series):
    clean = np.stack([10 * CLEAN - 3] * (3 if series else 1), -1)
    noisy = clean + 2 * np.random.default_rng(0).standard_normal(clean.shape)
    rounded, exact = (denoise(one, series=series).reshape(clean.shape) for one in (noisy.round(), noisy))
    assert rms(rounded - clean) < 1.1 * rms(exact - clean)
