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
class Findings:
    changes: tuple[RepeatChange, ...] = ()  # if there were several repeats

    def record(self) -> dict[str, Any]:
        """For a sidecar."""
        return {"repeats": [change.record() for change in self.changes]} if self.changes else {}

    def phrases(self) -> list[str]:
        """What was found of the noise, in words."""
        return []


NO_FINDINGS = Findings()
