import pytest
import torch
from scans import knee

from nexdenoise.networks.base import raised_above_zero
from nexdenoise.networks.weights import find_weights, load_network
from nexdenoise.simulation import fields

CLEAN = torch.from_numpy(knee((64, 64, 48)))
ONE = torch.ones(1)


def estimate(image):
    with torch.no_grad():
        return load_network(find_weights(None)).single_image_sigma(image)


def typical_error(image, sigma, where):
    return float((estimate(image) / sigma - 1)[where].abs().median())


@pytest.mark.parametrize("signal", [torch.zeros_like(CLEAN), CLEAN, CLEAN * torch.cos(5 * CLEAN)])
def test_a_signed_image_gives_its_standard_deviation(signal):
    sigma = 0.04 * fields.random_noise_map(CLEAN.shape)
    image = raised_above_zero(signal + sigma * torch.randn(CLEAN.shape), None)
    assert typical_error(image, sigma, image > 0) < 0.05


@pytest.mark.parametrize("coils", [4, 32])
def test_a_sum_of_squares_gives_its_standard_deviation_in_air_and_in_tissue(coils):
    image = fields.sums_of_squares(CLEAN, torch.tensor(0.03), ONE, coils)[0]
    deviation = 0.03 * fields.sum_of_squares_moments(CLEAN / 0.03, coils)[1]
    assert typical_error(image, deviation, CLEAN < 0.01) < 0.08
    assert typical_error(image, deviation, CLEAN > 0.3) < 0.08


@pytest.mark.parametrize("sigma", [0.001, 0.003])
def test_the_texture_of_a_very_clean_image_is_not_taken_for_noise(sigma):
    assert typical_error(fields.noisy_repeats(CLEAN, sigma, ONE)[0].abs(), sigma, CLEAN > 0.1) < 0.08


def test_a_constant_background_is_no_measurement():
    image, tissue = fields.noisy_repeats(CLEAN, 0.05, ONE)[0].abs(), CLEAN > 0.1
    assert typical_error(image.where(tissue, 0.3), 0.05, tissue) < 0.05
    torch.testing.assert_close(estimate(image.where(tissue, 0.3)), estimate(image * tissue))
