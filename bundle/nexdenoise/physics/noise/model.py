"""The one model of a scan's noise, and an image together with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY

SIGMA_FLOOR = 1e-5  # for images scaled to about 1; keeps divisions finite where there is no noise


@dataclass(frozen=True)
class NoiseModel:
    """The noise of an average of repeats. Maps are (x, y, z), in the image's units.

    Attributes:
        sigma: the standard deviation that the network is told. Between magnitude repeats it is their scatter,
            which falls below the σ of a component where the signal is low.
        sample: real noise alone, with the average's spectrum and a variance of about 1, if there is any.
        weights: of the repeats in the average. They sum to 1.
        magnitudes: how many magnitudes were averaged, as a number or for each voxel or volume. It is 0 where
            complex values were. Averaging magnitudes lowers their noise, but not their noise floor.
        is_gaussian: the network is to take the image as real with Gaussian noise, and so keep its local mean.
        coils: the number N of a noncentral chi distribution; 1 is Rician. It is 0 for an image with no floor.
        component: σ of the real or the imaginary part of the average, if that is not `sigma`.
        factors: (volume, 1, 1, 1), by which each volume of a series multiplies both maps.
    """

    sigma: Tensor
    sample: Tensor | None = None
    weights: tuple[float, ...] = (1.0,)
    magnitudes: Tensor | float = 0.0
    is_gaussian: bool = False
    coils: float = 1.0
    component: Tensor | None = None
    factors: Tensor | None = None

    def component_sigma(self, volume: int = 0) -> Tensor:
        """σ of the real or the imaginary part of one volume: its noise map."""
        sigma = self.sigma if self.component is None else self.component
        return sigma if self.factors is None else sigma * self.factors[volume]

    def floor_sigma(self, volume: int = 0) -> Tensor:
        """The σ that sets one volume's noise floor: that of a single one of the magnitudes that were averaged."""
        count = self.magnitudes
        if isinstance(count, Tensor):
            return self.component_sigma(volume) * (count[volume] if count.ndim == 4 else count).clamp_min(1).sqrt()
        return self.component_sigma(volume) * count**0.5 if count > 1 else self.component_sigma(volume)


@dataclass(frozen=True)
class NoisyImage:
    """An image and its noise.

    Attributes:
        values: (x, y, z), or (volume, x, y, z) for a series. Real or complex.
        noise: their noise.
        inside: (x, y, z), false where nothing was measured. None if every voxel was.
        repeats: (repeat, x, y, z), of which `values` is the mean, for the networks that read them apart.
        phasor: the smooth phase that encoding took out of the network's input, if decoding needs it.
    """

    values: Tensor
    noise: NoiseModel
    inside: Tensor | None = None
    repeats: Tensor | None = None
    phasor: Tensor | None = None

    @property
    def volumes(self) -> Tensor:
        """`values` as (volume, x, y, z)."""
        return self.values if self.values.ndim == 4 else self.values[None]


def correlation_lengths(noise: Tensor) -> list[float]:
    """Along each axis of (x, y, z) noise, how many voxels are worth one independent voxel. White noise gives 1."""
    flat, steps = noise.flatten(), [noise.shape[axis + 1 :].numel() for axis in range(3)]
    # Neighbours along an axis lie `step` apart in memory. The few pairs that wrap around a line's end do no harm.
    products = torch.stack([flat[:-step] @ flat[step:] for step in steps]) / (flat @ flat + TINY)
    lags = [lag * (size > 1) for lag, size in zip(products.clamp(0, 0.85).tolist(), noise.shape, strict=True)]
    return [1 + 2 * (lag + lag**4 + lag**9) for lag in lags]  # as if the correlation fell off like a Gaussian


def decorrelating_shift(shape: Sequence[int]) -> list[int]:
    """Voxels along each axis by which to roll noise so that it is independent of itself. Oblique to usual streaks."""
    return [step if size > 2 * abs(step) else 0 for step, size in zip((7, -4, 3), shape, strict=True)]
