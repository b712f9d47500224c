"""What BIDS and dcm2niix file names say about an image."""

import re
from collections.abc import Container
from dataclasses import dataclass

from nexdenoise.io.base.labels import LABELS
from nexdenoise.io.base.parts import Component

COMPONENT_WORDS = {
    "mag": Component.MAGNITUDE,
    "magnitude": Component.MAGNITUDE,
    "ph": Component.PHASE,
    "phase": Component.PHASE,
    "real": Component.REAL,
    "imag": Component.IMAGINARY,
    "imaginary": Component.IMAGINARY,
}
_WORD = "|".join(COMPONENT_WORDS)
_BIDS_PART = re.compile(rf"(?:^|_)part-({_WORD})(?=_|$)", re.IGNORECASE)
# BIDS field maps number their echoes (_phase1), and dcm2niix may add a trigger time (_ph_t250).
_LAST_WORD = re.compile(rf"(?:^|[_.-])({_WORD})(?=\d?$|_t\d+$)", re.IGNORECASE)
_ANY_WORD = re.compile(rf"(?:^|[_.-])({_WORD})(?![a-z])", re.IGNORECASE)
# In these names, "phase" means a Dixon echo or a stage of contrast enhancement, and the image is a magnitude.
_OTHER_PHASE = re.compile(
    r"(?:^|[_.-])(in|out|of|opp|opposed|arterial|portal|venous|delayed)[_.-]phase$", re.IGNORECASE
)
_RUN = re.compile(r"(?:^|_)run-(\d+)(?=_|$)")
_MEMBER = re.compile(r"(?:^|_)(?:(?:echo|inv)-[^_]+|e\d+)(?=_|$)")
_NOISE = re.compile(r"(?:^|[_.-])noRF(?=_|$)", re.IGNORECASE)
_LONGEST_NAME = 150  # bytes; leaves room for suffixes within the 255 that file systems allow
_MAP = "a calculated map"
_NOT_ACQUIRED = {
    r"phasediff": "a phase difference between echoes",
    r"fieldmap(hz)?": "a field map",
    r"phMag": "a mixture of phase and magnitude images",
    r"ADC|(T1|T2|T2star|R1|R2|R2star|Chi|TB1)map": _MAP,
}
# The endings that BIDS, FSL, FreeSurfer, ANTs and DIPY give to their outputs.
_DERIVED = {
    r"(brain|deface|head)?masks?|d?seg|probseg|segmentation|(?<!asl_)label(s|map)?|aseg|aparc|wmparc|pve_\d": LABELS,
    r"(t[12](star|rho)?|r[12](star)?|pd|mt[rv]|mwf|chi|[sm]0|[tr]?b1|adc|fa|dwi|stat|noise)[_-]?map": _MAP,
    r"mtsat|(exp|e)?adc|(col)?fa|md|cbf|qsm|tensor|[tzf]stat\d*|(var)?cope\d+|sigma": _MAP,
    r"acq-famp.*_tb1(tfl|rfm)": _MAP,
    r"xfm|1(inverse)?warp": "a displacement field",
}
_BESIDE_FA = re.compile(r"(.*_)([lv][123]|[ar]d|mo|s0|sse)")  # alone, these can be a visit or a diagnosis


@dataclass(frozen=True)
class ImageName:
    """What a file's name says about its image."""

    image: str  # shared by the parts of one image
    scan: str  # shared by its runs as well
    component: Component | None
    run: int | None
    subject: str | None
    contrast: dict[str, str]
    not_acquired: str | None  # what it is, if it is a scanner's calculated map
    derived: str | None  # the same for other programs' outputs, which are read if they are named
    is_noise: bool  # acquired with no excitation


def parse_name(stem: str, neighbours: Container[str] = ()) -> ImageName:
    """Parse a name without its extension. `neighbours` are those of the folder's images, in lower case."""
    stem, is_noise = _NOISE.subn("", stem)
    part = _component_word(stem, neighbours)
    # A number after the word stays apart from what is before it, or sub-1_magnitude2 would become sub-12.
    image = (stem[: part.start()] + re.sub(r"^(?=\d)", "_", stem[part.end() :])).strip("_") if part else stem
    if part and stem.startswith("sub-") and stem.endswith("_phase"):  # the deprecated suffix of an fMRI run's phase
        image += next((end for end in ("_bold", "_cbv") if f"{image.lower()}{end}" in neighbours), "")
    run = _RUN.search(image)
    subject = re.match(r"sub-([a-zA-Z0-9]+)", stem)
    contrast = {name: value.lstrip("0") for name, value in re.findall(r"(?:^|_)(echo|flip|inv|mt|ce)-([^_]+)", stem)}
    if echo := re.search(r"_e(\d+)(?=_|$)", stem):
        contrast["echo"] = echo[1].lstrip("0")
    if subject and (echo := re.search(r"_(?:magnitude|phase)(\d)$", stem)):
        contrast["echo"] = echo[1]
    # Outside BIDS, "fieldmap" is just the protocol's name, which dcm2niix also gives to the magnitudes.
    last_word = stem.rpartition("_")[2]
    is_protocol = last_word == "fieldmap" and not subject
    return ImageName(
        image,
        _RUN.sub("", image).strip("_"),
        COMPONENT_WORDS[part[1].lower()] if part else None,
        int(run[1]) if run else None,
        subject[1] if subject else None,
        contrast,
        next(
            (what for words, what in _NOT_ACQUIRED.items() if re.fullmatch(words, last_word) and not is_protocol), None
        ),
        None if is_noise else _derived(stem.lower(), neighbours),
        bool(is_noise),
    )


def _derived(stem: str, neighbours: Container[str]) -> str | None:
    if (fitted := _BESIDE_FA.fullmatch(stem)) and f"{fitted[1]}fa" in neighbours:
        return _MAP
    return next((what for words, what in _DERIVED.items() if re.search(rf"(^|[_.+-])({words})$", stem)), None)


def family_name(name: str) -> str:
    """The name without its echo or inversion number."""
    return _MEMBER.sub("", name).strip("_")


def safe_name(name: str) -> str:
    """The name with only such characters, and as many, as any file system takes."""
    return re.sub(r"[^\w.+-]", "_", name).lstrip(".-").encode()[-_LONGEST_NAME:].decode(errors="ignore")


def _component_word(stem: str, neighbours: Container[str]) -> re.Match[str] | None:
    if part := _BIDS_PART.search(stem) or (not _OTHER_PHASE.search(stem) and _LAST_WORD.search(stem)):
        return part
    # Elsewhere the word may be a protocol's, so it counts only if another file has another component in its place.
    for part in _ANY_WORD.finditer(stem):
        others = (word for word, component in COMPONENT_WORDS.items() if component != COMPONENT_WORDS[part[1].lower()])
        if any((stem[: part.start(1)] + word + stem[part.end(1) :]).lower() in neighbours for word in others):
            return part
    return None
