"""One way to look up a frame's attributes, whether its file is classic or enhanced."""

from collections.abc import Callable
from functools import lru_cache, partial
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
XA_SERIES, XA_FRAME = "SIEMENS MR SDS 01", "SIEMENS MR SDI 02"  # the private creators of Siemens's XA software


def header_reader() -> Callable[[Path], Dataset]:
    """A function that reads a header and caches the last one, as that of an enhanced file can take seconds."""
    return lru_cache(maxsize=1)(partial(dcmread, stop_before_pixels=True, force=True))


class Attributes:
    """The attributes of one frame, looked up by their DICOM keywords."""

    def __init__(self, dataset: Dataset, frame: int) -> None:
        self.dataset = dataset
        self.vendor = vendor_of(dataset.get("Manufacturer", ""))
        self.is_enhanced = "PerFrameFunctionalGroupsSequence" in dataset
        self._private_layers = [_PrivateElements(dataset, self.vendor)]
        self._groups: dict[int, Dataset] = {}
        if self.is_enhanced:
            own = dataset.PerFrameFunctionalGroupsSequence[frame]
            # Philips keeps each frame's classic attributes here. The standard groups overrule them.
            classic = _PrivateElements(own, self.vendor).get("philips", 0x2005140F, "Philips MR Imaging DD 005", "SQ")
            for layer in classic or []:
                self._private_layers.insert(0, _PrivateElements(layer, self.vendor))
                self._groups.update(dict.fromkeys(layer.keys(), layer))
            for groups in (*dataset.get("SharedFunctionalGroupsSequence", []), own):
                self._add_groups(groups)
                if self.vendor == "siemens":
                    self._add_xa_layers(_PrivateElements(groups, self.vendor))

    def _add_xa_layers(self, groups: "_PrivateElements") -> None:
        for tag, creator in ((0x002110FE, XA_SERIES), (0x002111FE, XA_FRAME)):
            layers = groups.get("siemens", tag, creator, "SQ") or []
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

    def private(self, vendor: str, tag: int, creator: str, vr: str) -> Any:
        """A vendor's private value, by the tag that it usually has."""
        values = (layer.get(vendor, tag, creator, vr) for layer in self._private_layers)
        return next((value for value in values if value is not None), None)


def as_list(value: Any) -> list[Any]:
    """The values of an attribute that may have none, one or several."""
    return [] if value is None else list(value) if isinstance(value, list | MultiValue) else [value]


class _PrivateElements:
    """Finds private elements, also if an archive has moved them to another block or dropped their VR or creator."""

    def __init__(self, layer: Dataset, vendor: str) -> None:
        self._layer, self._vendor = layer, vendor
        creators = [tag for tag in map(int, layer.keys()) if tag & 0x1FF00 == 0x10000 and tag & 0xFF >= 0x10]
        self._blocks = {(tag >> 16, str(layer[tag].value).strip().casefold()): tag & 0xFF for tag in creators}

    def get(self, vendor: str, tag: int, creator: str, vr: str) -> Any:
        group, usual_block = tag >> 16, tag >> 8 & 0xFF
        block = self._blocks.get((group, creator.casefold()))
        if block is None and (vendor != self._vendor or (group, usual_block) in self._layer):
            return None
        element = self._layer.get((group, (block or usual_block) << 8 | tag & 0xFF))
        if element is None or element.is_empty:
            return None
        if isinstance(element.value, bytes) and vr != "OB":
            return convert_value(vr, RawDataElement(element.tag, vr, len(element.value), element.value, 0, True, True))
        return element.value
