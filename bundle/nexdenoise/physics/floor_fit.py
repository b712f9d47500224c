"""How high the floor of many coils lies in each voxel of a denoised image.

1% too little would leave a seventh of the floor, and the noise alone is not that precise. So a smooth σ is fitted whose
floor meets the air, lies nowhere above the image, and follows the noise within tissue. All of it works on log σ.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.air import TISSUE
from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import average_to, blur, spread_out
from nexdenoise.physics.smooth_fit import SmoothFit

_CELL, _MOST_CELLS = 3, 48  # voxels; cells along an axis
_AIR_ERROR, _TISSUE_ERROR = 0.01, 0.5  # of one cell. The latter allows for its neighbours' erring alike.
_TOLERANCES = (0.05, 0.03, 0.02, 0.02, 0.015, 0.015, 0.01, 0.01)  # by which air may miss the fit, round by round
_FADED = 4  # tolerances. What lies further below the floor was dimmed afterwards, as the margin of a warped image is.
_SWELLING = 0.1  # of the noise in tissue, typically
_MOST_OVER_AIR, _MOST_OVER_NOISE = 0.4, 0.3  # texture, motion and parallel imaging swell noise more than the floor
_FLANK = 0.18  # above the floor: tissue, however dim
_STEP, _ROUGH, _REACH = 0.09, 2.5, 3  # the last in cells


def fit_floor(
    highest: Tensor, inside: Tensor | None, noise: Tensor, air: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor]:
    """The σ, and the share by which the air departs from its floor outside the anatomy.

    `highest` is the σ at which each voxel would be air, and `noise` that which the noise shows.
    `air` is coarse: where some was found, and the σ of the nearest.
    """
    shape = [min(_MOST_CELLS, math.ceil(size / _CELL)) for size in highest.shape]
    inside = torch.ones_like(highest) if inside is None else inside.float()
    share = average_to(inside, shape)
    limit, seen = (
        _log_on_cpu(average_to(highest * inside, shape) / (share + TINY)),
        _log_on_cpu(average_to(noise, shape)),
    )
    is_measured = (share > 0.8).cpu() & (limit > math.log(TINY) / 2)
    seeds, ceiling = torch.zeros_like(is_measured), blur(seen, 2.0) + _MOST_OVER_NOISE
    if air is not None:
        seeds = is_measured & (average_to(air[0].float(), shape) > 0.5).cpu()
        ceiling = ceiling.minimum(blur(_log_on_cpu(spread_out(air[1], shape)), 1.5) + _MOST_OVER_AIR)
    on_a_step = _on_a_step(limit, is_measured, seeds)
    seeds &= ~on_a_step
    seeds &= _is_exterior(on_a_step | (~seeds & (limit - seen > _FLANK + _median((limit - seen)[seeds]))))
    of_noise = is_measured * (limit - seen).div(math.log(TISSUE)).clamp(0.2, 1).square() / _TISSUE_ERROR**2
    as_air, fit, seen = seeds.double(), SmoothFit(shape), seen.minimum(ceiling)
    for tolerance in _TOLERANCES:
        coefficients = _fit_both(fit, seen, of_noise, limit, as_air / _AIR_ERROR**2)
        above = limit - fit.field(coefficients, shape)
        unevenness, is_outside = (
            1.5 * _median(above[seeds].abs()),
            _is_exterior(on_a_step | (~seeds & (above > _FLANK))),
        )
        misses = above / max(tolerance, 2 * unevenness)
        is_below = is_measured * (-misses / 2).clamp(0, 1) / (1 + (misses / _FADED).square())
        as_air = is_below.maximum(torch.exp(-0.5 * misses.square()) * (is_outside & is_measured))
    # A slope in the air must not carry the floor ever higher into the tissue.
    too_high = (limit - above - ceiling).clamp_min(0) * (1 - blur(as_air, 0.7).mul(3).clamp_max(1))
    too_high, outside = (spread_out(cells.to(highest), highest.shape) for cells in (too_high, is_outside))
    return fit.field(coefficients.to(highest), highest.shape).sub_(too_high).exp_(), outside.mul_(unevenness)


def _fit_both(fit: SmoothFit, noise: Tensor, of_noise: Tensor, air: Tensor, of_air: Tensor) -> Tensor:
    """Texture swells the noise of all tissue. The floor does not jump at the skin, which shows by how much."""
    coefficients, of_one = fit.coefficients([of_noise * noise + of_air * air, of_noise], of_noise + of_air)
    misfit = (of_noise * (noise - fit.field(coefficients, noise.shape))).sum()
    freedom = (of_noise * (1 - fit.field(of_one, noise.shape))).sum()
    return coefficients - of_one * (misfit / (freedom + _SWELLING**-2)).clamp_min(0)


def _log_on_cpu(values: Tensor) -> Tensor:
    return values.clamp_min(TINY).log().cpu().double()


def _median(values: Tensor) -> float:
    return float(values.median()) if len(values) else 0.0


def _on_a_step(log_level: Tensor, is_measured: Tensor, seeds: Tensor) -> Tensor:
    """What lies clearly above the darkest cells nearby, as white matter lies above air."""
    is_margin = functional.max_pool3d(
        functional.pad((~is_measured).float(), (0, 0, 1, 1, 1, 1), value=1)[None], (3, 3, 1), 1
    )
    depth = -log_level.where(is_margin == 0, math.inf)  # scanners fade their margins
    height = log_level + functional.max_pool3d(depth, (2 * _REACH + 1, 2 * _REACH + 1, 1), 1, (_REACH, _REACH, 0))[0]
    darkest = seeds & (log_level <= _median(log_level[seeds]))
    return height > _STEP + _ROUGH * _median(height[darkest])  # real air has slopes and streaks of its own


def _is_exterior(is_tissue: Tensor) -> Tensor:
    """Where tissue does not lie on both sides within the slice, as it does around dark marrow or a lung."""
    flanked = [is_tissue.cummax(axis).values & is_tissue.flip(axis).cummax(axis).values.flip(axis) for axis in (0, 1)]
    return ~(flanked[0] | flanked[1])
