"""MONAI transforms. They work on plain tensors, because MONAI's own drop the imaginary part."""

from nexdenoise.transforms.acquisition import RandAcquisitiond, RandContrastd, RandNoised, RandPhased, RandSingleImaged
from nexdenoise.transforms.alignment import AlignRepeats
from nexdenoise.transforms.denoising import CombineRepeats, DecodeOutput, EncodeInput, ResultAsPred
from nexdenoise.transforms.loading import CheckKind, LoadScan, ToWorkingFrame
from nexdenoise.transforms.pairs import CleanTargetd, EncodePaird, NoiseLevelPaird, NoiseUnitPaird, RealRepeatsd
from nexdenoise.transforms.stages import Repeats, Result
from nexdenoise.transforms.steps import Steps
from nexdenoise.transforms.volumes import BandLimitedSpacingd, CentreCropd, LoadAlignedd

__all__ = [
    "AlignRepeats",
    "BandLimitedSpacingd",
    "CentreCropd",
    "CheckKind",
    "CleanTargetd",
    "CombineRepeats",
    "DecodeOutput",
    "EncodeInput",
    "EncodePaird",
    "LoadAlignedd",
    "LoadScan",
    "NoiseLevelPaird",
    "NoiseUnitPaird",
    "RandAcquisitiond",
    "RandContrastd",
    "RandNoised",
    "RandPhased",
    "RandSingleImaged",
    "RealRepeatsd",
    "Repeats",
    "Result",
    "ResultAsPred",
    "Steps",
    "ToWorkingFrame",
]
