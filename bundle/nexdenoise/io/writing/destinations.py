"""The paths of each scan's result, noise map and report."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import ASL_CONTEXT
from nexdenoise.io.base.series_kinds import EPI_KINDS, SeriesKind
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.result_fields import result_fields
from nexdenoise.io.formats import DEFAULT_FORMAT, FORMATS, WRITABLE_FORMATS, image_suffix
from nexdenoise.io.record import record_path
from nexdenoise.io.writing.derivatives import derivative_fields
from nexdenoise.io.writing.gradients import gradient_files
from nexdenoise.io.writing.results import result_files, result_format

RESULT, NOISE_MAP, REPORT = "--output", "--noise-map", "--report"


class Target(NamedTuple):
    """One result, noise map or report."""

    option: str  # RESULT, NOISE_MAP or REPORT
    scan: FoundScan
    path: Path
    sidecars: Sequence[Path] = ()  # all that is written beside it

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.sidecars]


@dataclass(frozen=True)
class Destinations:
    """What the options name: one file for one scan if it has that file's extension, or else a folder."""

    paths: Mapping[str, Path]  # by option; NOISE_MAP and REPORT may be missing
    format: str | None  # of the results
    is_complex: bool

    def __post_init__(self) -> None:
        output, format = self.paths[RESULT], self.format
        if format not in (None, *WRITABLE_FORMATS):
            raise Refusal(f"--format {format}: unknown format. Choose from {', '.join(WRITABLE_FORMATS)}.")
        if self.is_one_file(RESULT) and format not in (None, result_format(output, self.is_complex).name):
            raise Refusal(f"{output}: its extension contradicts --format {format}. Name a folder, or leave that out.")
        if format:
            result_format(output, self.is_complex, otherwise=FORMATS[format])
        for option, path in self.paths.items():
            if option == NOISE_MAP and image_suffix(path):
                result_format(path, False, option)
            if option == REPORT and image_suffix(path):
                raise Refusal(f"{path}: the report is not an image. End --report in .html, or name a folder.")
            check_writable(path.parent if self.is_one_file(option) else path, option)

    def is_one_file(self, option: str) -> bool:
        path = self.paths[option]
        return path.name.lower().endswith((".html", ".htm")) if option == REPORT else bool(image_suffix(path))

    def is_derivative(self, scan: FoundScan) -> bool:
        """Whether the scan's result is written as part of a BIDS derivative."""
        return bool(scan.bids) and not self.is_one_file(RESULT) and self.format in (None, DEFAULT_FORMAT.name)

    def targets(self, scan: FoundScan) -> list[Target]:
        """All that a scan gets. In a folder, each echo or inversion time has its own images; one report shows all."""
        targets = [self._result(member) for member in self._members(RESULT, scan)]
        for member in self._members(NOISE_MAP, scan) if NOISE_MAP in self.paths else ():
            path = self._path(NOISE_MAP, member, "_noise_map.nii.gz")
            targets.append(Target(NOISE_MAP, member, path, [record_path(path)]))
        if REPORT in self.paths:
            targets.append(Target(REPORT, scan, self._path(REPORT, scan, "_report.html")))
        _check_apart(targets)
        return targets

    def fields(self, scan: FoundScan) -> dict[str, Any]:
        """What the result's sidecar keeps of the source's."""
        return result_fields(scan) | (derivative_fields(scan, self.paths[RESULT]) if self.is_derivative(scan) else {})

    def copied(self, scan: FoundScan) -> dict[str, Path]:
        """The source's files that go beside the result as they are, by their suffixes."""
        contexts = [path for path in scan.first[0].sidecars if path.name.endswith(ASL_CONTEXT)]
        keeps_volumes = scan.result_volumes == scan.first[0].count
        return {ASL_CONTEXT: contexts[0]} if contexts and keeps_volumes and self.is_derivative(scan) else {}

    def remarks(self, scan: FoundScan) -> list[str]:
        """What users must be told about a new result's files."""
        remarks = [part.remark for part in scan.first if part.remark]
        if _needs_sidecar(scan) and not self.is_one_file(RESULT) and not self.format:
            remarks.append(
                "written as NIfTI, as derived DICOM cannot hold all that the analysis of such a series needs. "
                "Give --format dicom for DICOM."
            )
        if scan.kind is SeriesKind.DIFFUSION and ".bvec" not in gradient_files(scan.acquisitions, scan.affine):
            remarks.append("its files give no diffusion directions that can be relied on, so the result has none.")
        return remarks

    def _members(self, option: str, scan: FoundScan) -> Sequence[FoundScan]:
        return [scan] if self.is_one_file(option) else scan.results

    def _path(self, option: str, scan: FoundScan, ending: str) -> Path:
        """The scans of a BIDS dataset keep their folders."""
        path = self.paths[option]
        folder = (path / scan.bids.result).parent if scan.bids else path
        return path if self.is_one_file(option) else folder / f"{scan.name}{ending}"

    def _result(self, scan: FoundScan) -> Target:
        if scan.bids and self.is_derivative(scan):
            path = self.paths[RESULT] / scan.bids.result
        else:
            path = self._path(RESULT, scan, f"_denoised{self._suffix(scan)}")
        gradients = gradient_files(scan.acquisitions, scan.affine) if image_suffix(path) else {}
        return Target(RESULT, scan, path, result_files(path, self.is_complex, [*gradients, *self.copied(scan)])[1:])

    def _suffix(self, scan: FoundScan) -> str:
        own = FORMATS[scan.format]
        is_able = own.write and (own.holds_complex or not self.is_complex) and not _needs_sidecar(scan)
        format = FORMATS[self.format] if self.format else own if is_able else DEFAULT_FORMAT
        if format.is_series and format is not own:
            raise Refusal(
                f"{scan.sources[0]}: not {format.title}, so it names no patient or study. "
                f"Leave out --format {format.name}."
            )
        return format.written_suffixes[0]


def _needs_sidecar(scan: FoundScan) -> bool:
    """Whether its analysis needs the vendor's private headers, which a derived DICOM series cannot keep."""
    return FORMATS[scan.format].is_series and scan.kind in EPI_KINDS


def _check_apart(targets: Sequence[Target]) -> None:
    """Refuse outputs that would be written to one file, or one inside the other."""
    files = [(target.option, file, _place(file)) for target in targets for file in target.files]
    for (option, file, place), (other_option, _, other) in itertools.permutations(files, 2):
        if option != other_option and other.is_relative_to(place):
            raise Refusal(f"{file}: both {option} and {other_option} would write there. Give them different names.")


def _place(path: Path) -> Path:
    return Path(os.path.realpath(path).casefold())  # some file systems ignore case


def check_writable(folder: Path, option: str = RESULT) -> None:
    """Refuse a folder that cannot be made or written to."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise Refusal(f"{existing}: not a folder, so results cannot go in it. Choose another {option}.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise Refusal(f"{existing}: no permission to write there. Choose another {option}.")
