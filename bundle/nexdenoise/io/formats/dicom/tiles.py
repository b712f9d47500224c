"""Where the slices are in a stored frame that holds a whole volume: Siemens's mosaics and UIH's grids."""

import math
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import damaged
from nexdenoise.io.formats.dicom.attributes import Attributes
from nexdenoise.io.formats.dicom.epi import mosaic_times

if TYPE_CHECKING:
    from nexdenoise.io.formats.dicom.frames import Frame

_STRIPPED = "without the private header that gives the order of its slices. Export it again with private tags kept."


def grid_slices(path: Path, attributes: Attributes) -> list[Attributes]:
    """The position and time of each slice of a UIH grid; nothing for any other image."""
    if "VFRAME" not in attributes.words("ImageType"):
        return []
    slices = [Attributes(item, 0) for item in attributes.uih(0x00651051, "SQ") or []]
    if not slices:
        raise Refusal(f"{path}: a UIH grid {_STRIPPED}")
    count = attributes.uih(0x00651050, "DS") or len(slices)
    if count != len(slices) or any(one.vector("ImagePositionPatient", 3) is None for one in slices):
        raise damaged(path, f"the header does not give a position for each of its {count:g} slices")
    return slices


def split_tiles(frame: "Frame", attributes: Attributes, grid: list[Attributes]) -> list["Frame"]:
    """One frame for each tile of a mosaic or of a `grid`; any other frame as it is."""
    if grid:
        tiles = [(one.vector("ImagePositionPatient", 3), one.seconds()) for one in grid]
        frame.acquisition = frame.acquisition[0], min(time for _, time in tiles)
    elif "MOSAIC" in attributes.words("ImageType"):
        tiles = _mosaic(frame, attributes)
    else:
        return [frame]
    across = math.ceil(math.sqrt(len(tiles)))
    down = math.ceil(len(tiles) / across) if grid else across
    if frame.shape[0] % down or frame.shape[1] % across:
        raise damaged(frame.path, f"the mosaic does not divide into the {down}×{across} slices that its header implies")
    rows, columns = frame.shape[0] // down, frame.shape[1] // across
    frame.shape, frame.planned_slices = (rows, columns), None
    slices = [copy(frame) for _ in tiles]
    for n, (one, (position, time)) in enumerate(zip(slices, tiles, strict=True)):
        one.tile, one.position, one.slice_time = (n // across * rows, n % across * columns), np.array(position), time
    return slices


def _mosaic(frame: "Frame", attributes: Attributes) -> list[tuple[np.ndarray | None, float]]:
    """The position of each slice of a Siemens mosaic, and when it was acquired, in seconds."""
    header, step = attributes.csa_header, frame.slice_spacing or frame.parameters.slice_thickness
    count = int(header.get("NumberOfImagesInMosaic", [attributes.siemens(0x0019100A, "US")])[0] or 0)
    direction = np.array(header.get("SliceNormalVector", []), float)
    if not (count and step) or direction.shape != (3,):
        raise Refusal(f"{frame.path}: a Siemens mosaic {_STRIPPED}")
    # The header places the mosaic as if it were one large slice with the first slice's centre.
    margin = (frame.shape - np.floor_divide(frame.shape, math.ceil(math.sqrt(count)))) / 2
    corner = frame.position + (margin * frame.spacing)[::-1] @ frame.orientation
    normal = np.cross(*(frame.orientation / np.linalg.norm(frame.orientation, axis=1, keepdims=True)))
    normal *= np.sign(normal @ direction)
    return [(corner + n * step * normal, time) for n, time in enumerate(mosaic_times(attributes, count))]
