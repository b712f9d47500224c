"""Nearly noise-free anatomy for benchmarks."""

from typing import Any

from torch import Tensor

from nexdenoise.physics.filters import average_to
from nexdenoise.transforms import LoadAlignedd

_MILLIMETRES = 1.2


def central_anatomy(item: dict[str, Any], voxels: int) -> Tensor:
    """A central box of about `voxels` of the scan `item`, as a magnitude. Averaging to 1.2 mm lessens its noise."""
    data = LoadAlignedd(slices_last=True)(item)
    volume = data["image"].abs().mean(0)
    shape = [round(size * min(1, mm / _MILLIMETRES)) for size, mm in zip(volume.shape, data["spacing"], strict=True)]
    slices = min(round(voxels ** (1 / 3)), shape[2])
    sides = [round((voxels / slices) ** 0.5)] * 2 + [slices]
    box = [slice(max(0, (size - side) // 2), (size + side) // 2) for size, side in zip(shape, sides, strict=True)]
    return average_to(volume, shape)[*box].contiguous()
