"""What the pipeline asks of every network."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

WEIGHTS_FORMAT = 1


@dataclass
class Encoding:
    """A network's input, and what it takes to turn the output back into an image."""

    channels: Tensor  # (channel, x, y, z), real
    mean: Tensor  # of the repeats, or only its magnitude where the phase is not needed
    sigma: Tensor  # of one component of the mean
    phasor: Tensor | None = None  # the smooth phase that was taken out of the channels


class DenoisingNetwork(nn.Module):
    """A network whose state dict names its class and arguments, so that weights load with nothing else known."""

    receptive_radius: int  # in voxels: no output depends on input further away
    grid: int = 1  # tiles must start at multiples of this
    bytes_per_voxel: int  # peak working memory of inference in float32
    description: Tensor
    __jit_unused_properties__ = ("halo",)

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        text = json.dumps({"format": WEIGHTS_FORMAT, "network": type(self).__name__, "arguments": arguments})
        # A tensor, because MONAI's loaders and exporters take nothing else in a state dict.
        self.register_buffer("description", torch.tensor(list(text.encode()), dtype=torch.uint8))

    @property
    def halo(self) -> int:
        """How far tiles overlap, so that they give the whole volume's output to 1e-4."""
        return self.receptive_radius

    def check_input(self, count: int, is_complex: bool) -> None:
        """Raise a Refusal for repeats of a kind that this network cannot take."""

    def encode(self, repeats: Tensor, inside: Tensor | None = None, with_phase: bool = False) -> Encoding:
        """From aligned (repeat, x, y, z), scaled to about 1. Voxels that are not `inside` hold no measurement."""
        raise NotImplementedError

    def decode(self, output: Tensor, encoding: Encoding, with_phase: bool) -> Tensor:
        """The denoised (x, y, z) image: its magnitude, or complex if `with_phase`."""
        raise NotImplementedError


def add_in_float32(base: Tensor, correction: Tensor) -> Tensor:
    """Residual sums stay in full precision, so that reduced precision rounds only the small correction."""
    return base.float() + correction.float()
