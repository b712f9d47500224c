import pytest
import torch

from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.blocks import fold, unfold
from nexdenoise.networks.noise_units import magnitude_in_sigma
from nexdenoise.networks.similar_voxels import SimilarVoxels
from nexdenoise.simulation import fields

SHAPE = (16, 16, 16)


@torch.no_grad()
def change(estimate, removed, measured=None):
    """With untrained gates, which pass half of the mean of `removed` and half of the mean offset."""
    volumes = (estimate, removed, torch.ones(SHAPE) if measured is None else measured)
    return unfold(SimilarVoxels(4)(*(fold(volume[None]) for volume in volumes), torch.zeros(1, 4, 8, 8, 8)))[0, 0]


@pytest.mark.parametrize("base", [0.0, -2.0, 18.0, 300.0])
def test_what_a_tissue_lost_returns_to_that_tissue_alone(base):
    bright = (fields.smooth_field(SHAPE, 1.5) > 0).float()
    added = change(base + 6 * bright, bright)
    assert torch.allclose(added, bright / 2, atol=0.04)


def test_a_voxel_does_not_get_its_own_noise_back():
    estimate, removed = torch.zeros(SHAPE), torch.zeros(SHAPE)
    estimate[8, 8, 8], removed[8, 8, 8] = 6.0, 3.0
    assert change(estimate, removed).abs().max() < 1e-4


def test_voxels_without_a_measurement_have_no_say():
    measured = (torch.rand(SHAPE) > 0.5).float()
    added = change(torch.zeros(SHAPE), 5 * (1 - measured), measured)
    assert (added * measured).abs().max() < 1e-4


def test_a_nan_gives_a_nan_and_no_crash():
    estimate = torch.zeros(SHAPE)
    estimate[0, 0, 0] = torch.nan
    assert change(estimate, torch.zeros(SHAPE))[0, 0, 0].isnan()


@pytest.mark.parametrize(("count", "is_complex"), [(2, True), (8, True), (2, False), (8, False)])
def test_the_channels_still_hold_the_brightness(count, is_complex):
    clean = 0.5 + 0.1 * fields.smooth_field(SHAPE, 3)
    repeats = fields.noisy_repeats(clean, 0.05, torch.ones(count))
    network = NoiseUNet(4, 4, 1)
    channels, encoding = network.encode(network.combine(repeats if is_complex else repeats.abs()))
    assert torch.allclose(magnitude_in_sigma(channels[None])[0], encoding.values / encoding.noise.sigma, atol=1e-3)
