"""3D-Parallel-RicianNet (Wu, Hu and Liu, Comput Intell Neurosci 2021:5577956)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.networks.base import add_in_float32
from nexdenoise.networks.complex_image import ComplexImageNet, conv

_DILATIONS = (1,) * 6 + (2, 3, 1) * 4


def _normalised(layer: nn.Conv3d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm3d(layer.out_channels), nn.LeakyReLU(inplace=True))


class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv3d(inputs, inputs, 3, padding=1, groups=inputs)
        self.pointwise = nn.Conv3d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu:
            return functional.leaky_relu_(self.pointwise(self.depthwise(features)))
        # The same function as one full kernel, whose gradient a CPU computes three times as fast.
        mixing, own_bias, last_bias = self.pointwise.weight, self.depthwise.bias, self.pointwise.bias
        assert own_bias is not None and last_bias is not None
        bias = last_bias + (mixing.flatten(1) * own_bias).sum(1)
        return functional.leaky_relu_(
            functional.conv3d(features, mixing * self.depthwise.weight[:, 0], bias, padding=1)
        )


class _Stage(nn.Module):
    """One block of each chain. The separable chain feeds the dilated one, and not the other way."""

    def __init__(self, inputs: int, width: int, dilation: int) -> None:
        super().__init__()
        self.dilated = nn.Sequential(
            _normalised(conv(inputs, width, dilation)), _normalised(conv(width, width, dilation)), nn.Dropout(0.2)
        )
        self.dilated_shortcut = _normalised(conv(inputs, width, dilation))
        self.separable = nn.Sequential(_Separable(inputs, width), _Separable(width, width))
        self.separable_shortcut = _normalised(nn.Conv3d(inputs, width, 1))

    def forward(self, wide: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
        local = self.separable(local) + self.separable_shortcut(local)
        return self.dilated(wide) + self.dilated_shortcut(wide) + local, local


class ParallelRicianNet(ComplexImageNet):
    """(batch, 2, x, y, z) to the same: 18 stages of two chains predict the noise of the repeats' average."""

    takes_average = True
    receptive_radius = 2 * sum(_DILATIONS)

    def __init__(
        self, repeats: int = 2, width: int = 16, residual_scale: float | None = None, remove_phase: bool = False
    ) -> None:
        super().__init__(repeats, width, residual_scale, remove_phase)
        self.bytes_per_voxel = 32 * width
        self.stages = nn.ModuleList(_Stage(width if at else 2, width, step) for at, step in enumerate(_DILATIONS))
        self.head = nn.Conv3d(width, 2, 1)
        self.start_for_short_training(self.head)

    def forward(self, image: Tensor) -> Tensor:
        wide = local = image.contiguous(memory_format=torch.channels_last_3d)
        for stage in self.stages:
            wide, local = stage(wide, local)
        return add_in_float32(image, -self.residual_scale * self.head(wide))
