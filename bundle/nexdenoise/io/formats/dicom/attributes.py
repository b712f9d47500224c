"""One way to look up a frame's attributes, whether its file is classic or enhanced."""

import re
import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache, partial, partialmethod
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue
from pydicom.values import convert_value

from nexdenoise.io.base.vendor_words import vendor_of

# Functional groups that describe other images or other uses of the values.
_UNRELATED_GROUPS = {"ReferencedImageSequence", "DerivationImageSequence", "RealWorldValueMappingSequence"}
_CREATORS = {
    "ge": {0x001910: "GEMS_ACQU_01", 0x002110: "GEMS_RELA_01", 0x004310: "GEMS_PARM_01"},
    "siemens": {0x001910: "SIEMENS MR HEADER", 0x002910: "SIEMENS CSA HEADER"}
    | {0x002110: "SIEMENS MR SDS 01", 0x002111: "SIEMENS MR SDI 02"},  # of the XA software
    "philips": {0x200110: "Philips Imaging DD 001", 0x200510: "Philips MR Imaging DD 001"}
    | {0x200514: "Philips MR Imaging DD 005"},
    "uih": {0x006510: "Image Private Header"},
}


def private_creator(vendor: str, tag: int) -> str:
    """The name under which a vendor reserves the block of this private tag."""
    return _CREATORS[vendor][tag >> 8]


def header_reader() -> Callable[[Path], Dataset]:
    """A function that reads a header and caches the last one, as that of an enhanced file can take seconds."""
    return lru_cache(maxsize=1)(partial(dcmread, stop_before_pixels=True, force=True))


class Attributes:
    """The attributes of one frame, looked up by their DICOM keywords."""

    def __init__(self, dataset: Dataset, frame: int) -> None:
        self.dataset, self.index = dataset, frame
        self.vendor = vendor_of(dataset.get("Manufacturer", ""))
        self.is_enhanced = "PerFrameFunctionalGroupsSequence" in dataset
        self._private_layers = [_PrivateElements(dataset, self.vendor)]
        self._groups: dict[int, Dataset] = {}
        if self.is_enhanced:
            own = dataset.PerFrameFunctionalGroupsSequence[frame]
            # Philips keeps each frame's classic attributes here. The standard groups overrule them.
            for layer in _PrivateElements(own, self.vendor).get("philips", 0x2005140F, "SQ") or []:
                self._private_layers.insert(0, _PrivateElements(layer, self.vendor))
                self._groups.update(dict.fromkeys(layer.keys(), layer))
            for groups in (*dataset.get("SharedFunctionalGroupsSequence", []), own):
                self._add_groups(groups)
                for tag in (0x002110FE, 0x002111FE) if self.vendor == "siemens" else ():  # XA's series and frame
                    layers = _PrivateElements(groups, self.vendor).get("siemens", tag, "SQ") or []
                    self._private_layers += [_PrivateElements(layer, self.vendor) for layer in layers]

    def _add_groups(self, groups: Dataset) -> None:
        for element in groups:
            if element.VR != "SQ" or element.is_private or element.keyword in _UNRELATED_GROUPS:
                continue
            for layer in element.value[:1]:
                self._groups.update(dict.fromkeys(layer.keys(), layer))
                self._add_groups(layer)

    def element(self, keyword: str) -> DataElement | None:
        tag = tag_for_keyword(keyword)
        assert tag is not None, keyword
        return self._groups.get(tag, self.dataset).get(tag)

    def get(self, keyword: str) -> Any:
        """The value; None if it is absent or empty."""
        element = self.element(keyword)
        return None if element is None or element.is_empty else element.value

    def text(self, keyword: str) -> str:
        return str(self.get(keyword) or "").strip()

    def words(self, keyword: str) -> tuple[str, ...]:
        return tuple(str(word).strip().upper() for word in as_list(self.get(keyword)))

    def number(self, *keywords: str) -> float | None:
        """The first value of the first of these attributes that has one."""
        return next((float(values[0]) for keyword in keywords if (values := as_list(self.get(keyword)))), None)

    def vector(self, keyword: str, length: int) -> np.ndarray | None:
        values = np.array(as_list(self.get(keyword)), float)
        return values if values.shape == (length,) and np.isfinite(values).all() else None

    def seconds(self) -> float:
        """The time of acquisition since midnight, or -1."""
        date_time = self.text("FrameAcquisitionDateTime") or self.text("AcquisitionDateTime")
        time = re.match(r"(\d\d):?(\d\d):?(\d\d[.\d]*)", date_time[8:] or self.text("AcquisitionTime"))
        return int(time[1]) * 3600 + int(time[2]) * 60 + float(time[3]) if time else -1

    def private(self, vendor: str, tag: int, vr: str) -> Any:
        """A vendor's private value, by the tag that it usually has and its value representation (VR)."""
        values = (layer.get(vendor, tag, vr) for layer in self._private_layers)
        return next((value for value in values if value is not None), None)

    ge = partialmethod(private, "ge")
    philips = partialmethod(private, "philips")
    siemens = partialmethod(private, "siemens")
    uih = partialmethod(private, "uih")

    def siemens_setting(self, name: str) -> str:
        """The value of a setting in the protocol that Siemens embeds as text; an empty string if it is absent."""
        protocol = self.siemens(0x00291020, "OB") or self.siemens(0x00211019, "OB") or b""
        match = re.search(re.escape(name.encode()) + rb"\s*=\s*(\S+)", protocol)
        return match[1].decode("latin-1") if match else ""

    @cached_property
    def csa_header(self) -> dict[str, list[Any]]:
        """The fields of Siemens's image header that have values."""
        if not (raw := self.siemens(0x00291010, "OB")):
            return {}
        with warnings.catch_warnings(action="ignore"):  # nibabel calls all of its DICOM package experimental
            from nibabel.nicom import csareader
        return {name: field["items"] for name, field in csareader.read(raw)["tags"].items() if field["items"]}


def as_list(value: Any) -> list[Any]:
    """The values of an attribute that may have none, one or several."""
    return [] if value is None else list(value) if isinstance(value, list | MultiValue) else [value]


class _PrivateElements:
    """Finds private elements, also if an archive has moved them to another block or dropped their VR or creator."""

    def __init__(self, layer: Dataset, vendor: str) -> None:
        self._layer, self._vendor = layer, vendor
        creators = [tag for tag in map(int, layer.keys()) if tag & 0x1FF00 == 0x10000 and tag & 0xFF >= 0x10]
        self._blocks = {(tag >> 16, str(layer[tag].value).strip().casefold()): tag & 0xFF for tag in creators}

    def get(self, vendor: str, tag: int, vr: str) -> Any:
        group, usual_block = tag >> 16, tag >> 8 & 0xFF
        block = self._blocks.get((group, private_creator(vendor, tag).casefold()))
        if block is None and (vendor != self._vendor or (group, usual_block) in self._layer):
            return None
        element = self._layer.get((group, (block or usual_block) << 8 | tag & 0xFF))
        if element is None or element.is_empty:
            return None
        if isinstance(element.value, bytes) and vr != "OB":
            return convert_value(vr, RawDataElement(element.tag, vr, len(element.value), element.value, 0, True, True))
        return element.value
