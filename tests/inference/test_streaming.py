import weakref

import pytest
import torch
from scans import acquire, as_tensor, knee

from nexdenoise.inference import tiling
from nexdenoise.inference.streaming import stream
from nexdenoise.inference.tiling import HaloInferer, plan_slabs
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import find_weights, load_network


def encoded_knee(network, shape):
    return network.encode(network.combine(as_tensor(acquire(knee(shape), 2, 0.1))))[0][None]


@pytest.mark.parametrize(
    ("model", "shape", "thickness"),
    [
        ("default", (41, 14, 11), 4),
        ("default", (43, 12, 1), 8),
        ("default", (54, 48, 44), 12),  # large enough for Winograd's tiles
        ("large", (22, 9, 8), 8),
        ("paper", (7, 9, 8), 2),
    ],
)
@torch.no_grad()
def test_slabs_give_the_whole_volumes_result(model, shape, thickness):
    network = load_network(find_weights(model))
    image = encoded_knee(network, shape)
    streamed = torch.cat(list(stream(network, image.split(thickness, 2))), 2)
    assert (streamed - network(image)).abs().max() < 1e-4


@torch.no_grad()
def test_what_is_kept_does_not_grow_with_the_volume():
    alive = weakref.WeakSet()
    first, second = torch.nn.Conv3d(1, 1, 3, padding=1), torch.nn.Conv3d(1, 1, 3, padding=1)

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            if isinstance(result, torch.Tensor):
                alive.add(result.untyped_storage())
            return result

    def network(image):
        features = first(image)
        return second(second(features)) + features

    def most_alive(count):
        slabs = torch.ones(1, 1, count, 2, 2).split(1, 2)
        with Watch():
            return max(len(alive) for _ in stream(network, slabs))

    assert 3 < most_alive(10) == most_alive(40)
    assert not alive


@pytest.fixture
def thin_slabs(monkeypatch):
    monkeypatch.setattr(tiling, "_SLAB_VOXELS_PER_THREAD", 8 * 12 * 12 / torch.get_num_threads())


def parts_and_output(network, image, **options):
    totals = []
    output = HaloInferer(**options)(image, network, on_window=lambda _, total: totals.append(total))
    return totals[-1], output


@pytest.mark.parametrize("model", ["default", "paper"])
@torch.no_grad()
def test_streaming_in_bfloat16_rounds_about_as_little_as_one_pass(model, thin_slabs, monkeypatch):
    monkeypatch.setattr("nexdenoise.inference.precision.has_bfloat16", lambda _: True)
    network = load_network(find_weights(model))
    image = encoded_knee(network, (27, 12, 12))
    (parts, streamed), exact = parts_and_output(network, image), network(image)
    assert parts == 4
    assert 0 < (streamed - exact).std() < 1.3 * (HaloInferer().forward(image, network) - exact).std()


def test_a_users_subclass_is_not_streamed_since_it_may_mix_distant_voxels(thin_slabs):
    class Centred(NoiseUNet):
        def forward(self, image):
            return super().forward(image - image.mean())

    assert parts_and_output(Centred(4, 4, 1), torch.rand(1, 5, 30, 12, 12))[0] == 1


@pytest.mark.parametrize(("shape", "most_voxels", "slabs"), [((168,) * 3, 5e6, 1), ((384, 384, 320), 2e7, 32)])
def test_a_gpu_gets_as_few_slabs_as_fit(shape, most_voxels, slabs):
    assert plan_slabs(shape, 44, 4, most_voxels, torch.device("cuda"))[0].windows == slabs
