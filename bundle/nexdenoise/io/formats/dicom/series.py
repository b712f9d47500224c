"""Find the scans among DICOM files, wherever they lie and whatever they are called."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pydicom
from pydicom.uid import UID

from nexdenoise.errors import Refusal
from nexdenoise.io.base.format import PROGRAM, InputFile, Inventory, NexPlace, Refused
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.labels import LABELS, holds_labels
from nexdenoise.io.base.parts import Candidate, Component, Family, Part, grouped, opaque_key
from nexdenoise.io.base.series_kinds import first_kind
from nexdenoise.io.formats.dicom.attributes import as_list
from nexdenoise.io.formats.dicom.frames import DicomSeries, Frame, read_frames, series_of
from nexdenoise.io.formats.dicom.ge_series import field_map_frames, with_echo_numbers
from nexdenoise.io.formats.dicom.stacks import (
    Stack,
    are_separate_stacks,
    by_orientation,
    by_result,
    by_weighting,
    is_localizer,
    join_parts,
    label_results,
    shared_type,
)
from nexdenoise.io.formats.dicom.strays import copies, planning_images
from nexdenoise.io.formats.dicom.volumes import by_position, describe_series, make_volumes
from nexdenoise.options import Options

_MR_IMAGES = {"1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1", "1.2.840.10008.5.1.4.1.1.4.4"}
_SERIES_UID_TAG = 0x0020000E
_OTHER_IMAGES = ("CT Image", "Positron Emission", "PET Image", "Ultrasound", "X-Ray", "Radiography", "Nuclear Medicine")

_Order = tuple[object, ...]
_Why = tuple[DicomSeries | None, str]  # a series, and why some of its files are left out


@dataclass
class _Pool:
    """The frames of all files, by series; or by root folder, for the NEX layout."""

    frames: dict[DicomSeries | Path, list[Frame]] = field(default_factory=lambda: defaultdict(list))
    broken: dict[DicomSeries | Path, Refused] = field(default_factory=dict)  # by file, where the series is unknown
    maps: dict[_Why, list[Path]] = field(default_factory=lambda: defaultdict(list))
    others: dict[_Why, list[Path]] = field(default_factory=lambda: defaultdict(list))  # files that are no MR images


def find_dicom_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """Add the files' scans to `inventory`."""
    places = {file.path: file.place for file in files if file.place}
    pool = _Pool()
    for file in files:
        _add_file(file, pool, inventory)
    for (_, kind), paths in pool.maps.items():
        inventory.leave_unused(paths[0], f"{kind}, {len(paths)} slice(s)")
    for (series, reason), paths in pool.others.items():
        for path in paths:  # within a series of images, users may expect it to be used
            (inventory.leave_unused if series in pool.frames else inventory.pass_over)(path, reason)
    inventory.refused += pool.broken.values()
    doubtful = _series_beside_unreadable_files(pool, inventory)
    stacks = []
    for frames in pool.frames.values():
        with inventory.trying(frames[0].path):
            for alike in grouped(frames, lambda frame: frame.is_noise).values():
                if images := _without_strays(alike, inventory):
                    stacks += _stacks(with_echo_numbers(images), options, pool, inventory)
    for stack in join_parts(stacks):
        keys: set[DicomSeries | Path] = {frame.series for frame in stack.frames}
        keys |= {places[frame.path].root for frame in stack.frames if frame.path in places}
        if not keys & (pool.broken.keys() | doubtful):
            with inventory.trying(stack.frames[0].path):
                candidate = _candidate(stack, places.get(stack.frames[0].path), options)
                if "ORIGINAL" not in stack.frames[0].image_type and holds_labels(candidate.parts[0]):
                    inventory.leave_unused(stack.frames[0].path, LABELS)
                else:
                    inventory.candidates.append(candidate)


def _add_file(source: InputFile, pool: _Pool, inventory: Inventory) -> None:
    path, place = source.path, source.place
    key: DicomSeries | Path = place.root if place else path
    try:
        with reading(path, "DICOM"), path.open("rb") as file:
            dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            series = series_of(dataset)
            if series and not place and max(dataset.keys()) > _SERIES_UID_TAG:  # or the UID may be cut short
                key = series
            if reason := _not_an_mr_image(path, dataset):
                pool.others[series, reason].append(path)
                return
            if any(str(version).startswith(PROGRAM) for version in as_list(dataset.get("SoftwareVersions"))):
                inventory.results.add(path)
            frames, maps = read_frames(path, dataset, file, place)
        for kind in maps:
            pool.maps[series, kind].append(path)
        if frames:
            pool.frames[key] += [replace(frame, is_noise=True) for frame in frames] if source.is_noise else frames
            if fault := frames[0].pixels.fault:
                raise fault
    except Refusal as refusal:
        pool.broken.setdefault(key, Refused(path, refusal))


def _not_an_mr_image(path: Path, dataset: pydicom.Dataset) -> str | None:
    """Why the file is passed over, or None for an MR image. Images of other modalities are refused."""
    sop_class = UID(str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""))
    modality = str(dataset.get("Modality") or "")
    if sop_class not in _MR_IMAGES and not (modality or sop_class.type == "SOP Class"):
        raise damaged(path, "truncated, damaged or not DICOM")
    if sop_class in _MR_IMAGES and not dataset.get("BitsAllocated"):
        raise damaged(path, "truncated or damaged: the header of an MR image is incomplete")
    is_other_image = any(name in sop_class.name for name in _OTHER_IMAGES)
    if is_other_image or (sop_class in _MR_IMAGES and modality not in ("MR", "")):
        what = modality if modality != "MR" and modality.isalpha() else sop_class.name
        raise Refusal(f"{path}: its modality is {what}, and only MR is denoised. Leave this series out.")
    if sop_class not in _MR_IMAGES:
        return f"not an MR image ({sop_class.name if sop_class.keyword else 'a private DICOM object'})"
    if (dataset.get("SamplesPerPixel") or 1) > 1 or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return "a colour image"
    return "a localizer" if "LOCALIZER" in as_list(dataset.get("ImageType")) else None


def _series_beside_unreadable_files(pool: _Pool, inventory: Inventory) -> set[DicomSeries | Path]:
    """The series that may lack an end slice, as they alone share a folder with an unreadable file."""
    unreadable = {refused.path for key, refused in pool.broken.items() if key == refused.path}
    doubtful = set()
    for folder in {path.parent for path in unreadable}:
        there = [key for key, frames in pool.frames.items() if any(frame.path.parent == folder for frame in frames)]
        if len(there) == 1 and _may_lack_a_file(pool.frames[there[0]]):
            doubtful.add(there[0])
            inventory.leave_unused(
                pool.frames[there[0]][0].path, "a series that may be incomplete, as a file beside it is unreadable"
            )
    return doubtful


def _may_lack_a_file(frames: list[Frame]) -> bool:
    has_every_slice = 1 < len(by_position(frames)) == frames[0].planned_slices
    return not has_every_slice and max(Counter(frame.path for frame in frames).values()) == 1


def _without_strays(frames: list[Frame], inventory: Inventory) -> list[Frame]:
    for find, what in (
        (copies, "a second copy of {} slice(s)"),
        (planning_images, "{} planning image(s) off the stack"),
        (field_map_frames, "a field map, {} slice(s)"),
    ):
        if strays := find(frames):
            inventory.leave_unused(strays[0].path, what.format(len(strays)))
            left_out = set(strays)
            frames = [frame for frame in frames if frame not in left_out]
    return frames


def _stacks(frames: list[Frame], options: Options, pool: _Pool, inventory: Inventory) -> list[Stack]:
    groups = by_orientation(frames)
    if is_localizer(groups):
        inventory.leave_unused(frames[0].path, "a three-plane localizer")
        return []
    if len(groups) > 1 and not are_separate_stacks(groups):
        odd = min(groups, key=len)[0]
        refusal = Refusal(
            f"{odd.path}: tilted against other images of its scan, so slices or repeats are on different grids. "
            "Give the images of one orientation."
        )
        if odd.series not in pool.broken:
            pool.broken[odd.series] = Refused(odd.path, refusal)
            inventory.refused.append(pool.broken[odd.series])
    planned, present = frames[0].planned_slices or 0, sum(len(by_position(group)) for group in groups)
    if present <= planned / 2 and frames[0].series not in pool.broken:  # with more, it is refused
        reason = f"{planned - present} of the {planned} slices that the header lists, as they were not found"
        inventory.leave_unused(frames[0].path, reason)
    stacks = []
    for number, group in enumerate(groups, 1):
        for contrast, of_contrast in ({"": group} if options.each else by_result(group)).items():
            stacks.append(Stack(of_contrast, f"stack{number}" * (len(groups) > 1), contrast))
    label_results(stacks)
    return stacks


def _candidate(stack: Stack, place: NexPlace | None, options: Options) -> Candidate:
    frames = stack.frames
    if options.ignore_phase:
        frames = [frame for frame in frames if frame.component is Component.MAGNITUDE] or frames
    volumes = [volume for of_result in by_result(frames).values() for volume in _volumes(of_result, options)]
    first = min(frames, key=lambda frame: (frame.series_number, frame.series))
    name = f"s{first.series_number}_{opaque_key(first.series, place and place.root.resolve().name)}"
    parts = tuple(part for _, part in sorted(volumes, key=lambda volume: volume[0]))
    family = Family(f"{name}_{stack.orientation}".rstrip("_"), shared_type(frames))
    return Candidate(name, first.series.subject, parts, stack.name, family, first.series.study)


def _volumes(frames: list[Frame], options: Options) -> list[tuple[_Order, Part]]:
    """The volumes of one result, each with a key that sorts them in the order of acquisition."""
    kind = first_kind(frame.kind for frame in frames)
    is_in_order = bool(kind or frames[0].is_noise or options.each or options.series or options.as_repeats)
    volumes: list[tuple[_Order, Part]] = []
    for number, alike in enumerate(by_weighting(frames)):
        order: dict[int, _Order] = {}
        for of_component in grouped(alike, lambda frame: frame.component).values():
            for rank, part in enumerate(make_volumes(of_component, is_in_order)):
                # All components of a volume take one key, so that they stay in step.
                volumes.append((order.setdefault(rank, (*_acquisition_order(part), number, rank)), part))
    described: list[tuple[_Order, Part]] = []
    for some in grouped(sorted(volumes, key=lambda volume: volume[0]), lambda volume: volume[1].component).values():
        described += zip((order for order, _ in some), describe_series([part for _, part in some], kind), strict=True)
    return described


def _acquisition_order(part: Part) -> _Order:
    frame = part.header[0]
    echo, phase = (frame.contrast.get(name, 0) for name in ("echo time", "cardiac phase"))
    return echo, frame.repeat, phase, frame.acquisition, frame.instance, frame.index
