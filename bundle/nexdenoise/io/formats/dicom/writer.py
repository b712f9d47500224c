"""Write a result as a new derived series of classic MR images, in its source's study."""

import datetime
import json
import warnings
from collections.abc import Mapping
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import MRImageStorage, generate_uid

from nexdenoise.errors import Refusal
from nexdenoise.io.base.format import PROGRAM
from nexdenoise.io.base.guards import reading
from nexdenoise.io.base.parts import LPS_TO_RAS, Component
from nexdenoise.io.base.series_kinds import SeriesKind
from nexdenoise.io.base.vendor_words import result_image_type
from nexdenoise.io.formats.dicom import vendors
from nexdenoise.io.formats.dicom.attributes import Attributes, header_reader
from nexdenoise.io.formats.dicom.epi_notes import add_epi_notes
from nexdenoise.io.formats.dicom.fields import series_fields
from nexdenoise.io.formats.dicom.frames import Frame
from nexdenoise.io.formats.dicom.parameters import is_epi
from nexdenoise.io.formats.dicom.storage import Storage, decimal
from nexdenoise.scan import Acquisition, Scan

_SERIES_NUMBER_OFFSET = 10000  # clear of Philips's numbers, which go up in hundreds

# Only what is listed is copied, so nothing stale comes along: no private header, icon, window or value mapping.
_PATIENT_GROUPS = (0x0010, 0x0012)  # the patient, and the record of a trial or of de-identification
_ALWAYS_PRESENT = """
    PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName Manufacturer PatientPosition PositionReferenceIndicator SliceThickness ScanOptions
    MRAcquisitionType RepetitionTime EchoTime EchoTrainLength
"""
_COPIED = """
    SpecificCharacterSet TimezoneOffsetFromUTC StudyInstanceUID StudyDescription IssuerOfAccessionNumberSequence
    FrameOfReferenceUID InstitutionName InstitutionAddress InstitutionalDepartmentName StationName
    ManufacturerModelName DeviceSerialNumber ProtocolName BodyPartExamined Laterality ImageLaterality
    AcquisitionNumber AcquisitionDate AcquisitionTime ContrastBolusAgent ScanningSequence SequenceVariant SequenceName
    AngioFlag NumberOfAverages ImagingFrequency ImagedNucleus EchoNumbers MagneticFieldStrength SpacingBetweenSlices
    NumberOfPhaseEncodingSteps PercentSampling PercentPhaseFieldOfView PixelBandwidth ReceiveCoilName TransmitCoilName
    AcquisitionMatrix CardiacNumberOfImages FlipAngle PhotometricInterpretation BurnedInAnnotation LossyImageCompression
    LossyImageCompressionRatio LossyImageCompressionMethod
"""


def write_series(scan: Scan, image: np.ndarray, folder: Path, provenance: Mapping[str, Any]) -> None:
    """Write `image`, (x, y, z) or (volume, x, y, z), into a new folder, as one file for each slice."""
    sources = scan.header or ()
    if not sources or not all(isinstance(frames, tuple) and isinstance(frames[0], Frame) for frames in sources):
        raise Refusal(f"{scan.name}: DICOM needs a DICOM source, for its patient and study. Give --format nifti.")
    volumes = image if image.ndim == 4 else image[None]
    if not np.isfinite(volumes).all():
        raise Refusal(f"{scan.sources[0]}: the result has NaNs, which DICOM cannot hold. Give --format nifti.")
    slices = [plane for volume in volumes for plane in np.moveaxis(volume, 2, 0)]
    storage = Storage(slices, [frame for frames in sources for frame in frames])
    shared, first = _series_attributes(provenance), sources[0][0]
    shared.SeriesNumber = (first.series_number + _SERIES_NUMBER_OFFSET * (first.result_number + 1)) % 2**31
    label = first.label if all(frames[0].label == first.label for frames in sources) else ""
    read_header = header_reader()
    folder.mkdir()
    for number, (volume, frames) in enumerate(zip(volumes, sources, strict=True)):
        fields = series_fields([frames], read_header)
        slice_times = fields.get("SliceTiming") or [0] * len(frames)
        for z, frame in enumerate(frames):
            with reading(frame.path, "DICOM"):
                source = Attributes(read_header(frame.path), frame.index)
                dataset = _from_source(source, frame, label)
                _describe_sequence(dataset, source, scan.acquisitions[number])
                _describe_time(dataset, source, frame, slice_times[z] if image.ndim == 4 else 0)
                if is_epi(source) or scan.acquisitions[number].b_value:
                    add_epi_notes(dataset, source, fields)
            dataset.update(shared)
            dataset.InstanceNumber = number * len(frames) + z + 1
            dataset.ImageType = result_image_type(
                frame.image_type, frame.component is Component.REAL and not scan.is_complex
            )
            if image.ndim == 4:
                dataset.TemporalPositionIdentifier, dataset.NumberOfTemporalPositions = number + 1, len(volumes)
            storage.store(dataset, volume[:, :, z], frame)
            _save(dataset, folder / f"{dataset.InstanceNumber:06}.dcm")


def _series_attributes(provenance: Mapping[str, Any]) -> Dataset:
    series, now = Dataset(), datetime.datetime.now()
    series.SOPClassUID = MRImageStorage
    series.Modality = "MR"
    series.SeriesInstanceUID = generate_uid(None)
    series.SoftwareVersions = f"{PROGRAM} {provenance.get('version', '')}".strip()
    series.DerivationDescription = f"Denoised by {PROGRAM}, for research only. {json.dumps(provenance)}"[:1024]
    series.SeriesDate = series.ContentDate = now.strftime("%Y%m%d")
    series.SeriesTime = series.ContentTime = now.strftime("%H%M%S")
    return series


def _from_source(source: Attributes, frame: Frame, label: str) -> Dataset:
    dataset = Dataset()
    for keyword in _ALWAYS_PRESENT.split():
        setattr(dataset, keyword, None)
    elements = [element for group in _PATIENT_GROUPS for element in source.dataset.group_dataset(group)]
    elements += [element for keyword in (_ALWAYS_PRESENT + _COPIED).split() if (element := source.element(keyword))]
    for element in elements:
        dataset.add(deepcopy(element))
    dataset.remove_private_tags()
    dataset.SOPInstanceUID = generate_uid(None)
    ending = f" {label[:24]} denoised" if label else " denoised"
    dataset.SeriesDescription = (source.text("SeriesDescription")[: 64 - len(ending)] + ending).strip()
    if frame.ge_echoes > 1 and frame.parameters.echo_time is None:
        dataset.EchoTime, dataset.EchoNumbers = None, frame.contrast.get("echo")
    dataset.ImagePositionPatient = [decimal(value) for value in frame.position]
    dataset.ImageOrientationPatient = [decimal(value) for value in frame.orientation.ravel()]
    dataset.PixelSpacing = [decimal(value) for value in frame.spacing]
    if source.get("SOPInstanceUID") and source.get("SOPClassUID"):
        reference = Dataset()
        reference.ReferencedSOPClassUID = source.dataset.SOPClassUID
        reference.ReferencedSOPInstanceUID = source.dataset.SOPInstanceUID
        if source.is_enhanced:
            reference.ReferencedFrameNumber = frame.index + 1
        dataset.SourceImageSequence = [reference]
    return dataset


def _describe_sequence(dataset: Dataset, source: Attributes, acquisition: Acquisition) -> None:
    """Fill the sequence attributes of a classic image, which an enhanced source keeps under other names."""
    if (echo_time := source.number("EffectiveEchoTime")) is not None:
        dataset.EchoTime = decimal(echo_time)
    dataset.ScanningSequence = list(vendors.scanning_sequence(source) or ["RM"])
    if not dataset.get("SequenceVariant"):
        dataset.SequenceVariant = "NONE"
    inversion_time = source.number("InversionTimes", "InversionTime")
    if inversion_time or "IR" in dataset.ScanningSequence:
        dataset.InversionTime = None if inversion_time is None else decimal(inversion_time)
    if (direction := source.text("InPlanePhaseEncodingDirection")[:3]) in ("ROW", "COL"):
        dataset.InPlanePhaseEncodingDirection = direction
    if not dataset.get("SequenceName") and (name := source.text("PulseSequenceName")):
        dataset.SequenceName = name
    if source.is_enhanced and not dataset.get("Laterality"):
        dataset.ImageLaterality = source.get("FrameLaterality")
    if (b_value := acquisition.b_value) is not None:
        dataset.DiffusionBValue = b_value
        if gradient := acquisition.diffusion_direction:
            dataset.DiffusionGradientOrientation = (LPS_TO_RAS[:3, :3] @ gradient).tolist()


def _describe_time(dataset: Dataset, source: Attributes, frame: Frame, slice_time: float) -> None:
    """Set the acquisition and trigger times, from which converters take the time step and the slice timing."""
    if (seconds := frame.acquisition[1]) >= 0:
        seconds += slice_time if {"MOSAIC", "VFRAME"} & set(source.words("ImageType")) else 0
        dataset.AcquisitionTime = (datetime.datetime.min + datetime.timedelta(seconds=seconds)).strftime("%H%M%S.%f")
    trigger = source.number("NominalCardiacTriggerDelayTime", "TriggerTime")
    is_gated = frame.kind is SeriesKind.CINE or {"CG", "PPG"} & set(source.words("ScanOptions"))
    if is_gated or (trigger and source.vendor == "ge"):  # GE gives each slice's time in it
        dataset.TriggerTime = None if trigger is None else decimal(trigger)


def _save(dataset: Dataset, path: Path) -> None:
    encoded = BytesIO()  # pydicom would hide why a write to the disk failed
    with warnings.catch_warnings(action="ignore"):  # they would quote the source's malformed values
        dataset.save_as(encoded, enforce_file_format=True)
    path.write_bytes(encoded.getbuffer())
