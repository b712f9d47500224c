"""Find the scans among files and folders, mostly from their headers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.base.bids import absolute
from nexdenoise.io.base.format import InputFile, Inventory, PassedOver, Refused
from nexdenoise.io.base.nex_layout import with_nex_places
from nexdenoise.io.base.parts import Candidate, Component, Family, Part, grouped, natural_key, opaque_key
from nexdenoise.io.base.phase import PHASE_UNITS
from nexdenoise.io.discovery.datasets import with_bids_places
from nexdenoise.io.discovery.families import join_families, with_families
from nexdenoise.io.discovery.found_scan import FoundScan, assemble, noise_options
from nexdenoise.io.discovery.image_files import find_image_scans
from nexdenoise.io.discovery.image_names import safe_name
from nexdenoise.io.discovery.noise_scans import attach_noise_scans, noise_files_beside
from nexdenoise.io.discovery.walk import entry_point, list_files
from nexdenoise.io.formats import FORMATS, titles
from nexdenoise.io.record import read_record, record_path, recorded_files
from nexdenoise.options import DEFAULT_OPTIONS, Options, files_of
from nexdenoise.scan import Scan

_B0_THRESHOLD = 50  # s/mm²; smaller b-values may come without a direction


@dataclass(frozen=True)
class Survey:
    """What a set of inputs holds: scans, files that are not used, and refusals."""

    inputs: tuple[Path, ...]
    scans: list[FoundScan]
    passed_over: list[PassedOver]
    unused_images: list[PassedOver]  # the MR images among passed_over, such as a velocity map
    refused: list[Refused]
    files: list[Path]  # every file seen, except earlier results; none may be overwritten
    options: Options

    def require_scans(self) -> None:
        """Refuse inputs in which there is no scan at all, intact or damaged."""
        if self.scans or self.refused:
            return
        path, reason = (self.unused_images or self.passed_over or [PassedOver(self.inputs[0], "empty")])[0]
        raise Refusal(
            f"{self.inputs[0]}: no MR scan to denoise was found ({path.name}: {reason}). "
            "Give magnitude or complex MR images; `nexdenoise inspect` lists what was passed over."
        )

    def all_scans(self) -> list[FoundScan]:
        """Each image with its repeats, for training and studies. A series or a damaged scan is refused."""
        images = [image for scan in self._intact_scans() for image in scan.results]
        if series := next((image for image in images if image.kind), None):
            raise Refusal(
                f"{series.sources[0]}: {series.description}, and only repeats of one image can be used here. "
                "Leave it out, or give --as-repeats to `nexdenoise finetune` if they are repeats."
            )
        return images

    def _intact_scans(self) -> list[FoundScan]:
        self.require_scans()
        if self.refused:
            raise self.refused[0].refusal
        return self.scans

    def only_scan(self, remedy: str) -> FoundScan:
        """The one scan. If there are several, the refusal gives `remedy` and the options that would join them."""
        if len(self._intact_scans()) > 1:
            names = ", ".join(scan.name for scan in self.scans[:3]) + ", …" * (len(self.scans) > 3)
            raise Refusal(
                f"{self.inputs[0]}: {len(self.scans)} scans were found ({names}). {remedy}{self._how_to_join()}"
            )
        return self.scans[0]

    def _how_to_join(self) -> str:
        """Name each option that would make one scan of the inputs. It is tried, so that the advice works."""
        advice = ""
        for option, what in (("as_repeats", "repeats of one image"), ("series", "one series")):
            with suppress(Refusal):
                if len({scan.shape for scan in self.scans}) == 1:
                    survey = find_scans(self.inputs, replace(self.options, **{option: True}))  # type: ignore[arg-type]
                    (scan, *others) = survey._intact_scans()
                    if not others and (scan.kind or not self.scans[0].kind):  # time points must not be averaged
                        advice += f" If they are {what}, give --{option.replace('_', '-')}."
        return advice


def find_scans(inputs: Sequence[Path], options: Options = DEFAULT_OPTIONS) -> Survey:
    """Find the scans in these files and folders, without loading them.

    A damaged scan is listed in `refused`. Only a mistake in the inputs or options as a whole is raised.
    """
    if options.phase_units is not None and options.phase_units not in PHASE_UNITS:
        raise Refusal(f"--phase-units {options.phase_units}: unknown units. Choose from {', '.join(PHASE_UNITS)}.")
    inventory = Inventory()
    given = [Path(path) for path in (*inputs, *options.phase, *options.imaginary)]
    files, seen = list_files(given, options.participant_label, inventory)
    options = replace(options, phase=_primary_files(options.phase), imaginary=_primary_files(options.imaginary))
    paths = (*_primary_files(inputs), *options.phase, *options.imaginary)
    files += noise_files_beside(files)
    reserved = _reserved_files(options, paths)
    by_use = grouped(files, lambda file: bool(reserved) and file.path.resolve() in reserved)
    for file in by_use.get(True, ()):
        inventory.pass_over(file.path, "given with --noise-scan, --noise-mask or --sigma")
    _read_headers(by_use.get(False, []), options, inventory)
    candidates = _without_results(inventory, {file.path for file in files if file.named})
    candidates = _join_repeats(attach_noise_scans(candidates, options, inventory), paths, options, inventory)
    candidates = [
        image for one in candidates for image in _with_real_apart(_without_trace(one, options, inventory), options)
    ]
    scans = _assemble_all(_with_unique_names(candidates), paths, options, inventory)
    copied = {path for scan in scans for one in scan.results if one.bids for path in one.bids.field_maps}
    unused = [
        PassedOver(path, reason + "; a BIDS derivative gets an unchanged copy" * (absolute(path) in copied))
        for path, reason in inventory.unused_images
    ]
    if options.phase_units and scans and not any(Component.PHASE in scan.components for scan in scans):
        raise Refusal(f"{paths[0]}: no phase image is used, so --phase-units has no effect. Name it with --phase.")
    results = inventory.results - {
        path for candidate in candidates for part in candidate.parts for path in part.sources
    }
    results |= {file for result in {*results, *(path.parent for path in results)} for file in recorded_files(result)}
    others = [path for path in dict.fromkeys((*seen, *(file.path for file in files))) if path not in results]
    return Survey(paths, scans, inventory.passed_over, unused, inventory.refused, [*others, *reserved], options)


def read_scan(paths: Path | Sequence[Path], options: Options = DEFAULT_OPTIONS) -> Scan:
    """Load the one scan that these files or this folder hold."""
    inputs = [paths] if isinstance(paths, str | Path) else paths
    return find_scans(inputs, options).only_scan("Give the files of one of them.").load()


def read_noise_scan(paths: Sequence[Path], options: Options = DEFAULT_OPTIONS) -> Scan:
    """Load volumes that were acquired with no excitation.

    Args:
        paths: image files with any number of volumes, or a DICOM folder. Where a folder or a DICOM series also holds
            images, only the volumes that are marked as noise are read.
        options: only `phase_units` and `ignore_phase` are used.

    Returns:
        A scan whose `repeats` are the noise volumes, (volume, x, y, z): complex if the files give the phase.
    """
    options = noise_options(options)
    for assume_noise in (False, True):
        inventory = Inventory()
        files, _ = list_files([Path(path) for path in paths], (), inventory)
        is_plain = [file.named and bool(file.format.read_header) for file in files]
        files = [replace(file, is_noise=assume_noise or plain) for file, plain in zip(files, is_plain, strict=True)]
        _read_headers(files, options, inventory)
        parts = [
            part for candidate in inventory.candidates for part in candidate.parts if assume_noise or part.is_noise
        ]
        if inventory.refused:
            raise inventory.refused[0].refusal
        if parts:
            noise = Candidate("noise", "", tuple(replace(part, is_noise=True) for part in parts))
            return replace(assemble(noise, options).load(), contrasts=(), is_time_series=False)
    raise Refusal(f"{paths[0]}: no MR image was found in it. Give --noise-scan volumes acquired with no excitation.")


def _reserved_files(options: Options, inputs: Sequence[Path]) -> set[Path]:
    """The files of --noise-scan, --noise-mask and --sigma, with their sidecars. They are read, but are no scans."""
    files, named = set(), files_of(options.noise_scan) + files_of(options.noise_mask) + files_of(options.sigma)
    for path in map(Path.resolve, named):
        if not path.is_dir():
            files |= {path, entry_point(path), record_path(entry_point(path))}
        elif not any(given.resolve().is_relative_to(path) for given in inputs):
            files |= {file.resolve() for file in path.rglob("*") if file.is_file()}
    return files


def _assemble_all(
    candidates: list[Candidate], inputs: Sequence[Path], options: Options, inventory: Inventory
) -> list[FoundScan]:
    scans = []
    for candidate in with_families(candidates, options, partial(_position, inputs)):
        with inventory.trying(candidate.parts[0].sources[0]):
            scans.append(assemble(candidate, options))
    scans = with_bids_places(scans, inputs)
    copies = [scan for scan in scans if scan.bids and absolute(scan.sources[0]) in scan.bids.field_maps]
    for scan in copies:
        inventory.leave_unused(scan.sources[0], "an image of a field map, with no phase for --complex")
    return join_families([scan for scan in scans if scan not in copies])


def _position(inputs: Sequence[Path], candidate: Candidate) -> int:
    """The index of the input that is, or holds, the candidate's first file."""
    source = candidate.parts[0].sources[0]
    return next((inputs.index(path) for path in (source, *source.parents) if path in inputs), 0)


def _primary_files(paths: Sequence[Path]) -> tuple[Path, ...]:
    return tuple(entry_point(Path(path)) for path in paths)


def _read_headers(files: list[InputFile], options: Options, inventory: Inventory) -> None:
    files = with_nex_places(files, inventory)
    images = [file for file in files if file.format.read_header]
    if given := options.phase or options.imaginary:
        known = {file.path for file in images if file.named} | {path for path, _ in inventory.refused}
        for path in (*given, *(file.path for file in files)):
            if path not in known:
                plain = titles(format for format in FORMATS.values() if format.read_header)
                raise Refusal(
                    f"{path}: --phase and --imaginary are for {plain} files named one by one. "
                    "Name the images themselves, or give scanner files and folders as plain inputs."
                )
    find_image_scans(images, options, inventory)
    for format, own in grouped(files, lambda file: file.format).items():
        if format.find_scans:
            with inventory.trying(own[0].path):
                format.find_scans(own, options, inventory)


def _without_results(inventory: Inventory, named: set[Path]) -> list[Candidate]:
    """Earlier results that lie among the inputs are not denoised again, unless there is nothing else."""
    unwanted = inventory.results - named
    for path, _ in inventory.refused:
        if path not in named and (path in unwanted or read_record(path) or read_record(path.parent)):
            inventory.results.add(path)
            inventory.pass_over(path, "a damaged result of nexdenoise")
    inventory.refused = [refused for refused in inventory.refused if refused.path not in inventory.results - named]
    fresh = [candidate for candidate in inventory.candidates if candidate.parts[0].sources[0] not in unwanted]
    if not fresh and not inventory.refused:
        return inventory.candidates
    for candidate in inventory.candidates:
        if (path := candidate.parts[0].sources[0]) in unwanted:
            inventory.pass_over(path, "a result of nexdenoise")
    return fresh


def _join_repeats(
    candidates: list[Candidate], inputs: tuple[Path, ...], options: Options, inventory: Inventory
) -> list[Candidate]:
    """Join the images that were named one by one into one scan; with --as-repeats, join everything."""
    named = set(inputs)

    def is_repeat(candidate: Candidate) -> bool:
        part = candidate.parts[0]
        is_whole_image = not FORMATS[part.format].is_series or len(part.sources) == 1
        is_echo = candidate.family and FORMATS[part.format].read_header
        is_series = part.series and len(candidate.parts) > 1 and not (options.each or options.series)
        return options.as_repeats or (part.sources[0] in named and is_whole_image and not (is_echo or is_series))

    separate = [candidate for candidate in candidates if not is_repeat(candidate)]
    if any(options.as_repeats or path in named for path, _ in inventory.refused):
        return separate  # one of the repeats is broken, and the others alone are not what was asked for
    repeats = sorted(filter(is_repeat, candidates), key=lambda one: (_position(inputs, one), natural_key(one.name)))
    for group in grouped(repeats, lambda repeat: repeat.variant).values():
        parts = tuple(part for candidate in group for part in candidate.parts)
        noise = tuple({one.parts: one for candidate in group for one in candidate.noise}.values())
        separate.append(replace(group[0], parts=parts, noise=noise))
    return separate


def _without_trace(candidate: Candidate, options: Options, inventory: Inventory) -> Candidate:
    """Leave out the mean of the diffusion directions that Philips appends. A fit would take it for b = 0."""

    def is_trace(part: Part) -> bool:
        first = part.acquisitions[0]
        return (first.b_value or 0) > _B0_THRESHOLD and not first.diffusion_direction

    volumes = [part for part in candidate.parts if FORMATS[part.format].find_scans]
    traces = set(filter(is_trace, volumes))
    if options.each or not traces or not any(part.acquisitions[0].diffusion_direction for part in volumes):
        return candidate
    inventory.leave_unused(min(part.sources[0] for part in traces), "a trace image, calculated from the directions")
    return replace(candidate, parts=tuple(part for part in candidate.parts if part not in traces))


def _with_real_apart(candidate: Candidate, options: Options) -> list[Candidate]:
    """A real image with just a magnitude beside it, as in phase-sensitive inversion recovery, is a scan of its own."""
    parts = grouped(candidate.parts, lambda part: part.component)
    if parts.keys() != {Component.MAGNITUDE, Component.REAL} or options.ignore_phase:
        return [candidate]
    family = candidate.family and Family(f"{candidate.family.name}_real", candidate.family.key)
    variant = f"{candidate.variant}_real".lstrip("_")
    real = replace(candidate, parts=tuple(parts[Component.REAL]), variant=variant, family=family)
    return [replace(candidate, parts=tuple(parts[Component.MAGNITUDE])), real]


def _with_unique_names(candidates: list[Candidate]) -> list[Candidate]:
    names = [safe_name(f"{one.name}_{one.variant}" if one.variant else one.name) for one in candidates]
    uses = Counter(name.casefold() for name in names)  # some file systems ignore case
    renamed = []
    for candidate, name in zip(candidates, names, strict=True):
        if uses[name.casefold()] > 1 or not name:
            name += "_" + opaque_key(str(candidate.parts[0].sources[0].resolve()), candidate.name, candidate.variant)
        renamed.append(replace(candidate, name=name))
    return sorted(renamed, key=lambda candidate: candidate.name)
