"""The sentences of the report that depend on the scan, as plain text."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from nexdenoise.assessment.report.orientation import Orientation
from nexdenoise.assessment.report.planes import Block
from nexdenoise.assessment.report.volumes import VolumeChoice
from nexdenoise.io import size_text
from nexdenoise.scan import Scan

if TYPE_CHECKING:
    from nexdenoise.assessment.assess import Assessment
    from nexdenoise.findings import RepeatChange

_LEAST_DEGREES = 0.5  # less tilt or shear than this is not mentioned
_STEEP_DEGREES = 30  # beyond this tilt, the anatomical letters can mislead
_CONTRAST_FIELDS = (("b_value", "b", 1, "s/mm²"), ("echo_time", "TE", 1000, "ms"), ("inversion_time", "TI", 1000, "ms"))


def texts(scan: Scan, assessment: "Assessment", strength: float, is_signed: bool) -> dict[str, str]:
    """The page's headlines and captions, by their names in template.html."""
    count = len(assessment.findings.changes) or len(scan.repeats)  # a long scan is not all in memory
    kind = "complex" if scan.is_complex else "signed" if is_signed else "magnitude"
    if assessment.image.ndim == 4:
        total = len(assessment.image)
        contents = f"A series of {total} {kind} volumes" + f", from {count} acquired" * (count > total)
        before = "the average of each volume's repeats" if count > total else "the scan"
        lower = "n repeats is about √n" if count > total else ""
        changes = "The volumes are not registered to each other, and motion between them is not measured."
    else:
        contents = f"{count} {kind} repeat{'s' * (count > 1)}"
        before = "the aligned average of the repeats" if count > 1 else "the scan"
        lower = f"{count} repeats is about √{count} = {count**0.5:.1f}" if count > 1 else ""
        changes = "With one repeat, there is no drift or motion to measure." if count == 1 else ""
    gain, gain_meaning = _gain(assessment, count, strength)
    noise = assessment.findings.noise
    return {
        "scan": f"{contents}, {size_text(scan.repeats.shape[1:])} voxels of {size_text(scan.spacing)} mm",
        "gain": gain,
        "gain_meaning": gain_meaning,
        "sigma": f"σ = {noise.sigma_text}" if noise else "Not estimated",
        "one": "one acquired volume" if assessment.image.ndim == 4 else "one repeat",
        "map_meaning": lower and f"The noise map shows σ of the repeats' average, which for {lower} times lower.",
        "changes_meaning": changes,
        "before": before,
        "values": "with their sign" if is_signed else "as magnitudes",
        "bias": "" if is_signed else "Dark regions lean positive, because a magnitude's Rician bias is removed too.",
    }


def _gain(assessment: "Assessment", acquired: int, strength: float) -> tuple[str, str]:
    """The gain's headline and its explanation."""
    if strength == 0:
        return "None: not denoised", "With --strength 0 no noise is removed, so Before and After are the same image."
    if assessment.gain is None:
        return "Not estimated", assessment.why_no_gain
    repeats, decibels = assessment.gain.equivalent_repeats, assessment.gain.decibels
    if abs(decibels) < 1:
        return "No clear gain", "The result's error is that of the repeats' average, within the estimate's 1 dB."
    return (
        f"Equivalent to {repeats:.{0 if repeats >= 9.95 else 1}f} repeats" if decibels > 0 else "Worse than averaging",
        f"{abs(decibels):.1f} dB {'less' if decibels > 0 else 'MORE'} error than the average of the {acquired} "
        "acquired, over all tissue whose signal is at least 3 σ. Small, faint structures gain less.",
    )


def moved_far(repeat: "RepeatChange", scan: Scan) -> bool:
    """Whether a repeat moved by more than the shortest side of a voxel."""
    return repeat.millimetres > min(scan.spacing)


def change(repeat: "RepeatChange") -> tuple[str, str, str, str]:
    """The cells of a repeat's row: its number, its phase drift, its motion and the share of it that was left out."""
    drift = "–" if repeat.drift_degrees is None else f"{repeat.drift_degrees:.1f}°"
    motion = f"{repeat.millimetres:.2f} mm, {repeat.degrees:.1f}°" + ", too small to correct" * (
        not repeat.is_resampled
    )
    if not repeat.millimetres:
        motion = "reference" if repeat.number == 1 else "none detected"
    return str(repeat.number), drift, motion, f"{repeat.left_out:.1%}"


def volume_label(scan: Scan, index: int, choice: VolumeChoice) -> str:
    """A volume's index in the result, with its b-value, TE and TI where these differ between volumes."""
    parts = [f"{index} of 0–{choice.total - 1}"]
    first = scan.contrasts.index(index) if index in scan.contrasts else index
    for field, name, factor, unit in _CONTRAST_FIELDS:
        values = [getattr(acquisition, field) for acquisition in scan.acquisitions]
        if len(set(values)) > 1 and first < len(values) and values[first] is not None:
            parts.append(f"{name} {factor * values[first]:.5g} {unit}")
    return ", ".join(parts + ["most changed"] * (index == choice.most_changed))


def warnings(scan: Scan, assessment: "Assessment", orientation: Orientation) -> Iterator[str]:
    """For the banner: what can make the result, or a reading of it, wrong."""
    if moved := [repeat for repeat in assessment.findings.changes if moved_far(repeat, scan)]:
        yield (
            f"Large motion in repeat{'s' * (len(moved) > 1)} {', '.join(str(one.number) for one in moved)}: up to "
            f"{max(one.millimetres for one in moved):.1f} mm and {max(one.degrees for one in moved):.1f}°, which is "
            "more than a voxel. Registration cannot undo the changes in distortion and coil sensitivity that come "
            "with it, so the result may be blurred. Compare it with a run that leaves out the repeats that moved."
        )
    if not orientation.is_known:
        yield "The scan gives no real orientation, so left and right are unknown. Planes follow its axes i, j and k."
    if orientation.tilt_degrees >= _STEEP_DEGREES:
        yield "The scan is steeply oblique, so the names of planes and the letters on them are only a rough guide."


def notes(orientation: Orientation, blocks: list[Block], choice: VolumeChoice) -> Iterator[str]:
    """How the pictures are drawn, where a reader might assume otherwise. None of it affects the result."""
    if orientation.tilt_degrees >= _LEAST_DEGREES:
        yield f"Planes are the scan's own, oblique by up to {orientation.tilt_degrees:.0f}° to the anatomical ones."
    if orientation.shear_degrees >= _LEAST_DEGREES:
        yield f"The voxel axes are sheared by {orientation.shear_degrees:.0f}°, but are drawn at right angles."
    if choice.most_changed is not None:
        yield (
            f"To limit its size, this page holds {len(choice.indices)} of the {choice.total} volumes: "
            f"{', '.join(map(str, choice.indices))}. Denoising changed {choice.most_changed} most, relative to its σ."
        )
    if len(blocks) > 1:
        gaps = " or ".join(f"1 in {gap}" for gap in sorted({block.picked[0].step for block in blocks}))
        skip = max(block.picked[1].step for block in blocks)
        rows = f", and of the largest only 1 in {skip} rows and columns" * (skip > 1)
        yield f"To limit its size, this page holds only some slices of each plane ({gaps}){rows}. Nothing is averaged."


def facts(provenance: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The rows under "How it was made"."""
    options = ", ".join(f"{name} {_option(value)}" for name, value in provenance["options"].items())
    version = f"nexdenoise {provenance['version']}"
    return [("Weights, SHA-256", provenance["weights_sha256"]), ("Options", options), ("Version", version)]


def _option(value: object) -> str:
    return "off" if value is None or value is False else "on" if value is True else str(value)
