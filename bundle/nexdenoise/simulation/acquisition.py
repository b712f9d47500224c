"""Simulate scans of a clean `label`. Each transform's fields are its distribution, as in physics/simulate.py."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from monai.transforms import RandomizableTrait, Transform
from torch import Tensor

from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import apply_separable, blur
from nexdenoise.physics.noise.model import rough_sigma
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
from nexdenoise.simulation.phantoms import add_small_features, signed_view, without_own_noise
from nexdenoise.steps.chain import Data

_LARGEST_SIGMA = 0.5  # of one repeat, over the bright end


@dataclass(frozen=True)
class RandContrastd(RandomizableTrait, Transform):
    """Give a magnitude `label` another contrast, a coil's shading and small lesions."""

    gamma_share: float = 0.4
    gamma: Range = (0.75, 1.5)
    reordered_share: float = 0.15  # tissues change their order of brightness, and air stays dark
    shaded_share: float = 0.3
    lesion_share: float = 0.45
    lesion_contrast: Range = (0.03, 0.12)
    gain: Range = (0.75, 1.25)

    def __call__(self, data: Mapping[str, Any]) -> Data:
        clean = data["label"][0].clamp_min(0)
        if chance(self.gamma_share):
            clean = clean ** uniform(*self.gamma)
        if chance(self.reordered_share):
            clean = torch.tanh(clean * 6) * (0.55 + 0.4 * torch.cos(uniform(1.5, 4) * clean + uniform(0, 2 * math.pi)))
        if chance(self.shaded_share):
            clean = clean * torch.exp(0.2 * smooth_field(clean.shape, 40))
        if chance(self.lesion_share):
            clean = add_small_features(clean, log_uniform(*self.lesion_contrast))
        return {**data, "label": (clean * log_uniform(*self.gain))[None]}


class RandPhased(PhaseDistribution, RandomizableTrait, Transform):
    """Give a magnitude `label` a synthetic phase. A complex one keeps its own."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        label = data["label"]
        return {**data, "label": label if label.is_complex() else label.clamp_min(0) * self.draw(label.shape[1:])}


@dataclass(frozen=True)
class RandNoised(NoiseDistribution, RandomizableTrait, Transform):
    """The paper's `image`: Gaussian noise × a new smooth map × a factor for each repeat. Adds the average's `sigma`."""

    repeats: int = 2
    sigma: Range = (0.03, 0.2)  # of the volume's bright end
    factors: Range = (0.8, 1.2)
    scanner: float = 0.0  # the share with SENSE edges, and that with a k-space window; the paper has neither

    def __call__(self, data: Mapping[str, Any]) -> Data:
        clean = data["label"][0]
        sigma = log_uniform(*self.sigma) * self.draw_map(clean.shape, chance(self.scanner))
        factors = torch.tensor([uniform(*self.factors) for _ in range(self.repeats)])
        window = self.draw_window(clean.shape) if chance(self.scanner) else [None] * 3
        image = noisy_repeats(clean, sigma, factors, window)
        return {**data, "image": image, "sigma": sigma[None] * factors.norm() / self.repeats}


@dataclass(frozen=True)
class RandAcquisitiond(NoiseDistribution, RandomizableTrait, Transform):
    """Every kind of `image` that the default model takes: 1 to 16 repeats, complex, magnitude or signed.

    Adds `sigma`, the true noise map of the first repeat, and `inside`, which is false in a zeroed background.
    If it `is_signed`, its noise counts as Gaussian. So does that of a sum of squares, which `has_coils`: its `label`
    is its expectation, with the floor, and its `sigma` is its standard deviation.
    """

    signed_share: float = 0.25
    signed_single_share: float = 0.8
    signed_window_share: float = 0.2
    coils_share: float = 0.35  # of signed scans
    coils: Range = (2, 64)
    coil_sigma_ratio: float = 0.6  # to the σ of other scans
    empty_air_share: float = 0.15  # the source's own noise floor would teach that air always holds some signal
    own_floor: Range = (0.02, 0.08)
    spotless_share: float = 0.02  # whose anatomy is rid of its own noise, so that very little can be added
    spotless_sigma: Range = (0.0005, 0.01)
    single_share: float = 0.36
    pair_share: float = 0.8  # of the rest
    complex_single_share: float = 0.3
    complex_repeats_share: float = 0.8
    usual_sigma_share: float = 0.72
    usual_sigma: Range = (0.035, 0.14)  # of the repeats' average, over the bright end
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

    def __call__(self, data: Mapping[str, Any]) -> Data:
        clean, shape = data["label"][0], data["label"].shape[1:]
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
        else:
            clean = clean.abs()
            repeats = self._draw_one_coil(clean, sigma, factors, window)
        if inside is not None:
            repeats, clean = repeats * inside, clean * inside
        scan = {"image": repeats, "label": clean[None], "sigma": sigma * factors[0], "inside": inside}
        return {**data, **scan, "is_signed": is_signed, "has_coils": has_coils}

    def _draw_one_coil(self, clean: Tensor, sigma: Tensor, factors: Tensor, window: Sequence[Tensor | None]) -> Tensor:
        if not chance(self.complex_single_share if len(factors) == 1 else self.complex_repeats_share):
            return modulus(noisy_repeats(clean, sigma, factors, window))
        if chance(self.real_part_share):
            return noisy_repeats(clean, sigma, factors, window).real + 0j
        phase = self.phase if chance(self.gentle_ramp_share) else replace(self.phase, steepest=math.pi)
        phasor = phase.draw(clean.shape)
        if chance(0.5):  # Noise has no phase of its own, so turning it too is right; its window moves with the echo.
            return noisy_repeats(clean, sigma, factors, window) * phasor
        return noisy_repeats(clean * phasor, sigma, factors, window)

    def _draw_several(self) -> int:
        return 2 if chance(self.pair_share) else round(log_uniform(2.5, MAX_REPEATS))

    def _draw_margins(self, shape: torch.Size) -> Tensor | None:
        """The padding that NoiseUNet gives a scan, to fit its lattices."""
        if not chance(self.padded_share):
            return None
        inside, first = torch.zeros(shape, dtype=torch.bool), int(chance(0.7))
        x, y = (size - int(uniform(0, 4)) for size in shape[:2])
        inside[first:x, first:y] = True
        return inside


@dataclass(frozen=True)
class RandSingleImaged(RandAcquisitiond):
    """The images whose noise has to be estimated, with more of the kinds where no Rayleigh air gives it away."""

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
