"""Training and evaluation in the processes (ranks) that torchrun starts. Without torchrun there is one, of rank 0."""

import os
from collections.abc import Sized
from typing import Any, TypeVar

import ignite.distributed as idist
import torch
from torch import distributed, nn

from nexdenoise.errors import Refusal

Value = TypeVar("Value")


def local_device() -> torch.device:
    """This process's own GPU, or the CPU on a machine without any."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise Refusal(f"there are more processes than this machine's {count} GPUs. Lower --nproc_per_node.")
    return torch.device("cuda", index)


def join(device: str | torch.device) -> int:
    """Connect to the other processes, and return this one's rank."""
    if "RANK" not in os.environ:
        raise Refusal("the multi_gpu overlays need their processes started by torchrun. Use that, or leave them out.")
    if not distributed.is_initialized():  # idist.initialize would take a GPU even for --device cpu
        on_gpu = torch.device(device).type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if on_gpu else "gloo")
    return idist.get_rank()


def replicate(network: nn.Module, device: str | torch.device) -> nn.Module:
    """Wrap `network` so that gradients are averaged over the ranks. On GPUs its batch norms become synchronised.

    Validate through the wrapper too: it gives every rank the first one's statistics, so all score the saved network.
    """
    on_gpu = torch.device(device).type == "cuda"
    return nn.parallel.DistributedDataParallel(
        nn.SyncBatchNorm.convert_sync_batchnorm(network) if on_gpu else network,  # torch has none for CPUs
        device_ids=[torch.device(device)] if on_gpu else None,
        find_unused_parameters=True,  # a NoiseUNet's denoiser is trained without its noise estimator
    )


def gather(value: Value) -> list[Value]:
    """The `value` of every rank, in order. Every rank must call this, and waits for the others."""
    if idist.get_world_size() < int(os.environ.get("WORLD_SIZE", 1)):
        raise Refusal("every process would do the same work and write the same files. Add the multi_gpu overlay.")
    boxes: Any = idist.all_gather([value])  # ignite would turn a bare number into a tensor on the GPU
    return [box[0] for box in boxes]


def own_share(cases: Sized) -> range:
    """A sampler that gives each case to one rank, in order. DistributedSampler repeats some to even the shares."""
    if len(cases) < (count := idist.get_world_size()):
        raise Refusal(f"there are {count} processes but only {len(cases)} cases. Lower --nproc_per_node.")
    return range(len(cases) * idist.get_rank() // count, len(cases) * (idist.get_rank() + 1) // count)


def leave() -> None:
    idist.barrier()
    idist.finalize()
