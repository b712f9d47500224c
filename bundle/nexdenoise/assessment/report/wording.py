"""The sentences of the page that depend on the scan, as plain text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nexdenoise.assessment.report.orientation import Orientation
from nexdenoise.assessment.report.packing import Scales
from nexdenoise.assessment.report.planes import Block
from nexdenoise.io import size_text
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment
    from nexdenoise.findings import RepeatChange

_LEAST_DEGREES = 0.5


def scan_summary(scan: Scan, count: int) -> str:
    shape = scan.repeats.shape[1:]
    kind = "complex" if scan.is_complex else "magnitude"
    return f"{count} {kind} repeat{'s' * (count > 1)}, {size_text(shape)} voxels of {size_text(scan.spacing)} mm"


def gain(assessment: "Assessment", acquired: int) -> tuple[str, str]:
    """A headline, and what it means."""
    if assessment.gain is None:
        return "Not estimated", assessment.why_no_gain
    repeats, decibels = assessment.gain.equivalent_repeats, assessment.gain.decibels
    return (
        f"Equivalent to {repeats:.{0 if repeats >= 9.95 else 1}f} repeats",
        f"From {acquired} acquired: {abs(decibels):.1f} dB {'less' if decibels >= 0 else 'MORE'} error than their "
        "average. This holds within tissue of at least 3 σ, taken as a whole; small, faint structures gain less.",
    )


def change(repeat: "RepeatChange") -> tuple[str, str, str, str]:
    """The cells of a repeat's row: its number, its drift, its motion and the share that was left out."""
    drift = "no phase" if repeat.drift_degrees is None else f"{repeat.drift_degrees:.1f}°"
    motion = (
        f"{repeat.millimetres:.2f} mm, {repeat.degrees:.1f}°{'' if repeat.is_resampled else ', too small to correct'}"
    )
    if repeat.number == 1:
        drift = motion = "–"
    elif not repeat.millimetres:
        motion = "none detected"
    return str(repeat.number), drift, motion, f"{repeat.left_out:.1%}"


def changes_meaning(scan: Scan, count: int) -> str:
    if count == 1:
        return "With one repeat, there is no drift or motion to measure."
    unmeasured = " Motion is not measured along an axis of fewer than 8 voxels." * (min(scan.repeats.shape[1:]) < 8)
    return (
        "Against repeat 1. Drift of phase and rigid motion are removed before averaging; thick slices are corrected "
        f"only within their plane. Voxels that were spoilt, empty or had left the grid are left out.{unmeasured}"
    )


def cautions(orientation: Orientation, blocks: list[Block]) -> list[str]:
    """How the pictures depart from what a reader would assume."""
    notes = []
    if not orientation.is_known:
        notes.append(
            "The scan gives no real orientation, so left and right are unknown. "
            "The planes follow its voxel axes i, j and k as they are stored."
        )
    if orientation.tilt_degrees >= _LEAST_DEGREES:
        notes.append(
            f"The scan is oblique by up to {orientation.tilt_degrees:.0f}°. It is not resampled: "
            "planes and letters are those of the nearest anatomical axes."
        )
    if orientation.shear_degrees >= _LEAST_DEGREES:
        notes.append(f"Its voxel axes are sheared by {orientation.shear_degrees:.0f}°, but are drawn at right angles.")
    if len(blocks) > 1:
        gaps = " or ".join(f"1 in {gap}" for gap in sorted({block.picked[0].step for block in blocks}))
        skip = max(block.picked[1].step for block in blocks)
        within = "Each has all its voxels" if skip == 1 else f"The largest have 1 in {skip} rows and columns"
        notes.append(
            f"To bound its size, this page holds only some slices of each plane ({gaps}). {within}, and nothing is "
            "averaged. Open the result itself to see the rest."
        )
    return notes


def facts(provenance: Mapping[str, Any], scales: Scales) -> list[tuple[str, str]]:
    options = ", ".join(f"{name} {_option(value)}" for name, value in provenance["options"].items())
    steps = scales.steps
    rounding = f"Images to {steps['after']:.2g}, what was removed to {steps['removed']:.2g}, σ to {steps['noise']:.2g}"
    return [
        ("Weights, SHA-256", provenance["weights_sha256"]),
        ("Options", options),
        ("Version", f"nexdenoise {provenance['version']}"),
        ("Rounding in this page", rounding),
    ]


def _option(value: object) -> str:
    return "off" if value is None or value is False else "on" if value is True else str(value)
