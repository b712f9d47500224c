"""Prepared volumes, and the patches cut from them."""

import itertools
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.filters import average_to, resize
from nexdenoise.physics.phantoms import shapes_phantom
from nexdenoise.physics.simulate import chance, seeded, uniform
from nexdenoise.scan import FEW_SLICES, is_thick

Item = dict[str, Any]
Step = Callable[[Item], Item]
_PAIR = ("image", "label")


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
    with tempfile.TemporaryFile(dir=folder) as file:
        array = tensor.contiguous().numpy()
        array.tofile(file)
        return torch.from_numpy(np.memmap(file, array.dtype, "r+", shape=array.shape))


def patch_corners(shape: Sequence[int], size: int, stride: int) -> list[tuple[int, ...]]:
    """The first voxel of every whole patch; an axis shorter than a patch has one."""
    return list(itertools.product(*(range(0, max(length - size, 0) + 1, stride) for length in shape)))


def mirror_to(patch: Tensor, shape: Sequence[int]) -> Tensor:
    """Extend the last three axes to `shape` by mirroring."""
    for axis, size in zip((-3, -2, -1), shape, strict=True):
        if (length := patch.shape[axis]) < size:
            index = torch.arange(size) % (2 * length)
            patch = patch.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
    return patch


class _Patches(Dataset):
    """With a `seed`, each index always gives the same pair, as validation needs."""

    def __init__(self, volumes: list[Item], places: Sequence[Any], transform: Step, seed: int | None) -> None:
        super().__init__(places)
        self.volumes, self.make_pair, self.seed = volumes, transform, seed

    def cut(self, place: Any) -> Item:
        raise NotImplementedError

    def _transform(self, index: int) -> Item:
        if self.seed is None:
            pair = self.make_pair(self.cut(self.data[index]))
        else:
            with seeded(self.seed + index):
                pair = self.make_pair(self.cut(self.data[index]))
        return {key: pair[key] for key in _PAIR}


class GridPatches(_Patches):
    """The paper's patches: cubes of `size` at every `stride`. `most` keeps only so many, evenly spread."""

    def __init__(
        self,
        volumes: list[Item],
        transform: Step,
        size: int = 64,
        stride: int = 32,
        most: int | None = None,
        seed: int | None = None,
    ) -> None:
        places = [
            (index, corner)
            for index, volume in enumerate(volumes)
            for corner in patch_corners(volume["label"].shape[1:], size, stride)
        ]
        if most is not None and most < len(places):
            places = [places[index] for index in np.random.default_rng(0).choice(len(places), most, replace=False)]
        super().__init__(volumes, places, transform, seed)
        self.size = size

    def cut(self, place: Any) -> Item:
        index, corner = place
        box = (slice(None), *(slice(start, start + self.size) for start in corner))
        return {key: mirror_to(self.volumes[index][key][box], (self.size,) * 3) for key in _PAIR}


class RandomPatches(_Patches):
    """`count` patches of clean volumes, at random places, voxel sizes and orientations, with thick slices last.

    Larger voxels have less noise of their own and finer anatomy. Each run of `batch_size` patches takes the next
    of `shapes`, so a loader must not shuffle them.
    """

    def __init__(
        self,
        volumes: list[Item],
        transform: Step,
        shapes: Sequence[Sequence[int]],
        batch_size: int,
        count: int,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            volumes, [shapes[index // batch_size % len(shapes)] for index in range(count)], transform, seed
        )

    def cut(self, place: Any) -> Item:
        volume = self.volumes[int(torch.randint(len(self.volumes), ()))]
        spacing = volume["spacing"]
        axes = torch.randperm(3).tolist()
        axes.sort(key=lambda axis: is_thick(spacing, axis))
        source = volume["label"].permute(0, *(axis + 1 for axis in axes))
        if chance(0.5 if place[2] < FEW_SLICES else 0.03):  # slices so far apart that they tell little of each other
            stride = round(uniform(6, 12) * min(spacing) / spacing[axes[2]]) + 1
            source = source[..., int(torch.randint(min(stride, source.shape[3]), ())) :: stride]
        voxel = min(spacing) * (1 if chance(0.3) else uniform(1.2, 2.3))
        zoom = [max(1, voxel / spacing[axis]) for axis in axes]
        if max(spacing) < 2 * min(spacing) and chance(0.2):
            zoom[2] *= uniform(1.5, 3.5)
        extent = [min(have, round(size * z)) for have, size, z in zip(source.shape[1:], place, zoom, strict=True)]
        for _ in range(5):  # most of a volume is air
            corner = [
                int(torch.randint(have - size + 1, ())) for have, size in zip(source.shape[1:], extent, strict=True)
            ]
            patch = source[(slice(None), *(slice(at, at + size) for at, size in zip(corner, extent, strict=True)))]
            if patch[:, ::4, ::4, ::4].abs().mean() > uniform(0.02, 0.25):
                break
        shape = [min(have, size) for have, size in zip(extent, place, strict=True)]
        if math.prod(shape) < math.prod(extent):
            patch = (resize if chance(0.4) else average_to)(patch, shape)
        patch = mirror_to(patch, place).flip([axis for axis in (1, 2, 3) if chance(0.5)]).contiguous()
        return {"image": patch, "label": patch}
