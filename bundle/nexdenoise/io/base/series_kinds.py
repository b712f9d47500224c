"""The kinds of series, and how names and headers show them."""

import re
from collections.abc import Collection, Iterable
from enum import StrEnum


class SeriesKind(StrEnum):
    """What the volumes of a series are. If the signs disagree, the first in this list is taken."""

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
# Volumes that differ in these settings share one 4D result, and are never averaged.
WEIGHTINGS = {
    **dict.fromkeys(("b-value", "b-value number", "diffusion direction"), SeriesKind.DIFFUSION),
    "labelling": SeriesKind.ASL,
    "cardiac phase": SeriesKind.CINE,
}
# In a series over these settings, volumes with equal settings are repeats.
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
    """The kind of series that these signs suggest; None if the volumes may be repeats.

    `names` are the image type and the names of the sequence and series; `sequence` is DICOM's ScanningSequence.
    """
    text = " ".join(map(str, names)).lower()
    kinds = [kind for kind, mark in _MARKS.items() if re.search(rf"(?<![a-z])({mark})(?![a-z])", text)]
    is_spin_echo = "SE" in sequence or "epse" in text
    return first_kind(
        [*kinds, *[SeriesKind.DYNAMIC] * has_agent, *[SeriesKind.FMRI] * ("EP" in sequence and not is_spin_echo)]
    )


def first_kind(kinds: Iterable[SeriesKind | None]) -> SeriesKind | None:
    """The one of these that comes first in SeriesKind."""
    present = set(kinds)
    return next((kind for kind in SeriesKind if kind in present), None)
