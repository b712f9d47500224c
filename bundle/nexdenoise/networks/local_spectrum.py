"""A learnt transform of overlapping blocks, in which anatomy takes few coefficients and noise takes all."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.physics.filters import cosine_basis

COEFFICIENTS = 64


class LocalSpectrum(nn.Module):
    """Starts as the cosine transform of 4³ blocks at every second voxel. Volumes have their 2³ blocks as 8 channels."""

    def __init__(self) -> None:
        super().__init__()
        line = functional.pad(cosine_basis(4), (1, 1)).view(4, 3, 2)  # frequency, block, voxel in the block
        kernel = torch.einsum("aip,bjq,ckr->abcpqrijk", line, line, line).reshape(COEFFICIENTS, 8, 3, 3, 3)
        self.analysis = nn.Conv3d(8, COEFFICIENTS, 3, padding=1, bias=False)
        self.synthesis = nn.Conv3d(COEFFICIENTS, 8, 3, padding=1, bias=False)
        self.analysis.weight.data.copy_(kernel)
        self.synthesis.weight.data.copy_(kernel.transpose(0, 1).flip(2, 3, 4) / 8**0.5)

    def forward(self, volume: Tensor) -> Tensor:
        return self.analysis(volume)

    def noise(self, coefficients: Tensor, logits: Tensor) -> Tensor:
        """The volume made of the share of each coefficient that `logits` calls noise."""
        return self.synthesis(coefficients * logits.sigmoid_()) / 8**0.5  # each voxel lies in 8 blocks


def log_power(coefficients: Tensor) -> Tensor:
    """log(1 + c²) of each coefficient."""
    return (coefficients * coefficients).log1p_()


def shrinkage_head(width: int) -> nn.Conv3d:
    """From features to logits. Less a coefficient's `log_power`, they start as a soft threshold at about 3 σ."""
    head = nn.Conv3d(width, COEFFICIENTS, 1)
    nn.init.zeros_(head.weight)
    assert head.bias is not None
    head.bias.data.fill_(2.5)[0] = -3  # a block's mean is signal
    return head
