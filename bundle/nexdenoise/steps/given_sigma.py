"""σ as users give it: a number, an array or an image file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.io import read_scan, size_text
from nexdenoise.physics.filters import sample
from nexdenoise.physics.noise.model import SIGMA_FLOOR, without_holes
from nexdenoise.steps.stages import Repeats

_MOST_SIGMA = 2.0  # times the bright end, which noise alone takes to about σ or more


def sigma_map(sigma: Any, repeats: Repeats) -> Tensor:
    """On the grid and scale of the working frame."""
    frame, name = repeats.frame, sigma if isinstance(sigma, str | Path) else "sigma"
    shape = tuple(repeats.values.shape[1:][frame.axes.index(axis)] for axis in range(3))
    values = np.asarray(_read(Path(sigma), frame.affine) if isinstance(sigma, str | Path) else sigma)
    if values.shape not in ((), shape) or not np.isrealobj(values):
        raise Refusal(f"{name}: expected one real value, or a map of the scan's {size_text(shape)} voxels.")
    given = torch.from_numpy(np.broadcast_to(values, shape).astype(np.float32)).permute(frame.axes)
    given = given.to(repeats.values.device, memory_format=torch.contiguous_format).nan_to_num_(0, 0, -1)
    if (given < 0).any() or not (given > 0).any():
        raise Refusal(f"{name}: σ must be positive. Give the standard deviation of the noise, in the image's units.")
    given = without_holes(given, given > 0).div_(frame.scale).clamp_min_(SIGMA_FLOOR)
    if sample(given).median() > _MOST_SIGMA:
        raise Refusal(f"{name}: σ is far above the image's values, which reach about {frame.scale:.3g}. Use its units.")
    return given


def _read(path: Path, affine: np.ndarray) -> np.ndarray:
    found = read_scan(path)
    if len(found.repeats) > 1 or not np.allclose(found.affine, affine, atol=0.01 * min(found.spacing)):
        raise Refusal(f"{path}: --sigma needs a 3D image with the scan's position and voxel size. Give such a one.")
    return found.repeats[0]
