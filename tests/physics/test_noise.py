"""The estimators of σ, the noise floor, outliers and averaging, each against what the statistics of noise demand."""

import numpy as np
import pytest
import torch
from scans import knee, rms, sum_of_squares

from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise import averaging, estimators, floor, outliers
from nexdenoise.physics.noise.rician import air_mean

SHAPE = (40, 40, 16)
ANATOMY, ONES = torch.from_numpy(knee(SHAPE)), torch.ones(SHAPE)
RAMP = torch.linspace(1, 2, SHAPE[0])[:, None, None] * ONES


def magnitudes(signal, coils, sigma, count=1):
    return torch.from_numpy(sum_of_squares(signal.numpy(), coils, np.asarray(sigma), count)).movedim(-1, 0)


def complex_noise(*shape):
    return torch.complex(torch.randn(shape), torch.randn(shape))


def test_the_rough_sigma_ignores_smooth_anatomy_and_a_mask():
    image = (blur(ANATOMY, 2.0) + 0.05 * torch.randn(SHAPE)) * (RAMP > 1.5)
    assert estimators.rough_sigma(image) == pytest.approx(0.05, rel=0.08)


@pytest.mark.parametrize("coils", [1, 4, 32])
def test_noise_alone_gives_its_coils_and_its_map_also_within_a_mask(coils):
    inside = ONES.bool()
    inside[:, :10] = False
    sigma, found = estimators.sigma_and_coils_of_noise(magnitudes(0 * ONES, coils, RAMP) * inside, inside, (1, 1, 1))
    assert found == pytest.approx(coils, rel=0.08)
    assert rms((sigma / RAMP - 1)[inside]) < 0.05


def test_the_weak_components_of_a_series_give_its_sigma():
    volumes = ANATOMY ** torch.linspace(1, 2, 18).view(-1, 1, 1, 1) + 0.02 * RAMP * torch.randn(18, *SHAPE)
    scatter, sample, shares = estimators.scatter_of_series(volumes, None, lambda _: ONES)
    assert rms(scatter / (0.02 * RAMP) - 1) < 0.06
    assert (float(sample.std()), float(shares.sum())) == pytest.approx((1, 1), rel=0.05)


def test_the_imaginary_part_gives_sigma_whatever_the_real_signal():
    assert rms(estimators.sigma_across_phase(50 * ANATOMY + RAMP * complex_noise(2, *SHAPE), None) / RAMP - 1) < 0.05


@pytest.mark.parametrize("coils", [1, 8])
@pytest.mark.parametrize("snr", [0, 4, 20])
def test_the_scatter_of_magnitudes_gives_the_sigma_of_a_component(coils, snr):
    volumes = magnitudes(snr * ONES, coils, 1.0, 4)
    sigma = estimators.sigma_of_scatter(volumes.std() * ONES, volumes, coils, None)
    assert sigma.median() == pytest.approx(1, rel=0.08)


def test_a_map_is_continued_beyond_its_mask():
    inside = RAMP < 1.5
    filled = estimators.filled_in(RAMP * inside, inside)
    assert torch.equal(filled[inside], RAMP[inside])
    assert filled.min() >= 1 and filled.max() <= 1.5


@pytest.mark.parametrize("coils", [1, 8, 32])
def test_removing_the_floor_inverts_the_mean_of_magnitudes(coils):
    signal, sigma = 6 * RAMP, 2 * ONES
    mean = floor.expected_magnitude(signal, sigma, coils)
    assert mean.mean() == pytest.approx(float(magnitudes(signal, coils, 2.0).mean()), rel=0.01)
    torch.testing.assert_close(floor.without_floor(mean, sigma, coils), signal, rtol=0.02, atol=0)
    assert not floor.without_floor(0.99 * air_mean(coils) * sigma, sigma, coils).any()


def test_air_lies_on_the_true_floor_and_below_one_that_is_too_high():
    image = magnitudes(20.0 * (RAMP > 1.5), 8, 1.0)[0]
    assert floor.darkest_over_floor(image, ONES, 8, None) == pytest.approx(1, abs=0.04)
    assert floor.darkest_over_floor(image, ONES, 32, None) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("width", [0, 0.8])
def test_noise_has_no_outliers_even_if_it_is_correlated_or_biased(width):
    noise = blur(torch.randn(SHAPE), width) if width else torch.randn(SHAPE)
    assert outliers.outlier_weights(RAMP * (noise / noise.std() + 1), RAMP).mean() < 5e-4


@pytest.mark.parametrize(("side", "sigmas"), [(1, 9), (1, -9), (3, 3.5)])
def test_a_bright_voxel_and_a_faint_spot_are_outliers(side, sigmas):
    residual = torch.randn(SHAPE)
    residual[20 : 20 + side, 20 : 20 + side, 8 : 8 + side] += sigmas
    assert outliers.outlier_weights(residual, ONES)[20 + side // 2, 20 + side // 2, 8 + side // 2] == 1


def test_a_peak_of_sigma_is_capped_and_a_slope_is_not():
    peaked = RAMP.clone()
    peaked[18:22, 18:22] *= 5
    capped = outliers.capped_sigma(peaked, None)
    assert (capped / RAMP).max() < 1.5
    assert torch.equal(capped[:18], RAMP[:18])


@pytest.mark.parametrize("sigmas", [(1, 2), (1, 1, 1.5, 2)])
def test_repeats_are_weighted_by_their_inverse_variance(sigmas):
    sigmas = 0.05 * torch.tensor(sigmas)
    repeats = 1 + sigmas.view(-1, 1, 1, 1) * complex_noise(len(sigmas), *SHAPE)
    image, least = averaging.combine_repeats(repeats), float(sigmas.pow(-2).sum().rsqrt())
    assert image.noise.weights == pytest.approx((least / sigmas).square().tolist(), abs=0.03)
    assert (rms(image.values.real - 1), float(image.noise.sigma.median())) == pytest.approx((least, least), rel=0.05)
    assert image.noise.sample.std() == pytest.approx(1, rel=0.05)


def test_where_a_repeat_is_not_valid_it_is_left_out_and_sigma_rises():
    repeats, valid = 1 + 0.05 * torch.randn(3, *SHAPE), torch.ones(3, *SHAPE, dtype=torch.bool)
    repeats[0, :20], valid[0, :20] = 100, False
    image = averaging.combine_repeats(repeats, validity=averaging.Validity(valid))
    for part, count in ((slice(20), 2), (slice(20, None), 3)):
        found = (rms(image.values[part] - 1), float(image.noise.sigma[part].median()))
        assert found == pytest.approx((0.05 / count**0.5,) * 2, rel=0.06)


def test_unsteady_phase_is_no_noise_to_a_magnitude():
    phases = torch.tensor([-0.1, 0.1]).view(2, 1, 1, 1)
    image = averaging.combine_repeats(torch.polar(ONES, phases) + 0.01 * complex_noise(2, *SHAPE))
    assert image.noise.sigma.median() == pytest.approx(0.01 / 2**0.5, rel=0.15)
