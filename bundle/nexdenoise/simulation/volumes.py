"""Transforms of the whole volumes of training and evaluation. Under each key is a (repeat, x, y, z) tensor."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform

from nexdenoise.physics.filters import resize
from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.physics.noise.model import SIGMA_FLOOR
from nexdenoise.physics.phase.smooth import denoised_phase, smooth_phase
from nexdenoise.steps.alignment import align_repeats
from nexdenoise.steps.chain import Data
from nexdenoise.steps.loading import load
from nexdenoise.steps.resampling import isotropic_shape
from nexdenoise.steps.working_frame import to_working_frame


class LoadAlignedd(Transform):
    """Replace `image`, as LoadScan takes it, by its repeats as inference scales and aligns them.

    Adds `spacing` in mm, and `affine`. With `slices_last`, the axes stay in the order that inference gives them.
    """

    def __init__(self, slices_last: bool = False) -> None:
        self.slices_last = slices_last

    def __call__(self, data: Mapping[str, Any]) -> Data:
        scan = load(data["image"])
        repeats = align_repeats(to_working_frame(torch.from_numpy(scan.repeats), scan))
        axes, image = repeats.frame.axes, repeats.values
        if not self.slices_last:
            axes, image = (0, 1, 2), image.movedim((1, 2, 3), [axis + 1 for axis in axes]).contiguous()
        spacing = tuple(scan.spacing[axis] for axis in axes)
        return {**data, "image": image, "spacing": spacing, "affine": scan.affine[:, [*axes, 3]]}


class BandLimitedSpacingd(MapTransform):
    """Interpolate to isotropic voxels as a scanner does, by zero-filling k-space. Trilinear interpolation blurs.

    Reads and updates `spacing`, in mm. The phase of a complex `label` is removed meanwhile, or signal would cancel.
    """

    def __init__(self, keys: KeysCollection, millimetres: float = 0.714) -> None:
        super().__init__(keys)
        self.millimetres = millimetres

    def __call__(self, data: Mapping[str, Any]) -> Data:  # type: ignore[override]
        old = data["image"].shape[1:]
        extents = [size * step for size, step in zip(old, data["spacing"], strict=True)]
        new = isotropic_shape(old, extents, self.millimetres)
        if "label" in data and (label := data["label"][0]).is_complex():
            sigma = rough_sigma(label.abs()).clamp_min(SIGMA_FLOOR).expand(old)
            phasor = denoised_phase(label, smooth_phase(label, sigma), sigma)
            new_phasor = (1j * resize(phasor, new).angle()).exp()
            resized = {key: resize(data[key] * phasor.conj(), new) * new_phasor for key in map(str, self.keys)}
        else:
            resized = {key: resize(data[key], new) for key in map(str, self.keys)}
        spacing = tuple(mm / size for mm, size in zip(extents, new, strict=True))
        return {**data, **resized, "spacing": spacing}
