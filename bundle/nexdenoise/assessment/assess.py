"""What can be said of a result from the scan alone: its noise map, what changed between repeats, and the gain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nexdenoise.assessment.gain import ONE_REPEAT, SEVERAL_IMAGES, Gain, estimate_gain
from nexdenoise.assessment.risk import RiskProbe
from nexdenoise.findings import NO_FINDINGS, Findings
from nexdenoise.inference import Pipeline, Result
from nexdenoise.io import FoundScan
from nexdenoise.scan import Scan


@dataclass(frozen=True)
class Assessment:
    """The arrays are on the scan's grid and in its units: (x, y, z), or (volume, x, y, z) for a series or `each`."""

    image: np.ndarray  # the result, complex if that was asked for
    average: np.ndarray  # the same at strength 0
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
    if not pipeline.is_one_image(scan) or not with_gain or _count(scan) == 1 or pipeline.options.strength == 0:
        (image, average, noise_map), findings = pipeline.collect(scan, _arrays, progress)
        why_no_gain = SEVERAL_IMAGES if image.ndim == 4 else ONE_REPEAT
        return Assessment(image, average, noise_map, findings, why_no_gain=why_no_gain if with_gain else "")
    repeats = pipeline.align(scan)
    result = pipeline.run_aligned(repeats, lambda done, total: progress(done, 2 * total))
    probe = RiskProbe(repeats, result)
    risk = probe(lambda nudged: pipeline.run_aligned(nudged).working_image, result.working_image)
    gain, why_no_gain = estimate_gain(probe, risk, len(result.context.changes))
    del probe, risk  # room for the arrays
    image, average, noise_map = _arrays(result)
    return Assessment(image, average, noise_map, result.findings, gain, why_no_gain)


def _count(scan: Scan | FoundScan) -> int:
    return len(scan.repeats) if isinstance(scan, Scan) else scan.repeat_count


def _arrays(result: Result) -> list[np.ndarray]:
    return [result.image, result.average, result.noise_map]
