"""A scan that is known from its headers, and the checks that its parts fit together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import contrast_difference
from nexdenoise.io.base.bids import BidsPlace
from nexdenoise.io.base.guards import check_grid, check_size
from nexdenoise.io.base.parts import Candidate, Component, Family, Part, size_text
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.io.discovery.contrasts import find_contrasts
from nexdenoise.io.discovery.loading import RepeatReader, by_volume
from nexdenoise.io.formats import FORMATS
from nexdenoise.options import Options
from nexdenoise.scan import MAX_REPEATS, Acquisition, Scan

BY_OPTION = "--series"  # the key of a family that nothing but this option holds together


@dataclass(frozen=True, eq=False)
class FoundScan:
    """A scan known from its headers. `load` reads the voxels, and may still refuse them."""

    name: str  # unique in its survey, stable and safe as a file name
    subject: str  # a hash, equal for the scans of one patient
    first: tuple[Part, ...] = field(repr=False)  # magnitude, real or complex
    second: tuple[Part, ...] = field(repr=False)  # phase or imaginary, if any
    options: Options = field(repr=False)
    kind: SeriesKind | None = None  # None for repeats of one image
    contrasts: tuple[int, ...] = field(default=(), repr=False)  # as in Scan
    members: tuple["FoundScan", ...] = field(default=(), repr=False)  # its echoes or the like, if each has a result
    noise: tuple["FoundScan", ...] = field(default=(), repr=False)  # its noise scans
    family: Family | None = field(default=None, repr=False)  # of the scans that it is denoised together with
    bids: BidsPlace | None = field(default=None, repr=False)

    @property
    def results(self) -> tuple["FoundScan", ...]:
        """The scans that each get a result in an output folder: its echoes or inversion times, or itself."""
        return self.members or (self,)

    @property
    def result_volumes(self) -> int:
        """How many volumes the denoised image has."""
        return self.repeat_count if self.options.each else max(self.contrasts, default=0) + 1

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.first + self.second

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(path for part in self.parts for path in part.sources))

    @property
    def sidecars(self) -> tuple[Path, ...]:
        """The other files that the result depends on: sidecars, gradient tables and noise scans."""
        own = (path for part in self.parts for path in part.sidecars)
        return tuple(dict.fromkeys((*own, *(path for noise in self.noise for path in noise.sources + noise.sidecars))))

    @property
    def format(self) -> str:
        return self.first[0].format

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.first[0].grid.shape

    @property
    def affine(self) -> np.ndarray:
        return self.first[0].grid.affine

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.first[0].grid.spacing

    @property
    def repeat_count(self) -> int:
        return _count(self.first)

    @property
    def components(self) -> tuple[Component, ...]:
        return tuple(dict.fromkeys(part.component for part in self.parts))

    @property
    def is_complex(self) -> bool:
        return bool(self.second) or self.components == (Component.COMPLEX,)

    @property
    def is_time_series(self) -> bool:
        """Whether it is fMRI or ASL, whose users test for changes over time."""
        return self.kind in (SeriesKind.FMRI, SeriesKind.ASL)

    @property
    def description(self) -> str:
        """For example: 2 complex repeats (real + imaginary), 224×224×168 voxels of 0.714×0.714×0.714 mm."""
        count, first = self.repeat_count, self.first[0]
        noun = ("volume" if self.options.each or self.kind else "repeat") + "s" * (count > 1)
        values = "complex" if self.is_complex else self.components[0]
        text = f"{count} {values} {noun}" + f" ({' + '.join(self.components)})" * bool(self.second)
        if self.kind:
            text = f"{self.kind} series of {text}".removeprefix(f"{SeriesKind.OTHER} ")
            text += f" in {self.result_volumes} contrasts" * (self.result_volumes < count)
        noise = sum(scan.repeat_count for scan in self.noise)
        remarks = {
            f"{size_text(self.shape)} voxels of {size_text(self.spacing)} mm": True,
            "orientation and position assumed": not first.is_oriented,
            f"as {len(self.members)} results": 1 < len(self.members) < self.result_volumes,
            f"marked {first.label}": first.label and not (self.members or self.name.endswith(first.label)),
            f"with a noise scan of {noise} volume{'s' * (noise > 1)}": noise,
        }
        return ", ".join([text, *(remark for remark, applies in remarks.items() if applies)])

    @property
    def acquisitions(self) -> tuple[Acquisition, ...]:
        """One for each volume."""
        stated = ((part, one) for part in self.first for one in part.acquisitions or (Acquisition(),) * part.count)
        return tuple(replace(one, is_ratio=part.is_uniform) for part, one in stated)

    @property
    def is_long(self) -> bool:
        """Whether its repeats are too many to load at once."""
        return self.repeat_count > MAX_REPEATS and not (self.options.each or self.kind)

    def load(self) -> Scan:
        """Read all the volumes."""
        (scan,) = self.load_groups(self.repeat_count)
        return replace(scan, contrasts=self.contrasts)

    def part_of(self, scan: Scan, member: "FoundScan") -> tuple[Scan, int | slice]:
        """The part of the loaded `scan` that is `member`, and its index in the denoised image."""
        before = self.members[: self.members.index(member)] if member in self.members else ()
        start, first = sum(one.repeat_count for one in before), sum(one.result_volumes for one in before)
        own = slice(start, start + member.repeat_count)
        part = replace(
            scan,
            name=member.name,
            repeats=scan.repeats[own],
            header=scan.header[own],
            acquisitions=scan.acquisitions[own],
            contrasts=() if self.options.each else member.contrasts,
        )
        return part, slice(first, first + member.result_volumes) if member.kind or self.options.each else first

    def load_groups(self, size: int) -> Iterator[Scan]:
        """Read the volumes in order, at most `size` at a time, so that a long scan need not fit in memory."""
        check_size(self.sources[0], self.shape, min(size, self.repeat_count))
        reader = RepeatReader(self.first, self.second, self.options.phase_units)
        parts, acquisitions = by_volume(self.first), self.acquisitions
        noise = [scan.load().repeats for scan in self.noise]
        if not all(scan.is_complex for scan in self.noise):
            noise = [np.abs(volumes) if np.iscomplexobj(volumes) else volumes for volumes in noise]
        for start in range(0, len(parts), size):
            group = slice(start, start + size)
            yield Scan(
                reader.read(len(parts[group])),
                self.affine,
                self.name,
                self.sources,
                tuple(part.header for part in parts[group]),
                acquisitions[group],
                is_time_series=self.is_time_series,
                noise_volumes=np.concatenate(noise) if noise else None,
                sigma=_implied_sigma(parts[group]),
            )


def assemble(candidate: Candidate, options: Options) -> FoundScan:
    """Check a candidate's parts and make a scan of them."""
    _check_one_patient(candidate.parts)
    first, second = _choose_components(candidate.parts, options)
    reference = first[0]
    is_loaded_in_groups = options.as_repeats and not options.each
    check_grid(reference.sources[0], reference.grid, 1 if is_loaded_in_groups else _count(first))
    for part in first + second:
        if difference := reference.grid.difference(part.grid):
            raise Refusal(
                f"{part.sources[0]}: not on the grid of {reference.sources[0]} ({difference}). "
                "Repeats and parts must share one grid: check for missing slices, or denoise each on its own."
            )
    if second:
        _check_partners(first, second)
    noise = tuple(assemble(one, noise_options(options)) for one in candidate.noise)
    for scan in noise:
        if difference := scan.first[0].grid.difference(reference.grid):
            raise Refusal(
                f"{scan.sources[0]}: this noise scan is not on the grid of {reference.sources[0]} ({difference}). "
                "Move it to a folder that is no input, or give the right one with --noise-scan."
            )
    name, subject, family = candidate.name, candidate.subject, candidate.family
    kind, contrasts = find_contrasts(first, options, has_siblings=family is not None and family.key != BY_OPTION)
    return FoundScan(name, subject, first, second, options, kind, contrasts, noise=noise, family=family)


def noise_options(options: Options) -> Options:
    """The options with which a noise scan is read: its volumes need not share their settings."""
    return Options(each=True, phase_units=options.phase_units, ignore_phase=options.ignore_phase)


def _implied_sigma(volumes: Sequence[Part]) -> np.ndarray | None:
    """The root mean square of the parts' σ maps, if every part has one. Call it once their voxels have been read."""
    maps = [sigma for part in set(volumes) if part.sigma and (sigma := part.sigma()) is not None]
    return np.sqrt(np.mean(np.square(maps), axis=0)) if len(maps) == len(set(volumes)) else None


def _count(parts: Sequence[Part]) -> int:
    return sum(part.count for part in parts)


def _choose_components(parts: Sequence[Part], options: Options) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
    magnitude, phase, real, imaginary, whole = (
        tuple(part for part in parts if part.component is component) for component in Component
    )
    if options.ignore_phase:
        if magnitude:
            return magnitude, ()
        raise Refusal(f"{parts[0].sources[0]}: no magnitude image for --ignore-phase to use. Leave that option out.")
    if whole:
        if other := next((part for part in parts if part not in whole), None):
            raise Refusal(
                f"{other.sources[0]}: a {other.component} image, while {whole[0].sources[0]} is complex. "
                "Give every repeat in the same form."
            )
        return whole, ()
    alternative = ", or give --ignore-phase to use the magnitude alone" if magnitude else ""
    pairs = [pair for pair in ((real, imaginary), (magnitude, phase)) if all(pair)]
    if pairs:
        # Both pairs give the same image, so take the more complete one.
        chosen = max(pairs, key=lambda pair: min(map(_count, pair)))
        fullest = max((magnitude, phase, real, imaginary), key=_count)
        fewest = min(chosen, key=_count)
        if _count(fullest) > _count(fewest):
            raise Refusal(
                f"{fewest[0].sources[0]}: {_count(fewest)} {fewest[0].component} volume(s) for {_count(fullest)} "
                f"{fullest[0].component} volume(s). Add the missing ones{alternative}."
            )
        return chosen
    if real and not (magnitude or phase):
        return real, ()  # a signed image
    for present, missing in ((real, "imaginary part"), (imaginary, "real part"), (phase, "magnitude")):
        if present:
            if not magnitude and FORMATS[present[0].format].read_header:
                alternative = f", or rename the file or its folder if it is no {present[0].component} part"
            raise Refusal(
                f"{present[0].sources[0]}: the {present[0].component} part of an image whose {missing} is missing. "
                f"Add the {missing}{alternative}."
            )
    return magnitude, ()


def _check_one_patient(parts: Sequence[Part]) -> None:
    known = [part for part in parts if part.patient]
    for part in known:
        if part.patient != known[0].patient:
            raise Refusal(
                f"{part.sources[0]}: from another patient than {known[0].sources[0]}. "
                "Give their folder, without --as-repeats, to get one result for each."
            )


def _check_partners(first: Sequence[Part], second: Sequence[Part]) -> None:
    for part, partner in zip(by_volume(first), by_volume(second), strict=True):
        difference = contrast_difference(part.contrast, partner.contrast)
        if part.repeat_number and partner.repeat_number and part.repeat_number != partner.repeat_number:
            difference = f"repeat number ({part.repeat_number} against {partner.repeat_number})"
        if difference:
            raise Refusal(
                f"{partner.sources[0]}: not the {partner.component} part of {part.sources[0]}, as they differ in "
                f"{difference}. Give parts of the same acquisition."
            )
