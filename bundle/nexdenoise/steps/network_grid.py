"""From the acquired grid to a voxel size that a config chooses for the network, and back."""

import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, modulus
from nexdenoise.physics.filters import resize
from nexdenoise.physics.noise.model import Combined
from nexdenoise.physics.noise.zero_filling import map_on_grid
from nexdenoise.steps.acquired_grid import noise_on_grid
from nexdenoise.steps.chain import Data
from nexdenoise.steps.stages import Repeats


def to_networks_grid(acquired: Combined, scan: Repeats, resample: Callable[[Data], Data]) -> Combined | None:
    """None if `resample` keeps the grid."""
    old, image, noise = acquired.mean.shape, acquired.mean[None], acquired.noise
    spacing = [step * whole / size for step, whole, size in zip(scan.spacing, scan.values.shape[1:], old, strict=True)]
    mean = resample({"image": image, "spacing": spacing})["image"][0]
    if (new := mean.shape) == old:
        return None
    if noise.sample is None:  # as white noise does, it falls with the share of k-space that is kept
        sample, kept = None, math.sqrt(math.prod(map(min, old, new)) / old.numel())
    else:
        sample = resize(noise.sample, new)
        kept = math.sqrt(float(sample.square().mean() + TINY) / float(noise.sample.square().mean() + TINY))
        sample /= kept
    noise = noise_on_grid(noise, new)
    return Combined(
        mean,
        replace(noise, sigma=noise.sigma * kept, sample=sample),
        None if acquired.inside is None else map_on_grid(acquired.inside, new),
        None if acquired.repeats is None else resize(acquired.repeats, new),
    )


def from_networks_grid(image: Tensor, acquired: Combined) -> Tensor:
    """Detail too fine for the network's grid never reached it, and stays as it was measured."""
    mean, seen = acquired.mean, resize(acquired.mean, image.shape)
    if image.is_complex() or acquired.noise.is_signed:
        return mean + resize(image - seen, mean.shape)
    # What cancelled or rang in the resampling is then no part of the correction.
    return modulus(mean).add_(resize(image - modulus(seen), mean.shape)).clamp_min_(0)
