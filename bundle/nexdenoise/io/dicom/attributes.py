"""One way to look up a frame's attributes, whether its file is classic or enhanced."""

from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.multival import MultiValue
from pydicom.values import convert_value

from nexdenoise.io.vendor_words import vendor_of

# Functional groups that describe other images or other uses of the values.
_UNRELATED_GROUPS = {"ReferencedImageSequence", "DerivationImageSequence", "RealWorldValueMappingSequence"}


class Attributes:
    def __init__(self, dataset: Dataset, frame: int) -> None:
        self.dataset = dataset
        self.vendor = vendor_of(dataset.get("Manufacturer", ""))
        self.is_enhanced = "PerFrameFunctionalGroupsSequence" in dataset
        self._private_layers = [dataset]
        self._groups: dict[int, Dataset] = {}
        if self.is_enhanced:
            own = dataset.PerFrameFunctionalGroupsSequence[frame]
            # Philips keeps each frame's classic attributes here. The standard groups overrule them.
            classic = _private_value(
                own, 0x2005, "Philips MR Imaging DD 005", 0x0F, "SQ", self.vendor == "philips", 0x14
            )
            self._private_layers[:0] = classic or []
            for layer in classic or []:
                self._groups.update(dict.fromkeys(layer.keys(), layer))
            for groups in (*dataset.get("SharedFunctionalGroupsSequence", []), own):
                self._add_groups(groups)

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
        """A vendor's private value, by its usual tag. It may have moved to another block or lost its VR or creator."""
        group, block, offset = tag >> 16, tag >> 8 & 0xFF, tag & 0xFF
        for layer in self._private_layers:
            value = _private_value(layer, group, creator, offset, vr, self.vendor == vendor, block)
            if value is not None:
                return value
        return None


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | MultiValue) else [value]


def _private_value(layer: Dataset, group: int, creator: str, offset: int, vr: str, is_vendor: bool, block: int) -> Any:
    usual_owner = layer.get((group, block))
    if usual_owner is None or str(usual_owner.value).strip().casefold() != creator.casefold():
        owners = {str(layer[group, slot].value).strip().casefold(): slot for slot in _slots(layer, group)}
        if creator.casefold() in owners:
            block = owners[creator.casefold()]
        elif usual_owner is not None or not is_vendor:
            return None
    element = layer.get((group, block << 8 | offset))
    if element is None or element.is_empty:
        return None
    if isinstance(element.value, bytes) and vr != "OB":
        return convert_value(vr, RawDataElement(element.tag, vr, len(element.value), element.value, 0, True, True))
    return element.value


def _slots(layer: Dataset, group: int) -> list[int]:
    first, last = group << 16 | 0x10, group << 16 | 0xFF
    return [tag & 0xFF for tag in map(int, layer.keys()) if first <= tag <= last]
