"""What users asked for, and the work on it that is the same in the command's own process and on a worker."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nexdenoise.batch.extras import NoiseMaps, Reports
from nexdenoise.batch.one_scan import Extra, FinishedScan, denoise_scan
from nexdenoise.errors import Refusal
from nexdenoise.io import Destinations, FoundScan, atomic_path, find_scans
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline

Outcome = FinishedScan | Refusal


@dataclass(frozen=True)
class Request:
    inputs: tuple[Path, ...]
    output: Path
    options: Options
    load: Callable[[Options], "Pipeline"]
    format: str | None
    overwrite: bool
    noise_map: Path | None
    report: Path | None


class _NoPipeline(Exception):
    """A bad model or device is no fault of one scan, so it ends the run."""


class Run:
    """The scans of a request, and where their files go. A mistake in the request as a whole is refused here."""

    def __init__(self, request: Request) -> None:
        self.request, options, overwrite = request, request.options, request.overwrite
        self.destinations = Destinations(request.output, request.format, options.complex_output, overwrite)
        if request.report is not None and options.each:
            raise Refusal(
                f"{request.report}: a report shows one denoising, and --each makes one for every volume. "
                "Leave out --report or --each."
            )
        self.extras: list[Extra] = [] if request.noise_map is None else [NoiseMaps(Path(request.noise_map), overwrite)]
        self.extras += [] if request.report is None else [Reports(Path(request.report), overwrite)]
        self.outputs = (self.destinations, *self.extras)
        self.survey = find_scans(request.inputs, options)
        self.survey.require_scans()
        for output in self.outputs:
            if output.is_one_file:
                remedy = f"Name a folder as {output.option}, or give --as-repeats if they are repeats of one scan."
                self.survey.only_scan(remedy)
            output.protect_inputs(self.survey)

    def provenance(self) -> dict[str, Any]:
        """What workers must agree with. This machine may lack their device."""
        return self.request.load(replace(self.request.options, device="cpu")).provenance

    @cached_property
    def _pipeline(self) -> "Pipeline":
        try:
            return self.request.load(self.request.options)
        except Exception as error:
            raise _NoPipeline from error

    def attempt(self, scan: FoundScan, progress: Callable[[float], None]) -> Outcome:
        """A fault of this scan is returned. Only one that would meet every scan is raised."""
        progress(0)
        try:
            return denoise_scan(
                scan,
                self.destinations,
                self.extras,
                lambda: self._pipeline,
                lambda done, total: progress(done / max(total, 1)),
            )
        except _NoPipeline as failure:
            raise failure.__cause__ or failure from None
        except Exception as error:
            return _as_refusal(error, scan)

    def tidy(self, scan: FoundScan) -> None:
        """Remove the locks and partial files that a killed worker left of this scan."""
        for output in self.outputs:
            with suppress(Refusal):  # then it has no path, and nothing was written
                for file in (file for one in output.targets(scan) for file in output.files_of(one.path, one.scan)):
                    with suppress(OSError), atomic_path(file):
                        pass  # entering clears them, and leaving finds nothing to rename


def _as_refusal(error: Exception, scan: FoundScan) -> Refusal:
    """Always a new one, as the error's traceback keeps the scan's voxels in memory."""
    if isinstance(error, Refusal):
        return Refusal(str(error))
    if isinstance(error, MemoryError):
        return Refusal(f"{scan.sources[0]}: not enough memory for {scan.description}. Crop it, or free some memory.")
    return Refusal(
        f"{scan.sources[0]}: nexdenoise failed on it ({place_of(error)}). "
        "Please report that, with what `nexdenoise inspect` says of the scan."
    )


def place_of(error: Exception) -> str:
    """Its type and where it arose. A library's own words can quote patient details."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
