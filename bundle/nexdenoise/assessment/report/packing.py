"""Pack volumes into text, finely enough that rounding hides no noise. viewer/unpack.js is the inverse."""

import base64
import zlib
from typing import Any

import numpy as np

_MOST_STEPS = 2**29  # so that the difference of two values fits in 32 bits


def pack_block(steps: dict[str, float], before: np.ndarray, after: np.ndarray, noise: np.ndarray) -> dict[str, Any]:
    """Round three volumes of one shape to `steps`, and compress them. The page gets `before` as `after` + `removed`."""
    missing = ~(np.isfinite(before) & np.isfinite(after) & np.isfinite(noise))
    before, after, noise = (np.where(missing, 0, volume) for volume in (before, after, noise))
    volumes = {"noise": noise}
    if np.iscomplexobj(after):
        volumes |= {"phaseBefore": np.angle(before), "phaseAfter": np.angle(after)}
        before, after = np.abs(before), np.abs(after)
    volumes |= {"after": after, "removed": before - after}
    layers = {name: _pack(volume, steps[name]) for name, volume in volumes.items()}
    return {"missing": _deflated(missing.astype(np.uint8)), "layers": layers}


def _pack(volume: np.ndarray, step: float) -> dict[str, Any]:
    steps = np.rint(np.clip(volume, -_MOST_STEPS * step, _MOST_STEPS * step) / step).astype(np.int32).ravel()
    # Differences between neighbours compress better for an image, and worse for noise.
    differences = np.diff(steps, prepend=np.int32(0))
    is_smooth = bool(np.abs(differences).mean() < np.abs(steps).mean())
    signed = differences if is_smooth else steps
    unsigned = ((signed << 1) ^ (signed >> 31)).astype("<u4")  # zigzag code: small values need few bytes
    width = (int(unsigned.max()).bit_length() + 7) // 8
    byte_planes = unsigned.view(np.uint8).reshape(-1, 4).T[:width]
    return {"differences": is_smooth, "bytes": [_deflated(plane) for plane in byte_planes]}


def _deflated(values: np.ndarray) -> str:
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # fast, and noise has no longer patterns to find
    return base64.b64encode(compressor.compress(values.tobytes()) + compressor.flush()).decode()
