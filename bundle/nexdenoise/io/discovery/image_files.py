"""Group NIfTI, NRRD and MetaImage files into scans, by their names and sidecars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import agent_difference, contrast_difference, whole
from nexdenoise.io.base.bids import root_of
from nexdenoise.io.base.format import InputFile, Inventory
from nexdenoise.io.base.labels import LABELS, holds_labels
from nexdenoise.io.base.parts import Candidate, Component, Family, Part, grouped, opaque_key
from nexdenoise.io.base.vendor_words import names_ge_field_map, vendor_of
from nexdenoise.io.discovery.image_names import COMPONENT_WORDS, ImageName, family_name, parse_name
from nexdenoise.io.discovery.sidecar import Sidecar, read_sidecar
from nexdenoise.io.discovery.stacked_components import select_volumes, split_components
from nexdenoise.io.formats import image_suffix
from nexdenoise.io.formats.nifti import NIFTI
from nexdenoise.io.record import read_record
from nexdenoise.options import Options

_BIDS_FOLDERS = ("anat", "func", "dwi", "fmap", "perf")


@dataclass(frozen=True, eq=False)
class _Image:
    file: InputFile
    name: ImageName
    sidecar: Sidecar
    part: Part


def find_image_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """Add the files' scans to `inventory`. Named files are one scan or its echoes; others go by names and sidecars."""
    # A noise scan is no repeat of the files that are named with it.
    files = [replace(file, named=False) if parse_name(file.stem).is_noise else file for file in files]
    names = _names(files)
    named = {names[file].scan for file in files if file.named}
    is_joined = options.phase or options.imaginary or options.each or options.as_repeats
    are_echoes = len({family_name(scan) for scan in named}) == 1 and not is_joined

    def key(file: InputFile) -> object:
        name = names[file]
        if file.named:
            return name.scan if are_echoes else ""
        in_folder = file.path.parent, name.image if name.is_noise else name.scan, name.is_noise
        return file.place.root if file.place else in_folder

    scans: list[list[_Image]] = []
    for group in (twin for alike in grouped(files, key).values() for twin in _split_twins(alike)):
        with inventory.trying(group[0].path):
            if images := [image for file in group for image in _read(file, names[file], options, inventory)]:
                scans += [images] if group[0].named or group[0].place else _split_runs(images, options)
    for images in _join_series(scans):
        with inventory.trying(images[0].file.path):
            inventory.candidates.append(_candidate(images))


def _names(files: Sequence[InputFile]) -> dict[InputFile, ImageName]:
    names: dict[InputFile, ImageName] = {}
    for in_folder in grouped(files, lambda file: file.path.parent).values():
        stems = {file.stem.lower() for file in in_folder}
        names |= {file: parse_name(file.stem, stems) for file in in_folder}
    return names


def _split_twins(group: list[InputFile]) -> list[list[InputFile]]:
    """Files of one name in a folder, such as a.nii and a.nii.gz, are separate scans."""
    if group[0].named or group[0].place or len({file.stem for file in group}) == len(group):
        return [group]
    return list(grouped(group, lambda file: image_suffix(file.path)).values())


def _read(file: InputFile, name: ImageName, options: Options, inventory: Inventory) -> list[_Image]:
    path, place = file.path, file.place
    assert file.format.read_header
    # This comes before its header, which may be refused.
    if name.derived and not (file.named or file.is_noise or read_record(path)):
        inventory.leave_unused(path, name.not_acquired or name.derived)
        return []
    part = file.format.read_header(path)
    if part.is_result or read_record(path):
        inventory.results.add(path)
    if place:
        name = replace(name, image=f"NEX{place.repeat}", component=place.component, run=place.repeat)
    given = _given_component(file, options)
    sidecar = read_sidecar(file, part, given or name.component)
    if what := name.not_acquired or sidecar.not_acquired or (None if file.named else sidecar.part.derived):
        if given:
            raise Refusal(f"{path}: {what}, not the {given} part of an image. Leave it out.")
        inventory.leave_unused(path, what)
        return []
    claims = [claim for claim in dict.fromkeys((given, name.component, sidecar.component)) if claim]
    if part.component is Component.COMPLEX:
        claims = [Component.COMPLEX, *([given] if given else [])]
    elif not claims and COMPONENT_WORDS.get(path.parent.name.lower()) is Component.PHASE:
        claims = [Component.PHASE]  # otherwise it would be taken for a magnitude
    part = replace(
        sidecar.part,
        component=claims[0] if claims else Component.MAGNITUDE,
        patient=opaque_key(name.subject) if name.subject else sidecar.part.patient,
        contrast={**name.contrast, **sidecar.part.contrast},
        repeat_number=name.run,
        is_noise=file.is_noise or name.is_noise or sidecar.part.is_noise,
    )
    if not given and path not in inventory.results and (parts := _of_ge(part, sidecar, inventory)):
        return [_Image(file, name, sidecar, one) for one in parts]
    if len(claims) > 1:
        raise Refusal(
            f"{path}: its values, name, sidecar and the options disagree on whether it is {claims[0]} or {claims[1]}. "
            "Correct the one that is wrong."
        )
    if path not in inventory.results and holds_labels(part):
        if file.named:
            raise Refusal(
                f"{path}: {LABELS}, as its values are whole numbers with no noise. Give the MR image instead."
            )
        inventory.leave_unused(path, LABELS)
        return []
    return [_Image(file, name, sidecar, part)]


def _of_ge(part: Part, sidecar: Sidecar, inventory: Inventory) -> list[Part]:
    """The parts of a file in which a converter has stacked the unmarked images of a GE series, if it is one."""
    if vendor_of(sidecar.fields.get("Manufacturer", "GE")) != "ge" or part.component is Component.COMPLEX:
        return []
    sequences = map(sidecar.fields.get, ("PulseSequenceName", "InternalPulseSequenceName"))
    if part.count == 2 and names_ge_field_map(*sequences):
        inventory.leave_unused(part.sources[0], "its first volume, a field map")
        return [select_volumes(part, [1], Component.MAGNITUDE)]
    return split_components(part) if part.format == NIFTI.name else []


def _given_component(file: InputFile, options: Options) -> Component | None:
    if not file.named:
        return None
    if options.phase:
        return Component.PHASE if file.path in options.phase else Component.MAGNITUDE
    if options.imaginary:
        return Component.IMAGINARY if file.path in options.imaginary else Component.REAL
    return None


def _split_runs(images: list[_Image], options: Options) -> list[list[_Image]]:
    """Runs of one volume each are repeats, unless a contrast agent differs. A 4D run is a scan of its own."""
    join = not options.each and all(image.part.count == 1 for image in images)
    runs = list(grouped(images, lambda image: image.name.image).values())
    scans: list[list[_Image]] = []
    for run in sorted(runs, key=lambda run: -1 if run[0].name.run is None else run[0].name.run):
        alike = (scan for scan in scans if scan[0].name.run is not None)
        host = next((scan for scan in alike if _are_repeats(scan, run)), None)
        if join and host:
            host += run
        else:
            scans.append(run)
    if sum(scan[0].name.run is not None for scan in scans) > 1:  # each is called after its first run
        scans = [[replace(one, name=replace(one.name, scan=scan[0].name.image)) for one in scan] for scan in scans]
    return scans


def _are_repeats(scan: list[_Image], run: list[_Image]) -> bool:
    """In a BIDS dataset, only anat/ runs of one grid and contrast are: other runs each go with their own series."""
    path, one, other = run[0].file.path, scan[0].part, run[0].part
    is_apart = one.grid.difference(other.grid) or contrast_difference(one.contrast, other.contrast)
    if root_of(path) and (is_apart or path.absolute().parent.name != "anat"):
        return False
    return not agent_difference(_agent(scan), _agent(run))


def _agent(images: list[_Image]) -> dict[str, str]:
    return {key: word for image in images for key, word in image.part.agent.items()}


def _join_series(scans: list[list[_Image]]) -> list[list[_Image]]:
    """Pair a lone phase with its magnitude by their sidecars. Siemens saves it as a later series, with another name."""
    for lone in [images for images in scans if _components(images) == {Component.PHASE}]:
        partners = [
            images
            for images in scans
            if _components(images) == {Component.MAGNITUDE} and _is_later_series(lone[0], images[0])
        ]
        if partners:
            max(partners, key=lambda images: _series_number(images[0])).extend(lone)
            lone.clear()
    return [images for images in scans if images]


def _components(images: list[_Image]) -> set[Component]:
    return {image.part.component for image in images}


def _series_number(image: _Image) -> int:
    return whole(image.sidecar.fields.get("SeriesNumber")) or 0


def _is_later_series(phase: _Image, magnitude: _Image) -> bool:
    def acquisition(image: _Image) -> tuple[object, ...]:
        time = str(image.sidecar.fields.get("AcquisitionTime", "")).partition(".")[0] or image
        return time, image.sidecar.fields.get("ProtocolName"), image.file.path.parent, image.part.is_noise

    is_alike = not contrast_difference(phase.part.contrast, magnitude.part.contrast)
    is_next = 0 < _series_number(phase) - _series_number(magnitude) <= 2
    return is_alike and is_next and acquisition(phase) == acquisition(magnitude)


def _candidate(images: list[_Image]) -> Candidate:
    images = _in_repeat_order(images)
    first = images[0]
    folders = first.file.folders
    if place := first.file.place:
        depth = len(first.file.path.absolute().parent.relative_to(place.root).parts)
        *above, stem = folders[: max(0, len(folders) - depth)] or (place.root.resolve().name,)
        folders = (*above, stem)
        words = list(folders)
    else:
        one_run = len({image.name.run for image in images}) == 1
        stem = (first.name.image if one_run else first.name.scan) or first.file.stem
        repeated = (*_BIDS_FOLDERS, *stem.split("_")) if first.name.subject else ()
        words = [*(folder for folder in folders if folder not in repeated), stem]
    subject = first.part.patient or opaque_key(folders[0] if folders else stem)
    name = "_".join(words)
    family = Family("_".join([*words[:-1], family_name(stem)]), (first.file.path.parent, image_suffix(first.file.path)))
    parts = tuple(image.part for image in images)
    return Candidate(name, subject, parts, "", family if family.name != name else None)


def _in_repeat_order(images: list[_Image]) -> list[_Image]:
    """The order given, or that of the runs; parts whose names match are put in the same order."""
    if not images[0].file.named:
        images = sorted(images, key=lambda image: image.name.run or 0)
        _check_one_file_each(images)
    keys = {image: (image.file.path.parent, image.name.image) for image in images}
    order = list(dict.fromkeys(keys.values()))
    if len(order) * len(_components(images)) == len(images):
        images = sorted(images, key=lambda image: order.index(keys[image]))
    return sorted(images, key=lambda image: image.part.component in (Component.PHASE, Component.IMAGINARY))


def _check_one_file_each(images: list[_Image]) -> None:
    seen: dict[tuple[str, Component], Path] = {}
    for image in images:
        other = seen.setdefault((image.name.image, image.part.component), image.file.path)
        if other != image.file.path:
            raise Refusal(
                f"{image.file.path}: its name marks it as the same {image.part.component} image as {other}. "
                "Move or rename one of them."
            )
