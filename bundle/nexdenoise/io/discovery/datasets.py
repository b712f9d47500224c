"""The names that the results of a BIDS dataset's scans have in a derivative of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nexdenoise.io.base.bids import BidsPlace, absolute, root_of, split_name
from nexdenoise.io.base.parts import grouped
from nexdenoise.io.discovery.found_scan import FoundScan

_BEFORE_PART = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "mod", "echo", "flip", "inv", "mt")
_FIELD_MAP = re.compile(r"_(phasediff|phase[12]|fieldmap|[TR]B1map|acq-famp.*_TB1(TFL|RFM))\.")


def with_bids_places(scans: Sequence[FoundScan], inputs: Sequence[Path]) -> list[FoundScan]:
    """Give each scan its place, if the input folders are one dataset or lie in one, and a BIDS name fits the scan."""
    folders = [absolute(path) for path in inputs if path.is_dir()]
    roots = {root_of(scan.sources[0]) for scan in scans}
    datasets = [root for root in roots if root and any(folder.is_relative_to(root) for folder in folders)]
    return [replace(scan, bids=_place(scan, datasets[0])) for scan in scans] if len(datasets) == 1 else list(scans)


def _place(scan: FoundScan, root: Path) -> BidsPlace | None:
    """It depends only on the files of the scan's session, so runs on parts of a dataset agree."""
    source = absolute(scan.sources[0])
    entities, suffix = split_name(source)
    runs, run_less = [split_name(part.sources[0]) for part in scan.first], _without(entities, "run", "part")
    is_one_image = all((_without(other, "run", "part"), end) == (run_less, suffix) for other, end in runs)
    neighbours = [split_name(path) for path in _images(source.parent)]
    if root_of(source) != root or not is_one_image or neighbours.count((entities, suffix)) > 1:
        return None
    # Combined runs lose their number, unless another image would then inherit their sidecar.
    own = [_without(other, "part") for other, _ in runs]
    others = (other for other, end in neighbours if end == suffix and _without(other, "part") not in own)
    if len(runs) > 1 and not any(run_less.items() <= other.items() for other in others):
        entities = _without(entities, "run")
    is_split = scan.options.complex_output and suffix not in ("magnitude1", "magnitude2")
    if scan.is_complex and ("part" in entities or is_split):
        before = {key: value for key, value in entities.items() if key in _BEFORE_PART}
        entities = before | {"part": "mag"} | _without(entities, "part")
    result = source.with_name(_result_name(entities, suffix)).relative_to(root).as_posix()
    return BidsPlace(root, result, {path: new.relative_to(root).as_posix() for path, new in _field_maps(scan).items()})


def _field_maps(scan: FoundScan) -> dict[Path, Path]:
    """The session's field maps that are copied with this scan, and their new paths.

    Tools find a map's magnitude by its name, so a map follows that. If no magnitude is denoised, because there is none
    or because --complex needs its phase, the files keep their names and go with every scan.
    """
    source = absolute(scan.sources[0])
    maps: dict[Path, Path] = {}
    in_folder = _images(source.parent.with_name("fmap"))
    for files in grouped(in_folder, lambda path: str(_without(split_name(path)[0], "part"))).values():
        names = {path: split_name(path) for path in files}
        has_phase = any(suffix in ("phase1", "phase2") or "part" in entities for entities, suffix in names.values())
        copies = [path for path in files if _FIELD_MAP.search(path.name)]
        if scan.options.complex_output:
            copies = [path for path in copies if names[path][1] not in ("phase1", "phase2")] if has_phase else files
        magnitudes = [path for path in files if names[path][1].startswith("magnitude") and path not in copies]
        if not magnitudes:
            maps |= {path: path.with_name(path.name.partition(".")[0] + ".nii.gz") for path in copies}
        elif source in magnitudes:
            maps |= {path: path.with_name(_result_name(*names[path])) for path in copies}
    return maps


def _result_name(entities: Mapping[str, str], suffix: str) -> str:
    description = f"{entities['desc']}Denoised" if "desc" in entities else "denoised"
    pairs = (f"{key}-{value}" for key, value in _without(entities, "desc").items())
    return "_".join([*pairs, f"desc-{description}", f"{suffix}.nii.gz"])


def _without(entities: Mapping[str, str], *keys: str) -> dict[str, str]:
    return {key: value for key, value in entities.items() if key not in keys}


def _images(folder: Path) -> list[Path]:
    return sorted(path for pattern in ("sub-*.nii", "sub-*.nii.gz") for path in folder.glob(pattern))
