"""The acquisition settings of a frame, and the kind of series that it belongs to."""

import math

from nexdenoise.io.base.acquisition import is_2d, positive, unit_vector, whole
from nexdenoise.io.base.parts import LPS_TO_RAS
from nexdenoise.io.base.series_kinds import SeriesKind, first_kind, marked_kind
from nexdenoise.io.formats.dicom import vendors
from nexdenoise.io.formats.dicom.attributes import Attributes, as_list
from nexdenoise.io.formats.dicom.diffusion import Weighting
from nexdenoise.scan import Acquisition

_SIEMENS_FRACTIONS = {1: 4 / 8, 2: 5 / 8, 4: 6 / 8, 8: 7 / 8, 16: 1.0}


def series_kind(attributes: Attributes, weighting: Weighting, has_agent: bool) -> SeriesKind | None:
    """What the frame's series is if it has several volumes; None for repeats."""
    names = [
        *vendors.image_type(attributes),
        *map(attributes.text, ("SeriesDescription", "SequenceName", "PulseSequenceName", "AcquisitionContrast")),
        attributes.siemens_setting("tSequenceFileName"),
        attributes.philips(0x20011020, "LO"),
        attributes.ge(0x0019109C, "LO"),
    ]
    phases = attributes.number("CardiacNumberOfImages") or attributes.philips(0x20011017, "SL") or 0
    is_labelled = vendors.labelling(attributes) or attributes.text("ArterialSpinLabelingContrast")
    return first_kind([
        SeriesKind.DIFFUSION if weighting.b_value else None,
        SeriesKind.ASL if is_labelled else None,
        SeriesKind.CINE if phases > 1 or attributes.number("NominalCardiacTriggerDelayTime") else None,
        marked_kind(names, vendors.scanning_sequence(attributes), has_agent),
    ])  # fmt: skip


def parameters(attributes: Attributes, weighting: Weighting, kind: SeriesKind | None) -> Acquisition:
    """The frame's settings, in seconds and millimetres."""
    is_sliced = is_2d(attributes.text("MRAcquisitionType"))
    # The repetition time is a volume's only where one shot makes a slice. GE leaves a pause between volumes out of it.
    step = positive(attributes.number("RepetitionTime"), 1e-3) if is_sliced and is_epi(attributes) else None
    partitions = whole(attributes.get("MRAcquisitionPhaseEncodingStepsOutOfPlane")) if is_sliced is False else None
    trigger = attributes.number("NominalCardiacTriggerDelayTime", "TriggerTime") if kind is SeriesKind.CINE else None
    return Acquisition(
        echo_time=positive(attributes.number("EffectiveEchoTime", "EchoTime"), 1e-3),
        inversion_time=positive(attributes.number("InversionTimes", "InversionTime"), 1e-3),
        b_value=weighting.b_value,
        diffusion_direction=unit_vector(LPS_TO_RAS[:3, :3] @ weighting.direction) if weighting.direction else None,
        time_step=step and step + (positive(attributes.ge(0x0043107C, "FL")) or 0),
        acquired_matrix=(*_in_plane_matrix(attributes), partitions),
        is_2d=is_sliced,
        slice_thickness=positive(attributes.number("SliceThickness")),
        partial_fourier=_partial_fourier(attributes, is_sliced),
        trigger_time=trigger and trigger / 1000,
        labelling=vendors.labelling(attributes),
    )


def is_epi(attributes: Attributes) -> bool:
    return "EP" in vendors.scanning_sequence(attributes) or int(attributes.philips(0x20011013, "SL") or 0) > 1


def slice_resolution(attributes: Attributes) -> float | None:
    """The fraction of a Siemens 3D scan's slices that was acquired."""
    return positive(attributes.siemens(0x00191017, "DS") or attributes.siemens_setting("sKSpace.dSliceResolution"))


def _in_plane_matrix(attributes: Attributes) -> tuple[int | None, int | None]:
    """The acquired matrix along a row and down a column. Philips gives that of its padded, square image."""
    readout = attributes.get("MRAcquisitionFrequencyEncodingSteps")
    phase = attributes.get("MRAcquisitionPhaseEncodingStepsInPlane")
    if len(matrix := as_list(attributes.get("AcquisitionMatrix"))) == 4:  # readout x and y, then phase x and y
        return whole(matrix[0] or matrix[2]), whole(matrix[1] or matrix[3])
    orders = {"ROW": (whole(phase), whole(readout)), "COL": (whole(readout), whole(phase))}
    return orders.get(attributes.text("InPlanePhaseEncodingDirection")[:3], (None, None))


def _partial_fourier(attributes: Attributes, is_sliced: bool | None) -> float | None:
    """The fraction of k-space that was acquired. Only Siemens states it; others say at most that it is all."""
    axes = ("Phase", "Slice") if is_sliced is False else ("Phase",)
    codes = (attributes.siemens_setting(f"sKSpace.uc{axis}PartialFourier") for axis in axes)
    shares = [_SIEMENS_FRACTIONS.get(int(code, 0), 0) if code else 0 for code in codes]
    if all(shares):
        return math.prod(shares)
    return 1.0 if attributes.text("PartialFourier") == "NO" or attributes.philips(0x20011019, "CS") == "N" else None
