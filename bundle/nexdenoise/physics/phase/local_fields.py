"""Undo the shrinkage of small fields in a denoised phase."""

from torch import Tensor

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import blur

_WIDTH = 3.0  # voxels: the σ of the Gaussian that separates a field from its background
_FAINTEST, _ISOLATED = 0.005, 1.4  # a field's least energy: in σ², and over that of its surroundings
_RESTORED = 0.9  # all of the shortfall would raise a peak above the truth, to make up for its lost flanks


def with_isolated_fields_restored(denoised: Tensor, noisy: Tensor, sigma: Tensor) -> Tensor:
    """Scale detail that stands alone, such as a bleed's dipole field, to its least-squares size. All are (x, y, z)."""
    detail = denoised - blur(denoised, _WIDTH)
    energy = blur(detail.square(), _WIDTH).add_(TINY)
    around = blur(energy, 3 * _WIDTH).addcmul_(sigma, sigma, value=_FAINTEST)
    is_isolated = (energy / around).sub_(_ISOLATED).clamp_(0, 1)
    shortfall = blur((noisy - denoised) * detail, _WIDTH).div_(energy).clamp_(0, 1)
    return denoised.addcmul(detail, shortfall.mul_(is_isolated), value=_RESTORED)
