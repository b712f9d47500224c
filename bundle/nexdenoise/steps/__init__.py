"""The steps that configs/inference.json lists."""

from nexdenoise.steps.alignment import AlignRepeats
from nexdenoise.steps.chain import Data, Steps
from nexdenoise.steps.denoising import CombineRepeats, DecodeOutput, EncodeInput, ResultAsPred
from nexdenoise.steps.loading import CheckKind, LoadScan, ToWorkingFrame
from nexdenoise.steps.stages import Repeats, Result

__all__ = [
    "AlignRepeats",
    "CheckKind",
    "CombineRepeats",
    "Data",
    "DecodeOutput",
    "EncodeInput",
    "LoadScan",
    "Repeats",
    "Result",
    "ResultAsPred",
    "Steps",
    "ToWorkingFrame",
]
