"""Words that vendors use in DICOM headers, and that dcm2niix copies into sidecars."""

import re
from collections.abc import Sequence

from nexdenoise.io.base.phase import is_one_turn

USUAL_PHASE_UNITS = {
    "siemens": ("unsigned-4096", "signed-4096"),
    "philips": ("milliradians",),
    "ge": ("milliradians",),
}
_FIELD_MAPS = {"B0", "B0 MAP", "B0_MAP", "FIELD_MAP", "FIELDMAPHZ"}
_CALCULATED_MAPS = {"ADC", "EADC", "FA", "COLFA", "TENSOR", "B1", "CBF", "TTEST", "DESIGN", "FAT_FRACTION"}
_PROJECTIONS = {"PROJECTION IMAGE", "MIP", "MNIP", "MIN_IP", "MAX_IP", "MIP_SAG", "MIP_COR", "MIP_TRA"}
_VELOCITY_MAPS = {"VELOCITY", "VELOCITY MAP", "VELOCITY_MAP", "FLOW_ENCODED", "PCA"}
# Words of an image type that say only which component is stored, and how.
STORAGE_WORD = re.compile(r"[MRIP](_.*)?|PHASE[ _]MAP|MAGNITUDE|PHASE|REAL|IMAGINARY|NONE|NORM|FILTERED|MOSAIC|VFRAME")


def vendor_of(manufacturer: object) -> str:
    """siemens, philips, ge, canon or uih; an empty string for any other manufacturer."""
    match = re.match(r"siemens|philips|ge\b|gehc|gems|canon|toshiba|uih", str(manufacturer).strip().lower())
    return {"gehc": "ge", "gems": "ge", "toshiba": "canon"}.get(match[0], match[0]) if match else ""


def names_uniform_image(*names: object) -> bool:
    """Whether an image type, a description or a file's name marks the UNI image of MP2RAGE."""
    return bool(re.search(r"(?<![a-z])uni(t1|den)?(?![a-z])", " ".join(map(str, names)).lower()))


def names_ge_field_map(*sequence_names: object) -> bool:
    """Whether these are the names of GE's B0 mapping, which saves a map in Hz and then a magnitude, marked alike."""
    return any(str(name).strip().lower().endswith(("b0map", "b0rf")) for name in sequence_names)


def spin_lock_time(description: object) -> float | None:
    """In seconds, from a description such as "T1rho TSL 40 ms". DICOM has no attribute for it."""
    match = re.search(r"(?<![a-z])tsl[ _=:-]*(\d+(\.\d+)?)", str(description).lower())
    return float(match[1]) / 1000 if match else None


def result_image_type(source: Sequence[str], is_real: bool = False) -> list[str]:
    """The image type of a result, with the words that say which image its source is, such as WATER or FAT."""
    words = (word for word in source if re.fullmatch(r"[A-Z0-9_ ]{1,16}", word) and not STORAGE_WORD.fullmatch(word))
    kept = (word for word in words if word not in ("ORIGINAL", "PRIMARY", "MIXED"))
    return list(dict.fromkeys(["DERIVED", "SECONDARY", "OTHER", "R" if is_real else "M", *kept, "DENOISED"]))


def map_kind(image_type: Sequence[str], sequence: str, is_phase: bool, vendor: str) -> str | None:
    """What an image is, if its type or sequence name shows that it was calculated and not acquired."""
    words = set(image_type)
    if words & _FIELD_MAPS:
        return "a field map"
    if is_phase and (words & _VELOCITY_MAPS or re.search(r"pc[23]d|_v\d+", sequence)):
        return "a velocity map"
    if is_phase and re.search(r"fm[23]d", sequence):
        return "a phase difference between echoes"
    if is_phase and vendor == "siemens" and "DERIVED" in words and "DENOISED" not in words:
        return "a processed phase image"
    # "T1 MAP" may be one word or two. Philips calls plain phase a PHASE MAP.
    mapped = set(re.findall(r"([A-Z0-9*]+)[ _]?MAP\b", " ".join(image_type))) - {"PHASE", "VELOCITY"}
    if mapped or words & _CALCULATED_MAPS:
        return "a calculated map"
    return "a projection" if words & _PROJECTIONS else None


def map_with_scale(intercept: float) -> str | None:
    """What a Philips phase image is, if its scale, which runs from `intercept` to minus that, is not one turn."""
    is_phase = not intercept or is_one_turn(intercept, -intercept)
    return None if is_phase else f"a velocity or field map, scaled to ±{-intercept:.4g} and not ±π"


def map_with_units(units: object) -> str | None:
    """What an image in these units is; an acquired image has none but those of an angle."""
    word = str(units).strip().lower()
    if word in ("hz", "rad/s", "t", "ppm"):
        return "a field map"
    if re.fullmatch(r"m?s|1/s|mm\^?2/s|ml/100g/min", word):
        return "a calculated map"
    return "a velocity map" if re.fullmatch(r"[cm]?m/s(ec)?", word) else None
