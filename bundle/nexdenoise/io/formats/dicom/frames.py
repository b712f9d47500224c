"""A DICOM file as a list of frames: one for a classic image, many for an enhanced image or a mosaic."""

import math
from typing import BinaryIO, NamedTuple

import numpy as np
from pydicom import Dataset

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import AGENT_KEYS, contrast_agent, positive, whole
from nexdenoise.io.base.format import InputFile
from nexdenoise.io.base.guards import check_size, damaged
from nexdenoise.io.base.parts import Component, opaque_key
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.io.base.vendor_words import names_ge_field_map, names_uniform_image
from nexdenoise.io.formats.dicom import epi, vendors
from nexdenoise.io.formats.dicom.attributes import Attributes
from nexdenoise.io.formats.dicom.diffusion import weighting
from nexdenoise.io.formats.dicom.parameters import parameters, series_kind, slice_resolution
from nexdenoise.io.formats.dicom.pixels import Pixels
from nexdenoise.io.formats.dicom.tiles import grid_slices, split_tiles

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


class Frame:
    """One slice of one volume, with what its header says about it. The header itself is too large to keep."""

    tile = (0, 0)  # first row and column in the stored frame; not zero in a mosaic
    label = ""  # which image of its series it is, if that gives several results: WATER, e2
    result_number = 0  # among those results

    def __init__(
        self,
        file: InputFile,
        pixels: Pixels,
        attributes: Attributes,
        component: Component,
        position: np.ndarray | None,
    ) -> None:
        orientation, spacing = attributes.vector("ImageOrientationPatient", 6), attributes.vector("PixelSpacing", 2)
        if position is None or orientation is None or spacing is None or spacing.min() <= 0:
            raise damaged(file.path, "the header gives no valid position, orientation and pixel spacing")
        self.position: np.ndarray = position  # of the first voxel, in LPS millimetres
        self.orientation = orientation.reshape(2, 3)  # along a row, then down a column
        if not np.allclose(self.orientation @ self.orientation.T, np.eye(2), atol=0.01):
            raise damaged(file.path, "the rows and columns of its orientation are not perpendicular unit vectors")
        self.shape: tuple[int, int] = pixels.options["rows"], pixels.options["columns"]
        self.spacing = spacing  # between rows, then between columns
        self.slice_spacing = abs(attributes.number("SpacingBetweenSlices") or 0) or None
        self.slice_resolution = slice_resolution(attributes)
        self.planned_slices = vendors.planned_slices(attributes)

        self.path, self.pixels, self.index = file.path, pixels, attributes.index  # of the stored frame in its file
        self.is_mirrored = epi.is_stored_mirrored(attributes)
        self.displayed_scale = vendors.displayed_scale(attributes)
        self.scaling = vendors.scaling(attributes, component is Component.PHASE)
        if not math.isfinite(self.scaling.slope + self.scaling.intercept) or attributes.get("ModalityLUTSequence"):
            raise damaged(file.path, "the header gives no valid linear scaling of its values")

        self.series, self.series_number = series_of(attributes.dataset), int(attributes.number("SeriesNumber") or 0)
        self.uid, self.instance = attributes.text("SOPInstanceUID"), int(attributes.dataset.get("InstanceNumber") or 0)
        self.nex_root = file.place and file.place.root  # the folder that holds its NEX folder, if it is in one
        temporal = attributes.number("TemporalPositionIndex", "TemporalPositionIdentifier")
        self.repeat = (file.place and file.place.repeat) or 0, int(temporal or 0)  # zero where there is none
        self.acquisition = int(attributes.number("AcquisitionNumber") or 0), attributes.seconds()
        self.slice_time = _slice_time(attributes)

        diffusion, words = weighting(attributes), vendors.image_type(attributes)
        self.vendor, self.component, self.agent = attributes.vendor, component, _agent(attributes)
        self.kind = series_kind(attributes, diffusion, bool(self.agent))
        self.contrast = vendors.contrast(attributes, diffusion)
        self.parameters = parameters(attributes, diffusion, self.kind)
        self.image_type = vendors.type_words(attributes)
        self.is_noise = file.is_noise or "NOISE" in words  # acquired with no excitation
        self.is_uniform = names_uniform_image(*words, attributes.text("SeriesDescription"))
        self.is_ge_field_map = names_ge_field_map(attributes.ge(0x0019109C, "LO"), attributes.ge(0x0019109E, "LO"))
        # GE's count of EPI echoes, and the frame's place in the order of acquisition
        self.ge_echoes = (whole(attributes.ge(0x001910A9, "DS")) if self.kind is SeriesKind.FMRI else None) or 1
        self.ge_order = whole(attributes.ge(0x001910A2, "SL")) or 0
        self.remark = _UNSIGNED if diffusion.is_from_matrix else None  # what users must be told about its result


def series_of(dataset: Dataset) -> DicomSeries:
    """The series that a file belongs to. Its `uid` is empty if the header has none."""
    uid = str(dataset.get("SeriesInstanceUID") or "")
    study = str(dataset.get("StudyInstanceUID") or "")
    identity = [str(dataset.get(keyword) or "").strip() for keyword in ("PatientID", "PatientName", "PatientBirthDate")]
    known = identity[0] or identity[1]
    return DicomSeries(opaque_key(*identity, known or study), opaque_key(known or study), study, uid)


def read_frames(source: InputFile, dataset: Dataset, file: BinaryIO) -> tuple[list[Frame], list[str]]:
    """The file's frames of acquired images, and a description of each frame that is a calculated map."""
    path, place = source.path, source.place
    if not dataset.get("SeriesInstanceUID"):
        raise damaged(path, "its header has no series UID")
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (int(dataset.Columns), int(dataset.Rows)), count)
    if count != len(dataset.get("PerFrameFunctionalGroupsSequence", [dataset])):
        raise damaged(path, f"truncated or damaged: the header does not describe each of its {count} frames")
    pixels = Pixels(path, dataset, file)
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
        frame = Frame(source, pixels, attributes, next(iter(claims), Component.MAGNITUDE), position)
        frames += split_tiles(frame, attributes, grid)
    return frames, others


def _slice_time(attributes: Attributes) -> float:
    """In seconds, from an origin that the slices of a volume share."""
    if attributes.vendor == "ge":  # it gives one acquisition time to a whole series
        return positive(attributes.number("TriggerTime"), 1e-3) or positive(attributes.ge(0x0021105E, "DS")) or 0.0
    return attributes.seconds()


def _agent(attributes: Attributes) -> dict[str, str]:
    header = {keyword: attributes.get(keyword) for keyword in AGENT_KEYS}
    if codes := attributes.dataset.get("ContrastBolusAgentSequence"):
        header["ContrastBolusAgent"] = header["ContrastBolusAgent"] or codes[0].get("CodeMeaning")
    return {} if attributes.text("ContrastBolusAgentAdministered") == "NO" else contrast_agent(header)
