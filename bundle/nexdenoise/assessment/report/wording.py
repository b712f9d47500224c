"""The sentences of the page that depend on the scan, as plain text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nexdenoise.assessment.report.orientation import Orientation
from nexdenoise.assessment.report.planes import Block
from nexdenoise.assessment.report.volumes import Choice
from nexdenoise.io import size_text
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment
    from nexdenoise.findings import RepeatChange

_LEAST_DEGREES = 0.5
_CONTRAST_FIELDS = (("b_value", "b", 1, "s/mm²"), ("echo_time", "TE", 1000, "ms"), ("inversion_time", "TI", 1000, "ms"))


def texts(scan: Scan, assessment: "Assessment", is_signed: bool) -> dict[str, str]:
    """By their names in the template."""
    count = len(assessment.findings.changes) or len(scan.repeats)  # a long scan is not in memory
    kind = "complex" if scan.is_complex else "signed" if is_signed else "magnitude"
    if assessment.image.ndim == 4:
        total = len(assessment.image)
        held = f"A series of {total} {kind} volumes" + f", from {count} acquired" * (count > total)
        before = "The average of each volume's repeats" if count > total else "The scan"
        changes = "The volumes are not registered to each other, and no motion between them is measured."
    else:
        held = f"{count} {kind} repeat{'s' * (count > 1)}"
        before = "The aligned average of the repeats" if count > 1 else "The scan"
        changes = _changes_meaning(scan, count)
    gain, gain_meaning = _gain(assessment, count)
    sigma = assessment.tissue_sigma
    return {
        "scan": f"{held}, {size_text(scan.repeats.shape[1:])} voxels of {size_text(scan.spacing)} mm",
        "gain": gain,
        "gain_meaning": gain_meaning,
        "sigma": "No tissue found" if sigma is None else f"σ = {_three_digits(sigma)}",
        "changes_meaning": changes,
        "compare_meaning": f"{before}, and the result, {'with their sign' if is_signed else 'as magnitudes'}.",
        "floor": "" if is_signed else "Dark regions lean positive, as their noise floor is removed.",
    }


def _three_digits(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-") if 1 <= value < 1e6 else f"{value:.3g}"


def _gain(assessment: "Assessment", acquired: int) -> tuple[str, str]:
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


def _changes_meaning(scan: Scan, count: int) -> str:
    if count == 1:
        return "With one repeat, there is no drift or motion to measure."
    unmeasured = " Motion is not measured along an axis of fewer than 8 voxels." * (min(scan.repeats.shape[1:]) < 8)
    return (
        "Against repeat 1. Drift of phase and rigid motion are removed before averaging; thick slices are corrected "
        f"only within their plane. Voxels that were spoilt, empty or had left the grid are left out.{unmeasured}"
    )


def volume_label(scan: Scan, index: int, choice: Choice) -> str:
    """Its number in the result, and what sets it apart."""
    parts = [f"{index} of 0–{choice.total - 1}"]
    first = scan.contrasts.index(index) if index in scan.contrasts else index
    for field, name, factor, unit in _CONTRAST_FIELDS:
        values = [getattr(acquisition, field) for acquisition in scan.acquisitions]
        if len(set(values)) > 1 and first < len(values) and values[first] is not None:
            parts.append(f"{name} {factor * values[first]:.5g} {unit}")
    return ", ".join(parts + ["most changed"] * (index == choice.most_changed))


def cautions(orientation: Orientation, blocks: list[Block], choice: Choice) -> list[str]:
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
    if choice.most_changed is not None:
        notes.append(
            f"To bound its size, this page holds {len(choice.indices)} of the {choice.total} volumes, counted from 0: "
            f"{', '.join(map(str, choice.indices))}. They are spread over the series, and include "
            f"{choice.most_changed}, from which the most was removed against its noise."
        )
    if len(blocks) > 1:
        gaps = " or ".join(f"1 in {gap}" for gap in sorted({block.picked[0].step for block in blocks}))
        skip = max(block.picked[1].step for block in blocks)
        within = "Each has all its voxels" if skip == 1 else f"The largest have 1 in {skip} rows and columns"
        notes.append(
            f"To bound its size, this page holds only some slices of each plane ({gaps}). {within}, and nothing is "
            "averaged. Open the result itself to see the rest."
        )
    return notes


def facts(provenance: Mapping[str, Any]) -> list[tuple[str, str]]:
    options = ", ".join(f"{name} {_option(value)}" for name, value in provenance["options"].items())
    return [
        ("Weights, SHA-256", provenance["weights_sha256"]),
        ("Options", options),
        ("Version", f"nexdenoise {provenance['version']}"),
    ]


def _option(value: object) -> str:
    return "off" if value is None or value is False else "on" if value is True else str(value)
