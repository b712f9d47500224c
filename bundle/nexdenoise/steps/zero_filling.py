"""From a zero-filled scan's grid to the one that was acquired, where the noise is nearly white, and back."""

from dataclasses import dataclass, replace

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus, power
from nexdenoise.physics.noise.zero_filling import acquired_shape, map_on_grid, more_than_noise, on_grid
from nexdenoise.physics.tissue import is_masked
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context, Repeats


@dataclass(frozen=True)
class ToAcquiredGrid(Transform):
    """If the spectrum of the Repeats in `image` shows zero-filling, sample them on the grid that was acquired.

    Nothing changes for a `network` that was trained on scans as scanners export them.
    """

    network: DenoisingNetwork

    def __call__(self, data: Data) -> Data:
        repeats: Repeats = data["image"]
        if not self.network.takes_any_image:
            return data
        shape = acquired_shape(repeats.values[0], repeats.stated_matrix)
        return data if shape == repeats.values.shape[1:] else {**data, "image": to_acquired_grid(repeats, shape)}


class ToScanGrid(Transform):
    """Zero-fill `pred`, (volume, x, y, z), as the scan was. A voxel that is 0 in the scan's average stays 0."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        images = data["pred"]
        if context.is_zero_filled:
            images = torch.stack([_zero_filled(image, context, volume) for volume, image in enumerate(images)])
        if context.is_series:  # a volume may have a mask of its own
            zeros = context.average == 0
            images = images * ~(is_masked(zeros) if context.frame.is_signed else zeros)
        return {**data, "pred": images}


def to_acquired_grid(repeats: Repeats, shape: tuple[int, ...]) -> Repeats:
    """The repeats and all their maps on a coarser grid of this `shape`."""

    def moved(values: Tensor | None) -> Tensor | None:
        return None if values is None else map_on_grid(values, shape)

    values, measured = on_grid(repeats.values, shape, repeats.frame.measured), moved(repeats.frame.measured)
    known, validity = repeats.known_noise, repeats.validity
    return replace(
        repeats,
        values=values if measured is None else values.mul_(measured),
        frame=replace(repeats.frame, measured=measured),
        known_noise=replace(known, sigma=moved(known.sigma), mask=moved(known.mask)),
        validity=replace(validity, valid=moved(validity.valid), phase_lost=moved(validity.phase_lost)),
        zero_filled=Repeats(repeats.average(), repeats.frame, (), repeats.contrasts),
    )


def _zero_filled(image: Tensor, context: Context, volume: int) -> Tensor:
    """What the acquired grid misses of the average, beyond noise, is added back. So a wrong grid does not blur."""
    average, noise, inside = context.average[volume], context.measured.noise, context.measured.inside
    is_magnitude = not (image.is_complex() or context.frame.is_signed)
    seen = on_grid(average, image.shape, context.frame.measured)
    if is_magnitude and average.is_complex():  # near a null, a sampled magnitude is not that of a complex sample
        seen, average = modulus(seen), modulus(average)
    seen, image = (on_grid(one, average.shape, inside) for one in (seen, image))
    sigma, floor = (
        map_on_grid(one, average.shape) for one in (noise.component_sigma(volume), noise.floor_sigma(volume))
    )
    image += more_than_noise(average - seen, sigma, power(image) / (2 * max(1, noise.coils) * floor.square()))
    return image.abs().where(average >= 0, image) if is_magnitude else image
