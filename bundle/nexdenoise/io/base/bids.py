"""The conventions of BIDS and FSL that reading and writing share."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

DESCRIPTION = "dataset_description.json"
GRADIENT_SUFFIXES = (".bval", ".bvec")
ASL_CONTEXT = "context.tsv"  # follows the stem of an _asl image
LABEL = "[a-zA-Z0-9+]+"
_IMAGE = re.compile(rf"(.*/)(sub-{LABEL})/(ses-{LABEL}/)?[a-z]+/\2(_[a-z]+-{LABEL})*_{LABEL}\.nii(\.gz)?")
# BIDS allows a list with one value for each volume.
_PER_VOLUME = """
    EchoTime InversionTime SpinLockTime FlipAngle RepetitionTimePreparation TriggerDelayTime PostLabelingDelay
    LabelingDuration VolumeTiming VolumeLabelling
"""
# With those, all that a result's sidecar may say of the acquisition. Nothing tells of the patient, site or date.
_PER_SCAN = """
    Modality Manufacturer ManufacturersModelName MagneticFieldStrength ImagingFrequency MRAcquisitionType
    ScanningSequence SequenceVariant SequenceName PulseSequenceName PulseSequenceType ReceiveCoilName
    CoilCombinationMethod NonlinearGradientCorrection SliceThickness SpacingBetweenSlices AcquisitionVoxelSize
    EchoNumber EchoTrainLength RepetitionTime RepetitionTimeExcitation SliceInversionTimes NumberShots MixingTime
    MTState MTOffsetFrequency MTPulseBandwidth MTNumberOfPulses MTPulseShape MTPulseDuration SpinLockFrequency
    SpoilingState SpoilingType SpoilingRFPhaseIncrement PhaseEncodingDirection PhaseEncodingAxis EffectiveEchoSpacing
    TotalReadoutTime EstimatedEffectiveEchoSpacing EstimatedTotalReadoutTime BandwidthPerPixelPhaseEncode
    WaterFatShift PixelBandwidth DwellTime AcquisitionMatrixPE ReconMatrixPE BaseResolution PercentPhaseFOV
    PercentSampling PartialFourier PartialFourierDirection ParallelReductionFactorInPlane
    ParallelReductionFactorOutOfPlane ParallelAcquisitionTechnique MultibandAccelerationFactor DiffusionScheme
    SliceTiming SliceEncodingDirection SliceTimingCorrected DelayTime DelayAfterTrigger AcquisitionDuration TaskName
    NumberOfVolumesDiscardedByScanner NumberOfVolumesDiscardedByUser B0FieldIdentifier B0FieldSource
    ArterialSpinLabelingType PostLabelDelay LabelingEfficiency LabelingDistance LabelOffset NumRFBlocks RFGap
    BackgroundSuppression BackgroundSuppressionNumberPulses BackgroundSuppressionPulseTime M0Type M0Estimate
    TotalAcquiredPairs VascularCrushing VascularCrushingVENC LookLocker PCASLType CASLType PASLType BolusDuration
    BolusCutOffFlag BolusCutOffDelayTime BolusCutOffTechnique LabelingSlabThickness ContrastBolusIngredient
    FrameAcquisitionDuration SoftwareVersions ScanOptions ReceiveCoilActiveElements GradientSetType MatrixCoilMode
    NegativeContrast SpoilingGradientMoment SpoilingGradientDuration
"""
VOLUME_FIELDS = frozenset(_PER_VOLUME.split())
_FIELDS = VOLUME_FIELDS.union(_PER_SCAN.split())


class BidsPlace(NamedTuple):
    """Where a scan of a dataset has its result."""

    root: Path  # of the input dataset, absolute
    result: str  # from the root of the derivative
    renamed: Mapping[Path, str]  # the same for every image that is denoised


def absolute(path: Path) -> Path:
    """Links are not followed, as DataLad keeps each image elsewhere, under another name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def root_of(image: Path) -> Path | None:
    """The dataset's folder, if the image is named and placed by the rules of BIDS."""
    match = _IMAGE.fullmatch(absolute(image).as_posix())
    return Path(match[1]) if match and Path(match[1], DESCRIPTION).is_file() else None


def acquisition_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a result may keep, and that have a plain value."""
    return {name: value for name, value in fields.items() if name in _FIELDS and _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_is_plain, value))
    return isinstance(value, str | int | float) and json.dumps(value) not in ('""', "NaN", "Infinity", "-Infinity")


def gradient_axes(affine: np.ndarray) -> np.ndarray:
    """From a .bvec's vectors to RAS+. FSL's run along the voxel axes, with x reversed where those are right-handed."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    axes[:, 0] *= -np.sign(np.linalg.det(axes))
    return axes
