"""Prepare the whole volumes that training cuts its patches from."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.physics.tissue import box_of_tissue, tissue_of
from nexdenoise.simulation.fields import seeded
from nexdenoise.simulation.phantoms import shapes_phantom

Item = dict[str, Any]
Step = Callable[[Item], Item]
_MOST_COUNTED_VOXELS = 6_000_000
_PHANTOM_SHARE = 0.04  # of the total weight


def prepare(item: Item, transform: Step) -> Item:
    """Run `transform`; a refusal names the scan."""
    try:
        return transform(item)
    except Refusal as refusal:
        raise Refusal(f"{item['name']}: {refusal}") from None


def crop_and_weigh(item: Item) -> Item:
    """Crop the magnitude of `label` to its tissue, multiply `weight` by √(tissue voxels), and add σ as `own_noise`."""
    magnitude = item["label"][0].abs()  # larger voxels would lose signal to the phase, which is simulated later
    magnitude = magnitude[box_of_tissue(magnitude)].contiguous()
    weight = item.get("weight", 1) * min(int(tissue_of(blur(magnitude, 1.0)).sum()), _MOST_COUNTED_VOXELS) ** 0.5
    volume = dict.fromkeys(("image", "label"), magnitude[None])
    return {**item, **volume, "weight": weight, "own_noise": float(rough_sigma(magnitude))}


def prepare_volumes(data: Iterable[Item], transform: Step, scratch_dir: str | Path, phantoms: int = 0) -> list[Item]:
    """Transform each scan once, and map the results from `scratch_dir`, so that a data set may exceed the memory.

    `phantoms` adds that many noise-free volumes of random shapes.
    """
    volumes = []
    for item in data:
        volume: Item = {"weight": 1.0, "own_noise": 0.0} | prepare(item, transform)
        label = on_disk(volume["label"], scratch_dir)
        image = label if volume["image"] is volume["label"] else on_disk(volume["image"], scratch_dir)
        volumes.append({"image": image, "label": label} | {k: volume[k] for k in ("spacing", "weight", "own_noise")})
    weight = sum(volume["weight"] for volume in volumes) * _PHANTOM_SHARE / (1 - _PHANTOM_SHARE) / max(1, phantoms)
    for seed in range(phantoms):
        with seeded(seed):
            label = shapes_phantom()[None]
        volumes.append({"image": label, "label": label, "spacing": (1.0,) * 3, "weight": weight, "own_noise": 0.0})
    return volumes


def on_disk(tensor: Tensor, folder: str | Path) -> Tensor:
    """The same values, mapped from a deleted file, whose space is freed when the process ends."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        file = str(Path(scratch, "volume"))
        tensor.numpy().tofile(file)
        # NumPy's memmap would keep the file open, and a process may have as few as 256 open files.
        return torch.from_file(file, shared=True, size=tensor.numel(), dtype=tensor.dtype).view(tensor.shape)
