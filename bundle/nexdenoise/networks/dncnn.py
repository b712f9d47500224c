"""DnCNN (Zhang et al., IEEE Trans Image Process 2017) in three dimensions."""

import torch
from torch import Tensor, nn

from nexdenoise.networks.base import add_in_float32
from nexdenoise.networks.complex_image import ComplexImageNet, conv, conv_norm_relu, conv_relu


class DnCNN(ComplexImageNet):
    """(batch, 2, x, y, z) to the same: 14 layers that predict the noise of the repeats' average."""

    takes_average = True
    receptive_radius = 14

    def __init__(
        self, repeats: int = 2, width: int = 64, residual_scale: float | None = None, remove_phase: bool = False
    ) -> None:
        super().__init__(repeats, width, residual_scale, remove_phase)
        self.bytes_per_voxel = 14 * width
        self.features = nn.Sequential(conv_relu(2, width), *(conv_norm_relu(width, width) for _ in range(12)))
        self.head = conv(width, 2)
        self.start_for_short_training(self.head)

    def forward(self, image: Tensor) -> Tensor:
        noise = self.head(self.features(image.contiguous(memory_format=torch.channels_last_3d)))
        return add_in_float32(image, -self.residual_scale * noise)
