"""What the pipeline found in a scan, for the result line, the sidecar and the report."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RepeatChange:
    """How a repeat differed from the first one."""

    number: int  # from 1
    millimetres: float  # of motion, as the root mean square over the tissue; 0 if none stands out from the noise
    degrees: float
    is_resampled: bool  # very small motion is left
    drift_degrees: float | None  # of phase: the median over the tissue. None for magnitudes, and for the first repeat.
    left_out: float  # the share of the voxels that were spoilt, empty or beyond its grid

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
    sigma: float  # typical of the brighter half, for one component of the image before denoising; in its units
    coils: float | None  # whose floor was removed. None if the scan does not show them, or has no floor.
    is_magnitude: bool
    is_signed: bool
    acquired_matrix: tuple[int, ...] | None  # if smaller than the image's
    background: float | None  # a constant other than 0, which was kept

    def phrases(self) -> list[str]:
        phrases = ["signed image"] if self.is_signed else []
        if self.is_magnitude and self.coils is None:
            phrases.append("no air to count coils by, so only the floor of one coil was removed")
        if self.coils is not None:
            phrases.append(
                "floor of one coil removed" if self.coils == 1 else f"floor of {self.coils:.3g} coils removed"
            )
        if self.acquired_matrix is not None:
            phrases.append(f"zero-filled from {'×'.join(map(str, self.acquired_matrix))}")
        if self.background is not None:
            phrases.append(f"background of {self.background:.4g} kept")
        return phrases

    def record(self) -> dict[str, Any]:
        return {
            "sigma": float(f"{self.sigma:.4g}"),
            "coils": self.coils and round(self.coils, 2),
            "signed": self.is_signed,
            "acquired_matrix": self.acquired_matrix and list(self.acquired_matrix),
            "background": self.background,
        }


@dataclass(frozen=True)
class Findings:
    changes: tuple[RepeatChange, ...] = ()  # if there were several repeats
    noise: NoiseFindings | None = None  # unless volumes were denoised one by one

    def record(self) -> dict[str, Any]:
        """For a sidecar."""
        repeats = {"repeats": [change.record() for change in self.changes]} if self.changes else {}
        return repeats | ({"noise": self.noise.record()} if self.noise else {})

    def phrases(self) -> list[str]:
        """What was found of the noise besides its σ, in words."""
        return self.noise.phrases() if self.noise else []


NO_FINDINGS = Findings()
