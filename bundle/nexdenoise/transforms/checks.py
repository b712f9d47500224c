"""Refuse volumes that must not be averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.comparison import Comparison, Motion
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import sample
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.scan import MAX_REPEATS
from nexdenoise.transforms.volumes import Data

_MOST_MOTION = 0.5  # voxels
_MOST_MISMATCH = 0.05  # EPI drifts by 2 to 3% as it nears its steady state
_MOST_LOCAL_MISMATCH = 0.001


class CheckKindd(Transform):
    """Refuse a number or kind of repeats that the network, or complex output, cannot be had from."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, data: Mapping[str, Any]) -> Data:
        count, is_complex = len(data["image"]), data["image"].is_complex()
        if count > MAX_REPEATS:
            raise Refusal(
                f"its last axis holds {count} repeats, and the limit is {MAX_REPEATS}. "
                "For a series whose volumes are to be denoised one by one, use --each."
            )
        if self.complex_output and not is_complex:
            raise Refusal(
                "--complex needs the phase, and this scan has only magnitudes. Add its phase or drop --complex."
            )
        self.network.check_input(count, is_complex)
        return dict(data)


class CheckRepeatsd(Transform):
    """Refuse scaled volumes that are copies, have moved, or differ in contrast. Keeps the `motion` seen."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        repeats, changes = data["image"], []
        if len(repeats) > 1:
            _refuse_copies(repeats)
            first = voxelwise(modulus, repeats[0])
            for number, repeat in enumerate(repeats[1:], 2):
                changes.append(_check_pair(first, voxelwise(modulus, repeat), data["spacing"], number))
        return {**data, "motion": changes}


def _refuse_copies(repeats: Tensor) -> None:
    voxels = sample(repeats).to(torch.complex128 if repeats.is_complex() else torch.float64)
    products = (voxels @ voxels.mH).abs()
    norms = products.diagonal().sqrt()
    if not norms.any():
        raise Refusal("it holds no signal: every voxel is zero or not a number. Export the scan again.")
    alike = (products > (1 - 1e-11) * norms * norms[:, None]).triu(1).nonzero()
    if len(alike) and voxels.shape[1] > 1:
        first, second = (alike[0] + 1).tolist()
        raise Refusal(f"volumes {first} and {second} are the same image twice, not two repeats. Give each only once.")


def _check_pair(first: Tensor, other: Tensor, spacing: Sequence[float], number: int) -> Motion:
    comparison = Comparison(first, other, spacing)
    mismatch = comparison.mismatch()
    differs = mismatch.overall > _MOST_MISMATCH or mismatch.local > _MOST_LOCAL_MISMATCH
    motion = comparison.motion(thorough=False)
    if differs or (motion.significant and motion.voxels > _MOST_MOTION / 3):
        motion = comparison.motion(thorough=True)
    if motion.significant and motion.voxels > _MOST_MOTION and (not differs or motion.explained > 0.5):
        turn = f", with a turn of {motion.degrees:.1f}°" if motion.degrees >= 0.2 else ""
        raise Refusal(
            f"the anatomy moved by {motion.millimetres:.1f} mm ({motion.voxels:.1f} voxels{turn}) between volumes 1 "
            f"and {number}, and their average would blur it. Register them first, or denoise them apart with --each."
        )
    if differs:
        size = f"by {mismatch.overall:.0%}" if mismatch.overall > _MOST_MISMATCH else "strongly in places"
        raise Refusal(
            f"volumes 1 and {number} differ {size} beyond their noise, so they are not repeats (another echo or "
            "contrast?). Use --each to denoise every volume on its own."
        )
    return motion
