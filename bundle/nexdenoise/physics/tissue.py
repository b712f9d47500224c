"""Tell tissue from air, however much of the field of view is air."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nexdenoise.physics.filters import average_to, blur, sample

_SOLID = 0.95  # the share of a voxel's neighbours that are zero within a masked region
_CELL = 4  # voxels
_DIMMEST = 0.5  # how far the threshold is lowered towards the dark mean, to include dim tissue


def percentile_99(values: Tensor) -> float:
    """The 99th percentile of the modulus of (x, y, z), or of the mean one of (volume, x, y, z), without 0 and NaN."""
    moduli = sample(values).abs()
    moduli = (moduli.mean(0) if values.ndim == 4 else moduli).cpu()
    moduli = moduli[moduli.isfinite() & (moduli > 0)]
    if len(moduli) == 0:  # the sample can miss a tiny object
        moduli = sample(values[values.isfinite() & (values != 0)].abs()[None, None])
    return float(np.quantile(moduli.cpu().numpy(), 0.99)) if len(moduli) else 1.0  # torch's would sort


def is_masked(zeros: Tensor) -> Tensor:
    """Of the (…, x, y, z) mask `zeros`, those that form regions. In whole numbers, lone zeros are measurements."""
    in_plane = (1.0, 1.0, 0.0)
    return zeros & (blur((blur(zeros.float(), in_plane) > _SOLID).float(), (1.5, 1.5, 0.0)) > 0)


def tissue_of(smooth: Tensor) -> Tensor:
    """The one definition of tissue: where a blurred (x, y, z) magnitude is well above its darkest parts.

    The threshold lies between the means of the dark and the bright voxels. An image with no air is all tissue.
    """
    values = sample(smooth, 100_000).contiguous().cpu()  # the iteration would keep a GPU waiting
    threshold = (values.mean() + values.max()) / 4
    for _ in range(8):  # Ridler and Calvard's iteration
        bright = values >= threshold
        if not 0 < (count := bright.count_nonzero()) < len(values):
            return smooth > 0
        dark = (values * ~bright).sum() / (len(values) - count)
        threshold = ((values * bright).sum() / count + dark) / 2
    return smooth > float(threshold.lerp(dark.minimum(threshold / 2), _DIMMEST))


def median_in_tissue(values: Tensor, image: Tensor, inside: Tensor | None = None) -> float:
    """The median of the (x, y, z) map `values` over the tissue of a real or complex `image`, within `inside`."""
    values, signal = sample(values).cpu(), sample(image).cpu()
    measured = signal != 0 if inside is None else sample(inside).cpu()
    # The air of a signed image need not be 0, but it is often the darkest part.
    if not signal.is_complex():
        signal = (signal - min(0, float(np.quantile(signal.numpy(), 0.01)))).clamp_min(0)
    in_tissue = values[measured & tissue_of(signal.abs()[None, None])[0, 0]]
    return float((in_tissue if len(in_tissue) else values).median())


def box_of_tissue(magnitude: Tensor) -> tuple[slice, ...]:
    """The bounding box of the tissue in an (x, y, z) magnitude, with a margin of air where there is any."""
    cells = [math.ceil(size / _CELL) for size in magnitude.shape]
    places = tissue_of(blur(average_to(magnitude, cells), 0.5).cpu()).nonzero()
    if not len(places):
        return (slice(None),) * 3
    ends = zip(places.amin(0).tolist(), places.amax(0).tolist(), magnitude.shape, cells, strict=True)
    return tuple(
        slice(max(0, (low - 1) * size // count), (high + 2) * size // count + 1) for low, high, size, count in ends
    )


def box_around(mask: Tensor, margin: int, grid: int) -> list[slice]:
    """The bounding box of an (x, y, z) `mask` plus a `margin`, starting at multiples of `grid`. All if it is empty."""
    box = []
    for axis, size in enumerate(mask.shape):
        planes = mask.byte().amax([other for other in range(3) if other != axis]).nonzero()[:, 0].tolist() or [0, size]
        box.append(slice(max(0, planes[0] - margin) // grid * grid, min(size, planes[-1] + 1 + margin)))
    return box


def brightest_box(image: Tensor, sides: Sequence[int]) -> list[slice]:
    """A box of at most these sides, placed along each axis where the image's sum is largest."""
    rows, box = image.sum(2), []
    for profile, side in zip(
        torch.cat([rows.sum(1), rows.sum(0), image.sum((0, 1))]).cpu().split(list(image.shape)), sides, strict=True
    ):
        side = min(side, len(profile))
        start = int(profile.unfold(0, side, 1).sum(1).argmax())
        box.append(slice(start, start + side))
    return box
