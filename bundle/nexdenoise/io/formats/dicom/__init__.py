"""Read and write DICOM. Files are split into frames, which are sorted into stacks and then into volumes."""

from typing import Any

from nexdenoise.io.base.format import Format


def _has_signature(start: bytes) -> bool:
    # Old exports lack the preamble, and begin with the elements of group 0008, among them the SOP class.
    return start[128:132] == b"DICM" or (start[:2] == b"\x08\x00" and b"1.2.840.10008." in start)


def _find_scans(*arguments: Any) -> None:
    from nexdenoise.io.formats.dicom.series import find_dicom_scans

    find_dicom_scans(*arguments)


def _write(*arguments: Any) -> None:
    from nexdenoise.io.formats.dicom.writer import write_series

    write_series(*arguments)


DICOM = Format(
    name="dicom",
    title="DICOM",
    suffixes=(".dcm", ".ima"),
    has_signature=_has_signature,
    is_series=True,
    find_scans=_find_scans,
    write=_write,
    written_suffixes=("",),
)
