"""Pack volumes into text, finely enough that rounding hides no noise. viewer/unpack.js is the inverse."""

import base64
import zlib
from typing import Any

import numpy as np

from nexdenoise.assessment.report.scales import Scales

_MOST_STEPS = 2**29  # so that the difference of two values fits in 32 bits


def pack_block(before: np.ndarray, after: np.ndarray, noise: np.ndarray, scales: Scales) -> dict[str, Any]:
    """The page adds `removed` to `after` to get the image before, which spares it a second noisy volume."""
    missing = ~(np.isfinite(before) & np.isfinite(after) & np.isfinite(noise))
    before, after, noise = (np.where(missing, 0, volume) for volume in (before, after, noise))
    volumes = {"noise": noise}
    if np.iscomplexobj(after):
        volumes |= {"phaseBefore": np.angle(before), "phaseAfter": np.angle(after)}
        before, after = np.abs(before), np.abs(after)
    volumes |= {"after": after, "removed": before - after}
    layers = {name: _pack(volume, scales.steps[name]) for name, volume in volumes.items()}
    return {"missing": _deflated(missing.astype(np.uint8)), "layers": layers}


def _pack(volume: np.ndarray, step: float) -> dict[str, Any]:
    steps = np.rint(np.clip(volume, -_MOST_STEPS * step, _MOST_STEPS * step) / step).astype(np.int32).ravel()
    # Neighbours are alike in an image, but not in noise, whose differences would be larger than it is.
    differences = np.diff(steps, prepend=np.int32(0))
    is_smooth = bool(np.abs(differences).mean() < np.abs(steps).mean())
    signed = differences if is_smooth else steps
    unsigned = ((signed << 1) ^ (signed >> 31)).astype("<u4")
    width = (int(unsigned.max()).bit_length() + 7) // 8
    bytes_by_rank = unsigned.view(np.uint8).reshape(-1, 4).T[:width]
    return {"differences": is_smooth, "bytes": [_deflated(rank) for rank in bytes_by_rank]}


def _deflated(values: np.ndarray) -> str:
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no longer repeats to look for
    return base64.b64encode(compressor.compress(values.tobytes()) + compressor.flush()).decode()
