"""Where patches are cut: on the paper's grid, or at random."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nexdenoise.physics.filters import average_to, resize
from nexdenoise.scan import FEW_SLICES, is_thick
from nexdenoise.simulation.fields import Range, chance, uniform
from nexdenoise.training.datasets import Item

Cube = tuple[int, tuple[int, ...], int]  # the volume's index, the first voxel, and the side


def grid_cubes(volumes: Sequence[Item], size: int, most: int | None = None) -> list[Cube]:
    """Every whole cube at a stride of half its size, or `most` of them. An axis shorter than a cube has one."""
    cubes = [
        (index, corner, size)
        for index, volume in enumerate(volumes)
        for corner in itertools.product(*(range(0, max(n - size, 0) + 1, size // 2) for n in volume["label"].shape[1:]))
    ]
    if most is not None and most < len(cubes):
        return [cubes[index] for index in np.random.default_rng(0).choice(len(cubes), most, replace=False)]
    return cubes


def cut_cube(volumes: Sequence[Item], cube: Cube) -> Item:
    index, corner, size = cube
    box = [slice(start, start + size) for start in corner]
    return {key: _mirror_to(volumes[index][key][:, *box], (size,) * 3) for key in ("image", "label")}


def shapes_in_turn(shapes: Sequence[Sequence[int]], batches: int, batch_size: int = 1) -> list[Sequence[int]]:
    """The shape of each patch. Each batch takes the next of `shapes`, so a loader must not shuffle them."""
    return [shapes[batch % len(shapes)] for batch in range(batches) for _ in range(batch_size)]


@dataclass(frozen=True)
class RandomCut:
    """A clean magnitude of a given shape, at a random place, voxel size and orientation, with thick slices last."""

    gapped_stack_share: float = 0.5  # of thin patches; slices so far apart tell little of each other
    gapped_block_share: float = 0.03
    gap: Range = (6, 12)  # in the finest voxels
    own_voxel_share: float = 0.3
    voxel_growth: Range = (1.2, 2.3)  # larger voxels have less noise of their own, and finer anatomy
    thickened_share: float = 0.2  # of nearly isotropic volumes
    thickening: Range = (1.5, 3.5)
    least_signal: Range = (0.02, 0.25)  # a patch with a lower mean is drawn again, since most of a volume is air
    band_limited_share: float = 0.4  # in the rest, voxels grow by averaging

    def __call__(self, volumes: Sequence[Item], shape: Sequence[int]) -> Item:
        volume = volumes[int(torch.randint(len(volumes), ()))]
        spacing = volume["spacing"]
        axes = sorted(torch.randperm(3).tolist(), key=lambda axis: is_thick(spacing, axis))
        source = volume["label"].permute(0, *(axis + 1 for axis in axes))
        if chance(self.gapped_stack_share if shape[2] < FEW_SLICES else self.gapped_block_share):
            stride = round(uniform(*self.gap) * min(spacing) / spacing[axes[2]]) + 1
            source = source[..., int(torch.randint(min(stride, source.shape[3]), ())) :: stride]
        voxel = min(spacing) * (1 if chance(self.own_voxel_share) else uniform(*self.voxel_growth))
        zoom = [max(1, voxel / spacing[axis]) for axis in axes]
        if max(spacing) < 2 * min(spacing) and chance(self.thickened_share):
            zoom[2] *= uniform(*self.thickening)
        extent = [min(have, round(size * z)) for have, size, z in zip(source.shape[1:], shape, zoom, strict=True)]
        for _ in range(5):
            corner = [int(torch.randint(n - size + 1, ())) for n, size in zip(source.shape[1:], extent, strict=True)]
            patch = source[:, *(slice(at, at + size) for at, size in zip(corner, extent, strict=True))]
            if patch[:, ::4, ::4, ::4].abs().mean() > uniform(*self.least_signal):
                break
        if patch.is_complex():  # larger voxels would lose signal to its phase, and later steps simulate their own
            patch = patch.abs()
        kept = list(map(min, extent, shape))
        if math.prod(kept) < math.prod(extent):
            patch = (resize if chance(self.band_limited_share) else average_to)(patch, kept)
        patch = _mirror_to(patch, shape).flip([axis for axis in (1, 2, 3) if chance(0.5)]).contiguous()
        return {"image": patch, "label": patch}


def _mirror_to(patch: Tensor, shape: Sequence[int]) -> Tensor:
    for axis, size in zip((-3, -2, -1), shape, strict=True):
        if (length := patch.shape[axis]) < size:
            index = torch.arange(size) % (2 * length)
            patch = patch.index_select(axis, torch.minimum(index, 2 * length - 1 - index))
    return patch
