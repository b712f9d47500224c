"""The layout of the method's authors: NEX1/R, NEX1/I, NEX2/R, … with the average in R, I and M beside them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nexdenoise.io.formats import stem_of
from nexdenoise.io.parts import COMPONENT_LETTERS, Component

AVERAGE = "the average of the NEX folders beside it"


class NexPlace(NamedTuple):
    root: Path
    repeat: int | None  # None beside the NEX folders
    component: Component


def nex_places(paths: Iterable[Path]) -> dict[Path, NexPlace]:
    """Where each file that is in such a layout stands in it."""
    places = {path: place for path in paths if (place := _place(path.absolute()))}
    roots = {place.root for place in places.values() if place.repeat is not None}
    return {path: place for path, place in places.items() if place.root in roots}


def _place(path: Path) -> NexPlace | None:
    for letter, folder in ((path.parent.name, path.parent.parent), (stem_of(path), path.parent)):
        if component := COMPONENT_LETTERS.get(letter.upper()):
            if match := re.fullmatch(r"NEX[ _-]?(\d+)", folder.name, re.IGNORECASE):
                return NexPlace(folder.parent, int(match[1]), component)
            return NexPlace(folder, None, component)
    return None
