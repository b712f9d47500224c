"""From a zero-filled scan's grid to the one that was acquired, where noise is nearly white, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from torch import Tensor

from nexdenoise.physics.complex_parts import modulus, power
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import NoiseModel
from nexdenoise.physics.noise.zero_filling import map_on_grid, more_than_noise, on_grid
from nexdenoise.steps.stages import Repeats

Stage = TypeVar("Stage", bound=Repeats)


def to_acquired_grid(repeats: Stage, shape: Sequence[int]) -> Stage:
    def moved(mask: Tensor | None) -> Tensor | None:
        return None if mask is None else map_on_grid(mask, shape)

    values, measured, coverage = (
        on_grid(repeats.values, shape, repeats.frame.measured),
        moved(repeats.frame.measured),
        repeats.coverage,
    )
    if repeats.is_magnitude:
        values.abs_()
    return replace(
        repeats,
        values=values if measured is None else values.mul_(measured),
        frame=replace(repeats.frame, measured=measured),
        coverage=replace(coverage, trusted=moved(coverage.trusted), as_magnitudes=moved(coverage.as_magnitudes)),
    )


def to_scans_grid(image: Tensor, average: Tensor, noise: NoiseModel, measured: Tensor | None) -> Tensor:
    """A denoised `image` on the grid of the `average`, on which `noise` and `measured` lie too.

    The `average` has its phase if the scan has: a magnitude sampled near a null is not that of a complex sample.
    """
    inside = None if measured is None else map_on_grid(measured, image.shape)
    is_magnitude = not (image.is_complex() or noise.is_signed)
    seen = on_grid(average, image.shape, measured)
    if is_magnitude:
        seen, average = modulus(seen), modulus(average)
    seen, image = (on_grid(one, average.shape, inside) for one in (seen, image))
    image += more_than_noise(average - seen, noise.sigma, power(image) / noise.power_of_air)
    return image.abs_() if is_magnitude else image


def noise_on_grid(noise: NoiseModel, shape: Sequence[int]) -> NoiseModel:
    """Its maps on another grid. The sample is left behind."""
    if noise.sigma.shape == tuple(shape):
        return replace(noise, sample=None)

    def moved(smooth: Tensor) -> Tensor:
        return blur(map_on_grid(smooth, shape), 0.8)

    if (floor := noise.floor) is not None:
        floor = replace(floor, sigma=moved(floor.sigma), level=None if floor.level is None else moved(floor.level))
    magnitudes = map_on_grid(noise.magnitudes, shape) if isinstance(noise.magnitudes, Tensor) else noise.magnitudes
    return replace(noise, sigma=moved(noise.sigma), sample=None, magnitudes=magnitudes, floor=floor)
