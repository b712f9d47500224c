"""Transforms for users' own MONAI pipelines: the whole denoiser as one step, and the simulation for training."""

from nexdenoise.simulation.acquisition import RandAcquisitiond, RandContrastd, RandNoised, RandPhased, RandSingleImaged
from nexdenoise.simulation.motion import RandUnsteadyd
from nexdenoise.simulation.pairs import CleanTargetd, EncodePaird, NoiseLevelPaird, NoiseUnitPaird, RealRepeatsd
from nexdenoise.simulation.volumes import BandLimitedSpacingd, LoadAlignedd
from nexdenoise.transforms.denoising import DenoiseMRI, DenoiseMRId

__all__ = [
    "BandLimitedSpacingd",
    "CleanTargetd",
    "DenoiseMRI",
    "DenoiseMRId",
    "EncodePaird",
    "LoadAlignedd",
    "NoiseLevelPaird",
    "NoiseUnitPaird",
    "RandAcquisitiond",
    "RandContrastd",
    "RandNoised",
    "RandPhased",
    "RandSingleImaged",
    "RandUnsteadyd",
    "RealRepeatsd",
]
