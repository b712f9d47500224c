"""The multi-channel 3D CNN of Zhao et al., Quant Imaging Med Surg 2024, doi:10.21037/qims-24-625."""

import torch
from torch import Tensor, nn

from nexdenoise.networks.base import add_in_float32
from nexdenoise.networks.complex_image import ComplexImageNet, conv, conv_norm_relu, conv_relu


class MultiChannelNet(ComplexImageNet):
    """(batch, 2 × repeats, x, y, z) to (batch, 2, x, y, z). The defaults are the paper's."""

    receptive_radius = 14

    def __init__(
        self, repeats: int = 2, width: int = 64, residual_scale: float | None = None, remove_phase: bool = False
    ) -> None:
        super().__init__(repeats, width, residual_scale, remove_phase)
        self.bytes_per_voxel = 18 * width
        self.features = nn.Sequential(
            conv_relu(self.in_channels, width), *(conv_norm_relu(width, width) for _ in range(5))
        )
        self.coarse_head = conv(width, 2)
        self.residual_branch = conv_relu(2, width // 2)
        self.transporting_branch = conv_norm_relu(width, width - width // 2)
        self.assembly = nn.Sequential(*(conv_norm_relu(width, width) for _ in range(5)))
        self.final_head = conv(width, 2)
        self.start_for_short_training(self.coarse_head, self.final_head)

    def forward(self, image: Tensor) -> Tensor:
        mean = image.unflatten(1, (self.in_channels // 2, 2)).mean(1)
        features = self.features(image.contiguous(memory_format=torch.channels_last_3d))
        coarse = add_in_float32(mean, self.residual_scale * self.coarse_head(features))
        features = torch.cat([self.residual_branch(coarse), self.transporting_branch(features)], 1)
        return add_in_float32(coarse, self.residual_scale * self.final_head(self.assembly(features)))


class AveragedMultiChannelNet(MultiChannelNet):
    """The same layers on the repeats' average, which tests whether seeing them apart helps."""

    takes_average = True
