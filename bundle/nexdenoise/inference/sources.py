"""Turn what a Python caller gives into a scan, and images back into the caller's kind."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from nibabel.spatialimages import SpatialImage
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan, find_scans
from nexdenoise.options import Options
from nexdenoise.scan import MAX_REPEATS, Scan

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


@dataclass(frozen=True)
class Source:
    scan: Scan | FoundScan
    wrap: Callable[[np.ndarray], Any]  # from the pipeline's (x, y, z) or (volume, x, y, z) to the caller's kind
    file: str | Path | None = None  # for refusals to name


@dataclass(frozen=True)
class InMemoryImage:
    """An array, a tensor or a nibabel image, in the pipeline's layout."""

    values: np.ndarray  # (volume, x, y, z)
    affine: np.ndarray | None  # in millimetres
    wrap: Callable[[np.ndarray], Any]  # from the caller's layout to the caller's kind
    axis: int | None  # that holds the caller's volumes, if there is one
    file: str | None = None

    def source(self, options: Options, spacing: Sequence[float] | None = None) -> Source:
        """If the image was loaded from a file that the command would take for a series, it is one here too."""
        affine = np.eye(4) if self.affine is None else self.affine
        sizes = np.linalg.norm(affine[:3, :3], axis=0) if spacing is None else np.asarray(spacing, dtype=float)
        if sizes.shape != (3,) or not (np.isfinite(sizes) & (sizes > 0)).all():
            raise Refusal(f"spacing is {sizes.tolist()}. Give three positive voxel sizes in millimetres.")
        scan = Scan(self.values, affine if spacing is None else np.diag([*sizes, 1]))
        if len(self.values) > 1 and self.file and Path(self.file).is_file() and not options.each:
            for found in find_scans([Path(self.file)], options).scans:
                if found.kind:  # if a transform dropped volumes, it is not known which of the rest are repeats
                    is_whole = found.repeat_count == len(self.values)
                    contrasts = found.contrasts if is_whole else tuple(range(len(self.values)))
                    scan = replace(scan, contrasts=contrasts, is_time_series=found.is_time_series)
        return Source(scan, lambda image: self.wrap(_in_layout(image, self.axis)), self.file)

    def is_placed_at(self, affine: np.ndarray | None) -> bool:
        return self.affine is None or affine is None or np.allclose(self.affine, affine, atol=1e-3)


def _in_layout(image: np.ndarray, axis: int | None) -> np.ndarray:
    if image.ndim == 3:
        return image[None] if axis == 0 else image
    return image[0] if axis is None else np.moveaxis(image, 0, axis)


def from_files(paths: Sequence[Path], options: Options) -> Source:
    survey = find_scans(paths, options)
    found = survey.only_scan("Give the files of one, or all to nexdenoise.batch.denoise_files.")
    if found.is_long and not options.as_repeats:
        raise Refusal(
            f"{found.sources[0]}: over {MAX_REPEATS} volumes are seldom repeats, and it has {found.repeat_count}. "
            "Give as_repeats=True if they are; if they differ, series=True or each=True."
        )
    for path, reason in survey.unused_images:
        logging.getLogger(__name__).warning("Passed over %s: %s", path, reason)

    def wrap(image: np.ndarray) -> nib.Nifti1Image:
        result = nib.Nifti1Image(_in_layout(image, -1), found.affine)
        step = found.acquisitions[0].time_step if image.ndim == 4 and len(image) == found.repeat_count else None
        result.header.set_xyzt_units("mm", "sec" if step else None)
        result.header["pixdim"][4] = step or 1
        return result

    return Source(found, wrap, found.sources[0])


def in_memory(given: Any) -> InMemoryImage:
    return _of_list([_of_one(item) for item in given]) if isinstance(given, list | tuple) else _of_one(given)


def _of_one(given: Any) -> InMemoryImage:
    if isinstance(given, SpatialImage):
        return _of_nibabel(given)
    if isinstance(given, MetaTensor):
        return _of_meta_tensor(given)
    return _of_tensor(given) if isinstance(given, Tensor) else _of_array(np.asarray(given))


def _of_array(array: np.ndarray, axis: int = -1) -> InMemoryImage:
    if array.ndim not in (3, 4):
        layout = "(channel, x, y, z)" if axis == 0 else "(x, y, z, repeat)"
        raise Refusal(f"expected (x, y, z) or {layout}, and got {array.shape}. One slice is (x, y, 1).")
    if array.size == 0 or not np.issubdtype(array.dtype, np.number):
        raise Refusal(f"expected numbers, and got {array.size} values of type {array.dtype}.")
    values = array[None] if array.ndim == 3 else np.moveaxis(array, axis, 0)
    values = np.require(values, np.complex64 if np.iscomplexobj(values) else np.float32, ["C", "W"])
    return InMemoryImage(values, None, np.asarray, None if array.ndim == 3 else axis)


def _of_tensor(tensor: Tensor, axis: int = -1) -> InMemoryImage:
    values = tensor.detach().cpu().to(torch.complex64 if tensor.is_complex() else torch.float32)
    volumes = _of_array(values.numpy(force=True), axis)
    return replace(volumes, wrap=lambda array: torch.from_numpy(array).to(tensor.device))


def _of_meta_tensor(tensor: MetaTensor) -> InMemoryImage:
    if tensor.affine.shape != (4, 4):
        raise Refusal(f"expected one 3D image, and got {tuple(tensor.shape)}: a batch or a 2D image. Give a volume.")
    plain = _of_tensor(tensor.as_tensor(), -1 if has_channels_last(tensor) else 0)
    return replace(
        plain,
        affine=tensor.affine.cpu().numpy(),
        wrap=lambda array: MetaTensor(plain.wrap(array)).copy_meta_from(tensor),
        file=tensor.meta.get("filename_or_obj"),
    )


def has_channels_last(tensor: MetaTensor) -> bool:
    """As LoadImage leaves a 4D file, until EnsureChannelFirst."""
    loaded = tuple(map(int, tensor.meta.get("spatial_shape", ())))
    return tensor.ndim == 4 and tensor.shape[:3] == loaded and tensor.shape[1:] != loaded


def _of_nibabel(image: Any) -> InMemoryImage:
    def wrap(array: np.ndarray) -> SpatialImage:
        result = type(image)(array, image.affine, image.header)
        result.set_data_dtype(array.dtype)  # or saving would round it to the input's whole numbers
        return result

    unit = image.header.get_xyzt_units()[0] if isinstance(image, nib.Nifti1Pair) else "mm"
    affine = image.header.get_best_affine() if image.affine is None else image.affine
    affine = np.diag([_MILLIMETRES.get(unit, 1.0)] * 3 + [1]) @ affine
    volumes = _of_array(np.asarray(image.dataobj))  # get_fdata would drop an imaginary part
    return replace(volumes, affine=affine, wrap=wrap, file=image.get_filename())


def _of_list(repeats: list[InMemoryImage]) -> InMemoryImage:
    kinds = {(repeat.values.shape, np.iscomplexobj(repeat.values)) for repeat in repeats}
    if len(kinds) != 1 or len(repeats[0].values) != 1:
        raise Refusal(f"expected (x, y, z) repeats of one shape and kind, and got (shape, complex): {sorted(kinds)}.")
    if not all(repeat.is_placed_at(repeats[0].affine) for repeat in repeats):
        raise Refusal("the repeats have different affines. Give images on one grid, or denoise them separately.")
    values = np.concatenate([repeat.values for repeat in repeats])
    return replace(repeats[0], values=values, axis=0 if repeats[0].axis == 0 else -1)
