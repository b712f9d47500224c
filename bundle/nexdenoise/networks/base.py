"""What the pipeline asks of every network."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nexdenoise.physics.noise.model import FULL_COVERAGE, Combined, Coverage, NoiseModel, combine_repeats, rough_sigma

WEIGHTS_FORMAT = 1
_SIGMAS_ABOVE_ZERO = 5.0
Run = Callable[[Tensor], Tensor]  # applies a network to a batch, in windows


@dataclass(frozen=True)
class Encoding:
    """What it takes to turn a network's output back into an image."""

    mean: Tensor  # of the repeats, or only its magnitude where the phase is not needed
    noise: NoiseModel
    phasor: Tensor | None = None  # the smooth phase that was taken out of the input
    inside: Tensor | None = None


class DenoisingNetwork(nn.Module):
    """A network whose state dict names its class and arguments, so that weights load with nothing else known."""

    receptive_radius: int  # in voxels: no output depends on input further away
    grid: int = 1  # tiles must start at multiples of this
    bytes_per_voxel: int  # peak working memory of inference in float32
    takes_any_image = True  # on any grid, and signed; or else only repeats as a scanner exports them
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
        """Raise a Refusal for repeats of a kind that this network cannot take."""

    def single_image_sigma(self, image: Tensor) -> Tensor:
        """σ of one component, where there is no second repeat to measure it by."""
        return rough_sigma(image).expand(image.shape)

    def combine(
        self, repeats: Tensor, inside: Tensor | None = None, is_signed: bool = False, coverage: Coverage = FULL_COVERAGE
    ) -> Combined:
        """Aligned (repeat, x, y, z), scaled to about 1. Voxels that are not `inside` hold no measurement."""
        if len(repeats) > 1:
            return combine_repeats(repeats, inside, is_signed, coverage)
        image = raised_above_zero(repeats[0], inside) if is_signed else repeats[0]
        magnitudes = float(not (is_signed or image.is_complex()))
        noise = NoiseModel(self.single_image_sigma(image), magnitudes=magnitudes, is_signed=is_signed)
        return Combined(repeats[0], noise, inside)

    def encode(self, combined: Combined, with_phase: bool = False) -> tuple[Tensor, Encoding]:
        """The network's real (channel, x, y, z) input, and what `decode` needs."""
        raise NotImplementedError

    def box_to_denoise(self, batch: Tensor) -> list[slice]:
        """The part of an encoded batch beyond which `decode` needs no output."""
        return [slice(0, size) for size in batch.shape[2:]]

    def infer(self, channels: Tensor, encoding: Encoding, run: Run) -> Tensor:
        """The output to decode."""
        return run(channels[None])[0]

    def decode(self, output: Tensor, encoding: Encoding, with_phase: bool) -> Tensor:
        """The denoised (x, y, z) image: its magnitude, or complex if `with_phase`."""
        raise NotImplementedError

    def denoise_gaussian(self, combined: Combined, run: Run) -> Tensor:
        """A real image with Gaussian noise, to which every other kind can be brought."""
        channels, encoding = self.encode(combined)
        return self.decode(run(channels[None])[0], encoding, False)


def raised_above_zero(signed: Tensor, inside: Tensor | None) -> Tensor:
    """A signed image as a magnitude so far above its noise that this is Gaussian."""
    raised = signed + (_SIGMAS_ABOVE_ZERO * rough_sigma(signed) - signed.min())
    return raised if inside is None else raised * inside


def add_in_float32(base: Tensor, correction: Tensor) -> Tensor:
    """Residual sums stay in full precision, so that reduced precision rounds only the small correction."""
    return base.float() + correction.float()
