"""How much noise a time series must keep, so that tests across its volumes stay valid.

Denoising leaves few independent fluctuations, which neighbouring voxels and volumes share. A t-test takes them for
effects unless enough independent noise remains beside them.
"""

from torch import Tensor

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import sample
from nexdenoise.physics.tissue import tissue_of

_FEWEST_VOLUMES = 6
_LARGEST_CHANGE = 0.06  # of the signal; diffusion weighting and relaxation change tissue by more
_LEAST_SHARE, _LARGEST_SHARE = 0.35, 0.8
_NOISE_OVER_FLUCTUATION = 2.0  # the ratio of their standard deviations that is aimed at


def has_one_contrast(denoised: Tensor) -> bool:
    """Whether (volume, x, y, z) show one image again and again, or two in turn, as fMRI and ASL do."""
    if len(denoised) < _FEWEST_VOLUMES:
        return False
    volumes = _in_tissue(denoised, denoised)[0][::2]  # every other volume, so that ASL's labelling does not count
    typical = volumes.median(0).values
    # The median over volumes passes over a few of another kind, such as ASL's M0.
    return bool((volumes - typical).norm(dim=1).quantile(0.75) < _LARGEST_CHANGE * typical.norm())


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
