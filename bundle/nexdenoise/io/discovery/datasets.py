"""The scans of a BIDS dataset, and the names of their results in a derivative of it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nexdenoise.io.base.bids import BidsPlace, absolute, root_of
from nexdenoise.io.base.parts import grouped
from nexdenoise.io.discovery.found_scan import FoundScan

_RUN = re.compile(r"_run-\d+(?=_)")


def with_bids_places(scans: Sequence[FoundScan], inputs: Sequence[Path]) -> list[FoundScan]:
    """Only if the input folders are one dataset, or lie in one. A scan that no BIDS name fits gets no place."""
    folders = [absolute(path) for path in inputs if path.is_dir()]
    by_root = grouped(scans, lambda scan: root_of(scan.sources[0]))
    roots = [root for root in by_root if root and any(folder.is_relative_to(root) for folder in folders)]
    if len(roots) != 1:
        return list(scans)
    results = _results(by_root[roots[0]], roots[0])
    renamed = {absolute(source): result for scan, result in results.items() for source in scan.sources}
    return [
        replace(scan, bids=BidsPlace(roots[0], results[scan], renamed)) if scan in results else scan for scan in scans
    ]


def _results(scans: Sequence[FoundScan], root: Path) -> dict[FoundScan, str]:
    """Runs that are combined lose their number, unless the result must be told from that of other runs."""
    runs = {scan: [_result_alone(scan, part.sources[0], root) for part in scan.first] for scan in scans}
    results = {}
    for joined, alike in grouped(scans, lambda scan: _RUN.sub("", runs[scan][0])).items():
        firsts = [runs[scan][0] for scan in alike]
        for scan, first in zip(alike, firsts, strict=True):
            if firsts.count(first) == 1 and all(_RUN.sub("", run) == joined for run in runs[scan]):
                results[scan] = joined if len(alike) == 1 < len(runs[scan]) else first
    return results


def _result_alone(scan: FoundScan, source: Path, root: Path) -> str:
    *pairs, suffix = source.name.partition(".")[0].split("_")
    entities = {key: value for key, _, value in (pair.partition("-") for pair in pairs)}
    if scan.is_complex and "part" in entities:
        entities["part"] = "" if scan.options.complex_output else "mag"
    earlier = entities.pop("desc", None)
    entities["desc"] = f"{earlier}Denoised" if earlier else "denoised"  # BIDS puts it last
    name = "_".join([*(f"{key}-{value}" for key, value in entities.items() if value), f"{suffix}.nii.gz"])
    return absolute(source).with_name(name).as_posix().removeprefix(root.as_posix()).lstrip("/")
