"""MRD images, as Gadgetron writes them: a group for each series, with `header`, `attributes` and `data`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import ismrmrd
import numpy as np

from nexdenoise.io.base.format import Inventory
from nexdenoise.io.base.guards import damaged, reading
from nexdenoise.io.base.parts import Component, Part
from nexdenoise.io.formats.mrd.header import Header
from nexdenoise.io.formats.mrd.layout import KIND, arrange, unsupported

_COMPONENTS = ("magnitude", "magnitude", "phase", "real", "imaginary", "complex")  # by image_type; 0 is unstated
_DIRECTIONS = {"ImageRowDir": "read_dir", "ImageColumnDir": "phase_dir", "ImageSliceDir": "slice_dir"}
_MAPS = ("gfactor", "map", "quantitative")
_SERIES_OFFSET = 1000  # Gadgetron adds multiples of it to the numbers of a series' real, imaginary and phase images


def image_parts(path: Path, header: Header, group: h5py.Group, inventory: Inventory) -> list[list[Part]]:
    """For each series of a measurement, its components."""
    series: dict[int, list[Part]] = {}
    for images in group.values():
        if not (isinstance(images, h5py.Group) and "header" in images):
            continue
        heads = images["header"][:]
        attributes = [ismrmrd.Meta.deserialize(text or "<ismrmrdMeta/>") for text in images["attributes"]]
        roles = str([value for name, value in attributes[0].items() if name.endswith("DataRole")]).lower()
        if any(word in roles for word in _MAPS) or heads["image_type"][0] >= len(_COMPONENTS):
            inventory.leave_unused(path, "one of its series is a calculated map")
            continue
        for head, own in zip(heads, attributes, strict=True):  # an image that was flipped or rotated says so here
            for name in own.keys() & _DIRECTIONS.keys():
                head[_DIRECTIONS[name]] = own[name]
        scales = np.array([(own.get("RescaleSlope", 1), own.get("RescaleIntercept", 0)) for own in attributes], float)
        kinds = np.stack([heads["image_series_index"], heads["image_type"]], 1)
        for kind in np.unique(kinds, axis=0):
            part = _part(path, header, images["data"], heads, np.flatnonzero((kinds == kind).all(1)), scales)
            parts = series.setdefault(int(kind[0]) % _SERIES_OFFSET, [])
            if any(other.component is part.component for other in parts):  # another series, and no repeat
                parts = series.setdefault(-len(series), [])
            parts.append(part)
    return [[part for part in parts if part.component is Component.COMPLEX] or parts for parts in series.values()]


def _part(
    path: Path, header: Header, data: h5py.Dataset, heads: np.ndarray, records: np.ndarray, scales: np.ndarray
) -> Part:
    if data.shape[1] > 1:
        raise unsupported(path, "its images are of separate coils")
    heads, matrix = heads[records], np.array(data.shape[:1:-1])
    layout = arrange(path, header, heads, heads, matrix, heads["field_of_view"][0] / matrix)
    slabs = layout.slab.max() + 1
    place = layout.volume * slabs + layout.slab
    if not np.array_equal(np.sort(place), np.arange(len(layout.counters) * slabs)):
        raise damaged(path, "some of its images are missing, or have the same slice and counters")

    records = records[np.argsort(place)]
    slices = partial(_slices, path, data.name, records, scales[records])
    component = Component.COMPLEX if data.dtype.kind in "Vc" else Component(_COMPONENTS[heads["image_type"][0]])
    return replace(layout.part(component, slices, layout.counters), usual_units=("unsigned-4096",))


def _slices(path: Path, name: str, records: np.ndarray, scales: np.ndarray) -> Iterator[np.ndarray]:
    for record, (slope, intercept) in zip(records, scales, strict=True):
        with reading(path, KIND), h5py.File(path, "r") as file:
            image = file[name][record, 0]
        yield from (image["real"] + 1j * image["imag"] if image.dtype.names else image).mT * slope + intercept
