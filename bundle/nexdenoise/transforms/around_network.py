"""The steps of inference just before and after the network."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import Transform

from nexdenoise.errors import Refusal
from nexdenoise.networks import DenoisingNetwork
from nexdenoise.physics.complex_parts import modulus, unit
from nexdenoise.physics.filters import resize, sample
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.scan import FEW_SLICES, is_thick
from nexdenoise.transforms.volumes import Data


class SlicesLastd(Transform):
    """Move an axis of very few or of thick slices to the end, where training had it. `axes` keeps the order."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        shape, spacing = data["image"].shape[1:], data["spacing"]
        axes = sorted(range(3), key=lambda axis: (max(0, FEW_SLICES - shape[axis]), is_thick(spacing, axis)))
        image = data["image"].permute(0, *(axis + 1 for axis in axes))
        return {**data, "image": image, "spacing": tuple(spacing[axis] for axis in axes), "axes": axes}


class SignedToComplexd(Transform):
    """Treat real values whose noise swings below zero as complex: that noise is Gaussian, with no Rician bias."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        repeats = data["image"]
        if repeats.is_complex():
            return dict(data)
        signed = (sample(repeats) < -0.01).float().mean() > 0.02
        return {**data, "image": repeats.to(torch.complex64) if signed else repeats.clamp_min_(0)}


class KeepAveraged(Transform):
    """Keep the aligned repeats' plain mean, which is the result at strength 0, and where it was measured."""

    def __init__(self, complex_output: bool = False) -> None:
        self.complex_output = complex_output

    def __call__(self, data: Mapping[str, Any]) -> Data:
        average = voxelwise(lambda slab: slab.mean(0) if self.complex_output else modulus(slab.mean(0)), data["image"])
        aligned = data["image"] if data.get("keep_aligned") else None
        return {**data, "average": average, "measured": data["inside"], "aligned": aligned}


class Encoded(Transform):
    """Replace the repeats by the network's input channels. They leave the given dict too, to free their memory."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, data: Data) -> Data:
        with torch.no_grad():
            encoding = self.network.encode(data.pop("image"), data["inside"], self.complex_output)
        channels, encoding.channels = encoding.channels, torch.empty(0)  # decoding needs their room, and not them
        return {**data, "image": channels, "encoding": encoding}


class Decoded(Transform):
    """Replace the network's output `pred` by the denoised image, on the input's grid."""

    def __init__(self, network: DenoisingNetwork, complex_output: bool = False) -> None:
        self.network, self.complex_output = network, complex_output

    def __call__(self, data: Mapping[str, Any]) -> Data:
        encoding, average = data["encoding"], data["average"]
        image = self.network.decode(data["pred"], encoding, self.complex_output)
        if image.shape != average.shape:
            # Detail too fine for the network's grid never reached it, and stays as it was measured.
            seen = resize(resize(average, image.shape), average.shape)
            image = resize(image, average.shape) + (average - seen)
            image = image if self.complex_output else image.clamp_min_(0)
        return {**data, "pred": image}


class Restored(Transform):
    """Blend `pred` with the average by `strength`, and restore the input's zeros, NaNs, units and axes."""

    def __init__(self, strength: float = 1.0) -> None:
        if not 0 <= strength <= 1:
            raise Refusal(f"--strength is {strength}. Give a number from 0 (the average) to 1 (fully denoised).")
        self.strength = float(strength)

    def __call__(self, data: Mapping[str, Any]) -> Data:
        image, average = data["pred"], data["average"]
        if self.strength < 1:
            magnitude = torch.lerp(modulus(average), modulus(image), self.strength)
            image = magnitude * unit(average + self.strength * (image - average)) if image.is_complex() else magnitude
        if not image.sum().isfinite():
            raise Refusal("its values span more than float32 can compute with. Mask the extreme voxels with NaN.")
        return {**data, "unblended": data["pred"], "denoised": image, "pred": as_input(image, data)}


def as_input(image: torch.Tensor, data: Mapping[str, Any]) -> torch.Tensor:
    """Give an (x, y, z) image from within the pipeline the input's units, zeros, NaNs and order of axes."""
    image = image * data["scale"]
    if data["measured"] is not None:
        image *= data["measured"]
    if data["invalid"] is not None:
        image.masked_fill_(data["invalid"], torch.nan)
    return image.permute([data["axes"].index(axis) for axis in range(3)])
