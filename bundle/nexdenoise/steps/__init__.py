"""The steps that configs/inference.json lists. Each takes MONAI's dictionary and returns a new one.

| Key       | From               | Holds                                                          |
|-----------|--------------------|----------------------------------------------------------------|
| `image`   | LoadScan           | a MetaTensor of (channel, x, y, z), in the scanner's units     |
|           | ToWorkingFrame     | Repeats                                                        |
|           | EstimateNoise      | the stack: a list of NoisyImage                                |
|           | EncodeInput        | the network's input, (channel, x, y, z)                        |
| `context` | EstimateNoise      | the way back from the stack to the result                      |
| `pred`    | the inferer        | the network's output, (channel, x, y, z)                       |
|           | DecodeOutput       | a list with a correction for each image of the stack           |
|           | ApplyCorrection    | a list of denoised images                                      |
|           | JoinStack          | the denoised (volume, x, y, z)                                 |
|           | FromWorkingFrame   | a MetaTensor of (channel, x, y, z), in the scanner's units     |
"""

# ruff: noqa: F401
from nexdenoise.steps.alignment import AlignRepeats
from nexdenoise.steps.chain import Data, Steps
from nexdenoise.steps.complex_output import AddComplexParts, JoinStack, RestoreLocalFields
from nexdenoise.steps.context import Context, Repeats
from nexdenoise.steps.encoding import (
    ApplyCorrection,
    DecodeOutput,
    EncodeInput,
    KeepLocalMean,
    LeaveDetail,
    LimitCorrection,
)
from nexdenoise.steps.finishing import BlendWithAverage, Guard, RemoveFloor
from nexdenoise.steps.loading import LoadScan
from nexdenoise.steps.measured_noise import MeasureNoise
from nexdenoise.steps.noise_estimation import EstimateNoise
from nexdenoise.steps.resampling import Resample, UndoResample
from nexdenoise.steps.series import ComponentsToSeries, LeaveNoiseInTimeSeries, SeriesToComponents
from nexdenoise.steps.working_frame import CheckInput, FromWorkingFrame, ToWorkingFrame
from nexdenoise.steps.zero_filling import ToAcquiredGrid, ToScanGrid
