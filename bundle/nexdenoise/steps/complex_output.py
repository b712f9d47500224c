"""Denoise the phase too: the real and the imaginary part join the stack, and give the result its angle."""

from dataclasses import dataclass, replace

import torch
from monai.transforms import Transform

from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.phase.local_fields import with_isolated_fields_restored
from nexdenoise.physics.phase.smooth import wide_phase
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context


@dataclass(frozen=True)
class AddComplexParts(Transform):
    """With `complex_output`, add the real and the imaginary part to the stack, once the smooth phase is out.

    Local fields are then anatomy in the imaginary part, and both parts have Gaussian noise. A `network` that
    takes complex repeats and gives a complex image needs neither.
    """

    network: DenoisingNetwork
    complex_output: bool = False

    def __call__(self, data: Data) -> Data:
        if not (self.complex_output and self.network.takes_any_image):
            return data
        (image,) = data["image"]
        phasor = torch.stack([wide_phase(volume) for volume in image.volumes]).view(image.values.shape)
        turned, noise = image.values * phasor.conj(), replace(image.noise, is_gaussian=True, coils=0)
        parts = [replace(image, values=part.contiguous(), noise=noise) for part in (turned.real, turned.imag)]
        return {**data, "image": [image, *parts], "context": replace(data["context"], phasor=phasor)}


class RestoreLocalFields(Transform):
    """In the imaginary part of one image, scale a field that stands alone, as around a bleed, back to its full size."""

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        if context.phasor is None or context.is_series:
            return data
        noisy = (context.measured.values * context.phasor.conj()).imag
        *others, imaginary = data["pred"]
        return {
            **data,
            "pred": [*others, with_isolated_fields_restored(imaginary, noisy, context.measured.noise.sigma)],
        }


@dataclass(frozen=True)
class JoinStack(Transform):
    """From the denoised stack in `pred` to one tensor of (volume, x, y, z), which is complex with `complex_output`."""

    complex_output: bool = False

    def __call__(self, data: Data) -> Data:
        image, *parts = data["pred"]
        if parts:
            image = image * unit(torch.complex(*parts)).mul_(data["context"].phasor)
        elif image.is_complex() and not self.complex_output:
            image = modulus(image)
        return {**data, "pred": image if image.ndim == 4 else image[None]}
