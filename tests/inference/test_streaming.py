import math
import weakref

import pytest
import torch
from scans import acquire, as_tensor, knee

from nexdenoise.inference import tiling
from nexdenoise.inference.streaming import stream
from nexdenoise.inference.tiling import HaloInferer, plan_windows, slab_thickness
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


class Centred(NoiseUNet):
    def forward(self, image):
        return super().forward(image - image.mean())


CHANGES = {
    "subclass": lambda network: setattr(network, "__class__", Centred),
    "hook": lambda network: network.head.register_forward_hook(lambda _, __, output: output - output.mean()),
    "pre-hook": lambda network: network.register_forward_pre_hook(lambda _, inputs: inputs[0] - inputs[0].mean()),
    "forward": lambda network: setattr(network.stem, "forward", lambda x: x[:, :4] - x.mean()),
    "layer": lambda network: network.encoder.append(torch.nn.InstanceNorm3d(4)),
    "kernel": lambda network: setattr(network, "head", torch.nn.Conv3d(4, 8, 5, padding=2)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_network_that_a_user_changed_is_not_streamed_since_it_may_mix_distant_voxels(thin_slabs, change):
    network, image = NoiseUNet(4, 4, 1), torch.rand(1, 5, 30, 12, 12)
    assert parts_and_output(network, image)[0] == 4
    change(network)
    assert parts_and_output(network, image)[0] == 1


def test_a_branch_on_a_tensors_values_is_an_error():
    with pytest.raises(torch.fx.proxy.TraceError):
        next(stream(lambda image: image if image.max() > 0 else -image, [torch.ones(1, 1, 1, 1, 1)]))


@torch.no_grad()
def test_planes_too_large_for_the_memory_are_cut_into_windows_that_are_streamed(monkeypatch):
    network, planes = load_network(find_weights("paper")), []
    image, run = encoded_knee(network, (40, 80, 3)), tiling.stream

    def cramped(network, slabs, device):
        planes.append(slabs[0].shape[3])
        if planes[-1] > 60:
            raise torch.OutOfMemoryError
        return run(network, slabs, device)

    monkeypatch.setattr(tiling, "stream", cramped)
    monkeypatch.setattr(HaloInferer, "_most_voxels", lambda *_: 30 * 80 * 3)
    assert (parts_and_output(network, image, reduced_precision=False)[1] - network(image)).abs().max() < 1e-4
    assert len(planes) > 1 and planes[-1] <= 60


@pytest.mark.parametrize(("shape", "windows"), [((384, 384, 320), 1), ((512, 512, 348), 1), ((48, 768, 768), 4)])
def test_only_very_large_planes_need_windows(shape, windows):
    plan = plan_windows(shape, 44, 4, 1.18e7, shape, depth=44)
    assert math.prod(split.windows for split in plan) == windows
    assert 44 * plan[1].length * plan[2].length <= 1.18e7


@pytest.mark.parametrize(("shape", "most_voxels", "thickness"), [((168,) * 3, 5e6, 168), ((384, 384, 320), 2e7, 12)])
def test_a_gpu_gets_as_few_slabs_as_fit(shape, most_voxels, thickness):
    assert slab_thickness(shape, 4, 44, most_voxels, is_cpu=False) == thickness
