"""The last step for a denoised image and for a series alike."""

from dataclasses import replace

import torch
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.noise.model import NoiseModel
from nexdenoise.steps.acquired_grid import noise_on_grid, to_scans_grid
from nexdenoise.steps.stages import Frame


def finished(
    images: Tensor,
    averages: Tensor,
    noise: NoiseModel,
    inside: Tensor | None,
    frame: Frame,
    heights: Tensor | None = None,
) -> tuple[Tensor, Tensor, NoiseModel]:
    """Free (volume, x, y, z) of their floor, in place, and bring them and their noise onto the grid of the `averages`.

    Those come back as magnitudes if the images are. Each volume's floor is its height times that of `noise`.
    """
    if noise.floor is not None:
        heights = images.new_ones(len(images)) if heights is None else heights
        noise = replace(noise, floor=noise.floor.removed_from(images, inside, heights))
    noise = noise_on_grid(noise, averages.shape[1:])
    if noise.band is not None:
        images = torch.stack(
            [to_scans_grid(*pair, noise, frame.measured) for pair in zip(images, averages, strict=True)]
        )
    if not images.sum().isfinite():
        raise Refusal("the result is not finite. Use other weights, or report this as a fault.")
    return images, modulus(averages) if averages.is_complex() and not images.is_complex() else averages, noise
