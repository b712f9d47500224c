"""Fit the recipe's batches into the memory that this machine has."""

import logging

import ignite.distributed as idist
import torch

from nexdenoise.inference.devices import free_gpu_bytes
from nexdenoise.memory import free_bytes
from nexdenoise.training import ranks

_log = logging.getLogger(__name__)
# A training step of MultiChannelNet takes about 60 in bfloat16, so this leaves room for float32.
_BYTES_PER_VOXEL_AND_FILTER = 150
_RESERVE = 2**30


def free_memory(device: torch.device) -> int:
    """In bytes. The ranks on one machine share its main memory equally."""
    return free_gpu_bytes(device) if device.type == "cuda" else free_bytes(idist.get_nproc_per_node())


def largest_batch(batch: int, patch: int, width: int, free: int) -> tuple[int, int]:
    """The batch and patch size that fit in `free` bytes: halve the batch down to 2, and then shrink the patches."""
    voxels = 0.75 * (free - _RESERVE) / (_BYTES_PER_VOXEL_AND_FILTER * width)
    while batch * patch**3 > voxels and (batch > 2 or patch > 16):
        batch, patch = (max(2, batch // 2), patch) if batch > 2 else (batch, max(16, patch - 8))
    return batch, patch


def fit_batch(batch_size: int, patch_size: int, width: int, device: str | torch.device) -> dict[str, int]:
    """`batch_size` and `patch_size`, lowered to fit every rank, for a network as large as the paper's at `width`."""
    free = min(ranks.gather(free_memory(torch.device(device))))
    batch, patch = largest_batch(batch_size, patch_size, width, free)
    if (batch, patch) != (batch_size, patch_size):
        _log.warning(
            "Batches of %d × %d³ do not fit in the %.1f GiB that are free. Training with batches of %d × %d³.",
            *(batch_size, patch_size, free / 2**30, batch, patch),
        )
    return {"batch_size": batch, "patch_size": patch}
