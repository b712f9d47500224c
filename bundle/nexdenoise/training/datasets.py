"""Prepared volumes, and the data set of their patches."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.utils import convert_tensor
from torch import Tensor
from torch.utils.data import Dataset

from nexdenoise.errors import Refusal
from nexdenoise.simulation.fields import seeded
from nexdenoise.simulation.phantoms import shapes_phantom

Item = dict[str, Any]
Step = Callable[[Item], Item]
_MOST_WORKERS = 12


def prepare(item: Item, transform: Step) -> Item:
    """Run `transform`; a refusal names the scan."""
    try:
        return transform(item)
    except Refusal as refusal:
        raise Refusal(f"{item['name']}: {refusal}") from None


def prepare_volumes(data: Sequence[Item], transform: Step, scratch_dir: str, phantoms: int = 0) -> list[Item]:
    """Prepare each scan once, and map the results from nameless files, so that a data set may exceed the memory.

    `phantoms` adds that many volumes of random shapes, which have no noise of their own.
    """
    volumes = []
    for item in data:
        volume = prepare(item, transform)
        label = on_disk(volume["label"], scratch_dir)
        image = label if volume["image"] is volume["label"] else on_disk(volume["image"], scratch_dir)
        volumes.append({"image": image, "label": label, "spacing": volume["spacing"]})
    for seed in range(phantoms):
        with seeded(seed):
            label = shapes_phantom()[None]
        volumes.append({"image": label, "label": label, "spacing": (1.0, 1.0, 1.0)})
    return volumes


def on_disk(tensor: Tensor, folder: str | Path) -> Tensor:
    """The same values, mapped from a file that has no name and so vanishes with the process."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        file = str(Path(scratch, "volume"))
        tensor.numpy().tofile(file)
        # NumPy's memmap would keep the file open, and a process may have as few as 256 open files.
        return torch.from_file(file, shared=True, size=tensor.numel(), dtype=tensor.dtype).view(tensor.shape)


@dataclass(eq=False, repr=False)
class Patches(Dataset):
    """A pair for each of the `places` in the volumes `data`. With a `seed`, always the same, as validation needs.

    With other patches `beside` these, `image` and `label` each hold one of these and one of those.
    """

    data: Sequence[Item]
    places: Sequence[Any]
    cut: Callable[[Sequence[Item], Any], Item]
    transform: Step
    seed: int | None = None
    beside: "Patches | None" = None

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Item:
        with nullcontext() if self.seed is None else seeded(self.seed + index):
            pair = self.transform(self.cut(self.data, self.places[index]))
            other = None if self.beside is None else self.beside[index]
        return {key: pair[key] if other is None else (pair[key], other[key]) for key in ("image", "label")}


def to_device(batch: Item, device: torch.device, non_blocking: bool = False) -> Any:
    """A `prepare_batch` for MONAI's engines, whose own takes only one tensor as `image`."""
    return convert_tensor((batch["image"], batch["label"]), device, non_blocking)


def count_workers(device: str | torch.device) -> int:
    """How many processes simulate while a GPU learns. They must be forked, to share the volumes' nameless files."""
    if torch.device(device).type == "cpu" or sys.platform != "linux":
        return 0
    return max(1, min(_MOST_WORKERS, len(os.sched_getaffinity(0)) // idist.get_nproc_per_node() - 1))
