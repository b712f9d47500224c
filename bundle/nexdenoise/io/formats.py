"""Which format a file is in."""

from pathlib import Path

IMAGE_SUFFIXES = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".hdr": "nifti",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".par": "parrec",
    ".dcm": "dicom",
    ".ima": "dicom",
    ".h5": "m4raw",
}
# Files that are read through another, of the same name.
COMPANION_SUFFIXES = (".json", ".bval", ".bvec", ".rec", ".img", ".raw", ".zraw", ".raw.gz")


def image_suffix(path: Path) -> str:
    """The image extension in lower case, or an empty string."""
    return next((suffix for suffix in IMAGE_SUFFIXES if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(image_suffix(path))]


def beside(path: Path, suffix: str) -> Path:
    """The file of the same name with another extension, in capitals if that is how it exists."""
    lower, upper = (path.with_name(stem_of(path) + spelling) for spelling in (suffix, suffix.upper()))
    return upper if upper.exists() and not lower.exists() else lower


def format_of(path: Path) -> str | None:
    """By extension; but scanners name DICOM files freely, so those are known by their first bytes."""
    if suffix := image_suffix(path):
        return IMAGE_SUFFIXES[suffix]
    if path.name.lower().endswith(COMPANION_SUFFIXES):
        return None
    with path.open("rb") as file:
        start = file.read(132)
    # Old exports lack the preamble and begin with one of the first elements of group 0008.
    bare = start[:2] == b"\x08\x00" and start[2:4] in (b"\x00\x00", b"\x05\x00", b"\x08\x00")
    return "dicom" if start[128:] == b"DICM" or bare else None
