"""Make training pairs: choose a scan's `image` and `label`, and encode both for a network."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork, NoiseUNet
from nexdenoise.networks.base import raised_above_zero
from nexdenoise.physics.complex_parts import modulus, split_complex
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.averaging import first_of_two
from nexdenoise.physics.noise.model import NoiseModel, NoisyImage
from nexdenoise.physics.noise.rician import rician_variance
from nexdenoise.simulation.fields import Range, chance, log_uniform, smooth_field
from nexdenoise.simulation.transform import Data, RandomTransform

_ADDED_OVER_OWN_NOISE = 3.5


class CleanTargetd(Transform):
    """Take the mean of a scan's repeats as a clean `label`, for synthetic noise to be added to."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        mean = data["image"].mean(0, keepdim=True)
        return {**data, "image": mean, "label": mean}


@dataclass(frozen=True)
class RealRepeatsd(Transform):
    """The first `repeats` go in, and the mean of all `count` is the `label`. `left_out` is the mean of the rest."""

    repeats: int = 2

    def __call__(self, data: Mapping[str, Any]) -> Data:
        repeats = data["image"]
        if len(repeats) <= self.repeats or not repeats.is_complex():
            raise Refusal(
                f"real-repeats training needs more than {self.repeats} complex repeats, and this scan has "
                f"{len(repeats)} {'complex' if repeats.is_complex() else 'magnitude'}. Use synthetic noise instead."
            )
        label, left_out = repeats.mean(0, keepdim=True), repeats[self.repeats :].mean(0, keepdim=True)
        return {**data, "image": repeats[: self.repeats], "label": label, "left_out": left_out, "count": len(repeats)}


@dataclass(frozen=True)
class EncodePaird(Transform):
    """Encode `image` as the network does at inference, and turn `label` by the same phase. For a ComplexImageNet."""

    network: DenoisingNetwork

    def __call__(self, data: Mapping[str, Any]) -> Data:
        channels, encoded = self.network.encode(self.network.combine(data["image"]))
        label = data["label"] if encoded.phasor is None else data["label"] * encoded.phasor.conj()
        return {**data, "image": channels, "label": split_complex(label)}


@dataclass(eq=False, kw_only=True)
class NoiseUnitPaird(RandomTransform):
    """Encode a scan from RandAcquisitiond as NoiseUNet does at inference.

    `image` becomes (5, x, y, z), and `label` (2, x, y, z): the true correction in σ, and its weight in the loss.
    It uses no weights, so any process can run it. A single image gets its true σ, with errors like an estimate's.
    """

    takes_one_key = True
    network: NoiseUNet
    first_of_two_share: float = 0.06  # of pairs, as fine-tuning presents a scan
    estimated_sigma_share: float = 0.0  # of single images, whose σ then comes from `network`'s estimator
    log_sigma_error: Range = (0.01, 0.08)
    coil_sigma_blur: Range = (0.7, 4)  # voxels; no estimate follows the step from air to tissue exactly

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        sigma, combined = data["sigma"], self._combine(data)
        if data["is_signed"]:
            combined = _darkest_elsewhere(combined)
        channels, _ = self.network.encode(combined)
        noise, inside = combined.noise, combined.inside
        correction = (data[key][0] - (combined.values if noise.is_gaussian else modulus(combined.values))) / noise.sigma
        # The error counts in true σ, so that a poor estimate of the noise neither hides nor inflates it.
        weight = (noise.sigma * math.sqrt(len(noise.weights)) / sigma) * (1 if inside is None else inside)
        return {"image": channels, key: torch.stack([correction, weight])}

    def _combine(self, data: Mapping[str, Any]) -> NoisyImage:
        repeats, sigma, inside, is_signed = (data[key] for key in ("image", "sigma", "inside", "is_signed"))
        if len(repeats) == 2 and not is_signed and chance(self.first_of_two_share):
            return first_of_two(repeats, inside)
        # The estimator cannot tell the source's own noise, which stays in the label, from the noise that was added.
        may_estimate = self.estimated_sigma_share and sigma.mean() > _ADDED_OVER_OWN_NOISE * data.get("own_noise", 0)
        if len(repeats) > 1 or (may_estimate and chance(self.estimated_sigma_share)):
            return self.network.combine(repeats, inside, is_signed)
        if data["has_coils"]:
            sigma = blur(sigma, log_uniform(*self.coil_sigma_blur))
        sigma = sigma * torch.exp(log_uniform(*self.log_sigma_error) * smooth_field(sigma.shape, 16))
        if is_signed:
            return NoisyImage(repeats[0], NoiseModel(sigma, torch.randn(sigma.shape), is_gaussian=True), inside)
        return NoisyImage(repeats[0], NoiseModel(sigma, magnitudes=float(not repeats.is_complex())), inside)


def _depth(sigma: Tensor) -> float:
    """How much darker than a patch the rest of its scan is. A signed scan is raised by its darkest voxel."""
    return float(sigma.mean()) * log_uniform(1, 300) * chance(0.6)


def _darkest_elsewhere(combined: NoisyImage) -> NoisyImage:
    """Put the whole scan's darkest value into one corner of the patch, and mark that voxel as not measured."""
    mean = combined.values.clone()
    inside = torch.ones_like(mean, dtype=torch.bool) if combined.inside is None else combined.inside.clone()
    mean[0, 0, 0], inside[0, 0, 0] = mean.min() - _depth(combined.noise.sigma), False
    return replace(combined, values=mean, inside=inside)


@dataclass(eq=False, kw_only=True)
class NoiseLevelPaird(RandomTransform):
    """Make a pair for NoiseLevelNet: `image` becomes (1, x, y, z), and `label` its log σ and a mask of measured voxels.

    σ is that of one component for a Rician magnitude, and the local standard deviation for any other image. A "raised"
    image has a constant added, as signed images have at inference.
    """

    takes_one_key = True
    raised_coils_share: float = 0.5
    raised_magnitude_share: float = 0.08
    rounded_share: float = 0.3  # to whole numbers, as scanners store them
    rounding_step: Range = (0.02, 0.7)  # in σ

    def entries(self, data: Mapping[Any, Any], key: Hashable) -> Data:
        image, sigma, inside = data["image"][0], data["sigma"], data["inside"]
        if data["is_signed"]:
            is_raised = not data["has_coils"] or chance(self.raised_coils_share)
        else:
            image, is_raised = modulus(image), chance(self.raised_magnitude_share)
            sigma = sigma * rician_variance(data[key][0] / sigma).sqrt() if is_raised else sigma
        measured = torch.ones_like(image) if inside is None else inside.float()
        if chance(self.rounded_share):
            step = sigma.mean() * log_uniform(*self.rounding_step)
            image = (image / step).round() * step
        if is_raised:
            image = raised_above_zero(image, inside) + _depth(sigma) * measured
        return {"image": image[None], key: torch.stack([sigma.log(), measured])}
