"""Read the voxels of a scan's parts into arrays, a slab at a time so that no second copy is made."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import Component, Part
from nexdenoise.io.base.phase import PhaseUnit, choose_units
from nexdenoise.io.discovery.value_checks import check_image, check_signed, finite_range

_SLAB = 16  # slices transposed at a time; one at a time would be slow, as z is the fastest axis in memory


class RepeatReader:
    """Reads the volumes of one component, or of a pair of components, in order. Each file is read once."""

    def __init__(self, first: Sequence[Part], second: Sequence[Part], phase_units: str | None) -> None:
        self._shape, self._component = first[0].grid.shape, first[0].component
        self._components = [(by_volume(parts), _slices(parts)) for parts in (first, second) if parts]
        self._given_units = phase_units
        self._units: dict[Part, PhaseUnit] = {}
        self._extremes: dict[Part, tuple[float, ...]] = {}  # of the phase so far

    def read(self, count: int) -> np.ndarray:
        """The next repeats, as (repeat, x, y, z)."""
        is_magnitude, is_pair = self._component is Component.MAGNITUDE, len(self._components) == 2
        is_complex = is_pair or self._component is Component.COMPLEX
        repeats = np.empty((count, *self._shape), np.complex64 if is_complex else np.float32)
        targets = (repeats.real, repeats.imag) if is_pair else (repeats,)
        for (unread, slices), target in zip(self._components, targets, strict=True):
            for part, volumes in _filled(unread, slices, target):
                if part.component is Component.PHASE:
                    self._convert_to_radians(part, volumes)
                elif is_magnitude and not part.is_noise:
                    check_image(part, volumes, has_phase=is_pair)
                elif is_pair and not is_magnitude:
                    check_signed(part, volumes)
        if is_magnitude and is_pair:
            with np.errstate(invalid="ignore"):
                for plane in repeats.reshape(-1, *self._shape[1:]):
                    plane[...] = plane.real * np.exp(1j * plane.imag)
        return repeats

    def _convert_to_radians(self, part: Part, volumes: np.ndarray) -> None:
        extremes = self._extremes[part] = (*self._extremes.get(part, ()), *finite_range(volumes))
        try:
            unit = choose_units(
                min(extremes[::2]), max(extremes[1::2]), self._given_units, part.stated_units, part.usual_units
            )
            if self._units.setdefault(part, unit) != unit:
                raise Refusal("its first and later volumes suggest different units of phase. Give --phase-units.")
        except Refusal as refusal:
            raise Refusal(f"{part.sources[0]}: {refusal}") from None
        volumes -= unit.zero
        volumes *= math.tau / unit.cycle


def by_volume(parts: Sequence[Part]) -> list[Part]:
    """The part that holds each volume."""
    return [part for part in parts for _ in range(part.count)]


def _slices(parts: Sequence[Part]) -> Iterator[np.ndarray]:
    return (plane for part in parts for plane in part.slices())


def _filled(unread: list[Part], slices: Iterator[np.ndarray], target: np.ndarray) -> Iterator[tuple[Part, np.ndarray]]:
    """Fill `target` with the next volumes, which are taken off `unread`, and give each part with its share of them."""
    for volume, z in itertools.product(target, range(0, target.shape[3], _SLAB)):
        slab = volume[:, :, z : z + _SLAB]
        with np.errstate(over="ignore", invalid="ignore"):
            slab[...] = np.stack([plane.T for plane in itertools.islice(slices, slab.shape[2])]).T
    if len(unread) == len(target):
        next(slices, None)  # lets the last reader verify its checksum and close its file
    for part, count in Counter(unread.pop(0) for _ in target).items():
        volumes, target = target[:count], target[count:]
        yield part, volumes
