"""An approximation of EnsembleNet (Aetesam and Maji, Biomed Signal Process Control 2021;66:102405)."""

import torch
from torch import Tensor, nn

from nexdenoise.networks.base import add_in_float32
from nexdenoise.networks.complex_image import ComplexImageNet, conv, conv_norm_relu, conv_relu

_DILATIONS = (2, 3, 4, 3, 2, 1)


class EnsembleNet(ComplexImageNet):
    """(batch, 2, x, y, z) to the same: a plain and a dilated path together predict the noise of the repeats' average.

    Depth and width are our choice. They give it as many layers of 64 filters as DnCNN has.
    """

    takes_average = True
    receptive_radius = sum(_DILATIONS) + 2

    def __init__(
        self, repeats: int = 2, width: int = 64, residual_scale: float | None = None, remove_phase: bool = False
    ) -> None:
        super().__init__(repeats, width, residual_scale, remove_phase)
        self.bytes_per_voxel = 24 * width
        self.plain = nn.Sequential(conv_relu(2, width), *(conv_norm_relu(width, width) for _ in _DILATIONS))
        self.dilated = nn.Sequential(conv_relu(2, width), *(conv_norm_relu(width, width, step) for step in _DILATIONS))
        self.head = conv(2 * width, 2)
        self.start_for_short_training(self.head)

    def forward(self, image: Tensor) -> Tensor:
        image = image.contiguous(memory_format=torch.channels_last_3d)
        noise = self.head(torch.cat([self.plain(image), self.dilated(image)], 1))
        return add_in_float32(image, -self.residual_scale * noise)
