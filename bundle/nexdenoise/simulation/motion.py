"""Differences between repeats that are not thermal noise, so that a network learns to tell the two apart."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from monai.config import KeysCollection
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import unit
from nexdenoise.simulation.fields import Range, chance, log_uniform, smooth_field, uniform
from nexdenoise.simulation.transform import Data, RandomTransform


def bent(volume: Tensor, voxels: float) -> Tensor:
    """An (x, y, z) volume under a smooth random displacement of `voxels` RMS. Up to 24 slices move only in plane."""
    grid = torch.stack(torch.meshgrid([torch.arange(size) for size in volume.shape], indexing="ij"), -1)
    length, moves = log_uniform(12, 40), torch.tensor([1, 1, volume.shape[2] > 24])
    grid = grid + voxels * moves * torch.stack([smooth_field(volume.shape, length) for _ in range(3)], -1)
    grid = ((2 * grid + 1) / torch.tensor(volume.shape) - 1).flip(-1)[None]
    return functional.grid_sample(volume[None, None], grid, padding_mode="border", align_corners=False)[0, 0]


@dataclass(eq=False)
class RandUnsteadyd(RandomTransform):
    """Add physiological noise to each of the (repeat, x, y, z) images from `RandAcquisitiond`. `label` stays."""

    keys: KeysCollection = "image"  # type: ignore[assignment]
    share: float = 0.08  # of scans with several repeats
    size: Range = (0.3, 3)  # RMS, in σ of the thermal noise
    largest_change: float = 0.3  # as a fraction of the signal
    shift_share: float = 0.6  # motion by less than a voxel
    pulsation_share: float = 0.7  # local changes of bright tissue
    slice_gain_share: float = 0.25  # a steady state that changes from slice to slice

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        repeats, clean, shape = data[key], data["label"][0], data[key].shape[1:]
        if len(repeats) == 1 or not chance(self.share):
            return {}
        kinds = []
        if chance(self.shift_share) and (axes := [axis for axis in range(3) if shape[axis] > 2]):
            slopes = torch.gradient(clean, dim=axes)
            kinds.append(torch.stack([sum(smooth_field(shape, 30) * slope for slope in slopes) for _ in repeats]))  # type: ignore[misc]
        if chance(self.pulsation_share):
            where = (uniform(0.3, 1.2) * smooth_field(shape, log_uniform(2, 10))).exp() * clean.abs() ** uniform(1, 3)
            lengths = [log_uniform(0.8, 4)] * 2 + [log_uniform(0.5, 3)]
            kinds.append(where * torch.stack([smooth_field(shape, lengths) for _ in repeats]))
        if chance(self.slice_gain_share):
            kinds.append(clean * torch.randn(len(repeats), 1, 1, shape[2]))
        change = sum(kind / (kind.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-9) for kind in kinds)
        change = change * data["sigma"].mean() * log_uniform(*self.size) / max(1, len(kinds)) ** 0.5
        change = change.clamp(-self.largest_change * clean.abs(), self.largest_change * clean.abs())
        if repeats.is_complex():
            return {key: repeats + change * unit(repeats.mean(0))}
        return {key: repeats + change if data["is_signed"] else (repeats + change).abs()}
