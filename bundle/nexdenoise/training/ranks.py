"""The processes that torchrun starts, and what they tell each other. Without torchrun there is one, of rank 0."""

import os
from collections.abc import Sized
from typing import Any, TypeVar

import torch
from torch import distributed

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
    if not distributed.is_initialized():
        on_gpu = torch.device(device).type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if on_gpu else "gloo")
    return rank()


def leave() -> None:
    distributed.barrier()
    distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    if distributed.is_initialized():
        return distributed.get_world_size()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise Refusal("every process would do the same work and write the same files. Add the multi_gpu overlay.")
    return 1


def count_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if distributed.is_initialized() else 1


def gather(value: Value) -> list[Value]:
    """The `value` of every rank, in order. Every rank must call this, and waits for the others."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values


def own_share(cases: Sized) -> range:
    """A sampler that gives each case to exactly one rank. DistributedSampler repeats some to even the shares."""
    if len(cases) < count():
        raise Refusal(f"there are {count()} processes but only {len(cases)} cases. Lower --nproc_per_node.")
    return range(rank(), len(cases), count())
