"""Give a derived EPI image the few private attributes in which converters look for its encoding.

Each is a number or a fixed word. The vendors' own headers are not copied, as they can hold patient details.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from pydicom import Dataset

from nexdenoise.io.formats.dicom.attributes import Attributes
from nexdenoise.io.formats.dicom.diffusion import canon_comment
from nexdenoise.io.formats.dicom.private import (
    GE_CREATORS,
    SIEMENS_CREATORS,
    UIH_CREATOR,
    ge,
    philips,
    philips_creator,
    uih,
)

# Gradient, echo spacing, b-value, acceleration, the slice's time and the pause between volumes
_GE = {0x001910BB: "DS", 0x001910BC: "DS", 0x001910BD: "DS", 0x0043102C: "SS", 0x00431039: "IS", 0x00431083: "DS"}
_GE |= {0x0021105E: "DS", 0x0043107C: "FL"}
# b-value, EPI factor, water-fat shift, labelling and gradient
_PHILIPS = {0x20011003: "FL", 0x20011013: "SL", 0x20011022: "FL", 0x20051429: "CS"}
_PHILIPS |= dict.fromkeys((0x200510B0, 0x200510B1, 0x200510B2), "FL")
_CSA_ITEMS = 6  # Siemens pads each field with empty items, and dcm2niix reads on into them


def add_epi_notes(dataset: Dataset, source: Attributes, fields: Mapping[str, Any]) -> None:
    """Add them to `dataset`, which has its public attributes already. `fields` are the source's sidecar fields."""
    direction = fields.get("PhaseEncodingDirection")
    if source.vendor == "siemens":
        header = {
            "PhaseEncodingDirectionPositive": direction and [int("-" not in direction)],
            "BandwidthPerPixelPhaseEncode": [fields.get("BandwidthPerPixelPhaseEncode")],
            "B_value": [dataset.get("DiffusionBValue")],
            "DiffusionGradientDirection": dataset.get("DiffusionGradientOrientation"),
        }
        stated = {name: values for name, values in header.items() if values and None not in values}
        _add(dataset, 0x00291010, SIEMENS_CREATORS[0x29], "OB", _csa_header(stated))
    elif source.vendor == "ge":
        for tag, vr in _GE.items():
            _add(dataset, tag, GE_CREATORS[tag >> 16], vr, ge(source, tag, vr))
        if direction:
            dataset.RectilinearPhaseEncodeReordering = "REVERSE_" * ("-" in direction) + "LINEAR"
        if 0x00431039 in dataset:
            _drop_public_weighting(dataset)
    elif source.vendor == "canon" and (comment := canon_comment(source)):
        _drop_public_weighting(dataset)
        dataset.ImageComments, dataset.DiffusionBValue = comment[0], float(comment[1])
    elif source.vendor == "philips":
        for tag, vr in _PHILIPS.items():
            _add(dataset, tag, philips_creator(tag), vr, philips(source, tag, vr))
    elif source.vendor == "uih":
        _drop_public_weighting(dataset)
        for tag in (0x00651009, 0x00651037):  # b-value and gradient
            _add(dataset, tag, UIH_CREATOR, "FD", uih(source, tag, "FD"))


def _drop_public_weighting(dataset: Dataset) -> None:
    """Remove the standard b-value and direction, which converters would wrongly treat as the vendor's own."""
    for keyword in ("DiffusionBValue", "DiffusionGradientOrientation"):
        dataset.pop(keyword, None)


def _add(dataset: Dataset, tag: int, creator: str, vr: str, value: Any) -> None:
    """Add a private attribute in the vendor's usual block, as converters look in no other."""
    if value is not None:
        dataset.add_new((tag >> 16, tag >> 8 & 0xFF), "LO", creator)
        dataset.add_new(tag, vr, value)


def _csa_header(fields: Mapping[str, Sequence[float]]) -> bytes:
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, values in fields.items():
        data += struct.pack("<64si4s3i", name.encode(), len(values), b"FD", 4, _CSA_ITEMS, 77)
        for text in [f"{value:.9g}\0".encode() for value in values] + [b""] * (_CSA_ITEMS - len(values)):
            data += struct.pack("<4i", len(text), len(text), 77, len(text)) + text + b"\0" * (-len(text) % 4)
    return data
