"""What can be said of a result from the scan alone: its noise map, what changed between repeats, and the gain."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nexdenoise.assessment.risk import Risk, RiskProbe, mean_and_error
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.inference import Pipeline
from nexdenoise.io import FoundScan
from nexdenoise.scan import Scan
from nexdenoise.transforms import Result

_MOST_RELATIVE_ERROR = 0.1  # one standard error; two of them stay within 1 dB
_ONE_REPEAT = "With one repeat, nothing independent is there to check the result against."
_TOO_UNCERTAIN = "Too little tissue stands clear of the noise, or it varies too much, to estimate within 1 dB."


@dataclass(frozen=True)
class Gain:
    """Within tissue whose signal is at least 3 σ."""

    decibels: float  # the error of the result against that of the repeats' average
    equivalent_repeats: float  # so many, averaged, would have the result's error


@dataclass(frozen=True)
class Assessment:
    """The arrays are on the scan's grid and in its units: (x, y, z), or (volume, x, y, z) with the option `each`."""

    image: np.ndarray  # the result, complex if that was asked for
    average: np.ndarray  # at strength 0, without its phase
    noise_map: np.ndarray  # σ of one component of the repeats' average
    findings: Findings = NO_FINDINGS
    gain: Gain | None = None
    why_no_gain: str = ""


def assess(
    pipeline: Pipeline,
    scan: Scan | FoundScan,
    with_gain: bool = True,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Assessment:
    """Denoise `scan`, and assess the result. The gain takes a second pass."""
    return pipeline.safely(lambda: _assess(pipeline, scan, with_gain, progress))


def _assess(
    pipeline: Pipeline, scan: Scan | FoundScan, with_gain: bool, progress: Callable[[int, int], None]
) -> Assessment:
    if not pipeline.is_one_image(scan) or not with_gain or _count(scan) == 1:
        (image, average, noise_map), findings = pipeline.collect(scan, _arrays, progress)
        return Assessment(image, average, noise_map, findings, why_no_gain=_ONE_REPEAT * with_gain)
    repeats = pipeline.align(scan)
    result = pipeline.run_aligned(repeats, lambda done, total: progress(done, 2 * total))
    risk = RiskProbe(repeats, result)(lambda nudged: pipeline.run_aligned(nudged).blended, result.blended)
    gain = _gain(risk, len(result.changes))
    image, average, noise_map = _arrays(result)
    return Assessment(image, average, noise_map, result.findings, gain, "" if gain else _TOO_UNCERTAIN)


def _count(scan: Scan | FoundScan) -> int:
    return len(scan.repeats) if isinstance(scan, Scan) else scan.repeat_count


def _arrays(result: Result) -> list[np.ndarray]:
    average = result.average
    return [result.image, np.abs(average) if np.iscomplexobj(average) else average, result.noise_map]


def _gain(risk: Risk, count: int) -> Gain | None:
    error, uncertainty = mean_and_error(risk.denoised)
    if not (error > 0 and uncertainty < _MOST_RELATIVE_ERROR * error):
        return None
    return Gain(10 * math.log10(float(risk.average.mean()) / error), count * float(risk.variance.mean()) / error)
