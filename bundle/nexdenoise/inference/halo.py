"""How far a window must reach beyond the voxels that it contributes, for seams under 0.01 σ."""

import torch
from torch import Tensor

from nexdenoise.networks import DenoisingNetwork, NoiseUNet
from nexdenoise.networks.noise_units import SIGNAL_LEVEL, snr_of
from nexdenoise.physics.filters import sample

_LARGEST_SEAM = 0.003  # σ: a third of the limit, since a scan can be worse than the probe
_PROBE_SIDE = 24


def needed_halo(network: DenoisingNetwork, batch: Tensor) -> int:
    """In voxels, for this encoded (batch, channel, x, y, z) input.

    The receptive radius leaves no seam at all. The U-Net's is far wider than its weights use, so those are tried on
    the worst case: a cut along a sharp edge between air and the scan's highest SNR.
    """
    radius, grid = network.receptive_radius, network.grid
    if not isinstance(network, NoiseUNet):
        return radius
    levels = sample(batch[:, SIGNAL_LEVEL])
    highest_snr = max(1, float(snr_of(levels).where(levels > 0, 0).max()))
    probe = network.encode(network.combine(_edge(radius, highest_snr).to(network.device)))[0][None]
    seams = torch.cat([network(half) for half in probe.chunk(2, 2)], 2).sub_(network(probe)).abs_()
    before, after = seams.amax((0, 1, 3, 4)).chunk(2)
    too_large = (torch.maximum(before.flip(0), after) > _LARGEST_SEAM).tolist()  # by distance from the cut
    return max(((distance // grid + 1) * grid for distance in range(radius) if too_large[distance]), default=grid)


def _edge(length: int, snr: float) -> Tensor:
    """Two repeats of air, and then of tissue whose mean has this SNR. A cut between the two is felt furthest."""
    shape = (2, 2 * length, _PROBE_SIDE, _PROBE_SIDE)
    repeats = torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0)) * 2 / snr
    repeats[:, length:] += 1
    return repeats
