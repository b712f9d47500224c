import torch
from monai.data import MetaTensor
from scans import acquire, as_tensor, knee

from nexdenoise.transforms import DenoiseMRI

REPEATS = as_tensor(acquire(knee((12, 12, 10))))


def test_the_transform_works_where_its_input_is_and_returns_it_there(gpu):
    transform, before = DenoiseMRI(), gpu()
    on_cpu = transform(MetaTensor(REPEATS))
    assert (on_cpu.device.type, gpu() < before + 100) == ("cpu", True)
    on_gpu = transform(MetaTensor(REPEATS.to("cuda")))
    assert (on_gpu.device.type, gpu() > before + 100) == ("cuda", True)
    assert torch.allclose(on_gpu.as_tensor().cpu(), on_cpu.as_tensor(), atol=0.02)
    assert DenoiseMRI(device="cuda")(REPEATS).device.type == "cpu"
