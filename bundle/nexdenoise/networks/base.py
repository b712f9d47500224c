"""What the pipeline asks of every network: `forward`, and how its input is encoded."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from nexdenoise.physics.noise.averaging import ALL_VALID, Validity, combine_repeats
from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage

WEIGHTS_FORMAT = 1
_SIGMAS_ABOVE_ZERO = 5.0


class DenoisingNetwork(nn.Module):
    """A network whose state dict names its class and arguments, so that its weights load with nothing else known."""

    receptive_radius: int  # in voxels: no output depends on input further away
    grid: int = 1  # windows must start at multiples of this
    bytes_per_voxel: int  # peak working memory of inference in float32
    takes_any_image = True  # real or complex, on any grid; or else only complex repeats as a scanner exports them
    largest_correction: float  # in σ
    file_sha256 = ""  # of the weights file that it was loaded from, if any
    description: Tensor
    __jit_unused_properties__ = ("device",)

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        text = json.dumps({"format": WEIGHTS_FORMAT, "network": type(self).__name__, "arguments": arguments})
        # A tensor, because MONAI's loaders and exporters take nothing else in a state dict.
        self.register_buffer("description", torch.tensor(list(text.encode()), dtype=torch.uint8))

    @property
    def device(self) -> torch.device:
        return self.description.device

    def check_input(self, count: int, is_complex: bool) -> None:
        """Raise a Refusal if this network cannot take `count` repeats of this kind."""

    def single_image_sigma(self, image: Tensor) -> Tensor:
        """The σ map of one (x, y, z) magnitude or complex image, which has no second repeat to measure it by."""
        return rough_sigma(image).expand(image.shape)

    def gaussian_sigma(self, image: Tensor, inside: Tensor | None) -> Tensor:
        """The local standard deviation of the noise of a real (x, y, z) image, whatever its sign and its floor."""
        return self.single_image_sigma(raised_above_zero(image, inside))

    def combine(
        self, repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, validity: Validity = ALL_VALID
    ) -> NoisyImage:
        """The mean of one or more repeats and its noise. The arguments are those of `combine_repeats`."""
        if len(repeats) > 1:
            return combine_repeats(repeats, inside, is_signed, validity)
        image = repeats[0]
        if is_signed:
            return NoisyImage(image, NoiseModel(self.gaussian_sigma(image, inside), is_gaussian=True, coils=0), inside)
        noise = NoiseModel(self.single_image_sigma(image), magnitudes=float(not image.is_complex()))
        return NoisyImage(image, noise, inside)

    def encode(self, image: NoisyImage) -> tuple[Tensor, NoisyImage]:
        """The network's real (channel, x, y, z) input, and the image to which its correction is to be added."""
        raise NotImplementedError

    def decode(self, output: Tensor, image: NoisyImage) -> Tensor:
        """From the (channel, x, y, z) output to an (x, y, z) correction of the `image` from `encode`, in its σ."""
        raise NotImplementedError


def raised_above_zero(signed: Tensor, inside: Tensor | None) -> Tensor:
    """A signed image plus a constant: a magnitude so far above its noise that this is Gaussian."""
    raised = signed + (_SIGMAS_ABOVE_ZERO * rough_sigma(signed) - signed.min())
    return raised if inside is None else raised * inside


def add_in_float32(base: Tensor, correction: Tensor) -> Tensor:
    """Residual sums stay in full precision, so that reduced precision rounds only the small correction."""
    return base.float() + correction.float()
