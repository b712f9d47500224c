"""Train one network in several processes: the parts that configs/multi_gpu_train.json swaps in."""

from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from nexdenoise.training.datasets import Patches
from nexdenoise.training.sampling import RandomCut


def replicate(network: nn.Module, device: str | torch.device) -> DistributedDataParallel:
    """Wrap `network` so that gradients are averaged over the ranks. On GPUs its batch norms become synchronised.

    Validate through the wrapper too: it gives every rank the first one's statistics, so all score the saved network.
    """
    on_gpu = torch.device(device).type == "cuda"
    return DistributedDataParallel(
        nn.SyncBatchNorm.convert_sync_batchnorm(network) if on_gpu else network,  # torch has none for CPUs
        device_ids=[torch.device(device)] if on_gpu else None,
        find_unused_parameters=True,  # the default model's denoiser can be trained without its estimator
    )


def own_patches(dataset: Patches, batch_size: int, shuffle: bool, seed: int, **workers: Any) -> DataLoader:
    """A loader of patches that no other rank gets."""
    if isinstance(dataset.cut, RandomCut):  # each rank draws its own, so the schedule keeps its number of steps
        return DataLoader(dataset, batch_size, shuffle=shuffle, **workers)
    return DataLoader(dataset, batch_size, sampler=DistributedSampler(dataset, shuffle=shuffle, seed=seed), **workers)
