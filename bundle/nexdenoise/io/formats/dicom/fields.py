"""What a series' headers say of its acquisition, under the names that BIDS gives, and on the scan's axes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from nexdenoise.io.base.acquisition import positive
from nexdenoise.io.base.guards import reading
from nexdenoise.io.formats.dicom import epi, vendors
from nexdenoise.io.formats.dicom.attributes import Attributes, as_list, header_reader
from nexdenoise.io.formats.dicom.frames import Frame
from nexdenoise.io.formats.dicom.parameters import is_epi

_MAKERS = {"siemens": "Siemens", "philips": "Philips", "ge": "GE", "canon": "Canon", "uih": "UIH"}
_TEXTS = ("Modality", "MRAcquisitionType", "SequenceName", "PulseSequenceName", "ReceiveCoilName")
_NUMBERS = """
    MagneticFieldStrength ImagingFrequency SliceThickness SpacingBetweenSlices FlipAngle EchoTrainLength
    PixelBandwidth NumberOfAverages PercentSampling ParallelReductionFactorInPlane
"""


def series_fields(
    volumes: Sequence[Sequence[Frame]], read_header: Callable[[Path], Dataset] | None = None
) -> dict[str, Any]:
    """The sidecar fields of a series, from the frames of its first one or two volumes."""
    first, read_header = volumes[0][0], read_header or header_reader()
    with reading(first.path, "DICOM"):
        attributes = Attributes(read_header(first.path), first.index)
        fields: dict[str, Any] = {keyword: attributes.text(keyword) for keyword in _TEXTS}
        fields |= {keyword: positive(attributes.number(keyword)) for keyword in _NUMBERS.split()}
        fields |= {
            "Manufacturer": _MAKERS.get(first.vendor) or attributes.text("Manufacturer"),
            "ManufacturersModelName": attributes.text("ManufacturerModelName"),
            "ScanningSequence": "\\".join(vendors.scanning_sequence(attributes)),
            "RepetitionTime": positive(attributes.number("RepetitionTime"), 1e-3),
            "ImageType": list(first.image_type),
            "PartialFourier": first.parameters.partial_fourier,
        }
        fields |= _acceleration(attributes) | _phase_encoding(attributes, first)
    own, other = _slice_timing(volumes[0]), _slice_timing(volumes[-1])
    # Some multiband sequences time the slices of their first volume as if they had one band.
    fields["SliceTiming"] = own if own and max(own) < 1.1 * max(other or own) else other
    if len(set(times := [frame.parameters.inversion_time for frame in volumes[0]])) > 1:
        fields["SliceInversionTimes"] = times
    return {name: float(f"{value:.7g}") if isinstance(value, float) else value for name, value in fields.items()}


def _acceleration(attributes: Attributes) -> dict[str, Any]:
    in_plane = attributes.siemens_setting("sPat.lAccelFactPE") or round(1 / epi.ge_fraction(attributes), 3)
    bands = as_list(attributes.ge(0x004310B6, "LO")) or [
        attributes.siemens_setting("sSliceAcceleration.lMultiBandFactor")
    ]
    factors = {"ParallelReductionFactorInPlane": positive(in_plane), "MultibandAccelerationFactor": positive(bands[0])}
    return {name: factor for name, factor in factors.items() if factor and factor > 1}


def _phase_encoding(attributes: Attributes, frame: Frame) -> dict[str, Any]:
    axis = {"ROW": 0, "COL": 1}.get(attributes.text("InPlanePhaseEncodingDirection")[:3])
    if axis is None:
        return {}
    forwards = epi.is_encoded_forwards(attributes)
    acquired, lines = frame.parameters.acquired_matrix[axis], frame.shape[1 - axis]
    name = "PhaseEncodingAxis" if forwards is None else "PhaseEncodingDirection"
    fields = {name: "ij"[axis] + "-" * (forwards is False), "AcquisitionMatrixPE": acquired, "ReconMatrixPE": lines}
    return fields | (epi.readout(attributes, acquired, lines) if is_epi(attributes) else {})


def _slice_timing(frames: Sequence[Frame]) -> list[float] | None:
    """None unless the slices' times differ and fit into a volume's `time_step`, which only 2D EPI has."""
    times = np.array([frame.slice_time for frame in frames])
    times -= times.min()
    return times.round(6).tolist() if 0 < times.max() < (frames[0].parameters.time_step or 0) else None
