"""What the published network and its baselines share: complex images in, and one complex image out."""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from nexdenoise.errors import Refusal
from nexdenoise.networks.base import DenoisingNetwork, Encoding
from nexdenoise.physics.complex_parts import join_complex, modulus, split_complex
from nexdenoise.physics.noise.model import FULL_COVERAGE, Combined, Coverage
from nexdenoise.physics.phase.smooth import denoised_phase, smooth_phase

_LARGEST_CORRECTION = 5.0  # in σ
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
    """Real and imaginary channels in, and out. The input is `repeats` repeats, or their average if `takes_average`.

    `residual_scale` scales the residual heads and asks for `start_for_short_training`. `remove_phase` takes the smooth
    phase out of the input and puts it back into the output. The papers do neither.
    """

    takes_average = takes_any_image = False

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
        self, repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, coverage: Coverage = FULL_COVERAGE
    ) -> Combined:
        return replace(super().combine(repeats, inside, is_signed, coverage), mean=repeats.mean(0), repeats=repeats)

    def encode(self, combined: Combined, with_phase: bool = False) -> tuple[Tensor, Encoding]:
        mean, sigma = combined.mean, combined.noise.sigma
        phasor = denoised_phase(mean, smooth_phase(mean, sigma), sigma) if self.remove_phase else None
        images = mean[None] if self.takes_average else combined.repeats
        assert images is not None
        channels = split_complex(images if phasor is None else images * phasor.conj())
        return channels, Encoding(mean, combined.noise, phasor)

    def decode(self, output: Tensor, encoding: Encoding, with_phase: bool) -> Tensor:
        image = join_complex(output)[0]
        correction = (image if encoding.phasor is None else image * encoding.phasor) - encoding.mean
        # The network works in units of intensity, so on a clean scan its own error can exceed the noise.
        correction *= (_LARGEST_CORRECTION * encoding.noise.sigma / modulus(correction).clamp_min(1e-12)).clamp_max(1)
        image = encoding.mean + correction
        return image if with_phase else modulus(image)
