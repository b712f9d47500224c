"""Simulate scans of a clean (1, x, y, z) volume, whose 99th percentile is about 1. σ is in the same units."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import apply_separable, blur
from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.scan import MAX_REPEATS
from nexdenoise.simulation.fields import (
    NoiseDistribution,
    PhaseDistribution,
    Range,
    chance,
    log_uniform,
    noisy_repeats,
    smooth_field,
    sum_of_squares_moments,
    sums_of_squares,
    uniform,
)
from nexdenoise.simulation.motion import bent
from nexdenoise.simulation.phantoms import add_small_features, signed_view, without_own_noise
from nexdenoise.simulation.transform import Data, RandomTransform

_LARGEST_SIGMA = 0.5  # of one repeat
_VOXELS_PER_LESION_GROUP = 50_000


@dataclass(eq=False, kw_only=True)
class RandContrastd(RandomTransform):
    """Give a magnitude another contrast, a coil's shading and small lesions, which a network must learn to keep."""

    gamma_share: float = 0.4
    gamma: Range = (0.75, 1.5)
    reordered_share: float = 0.15  # tissues change their order of brightness, and air stays dark
    shaded_share: float = 0.3
    lesion_share: float = 0.45
    lesion_contrast: Range = (0.03, 0.12)
    gain: Range = (0.75, 1.25)

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        clean, shape = data[key].clamp_min(0), data[key].shape[1:]
        if chance(self.gamma_share):
            clean = clean ** uniform(*self.gamma)
        if chance(self.reordered_share):
            clean = torch.tanh(clean * 6) * (0.55 + 0.4 * torch.cos(uniform(1.5, 4) * clean + uniform(0, 2 * math.pi)))
        if chance(self.shaded_share):
            clean = clean * torch.exp(0.2 * smooth_field(shape, 40))
        clean = clean * log_uniform(*self.gain)
        if chance(self.lesion_share):
            for _ in range(max(1, round(math.prod(shape) / _VOXELS_PER_LESION_GROUP))):
                box = [slice(at, at + 32) for at in (int(uniform(0, max(1, size - 31))) for size in shape)]
                clean[:, *box] = add_small_features(clean[:, *box], log_uniform(*self.lesion_contrast))
        return {key: clean}


@dataclass(eq=False)
class RandPhased(PhaseDistribution, RandomTransform):
    """Give a magnitude a synthetic phase. A complex volume keeps its own."""

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        return {} if data[key].is_complex() else {key: data[key].clamp_min(0) * self.draw(data[key].shape[1:])}


@dataclass(eq=False, kw_only=True)
class RandNoised(NoiseDistribution, RandomTransform):
    """The paper's noise: complex Gaussian noise × a new smooth map × a factor for each repeat.

    Writes the complex (repeat, x, y, z) `image`, and the (1, x, y, z) `sigma` of one component of their average.
    """

    takes_one_key = True
    repeats: int = 2
    sigma: Range = (0.03, 0.2)  # of one repeat
    factors: Range = (0.8, 1.2)
    scanner: float = 0.0  # the share with SENSE edges, and that with a k-space window; the paper has neither

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        (clean,) = data[key]
        sigma = log_uniform(*self.sigma) * self.draw_map(clean.shape, chance(self.scanner))
        factors = torch.tensor([uniform(*self.factors) for _ in range(self.repeats)])
        window = self.draw_window(clean.shape) if chance(self.scanner) else [None] * 3
        image = noisy_repeats(clean, sigma, factors, window)
        return {"image": image, "sigma": sigma[None] * factors.norm() / self.repeats}


@dataclass(eq=False, kw_only=True)
class RandAcquisitiond(NoiseDistribution, RandomTransform):
    """Every kind of scan that the default model takes: 1 to 16 repeats that are complex, magnitudes or signed.

    Writes the (repeat, x, y, z) `image`, the `label` to recover, the (x, y, z) `sigma` of the first repeat, `inside`
    (false in a zeroed background, or None), and `own_noise`, the σ of the noise that the clean volume already had.
    If `is_signed`, the noise counts as Gaussian. That includes a sum of squares (`has_coils`), whose `label` is its
    expected value, with the noise floor, and whose `sigma` is its standard deviation.
    """

    takes_one_key = True
    signed_share: float = 0.25
    signed_single_share: float = 0.8
    signed_window_share: float = 0.2
    coils_share: float = 0.35  # of signed scans
    coils: Range = (2, 64)
    coil_sigma_ratio: float = 0.6  # to the σ of other scans
    empty_air_share: float = 0.15  # the source's own noise floor would teach that air always holds some signal
    own_floor: Range = (0.02, 0.08)
    spotless_share: float = 0.02  # smoothed to remove their own noise, so that very little can be added
    spotless_sigma: Range = (0.0005, 0.01)
    single_share: float = 0.36
    pair_share: float = 0.8  # of the rest
    complex_single_share: float = 0.3
    complex_repeats_share: float = 0.8
    usual_sigma_share: float = 0.72
    usual_sigma: Range = (0.035, 0.14)  # of the repeats' average
    any_sigma: Range = (0.003, 0.35)
    even_repeats_share: float = 0.85  # whose σ lie within ±20%, and not ±50%
    thick_block_share: float = 0.25
    thick_slab_share: float = 0.7  # a slab is a patch with fewer slices than rows
    thickness: Range = (1, 5)
    sense_share: float = 0.35
    window_share: float = 0.4
    windowed_signal_share: float = 0.85  # in the rest, only the noise is filtered
    real_part_share: float = 0.04  # of complex scans
    phase: PhaseDistribution = field(default_factory=PhaseDistribution)
    gentle_ramp_share: float = 0.9  # the rest reach π a voxel
    masked_share: float = 0.1
    padded_share: float = 0.2
    bent_share: float = 0.0  # of one coil's scans of 2 to 4 repeats; each repeat shows the anatomy a little displaced
    bending: Range = (0.15, 1.0)

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        (clean,), shape = data[key], data[key].shape[1:]
        own_noise = min(data.get("own_noise", math.inf), float(rough_sigma(clean)))
        is_signed = chance(self.signed_share)
        has_coils = is_signed and chance(self.coils_share)
        count = 1 if chance(max(self.single_share, is_signed * self.signed_single_share)) else self._draw_several()
        level = log_uniform(*(self.usual_sigma if chance(self.usual_sigma_share) else self.any_sigma))
        if is_spotless := chance(self.spotless_share):
            clean, level = without_own_noise(clean), log_uniform(*self.spotless_sigma)
        elif chance(self.empty_air_share):
            clean = (clean - uniform(*self.own_floor)).clamp_min(0)
        inside = _random_mask(clean) if chance(self.masked_share) else self._draw_margins(shape)
        if has_coils:
            level *= self.coil_sigma_ratio
        elif is_signed:
            clean = signed_view(clean)
        if count == 1:  # from one image, the source's own noise cannot be told from the added noise
            level = max(level, 1.5 * float(rough_sigma(clean)))
        is_thick = chance(self.thick_slab_share if shape[2] < shape[0] else self.thick_block_share)
        thickness = uniform(*self.thickness) if is_thick else 1.0
        gain = self.draw_map(shape, chance(self.sense_share), thickness)
        sigma = min(level * math.sqrt(count), _LARGEST_SIGMA) * gain
        spread = 0.0 if has_coils else 0.2 if chance(self.even_repeats_share) else 0.5
        factors = torch.tensor([uniform(1 - spread, 1 + spread) for _ in range(count)])
        has_window = not is_spotless and chance(self.signed_window_share if is_signed else self.window_share)
        window = self.draw_window(shape) if has_window else [None] * 3
        if chance(self.windowed_signal_share):
            clean = apply_separable(clean, window)
        if has_coils:
            coils = log_uniform(*self.coils)
            repeats = sums_of_squares(clean, sigma, factors, coils, window)
            clean, sigma = (sigma * moment for moment in sum_of_squares_moments(clean / sigma, coils))
        elif is_signed:
            repeats = noisy_repeats(clean, sigma, factors, window).real
        elif 1 < count <= 4 and chance(self.bent_share):
            repeats, clean = self._draw_bent(clean.abs(), sigma, factors, window)
        else:
            clean = clean.abs()
            repeats = self._draw_one_coil(clean, sigma, factors, window)
        if inside is not None:
            repeats, clean = repeats * inside, clean * inside
        scan = {"image": repeats, "label": clean[None], "sigma": sigma * factors[0], "inside": inside}
        return {**scan, "is_signed": is_signed, "has_coils": has_coils, "own_noise": own_noise}

    def _draw_bent(self, clean: Tensor, sigma: Tensor, factors: Tensor, window: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """The repeats, and as their label the weighted mean of the displaced anatomies: motion is not noise."""
        voxels, weights = log_uniform(*self.bending), factors.view(-1, 1, 1, 1) ** -2
        anatomies = torch.stack([bent(clean, voxels) for _ in factors])
        repeats = anatomies + noisy_repeats(torch.zeros_like(clean), sigma, factors, window)
        repeats = repeats * self.phase.draw(clean.shape) if chance(0.5) else repeats.abs()
        return repeats, (anatomies * weights).sum(0) / weights.sum()

    def _draw_one_coil(self, clean: Tensor, sigma: Tensor, factors: Tensor, window: Sequence[Tensor | None]) -> Tensor:
        if not chance(self.complex_single_share if len(factors) == 1 else self.complex_repeats_share):
            return modulus(noisy_repeats(clean, sigma, factors, window))
        if chance(self.real_part_share):
            return noisy_repeats(clean, sigma, factors, window).real + 0j
        phase = self.phase if chance(self.gentle_ramp_share) else replace(self.phase, steepest=math.pi)
        phasor = phase.draw(clean.shape)
        if chance(0.5):  # Rotating the noise too moves its k-space window with the echo.
            return noisy_repeats(clean, sigma, factors, window) * phasor
        return noisy_repeats(clean * phasor, sigma, factors, window)

    def _draw_several(self) -> int:
        return 2 if chance(self.pair_share) else round(log_uniform(2.5, MAX_REPEATS))

    def _draw_margins(self, shape: torch.Size) -> Tensor | None:
        """The zero padding that NoiseUNet adds to make a scan's sides multiples of 4."""
        if not chance(self.padded_share):
            return None
        inside, first = torch.zeros(shape, dtype=torch.bool), int(chance(0.7))
        x, y = (size - int(uniform(0, 4)) for size in shape[:2])
        inside[first:x, first:y] = True
        return inside


@dataclass(eq=False, kw_only=True)
class RandSingleImaged(RandAcquisitiond):
    """Single images for the noise estimator, more often without a Rayleigh background that would reveal σ."""

    single_share: float = 1.0
    complex_single_share: float = 0.0
    signed_share: float = 0.42
    signed_window_share: float = 0.3
    coils_share: float = 0.55
    empty_air_share: float = 0.4
    spotless_share: float = 0.12


def _random_mask(clean: Tensor) -> Tensor | None:
    inside = blur(clean, uniform(0.5, 3)) > uniform(0.03, 0.15) if chance(0.6) else smooth_field(clean.shape, 20) > -0.5
    if chance(0.2):
        inside &= torch.rand(clean.shape) > 0.002
    return inside if inside.float().mean() > 0.2 else None
