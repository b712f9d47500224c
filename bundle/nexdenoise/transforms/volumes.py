"""Steps on whole volumes. Under each key is a (repeat, x, y, z) tensor; `spacing` holds the voxel size in mm."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform

from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan, read_scan
from nexdenoise.physics.complex_parts import split_complex
from nexdenoise.physics.filters import resize, sample
from nexdenoise.physics.phase import align_phases
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.scan import Scan

Data = dict[str, Any]


class LoadRepeatsd(Transform):
    """Replace `image` (a path, several paths, a FoundScan or a Scan) by its repeats, complex if they are.

    MONAI's own loader drops the imaginary part.
    """

    def __init__(self, device: str | torch.device = "cpu") -> None:
        self.device = device

    def __call__(self, data: Mapping[str, Any]) -> Data:
        source = data["image"]
        if isinstance(source, FoundScan):
            source = source.load()
        elif not isinstance(source, Scan):
            source = read_scan([Path(source)] if isinstance(source, str | Path) else [Path(path) for path in source])
        repeats = torch.from_numpy(source.repeats).to(self.device)
        return {**data, "image": repeats, "spacing": source.spacing, "affine": source.affine}


class ScaleIntensityd(Transform):
    """Divide `image` by its bright end, and keep that as `scale` so that it can be undone.

    Voxels that are not finite in every repeat become 0. They, and those that a scanner zeroed, are not `inside`.
    """

    def __init__(self, percentile: float = 99.0) -> None:
        self.percentile = percentile

    def __call__(self, data: Mapping[str, Any]) -> Data:
        source = data["image"]
        moduli = sample(source).abs().mean(0)
        moduli = moduli[moduli.isfinite() & (moduli > 0)]
        if len(moduli) == 0:  # the sample can miss a tiny object
            moduli = source[source.isfinite() & (source != 0)].abs()
        scale = float(moduli.quantile(self.percentile / 100)) if len(moduli) else 1.0
        repeats = torch.mul(source, 1 / scale, out=torch.empty(source.shape, dtype=source.dtype, device=source.device))
        invalid = None
        if not repeats.sum().isfinite():
            invalid = ~repeats.isfinite().all(0)
            repeats.masked_fill_(invalid, 0)
        inside = voxelwise(lambda slab: functools.reduce(torch.logical_or, slab != 0), repeats)
        return {
            **data,
            "image": repeats,
            "scale": scale,
            "invalid": invalid,
            "inside": None if inside.all() else inside,
        }


class AlignRepeatsd(Transform):
    """Remove the drift of phase between complex repeats, in place. Keeps its median as `drift_degrees`."""

    def __call__(self, data: Mapping[str, Any]) -> Data:
        repeats = data["image"]
        if not repeats.is_complex() or len(repeats) == 1:
            return {**data, "drift_degrees": None}
        before = sample(repeats[1:], 20_000).clone()
        turn = before * sample(align_phases(repeats)[1:], 20_000).conj()
        in_tissue = turn.abs() >= 0.2 * turn.abs().quantile(0.99, dim=1, keepdim=True)  # air has no phase
        drift = turn.angle().abs().where(in_tissue, torch.nan).nanmedian(1).values.rad2deg()
        return {**data, "drift_degrees": drift.tolist()}


class BandLimitedSpacingd(MapTransform):
    """Interpolate to isotropic voxels as a scanner does, by zero-filling k-space. Trilinear interpolation blurs."""

    def __init__(self, keys: KeysCollection, millimetres: float = 0.714) -> None:
        super().__init__(keys)
        self.millimetres = millimetres

    def __call__(self, data: Mapping[str, Any]) -> Data:  # type: ignore[override]
        result = dict(data)
        old = data["image"].shape[1:]
        extents = [size * step for size, step in zip(old, data["spacing"], strict=True)]
        new = [1 if size == 1 else max(1, round(mm / self.millimetres)) for size, mm in zip(old, extents, strict=True)]
        if (voxels := new[0] * new[1] * new[2]) > 2**28:
            raise Refusal(f"at {self.millimetres} mm the scan would have {voxels:,} voxels. Keep its own grid.")
        for key in map(str, self.keys):
            result[key] = resize(data[key], new)
        result["spacing"] = tuple(mm / size for mm, size in zip(extents, new, strict=True))
        result["inside"] = None
        return result


def centre_box(shape: Sequence[int], sides: Sequence[int]) -> list[slice]:
    return [slice(max(0, (size - side) // 2), (size + side) // 2) for size, side in zip(shape, sides, strict=True)]


class CentreCropd(MapTransform):
    """Keep the central cube of `size`. An axis that is shorter stays whole."""

    def __init__(self, keys: KeysCollection, size: int = 168, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.size = size

    def __call__(self, data: Mapping[str, Any]) -> Data:  # type: ignore[override]
        box = centre_box(data["image"].shape[1:], [self.size] * 3)
        keys = [key for key in map(str, self.keys) if key in data or not self.allow_missing_keys]
        return {**data, **{key: data[key][:, *box].contiguous() for key in keys}}


class SplitComplexd(MapTransform):
    """Turn complex repeats into real channels: the real and imaginary part of each in turn."""

    def __call__(self, data: Mapping[str, Any]) -> Data:  # type: ignore[override]
        return {**data, **{key: split_complex(data[key]) for key in map(str, self.keys)}}
