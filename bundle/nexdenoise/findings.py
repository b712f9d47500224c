"""What the pipeline found in a scan, for the result line, the sidecar and the report."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any


class NoiseSource(StrEnum):
    """Where σ comes from."""

    ESTIMATED = "estimated"
    GIVEN = "given"
    NOISE_SCAN = "noise scan"
    NOISE_MASK = "noise mask"
    RECONSTRUCTION = "raw data"


@dataclass(frozen=True)
class RepeatChange:
    """How a repeat differed from the first one."""

    number: int  # from 1
    millimetres: float  # of motion, as the root mean square over the tissue; 0 if none stands out from the noise
    degrees: float
    is_resampled: bool  # very small motion is not corrected
    drift_degrees: float | None  # of phase: the median over the tissue. None for magnitudes, and for the first repeat.
    left_out: float  # the share of the voxels that were corrupted, empty or beyond its grid

    def record(self) -> dict[str, Any]:
        """For a sidecar."""
        return {
            "number": self.number,
            "motion_mm": round(self.millimetres, 3),
            "rotation_degrees": round(self.degrees, 3),
            "resampled": self.is_resampled,
            "phase_drift_degrees": self.drift_degrees and round(self.drift_degrees, 1),
            "share_left_out": round(self.left_out, 5),
        }


@dataclass(frozen=True)
class NoiseFindings:
    """The noise of a scan. `sigma` and `coils` mean what the options of those names do."""

    sigma: float  # of one component of one repeat, in the image's units: the median over the tissue and the volumes
    volume_sigmas: tuple[float, ...] = ()  # the same for each volume of the result
    source: NoiseSource = NoiseSource.ESTIMATED
    coils: float | None = None  # whose noise floor was removed; 1 is the Rician bias. None for complex or signed input.
    is_signed: bool = False
    acquired_matrix: tuple[int, ...] | None = None  # if smaller than the image's
    background: float | None = None  # a constant other than 0, which was kept
    noise_left: float = 0.0  # the share of the removed noise that was put back into a time series

    @property
    def sigma_text(self) -> str:
        """`sigma` to three digits."""
        return f"{float(f'{self.sigma:.3g}'):g}"

    @property
    def _volumes_differ(self) -> bool:
        return bool(self.volume_sigmas) and max(self.volume_sigmas) > 1.01 * min(self.volume_sigmas)

    def phrases(self) -> list[str]:
        """All but `sigma`, in words."""
        phrases = [] if self.source in (NoiseSource.ESTIMATED, NoiseSource.GIVEN) else [f"σ from the {self.source}"]
        if self._volumes_differ:
            phrases.append(f"σ of the volumes from {min(self.volume_sigmas):.3g} to {max(self.volume_sigmas):.3g}")
        if self.is_signed:
            phrases.append("signed image")
        if self.coils is not None:
            phrases.append("Rician bias removed" if self.coils == 1 else f"floor of {self.coils:.3g} coils removed")
        if self.acquired_matrix is not None:
            phrases.append(f"zero-filled from {'×'.join(map(str, self.acquired_matrix))}")
        if self.background is not None:
            phrases.append(f"background of {self.background:.4g} kept")
        if self.noise_left:
            phrases.append(f"time series, so {self.noise_left:.0%} of the removed noise was put back")
        return phrases

    def record(self) -> dict[str, Any]:
        """For a sidecar."""
        return {
            "sigma": float(f"{self.sigma:.4g}"),
            "volume_sigmas": [float(f"{one:.4g}") for one in self.volume_sigmas] if self._volumes_differ else None,
            "source": str(self.source),
            "coils": self.coils and round(self.coils, 2),
            "signed": self.is_signed,
            "acquired_matrix": self.acquired_matrix and list(self.acquired_matrix),
            "background": self.background,
            "noise_left": round(self.noise_left, 2),
        }


@dataclass(frozen=True)
class Findings:
    """All that was found in one scan."""

    changes: tuple[RepeatChange, ...] = ()  # if there were several repeats
    noise: NoiseFindings | None = None
    affine: Any = field(default=None, compare=False, repr=False)  # the result's; only a user's transform changes it

    def record(self) -> dict[str, Any]:
        """For a sidecar."""
        repeats = {"repeats": [change.record() for change in self.changes]} if self.changes else {}
        return repeats | ({"noise": self.noise.record()} if self.noise else {})

    def phrases(self) -> list[str]:
        """What was found of the noise besides its σ, in words."""
        return self.noise.phrases() if self.noise else []


NO_FINDINGS = Findings()


def joined_findings(volumes: Sequence[Findings]) -> Findings:
    """For volumes that were denoised one by one: those of the volume whose σ is the median, with each one's σ."""
    noises = [findings.noise for findings in volumes if findings.noise]
    sigmas = tuple(noise.sigma for noise in noises)
    typical = noises[sigmas.index(statistics.median_low(sigmas))]
    return Findings((), replace(typical, volume_sigmas=sigmas), volumes[0].affine)
