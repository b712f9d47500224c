import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from nexdenoise.physics import filters
from nexdenoise.physics.filters import average_to, blur, blur_variance, resize, sample

shapes = st.tuples(*[st.integers(1, 20)] * 3)


@pytest.mark.parametrize("shape", [(20, 21, 22), (230, 15, 14), (14, 230, 15), (14, 15, 230)])
def test_blur_is_scipys_gaussian_away_from_the_border(shape):
    volume = torch.randn(shape)
    expected = ndimage.gaussian_filter(volume.numpy(), 2, truncate=3)
    np.testing.assert_allclose(blur(volume, 2.0)[6:-6, 6:-6, 6:-6], expected[6:-6, 6:-6, 6:-6], atol=1e-6)


def test_blur_ignores_what_is_not_inside():
    inside = torch.rand(12, 12, 12) > 0.5
    assert torch.allclose(blur(torch.where(inside, 3.0, 99.0), 1.0, inside), torch.tensor(3.0))


def test_blur_variance_is_what_white_noise_keeps():
    noise = torch.randn(8, 40, 40, 3)
    assert blur(noise, 1.0).var() == pytest.approx(blur_variance(noise.shape, 1.0), rel=0.1)


def test_interpolation_keeps_the_noise_level():
    assert resize(torch.randn(40, 40, 40), (45, 45, 45)).std() == pytest.approx(1, rel=0.02)


def test_interpolation_finds_the_values_between_voxels():
    def wave(size):
        return torch.cos(torch.pi * 9 * (torch.arange(size) + 0.5) / size).view(-1, 1, 1)

    assert torch.allclose(resize(wave(16), (37, 1, 1)), wave(37), atol=1e-5)


@given(shapes, shapes)
def test_interpolating_up_and_back_loses_nothing(shape, extra):
    volume = torch.randn(shape, dtype=torch.complex64)
    assert torch.allclose(resize(resize(volume, np.add(shape, extra).tolist()), shape), volume, atol=1e-4)


@given(shapes, shapes)
def test_larger_voxels_keep_the_mean(shape, extra):
    volume = torch.rand(np.add(shape, extra).tolist())
    assert average_to(volume, shape).mean().item() == pytest.approx(volume.mean().item(), rel=1e-4)


def test_a_sample_visits_every_plane():
    planes = torch.arange(16.0).expand(16, 16, 16)
    assert len(sample(planes, 512).unique()) == 16


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_large_volume_is_blurred_in_slabs_to_the_same_values(monkeypatch, dtype):
    volume = torch.randn(2, 11, 9, 8, dtype=dtype)
    before, whole = volume.clone(), blur(volume, 1.5)
    monkeypatch.setattr("nexdenoise.physics.filters._SLAB_VALUES", 500)
    torch.testing.assert_close(blur(volume, 1.5), whole)
    assert torch.equal(volume, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("apply", [lambda v: blur(v, 1.5), lambda v: average_to(v, (31, 50, 20))])
def test_sums_of_rows_give_the_dense_product(monkeypatch, apply, dtype):
    volumes = torch.randn(2, 33, 70, 100, dtype=dtype).transpose(1, 3)
    calls, sums_of_rows = [], filters._sums_of_rows
    monkeypatch.setattr(filters, "_sums_of_rows", lambda *given: calls.append(1) or sums_of_rows(*given))
    result = apply(volumes)
    assert len(calls) == 2
    monkeypatch.setattr(filters, "_MOST_TAPS", 0)
    torch.testing.assert_close(result, apply(volumes))
