"""Convert acquisition settings from headers, and compare them to tell different contrasts from repeats."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# DICOM's keywords, which BIDS shares.
AGENT_KEYS = ("ContrastBolusAgent", "ContrastBolusIngredient", "ContrastBolusVolume", "ContrastBolusTotalDose")
_NO_AGENT = re.compile(r"none|no|n/?a|false|nil|native|(no|non|without|w/o)[ _-]?contrast|[0.\s-]*")


def positive(value: Any, scale: float = 1.0) -> float | None:
    """The value times `scale`, or None for the zero, text or blank that headers give where a setting does not apply."""
    try:
        number = float(value) * scale
    except (TypeError, ValueError):
        return None
    return number if 0 < number < math.inf else None


def whole(value: Any) -> int | None:
    """The value as a positive integer, or None."""
    return round(positive(value) or 0) or None


def unit_vector(vector: Any) -> tuple[float, float, float] | None:
    length = positive(np.linalg.norm(vector))
    return tuple((np.asarray(vector) / length).tolist()) if length else None


def is_2d(acquisition_type: Any) -> bool | None:
    return {"2D": True, "MS": True, "M2D": True, "3D": False}.get(str(acquisition_type).strip().upper())


def time_step(seconds: Any, nominal: float | None = None) -> float | None:
    """The median time between volumes, given their start times. The `nominal` time is preferred if they agree."""
    step = positive(np.median(np.diff(seconds))) if len(seconds) > 1 and min(seconds) >= 0 else None
    step = nominal if not step or (nominal and math.isclose(step, nominal, rel_tol=0.02)) else step
    return step and round(step, 6)


def partition_count(slices: int, spacing: float, thickness: float | None, resolution: float | None) -> int | None:
    """How many partitions a 3D scan with interpolated slices acquired. Siemens states the fraction; others overlap."""
    if thickness and thickness > 1.05 * spacing:
        return whole(slices * spacing / thickness)
    return whole(slices * resolution) if resolution else None


def contrast_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """The first setting that both state and that differs, in words."""
    for setting, value in first.items():
        other = second.get(setting, value)
        numeric = isinstance(value, int | float) and isinstance(other, int | float)
        if not (math.isclose(value, other, rel_tol=1e-3) if numeric else value == other):
            return f"{setting} ({value} against {other})"
    return None


def contrast_agent(header: Mapping[str, Any]) -> dict[str, str]:
    """The fields of a header that describe a contrast agent, without those that say "none" or the like."""
    words = {key: str(header.get(key) or "").strip().casefold() for key in AGENT_KEYS}
    return {key: word for key, word in words.items() if not _NO_AGENT.fullmatch(word)}


def agent_difference(first: Mapping[str, str], second: Mapping[str, str]) -> str | None:
    """How two scans differ in contrast agent, without quoting their headers; None if they do not."""
    if bool(first) != bool(second):
        return "contrast agent (only one of them names one)"
    return "contrast agent or its dose" if contrast_difference(first, second) else None


def shared_settings(contrasts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings that are equal in all of these."""
    return {name: value for name, value in contrasts[0].items() if all(other.get(name) == value for other in contrasts)}


def variant_names(contrasts: Sequence[Mapping[str, Any]]) -> list[str]:
    """e1, e2, … where contrasts differ by echo alone, else c1, c2, …; the same whatever order they come in."""
    if len(contrasts) < 2:
        return [""] * len(contrasts)
    varying = {name for contrast in contrasts for name in contrast} - set(shared_settings(contrasts))
    letter = "e" if varying <= {"echo", "echo time"} else "c"
    keys = [[sortable(contrast.get(name)) for name in sorted(varying)] for contrast in contrasts]
    return [f"{letter}{sorted(keys).index(key) + 1}" for key in keys]


def sortable(setting: Any) -> tuple[float, str]:
    """A sort key for settings that may be numbers, text or missing."""
    return (setting, "") if isinstance(setting, int | float) else (-math.inf, str(setting))


def rounded(setting: Any) -> Any:
    """A setting to four significant digits, as later digits can vary from slice to slice."""
    return float(f"{setting:.4g}") if isinstance(setting, int | float) else setting
