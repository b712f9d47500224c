"""How much noise a time series must keep, so that tests across its volumes stay valid.

Denoising leaves few independent fluctuations, which neighbouring voxels and volumes share. A t-test takes them for
effects unless enough independent noise remains beside them.
"""

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import sample
from nexdenoise.physics.tissue import tissue_of

_FEWEST_VOLUMES = 6
_LARGEST_CHANGE = 0.06  # of a typical voxel's signal; diffusion weighting changes it by more
_LARGEST_DRIFT, _STEADY = 0.04, 0.85  # of the mean signal, and its rank correlation with time; relaxation exceeds both
_LEAST_SHARE, _LARGEST_SHARE = 0.35, 0.8
_NOISE_OVER_FLUCTUATION = 2.0  # the ratio of their standard deviations that is aimed at


def has_one_contrast(denoised: Tensor) -> bool:
    """Whether (volume, x, y, z) show one image again and again, or two in turn, as fMRI and ASL do."""
    if len(denoised) < _FEWEST_VOLUMES or not denoised.any():
        return False
    volumes = _in_tissue(denoised, denoised)[0][::2]  # every other volume, so that ASL's labelling does not count
    # Quantiles pass over a few volumes of another kind, such as ASL's M0, and over the edges that motion changes.
    typical = volumes.median(0).values
    change = ((volumes - typical).abs().quantile(0.75, 0) / (typical.abs() + TINY)).median()
    means = volumes[1:].abs().mean(1)  # a train of spin echoes falls steadily only from its second echo
    drift = (means.quantile(0.8) - means.quantile(0.2)) / (means.median() + TINY)
    ranks = torch.stack([means.argsort().argsort(), torch.arange(len(means), device=means.device)]).float()
    return bool(change < _LARGEST_CHANGE and not (drift > _LARGEST_DRIFT and ranks.corrcoef()[0, 1].abs() > _STEADY))


def share_to_leave(noisy: Tensor, denoised: Tensor) -> float:
    """The share of the removed noise to put back. Both are (volume, x, y, z)."""
    kept, given = _in_tissue(denoised, denoised, noisy)
    fluctuation, removed = (_spread(volumes) for volumes in (kept, given - kept))
    share = _NOISE_OVER_FLUCTUATION * (fluctuation / (removed + TINY)).median().nan_to_num()
    return float(share.clamp(_LEAST_SHARE, _LARGEST_SHARE))


def _in_tissue(anatomy: Tensor, *series: Tensor) -> list[Tensor]:
    """A sample of each series' tissue, as (volume, voxel)."""
    tissue = tissue_of(sample(anatomy, 20_000).abs().mean(0)[None, None])[0, 0]
    return [sample(volumes, 20_000)[:, tissue] for volumes in series]


def _spread(volumes: Tensor) -> Tensor:
    return (volumes - volumes.median(0).values).abs().median(0).values
