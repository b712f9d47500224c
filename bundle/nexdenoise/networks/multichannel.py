"""The multi-channel 3D CNN of Zhao et al., Quant Imaging Med Surg 2024, doi:10.21037/qims-24-625."""

import torch
from torch import Tensor, nn

from nexdenoise.errors import Refusal
from nexdenoise.networks.base import DenoisingNetwork, Encoding, add_in_float32
from nexdenoise.physics.complex_parts import join_complex, modulus, split_complex
from nexdenoise.physics.noise import combine_repeats, rough_sigma
from nexdenoise.physics.phase import denoised_phase, smooth_phase

_LARGEST_CORRECTION = 5.0  # in σ


def _conv(inputs: int, outputs: int) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, padding=1)


def _conv_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs), nn.ReLU(inplace=True))


def _conv_norm_relu(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, outputs), nn.BatchNorm3d(outputs, eps=1e-4), nn.ReLU(inplace=True))


class MultiChannelNet(DenoisingNetwork):
    """(batch, 2 × repeats, x, y, z) to (batch, 2, x, y, z): real and imaginary parts in, and out.

    The defaults are the paper's. `residual_scale` starts both residual heads at zero and scales them, which short
    training needs. `remove_phase` takes the smooth phase out of the input and puts it back into the output.
    """

    receptive_radius = 14

    def __init__(
        self, repeats: int = 2, width: int = 64, residual_scale: float | None = None, remove_phase: bool = False
    ) -> None:
        super().__init__(repeats=repeats, width=width, residual_scale=residual_scale, remove_phase=remove_phase)
        self.repeats, self.remove_phase = repeats, remove_phase
        self.bytes_per_voxel = 18 * width
        self.residual_scale = residual_scale or 1.0
        self.features = nn.Sequential(
            _conv_relu(2 * repeats, width), *(_conv_norm_relu(width, width) for _ in range(5))
        )
        self.coarse_head = _conv(width, 2)
        self.residual_branch = _conv_relu(2, width // 2)
        self.transporting_branch = _conv_norm_relu(width, width - width // 2)
        self.assembly = nn.Sequential(*(_conv_norm_relu(width, width) for _ in range(5)))
        self.final_head = _conv(width, 2)
        if residual_scale is not None:
            for parameter in (*self.coarse_head.parameters(), *self.final_head.parameters()):
                nn.init.zeros_(parameter)

    def forward(self, image: Tensor) -> Tensor:
        mean = image.unflatten(1, (self.repeats, 2)).mean(1)
        features = self.features(image.contiguous(memory_format=torch.channels_last_3d))
        coarse = add_in_float32(mean, self.residual_scale * self.coarse_head(features))
        features = torch.cat([self.residual_branch(coarse), self.transporting_branch(features)], 1)
        return add_in_float32(coarse, self.residual_scale * self.final_head(self.assembly(features)))

    def check_input(self, count: int, is_complex: bool) -> None:
        if count != self.repeats or not is_complex:
            raise Refusal(
                f"this model takes exactly {self.repeats} complex repeats, and the scan has {count} "
                f"{'complex' if is_complex else 'magnitude'}. Leave out --model to use the default model."
            )

    def encode(self, repeats: Tensor, inside: Tensor | None = None, with_phase: bool = False) -> Encoding:
        mean = repeats.mean(0)
        sigma = combine_repeats(repeats, inside).sigma if len(repeats) > 1 else rough_sigma(mean).expand(mean.shape)
        phasor = denoised_phase(mean, smooth_phase(mean, sigma), sigma) if self.remove_phase else None
        return Encoding(split_complex(repeats if phasor is None else repeats * phasor.conj()), mean, sigma, phasor)

    def decode(self, output: Tensor, encoding: Encoding, with_phase: bool) -> Tensor:
        image = join_complex(output)[0]
        correction = (image if encoding.phasor is None else image * encoding.phasor) - encoding.mean
        # The network works in units of intensity, so on a clean scan its own error can exceed the noise.
        correction *= (_LARGEST_CORRECTION * encoding.sigma / modulus(correction).clamp_min(1e-12)).clamp_max(1)
        image = encoding.mean + correction
        return image if with_phase else modulus(image)
