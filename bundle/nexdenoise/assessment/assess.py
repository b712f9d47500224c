"""What can be said of a result from the scan alone: its noise map, what changed between repeats, and the gain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nexdenoise.assessment.gain import Gain, estimate_gain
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
    """Denoise `scan` with `pipeline`, and assess the result.

    Args:
        with_gain: also estimate the gain over the average, which takes a second pass of the network.
        progress: called with the work done and the work in all.
    """
    return pipeline.safely(lambda: _assess(pipeline, scan, with_gain, progress))


def _assess(
    pipeline: Pipeline, scan: Scan | FoundScan, with_gain: bool, progress: Callable[[int, int], None]
) -> Assessment:
    why_no_gain = _why_no_gain(pipeline, scan) if with_gain else ""
    if why_no_gain or not with_gain:
        (image, average, noise_map), findings = pipeline.collect(scan, _arrays, progress)
        return Assessment(image, average, noise_map, findings, why_no_gain=why_no_gain)
    repeats = pipeline.align(scan)
    result = pipeline.run_aligned(repeats, lambda done, total: progress(done, 2 * total))
    probe = RiskProbe(repeats, result)
    risk = probe(lambda perturbed: pipeline.run_aligned(perturbed).working_image, result.working_image)
    gain, why_no_gain = estimate_gain(probe, risk, len(result.context.changes))
    del probe, risk  # frees memory for the arrays
    image, average, noise_map = _arrays(result)
    return Assessment(image, average, noise_map, result.findings, gain, why_no_gain)


def _why_no_gain(pipeline: Pipeline, scan: Scan | FoundScan) -> str:
    if not pipeline.is_one_image(scan):
        return (
            "The estimate needs repeats of one image. These volumes are different images, "
            "so what differs between them is not noise alone."
        )
    if (len(scan.repeats) if isinstance(scan, Scan) else scan.repeat_count) == 1:
        return "With one repeat, there is no second measurement to check the result against."
    return "At strength 0 the result is the average itself." if pipeline.options.strength == 0 else ""


def _arrays(result: Result) -> list[np.ndarray]:
    return [result.image, result.average, result.noise_map]
