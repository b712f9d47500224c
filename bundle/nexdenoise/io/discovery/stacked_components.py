"""NIfTI files of GE scans that hold magnitude, real and imaginary images on their fourth axis, unmarked."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Component, Part

_MOST_VOLUMES = 64  # 16 echoes of 4 components; in longer files, only the first volumes are examined
_FIRST_VOLUMES = 12
_TOLERANCE = 0.05  # the scanner's gradient correction interpolates each component on its own


def split_components(part: Part) -> list[Part]:
    """The magnitude, real and imaginary part, if the values show that the volumes are these; otherwise nothing.

    A phase may be among them. The components may take turns, or each may have all its volumes in a row.
    """
    slices = part.grid.shape[2]
    examined = part.count if part.count <= _MOST_VOLUMES and not part.series else min(part.count, _FIRST_VOLUMES)
    sizes = [size for size in (3, 4) if part.count % size == 0]
    planes: list[np.ndarray] = []
    with suppress(Refusal):  # damaged voxels are refused when the scan is loaded
        planes = list(itertools.islice(part.slices(), slices // 2, slices * examined * bool(sizes), slices))
    order = np.arange(part.count)
    tables = [order.reshape(-1, size).T for size in sizes]  # (component, volume)
    tables += [order.reshape(size, -1) for size in sizes if examined == part.count]
    for table in tables if planes else ():
        for rows in itertools.permutations(table.tolist(), 3):
            triples = [[planes[index] for index in one] for one in zip(*rows, strict=True) if max(one) < examined]
            if rows[1] < rows[2] and all(_are_components(*triple) for triple in triples):
                components = (Component.MAGNITUDE, Component.REAL, Component.IMAGINARY)
                return [select_volumes(part, *pair) for pair in zip(rows, components, strict=True)]
    return []


def _are_components(magnitude: np.ndarray, real: np.ndarray, imaginary: np.ndarray) -> bool:
    if not (real.min() < 0 and imaginary.min() < 0):
        return False
    error = np.hypot(real, imaginary, dtype=float) - magnitude
    return bool(np.linalg.norm(error) < _TOLERANCE * np.linalg.norm(magnitude.astype(float)))


def select_volumes(part: Part, indices: Sequence[int], component: Component) -> Part:
    """The part with only these volumes, in ascending order."""
    return replace(
        part,
        component=component,
        count=len(indices),
        slices=partial(_slices, part, set(indices)),
        listed=tuple(part.listed[index] for index in indices if part.listed),
        acquisitions=tuple(part.acquisitions[index] for index in indices if part.acquisitions),
    )


def _slices(part: Part, volumes: set[int]) -> Iterator[np.ndarray]:
    return (plane for index, plane in enumerate(part.slices()) if index // part.grid.shape[2] in volumes)
