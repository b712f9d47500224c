"""Bring batches from worker processes to the device."""

import itertools
import logging
import os
import random
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ignite.distributed as idist
import torch
from monai.data.utils import worker_init_fn
from torch.utils.data import DataLoader, Dataset

from nexdenoise.training.datasets import Item
from nexdenoise.training.memory import free_memory

_log = logging.getLogger(__name__)
_MOST_WORKERS = 14
_LEAST_KEPT = 16  # batches, before any is used again
_KEPT_MEMORY = 0.2  # of what is free; a step may take three quarters


def count_workers(device: str | torch.device) -> int:
    """How many processes simulate while a GPU learns. They must be forked, to share the volumes' deleted files."""
    if torch.device(device).type == "cpu" or sys.platform != "linux":
        return 0
    return max(1, min(_MOST_WORKERS, len(os.sched_getaffinity(0)) // idist.get_nproc_per_node() - 1))


def loader(dataset: Dataset, workers: int, **options: Any) -> DataLoader:
    """torch's DataLoader with forked `workers`. Its batches are page-locked, so that a GPU can copy while it works."""
    if workers:
        options |= {"multiprocessing_context": "fork", "pin_memory": torch.accelerator.is_available()}
    return DataLoader(dataset, num_workers=workers, worker_init_fn=worker_init_fn, **options)


@dataclass(eq=False, repr=False)
class Feed:
    """An endless stream of the batches of `dataset` on `device`, from `first_step` on. It logs each epoch's speed.

    Up to `kept_batches` stay on the device. While the workers have no new one ready, one of those is used again,
    mirrored and transposed within its slices.
    """

    dataset: Any
    device: str | torch.device
    workers: int = 0
    kept_batches: int = 0
    first_step: int = 0

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        steps = itertools.count(self.first_step)
        new = iter(loader(self.dataset, self.workers, batch_size=None, sampler=steps, generator=torch.Generator()))
        batches = self._with_reuse(new) if self.workers and self.kept_batches else map(self._moved, new)
        while True:
            started, voxels, self.new_batches = time.monotonic(), 0, 0
            for batch in itertools.islice(batches, len(self)):
                voxels += batch["image"][:, 0].numel()
                yield batch
            speed = voxels / 1e6 / max(time.monotonic() - started, 1e-3)
            _log.info("%.3g million voxels a second; %d of %d batches were new.", speed, self.new_batches, len(self))

    def _moved(self, batch: Item) -> Item:
        self.new_batches += 1
        return {key: tensor.to(self.device, non_blocking=True) for key, tensor in batch.items()}

    def _with_reuse(self, new: Iterator[Item]) -> Iterator[Item]:
        with ThreadPoolExecutor(1) as waiter:  # a DataLoader cannot be asked whether a batch is ready
            upcoming = waiter.submit(next, new)
            fitting = _KEPT_MEMORY * free_memory(torch.device(self.device))
            fitting /= sum(tensor.nbytes for tensor in upcoming.result().values())
            kept: deque[Item] = deque(maxlen=min(self.kept_batches, int(fitting)))
            while True:
                if upcoming.done() or len(kept) < _LEAST_KEPT:
                    batch, upcoming = self._moved(upcoming.result()), waiter.submit(next, new)
                    kept.append(batch)
                else:
                    flips, axes = random.choice([[], [2], [3], [2, 3]]), random.choice([(2, 2), (2, 3)])
                    batch = {key: tensor.flip(flips).transpose(*axes) for key, tensor in random.choice(kept).items()}
                yield batch
