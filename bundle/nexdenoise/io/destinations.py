"""Where each scan's result goes, and what may be there already."""

import os
import re
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.formats import image_suffix
from nexdenoise.io.found_scan import FoundScan
from nexdenoise.io.record import read_record, record_path
from nexdenoise.io.results import RESULT_SUFFIXES, result_format
from nexdenoise.io.survey import Survey
from nexdenoise.io.walk import file_identity


class Destinations:
    """An output that ends in an image extension is one file; any other is a folder with a result for each scan."""

    def __init__(self, output: Path, format: str | None, is_complex: bool, overwrite: bool) -> None:
        self.output, self.format, self.is_complex, self.overwrite = output, format, is_complex, overwrite
        self.is_one_file = bool(image_suffix(output))
        self._inputs: set[tuple[int, int]] = set()
        if format is not None and format not in RESULT_SUFFIXES:
            raise Refusal(f"--format {format}: unknown format. Choose from {', '.join(RESULT_SUFFIXES)}.")
        if self.is_one_file:
            if format not in (None, result_format(output, is_complex)):
                raise Refusal(
                    f"{output}: its extension contradicts --format {format}. Name a folder, or leave that out."
                )
        elif format:
            result_format(output, is_complex, format)
        check_writable(output.parent if self.is_one_file else output)

    def protect_inputs(self, survey: Survey) -> None:
        files = [*survey.files, *(path for scan in survey.scans for path in scan.sources + scan.sidecars)]
        self._inputs = {file_identity(path) for path in files if path.exists()}

    def path_for(self, scan: FoundScan) -> Path:
        """Where the result goes. If that exists on return, it is to be replaced, or is an earlier result to compare."""
        path = self.output if self.is_one_file else self.output / f"{scan.name}_denoised{self._suffix(scan)}"
        result_format(path, self.is_complex)
        sidecar = record_path(path)
        contents = list(path.iterdir()) if path.is_dir() else []
        for target in (path, sidecar, *contents):
            if target.exists() and file_identity(target) in self._inputs:
                raise Refusal(f"{target}: this is an input, and inputs are never overwritten. Choose another --output.")
        is_series = not image_suffix(path)
        is_ours = all(re.fullmatch(r"\d+\.dcm|\.DS_Store", file.name) for file in contents)
        if sidecar.is_dir() or (path.exists() and (path.is_dir() != is_series or not is_ours)):
            raise Refusal(f"{path}: something other than a result is in the way. Move it, or choose another --output.")
        if not self.overwrite:
            is_recorded = read_record(path) is not None
            if os.path.lexists(path) and (self.is_one_file or not is_recorded):
                raise already_exists(path)
            if sidecar.exists() and not is_recorded:
                raise already_exists(sidecar)
        return path

    def _suffix(self, scan: FoundScan) -> str:
        if self.format == "dicom" and scan.format != "dicom":
            raise Refusal(f"{scan.sources[0]}: not DICOM, so it names no patient or study. Leave out --format dicom.")
        own = scan.format if scan.format in RESULT_SUFFIXES and not self.is_complex else "nifti"
        return RESULT_SUFFIXES[self.format or own]


def already_exists(path: Path, detail: str = "") -> Refusal:
    return Refusal(f"{path}: already exists{detail}. Give --overwrite to replace it, or choose another --output.")


def check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise Refusal(f"{existing}: not a folder, so results cannot go in it. Choose another --output.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise Refusal(f"{existing}: no permission to write there. Choose another --output.")
