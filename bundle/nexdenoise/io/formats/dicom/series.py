"""Find the scans among DICOM files, wherever they lie and whatever they are called."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pydicom
from pydicom.uid import UID

from nexdenoise.errors import Refusal
from nexdenoise.io.base.format import PROGRAM, InputFile, Inventory, Refused
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.labels import LABELS, holds_labels
from nexdenoise.io.base.parts import Candidate, Component, Family, grouped, opaque_key
from nexdenoise.io.formats.dicom.attributes import as_list
from nexdenoise.io.formats.dicom.frames import DicomSeries, Frame, read_frames, series_of
from nexdenoise.io.formats.dicom.ge_series import field_map_frames, number_echoes
from nexdenoise.io.formats.dicom.stacks import (
    Stack,
    are_separate_stacks,
    by_orientation,
    by_position,
    is_localizer,
    join_parts,
    make_stacks,
)
from nexdenoise.io.formats.dicom.strays import copies, planning_images
from nexdenoise.io.formats.dicom.volumes import make_parts
from nexdenoise.options import Options

_MR_IMAGES = {"1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1", "1.2.840.10008.5.1.4.1.1.4.4"}
_SERIES_UID_TAG = 0x0020000E
_OTHER_IMAGES = ("CT Image", "Positron Emission", "PET Image", "Ultrasound", "X-Ray", "Radiography", "Nuclear Medicine")
_STRAYS = (
    (copies, "a second copy of {} slice(s)"),
    (planning_images, "{} planning image(s) off the stack"),
    (field_map_frames, "a field map, {} slice(s)"),
)

# Frames are pooled by series, or by root folder in the NEX layout. A file whose series is unknown is its own key.
_Key = DicomSeries | Path


def find_dicom_scans(files: Sequence[InputFile], options: Options, inventory: Inventory) -> None:
    """Add the files' scans to `inventory`."""
    pool, broken = _read_files(files, inventory)
    doubtful = list(_series_beside_unreadable_files(pool, broken, inventory))
    stacks = []
    for frames in pool.values():
        with inventory.trying(frames[0].path):
            for alike in grouped(frames, lambda frame: frame.is_noise).values():
                stacks += _stacks(alike, options, broken, inventory)
    unusable = {*broken, *doubtful}
    for stack in join_parts(stacks):
        if not any(frame.series in unusable or frame.nex_root in unusable for frame in stack.frames):
            with inventory.trying(stack.frames[0].path):
                candidate = _candidate(stack, options)
                if "ORIGINAL" not in stack.frames[0].image_type and holds_labels(candidate.parts[0]):
                    inventory.leave_unused(stack.frames[0].path, LABELS)
                else:
                    inventory.candidates.append(candidate)


def _read_files(
    files: Sequence[InputFile], inventory: Inventory
) -> tuple[dict[_Key, list[Frame]], dict[_Key, Refused]]:
    """The frames of each series, and the first refusal of each broken one. Other files are passed over."""
    pool: dict[_Key, list[Frame]] = {}
    broken: dict[_Key, Refused] = {}
    maps, others = defaultdict(list), []

    def add(source: InputFile) -> None:
        """A function of its own, so that a header, which can be huge, is freed before the next is read."""
        path = source.path
        key: _Key = source.place.root if source.place else path
        try:
            with reading(path, "DICOM"), path.open("rb") as file:
                dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                series = series_of(dataset)
                if series.uid and not source.place and max(dataset.keys()) > _SERIES_UID_TAG:  # or it may be cut short
                    key = series
                if reason := _not_an_mr_image(path, dataset):
                    others.append((series, path, reason))
                    return
                if any(str(version).startswith(PROGRAM) for version in as_list(dataset.get("SoftwareVersions"))):
                    inventory.results.add(path)
                frames, kinds = read_frames(source, dataset, file)
            for kind in kinds:
                maps[series, kind].append(path)
            if frames:
                pool.setdefault(key, []).extend(frames)
                if fault := frames[0].pixels.fault:
                    raise fault
        except Refusal as refusal:
            broken.setdefault(key, Refused(path, refusal))

    for source in files:
        add(source)
    for (_, kind), paths in maps.items():
        inventory.leave_unused(paths[0], f"{kind}, {len(paths)} slice(s)")
    for series, path, reason in others:  # within a series of images, users may expect it to be used
        (inventory.leave_unused if series in pool else inventory.pass_over)(path, reason)
    inventory.refused += broken.values()
    return pool, broken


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


def _series_beside_unreadable_files(
    pool: dict[_Key, list[Frame]], broken: dict[_Key, Refused], inventory: Inventory
) -> Iterator[_Key]:
    """The series that may lack an end slice, as they alone share a folder with an unreadable file."""
    for folder in {refused.path.parent for key, refused in broken.items() if key == refused.path}:
        there = [key for key, frames in pool.items() if any(frame.path.parent == folder for frame in frames)]
        if len(there) != 1:
            continue
        frames = pool[there[0]]
        has_every_slice = 1 < len(by_position(frames)) == frames[0].planned_slices
        if not has_every_slice and len({frame.path for frame in frames}) == len(frames):
            inventory.leave_unused(frames[0].path, "a series that may be incomplete, as a file beside it is unreadable")
            yield there[0]


def _stacks(frames: list[Frame], options: Options, broken: dict[_Key, Refused], inventory: Inventory) -> list[Stack]:
    """The stacks of one series, without the images that stray into it."""
    for find, what in _STRAYS:
        if strays := find(frames):
            inventory.leave_unused(strays[0].path, what.format(len(strays)))
            left_out = set(strays)
            frames = [frame for frame in frames if frame not in left_out]
    if not frames:
        return []
    number_echoes(frames)
    planes = by_orientation(frames)
    if is_localizer(planes):
        inventory.leave_unused(frames[0].path, "a three-plane localizer")
        return []
    odd = min(planes, key=len)[0]
    if len(planes) > 1 and not are_separate_stacks(planes) and odd.series not in broken:
        refusal = Refusal(
            f"{odd.path}: tilted against other images of its scan, so slices or repeats are on different grids. "
            "Give the images of one orientation."
        )
        broken[odd.series] = Refused(odd.path, refusal)  # and not raised, so that its other components go with it
        inventory.refused.append(broken[odd.series])
    planned, present = frames[0].planned_slices or 0, sum(len(by_position(plane)) for plane in planes)
    if present <= planned / 2 and frames[0].series not in broken:  # with more, it is refused
        reason = f"{planned - present} of the {planned} slices that the header lists, as they were not found"
        inventory.leave_unused(frames[0].path, reason)
    return make_stacks(planes, options.each)


def _candidate(stack: Stack, options: Options) -> Candidate:
    frames, root = stack.frames, stack.frames[0].nex_root
    if options.ignore_phase:
        frames = [frame for frame in frames if frame.component is Component.MAGNITUDE] or frames
    first = min(frames, key=lambda frame: (frame.series_number, frame.series))
    name = f"s{first.series_number}_{opaque_key(first.series, root and root.resolve().name)}"
    # Echoes are one family. Dixon's images are not, as they are calculated together and share their noise.
    words = (word for word in frames[0].image_type if not re.fullmatch(r"ECHO|(TE)?\d+", word))
    family = Family(f"{name}_{stack.orientation}".rstrip("_"), (frames[0].is_mirrored, *words))
    parts = tuple(make_parts(frames, options))
    return Candidate(name, first.series.subject, parts, stack.name, family, first.series.study)
