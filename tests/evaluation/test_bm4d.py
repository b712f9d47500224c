"""The steps around BM4D. Its package is an extra, so a box filter stands in for it."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from nexdenoise.evaluation import bm4d


def noisy(signal, sigma=1.0, shape=(40, 40, 40)):
    return signal + sigma * torch.complex(torch.randn(shape), torch.randn(shape))


@pytest.fixture
def spreads(monkeypatch):
    seen = []

    def box_filter(volume, spectrum=None):
        seen.append(volume.std())
        return ndimage.uniform_filter(volume, 15)

    monkeypatch.setattr(bm4d, "_filter", box_filter)
    return seen


@pytest.mark.parametrize("snr", [0.0, 1.0, 2.0, 5.0, 16.0, 100.0])
def test_the_transform_steadies_the_variance_and_its_inverse_is_unbiased(snr):
    stabiliser = bm4d.RicianStabiliser()
    values = stabiliser.forward(noisy(snr).abs().numpy())
    assert values.std() == pytest.approx(1, abs=0.12)
    assert stabiliser.inverse(values.mean()) == pytest.approx(snr, abs=0.03 if snr else 0.2)


def test_the_blind_method_finds_the_noise_level_and_removes_the_rician_bias(spreads):
    magnitude = noisy(60.0, 20.0).abs()
    assert magnitude.mean() > 63
    assert float(bm4d.blind_bm4d(magnitude).mean()) == pytest.approx(60, abs=0.7)
    assert spreads == [pytest.approx(1, abs=0.03)]


def test_the_informed_method_filters_noise_of_variance_one_whatever_the_map_and_phase(spreads):
    sigma = torch.linspace(0.5, 2, 40).expand(40, 40, 40)
    image = noisy(4 * sigma, sigma * 2**0.5, (2, 40, 40, 40)) * torch.exp(0.4j * torch.arange(40.0))[:, None]
    assert np.allclose(bm4d.informed_bm4d(image, sigma, is_white=True) / sigma, 4, atol=0.2)
    assert spreads == [pytest.approx(1, abs=0.03)]


def test_the_spectrum_shows_the_axis_along_which_noise_is_correlated():
    noise = torch.randn(40, 40, 40)
    spectrum = bm4d.separable_spectrum(noise + noise.roll(1, 1))
    assert np.allclose(spectrum.mean((0, 2)), 1 + np.cos(2 * np.pi * np.fft.fftfreq(40)), atol=0.25)
    assert np.allclose(spectrum.mean((1, 2)), 1, atol=0.15)


def test_the_informed_method_loses_no_signal_to_rough_phase(spreads):
    repeats = noisy(30.0, 2**0.5, (2, 20, 20, 20)) * torch.exp(0.5j * torch.randn(20, 20, 20))
    assert np.allclose(bm4d.informed_bm4d(repeats, torch.ones(20, 20, 20), is_white=True), 30, atol=0.3)
