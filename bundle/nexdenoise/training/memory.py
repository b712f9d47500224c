"""Fit the recipe's batches into the memory that this machine has."""

import logging
from pathlib import Path

import psutil
import torch

from nexdenoise.training import ranks

_log = logging.getLogger(__name__)
# A training step of MultiChannelNet takes about 60 in bfloat16, so this leaves room for float32.
_BYTES_PER_VOXEL_AND_FILTER = 150
_RESERVE = 2**30
_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def free_memory(device: torch.device) -> int:
    """Bytes that this process can still take, within the limits of its container and its address space.

    The ranks on one machine share its memory equally.
    """
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device.index)[0]
    process = psutil.Process()
    sharers = ranks.count_on_this_machine()
    free = [psutil.virtual_memory().available // sharers]
    for name in _CONTAINER_LIMITS:
        file = Path("/sys/fs/cgroup", name)
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            free.append(int(limit) // sharers - process.memory_info().rss)
    if hasattr(process, "rlimit") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(space - process.memory_info().vms)
    return min(free)


def largest_batch(batch: int, patch: int, width: int, free: int) -> tuple[int, int]:
    """The batch and patch size that fit in `free` bytes: halve the batch down to 2, and then shrink the patches."""
    voxels = 0.75 * (free - _RESERVE) / (_BYTES_PER_VOXEL_AND_FILTER * width)
    while batch * patch**3 > voxels and (batch > 2 or patch > 16):
        batch, patch = (max(2, batch // 2), patch) if batch > 2 else (batch, max(16, patch - 8))
    return batch, patch


def fit_batch(
    batch_size: int, patch_size: int, width: int, device: str | torch.device, free: int | None = None
) -> dict[str, int]:
    """The largest batch up to `batch_size` that fits every rank."""
    free = min(ranks.gather(free_memory(torch.device(device)) if free is None else free))
    batch, patch = largest_batch(batch_size, patch_size, width, free)
    if (batch, patch) != (batch_size, patch_size):
        _log.warning(
            "Batches of %d × %d³ do not fit in the %.1f GiB that are free. Training with batches of %d × %d³.",
            *(batch_size, patch_size, free / 2**30, batch, patch),
        )
    return {"batch_size": batch, "patch_size": patch}
