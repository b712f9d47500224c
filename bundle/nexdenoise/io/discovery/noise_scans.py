"""Give each scan its noise scans: BIDS `_noRF` files, and DICOM volumes with NOISE in their image type."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nexdenoise.io.base.acquisition import contrast_difference
from nexdenoise.io.base.format import InputFile, Inventory
from nexdenoise.io.base.parts import Candidate, Part, grouped
from nexdenoise.io.discovery.image_names import family_name, parse_name
from nexdenoise.io.formats import BY_SUFFIX, FORMATS, image_suffix, stem_of
from nexdenoise.options import Options

_MODALITY = re.compile(r"_mod-([^_]+)")
_NOISE_FIELDS = ("PixelBandwidth", "NumberOfAverages", "ParallelReductionFactorInPlane", "ReceiveCoilName")
_REFERENCE_IMAGES = ("sbref", "m0scan", "phase")  # they share a run's entities, but not its noise scan


def noise_files_beside(files: Sequence[InputFile]) -> list[InputFile]:
    """The `_noRF` files of the images that were named, unless they are among `files` already."""
    named = {file.path for file in files if file.named and file.format.read_header}
    known = {file.path.absolute() for file in files}
    return [
        InputFile(path, stem_of(path), BY_SUFFIX[image_suffix(path)], (), named=False)
        for folder in sorted({path.parent for path in named})
        for path in _images_in(folder)
        if parse_name(stem_of(path)).is_noise and path.absolute() not in known and named & _images_of(path)
    ]


def attach_noise_scans(candidates: Sequence[Candidate], options: Options, inventory: Inventory) -> list[Candidate]:
    """The candidates that are images, each with its noise scans. Other noise scans are listed as not used."""
    scans = {candidate: candidate for candidate in candidates if not candidate.parts[0].is_noise}
    by_session = grouped(scans, lambda scan: scan.session)
    is_overruled = any(value is not None for value in (options.noise_scan, options.noise_mask, options.sigma))
    for noise in (candidate for candidate in candidates if candidate.parts[0].is_noise):
        path = noise.parts[0].sources[0]
        if is_overruled:
            inventory.leave_unused(path, "a noise scan, as the options say how to measure the noise")
        elif owners := _owners(noise, by_session.get(noise.session, [])):
            scans |= {scan: replace(scan, noise=(*scans[scan].noise, noise)) for scan in owners}
        else:
            inventory.leave_unused(path, "a noise scan of no known image; give it with --noise-scan")
    return list(scans.values())


def _owners(noise: Candidate, scans: Sequence[Candidate]) -> list[Candidate]:
    """Those of the scans in its folder or study that a noise scan belongs to."""
    own = noise.parts[0]
    if FORMATS[own.format].read_header:
        images = {path.absolute() for path in _images_of(own.sources[0])}
        named = (scan for scan in scans if any(part.sources[0].absolute() in images for part in scan.parts))
        return [scan for scan in named if _has_same_noise(own, scan.parts[0])]
    echo = {name: value for name, value in own.contrast.items() if name.startswith("echo")}
    stack = noise.family and noise.family.name
    if same_series := [scan for scan in scans if scan.family and scan.family.name == stack]:
        return [scan for scan in same_series if not contrast_difference(echo, scan.parts[0].contrast)]
    # A series of its own belongs to the study's only scan with the same grid and settings.
    settings = {name: value for name, value in own.contrast.items() if name != "flip angle"}
    alike = [
        scan
        for scan in scans
        if scan.subject == noise.subject
        and not (own.grid.difference(scan.parts[0].grid) or contrast_difference(settings, scan.parts[0].contrast))
        and _has_same_noise(own, scan.parts[0])
    ]
    return alike if len(alike) == 1 else []


def _has_same_noise(*parts: Part) -> bool:
    """Whether two parts agree in the settings that decide the noise level, as far as both state them."""
    stated = (
        {name: value for name, value in part.fields().items() if name in _NOISE_FIELDS and value} for part in parts
    )
    return not contrast_difference(*stated)


def _images_of(noise_file: Path) -> set[Path]:
    """The images whose names a `_noRF` file repeats. It may lack their suffix if that is clear, and their echo."""
    name = parse_name(stem_of(noise_file)).image
    modality, wanted = _MODALITY.search(name), _MODALITY.sub("", name)
    by_suffix: dict[str, set[Path]] = {}
    for path in _images_in(noise_file.parent):
        image = parse_name(stem_of(path))
        for stem in () if image.is_noise or image.derived else (image.image, family_name(image.image)):
            entities, _, suffix = stem.rpartition("_")
            if wanted in (stem, entities):
                by_suffix.setdefault("" if wanted == stem else suffix, set()).add(path)
    if modality or "" in by_suffix:
        return by_suffix.get(modality[1] if modality else "", set())
    choices = [paths for suffix, paths in by_suffix.items() if suffix not in _REFERENCE_IMAGES]
    return choices[0] if len(choices) == 1 else set()


def _images_in(folder: Path) -> list[Path]:
    """The NIfTI, NRRD and MetaImage files, by their extensions."""
    paths = sorted(folder.glob("[!.]*"))
    return [path for path in paths if (suffix := image_suffix(path)) and BY_SUFFIX[suffix].read_header]
