"""The folder layout of the published method: NEX1/R, NEX1/I, NEX2/R, …, with their average in R, I and M."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nexdenoise.io.base.format import InputFile, Inventory, NexPlace
from nexdenoise.io.base.parts import COMPONENT_LETTERS, Component

_PARTS = COMPONENT_LETTERS | {"REAL": Component.REAL, "IMAG": Component.IMAGINARY, "IMAGINARY": Component.IMAGINARY}


def with_nex_places(files: Sequence[InputFile], inventory: Inventory) -> list[InputFile]:
    """The files, with their places if they lie in such a layout. The average is passed over."""
    eligible = (file for file in files if file.format.is_series or (file.format.read_header and not file.named))
    possible = {file: list(_places(file.path.absolute(), file.stem)) for file in eligible}
    roots = {place.root for places in possible.values() for place in places if place.repeat is not None}
    placed = []
    for file in files:
        place = next((place for place in possible.get(file, ()) if place.root in roots), None)
        if place and place.repeat is None:
            inventory.pass_over(file.path, "the average of the NEX folders beside it")
        else:
            placed.append(replace(file, place=place))
    return placed


def _places(path: Path, stem: str) -> Iterator[NexPlace]:
    """A part is a folder, with its images at any depth, or else one file."""
    for name, folder in (*((parent.name, parent.parent) for parent in path.parents), (stem, path.parent)):
        if component := _PARTS.get(name.upper()):
            match = re.fullmatch(r"NEX[ _-]?(\d+)", folder.name, re.IGNORECASE)
            yield NexPlace(folder.parent, int(match[1]), component) if match else NexPlace(folder, None, component)
