"""Choose the voxels that the page holds, and tell it how to cut three planes from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexdenoise.assessment.report.orientation import Orientation
from nexdenoise.scan import FEW_SLICES

MOST_VOXELS = 256**3

# For each plane, the axes of the reoriented volume that run through its slices, down the screen and to the right.
_AXES = {"Sagittal": (0, 2, 1), "Coronal": (1, 2, 0), "Axial": (2, 1, 0)}
_ANATOMICAL_ENDS = ("RL", "AP", "SI")
_STORED_ENDS = tuple((f"−{name}", f"+{name}") for name in "ijk")


@dataclass(frozen=True)
class Block:
    """A subsample of the reoriented volume. It is never averaged, which would make the noisy image look cleaner."""

    axes: tuple[int, ...]
    picked: tuple[range, ...]  # the indices kept along each of `axes`

    def cut(self, volume: np.ndarray) -> np.ndarray:
        return volume.transpose(self.axes)[tuple(slice(along.start, along.stop, along.step) for along in self.picked)]

    def sampling(self, axis: int) -> dict[str, int]:
        """Which indices are kept along `axis`, and how far apart they lie in the flattened block."""
        kept, *later = self.picked[self.axes.index(axis) :]
        return {"start": kept.start, "step": kept.step, "count": len(kept), "stride": math.prod(map(len, later))}


def choose_blocks(shape: tuple[int, ...], volumes: int = 1) -> list[Block]:
    """One block of all voxels if `volumes` of this shape fit; otherwise evenly spaced slices for each plane."""
    if volumes * math.prod(shape) <= MOST_VOXELS:
        return [Block((2, 1, 0), tuple(range(length) for length in reversed(shape)))]
    blocks, share = [], MOST_VOXELS // volumes // len(_AXES)
    for axes in _AXES.values():
        slices, height, width = (shape[axis] for axis in axes)
        skip = 1
        while (area := math.ceil(height / skip) * math.ceil(width / skip)) > share:
            skip += 1
        gap = math.ceil(slices / (share // area))
        blocks.append(
            Block(axes, (range(slices // 2 % gap, slices, gap), range(0, height, skip), range(0, width, skip)))
        )
    return blocks


def describe_planes(
    blocks: list[Block], shape: tuple[int, ...], spacing: tuple[float, ...], orientation: Orientation
) -> list[dict[str, Any]]:
    """The planes for viewer/plane.js, in page order. `shape` and `spacing` (mm) are of the reoriented volume."""
    ends = _ANATOMICAL_ENDS if orientation.is_known else _STORED_ENDS
    names, planes = list(_AXES), []
    for name in _planes_to_show(shape, spacing):
        which = names.index(name) % len(blocks)
        block, (_, down, right) = blocks[which], _AXES[name]
        title = name if orientation.is_known else f"{'ijk'[right]}–{'ijk'[down]} plane"
        letters = dict(zip(("top", "bottom", "left", "right"), (*ends[down], *ends[right]), strict=True))
        axes = [
            {
                "stored": orientation.axes[axis],
                "isFlipped": orientation.flipped[axis],
                "length": shape[axis],
                "spacing": spacing[axis],
                **block.sampling(axis),
            }
            for axis in _AXES[name]
        ]
        planes.append({"name": title, "block": which, "letters": letters, "axes": axes})
    return planes


def _planes_to_show(shape: tuple[int, ...], spacing: tuple[float, ...]) -> list[str]:
    """With thick or few slices, the acquired plane comes first. A single slice has only that plane."""

    def rank(name: str) -> tuple[int, float, bool]:
        slices, thickness = shape[_AXES[name][0]], spacing[_AXES[name][0]]
        return min(slices, FEW_SLICES), -round(thickness / min(spacing), 1), slices >= max(shape) / 2

    names = sorted(_AXES, key=rank)
    return names[:1] if min(shape) == 1 else names
