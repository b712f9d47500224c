"""A DICOM file as a list of frames: one for a classic image, many for an enhanced image or a mosaic."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import AGENT_KEYS, contrast_agent, positive, whole
from nexdenoise.io.base.format import NexPlace
from nexdenoise.io.base.guards import check_size, damaged
from nexdenoise.io.base.parts import Component, opaque_key
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.io.base.vendor_words import names_ge_field_map, names_uniform_image
from nexdenoise.io.formats.dicom import epi, vendors
from nexdenoise.io.formats.dicom.attributes import Attributes
from nexdenoise.io.formats.dicom.diffusion import weighting
from nexdenoise.io.formats.dicom.parameters import parameters, series_kind, slice_resolution
from nexdenoise.io.formats.dicom.pixels import Pixels, locate_pixels
from nexdenoise.io.formats.dicom.tiles import grid_slices, split_tiles
from nexdenoise.scan import Acquisition

_UNSIGNED = "its diffusion directions come from b-matrices, so their signs are unknown. Tensor fits do not need them."


class DicomSeries(NamedTuple):
    """The identity of a DICOM series."""

    patient: str  # a hash
    subject: str  # a hash of the patient's ID alone, which stays when a name changes
    study: str
    uid: str

    def __repr__(self) -> str:
        """Results are named after a hash of this text, so it must never change."""
        return "Series(patient={!r}, subject={!r}, study={!r}, uid={!r})".format(*self)


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice of one volume, with all that its header says about it."""

    series: DicomSeries
    series_number: int
    pixels: Pixels
    index: int  # of the stored frame in its file
    tile: tuple[int, int]  # first row and column in the stored frame; not zero in a mosaic
    shape: tuple[int, int]  # rows, columns
    position: np.ndarray  # of the first voxel, in LPS millimetres
    orientation: np.ndarray  # (2, 3): along a row, then down a column
    spacing: np.ndarray  # between rows, then between columns
    slice_spacing: float | None
    slice_resolution: float | None  # the fraction of a 3D scan's slices that was acquired
    planned_slices: int | None
    vendor: str
    component: Component
    scaling: vendors.Scaling
    displayed_scale: tuple[float, float]  # slope and intercept
    contrast: dict[str, Any]
    image_type: tuple[str, ...]  # sorted, and without the words that name a component
    kind: SeriesKind | None  # of series, if it has several volumes
    is_mirrored: bool  # stored with its rows in reverse
    repeat: tuple[int, int]  # NEX folder and temporal position; zero where there is none
    acquisition: tuple[int, float]  # number, and seconds since midnight or -1
    slice_time: float  # seconds, from an origin that the slices of a volume share
    instance: int
    uid: str  # of its file
    is_uniform: bool  # MP2RAGE's UNI image
    is_noise: bool  # acquired with no excitation
    agent: dict[str, str]
    parameters: Acquisition
    is_ge_field_map: bool  # one of the two images of GE's B0 mapping
    ge_echoes: tuple[int, int]  # GE's count of EPI echoes, and the frame's place in the order of acquisition
    remark: str | None  # what users must be told about its result
    label: str = ""  # which image of its series it is, if that gives several results: WATER, e2
    result_number: int = 0  # among those results

    @property
    def path(self) -> Path:
        return self.pixels.path


def series_of(dataset: Dataset) -> DicomSeries | None:
    if not (uid := dataset.get("SeriesInstanceUID")):
        return None
    study = str(dataset.get("StudyInstanceUID") or "")
    identity = [str(dataset.get(keyword) or "").strip() for keyword in ("PatientID", "PatientName", "PatientBirthDate")]
    known = identity[0] or identity[1]
    return DicomSeries(opaque_key(*identity, known or study), opaque_key(known or study), study, str(uid))


def read_frames(path: Path, dataset: Dataset, file: BinaryIO, place: NexPlace | None) -> tuple[list[Frame], list[str]]:
    """The file's frames of acquired images, and a description of each frame that is a calculated map."""
    series = series_of(dataset)
    if series is None:
        raise damaged(path, "its header has no series UID")
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (int(dataset.Columns), int(dataset.Rows)), count)
    if count != len(dataset.get("PerFrameFunctionalGroupsSequence", [dataset])):
        raise damaged(path, f"truncated or damaged: the header does not describe each of its {count} frames")
    pixels = locate_pixels(path, dataset, file)
    frames, others = [], []
    for index in range(count):
        attributes = Attributes(dataset, index)
        claims = vendors.components(attributes) | ({place.component} if place else set())
        if place and place.component in (Component.REAL, Component.IMAGINARY):
            # Offline reconstructions borrow a magnitude's header. A true magnitude is refused by its values.
            claims.discard(Component.MAGNITUDE)
        if kind := vendors.not_acquired(attributes, Component.PHASE in claims):
            others.append(kind)
            continue
        if len(claims) > 1:
            raise Refusal(
                f"{path}: marked as both {' and '.join(sorted(claims))} by its header{' and folder' * bool(place)}. "
                "Export it again, with nothing edited or moved."
            )
        grid = grid_slices(path, attributes)
        position = (grid[0] if grid else attributes).vector("ImagePositionPatient", 3)
        if position is None and "SECONDARY" in attributes.words("ImageType"):
            others.append("a picture with no position, such as a saved screen")
            continue
        frame = _frame(attributes, series, pixels, index, next(iter(claims), Component.MAGNITUDE), place, position)
        frames += split_tiles(frame, attributes, grid)
    return frames, others


def _frame(
    attributes: Attributes,
    series: DicomSeries,
    pixels: Pixels,
    index: int,
    component: Component,
    place: NexPlace | None,
    position: np.ndarray | None,
) -> Frame:
    orientation = attributes.vector("ImageOrientationPatient", 6)
    spacing = attributes.vector("PixelSpacing", 2)
    if position is None or orientation is None or spacing is None or spacing.min() <= 0:
        raise damaged(pixels.path, "the header gives no valid position, orientation and pixel spacing")
    orientation = orientation.reshape(2, 3)
    if not np.allclose(orientation @ orientation.T, np.eye(2), atol=0.01):
        raise damaged(pixels.path, "the rows and columns of its orientation are not perpendicular unit vectors")
    scaling = vendors.scaling(attributes, component is Component.PHASE)
    if not math.isfinite(scaling.slope + scaling.intercept) or attributes.get("ModalityLUTSequence"):
        raise damaged(pixels.path, "the header gives no valid linear scaling of its values")
    temporal = attributes.number("TemporalPositionIndex", "TemporalPositionIdentifier")
    diffusion, agent = weighting(attributes), _agent(attributes)
    kind = series_kind(attributes, diffusion, bool(agent))
    echoes = attributes.ge(0x001910A9, "DS") if kind is SeriesKind.FMRI else None
    return Frame(
        series=series,
        series_number=int(attributes.number("SeriesNumber") or 0),
        pixels=pixels,
        index=index,
        tile=(0, 0),
        shape=(pixels.options["rows"], pixels.options["columns"]),
        position=position,
        orientation=orientation,
        spacing=spacing,
        slice_spacing=abs(attributes.number("SpacingBetweenSlices") or 0) or None,
        slice_resolution=slice_resolution(attributes),
        planned_slices=vendors.planned_slices(attributes),
        vendor=attributes.vendor,
        component=component,
        scaling=scaling,
        displayed_scale=vendors.displayed_scale(attributes),
        contrast=vendors.contrast(attributes, diffusion),
        image_type=vendors.type_words(attributes),
        kind=kind,
        is_mirrored=epi.is_stored_mirrored(attributes),
        repeat=((place and place.repeat) or 0, int(temporal or 0)),
        acquisition=(int(attributes.number("AcquisitionNumber") or 0), attributes.seconds()),
        slice_time=_slice_time(attributes),
        instance=int(attributes.dataset.get("InstanceNumber") or 0),
        uid=attributes.text("SOPInstanceUID"),
        is_uniform=names_uniform_image(*vendors.image_type(attributes), attributes.text("SeriesDescription")),
        is_noise="NOISE" in vendors.image_type(attributes),
        agent=agent,
        parameters=parameters(attributes, diffusion, kind),
        is_ge_field_map=names_ge_field_map(attributes.ge(0x0019109C, "LO"), attributes.ge(0x0019109E, "LO")),
        ge_echoes=(whole(echoes) or 1, whole(attributes.ge(0x001910A2, "SL")) or 0),
        remark=_UNSIGNED if diffusion.is_from_matrix else None,
    )


def _slice_time(attributes: Attributes) -> float:
    if attributes.vendor == "ge":  # it gives one acquisition time to a whole series
        return positive(attributes.number("TriggerTime"), 1e-3) or positive(attributes.ge(0x0021105E, "DS")) or 0.0
    return attributes.seconds()


def _agent(attributes: Attributes) -> dict[str, str]:
    header = {keyword: attributes.get(keyword) for keyword in AGENT_KEYS}
    if codes := attributes.dataset.get("ContrastBolusAgentSequence"):
        header["ContrastBolusAgent"] = header["ContrastBolusAgent"] or codes[0].get("CodeMeaning")
    return {} if attributes.text("ContrastBolusAgentAdministered") == "NO" else contrast_agent(header)
