"""Choose the voxels that the page holds, and tell it how to cut three planes from them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexdenoise.assessment.report.orientation import Orientation
from nexdenoise.scan import FEW_SLICES

MOST_VOXELS = 256**3

# The axes of the turned volume that run through the slices, down the screen and to its right.
_AXES = {"Sagittal": (0, 2, 1), "Coronal": (1, 2, 0), "Axial": (2, 1, 0)}
_ANATOMICAL_ENDS = ("RL", "AP", "SI")
_STORED_ENDS = tuple((f"−{name}", f"+{name}") for name in "ijk")


@dataclass(frozen=True)
class Block:
    """Voxels picked from the turned volume, never averaged: that would make the noisy image look cleaner."""

    axes: tuple[int, ...]
    picked: tuple[range, ...]  # along each of `axes`

    def cut(self, volume: np.ndarray) -> np.ndarray:
        return volume.transpose(self.axes)[tuple(slice(along.start, along.stop, along.step) for along in self.picked)]

    def along(self, axis: int) -> range:
        return self.picked[self.axes.index(axis)]

    def stride(self, axis: int) -> int:
        return math.prod(len(along) for along in self.picked[self.axes.index(axis) + 1 :])


def choose_blocks(shape: tuple[int, ...], volumes: int = 1) -> list[Block]:
    """The whole of each volume if they are small enough; otherwise evenly spaced slices, in a block for each plane."""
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
    """In the order of the page. `shape` and `spacing` are those of the turned volume."""
    ends = _ANATOMICAL_ENDS if orientation.is_known else _STORED_ENDS
    names, planes = list(_AXES), []
    for name in _planes_to_show(shape, spacing):
        which = names.index(name) % len(blocks)
        block, (_, down, right) = blocks[which], _AXES[name]
        planes.append(
            {
                "name": name if orientation.is_known else f"{'ijk'[right]}–{'ijk'[down]} plane",
                "block": which,
                "letters": dict(zip(("top", "bottom", "left", "right"), (*ends[down], *ends[right]), strict=True)),
                "axes": [
                    {
                        "stored": orientation.axes[axis],
                        "isFlipped": orientation.flipped[axis],
                        "length": shape[axis],
                        "spacing": spacing[axis],
                        "start": block.along(axis).start,
                        "step": block.along(axis).step,
                        "count": len(block.along(axis)),
                        "stride": block.stride(axis),
                    }
                    for axis in _AXES[name]
                ],
            }
        )
    return planes


def _planes_to_show(shape: tuple[int, ...], spacing: tuple[float, ...]) -> list[str]:
    """A scan of thick or few slices has its own plane first. One slice has no other."""

    def rank(name: str) -> tuple[int, float, bool]:
        slices, thickness = shape[_AXES[name][0]], spacing[_AXES[name][0]]
        return min(slices, FEW_SLICES), -round(thickness / min(spacing), 1), slices >= max(shape) / 2

    names = sorted(_AXES, key=rank)
    return names[:1] if min(shape) == 1 else names
