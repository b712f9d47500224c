"""Checks that turn a damaged or oversized file into a short refusal, before memory is allocated for it."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Grid, size_text

MAX_VOLUME_VOXELS = 2**29
MAX_SCAN_VOXELS = 2**31


def damaged(path: Path, cause: str) -> Refusal:
    """The refusal of a damaged file."""
    if path.is_file() and not path.stat().st_size:
        cause = "the file is empty"
    return Refusal(f"{path}: {cause}. Export or copy it again.")


@contextmanager
def reading(path: Path, kind: str, hides_warnings: bool = True) -> Iterator[None]:
    """Turn any error in the block into a refusal of the file, which should be of this `kind`.

    Its text and any warnings are hidden, as they can quote patient details. A block that yields must not hide them.
    """
    try:
        with warnings.catch_warnings(action="ignore") if hides_warnings else nullcontext():
            yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise Refusal(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from error
        raise damaged(path, f"truncated, damaged or not {kind}") from error


def check_size(path: Path, shape: tuple[int, ...], count: int) -> None:
    """Refuse `count` volumes of this shape if they are empty or exceed the size limits."""
    if min(*shape, count) < 1:
        raise damaged(path, f"the header gives an empty size, {size_text((*shape, count))}")
    voxels = math.prod(shape)
    if voxels > MAX_VOLUME_VOXELS or voxels * count > MAX_SCAN_VOXELS:
        raise Refusal(
            f"{path}: the header claims {size_text((*shape, count))} voxels; the limit is {MAX_VOLUME_VOXELS:,} "
            f"a volume and {MAX_SCAN_VOXELS:,} a scan. If the header is right, crop or split the scan."
        )


def check_grid(path: Path, grid: Grid, count: int) -> None:
    """Refuse a grid that is too large or has no valid geometry."""
    check_size(path, grid.shape, count)
    if not np.isfinite(grid.affine).all() or np.linalg.matrix_rank(grid.affine[:3, :3]) < 3:
        raise damaged(path, "the header gives no valid voxel size and orientation")
