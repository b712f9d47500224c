"""Data sets of patches: on the paper's grid, or cut at random."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import ignite.distributed as idist
import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset, default_collate

from nexdenoise.physics.filters import average_to, resize
from nexdenoise.scan import FEW_SLICES, is_thick
from nexdenoise.simulation.fields import Range, chance, seeded, uniform
from nexdenoise.simulation.transform import RandomTransform
from nexdenoise.training.datasets import Item

_PAIR = ("image", "label")
_THIN = 12  # slices


class GridPatches(Dataset):
    """`transform` of each cube of `size` voxels in the volumes `data`, at a stride of half a cube, or of `most` cubes.

    A cube always gets the same noise, as validation needs. Smaller volumes are mirrored to fit.
    """

    def __init__(self, data: Sequence[Item], transform: Compose, size: int, most: int | None = None) -> None:
        self.data, self.transform, self.size = data, transform, size
        starts = [[range(0, max(n - size, 0) + 1, size // 2) for n in volume["label"].shape[1:]] for volume in data]
        self.cubes = [(index, corner) for index, own in enumerate(starts) for corner in itertools.product(*own)]
        if most is not None and most < len(self):
            self.cubes = [self.cubes[index] for index in np.random.default_rng(0).choice(len(self), most, False)]

    def __len__(self) -> int:
        return len(self.cubes)

    def __getitem__(self, index: int) -> Item:
        with seeded(index):
            return self._pair(index)

    def _pair(self, index: int) -> Item:
        number, corner = self.cubes[index]
        box = [slice(start, start + self.size) for start in corner]
        pair = self.transform({key: _mirror_to(self.data[number][key][:, *box], [self.size] * 3) for key in _PAIR})
        return {key: pair[key] for key in _PAIR}


class GridBatches(GridPatches):
    """A batch of those cubes for every step's number, with noise that depends only on that number, `seed` and rank.

    Each epoch shuffles the cubes anew and deals them to the ranks. It has `length` steps, or enough to use each cube.
    """

    def __init__(
        self, data: Sequence[Item], transform: Compose, size: int, batch_size: int, seed: int, length: int | None = None
    ) -> None:
        super().__init__(data, transform, size)
        self.batch_size, self.seed, self.rank, self.ranks = batch_size, seed, idist.get_rank(), idist.get_world_size()
        self.length = length or math.ceil(len(self.cubes) / (self.ranks * batch_size))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, step: int) -> Item:
        epoch, index = divmod(step, self.length)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.cubes))
        batches = np.resize(order, (self.length, self.ranks, self.batch_size))  # repeats cubes to fill the last batch
        with _seeded_by_step(self.transform, self.seed + self.rank, step):
            return default_collate([self._pair(cube) for cube in batches[index, self.rank]])


@dataclass(eq=False, repr=False)
class RandomBatches(Dataset):
    """A batch for every step's number, even beyond `length`, that depends only on that number and `seed`.

    Its patches have one of `shapes`, each [x, y, z] or [x, y, z, relative frequency], and about `voxels` in all.
    Each is the `transform` of a volume in `data`, drawn by its `weight`, with the wanted `patch_shape` added.
    """

    data: Sequence[Item]
    transform: Compose
    shapes: Sequence[Sequence[Any]]
    length: int
    voxels: int = 0
    seed: int = 0
    most_empty_slices: int = 0  # at the end of thin patches, as in a scan that is padded to a multiple of 4

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, step: int) -> Item:
        with _seeded_by_step(self.transform, self.seed, step):
            x, y, z = self.shapes[_choose([[*shape, 1][3] for shape in self.shapes])][:3]
            return default_collate([self._pair(x, y, z) for _ in range(max(1, round(self.voxels / (x * y * z))))])

    def _pair(self, x: int, y: int, z: int) -> Item:
        # A volume of few slices would have to be mirrored to fill a thick patch, so it mostly gives thin ones.
        weights = [volume["weight"] * min(1, min(volume["label"].shape[1:]) / z) ** 1.5 for volume in self.data]
        empty = int(torch.randint(min(self.most_empty_slices + 1, z), ())) if z <= _THIN else 0
        pair = self.transform({**self.data[_choose(weights)], "patch_shape": (x, y, z - empty)})
        return {key: functional.pad(pair[key], (0, empty)) for key in _PAIR}


def _seeded_by_step(transform: Compose, seed: int, step: int) -> AbstractContextManager[None]:
    seed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
    transform.set_random_state(seed)  # for MONAI's own random transforms
    return seeded(seed)


def _choose(weights: Sequence[float]) -> int:
    return int(torch.multinomial(torch.tensor(weights, dtype=torch.float64), 1))


@dataclass(eq=False, kw_only=True)
class RandCutd(RandomTransform):
    """Cut `patch_shape` from a magnitude, at a random place, voxel size and orientation, with thick slices last."""

    takes_one_key = True
    gapped_stack_share: float = 0.5  # of thin patches; their slices are so far apart that they have little in common
    gapped_block_share: float = 0.03
    gap: Range = (6, 12)  # in the finest voxels
    own_voxel_share: float = 0.3  # that keep the volume's voxel size
    noisy_own_voxel_share: float = 0.08  # the same for a volume whose `own_noise` exceeds `noisy_sigma`
    noisy_sigma: float = 0.02
    voxel_growth: Range = (1.2, 2.3)  # larger voxels have less noise of their own, and finer anatomy
    thickened_share: float = 0.2  # of nearly isotropic volumes
    thickening: Range = (1.5, 3.5)
    least_signal: Range = (0.02, 0.25)  # a patch with a lower mean is drawn again, since much of a volume is air
    band_limited_share: float = 0.4  # in the rest, voxels grow by averaging

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> dict[Any, Any]:
        spacing, shape = data["spacing"], data["patch_shape"]
        axes = sorted(torch.randperm(3).tolist(), key=lambda axis: is_thick(spacing, axis))
        source = data[key].permute(0, *(axis + 1 for axis in axes))
        if chance(self.gapped_stack_share if shape[2] < FEW_SLICES else self.gapped_block_share):
            stride = round(uniform(*self.gap) * min(spacing) / spacing[axes[2]]) + 1
            source = source[..., int(torch.randint(min(stride, source.shape[3]), ())) :: stride]
        own_share = self.noisy_own_voxel_share if data["own_noise"] > self.noisy_sigma else self.own_voxel_share
        voxel = min(spacing) * (1 if chance(own_share) else uniform(*self.voxel_growth))
        zoom = [max(1, voxel / spacing[axis]) for axis in axes]
        if max(spacing) < 2 * min(spacing) and chance(self.thickened_share):
            zoom[2] *= uniform(*self.thickening)
        extent = [min(have, round(size * z)) for have, size, z in zip(source.shape[1:], shape, zoom, strict=True)]
        for _ in range(5):
            corner = [int(torch.randint(n - size + 1, ())) for n, size in zip(source.shape[1:], extent, strict=True)]
            patch = source[:, *(slice(at, at + size) for at, size in zip(corner, extent, strict=True))]
            if patch[:, ::4, ::4, ::4].mean() > uniform(*self.least_signal):
                break
        kept = list(map(min, extent, shape))
        if math.prod(kept) < math.prod(extent):
            patch = (resize if chance(self.band_limited_share) else average_to)(patch, kept)
        return {key: _mirror_to(patch, shape).flip([axis for axis in (1, 2, 3) if chance(0.5)]).contiguous()}


def _mirror_to(patch: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, size in zip((-3, -2, -1), shape, strict=True):
        if (length := patch.shape[axis]) < size:
            index = torch.arange(size) % (2 * length)
            patch = patch.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
    return patch
