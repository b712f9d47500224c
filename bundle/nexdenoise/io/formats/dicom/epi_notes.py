"""Give a derived EPI image the few private attributes in which converters look for its encoding.

Each is a number or a fixed word. The vendors' own headers are not copied, as they can hold patient details.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from pydicom import Dataset

from nexdenoise.io.formats.dicom.attributes import Attributes, private_creator
from nexdenoise.io.formats.dicom.diffusion import canon_comment

_COPIED = {
    # Gradient, echo spacing, b-value, acceleration, the slice's time and the pause between volumes
    "ge": dict.fromkeys((0x001910BB, 0x001910BC, 0x001910BD), "DS")
    | {0x0043102C: "SS", 0x00431039: "IS", 0x00431083: "DS", 0x0021105E: "DS", 0x0043107C: "FL"},
    # b-value, EPI factor, water-fat shift, labelling and gradient
    "philips": {0x20011003: "FL", 0x20011013: "SL", 0x20011022: "FL", 0x20051429: "CS"}
    | dict.fromkeys((0x200510B0, 0x200510B1, 0x200510B2), "FL"),
    "uih": {0x00651009: "FD", 0x00651037: "FD"},  # b-value and gradient
}
_CSA_ITEMS = 6  # Siemens pads each field with empty items, and dcm2niix reads on into them


def add_epi_notes(dataset: Dataset, source: Attributes, fields: Mapping[str, Any]) -> None:
    """Add them to `dataset`, which has its public attributes already. `fields` are the source's sidecar fields."""
    direction, vendor, comment = fields.get("PhaseEncodingDirection"), source.vendor, canon_comment(source)
    notes = {tag: (vr, source.private(vendor, tag, vr)) for tag, vr in _COPIED.get(vendor, {}).items()}
    if vendor == "siemens":
        header = {
            "PhaseEncodingDirectionPositive": direction and [int("-" not in direction)],
            "BandwidthPerPixelPhaseEncode": [fields.get("BandwidthPerPixelPhaseEncode")],
            "B_value": [dataset.get("DiffusionBValue")],
            "DiffusionGradientDirection": dataset.get("DiffusionGradientOrientation"),
        }
        stated = {name: values for name, values in header.items() if values and None not in values}
        notes[0x00291010] = "OB", _csa_header(stated)
    for tag, (vr, value) in notes.items():
        if value is not None:  # in the vendor's usual block, as converters look in no other
            dataset.add_new((tag >> 16, tag >> 8 & 0xFF), "LO", private_creator(vendor, tag))
            dataset.add_new(tag, vr, value)
    if vendor == "ge" and direction:
        dataset.RectilinearPhaseEncodeReordering = "REVERSE_" * ("-" in direction) + "LINEAR"
    if 0x00431039 in dataset or comment or vendor == "uih":  # converters would take these for the vendor's own
        dataset.pop("DiffusionBValue", None)
        dataset.pop("DiffusionGradientOrientation", None)
    if comment:
        dataset.ImageComments, dataset.DiffusionBValue = comment[0], float(comment[1])


def _csa_header(fields: Mapping[str, Sequence[float]]) -> bytes:
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, values in fields.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, _CSA_ITEMS, 77)
        for text in [f"{value:.9g}\0".encode() for value in values] + [b""] * (_CSA_ITEMS - len(values)):
            data += struct.pack("<4i", len(text), len(text), 77, len(text)) + text + b"\0" * (-len(text) % 4)
    return data
