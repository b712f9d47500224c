import pytest
import torch
from scans import acquire, as_tensor, knee
from torch import nn
from torch.nn import functional

from nexdenoise.inference import winograd
from nexdenoise.inference.precision import FastInferer
from nexdenoise.networks.weights import find_weights, load_network


@pytest.fixture
def calls(monkeypatch):
    """The shapes of the kernels that were applied in Winograd's way."""
    shapes, by_tiles = [], winograd.by_tiles

    def watched(weight, *arguments, **keywords):
        shapes.append(weight.shape)
        return by_tiles(weight, *arguments, **keywords)

    monkeypatch.setattr(winograd, "by_tiles", watched)
    return shapes


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (6, 6, 6), (25, 7, 5), (24, 13, 2), (3, 20, 31), (13, 48, 50), (49, 9, 9)]
)
@pytest.mark.parametrize("has_bias", [True, False])
def test_it_is_the_convolution_for_any_shape(shape, has_bias):
    torch.manual_seed(0)
    batch, weight, bias = torch.randn(2, 5, *shape), torch.randn(7, 5, 3, 3, 3), torch.randn(7) if has_bias else None
    expected, padded = functional.conv3d(batch, weight, bias, padding=1), functional.pad(batch, (0, 0, 0, 0, 1, 1))
    for padding, given in ((1, batch), (0, padded)):
        result = winograd.by_tiles(weight, bias, shape, padding)(given)
        torch.testing.assert_close(result, expected, rtol=0, atol=5e-4 * expected.std())
    with torch.autocast("cpu", torch.bfloat16):
        assert (winograd.by_pairs(weight, bias)(padded) - expected).std() < 0.01 * expected.std()


@pytest.mark.parametrize("sigma", [0.1, 0.0005])
@torch.no_grad()
def test_the_default_model_gives_the_same_correction_to_a_thousandth_of_sigma(sigma, calls):
    network = load_network(find_weights(None))
    image = network.encode(network.combine(as_tensor(acquire(knee((48, 48, 48)), 2, sigma))))[0][None]
    assert (FastInferer(reduced_precision=False)(image, network) - network(image)).abs().max() < 1e-3
    assert calls.count((64, 64, 3, 3, 3)) == 2 * (len(network.encoder) + len(network.decoder))


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 3, "padding": 1, "stride": 2},
        {"kernel_size": 3, "padding": 1, "dilation": 2},
        {"kernel_size": 3, "padding": 1, "groups": 2},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"},
        {"kernel_size": (3, 3, 1), "padding": 1},
        {"kernel_size": 1, "padding": 1},
        {"kernel_size": 1, "stride": 2},
        {"kernel_size": 1},
        {"kernel_size": 3, "padding": "same"},
    ],
    ids=str,
)
@torch.no_grad()
def test_other_convolutions_keep_their_result(settings):
    torch.manual_seed(0)
    layer, batch = nn.Conv3d(48, 32, **settings), torch.randn(1, 48, 24, 24, 24)
    torch.testing.assert_close(FastInferer(reduced_precision=False)(batch, layer), layer(batch))


def test_training_keeps_torchs_own_convolutions(calls):
    layer, batch, inferer = nn.Conv3d(32, 32, 3, padding=1), torch.randn(1, 32, 24, 24, 24), FastInferer(False)
    assert inferer(batch, layer).requires_grad
    assert not calls
    with torch.no_grad():
        inferer(batch, layer)
    assert calls
