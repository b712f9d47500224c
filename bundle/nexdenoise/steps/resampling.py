"""Run the network at a chosen voxel size, and return to the acquired grid."""

import math
from dataclasses import dataclass, replace

from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.complex_parts import TINY, modulus
from nexdenoise.physics.filters import blur, resize
from nexdenoise.physics.noise.model import NoisyImage
from nexdenoise.physics.noise.zero_filling import map_on_grid
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context


def isotropic_shape(shape: tuple[int, ...], extents: list[float], millimetres: float) -> list[int]:
    """The grid with voxels of this size over the same `extents` in mm. A single slice stays one."""
    new = [1 if size == 1 else max(1, round(mm / millimetres)) for size, mm in zip(shape, extents, strict=True)]
    if (voxels := math.prod(new)) > 2**28:
        raise Refusal(f"at {millimetres} mm the scan would have {voxels:,} voxels. Keep its own grid.")
    return new


@dataclass(frozen=True)
class Resample(Transform):
    """Interpolate each image of the stack to isotropic voxels of `millimetres`, by zero-filling or cropping k-space."""

    millimetres: float

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        extents = [size * step for size, step in zip(context.average.shape[1:], context.frame.spacing, strict=True)]
        shape = isotropic_shape(data["image"][0].values.shape, extents, self.millimetres)
        stack = [_resampled(image, shape) for image in data["image"]]
        return {**data, "image": stack, "context": replace(context, unresampled=tuple(data["image"]))}


class UndoResample(Transform):
    """Bring the stack in `pred` back from Resample's grid. Detail too fine for that grid stays as it was measured."""

    def __call__(self, data: Data) -> Data:
        return {**data, "pred": list(map(_on_its_own_grid, data["pred"], data["context"].unresampled))}


def _resampled(image: NoisyImage, shape: list[int]) -> NoisyImage:
    old, noise = image.values.shape, image.noise
    if noise.sample is None:  # white noise falls with the share of k-space that is kept
        sample, kept = None, math.sqrt(math.prod(map(min, old, shape)) / old.numel())
    else:
        sample = resize(noise.sample, shape)
        kept = math.sqrt(float(sample.square().mean() + TINY) / float(noise.sample.square().mean() + TINY))
        sample /= kept
    sigma = blur(map_on_grid(noise.sigma, shape), 0.8).mul_(kept)
    magnitudes = map_on_grid(noise.magnitudes, shape) if isinstance(noise.magnitudes, Tensor) else noise.magnitudes
    return NoisyImage(
        resize(image.values, shape),
        replace(noise, sigma=sigma, sample=sample, magnitudes=magnitudes, component=None),
        None if image.inside is None else map_on_grid(image.inside, shape),
        None if image.repeats is None else resize(image.repeats, shape),
    )


def _on_its_own_grid(denoised: Tensor, image: NoisyImage) -> Tensor:
    values, seen = image.values, resize(image.values, denoised.shape)
    if denoised.is_complex() or image.noise.is_gaussian:
        return values + resize(denoised - seen, values.shape)
    # Between magnitudes, what cancelled or rang in the resampling is no part of the correction.
    seen = modulus(seen) if seen.is_complex() else seen.clamp_min(0)
    return modulus(values).add_(resize(denoised - seen, values.shape)).clamp_min_(0)
