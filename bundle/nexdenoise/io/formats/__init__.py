"""The formats, and which of them a file is in. To add one, write its module and name it in the list."""

from collections.abc import Iterable
from pathlib import Path

from nexdenoise.io.base.format import Format
from nexdenoise.io.formats import dicom, itk_formats, m4raw, mrd, nifti, parrec

_LIST = (nifti.NIFTI, dicom.DICOM, parrec.PARREC, itk_formats.NRRD, itk_formats.METAIMAGE, m4raw.M4RAW, mrd.MRD)
DEFAULT_FORMAT = nifti.NIFTI  # written where a source's own format cannot be
FORMATS = {format.name: format for format in _LIST}
WRITABLE_FORMATS = tuple(format.name for format in _LIST if format.write)
WRITTEN_SUFFIXES = tuple(suffix for format in _LIST for suffix in format.written_suffixes if suffix)
BY_SUFFIX = {suffix: format for format in _LIST for suffix in format.suffixes}
HEADER_OF_DATA = {data: header for format in _LIST for data, header in format.data_suffixes.items()}
_SIGNATURE_LENGTH = 1024


def image_suffix(path: Path) -> str:
    """The image extension in lower case, or an empty string."""
    return next((suffix for suffix in BY_SUFFIX if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(image_suffix(path))]


def format_of(path: Path) -> str | None:
    """By content, as files are named freely. One with no signature goes by its extension, and its reader judges it."""
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(_SIGNATURE_LENGTH)
    format = next((format for format in _LIST if format.has_signature(start)), BY_SUFFIX.get(image_suffix(path)))
    if format is mrd.MRD and m4raw.is_m4raw(path):
        return m4raw.M4RAW.name
    return format.name if format else None


def titles(formats: Iterable[Format]) -> str:
    """For example: NIfTI, NRRD or MetaImage."""
    *others, last = (format.title for format in formats)
    return f"{', '.join(others)} or {last}" if others else last
