"""One σ for a scan: that of its tissue. Air often has far less noise, or none."""

import math

import numpy as np
import torch

from nexdenoise.physics.filters import blur
from nexdenoise.physics.tissue import tissue_of

_MOST_SAMPLES = (8, 128, 128, 128)  # volumes, and voxels along each axis


def sigma_in_tissue(image: np.ndarray, noise_map: np.ndarray) -> float | None:
    """The median, or None if nothing stands out from the background. Both are (x, y, z) or (volume, x, y, z)."""
    images, sigmas = (array if array.ndim == 4 else array[None] for array in (image, noise_map))
    steps = (math.ceil(length / most) for length, most in zip(images.shape, _MOST_SAMPLES, strict=True))
    picked = tuple(slice(None, None, step) for step in steps)
    signal = np.mean([_distance_from_air(volume) for volume in images[picked]], 0, dtype=np.float32)
    sigma = sigmas[picked][:, tissue_of(blur(torch.from_numpy(signal), 0.5)).numpy()]
    sigma = sigma[np.isfinite(sigma) & (sigma > 0)]
    return float(np.median(sigma)) if sigma.size else None


def _distance_from_air(volume: np.ndarray) -> np.ndarray:
    """Air is not 0 in a z-scored or offset image."""
    values = np.nan_to_num(np.abs(volume) if np.iscomplexobj(volume) else volume, nan=0, posinf=0, neginf=0)
    air = np.percentile(values, 1)
    if air < 0:  # tissue of a signed image can lie below air, but seldom fills the corners
        air = np.median(values[np.ix_(*([0, 1 % side, -2 % side, -1] for side in values.shape))])
    distance = np.abs(values - air)
    return distance.clip(max=np.percentile(distance, 99.9) or np.inf)  # or a few extreme voxels would be all the tissue
