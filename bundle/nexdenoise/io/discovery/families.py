"""Find the scans that are one series, such as echoes or inversion times, and join them to be denoised together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nexdenoise.io.base import guards
from nexdenoise.io.base.acquisition import rounded, shared_settings, sortable
from nexdenoise.io.base.parts import Candidate, Family, Part, grouped, natural_key
from nexdenoise.io.base.series_kinds import TIMINGS, SeriesKind, first_kind
from nexdenoise.io.discovery.found_scan import BY_OPTION, FoundScan
from nexdenoise.io.discovery.image_names import safe_name
from nexdenoise.io.formats import FORMATS
from nexdenoise.options import Options

# A relaxometry series that was saved as separate scans has at least this many times, and this ratio between them.
_FEWEST_TIMINGS, _LEAST_RANGE = 3, 1.25
_SETUP = """
    Manufacturer ManufacturersModelName MagneticFieldStrength ReceiveCoilName ImageOrientationPatientDICOM
    PulseSequenceName PhaseEncodingDirection
"""


def with_families(
    candidates: Sequence[Candidate], options: Options, position: Callable[[Candidate], int]
) -> list[Candidate]:
    """The candidates, each family's in the order of its volumes. One that has no relatives gets no family.

    `position` gives a candidate's place among the inputs.
    """
    if options.each:
        return [replace(one, family=None) for one in candidates]
    named = grouped(sorted(candidates, key=lambda one: natural_key(one.name)), lambda one: one.family or one).values()
    found = {one: one.family for group in named if len(group) > 1 for one in group}
    ordered = sorted(candidates, key=lambda one: (position(one), _timings(one), natural_key(one.name)))

    def left(is_eligible: Callable[[Part], bool]) -> list[Candidate]:
        return [one for one in ordered if one not in found and all(map(is_eligible, one.parts))]

    for alike in filter(_is_relaxometry, _alike(left(_is_static), lambda one: (one.session, _other_settings(one)))):
        for group in filter(_is_relaxometry, grouped(alike, _setup).values()):  # only now, as it reads DICOM again
            found |= dict.fromkeys(group, Family(group[0].name, None))
    # --series joins the images of each study or folder, and then those that are alone in theirs.
    for key in (lambda one: one.session, lambda one: None) if options.series else ():
        for group in _alike(left(lambda part: part.count == 1 and _is_static(part)), key):
            found |= dict.fromkeys(group if len(group) > 1 else (), Family(group[0].name, BY_OPTION))
    return [replace(one, family=found.get(one)) for one in dict.fromkeys((*found, *candidates))]


def _alike(candidates: Iterable[Candidate], key: Callable[[Candidate], object]) -> list[list[Candidate]]:
    """Groups of one patient, image type and grid that also share `key`."""

    def shared(candidate: Candidate) -> tuple[object, ...]:
        part = candidate.parts[0]
        image_type = candidate.family.key if candidate.family and FORMATS[part.format].find_scans else None
        return (
            key(candidate),
            part.patient,
            part.component,
            image_type,
            part.grid.shape,
            *part.grid.affine.round(1).flat,
        )

    return list(grouped(candidates, shared).values())


def _timings(candidate: Candidate) -> tuple[tuple[float, str], ...]:
    return tuple(sortable(rounded(candidate.parts[0].contrast.get(name))) for name in TIMINGS)


def _other_settings(candidate: Candidate) -> frozenset[tuple[str, object]]:
    settings = shared_settings([part.contrast for part in candidate.parts]) | dict(candidate.parts[0].agent)
    return frozenset((name, name in TIMINGS or rounded(value)) for name, value in settings.items())


def _setup(candidate: Candidate) -> str:
    """What tells apart scans of different sequences or visits that were resampled to one grid."""
    fields = candidate.parts[0].fields()
    return str([fields.get(name) for name in _SETUP.split()])


def _is_relaxometry(group: Sequence[Candidate]) -> bool:
    """Most have a time of their own, over a wide range, unlike the scans of a cohort whose protocol varies a little."""
    for name in ("echo time", "inversion time", "spin-lock time"):
        times = {rounded(one.parts[0].contrast.get(name)) for one in group}
        are_many = None not in times and len(times) >= max(_FEWEST_TIMINGS, len(group) / 2)
        if are_many and max(times) > _LEAST_RANGE * min(times):
            return True
    return False


def _is_static(part: Part) -> bool:
    """Whether it is not marked as a series of its own, such as an fMRI run."""
    return part.series in (None, SeriesKind.SPIN_LOCK)


def join_families(scans: Sequence[FoundScan]) -> list[FoundScan]:
    """One scan for each family. Members that cannot be held in one array stay scans of their own."""
    groups = grouped(scans, lambda scan: (scan.family or scan, scan.components, scan.first[0].patient)).values()
    names = {first: safe_name(first.family.name) for first, *others in groups if first.family and others}
    uses = Counter(name.casefold() for name in (*names.values(), *(scan.name for scan in scans)))
    joined = []
    for members in groups:
        name = names.get(members[0], "")
        is_unique = name and uses[name.casefold()] == 1
        joined += [_join(members, name if is_unique else members[0].name)] if _fit_together(members) else members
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
    settings = [member.first[0].contrast for member in members]
    varying = (kind for name, kind in TIMINGS.items() if len({rounded(one.get(name)) for one in settings}) > 1)
    return first_kind(varying) or SeriesKind.OTHER
