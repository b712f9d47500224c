"""Train the default model's estimator of a single image's noise, which needs far larger patches than the denoiser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from monai.inferers import Inferer
from torch import Tensor, nn

from nexdenoise.errors import Refusal
from nexdenoise.networks import NoiseUNet
from nexdenoise.training.losses import log_sigma_error


class BothParts(nn.Module):
    """From a batch for the denoiser and one for the estimator to their outputs. The two share no weight."""

    def __init__(self, network: NoiseUNet, inferer: Inferer) -> None:
        super().__init__()
        self.network, self.inferer = network, inferer

    def forward(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self.inferer(images[0], self.network), NoiseLevelInferer()(images[1], self.network)


@dataclass(frozen=True)
class BothLosses:
    """The denoiser's `loss` in dB plus the estimator's error in per cent, whose `weight` evens their gradients."""

    loss: Callable[[Tensor, Tensor], Tensor]
    weight: float = 0.1

    def __call__(self, preds: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        return self.loss(preds[0], labels[0]) + self.weight * log_sigma_error(preds[1], labels[1])


class NoiseLevelInferer(Inferer):
    """Runs only a NoiseUNet's `noise_level`, so that no other weight has a gradient."""

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(network, NoiseUNet):
            raise Refusal("train_noise_level.json takes the default model in one process. Leave out other overlays.")
        return network.noise_level(inputs[:, 0])[:, None]
