import pytest
import torch
from torch import nn
from torch.nn import functional

from nexdenoise.networks import AveragedMultiChannelNet, DnCNN, EnsembleNet, MultiChannelNet, ParallelRicianNet

ON_THE_AVERAGE = [DnCNN, EnsembleNet, ParallelRicianNet, AveragedMultiChannelNet]


def size(network):
    return sum(weight.numel() for weight in network.parameters())


def test_the_baselines_have_the_published_sizes():
    assert sum(isinstance(layer, nn.Conv3d) for layer in DnCNN().modules()) == 14
    assert size(ParallelRicianNet()) == pytest.approx(390_000, abs=5_000)
    assert size(MultiChannelNet()) - size(AveragedMultiChannelNet()) == 2 * 64 * 27  # two input channels fewer


@pytest.mark.parametrize("kind", ON_THE_AVERAGE)
def test_a_baseline_sees_only_the_average_and_starts_as_it(kind):
    network = kind(width=4, residual_scale=0.05).eval()
    repeats = torch.randn(2, 6, 7, 8, dtype=torch.complex64)
    channels, encoding = network.encode(network.combine(repeats))
    assert torch.equal(channels, torch.stack([repeats.mean(0).real, repeats.mean(0).imag]))
    assert torch.allclose(network.decode(network(channels[None])[0], encoding), torch.zeros_like(repeats[0]), atol=1e-5)


@pytest.mark.parametrize("kind", ON_THE_AVERAGE)
def test_at_the_start_of_short_training_the_noise_reaches_every_head(kind):
    """A head at zero can only grow if its input tells of the noise. From torch's start, 6% or less is left."""
    network, noise, seen = kind(width=16, residual_scale=0.05), torch.randn(1, 2, 16, 16, 16), []
    for name, head in network.named_children():
        if name.endswith("head"):
            head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].flatten(1).T.double()))
    with torch.no_grad():
        network(noise)
    target = noise[0, 0].reshape(-1, 1).double()
    missed = [(features @ torch.linalg.lstsq(features, target).solution - target).var() for features in seen]
    assert max(missed) < 0.9


@pytest.mark.parametrize("kind", ON_THE_AVERAGE)
def test_the_stated_receptive_radius_is_the_true_one(kind):
    network = kind(width=2).eval()
    for weight in network.parameters():
        nn.init.constant_(weight, 0.3)  # every unit stays active
    image = torch.ones(1, 2, 131, 1, 1, requires_grad=True)
    network(image)[0, :, 65].sum().backward()
    assert int((image.grad[0, 0].flatten().nonzero() - 65).abs().max()) == network.receptive_radius


def test_a_separable_unit_is_a_depthwise_and_then_a_pointwise_convolution():
    unit = ParallelRicianNet(width=5).stages[1].separable[0]
    features = torch.randn(2, 5, 4, 5, 6)
    assert torch.allclose(unit(features), functional.leaky_relu(unit.pointwise(unit.depthwise(features))), atol=1e-5)
