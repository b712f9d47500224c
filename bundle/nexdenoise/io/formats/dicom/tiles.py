"""Where the slices are in a stored frame that holds a whole volume: Siemens's mosaics and UIH's grids."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.guards import damaged
from nexdenoise.io.formats.dicom.attributes import Attributes
from nexdenoise.io.formats.dicom.private import siemens, siemens_image_header, uih


class Tile(NamedTuple):
    """One slice within a mosaic or grid."""

    corner: tuple[int, int]  # first row and column in the stored frame
    shape: tuple[int, int]  # rows, columns
    position: np.ndarray  # of the first voxel, in LPS millimetres


def grid_slices(path: Path, attributes: Attributes) -> list[Attributes]:
    """The position and time of each slice of a UIH grid; nothing for any other image."""
    if "VFRAME" not in attributes.words("ImageType"):
        return []
    slices = [Attributes(item, 0) for item in uih(attributes, 0x00651051, "SQ") or []]
    if not slices:
        raise _stripped(path, "a UIH grid")
    count = uih(attributes, 0x00651050, "DS") or len(slices)
    if count != len(slices) or any(one.vector("ImagePositionPatient", 3) is None for one in slices):
        raise damaged(path, f"the header does not give a position for each of its {count:g} slices")
    return slices


def grid_tiles(path: Path, shape: tuple[int, int], slices: list[Attributes]) -> list[Tile]:
    """The slices of a UIH grid of this shape, in rows and columns."""
    positions = np.array([one.vector("ImagePositionPatient", 3) for one in slices])
    across = _across(len(slices))
    return _tiles(_tile_shape(path, shape, math.ceil(len(slices) / across), across), positions)


def mosaic_tiles(path: Path, attributes: Attributes, whole: Tile, axes: np.ndarray, step: float | None) -> list[Tile]:
    """The slices of a Siemens mosaic. `axes` are the steps to the next column and row, and `step` to the next slice."""
    header = siemens_image_header(attributes)
    count = int(header.get("NumberOfImagesInMosaic", [siemens(attributes, 0x0019100A, "US")])[0] or 0)
    direction = np.array(header.get("SliceNormalVector", []), float)
    if not (count and step) or direction.shape != (3,):
        raise _stripped(path, "a Siemens mosaic")
    shape = _tile_shape(path, whole.shape, _across(count), _across(count))
    # The header places the mosaic as if it were one large slice with the first slice's centre.
    corner = whole.position + np.subtract(whole.shape, shape)[::-1] / 2 @ axes
    normal = np.cross(*(axes / np.linalg.norm(axes, axis=1, keepdims=True)))
    return _tiles(shape, corner + np.outer(range(count), step * normal * np.sign(normal @ direction)))


def _across(count: int) -> int:
    return math.isqrt(count - 1) + 1


def _tile_shape(path: Path, shape: tuple[int, int], down: int, across: int) -> tuple[int, int]:
    if shape[0] % down or shape[1] % across:
        raise damaged(path, f"the mosaic does not divide into the {down}×{across} slices that its header implies")
    return shape[0] // down, shape[1] // across


def _tiles(shape: tuple[int, int], positions: np.ndarray) -> list[Tile]:
    (rows, columns), across = shape, _across(len(positions))
    return [
        Tile((index // across * rows, index % across * columns), shape, position)
        for index, position in enumerate(positions)
    ]


def _stripped(path: Path, what: str) -> Refusal:
    return Refusal(
        f"{path}: {what} without the private header that gives the order of its slices. "
        "Export it again with private tags kept."
    )
