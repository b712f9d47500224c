import numpy as np
import pytest
import torch
from scans import acquire, found_in, gain_db, knee, rms, zero_filled
from scipy import ndimage

from nexdenoise import denoise
from nexdenoise.physics.noise.zero_filling import acquired_shape
from nexdenoise.steps import zero_filling

CLEAN = knee((40, 40, 32))
NOISY = acquire(CLEAN, 2, 0.05)


def shape_of(image, *stated):
    return acquired_shape(
        torch.from_numpy(image.astype(np.complex64 if np.iscomplexobj(image) else np.float32)), *stated
    )


@pytest.mark.parametrize("shape", [(80, 80, 32), (64, 50, 32), (40, 40, 64), (120, 56, 48)])
@pytest.mark.parametrize("kind", [np.abs, np.asarray])
def test_the_acquired_grid_is_found_at_any_ratio_and_on_any_axis(shape, kind):
    assert shape_of(kind(zero_filled(NOISY[..., 0], shape))) == pytest.approx(CLEAN.shape, abs=2)


@pytest.mark.parametrize("sigma", [0.002, 0.05])
def test_smooth_anatomy_in_white_noise_is_not_zero_filled(sigma):
    assert shape_of(np.abs(acquire(ndimage.gaussian_filter(CLEAN, 1.5), 1, sigma)[..., 0])) == CLEAN.shape


def test_a_header_counts_only_if_the_data_bear_it_out():
    image = np.abs(zero_filled(NOISY[..., 0], (64, 40, 32)))
    assert shape_of(image, (40, 24, None)) == CLEAN.shape


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", [np.abs, np.asarray])
def test_a_zero_filled_scan_comes_out_as_the_acquired_one_does(kind, count):
    shape = (64, 64, 32)
    image, found = found_in(kind(zero_filled(NOISY[..., :count], shape)).astype(kind(NOISY).dtype))
    truth = np.abs(zero_filled(CLEAN, shape))
    assert found.acquired_matrix == CLEAN.shape
    assert gain_db(np.abs(zero_filled(denoise(kind(NOISY[..., :count])), shape)), image, truth) > -0.7


@pytest.mark.parametrize("sigma", [0.015, 0.06])
def test_a_phase_that_does_not_wrap_around_costs_little_on_the_acquired_grid(sigma, monkeypatch):
    clean, shape = knee((64, 64, 32))[12:52, 12:52], (52, 52, 32)  # tissue reaches the faces
    phase = np.broadcast_to(np.linspace(0, 3, 40)[:, None, None], clean.shape)
    noisy, truth = (zero_filled(acquire(clean, 1, own, phase), shape) for own in (sigma, 0.0))
    image, found = found_in(noisy)
    assert found.acquired_matrix == clean.shape
    monkeypatch.setattr(zero_filling, "acquired_shape", lambda *_: shape)
    assert gain_db(denoise(noisy), image, np.abs(truth[..., 0])) > -0.5


@pytest.mark.parametrize("kind", [np.abs, np.asarray])
def test_partial_fourier_keeps_its_grid_and_is_denoised(kind):
    def partial(volume):
        window = (np.fft.fftfreq(40) > -0.25).reshape(-1, *[1] * (volume.ndim - 1))
        return np.fft.ifft(np.fft.fft(volume, axis=0) * window, axis=0).astype(np.complex64)

    noisy = kind(partial(NOISY[..., :1]))
    image, found = found_in(noisy)
    assert found.acquired_matrix is None
    assert gain_db(np.abs(noisy[..., 0]), image, np.abs(partial(acquire(CLEAN, 1, 0.0)[..., 0]))) > 6


def test_a_wrong_band_does_not_blur(monkeypatch):
    monkeypatch.setattr(zero_filling, "acquired_shape", lambda *_: (24, 24, 32))
    noisy = acquire(CLEAN, 2, 0.01)
    tissue = CLEAN > 0.1
    assert rms((denoise(noisy) - CLEAN)[tissue]) < 1.1 * rms((np.abs(noisy.mean(-1)) - CLEAN)[tissue])
