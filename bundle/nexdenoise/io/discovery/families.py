"""Join the echoes or inversion times of one acquisition, to be denoised together."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nexdenoise.io.base import guards
from nexdenoise.io.base.parts import Family, grouped, natural_key
from nexdenoise.io.base.series_kinds import SeriesKind, first_kind
from nexdenoise.io.discovery.found_scan import FoundScan


def join_families(scans: Sequence[tuple[FoundScan, Family | None]]) -> list[FoundScan]:
    """Those that cannot be held in one array stay scans of their own."""
    groups = grouped(
        scans, lambda pair: (pair[1], pair[0].components, pair[0].first[0].patient) if pair[1] else pair[0]
    )
    names = Counter(scan.name.casefold() for scan, _ in scans)
    names.update(family.name.casefold() for (_, family), *others in groups.values() if family and others)
    joined = []
    for group in groups.values():
        members, family = sorted((scan for scan, _ in group), key=lambda scan: natural_key(scan.name)), group[0][1]
        if family and _fit_together(members):
            joined.append(_join(members, family.name if names[family.name.casefold()] == 1 else members[0].name))
        else:
            joined += members
    return sorted(joined, key=lambda scan: scan.name)


def _fit_together(members: Sequence[FoundScan]) -> bool:
    grid = members[0].first[0].grid
    voxels = math.prod(grid.shape) * sum(member.repeat_count for member in members)
    is_odd = any(member.is_long or grid.difference(member.first[0].grid) for member in members)
    return len(members) > 1 and not is_odd and voxels <= guards.MAX_SCAN_VOXELS


def _join(members: Sequence[FoundScan], name: str) -> FoundScan:
    contrasts: list[int] = []
    for member in members:
        start = max(contrasts, default=-1) + 1
        contrasts += [start + contrast for contrast in member.contrasts or (0,) * member.repeat_count]
    return replace(
        members[0],
        name=name,
        first=tuple(part for member in members for part in member.first),
        second=tuple(part for member in members for part in member.second),
        kind=first_kind(member.kind for member in members) or _kind(members),
        contrasts=tuple(contrasts),
        members=tuple(members),
        noise=tuple({scan.first: scan for member in members for scan in member.noise}.values()),
    )


def _kind(members: Sequence[FoundScan]) -> SeriesKind:
    def differ(*names: str) -> bool:
        settings = [member.first[0].contrast for member in members]
        return len({tuple(map(one.get, names)) for one in settings}) > 1

    if differ("inv") or len({member.acquisitions[0].inversion_time for member in members}) > 1:
        return SeriesKind.INVERSION
    return SeriesKind.ECHO if differ("echo", "echo time") else SeriesKind.OTHER
