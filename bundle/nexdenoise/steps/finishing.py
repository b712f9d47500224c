"""The last steps on the denoised image in `pred`, for one image and for a series alike."""

from dataclasses import dataclass

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.noise.floor import expected_magnitude, without_floor
from nexdenoise.physics.noise.outliers import capped_sigma, outlier_weights
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context


class RemoveFloor(Transform):
    """Remove the noise floor that the network left: a series' Rician bias, or the floor of a known number of coils."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        noise, (images, *parts) = context.measured.noise, data["pred"]
        if not noise.is_gaussian or context.frame.is_signed:
            return data
        result = images.clamp_min(0)
        for volume, image in enumerate(result.view(-1, *result.shape[-3:]) if noise.coils else ()):
            image.copy_(without_floor(image, noise.floor_sigma(volume), noise.coils, len(context.counts)))
        return {**data, "pred": [result, *parts]}


class Guard(Transform):
    """Put back whatever was removed beyond what noise explains. There, the result is blended into the measurement."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        result = torch.empty_like(data["pred"])
        for volume, image in enumerate(data["pred"]):
            result[volume] = _guarded(image, context, volume)
        return {**data, "pred": result}


@dataclass(frozen=True)
class BlendWithAverage(Transform):
    """From the repeats' plain average at a `strength` of 0 to the denoised image at 1."""

    strength: float

    def __call__(self, data: Data) -> Data:
        if self.strength == 1:
            return data
        image, average, strength = data["pred"], data["context"].average, float(self.strength)
        if not image.is_complex():
            return {**data, "pred": torch.lerp(modulus(average) if average.is_complex() else average, image, strength)}
        magnitude = torch.lerp(modulus(average), modulus(image), strength)
        return {**data, "pred": magnitude * unit(average + strength * (image - average))}


def _guarded(image: Tensor, context: Context, volume: int) -> Tensor:
    noise, measured = context.measured.noise, context.measured.volumes[volume]
    sigma, inside = noise.component_sigma(volume) * (1 - context.noise_left), context.measured.inside
    if context.is_series and not context.frame.is_signed:
        inside = measured != 0  # a volume may have a mask of its own
    # For a complex series, these are the real volumes without Rician bias that SeriesToComponents made.
    noisy = context.series[0][0].values[volume] if context.is_series else measured
    noisy, signal = (modulus(one) if one.is_complex() else one for one in (noisy, image))
    floor = capped_sigma(noise.floor_sigma(volume), inside)
    weights = outlier_weights(noisy - expected_magnitude(signal, floor, noise.coils), sigma, inside)
    outliers = weights.nonzero(as_tuple=True)
    restored, signal = noisy[outliers], signal.clone()
    if noise.coils and len(restored):  # a negative value is no magnitude, and comes back as it was measured
        unbiased = without_floor(restored[None, None], floor[outliers][None, None], noise.coils)[0, 0]
        restored = unbiased.where(restored > 0, restored)
    signal[outliers] = signal[outliers].lerp(restored, weights[outliers])
    if not image.is_complex():
        return signal
    weights = outlier_weights(measured - image, sigma, inside)
    return signal.clamp_min_(0) * unit(image + weights * (measured - image))
