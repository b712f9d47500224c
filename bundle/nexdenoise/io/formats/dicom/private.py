"""Look up each vendor's private attributes, by their usual tag and their value representation (VR)."""

import re
import warnings
from typing import Any

from nexdenoise.io.formats.dicom.attributes import XA_FRAME, XA_SERIES, Attributes

GE_CREATORS = {0x19: "GEMS_ACQU_01", 0x21: "GEMS_RELA_01", 0x43: "GEMS_PARM_01"}
SIEMENS_CREATORS = {0x19: "SIEMENS MR HEADER", 0x29: "SIEMENS CSA HEADER"}
UIH_CREATOR = "Image Private Header"


def philips_creator(tag: int) -> str:
    return f"Philips {'MR ' * (tag >> 16 == 0x2005)}Imaging DD {(tag >> 8 & 0xFF) - 0x0F:03}"


def philips(attributes: Attributes, tag: int, vr: str) -> Any:
    return attributes.private("philips", tag, philips_creator(tag), vr)


def ge(attributes: Attributes, tag: int, vr: str) -> Any:
    return attributes.private("ge", tag, GE_CREATORS[tag >> 16], vr)


def siemens(attributes: Attributes, tag: int, vr: str) -> Any:
    creator = SIEMENS_CREATORS.get(tag >> 16) or (XA_FRAME if tag >> 8 == 0x2111 else XA_SERIES)
    return attributes.private("siemens", tag, creator, vr)


def uih(attributes: Attributes, tag: int, vr: str) -> Any:
    return attributes.private("uih", tag, UIH_CREATOR, vr)


def siemens_setting(attributes: Attributes, name: str) -> str:
    """The value of a setting in the protocol that Siemens embeds as text; an empty string if it is absent."""
    protocol = siemens(attributes, 0x00291020, "OB") or siemens(attributes, 0x00211019, "OB") or b""
    match = re.search(re.escape(name.encode()) + rb"\s*=\s*(\S+)", protocol)
    return match[1].decode("latin-1") if match else ""


def siemens_image_header(attributes: Attributes) -> dict[str, list[Any]]:
    """The fields of the CSA header that have values."""
    if not (raw := siemens(attributes, 0x00291010, "OB")):
        return {}
    with warnings.catch_warnings(action="ignore"):  # nibabel calls all of its DICOM package experimental
        from nibabel.nicom import csareader
    return {name: field["items"] for name, field in csareader.read(raw)["tags"].items() if field["items"]}
