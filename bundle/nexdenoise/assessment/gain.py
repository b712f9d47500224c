"""The estimated gain of the result over the repeats' average, or the reason why there is no estimate."""

import math
from dataclasses import dataclass

from nexdenoise.assessment.risk import Risk, RiskProbe, mean_and_error
from nexdenoise.physics.filters import sample

_MOST_RELATIVE_ERROR = 0.1  # one standard error; two of them stay within 1 dB
_AMPLE_TISSUE = 50_000  # voxels; with even noise, enough for a gain of about 7 dB
_UNEVEN = 1.5  # the 99th percentile of σ in tissue over its median; even noise gives about 1.1


@dataclass(frozen=True)
class Gain:
    """How much closer to the truth the result is than the average, in tissue whose signal is at least 3 σ."""

    decibels: float  # the mean squared error of the average over that of the result
    equivalent_repeats: float  # the number of repeats whose average would have the result's error


def estimate_gain(probe: RiskProbe, risk: Risk, count: int) -> tuple[Gain | None, str]:
    """The gain for `count` repeats, from the squared errors in `risk`; or None and a sentence that says why."""
    error, uncertainty = mean_and_error(risk.denoised)
    if error > 0 and uncertainty < _MOST_RELATIVE_ERROR * error:
        decibels = 10 * math.log10(float(risk.average.mean()) / error)
        return Gain(decibels, count * float(risk.variance.mean()) / error), ""
    return None, _why_not(probe, len(risk.denoised), error, uncertainty)


def _why_not(probe: RiskProbe, usable: int, error: float, uncertainty: float) -> str:
    if error < -2 * uncertainty:
        return (
            "The estimate of the error came out below zero, so the repeats differ by more than random noise. "
            "Motion, pulsation or a change of contrast does that."
        )
    if math.isfinite(uncertainty) and (unevenness := _unevenness(probe)) > _UNEVEN:
        return (
            f"The repeats differ too unevenly to estimate within 1 dB: in places {unevenness:.1f} times as much as in "
            "typical tissue. Motion, pulsation or parallel imaging does that; see the noise map."
        )
    if usable >= _AMPLE_TISSUE:
        return "The error that is left is too small, relative to the noise, to estimate within 1 dB."
    if usable < probe.clear_voxels / 2:
        return (
            f"Of {probe.clear_voxels:,} voxels of tissue, only {usable:,} are in every repeat: "
            "too few to estimate within 1 dB."
        )
    return f"Too little tissue has a signal above 3 σ ({usable:,} voxels) to estimate the gain within 1 dB."


def _unevenness(probe: RiskProbe) -> float:
    sigma = sample(probe.sigma[probe.tissue][None, None])
    return float(sigma.quantile(0.99) / sigma.median())
