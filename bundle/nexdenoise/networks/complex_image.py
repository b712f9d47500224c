"""What the published network and its baselines share: complex images in, and one complex image out."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from nexdenoise.errors import Refusal
from nexdenoise.networks.base import DenoisingNetwork
from nexdenoise.physics.complex_parts import join_complex, split_complex
from nexdenoise.physics.noise.averaging import ALL_VALID, Validity
from nexdenoise.physics.noise.model import NoisyImage
from nexdenoise.physics.phase.smooth import denoised_phase, smooth_phase

_RANDOM_SHARE = 0.1  # of torch's random kernel, beside the identity
_KERNEL_SCALE = 0.3  # normalising undoes it, so a smaller kernel only learns faster
_STARTING_BIAS = 1.0  # in standard deviations, so that a ReLU passes most values


def conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def conv_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs), nn.ReLU(inplace=True))


def conv_norm_relu(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(conv(inputs, outputs, dilation), nn.BatchNorm3d(outputs, eps=1e-4), nn.ReLU(inplace=True))


class ComplexImageNet(DenoisingNetwork):
    """A network from the real and imaginary channels of some repeats to those of one image.

    Args:
        repeats: how many it takes. If the class `takes_average`, only their mean goes in.
        width: the filters of a layer.
        residual_scale: scales the residual heads, and asks for `start_for_short_training`. The papers have none.
        remove_phase: take the smooth phase out of the input, and put it back into the output. The papers do not.
    """

    takes_average = takes_any_image = False
    largest_correction = 5.0  # it works in units of intensity, so on a clean scan its own error can exceed the noise

    def __init__(self, repeats: int, width: int, residual_scale: float | None, remove_phase: bool) -> None:
        super().__init__(repeats=repeats, width=width, residual_scale=residual_scale, remove_phase=remove_phase)
        self.repeats, self.remove_phase = repeats, remove_phase
        self.in_channels = 2 if self.takes_average else 2 * repeats
        self.residual_scale, self.trains_briefly = residual_scale or 1.0, residual_scale is not None

    @torch.no_grad()
    def start_for_short_training(self, *heads: nn.Conv3d) -> None:
        """Start as the average, with first layers that pick out the noise, and later ones that hand it on.

        A few random layers scramble the noise beyond recovery, and a head at zero then finds no gradient to grow by.
        """
        if not self.trains_briefly:
            return
        for layer, following in pairwise(self.modules()):
            if not isinstance(layer, nn.Conv3d):
                continue
            weight, sees_image = layer.weight, layer.in_channels <= self.in_channels
            if sees_image and layer.kernel_size != (1, 1, 1) and layer.groups == 1 and layer.bias is not None:
                weight -= weight.mean((2, 3, 4), keepdim=True)  # the anatomy would swamp the noise
                layer.bias.zero_()
            if isinstance(following, nn.BatchNorm3d):
                if not sees_image:
                    weight.mul_(_RANDOM_SHARE).add_(nn.init.dirac_(torch.empty_like(weight)))
                    following.bias.fill_(_STARTING_BIAS)
                weight *= _KERNEL_SCALE
        for head in heads:
            for parameter in head.parameters():
                parameter.zero_()

    def check_input(self, count: int, is_complex: bool) -> None:
        if count != self.repeats or not is_complex:
            raise Refusal(
                f"this model takes exactly {self.repeats} complex repeats, and the scan has {count} "
                f"{'complex' if is_complex else 'magnitude'}. Leave out --model to use the default model."
            )

    def combine(
        self, repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, validity: Validity = ALL_VALID
    ) -> NoisyImage:
        return replace(super().combine(repeats, inside, is_signed, validity), values=repeats.mean(0), repeats=repeats)

    def encode(self, image: NoisyImage) -> tuple[Tensor, NoisyImage]:
        mean, sigma = image.values, image.noise.sigma
        phasor = denoised_phase(mean, smooth_phase(mean, sigma), sigma) if self.remove_phase else None
        given = mean[None] if self.takes_average else image.repeats
        assert given is not None
        channels = split_complex(given if phasor is None else given * phasor.conj())
        return channels, replace(image, repeats=None, phasor=phasor)

    def decode(self, output: Tensor, image: NoisyImage) -> Tensor:
        denoised = join_complex(output)[0]
        return ((denoised if image.phasor is None else denoised * image.phasor) - image.values) / image.noise.sigma
