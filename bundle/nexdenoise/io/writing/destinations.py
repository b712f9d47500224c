"""The path of each scan's result, and the checks on what is there already."""

import itertools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import ASL_CONTEXT, BidsPlace
from nexdenoise.io.base.identity import FileIdentity
from nexdenoise.io.base.series_kinds import EPI_KINDS, SeriesKind
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.result_fields import result_fields
from nexdenoise.io.discovery.survey import Survey
from nexdenoise.io.formats import DEFAULT_FORMAT, FORMATS, WRITABLE_FORMATS, image_suffix
from nexdenoise.io.record import is_whole, read_record, recorded_files
from nexdenoise.io.writing.derivatives import check_ours, copy_field_maps, derivative_fields, describe_dataset
from nexdenoise.io.writing.gradients import gradient_files
from nexdenoise.io.writing.results import already_exists, refuse_input, result_files, result_format


class Output(ABC):
    """What an option such as --output names: one file for one scan, or a folder with a file for each scan."""

    option: str

    def __init__(self, output: Path, is_one_file: bool, overwrite: bool) -> None:
        self.output, self.is_one_file, self.overwrite = output, is_one_file, overwrite
        self._inputs: set[FileIdentity] = set()

    def protect_inputs(self, survey: Survey) -> None:
        """Remember the survey's files, so that none is overwritten."""
        files = [*survey.files, *(path for scan in survey.scans for path in scan.sources + scan.sidecars)]
        self._inputs = {FileIdentity(path) for path in files if path.exists()}

    def refuse_inputs(self, targets: Iterable[Path]) -> None:
        for target in targets:
            refuse_input(target, self._inputs, self.option)

    def targets(self, scan: FoundScan) -> list["Target"]:
        """The files for a scan. In a folder, each echo or inversion time has its own."""
        return [Target(self, one, self.path_for(one)) for one in ((scan,) if self.is_one_file else scan.results)]

    def files_of(self, path: Path, scan: FoundScan) -> list[Path]:
        """The file at `path`, and those that are written beside it."""
        return [path]

    def folder_for(self, scan: FoundScan) -> Path:
        """The scans of a BIDS dataset keep their folders."""
        return (self.output / scan.bids.result).parent if scan.bids else self.output

    @abstractmethod
    def path_for(self, scan: FoundScan) -> Path:
        """Where the scan's file goes."""

    @abstractmethod
    def check_free(self, path: Path, scan: FoundScan) -> None:
        """Refuse what is at `path`, unless it is to be replaced, or is ours and to be compared."""

    @abstractmethod
    def check_up_to_date(
        self, path: Path, origin: Mapping[str, Any], get_provenance: Callable[[], Mapping[str, Any]]
    ) -> None:
        """Refuse an existing file unless it is what this run would make. `get_provenance` may load the model."""


class Target(NamedTuple):
    """One file that is to be written for a scan."""

    output: Output
    scan: FoundScan
    path: Path


class Destinations(Output):
    """An output that ends in an image extension is one file; any other is a folder with a result for each scan."""

    option, ending = "--output", "_denoised"
    has_gradients = True

    def __init__(self, output: Path, format: str | None, is_complex: bool, overwrite: bool) -> None:
        super().__init__(output, bool(image_suffix(output)), overwrite)
        self.format, self.is_complex = format, is_complex
        if format is not None and format not in WRITABLE_FORMATS:
            raise Refusal(f"--format {format}: unknown format. Choose from {', '.join(WRITABLE_FORMATS)}.")
        if self.is_one_file:
            if format not in (None, result_format(output, is_complex, self.option).name):
                raise Refusal(
                    f"{output}: its extension contradicts --format {format}. Name a folder, or leave that out."
                )
        elif format:
            result_format(output, is_complex, self.option, FORMATS[format])
        check_writable(output.parent if self.is_one_file else output, self.option)

    def protect_inputs(self, survey: Survey) -> None:
        super().protect_inputs(survey)
        if place := next(filter(None, map(self.bids_place, survey.scans)), None):
            check_ours(self.output, place.root)

    def bids_place(self, scan: FoundScan) -> BidsPlace | None:
        """Its place, if it is written as part of a BIDS derivative."""
        return scan.bids if not self.is_one_file and self.format in (None, DEFAULT_FORMAT.name) else None

    def path_for(self, scan: FoundScan) -> Path:
        if place := self.bids_place(scan):
            return self.output / place.result
        path = (
            self.output if self.is_one_file else self.folder_for(scan) / f"{scan.name}{self.ending}{self._suffix(scan)}"
        )
        result_format(path, self.is_complex, self.option)
        return path

    def fields(self, scan: FoundScan) -> dict[str, Any]:
        """What the result's sidecar keeps of the source's."""
        place = self.bids_place(scan)
        return result_fields(scan) | (derivative_fields(scan, self.output) if place else {})

    def copied(self, scan: FoundScan) -> dict[str, Path]:
        """The source's files that go beside the result as they are, by their suffixes."""
        contexts = [path for path in scan.first[0].sidecars if path.name.endswith(ASL_CONTEXT)]
        keeps_volumes = scan.result_volumes == scan.first[0].count
        return {ASL_CONTEXT: contexts[0]} if contexts and keeps_volumes and self.bids_place(scan) else {}

    def describe(
        self, scan: FoundScan, others: Iterable[Output], get_provenance: Callable[[], Mapping[str, Any]]
    ) -> None:
        """Once a result is there, make its folder a BIDS derivative if it is to be one, and copy its field maps."""
        if place := self.bids_place(scan):
            describe_dataset(self.output, place.root, get_provenance()["version"], (one.output for one in others))
            for result in scan.results:
                copy_field_maps(result, self.output, self.overwrite)

    def check_free(self, path: Path, scan: FoundScan) -> None:
        _, *sidecars = self.files_of(path, scan)
        contents = list(path.iterdir()) if path.is_dir() else []
        self.refuse_inputs((path, *sidecars, *contents))
        is_series = not image_suffix(path)
        is_ours = all(re.fullmatch(r"\d+\.dcm|\.DS_Store", file.name) for file in contents)
        if any(map(Path.is_dir, sidecars)) or (path.exists() and (path.is_dir() != is_series or not is_ours)):
            raise Refusal(
                f"{path}: something other than a result is in the way. Move it, or choose another {self.option}."
            )
        if not self.overwrite:
            recorded = recorded_files(path)
            if os.path.lexists(path) and (self.is_one_file or not recorded):
                raise already_exists(path, option=self.option)
            for sidecar in sidecars:
                if sidecar.exists() and sidecar not in recorded:
                    raise already_exists(sidecar, option=self.option)

    def files_of(self, path: Path, scan: FoundScan) -> list[Path]:
        gradients = gradient_files(scan.acquisitions, scan.affine) if self.has_gradients and image_suffix(path) else {}
        return result_files(path, self.is_complex, [*gradients, *self.copied(scan)])

    def remarks(self, scan: FoundScan) -> list[str]:
        """What users must be told about a new result's files."""
        remarks = [part.remark for part in scan.first if part.remark]
        if _needs_sidecar(scan) and not self.is_one_file and not self.format:
            remarks.append(
                "written as NIfTI, as derived DICOM cannot hold all that the analysis of such a series needs. "
                "Give --format dicom for DICOM."
            )
        if scan.kind is SeriesKind.DIFFUSION and ".bvec" not in gradient_files(scan.acquisitions, scan.affine):
            remarks.append("its files give no diffusion directions that can be relied on, so the result has none.")
        return remarks

    def check_up_to_date(
        self, path: Path, origin: Mapping[str, Any], get_provenance: Callable[[], Mapping[str, Any]]
    ) -> None:
        record = read_record(path) or {}
        if not is_whole(path, record):
            raise already_exists(path, ", but has been changed or cut short", self.option)
        if record.get("input") != origin["input"]:
            raise already_exists(path, ", made from other input", self.option)
        provenance = json.loads(json.dumps(get_provenance()))
        if any(record.get(key) != value for key, value in provenance.items()):
            raise already_exists(path, ", made with other weights, options or version", self.option)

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


def check_apart(targets: Sequence[Target]) -> None:
    """Refuse outputs that would be written to one file, or one inside the other."""
    files = [
        (output.option, file, _place(file)) for output, scan, path in targets for file in output.files_of(path, scan)
    ]
    for (option, file, place), (other_option, _, other) in itertools.permutations(files, 2):
        if option != other_option and other.is_relative_to(place):
            raise Refusal(f"{file}: both {option} and {other_option} would write there. Give them different names.")


def _place(path: Path) -> Path:
    return Path(os.path.realpath(path).casefold())  # some file systems ignore case


def check_writable(folder: Path, option: str = "--output") -> None:
    """Refuse a folder that cannot be made or written to."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise Refusal(f"{existing}: not a folder, so results cannot go in it. Choose another {option}.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise Refusal(f"{existing}: no permission to write there. Choose another {option}.")
