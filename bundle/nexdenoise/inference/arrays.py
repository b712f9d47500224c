"""The Python entry point: arrays in, array out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nexdenoise.errors import Refusal
from nexdenoise.inference import load_pipeline
from nexdenoise.scan import Scan


def denoise(
    repeats: ArrayLike | Sequence[ArrayLike],
    spacing: Sequence[float] = (1.0, 1.0, 1.0),
    *,
    model: str | Path | None = None,
    strength: float = 1.0,
    complex_output: bool = False,
    each: bool = False,
    series: bool = False,
    sigma: float | ArrayLike | None = None,
    coils: float | None = None,
    device: str | None = None,
) -> np.ndarray:
    """Denoise one scan, exactly as `nexdenoise denoise` does.

    Args:
        repeats: (x, y, z, repeat), a list of (x, y, z) repeats, or one (x, y, z) volume; complex or real.
        spacing: the voxel size in millimetres.
        model: "paper" or a weights file. By default, the best shipped model.
        strength: from 0, the aligned average, to 1, fully denoised.
        complex_output: return complex64 and not the magnitude.
        each: denoise every volume on its own, and return them all.
        series: the volumes differ, as in diffusion or fMRI. Denoise them together, and return them all.
        sigma: σ of one component of one repeat, in the input's units: a number or an (x, y, z) map.
        coils: the number of coils in a root sum of squares. Like `sigma`, it is estimated by default.
        device: "cpu", "cuda" or "cuda:N". By default, the GPU if there is one.

    Returns:
        The float32 magnitude, or signed image, in the input's units. It is (x, y, z), but has the input's shape
        with `each` or `series`.

    Raises:
        Refusal: a ValueError that names the cause and the remedy.
        MemoryError: the scan does not fit in memory.
    """
    volumes, one_volume = _repeats_first(repeats)
    sizes = np.asarray(spacing, dtype=float)
    if sizes.shape != (3,) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise Refusal(f"spacing is {spacing}. Give three positive voxel sizes in millimetres.")
    pipeline = load_pipeline(
        model,
        device,
        strength=strength,
        complex_output=complex_output,
        each=each,
        series=series,
        sigma=sigma,
        coils=coils,
    )
    image = pipeline(Scan(volumes, np.diag([*sizes, 1])))
    if not (each or series):
        return image
    return image[0] if one_volume else np.moveaxis(image, 0, -1)


def _repeats_first(repeats: ArrayLike | Sequence[ArrayLike]) -> tuple[np.ndarray, bool]:
    if isinstance(repeats, list | tuple):
        kinds = {(np.shape(repeat), np.iscomplexobj(repeat)) for repeat in repeats}
        if len(kinds) != 1 or np.ndim(repeats[0]) != 3:
            raise Refusal(
                f"expected (x, y, z) repeats of one shape and kind, and got (shape, complex): {sorted(kinds)}."
            )
        volumes, one_volume = np.stack(repeats), False
    else:
        array = np.asarray(repeats)
        if array.ndim not in (3, 4):
            raise Refusal(f"expected (x, y, z) or (x, y, z, repeat), and got {array.shape}. One slice is (x, y, 1).")
        one_volume = array.ndim == 3
        volumes = array[None] if one_volume else np.moveaxis(array, -1, 0)
    if volumes.size == 0 or not np.issubdtype(volumes.dtype, np.number):
        raise Refusal(f"expected numbers, and got {volumes.size} values of type {volumes.dtype}.")
    return np.require(volumes, np.complex64 if np.iscomplexobj(volumes) else np.float32, ["C", "W"]), one_volume
