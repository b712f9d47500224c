"""What was asked for: the scans, where their files go, and the pipeline."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nexdenoise.batch.extras import Extra, NoiseMaps, Reports
from nexdenoise.errors import Refusal
from nexdenoise.io import Destinations, FoundScan, find_scans
from nexdenoise.io.writing.atomic import remove_partial_files
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline


@dataclass(frozen=True)
class Request:
    """The arguments of `denoise_files` that a worker needs too."""

    inputs: tuple[Path, ...]
    output: Path
    options: Options
    load: Callable[[Options], "Pipeline"]
    format: str | None
    overwrite: bool
    noise_map: Path | None
    report: Path | None


class PipelineFailed(Exception):
    """Wraps an error in loading the model. That is no fault of one scan, so it ends the run."""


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
                remedy = f"Name a folder as {output.option}."
                self.survey.only_scan(remedy)
            output.protect_inputs(self.survey)

    @cached_property
    def pipeline(self) -> "Pipeline":
        try:
            return self.request.load(self.request.options)
        except Exception as error:
            raise PipelineFailed from error

    def clean_up(self, scan: FoundScan) -> None:
        """Remove the locks and partial files that a killed worker left of this scan."""
        for output in self.outputs:
            with suppress(Refusal, OSError):  # then the worker could write nothing either
                for target in output.targets(scan):
                    for file in output.files_of(target.path, target.scan):
                        remove_partial_files(file)
