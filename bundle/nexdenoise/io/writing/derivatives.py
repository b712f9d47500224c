"""What makes a folder of results a BIDS derivative: its description, and what BIDS asks of each sidecar."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import DESCRIPTION, BidsPlace, absolute
from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.discovery.found_scan import FoundScan
from nexdenoise.io.discovery.sidecar_files import read_json
from nexdenoise.io.writing.atomic import atomic_path, claimed

_BIDS_VERSION = "1.10.0"
_SOURCE = "source"  # the input dataset's name in links
# BIDS has no names for noise maps, reports and the results of scans that break its rules. Nor does it let gradients
# and labels share their image's name, as other tools need; the validator still checks them against it.
_IGNORED = "*_noise_map.* *_report.html *_denoised *_denoised.* *.bval *.bvec *_aslcontext.tsv"
_OF_A_DERIVED_SOURCE = ("SkullStripped", "SpatialReference", "Resolution")


def check_ours(output: Path, root: Path) -> None:
    """Results are never mixed into the input dataset, nor into another program's."""
    if not (output / DESCRIPTION).exists():
        return
    makers = read_json(output / DESCRIPTION).get("GeneratedBy")
    is_ours = isinstance(makers, list) and any(isinstance(one, dict) and one.get("Name") == PROGRAM for one in makers)
    if not is_ours or output.samefile(root):
        raise Refusal(
            f"{output}: a BIDS dataset already, and results go in one of their own. "
            f"Give --output {root / 'derivatives' / PROGRAM}, or another folder."
        )


def describe_dataset(output: Path, root: Path, version: str, other_outputs: Iterable[Path]) -> None:
    """What the files say already is kept, since users add to them."""
    description = {
        "Name": f"Denoised by {PROGRAM}",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": PROGRAM, "Version": version}],
        **({"DatasetLinks": {_SOURCE: link}} if (link := _link(output, root)) else {}),
    }
    within = (path for path in map(absolute, other_outputs) if absolute(output) in path.parents)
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
    with atomic_path(path) as file:
        file.write_text(text + "\n", encoding="utf-8")


def derivative_fields(scan: FoundScan, place: BidsPlace, output: Path) -> dict[str, Any]:
    sidecars = (path for path in scan.first[0].sidecars if path.suffix.lower() == ".json")
    stated = {key: value for path in sidecars for key, value in read_json(path).items()}
    fields = {"SkullStripped": False} | {key: stated[key] for key in _OF_A_DERIVED_SOURCE if key in stated}
    if targets := _intended_for(stated.get("IntendedFor", []), place):
        fields["IntendedFor"] = targets
    if _link(output, place.root):
        sources = (absolute(path).relative_to(place.root).as_posix() for path in scan.sources)
        fields["Sources"] = [f"bids:{_SOURCE}:{source}" for source in sources]
    return fields


def _intended_for(targets: Any, place: BidsPlace) -> list[str]:
    """The results of the images that a field map or an M0 scan is meant for."""
    subject = place.result.partition("/")[0]
    names = map(str, targets if isinstance(targets, list) else [targets])
    paths = (name.removeprefix("bids::") if name.startswith("bids::") else f"{subject}/{name}" for name in names)
    results = dict.fromkeys(place.renamed.get(place.root / path) for path in paths)
    return [f"bids::{result}" for result in results if result]


def _link(output: Path, root: Path) -> str | None:
    """Only from within the dataset: the names of folders around it can hold patient details."""
    return Path(os.path.relpath(root, output)).as_posix() if absolute(output).is_relative_to(root) else None
