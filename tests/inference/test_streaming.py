import weakref

import pytest
import torch
from scans import acquire, as_tensor, knee

from nexdenoise.inference import tiling
from nexdenoise.inference.streaming import stream
from nexdenoise.inference.tiling import HaloInferer
from nexdenoise.networks import NoiseUNet
from nexdenoise.networks.weights import find_weights, load_network


def encoded_knee(network, shape):
    return network.encode(network.combine(as_tensor(acquire(knee(shape), 2, 0.1))))[0][None]


@pytest.mark.parametrize(
    ("model", "shape", "thickness"),
    [("default", (41, 14, 11), 4), ("default", (43, 12, 1), 8), ("default", (30, 9, 10), 12), ("large", (22, 9, 8), 8)],
)
@torch.no_grad()
def test_slabs_give_the_whole_volumes_result(model, shape, thickness):
    network = load_network(find_weights(model))
    image = encoded_knee(network, shape)
    streamed = torch.cat(list(stream(network, image.split(thickness, 2))), 2)
    assert (streamed - network(image)).abs().max() < 1e-3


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


@pytest.fixture
def thin_slabs_in_bfloat16(monkeypatch):
    monkeypatch.setattr("nexdenoise.inference.precision.has_bfloat16", lambda _: True)
    monkeypatch.setattr(tiling, "_SLAB_VOXELS_PER_THREAD", 8 * 12 * 12 // torch.get_num_threads())


def parts_and_output(network, image, **options):
    totals = []
    output = HaloInferer(**options)(image, network, on_window=lambda _, total: totals.append(total))
    return totals[-1], output


@pytest.mark.usefixtures("thin_slabs_in_bfloat16")
def test_the_inferer_streams_in_bfloat16_and_rounds_as_little_as_in_one_pass():
    network = load_network(find_weights(None))
    image = encoded_knee(network, (30, 12, 12))
    (one, exact), (several, streamed) = (parts_and_output(network, image, reduced_precision=r) for r in (False, True))
    assert (one, several) == (1, 4)
    assert 0 < (streamed - exact).std() < 1.2 * (HaloInferer().forward(image, network) - exact).std()


@pytest.mark.usefixtures("thin_slabs_in_bfloat16")
def test_a_users_subclass_is_not_streamed_since_it_may_mix_distant_voxels():
    class Centred(NoiseUNet):
        def forward(self, image):
            return super().forward(image - image.mean())

    assert parts_and_output(Centred(4, 4, 1), torch.rand(1, 5, 30, 12, 12))[0] == 1
