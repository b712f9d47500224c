"""Denoise every scan among some files and folders: the one driver behind the command and the bundle's workflow."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io import FoundScan, PassedOver, ReadOptions, Refused, find_scans, write_image
from nexdenoise.io.destinations import Destinations, already_exists
from nexdenoise.io.guards import reading
from nexdenoise.io.options import DEFAULT_OPTIONS
from nexdenoise.io.record import digest_of_files, is_whole, read_record
from nexdenoise.scan import MAX_REPEATS, Scan


class ScanDenoiser(Protocol):
    @property
    def provenance(self) -> Mapping[str, Any]: ...

    def __call__(self, scan: Scan, progress: Callable[[int, int], None] | None = None) -> np.ndarray: ...


class Progress(NamedTuple):
    scan: int  # counted from 0
    scans: int
    fraction: float  # of this scan


class Result(NamedTuple):
    scan: FoundScan
    path: Path
    is_new: bool  # False where an earlier run had already made it


@dataclass
class Summary:
    results: list[Result] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    unused_images: list[PassedOver] = field(default_factory=list)  # users must be told: they may have meant these

    def raise_if_refused(self) -> None:
        if self.refused:
            raise Refusal("\n".join(str(refused.refusal) for refused in self.refused))


class _NoDenoiser(Exception):
    """A bad model or option is no fault of one scan, so it ends the run."""


def denoise_files(
    inputs: Sequence[Path],
    output: Path,
    denoiser: ScanDenoiser | Callable[[], ScanDenoiser],
    *,
    format: str | None = None,
    overwrite: bool = False,
    read_options: ReadOptions = DEFAULT_OPTIONS,
    complex_output: bool = False,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Summary:
    """Write one result for each scan, or keep the one that the same input, weights and options made before.

    `denoiser` may be a function that makes one: it is then not called until a scan has been read, so bad input is
    refused without loading a model. `complex_output` and `read_options.each` must be what the denoiser was given.

    With a folder as `output`, a refused scan is listed in the summary and the rest go on. Any other refusal is raised.
    """
    destinations = Destinations(Path(output), format, complex_output, overwrite)
    survey = find_scans(inputs, read_options)
    survey.require_scans()
    if destinations.is_one_file:
        survey.only_scan("Name a folder as --output, or give --as-repeats if they are repeats of one scan.")
    destinations.protect_inputs(survey)
    get_denoiser = _made_once(denoiser)
    summary = Summary(refused=list(survey.refused), unused_images=survey.unused_images)
    for index, scan in enumerate(survey.scans):

        def report(done: int, total: int, index: int = index) -> None:
            on_progress(Progress(index, len(survey.scans), done / max(total, 1)))

        report(0, 1)
        try:
            summary.results.append(_denoise_scan(scan, destinations, get_denoiser, report))
        except _NoDenoiser as error:
            raise Refusal(str(error)) from None
        except Refusal as refusal:
            if destinations.is_one_file:
                raise
            # A copy, as the original's traceback keeps the scan's voxels in memory.
            summary.refused.append(Refused(scan.sources[0], Refusal(str(refusal))))
        else:
            on_result(summary.results[-1])
    return summary


def _made_once(denoiser: ScanDenoiser | Callable[[], ScanDenoiser]) -> Callable[[], ScanDenoiser]:
    @cache
    def get() -> ScanDenoiser:
        if hasattr(denoiser, "provenance") and not isinstance(denoiser, type):
            return cast(ScanDenoiser, denoiser)
        try:
            return cast(Callable[[], ScanDenoiser], denoiser)()
        except Refusal as refusal:
            raise _NoDenoiser(refusal) from None

    return get


def _denoise_scan(
    found: FoundScan,
    destinations: Destinations,
    get_denoiser: Callable[[], ScanDenoiser],
    report: Callable[[int, int], None],
) -> Result:
    source = found.sources[0]
    if found.repeat_count > MAX_REPEATS and not found.options.each:
        raise Refusal(
            f"{source}: {found.repeat_count} repeats, and the limit is {MAX_REPEATS}. "
            "Give fewer, or --each to denoise every volume on its own."
        )
    path = destinations.path_for(found)
    origin = _origin(found, with_checksum=not destinations.is_one_file)
    if path.exists() and not destinations.overwrite:
        _check_up_to_date(path, origin, get_denoiser)
        return Result(found, path, is_new=False)
    try:
        scan = found.load()
        denoiser = get_denoiser()
        try:
            image = denoiser(scan, report)
        except Refusal as refusal:
            raise Refusal(f"{source}: {refusal}") from None
        write_image(scan, image, path, {**denoiser.provenance, **origin})
    except MemoryError:
        raise Refusal(f"{source}: not enough memory for {found.description}. Crop it, or free some memory.") from None
    return Result(found, path, is_new=True)


def _origin(scan: FoundScan, with_checksum: bool) -> dict[str, Any]:
    """What the sidecar says of the input. It names no file, as file names can hold patient details."""
    origin = {
        "format": scan.format,
        "components": [str(component) for component in scan.components],
        "volumes": scan.repeat_count,
        "phase_units": scan.options.phase_units,
    }
    if with_checksum:  # only a folder run is ever resumed
        with reading(scan.sources[0], "an image"):
            origin["sha256"] = digest_of_files(scan.sources + scan.sidecars)
    return {"input": origin}


def _check_up_to_date(path: Path, origin: dict[str, Any], get_denoiser: Callable[[], ScanDenoiser]) -> None:
    record = read_record(path) or {}
    if not is_whole(path, record):
        raise already_exists(path, ", but has been changed or cut short")
    if record.get("input") != origin["input"]:
        raise already_exists(path, ", made from other input")
    provenance = json.loads(json.dumps(get_denoiser().provenance))
    if any(record.get(key) != value for key, value in provenance.items()):
        raise already_exists(path, ", made with other weights, options or version")
