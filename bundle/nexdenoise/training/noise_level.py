"""Train the default model's estimator of a single image's noise on its own, since it needs far larger patches."""

from typing import Any

from monai.inferers import Inferer
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import NoiseUNet


class NoiseLevelInferer(Inferer):
    """Runs only a NoiseUNet's `noise_level`, so that no other weight has a gradient."""

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(network, NoiseUNet):
            raise Refusal("train_noise_level.json takes the default model in one process. Leave out other overlays.")
        return network.noise_level(inputs[:, 0])[:, None]
