"""Average what is left of the noise over nearby voxels of the same brightness, however they lie."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nexdenoise.networks.blocks import to_blocks, to_cells

_BINS = 64  # as many as a cell has voxels; they wrap around, so that any range of brightness fits
_BIN_WIDTH = 0.3  # in σ, as are the tolerances
_TOLERANCES = (0.25, 0.7)


def _bin_kernels() -> Tensor:
    """From a histogram to, for each tolerance and bin: the sum over similar voxels, plain and times their offset."""
    bins = torch.arange(_BINS)
    offset = ((bins[:, None] - bins + _BINS // 2) % _BINS - _BINS // 2) * _BIN_WIDTH
    near = torch.cat([torch.exp(-0.5 * (offset / tolerance) ** 2) for tolerance in _TOLERANCES], 1)
    near *= near > 1e-6  # denormal numbers would make the product 30 times as slow on some CPUs
    return torch.stack([near, near * offset.repeat(1, 2)])


def _neighbour_kernel() -> Tensor:
    """For each bin, a convolution that adds a cell's neighbours to it, at half the weight for each step."""
    line = torch.tensor([0.5, 1, 0.5])
    return torch.einsum("x,y,z->xyz", line, line, line).repeat(_BINS, 1, 1, 1, 1)


def _look_up(tables: Tensor, below: Tensor, above: Tensor, share: Tensor) -> Tensor:
    """Interpolate each cell's table for each tolerance at the brightness of each of its voxels."""
    tables = tables.unflatten(4, (2, -1))
    low, high = [tables.gather(5, bins.unsqueeze(4).expand_as(tables)) for bins in (below, above)]
    return low.lerp_(high, share.unsqueeze(4).to(tables.dtype))


class SimilarVoxels(nn.Module):
    """Averages what the network removed over nearby voxels of the same brightness, and puts back what they all lost.

    It is a bilateral grid (Chen, Paris and Durand, 2007) with a reach of 7 voxels, whose result is weighted by the
    network's features. A tissue keeps its brightness along folds and thin layers, which no small convolution follows.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels: Tensor
        self.neighbours: Tensor
        self.register_buffer("kernels", _bin_kernels(), persistent=False)
        self.register_buffer("neighbours", _neighbour_kernel(), persistent=False)
        self.read_features = nn.Conv3d(width, 32, 1)
        self.read_pooled = nn.Conv3d(3 * len(_TOLERANCES) * 8, 32, 1, bias=False)
        self.gates = nn.Conv3d(32, 2 * len(_TOLERANCES) * 8, 1)
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)
        self.bins, self.bin_width = _BINS, _BIN_WIDTH  # TorchScript reads no globals

    def forward(self, estimate: Tensor, removed: Tensor, measured: Tensor, features: Tensor) -> Tensor:
        """What to add to `estimate`, from which `removed` was taken as noise. All are in σ and in 2³ blocks."""
        pooled = to_blocks(torch.cat(self._pool(to_cells(estimate), to_cells(removed), to_cells(measured)), 4))
        gates = self.gates(functional.leaky_relu_(self.read_pooled(pooled).add_(self.read_features(features)), 0.1))
        first, second, third, fourth = (gates.add_(0.25) * pooled[:, :32]).chunk(4, 1)
        return (first + second + third + fourth) / 4

    def _pool(self, estimate: Tensor, removed: Tensor, measured: Tensor) -> list[Tensor]:
        """For each tolerance, scaled to about 1: similar voxels' mean `removed`, their mean offset and their count."""
        position = estimate / self.bin_width
        below = position.floor().long() & (self.bins - 1)  # a valid bin even for a NaN, which then shows in the result
        above, share = (below + 1) & (self.bins - 1), position - position.floor()
        del position
        total = self._histograms(measured * removed, below, above, share)
        total = _look_up(total @ self.kernels[0], below, above, share)
        counts = self._histograms(measured, below, above, share)
        count, offset = [_look_up(counts @ kernel, below, above, share) for kernel in self.kernels.unbind(0)]
        del counts, below, above, share
        total.sub_(removed.unsqueeze(4).to(total.dtype))  # a voxel's own noise says nothing new
        count.add_(1)
        return [(total / count).mul_(4), (offset / count).mul_(4), count.log().div_(2).sub_(1.5)]

    def _histograms(self, values: Tensor, below: Tensor, above: Tensor, share: Tensor) -> Tensor:
        """The sums of `values` by brightness, over each cell and its neighbours."""
        upper, ones = values * share, (1, 1, 1)
        own = torch.zeros_like(values).scatter_add_(4, below, values - upper).scatter_add_(4, above, upper)
        return torch.conv3d(own.movedim(4, 1), self.neighbours, None, ones, ones, ones, self.bins).movedim(1, 4)
