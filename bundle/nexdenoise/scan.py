"""A scan in memory: its repeats, its geometry and where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

FEW_SLICES = 8
MAX_REPEATS = 16


@dataclass(frozen=True)
class Scan:
    """Volumes on one grid, in the scanner's units."""

    repeats: np.ndarray  # (repeat, x, y, z): complex64, or float32 for magnitudes
    affine: np.ndarray  # (4, 4), from voxel indices to RAS+ millimetres
    name: str = "scan"  # safe as a file name, and free of patient details
    sources: tuple[Path, ...] = ()
    header: Any = field(default=None, repr=False)  # what a writer needs to keep the source's geometry and identity

    @property
    def spacing(self) -> tuple[float, ...]:
        """Voxel size in millimetres."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def is_complex(self) -> bool:
        return bool(np.iscomplexobj(self.repeats))


def is_thick(spacing: Sequence[float], axis: int) -> bool:
    """Whether voxels are slices along this axis. Training and inference both put such an axis last."""
    return spacing[axis] > 1.4 * min(spacing)
