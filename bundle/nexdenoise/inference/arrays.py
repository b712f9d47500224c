"""The Python entry point: an array, a tensor, a nibabel image or a path in, and the same kind out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.findings import Findings
from nexdenoise.inference.pipeline import Pipeline, pipeline_for
from nexdenoise.inference.result import Result
from nexdenoise.inference.sources import InMemoryImage, Source, from_files, in_memory
from nexdenoise.io import FoundScan
from nexdenoise.options import Options, files_of
from nexdenoise.scan import Acquisition, first_repeats


@dataclass(frozen=True)
class FullResult:
    """The three images are of one kind and shape, on the input's grid and in its units."""

    image: Any
    average: Any  # of the aligned repeats: the image at strength 0
    noise_map: Any  # σ of one component of that average
    findings: Findings  # the noise, and how each repeat had moved
    acquisitions: tuple[Acquisition, ...] = ()  # from files: b-value, echo time and so on, for each volume of `image`


def denoise(
    repeats: Any,
    spacing: Sequence[float] | None = None,
    *,
    model: str | Path | None = None,
    strength: float = 1.0,
    complex_output: bool = False,
    each: bool = False,
    series: bool = False,
    sigma: Any = None,
    coils: float | None = None,
    noise_scan: Any = None,
    noise_mask: Any = None,
    device: str | None = None,
    full_result: bool = False,
    **reading: Any,
) -> Any:
    """Denoise one scan, exactly as `nexdenoise denoise` does.

    Args:
        repeats: an array, a tensor or a nibabel image of (x, y, z, repeat) or (x, y, z); a MetaTensor of
            (repeat, x, y, z); the path of a file or folder; or a list of volumes or paths. Complex or real.
        spacing: the voxel size in millimetres. By default the input's own, or 1 mm.
        model: "large", "paper" or a weights file. By default, the small shipped model, on every device.
        strength: from 0, the aligned average, to 1, fully denoised.
        complex_output: return complex64 and not the magnitude.
        each: denoise every volume on its own, and return them all.
        series: the volumes differ, as in diffusion or fMRI. Denoise them together, and return them all.
        sigma: σ of one component of one repeat, in the input's units: a number, an (x, y, z) map or its file.
        coils: the number of coils in a root sum of squares. By default 1, so that only the Rician bias goes.
        noise_scan: volumes acquired with no excitation, on the scan's grid, of any kind that `repeats` may be.
            They give σ and the coils.
        noise_mask: an (x, y, z) image or its file, which is not 0 where the scan holds only noise. It gives the same.
        device: "cpu", "cuda" or "cuda:N". By default the GPU that holds the input, or else any GPU if there is one.
        full_result: return a FullResult, which adds the average, the noise map and the findings.
        reading: for paths, the command's `as_repeats`, `phase`, `imaginary`, `phase_units` and `ignore_phase`.

    Returns:
        The float32 magnitude, or signed image, in the input's units and of its kind; for paths, a nibabel image.
        Repeats become one volume. The volumes of a series, or of `each`, stay on their axis.

    Raises:
        Refusal: a ValueError that names the cause and the remedy.
        MemoryError: the scan does not fit in memory.
    """
    if device is None and isinstance(repeats, Tensor) and repeats.is_cuda:
        device = str(repeats.device)
    reading |= {part: files_of(reading[part]) for part in ("phase", "imaginary") if part in reading}
    options = Options(
        model=model,
        device=device,
        strength=strength,
        complex_output=complex_output,
        each=each,
        series=series,
        sigma=sigma,
        coils=coils,
        noise_scan=noise_scan,
        noise_mask=noise_mask,
        **reading,
    )
    if paths := files_of(repeats):
        if spacing is not None:
            raise Refusal(f"{paths[0]}: files state their own voxel size. Leave out spacing.")
        source, volumes = from_files(paths, options), None
    elif for_files := sorted(reading.keys() - {"as_repeats"}):
        raise Refusal(f"{for_files[0]} says how to read files. Give paths, or leave it out.")
    else:
        volumes = in_memory(repeats)
        source = volumes.source(options, spacing)
    pipeline = pipeline_for(with_plain_arrays(options, source))
    try:
        return denoise_source(pipeline, source, full_result)
    except Refusal as refusal:
        # --each is the remedy wherever volumes are no repeats.
        if volumes is not None and _looks_channel_first(repeats, volumes) and "--each" in str(refusal):
            raise Refusal(
                f"the shape {tuple(np.shape(repeats))} looks channel-first, but is read as if its last axis holds "
                f"{len(volumes.values)} repeats. Give moveaxis(image, 0, -1), or a MetaTensor."
            ) from None
        raise


def _looks_channel_first(given: Any, volumes: InMemoryImage) -> bool:
    is_bare = volumes.affine is None and not isinstance(given, list | tuple)
    return is_bare and volumes.axis == -1 and np.shape(given)[0] < min(np.shape(given)[1:])


def with_plain_arrays(options: Options, source: Source) -> Options:
    """With a σ, noise scan or noise mask that is in memory as the number or the array that the pipeline takes."""
    for name in ("sigma", "noise_scan", "noise_mask"):
        given = getattr(options, name)
        if isinstance(given, Tensor) and not given.shape:
            options = replace(options, **{name: float(given)})  # type: ignore[arg-type]
        elif isinstance(given, Tensor | SpatialImage | list | tuple) and not files_of(given):
            image = in_memory(given)
            if not image.is_placed_at(source.scan.affine):
                raise Refusal(f"{name} must have the scan's affine. Resample it to that, or give it as an array.")
            options = replace(options, **{name: np.moveaxis(image.values, 0, -1)})  # type: ignore[arg-type]
    return options


def denoise_source(pipeline: Pipeline, source: Source, full_result: bool) -> Any:
    """The denoised image of the caller's kind, or with `full_result` a FullResult of such images."""

    def take(result: Result) -> list[Any]:
        return [result.image, result.average, result.noise_map] if full_result else [result.image]

    scan = source.scan.load() if isinstance(source.scan, FoundScan) and not source.scan.is_long else source.scan
    try:
        arrays, findings = pipeline.collect(scan, take)
    except Refusal as refusal:
        if source.file is None:
            raise
        raise Refusal(f"{source.file}: {str(refusal).removeprefix(f'{source.file}: ')}") from None
    if not full_result:
        return source.wrap(arrays[0])
    image, average, noise_map = map(source.wrap, arrays)
    acquisitions = scan.acquisitions
    if acquisitions and not pipeline.options.each:
        acquisitions = tuple(acquisitions[index] for index in first_repeats(scan.contrasts or [0]))
    return FullResult(image, average, noise_map, findings, acquisitions)
