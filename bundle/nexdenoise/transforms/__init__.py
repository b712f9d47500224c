"""MONAI transforms. They work on plain tensors, because MONAI's own drop the imaginary part."""

import importlib
from typing import TYPE_CHECKING, Any

from nexdenoise.transforms.acquisition import RandAcquisitiond, RandContrastd, RandNoised, RandPhased, RandSingleImaged
from nexdenoise.transforms.alignment import AlignRepeats
from nexdenoise.transforms.denoising import CombineRepeats, DecodeOutput, EncodeInput, ResultAsPred
from nexdenoise.transforms.loading import CheckKind, LoadScan, ToWorkingFrame
from nexdenoise.transforms.pairs import CleanTargetd, EncodePaird, NoiseLevelPaird, NoiseUnitPaird, RealRepeatsd
from nexdenoise.transforms.stages import Repeats, Result
from nexdenoise.transforms.steps import Steps
from nexdenoise.transforms.volumes import BandLimitedSpacingd, CentreCropd, LoadAlignedd

if TYPE_CHECKING:
    from nexdenoise.inference.monai_transforms import DenoiseMRI, DenoiseMRId

__all__ = [
    "AlignRepeats",
    "BandLimitedSpacingd",
    "CentreCropd",
    "CheckKind",
    "CleanTargetd",
    "CombineRepeats",
    "DecodeOutput",
    "DenoiseMRI",
    "DenoiseMRId",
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


def __getattr__(name: str) -> Any:
    # These two run the whole pipeline, which itself imports this package.
    if name in ("DenoiseMRI", "DenoiseMRId"):
        return getattr(importlib.import_module("nexdenoise.inference.monai_transforms"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
