"""MONAI dictionary transforms. They work on plain tensors, because MONAI's own drop the imaginary part."""

from nexdenoise.transforms.any_scan import NoiseLevelPaird, NoiseUnitPaird, RandContrastd, RandScand
from nexdenoise.transforms.around_network import Decoded, Encoded, KeepAveraged, Restored, SignedToComplexd, SlicesLastd
from nexdenoise.transforms.checks import CheckKindd, CheckRepeatsd
from nexdenoise.transforms.pairs import CleanTargetd, EncodePaird, RandNoised, RandPhased, RealRepeatsd
from nexdenoise.transforms.steps import Steps
from nexdenoise.transforms.volumes import (
    AlignRepeatsd,
    BandLimitedSpacingd,
    CentreCropd,
    LoadRepeatsd,
    ScaleIntensityd,
    SplitComplexd,
)

__all__ = [
    "AlignRepeatsd",
    "BandLimitedSpacingd",
    "CentreCropd",
    "CheckKindd",
    "CheckRepeatsd",
    "CleanTargetd",
    "Decoded",
    "EncodePaird",
    "Encoded",
    "KeepAveraged",
    "LoadRepeatsd",
    "NoiseLevelPaird",
    "NoiseUnitPaird",
    "RandContrastd",
    "RandNoised",
    "RandPhased",
    "RandScand",
    "RealRepeatsd",
    "Restored",
    "ScaleIntensityd",
    "SignedToComplexd",
    "SlicesLastd",
    "SplitComplexd",
    "Steps",
]
