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
# Sidecar fields for which BIDS allows a list with one value for each volume.
_PER_VOLUME = """
    EchoTime InversionTime SpinLockTime FlipAngle RepetitionTimePreparation TriggerDelayTime PostLabelingDelay
    LabelingDuration VolumeTiming VolumeLabelling
"""
# The other acquisition fields of BIDS and dcm2niix. Free text, the patient, the site and dates are left out.
_PER_SCAN = """
    Modality Manufacturer ManufacturersModelName SoftwareVersions MagneticFieldStrength ImagingFrequency ImageType
    BodyPart PatientPosition TablePosition MRAcquisitionType ScanningSequence SequenceVariant ScanOptions SequenceName
    PulseSequenceName InternalPulseSequenceName PulseSequenceType PulseSequenceDetails GradientSetType ReceiveCoilName
    ReceiveCoilActiveElements NumberReceiveCoilActiveElements NumberTransmitCoilActiveElements MRTransmitCoilSequence
    CoilString CoilCombinationMethod MatrixCoilMode NonlinearGradientCorrection ShimSetting B0ShimmingTechnique
    B1ShimmingTechnique TxRefAmp SAR SliceThickness SpacingBetweenSlices AcquisitionVoxelSize EchoNumber EchoTime1
    EchoTime2 EchoTrainLength RepetitionTime RepetitionTimeExcitation RepetitionTimeInversion SliceInversionTimes
    NumberShots NumberOfAverages NumberOfExcitations MixingTime VariableFlipAngleFlag MTState MTOffsetFrequency
    MTPulseBandwidth MTNumberOfPulses MTPulseShape MTPulseDuration SpinLockFrequency SpoilingState SpoilingType
    SpoilingRFPhaseIncrement SpoilingGradientMoment SpoilingGradientDuration WaterSuppression NegativeContrast
    WaterSuppressionTechnique ContrastBolusIngredient PhaseEncodingDirection PhaseEncodingAxis PhaseEncodingPolarityGE
    InPlanePhaseEncodingDirectionDICOM ImageOrientationPatientDICOM EffectiveEchoSpacing TotalReadoutTime
    EstimatedEffectiveEchoSpacing EstimatedTotalReadoutTime VendorReportedEchoSpacing DerivedVendorReportedEchoSpacing
    BandwidthPerPixelPhaseEncode WaterFatShift PixelBandwidth DwellTime AcquisitionMatrixPE ReconMatrixPE BaseResolution
    PhaseResolution SliceResolution PhaseOversampling SliceOversampling Interpolation2D PercentPhaseFOV PercentSampling
    PhaseEncodingSteps FrequencyEncodingSteps PhaseEncodingStepsOutOfPlane PhaseEncodingStepsNoPartialFourier
    NumberOfKSpaceTrajectories NumberOfArms NumberOfPointsPerArm PartialFourier PartialFourierDirection RefLinesPE
    PartialFourierEnabled ParallelReductionFactorInPlane ParallelReductionFactorOutOfPlane ParallelReductionOutOfPlane
    ParallelAcquisitionTechnique CompressedSensingFactor DeepLearning MultibandAccelerationFactor DiffusionScheme
    BigDelta SmallDelta MultipartID SliceTiming SliceEncodingDirection SliceTimingCorrected DelayTime DelayAfterTrigger
    AcquisitionDuration FrameAcquisitionDuration TaskName CogAtlasID CogPOID NumberOfVolumesDiscardedByScanner
    NumberOfVolumesDiscardedByUser B0FieldIdentifier B0FieldSource ArterialSpinLabelingType PostLabelDelay
    LabelingEfficiency LabelingDistance LabelingOrientation LabelingSlabThickness LabelingPulseAverageB1
    LabelingPulseAverageGradient LabelingPulseMaximumGradient LabelingPulseDuration LabelingPulseFlipAngle
    LabelingPulseInterval LabelOffset NumRFBlocks RFGap MeanGzx10 BackgroundSuppression BackgroundSuppressionPulseTime
    BackgroundSuppressionNumberPulses M0Type M0Estimate TotalAcquiredPairs VascularCrushing VascularCrushingVENC
    LookLocker PCASLType CASLType PASLType BolusDuration BolusCutOffFlag BolusCutOffDelayTime BolusCutOffTechnique
    AnatomicalLandmarkCoordinates
"""
VOLUME_FIELDS = frozenset(_PER_VOLUME.split())
_FIELDS = VOLUME_FIELDS.union(_PER_SCAN.split())


class BidsPlace(NamedTuple):
    """Where a scan of a BIDS dataset goes in the derivative."""

    root: Path  # of the input dataset, absolute
    result: str  # relative to the root of the derivative
    field_maps: Mapping[Path, str]  # the files that are copied along with it, and their paths in the derivative


def absolute(path: Path) -> Path:
    """The absolute path, without following links: DataLad keeps each image elsewhere, under another name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def root_of(image: Path) -> Path | None:
    """The dataset's folder, if the image is named and placed by the rules of BIDS."""
    match = _IMAGE.fullmatch(absolute(image).as_posix())
    return Path(match[1]) if match and Path(match[1], DESCRIPTION).is_file() else None


def split_name(image: Path) -> tuple[dict[str, str], str]:
    """The entities and the suffix of a BIDS file name: {"sub": "01"} and "T1w" for sub-01_T1w.nii.gz."""
    *pairs, suffix = image.name.partition(".")[0].split("_")
    return {key: value for key, _, value in (pair.partition("-") for pair in pairs)}, suffix


def phase_path(magnitude: Path) -> Path | None:
    """Where the phase goes, if this is the name of a magnitude in a derivative. BIDS has no complex files."""
    name = re.sub(r"_magnitude(?=[12]\.)", "_phase", magnitude.name.replace("_part-mag_", "_part-phase_"))
    return magnitude.with_name(name) if name != magnitude.name and "_desc-" in name else None


def acquisition_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those sidecar fields that a result may keep and that have a valid value."""
    return {name: value for name, value in fields.items() if name in _FIELDS and _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_is_plain, value))
    if isinstance(value, dict):  # named coordinates
        return bool(value) and all(isinstance(one, list) and _is_plain(one) for one in value.values())
    return isinstance(value, str | int | float) and json.dumps(value) not in ('""', "NaN", "Infinity", "-Infinity")


def gradient_axes(affine: np.ndarray) -> np.ndarray:
    """The 3×3 matrix from .bvec vectors to RAS+. FSL uses the voxel axes, with x reversed if they are right-handed."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    axes[:, 0] *= -np.sign(np.linalg.det(axes))
    return axes
