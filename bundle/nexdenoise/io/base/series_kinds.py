"""The kinds of series, and the marks by which headers and names show them."""

import re
from collections.abc import Collection, Iterable
from enum import StrEnum


class SeriesKind(StrEnum):
    """Where marks disagree, the first here wins."""

    DIFFUSION = "diffusion"
    ASL = "ASL"
    CINE = "cine"
    SPIN_LOCK = "spin-lock"
    DYNAMIC = "contrast-enhanced"
    FMRI = "fMRI"
    INVERSION = "inversion-recovery"
    ECHO = "multi-echo"
    OTHER = "general"


EPI_KINDS = (SeriesKind.DIFFUSION, SeriesKind.ASL, SeriesKind.FMRI)
# Settings by whose variation a series is known. Within these, volumes are never merged, and share one result.
WEIGHTINGS = {
    **dict.fromkeys(("b-value", "b-value number", "diffusion direction"), SeriesKind.DIFFUSION),
    "labelling": SeriesKind.ASL,
    "cardiac phase": SeriesKind.CINE,
}
# Here, volumes of equal settings are repeats.
TIMINGS = {
    **dict.fromkeys(("echo", "echo time"), SeriesKind.ECHO),
    **dict.fromkeys(("inv", "inversion time"), SeriesKind.INVERSION),
    "spin-lock time": SeriesKind.SPIN_LOCK,
}
_MARKS = {
    SeriesKind.DIFFUSION: r"diffusion|dwi|ep_b\d+",
    SeriesKind.ASL: r"(ve)?p?c?asl|m0scan",
    SeriesKind.CINE: r"cine",
    SeriesKind.SPIN_LOCK: r"t1[ _-]?rho|spin[ _-]?lock",
    SeriesKind.DYNAMIC: r"dce|dsc|perfusion",
    SeriesKind.FMRI: r"bold|cbv|(rs|t)?fmri|epfid|feepi",
}


def marked_kind(names: Iterable[object], sequence: Collection[str] = (), has_agent: bool = False) -> SeriesKind | None:
    """What several volumes of an acquisition are, if not repeats.

    `names` are its image type and the names of its sequence and series; `sequence` is DICOM's ScanningSequence.
    """
    text = " ".join(map(str, names)).lower()
    kinds = [kind for kind, mark in _MARKS.items() if re.search(rf"(?<![a-z])({mark})(?![a-z])", text)]
    is_spin_echo = "SE" in sequence or "epse" in text
    return first_kind(
        [*kinds, *[SeriesKind.DYNAMIC] * has_agent, *[SeriesKind.FMRI] * ("EP" in sequence and not is_spin_echo)]
    )


def first_kind(kinds: Iterable[SeriesKind | None]) -> SeriesKind | None:
    present = set(kinds)
    return next((kind for kind in SeriesKind if kind in present), None)
