"""How much main memory is free, and how much a scan needs."""

from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")
# Measured peaks, rounded down, so that a scan that fits is never refused.
BYTES_AT_LEAST = 2**29  # torch and the smallest tiles
_BYTES_PER_VOXEL = 40  # besides the volumes themselves


def free_bytes(sharers: int = 1) -> int:
    """What this process can still take, within the limits of its container and its address space.

    So many `sharers` have equal claims on the machine's memory.
    """
    process = psutil.Process()
    free = [psutil.virtual_memory().available // sharers]
    for name in _CONTAINER_LIMITS:
        file = Path("/sys/fs/cgroup", name)
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            free.append(int(limit) // sharers - process.memory_info().rss)
    if hasattr(process, "rlimit") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(space - process.memory_info().vms)
    return min(free)


def needed_bytes(voxels: int, volumes: int, is_complex: bool, each: bool, is_series: bool) -> int:
    """Repeats are held twice, and the volumes of a series three times; with `each`, as read and as results."""
    stored = volumes * (8 if is_complex else 4)
    held = stored + 4 * volumes if each else stored * (3 if is_series else 2)
    return BYTES_AT_LEAST + voxels * (_BYTES_PER_VOXEL + held)
