"""The steps next to the network: its input, and from its output to a denoised stack."""

from dataclasses import dataclass, replace

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import TINY, modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import NoisyImage
from nexdenoise.physics.tissue import percentile_99
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Context


@dataclass(frozen=True)
class EncodeInput(Transform):
    """`image` becomes the `network`'s real input, (channel, x, y, z): the channels of each image in turn."""

    network: DenoisingNetwork

    def __call__(self, data: Data) -> Data:
        context: Context = data["context"]
        stack: list[NoisyImage] = []
        for index, image in enumerate(data["image"]):
            own, encoded = self.network.encode(image)
            if index == 0:
                channels = own[None] if len(data["image"]) == 1 else own.new_empty((len(data["image"]), *own.shape))
            channels[index] = own
            stack.append(replace(encoded, noise=replace(encoded.noise, sample=None)))
        measured = context.measured
        if not context.is_series:  # free the sample and the phase, which matters for the largest scans
            has_done_with_phase = measured.values.is_complex() and context.phasor is None and not context.unresampled
            values = stack[0].values if has_done_with_phase else measured.values
            measured = replace(measured, values=values, noise=replace(measured.noise, sample=None), repeats=None)
        return {
            **data,
            "image": channels.flatten(0, 1),
            "context": replace(context, measured=measured, stack=tuple(stack)),
        }


@dataclass(frozen=True)
class DecodeOutput(Transform):
    """From the `network`'s output in `pred`, (channel, x, y, z), to a correction in σ for each image of the stack."""

    network: DenoisingNetwork

    def __call__(self, data: Data) -> Data:
        stack = data["context"].stack
        return {**data, "pred": list(map(self.network.decode, data["pred"].chunk(len(stack)), stack))}


class CorrectionStep(Transform):
    """Changes each correction in `pred` on its own."""

    def __call__(self, data: Data) -> Data:
        return {**data, "pred": list(map(self.change, data["pred"], data["context"].stack))}

    def change(self, correction: Tensor, image: NoisyImage) -> Tensor:
        """`correction` is (x, y, z), in the σ of the `image` that it is for."""
        raise NotImplementedError


@dataclass(frozen=True)
class LimitCorrection(CorrectionStep):
    """Move no voxel by more than `sigmas`, and fade the correction where the image's SNR exceeds `highest_snr`.

    On input unlike any in training, and on a very clean image, the network's own error can exceed the noise.
    """

    sigmas: float
    highest_snr: float

    def change(self, correction: Tensor, image: NoisyImage) -> Tensor:
        fade = (image.noise.sigma * (self.highest_snr / percentile_99(image.values))).square_().clamp_max_(1)
        if correction.is_complex():
            return correction * fade.mul_((self.sigmas / modulus(correction).add_(TINY)).clamp_max_(1))
        return fade.mul_(correction.clamp(-self.sigmas, self.sigmas))


@dataclass(frozen=True)
class LeaveDetail(CorrectionStep):
    """Leave this `share` of the removed detail in the image. The least squared error would erase more faint spots."""

    share: float

    def change(self, correction: Tensor, image: NoisyImage) -> Tensor:
        return torch.lerp(correction, blur(correction, 1.5), self.share)  # the Rician bias is smooth, and goes in full


@dataclass(frozen=True)
class KeepLocalMean(CorrectionStep):
    """An image with Gaussian noise has no bias, so keep its mean within a Gaussian of `voxels`."""

    voxels: float

    def change(self, correction: Tensor, image: NoisyImage) -> Tensor:
        return correction - blur(correction, self.voxels, image.inside) if image.noise.is_gaussian else correction


class ApplyCorrection(CorrectionStep):
    """Add each correction to its image. `pred` becomes the denoised stack."""

    def change(self, correction: Tensor, image: NoisyImage) -> Tensor:
        if correction.is_complex() or image.noise.is_gaussian:
            correction = correction if image.inside is None else correction * image.inside
            return image.values.addcmul(correction, image.noise.sigma)
        return image.values.addcmul(correction * (image.values != 0), image.noise.sigma).clamp_min_(0)
