import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scans import acquire, as_tensor, knee

from nexdenoise.inference.tiling import HaloInferer, plan_windows
from nexdenoise.networks import MultiChannelNet
from nexdenoise.networks.weights import find_weights, load_network


def run_tiled(network, image, **options):
    counts = []
    inferer = HaloInferer(reduced_precision=False, **options)
    return inferer(image, network, on_window=lambda _, total: counts.append(total)), counts[-1]


@pytest.mark.parametrize(
    ("model", "channels", "shape", "roi", "seam"),
    [
        ("paper", 4, (61, 57, 2), 46, 1e-4),
        ("paper", 4, (1, 5, 70), 1, 1e-4),
        ("default", 5, (203, 9, 1), 160, 1e-3),
        ("default", 5, (1, 181, 178), 140, 1e-3),
    ],
)
def test_windows_give_the_whole_volumes_result(model, channels, shape, roi, seam):
    network, image = load_network(find_weights(model)), 0.3 * torch.randn(1, channels, *shape)
    image[:, 3] += 1  # the default model's signal level: at 0 or below, nothing was measured
    tiled, count = run_tiled(network, image, roi_size=roi)
    assert count > 1
    with torch.no_grad():
        assert (tiled - network(image)).abs().max() < seam


def knee_with_a_gap(network, sigma):
    """Air between tissue, where a cut is felt furthest."""
    clean = knee((280, 12, 12))
    clean[96:184] = 0
    return network.encode(network.combine(as_tensor(acquire(clean, 2, sigma))))[0][None]


def largest_seam(network, sigma):
    image = knee_with_a_gap(network, sigma)
    tiled, count = run_tiled(network, image, roi_size=279)
    assert count == 2
    with torch.no_grad():
        return (tiled - network(image)).abs().max()


@pytest.mark.parametrize("model", ["default", "large"])
@pytest.mark.parametrize("sigma", [0.003, 0.1])
def test_seams_are_under_a_thousandth_of_sigma_at_any_snr(sigma, model):
    assert largest_seam(load_network(find_weights(model)), sigma) < 0.001


def test_a_scan_in_one_window_costs_one_pass_and_gets_its_very_output():
    network, image, passes = load_network(find_weights(None)), 0.5 + torch.rand(1, 5, 9, 8, 7), []
    network.register_forward_hook(lambda _, __, output: passes.append(output.clone()))
    tiled, _ = run_tiled(network, image)
    assert len(passes) == 1 and torch.equal(tiled, passes[0])


def test_monais_arguments_are_honoured(capsys):
    network, image, batches = MultiChannelNet(width=4).eval(), torch.randn(2, 4, 70, 6, 6), []
    expected = network(image)
    network.register_forward_pre_hook(lambda _, inputs: batches.append(tuple(inputs[0].shape[:3])))
    tiled, count = run_tiled(network, image, roi_size=(42, -1, -1), sw_batch_size=4, progress=True)
    assert (batches, count) == ([(4, 4, 42), (2, 4, 42)], 2)
    assert torch.allclose(tiled, expected, atol=1e-5)
    assert "2/2" in capsys.readouterr().err


def test_a_network_in_the_midst_of_training_infers_as_it_will_afterwards():
    network, image = load_network(find_weights(None)), 0.5 + torch.rand(1, 5, 8, 8, 8)
    expected, _ = run_tiled(network, image)
    assert torch.equal(run_tiled(network.train(), image)[0], expected)
    assert network.training


class Marks(torch.nn.Module):
    """Copies its input, but spoils the halo beside every cut. Its input numbers the voxels of one axis from 1."""

    bytes_per_voxel = 1

    def __init__(self, size, halo, grid):
        super().__init__()
        self.size, self.receptive_radius, self.grid = size, halo, grid

    def forward(self, window):
        output = window.clone()
        assert (window.min() - 1) % self.grid == 0
        if window.min() > 1:
            output[:, :, : self.receptive_radius] = 0
        if window.max() < self.size:
            output[:, :, -self.receptive_radius :] = 0
        return output


@settings(max_examples=200)
@given(st.integers(1, 600), st.integers(1, 50), st.sampled_from([1, 4]), st.integers(1, 300))
def test_no_voxel_is_taken_from_a_halo(size, halo, grid, roi):
    image = torch.arange(1.0, size + 1).view(1, 1, -1, 1, 1)
    assert torch.allclose(run_tiled(Marks(size, halo, grid), image, roi_size=roi)[0], image, rtol=1e-4)


@pytest.mark.parametrize(("shape", "times"), [((168, 168, 168), 1), ((384, 384, 320), 1.95), ((512, 512, 348), 2.3)])
def test_few_voxels_are_computed_twice(shape, times):
    plan = plan_windows(shape, 32, 4, 7.7e6, shape)
    assert math.prod(split.length for split in plan) <= 7.7e6
    assert math.prod(split.windows * split.length for split in plan) <= times * math.prod(shape)


class Cramped(MultiChannelNet):
    most = 0

    def forward(self, image):
        if math.prod(image.shape[2:]) > self.most:
            raise torch.OutOfMemoryError
        return super().forward(image)


def test_smaller_tiles_follow_an_out_of_memory_error():
    network, image = Cramped(width=4).eval(), torch.randn(1, 4, 120, 6, 6)
    network.most = image[0, 0].numel()
    whole, _ = run_tiled(network, image)
    network.most //= 2
    tiled, count = run_tiled(network, image)
    assert count > 1
    assert torch.allclose(tiled, whole, atol=1e-5)
    network.most = 0
    with pytest.raises(torch.OutOfMemoryError):
        run_tiled(network, image)


def test_a_wide_halo_does_not_shatter_a_volume_into_slivers():
    network = torch.nn.Identity()
    network.receptive_radius, network.grid, network.bytes_per_voxel = 60, 1, 512
    assert run_tiled(network, torch.zeros(1, 1, 144, 144, 144))[1] == 1
