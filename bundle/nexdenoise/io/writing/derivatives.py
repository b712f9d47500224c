"""What makes a folder of results a BIDS derivative: its description, and what BIDS asks of each sidecar."""

import gzip
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import (
    DESCRIPTION,
    GRADIENT_SUFFIXES,
    BidsPlace,
    absolute,
    acquisition_fields,
    phase_path,
    root_of,
)
from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.base.guards import reading
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.sidecar_files import read_fields, read_json, sidecars_of
from nexdenoise.io.discovery.survey import find_scans
from nexdenoise.io.record import companion_path, digest_of_files, is_whole, make_record, read_record, record_path
from nexdenoise.io.writing.atomic import claimed, staged
from nexdenoise.io.writing.results import already_exists
from nexdenoise.options import Options

_BIDS_VERSION = "1.10.0"
_SOURCE = "source"  # the input dataset's name in links
# BIDS has no names for noise maps, reports and the results of scans that break its rules. Nor does it let gradients
# and labels share their image's name, as other tools need; the validator still checks them against it.
_IGNORED = "*_noise_map.* *_report.html *_denoised *_denoised.* *.bval *.bvec *_aslcontext.tsv"
_OF_A_DERIVED_SOURCE = ("SkullStripped", "SpatialReference", "Resolution")


def check_ours(output: Path, root: Path) -> None:
    """Refuse an output folder that is the input dataset, or another program's."""
    if not (output / DESCRIPTION).exists():
        return
    makers = read_json(output / DESCRIPTION).get("GeneratedBy")
    is_ours = isinstance(makers, list) and any(isinstance(one, dict) and one.get("Name") == PROGRAM for one in makers)
    if not is_ours or output.samefile(root):
        raise Refusal(
            f"{output}: a BIDS dataset already, and results go in one of their own. "
            f"Give --output {root / 'derivatives' / PROGRAM}, or another folder."
        )


def complete_derivative(scan: FoundScan, output: Path, outputs: Iterable[Path], version: str, overwrite: bool) -> None:
    """Once a scan's result is in `output`, describe that as a dataset and copy the scan's field maps to it.

    `outputs` are all the paths that the run writes to, and `version` is this program's.
    """
    assert scan.bids
    _describe_dataset(output, scan.bids.root, version, outputs)
    for result in scan.results:
        _copy_field_maps(result, output, overwrite)


def _describe_dataset(output: Path, root: Path, version: str, outputs: Iterable[Path]) -> None:
    """Write dataset_description.json and .bidsignore. What users have added to them is kept."""
    description = {
        "Name": f"Denoised by {PROGRAM}",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": PROGRAM, "Version": version}],
        **({"DatasetLinks": {_SOURCE: link}} if (link := _link(output, root)) else {}),
    }
    within = (path for path in map(absolute, outputs) if absolute(output) in path.parents)
    folders = (path.relative_to(absolute(output)).parts[0] for path in within)
    patterns = [*_IGNORED.split(), *(f"/{name}" for name in folders if not name.startswith("sub-"))]
    ignore_file = output / ".bidsignore"
    with claimed(output / DESCRIPTION, ignore_file):
        if not (output / DESCRIPTION).exists():
            _write(output / DESCRIPTION, json.dumps(description, indent=2))
        lines = ignore_file.read_text(encoding="utf-8").splitlines() if ignore_file.exists() else []
        if missing := [pattern for pattern in dict.fromkeys(patterns) if pattern not in lines]:
            _write(ignore_file, "\n".join(lines + missing))


def _write(path: Path, text: str) -> None:
    with staged(path) as file:
        file.write_text(text + "\n", encoding="utf-8")


def derivative_fields(scan: FoundScan, output: Path) -> dict[str, Any]:
    """The fields that BIDS asks of the sidecar of this scan's result."""
    return _bids_fields(read_fields(scan.first[0].sidecars), scan.sources, scan, output)


def _copy_field_maps(scan: FoundScan, output: Path, overwrite: bool) -> None:
    """Copy the field maps that go with a scan, unchanged, and give each a sidecar whose links lead to results."""
    for source, name in scan.bids.field_maps.items() if scan.bids else ():
        target, sidecars = output / name, sidecars_of(source, ".json")
        with reading(source, "an image"):
            origin, content = {"sha256": digest_of_files([source, *sidecars])}, source.read_bytes()
        stated = read_fields(sidecars)
        with claimed(target):
            record = read_record(target) or {}
            if record.get("input") == origin and is_whole(target, record) and not overwrite:
                continue
            if (target.exists() or (record_path(target).exists() and not record)) and not overwrite:
                raise already_exists(target, ", but is no copy of the dataset's field map")
            fields = acquisition_fields(stated) | _bids_fields(stated, [source], scan, output)
            fields |= {key: stated[key] for key in ("Units",) if key in stated}
            fields |= {"Description": "Copied unchanged from the source dataset.", "input": origin}
            for suffix in GRADIENT_SUFFIXES:
                for table in sidecars_of(source, suffix)[-1:]:
                    _write(companion_path(target, suffix), table.read_text(encoding="utf-8-sig").rstrip())
            with staged(target) as image, staged(record_path(target)) as sidecar:
                image.write_bytes(content if source.suffix == ".gz" else gzip.compress(content, mtime=0))
                sidecar.write_text(make_record(target, image, fields, {}), encoding="utf-8")


def _bids_fields(stated: Mapping[str, Any], sources: Iterable[Path], scan: FoundScan, output: Path) -> dict[str, Any]:
    assert scan.bids
    fields = {"SkullStripped": False} | {key: stated[key] for key in _OF_A_DERIVED_SOURCE if key in stated}
    if targets := _intended_for(stated.get("IntendedFor", []), scan.bids, scan.options):
        fields["IntendedFor"] = targets
    if _link(output, root := scan.bids.root):
        fields["Sources"] = [f"bids:{_SOURCE}:{absolute(path).relative_to(root).as_posix()}" for path in sources]
    return fields


def _intended_for(targets: Any, place: BidsPlace, options: Options) -> list[str]:
    """The results of the images that a field map or an M0 scan is meant for, whether or not this run makes them."""
    subject = place.result.partition("/")[0]
    names = map(str, targets if isinstance(targets, list) else [targets])
    paths = [place.root / (name[6:] if name.startswith("bids::") else f"{subject}/{name}") for name in names]
    options = replace(options, as_repeats=False, phase_units=None, participant_label=())
    results: dict[Path, list[Path | None]] = {}
    for folder in {path.parent for path in paths if root_of(path) == place.root and path.parent.is_dir()}:
        for scan in (result for found in find_scans([folder], options).scans for result in found.results):
            if scan.bids:
                result = Path(scan.bids.result)
                phase = phase_path(result) if options.complex_output and scan.is_complex else None
                results |= {source: [result, phase] for source in scan.sources}
    return list(dict.fromkeys(f"bids::{file.as_posix()}" for path in paths for file in results.get(path, ()) if file))


def _link(output: Path, root: Path) -> str | None:
    """The relative path to the input dataset, if the output lies in it. Folders outside it can name the patient."""
    return Path(os.path.relpath(root, output)).as_posix() if absolute(output).is_relative_to(root) else None
