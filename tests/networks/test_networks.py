import pytest
import torch
from torch import nn

from nexdenoise.networks import MultiChannelNet
from nexdenoise.networks.weights import find_weights, load_network
from nexdenoise.physics.filters import apply_separable, low_pass_matrix
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage
from nexdenoise.simulation import fields
from nexdenoise.simulation.phantoms import knee_phantom
from nexdenoise.steps import LeaveDetail


def test_the_published_network_has_the_published_size():
    network = MultiChannelNet()
    assert sum(weight.numel() for weight in network.parameters()) == 1_178_884
    assert [layer.eps for layer in network.modules() if isinstance(layer, nn.BatchNorm3d)] == [1e-4] * 11


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_both_residual_steps_add_to_the_mean_of_the_repeats(repeats):
    network = MultiChannelNet(repeats, width=6, residual_scale=1.0)
    network.coarse_head.bias.data += torch.tensor([1.0, 2.0])
    network.final_head.bias.data += torch.tensor([10.0, 20.0])
    seen = []
    network.residual_branch.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    image = torch.randn(1, 2 * repeats, 4, 5, 6)
    mean = torch.stack([image[:, 0::2].mean(1), image[:, 1::2].mean(1)], 1)
    assert torch.allclose(network(image), mean + torch.tensor([11.0, 22.0]).view(2, 1, 1, 1))
    assert torch.allclose(seen[0], mean + torch.tensor([1.0, 2.0]).view(2, 1, 1, 1))


@pytest.mark.parametrize(("model", "channels"), [("paper", 4), ("default", 5), ("large", 5)])
def test_the_stated_receptive_radius_is_the_true_one(model, channels):
    network = load_network(find_weights(model))
    reach = []
    for centre in range(72, 72 + network.grid):
        image = (0.5 + torch.rand(1, channels, 148, 8, 8)).requires_grad_()
        network(image)[0, :, centre].sum().backward()
        reach.append(int((image.grad.abs().sum((0, 1, 3, 4)).nonzero() - centre).abs().max()))
    assert network.receptive_radius - max(reach) in (0, 1)


@pytest.mark.parametrize("cutoff", [None, 0.9, 0.55])
def test_one_magnitude_image_gives_its_noise_map_even_when_zero_filled(cutoff):
    window = [cutoff and low_pass_matrix(64, cutoff, 0.2)] * 3
    clean = apply_separable(knee_phantom((64, 64, 64)), window)
    sigma = 0.06 * fields.random_noise_map(clean.shape)
    magnitude = fields.noisy_repeats(clean, sigma, torch.ones(1), window).abs()
    with torch.no_grad():
        estimate = load_network(find_weights(None)).noise_level(magnitude)[0].exp()
    assert (estimate / sigma - 1).abs().median() < 0.1


def test_a_little_removed_detail_is_left_but_no_removed_bias():
    noise, sigma = torch.randn(24, 24, 24), torch.ones(24, 24, 24)
    noisy = NoisyImage(10 + 0.5 + noise, NoiseModel(sigma))
    image = noisy.values + LeaveDetail(0.03).change(-(0.5 + noise), noisy)
    assert float(image.mean()) == pytest.approx(10, abs=0.002)
    assert float(image.std()) == pytest.approx(0.03, abs=0.002)
