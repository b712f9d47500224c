"""Refuse volumes that are no repeats of each other."""

import math

import torch
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import sample
from nexdenoise.physics.repeats.comparison import Comparison, mirror_fit
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.steps.context import Repeats

# EPI drifts by 2 to 3% as it nears its steady state, and tissue that moves meets another shading of the coils.
_MOST_BRIGHTNESS_CHANGE, _SHADING_PER_MILLIMETRE = 0.05, 0.003
_MOST_ANATOMY_CHANGE = 0.18
_MIRROR_FIT = 0.6
_SMALLEST_NEW_SPOT = 150.0  # mm³, but no fewer and no more than these voxels:
_NEW_SPOT_VOXELS = (30, 500)
_DISTORTING_MOTION = 5.0  # mm. Tissue that moves so far meets another field, and EPI loses its signal elsewhere.


def refuse_copies(repeats: Repeats) -> None:
    """Refuse an empty volume, and the same image given twice, even if it is rescaled."""
    voxels = sample(repeats.values).to(torch.complex128 if repeats.values.is_complex() else torch.float64)
    products = (voxels @ voxels.mH).abs().cpu()
    norms = products.diagonal().sqrt()
    if not norms.any():
        raise Refusal("it holds no signal: every voxel is zero or not a number. Export the scan again.")
    if not norms.all():
        raise Refusal(
            f"volume {repeats.numbers[int(norms.argmin())]} is empty, so no repeat. Leave it out, or use --series."
        )
    alike = (products > (1 - 1e-11) * norms * norms[:, None]).triu(1).nonzero()
    if len(alike) and voxels.shape[1] > 1:
        first, second = (repeats.numbers[index] for index in alike[0].tolist())
        raise Refusal(f"volumes {first} and {second} are the same image twice, not two repeats. Give each only once.")


def refuse_mirrored(first: Tensor, other: Tensor, usable: Tensor, index: int, scan: Repeats) -> None:
    """Refuse the repeat at `index`, whose registered magnitude is `other`, if it mirrors the `first`."""
    if (
        not scan.frame.is_signed
        and mirror_fit(first, other, voxelwise(modulus, scan.values[index]), usable) < _MIRROR_FIT
    ):
        raise Refusal(
            f"volume {scan.numbers[index]} is the mirror image of volume {scan.numbers[0]}, so they are not repeats. "
            "Correct its orientation, or use --series or --each."
        )


def refuse_unlike(comparison: Comparison, millimetres: float, index: int, scan: Repeats) -> None:
    """Refuse the repeat at `index` if it differs from the first, onto which it was moved by so many `millimetres`."""
    voxel = math.prod(scan.frame.spacing)
    smallest_spot = sorted((*_NEW_SPOT_VOXELS, _SMALLEST_NEW_SPOT / voxel))[1] * (1 + millimetres / _DISTORTING_MOTION)
    if (anatomy := comparison.anatomy_change()) > _MOST_ANATOMY_CHANGE:
        motion = "motion through the slices" if scan.has_2d_slices else "motion that is not rigid"
        cause = f"in {min(anatomy, 1):.0%} of their detail even when registered (other anatomy, or {motion}?)"
    elif (change := comparison.brightness_change()) > _MOST_BRIGHTNESS_CHANGE + _SHADING_PER_MILLIMETRE * millimetres:
        cause = f"by {change:.0%} beyond their noise (another echo, contrast or anatomy?)"
    elif (new := comparison.enhancing_voxels()) >= smallest_spot:
        cause = f"strongly in {new * voxel / 1000:.2g} ml of tissue (a contrast agent, or signal lost to motion?)"
    else:
        return
    raise Refusal(
        f"volumes {scan.numbers[0]} and {scan.numbers[index]} differ {cause}, so they are not repeats. "
        f"{'Leave that one out, or use' if len(scan.numbers) > 2 else 'Use'} --series or --each."
    )
