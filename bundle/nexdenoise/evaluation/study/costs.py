"""What a network costs to store, to train and to run."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.benchmark import Timer
from torch.utils.flop_counter import FlopCounterMode

from nexdenoise.inference.precision import FastInferer
from nexdenoise.networks.complex_image import ComplexImageNet

COUNTED_SIDE = 64


def count_costs(network: ComplexImageNet) -> dict[str, float]:
    """For one of the paper's patches in float32. The memory is what the forward pass keeps for the backward pass."""
    shapes_only = copy.deepcopy(network).to("meta").train()
    kept = set()

    def keep(tensor: Tensor) -> Tensor:
        kept.add(tensor.untyped_storage())  # layers that keep the same tensor share it
        return tensor

    with FlopCounterMode(display=False) as counter, torch.autograd.graph.saved_tensors_hooks(keep, lambda saved: saved):
        shapes_only(torch.empty(1, network.in_channels, *[COUNTED_SIDE] * 3, device="meta"))
    return {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "forward_gflop": counter.get_total_flops() / 1e9,
        "forward_backward_mib": sum(storage.nbytes() for storage in kept) / 2**20,
    }


def time_costs(network: ComplexImageNet, batch_size: int, patch_size: int) -> dict[str, float]:
    """Seconds for one training batch, on the network's device and in the precision that training uses."""
    network, inferer = copy.deepcopy(network), FastInferer()
    batch = torch.randn(batch_size, network.in_channels, *[patch_size] * 3, device=network.description.device)

    def seconds(work: Callable[[], object]) -> float:
        """Timer warms up first, and waits for a GPU."""
        return Timer("work()", globals={"work": work}, num_threads=torch.get_num_threads()).timeit(2).mean

    with torch.no_grad():
        forward = seconds(lambda: inferer(batch, network.eval()))
    both = seconds(lambda: inferer(batch, network.train()).sum().backward())
    return {"forward_seconds": forward, "forward_backward_seconds": both}
