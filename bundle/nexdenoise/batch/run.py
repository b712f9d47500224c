"""What was asked for: the scans, where their files go, and the pipeline."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nexdenoise.errors import Refusal
from nexdenoise.io import (
    RESULT,
    Destinations,
    FileIdentity,
    FoundScan,
    Survey,
    check_ours,
    claimed,
    find_scans,
    remove_partial_files,
)
from nexdenoise.options import Options

if TYPE_CHECKING:
    from nexdenoise.inference import Pipeline


class PipelineFailed(Exception):
    """Wraps an error in loading the model. That is no fault of one scan, so it ends the run."""


@dataclass(frozen=True)
class Run:
    """The arguments of `denoise_files`, and what follows from them. A copy by `replace` has only the arguments."""

    inputs: tuple[Path, ...]
    destinations: Destinations
    overwrite: bool
    options: Options
    load: Callable[[Options], "Pipeline"]

    @cached_property
    def survey(self) -> Survey:
        """The scans. Inputs that do not suit the destinations are refused."""
        survey = find_scans(self.inputs, self.options)
        survey.require_scans()
        for option in filter(self.destinations.is_one_file, self.destinations.paths):
            survey.only_scan(f"Name a folder as {option}.")
        if place := next((scan.bids for scan in survey.scans if self.destinations.is_derivative(scan)), None):
            check_ours(self.destinations.paths[RESULT], place.root)
        return survey

    @cached_property
    def input_files(self) -> set[FileIdentity]:
        """None of these may be overwritten."""
        files = [*self.survey.files, *(path for scan in self.survey.scans for path in scan.sources + scan.sidecars)]
        return {FileIdentity(path) for path in files if os.path.exists(path)}  # noqa: PTH110 (Path's can raise)

    @cached_property
    def pipeline(self) -> "Pipeline":
        try:
            return self.load(self.options)
        except Exception as error:
            raise PipelineFailed from error

    def clean_up(self, scan: FoundScan) -> None:
        """Remove the locks and partial files that a killed worker left of this scan."""
        with suppress(Refusal, OSError):  # then the worker could write nothing either
            files = [file for target in self.destinations.targets(scan) for file in target.files]
            with claimed(*files):
                for file in files:
                    remove_partial_files(file)
