"""The XML header of an MRD file, which M4Raw's files have too."""

import math
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np

_SETTINGS = {"TR": "repetition time", "TE": "echo time", "TI": "inversion time", "flipAngle_deg": "flip angle"}


class Header:
    """Looks values up by a path of tags, at any depth. Not every writer follows the schema, so none is enforced."""

    def __init__(self, xml: bytes | str) -> None:
        self._root = ElementTree.fromstring(xml)

    def texts(self, *paths: str) -> list[str]:
        found = (element for path in paths for element in self._root.findall(".//{*}" + path.replace("/", "/{*}")))
        return [text for element in found if (text := (element.text or "").strip())]

    def numbers(self, path: str) -> list[float]:
        with suppress(ValueError):  # such as "N/A"
            return list(filter(math.isfinite, map(float, self.texts(path))))
        return []

    def number(self, path: str, default: float = 0.0) -> float:
        return next(iter(self.numbers(path)), default)

    def zyx(self, path: str) -> np.ndarray:
        """A size along the slice, phase and readout directions."""
        return np.array([self.number(f"{path}/{axis}") for axis in "zyx"])

    def settings(self) -> dict[str, float]:
        """The first of each timing in ms, and of the flip angles, where stated. Repeats must share them."""
        return {name: value for tag, name in _SETTINGS.items() if (value := self.number(f"sequenceParameters/{tag}"))}
