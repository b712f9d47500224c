"""Words that vendors use in DICOM headers, and that dcm2niix copies into sidecars."""

import re
from collections.abc import Collection

USUAL_PHASE_UNITS = {
    "siemens": ("unsigned-4096", "signed-4096"),
    "philips": ("milliradians",),
    "ge": ("milliradians",),
}
_FIELD_MAPS = {"B0", "B0 MAP", "B0_MAP", "FIELD_MAP", "FIELDMAPHZ"}
_CALCULATED_MAPS = {"ADC", "EADC", "FA", "COLFA", "TENSOR", "B1", "CBF", "TTEST", "DESIGN"}
_PROJECTIONS = {"PROJECTION IMAGE", "MIP", "MNIP", "MIN_IP", "MAX_IP", "MIP_SAG", "MIP_COR", "MIP_TRA"}
_VELOCITY_MAPS = {"VELOCITY", "VELOCITY MAP", "VELOCITY_MAP", "FLOW_ENCODED", "PCA"}


def vendor_of(manufacturer: object) -> str:
    match = re.match(r"siemens|philips|ge\b|gehc|gems|canon|toshiba|uih", str(manufacturer).strip().lower())
    return {"gehc": "ge", "gems": "ge", "toshiba": "canon"}.get(match[0], match[0]) if match else ""


def names_uniform_image(*names: object) -> bool:
    """Whether an image type, a description or a file's name marks the UNI image of MP2RAGE."""
    return bool(re.search(r"(?<![a-z])uni(t1|den)?(?![a-z])", " ".join(map(str, names)).lower()))


def map_kind(image_type: Collection[str], sequence: str, is_phase: bool, vendor: str) -> str | None:
    """What an image is, if its type or sequence name shows that it was calculated and not acquired."""
    words = set(image_type)
    if words & _FIELD_MAPS:
        return "a field map"
    if is_phase and (words & _VELOCITY_MAPS or re.search(r"pc[23]d|_v\d+", sequence)):
        return "a velocity map"
    if is_phase and re.search(r"fm[23]d", sequence):
        return "a phase difference between echoes"
    if is_phase and vendor == "siemens" and "DERIVED" in words:
        return "a processed phase image"
    # Philips calls plain phase a PHASE MAP.
    maps = {word for word in words - _VELOCITY_MAPS if re.search(r"(?<!PHASE)[ _]MAP$", word)}
    if maps or words & _CALCULATED_MAPS:
        return "a calculated map"
    return "a projection" if words & _PROJECTIONS else None


def map_with_units(units: object) -> str | None:
    """What an image in these units is; an acquired image has none but those of an angle."""
    word = str(units).strip().lower()
    if word in ("hz", "rad/s", "t", "ppm"):
        return "a field map"
    if re.fullmatch(r"m?s|1/s|mm\^?2/s|ml/100g/min", word):
        return "a calculated map"
    return "a velocity map" if re.fullmatch(r"[cm]?m/s(ec)?", word) else None
