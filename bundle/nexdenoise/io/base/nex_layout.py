"""The folder layout of the published method: NEX1/R, NEX1/I, NEX2/R, …, with their average in R, I and M."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from nexdenoise.io.base.format import InputFile
from nexdenoise.io.base.parts import COMPONENT_LETTERS, Component

AVERAGE = "the average of the NEX folders beside it"
_PARTS = COMPONENT_LETTERS | {"REAL": Component.REAL, "IMAG": Component.IMAGINARY, "IMAGINARY": Component.IMAGINARY}


class NexPlace(NamedTuple):
    """The scan, repeat and component that a file's folders give it."""

    root: Path
    repeat: int | None  # None beside the NEX folders
    component: Component


def nex_places(files: Iterable[InputFile]) -> dict[Path, NexPlace]:
    """The places of those files that lie in such a layout."""
    possible = {file.path: list(_places(file.path.absolute(), file.stem)) for file in files}
    roots = {place.root for places in possible.values() for place in places if place.repeat is not None}
    found = {path: [place for place in places if place.root in roots] for path, places in possible.items()}
    return {path: places[0] for path, places in found.items() if places}


def _places(path: Path, stem: str) -> Iterator[NexPlace]:
    """A part is a folder, with its images at any depth, or else one file."""
    for name, folder in (*((parent.name, parent.parent) for parent in path.parents), (stem, path.parent)):
        if component := _PARTS.get(name.upper()):
            match = re.fullmatch(r"NEX[ _-]?(\d+)", folder.name, re.IGNORECASE)
            yield NexPlace(folder.parent, int(match[1]), component) if match else NexPlace(folder, None, component)
