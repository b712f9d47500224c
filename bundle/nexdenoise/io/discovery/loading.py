"""Read the voxels of a scan's parts into arrays, a slab at a time so that no second copy is made."""

import itertools
import math
from collections import deque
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
        self._first, self._second = (deque(_OpenPart(part) for part in parts) for parts in (first, second))
        self._phase_units = phase_units

    def read(self, count: int) -> np.ndarray:
        """The next repeats, as (repeat, x, y, z)."""
        is_magnitude, is_pair = self._component is Component.MAGNITUDE, bool(self._second)
        is_complex = is_pair or self._component is Component.COMPLEX
        repeats = np.empty((count, *self._shape), np.complex64 if is_complex else np.float32)
        for source, volumes in _filled(self._first, repeats.real if is_pair else repeats):
            if is_magnitude and not source.part.is_noise:
                check_image(source.part, volumes, has_phase=is_pair)
            elif is_pair and not is_magnitude:
                check_signed(source.part, volumes)
        for source, volumes in _filled(self._second, repeats.imag) if is_pair else ():
            if is_magnitude:
                source.convert_to_radians(volumes, self._phase_units)
            else:
                check_signed(source.part, volumes)
        if is_magnitude and is_pair:
            with np.errstate(invalid="ignore"):
                for plane in repeats.reshape(-1, *self._shape[1:]):
                    plane[...] = plane.real * np.exp(1j * plane.imag)
        return repeats


class _OpenPart:
    def __init__(self, part: Part) -> None:
        self.part, self.volumes_left, self._slices = part, part.count, part.slices()
        self._low, self._high = math.inf, -math.inf  # of the phase so far
        self._unit: PhaseUnit | None = None

    def fill(self, volumes: np.ndarray) -> None:
        for volume in volumes:
            for z in range(0, volume.shape[2], _SLAB):
                slab = volume[:, :, z : z + _SLAB]
                with np.errstate(over="ignore", invalid="ignore"):
                    slab[...] = np.stack([plane.T for plane in itertools.islice(self._slices, slab.shape[2])]).T
        self.volumes_left -= len(volumes)
        if not self.volumes_left:
            next(self._slices, None)  # lets the reader verify its checksum and close its file

    def convert_to_radians(self, volumes: np.ndarray, given: str | None) -> None:
        low, high = finite_range(volumes)
        self._low, self._high = min(low, self._low), max(high, self._high)
        try:
            unit = choose_units(self._low, self._high, given, self.part.stated_units, self.part.usual_units)
            if self._unit not in (None, unit):
                raise Refusal("its first and later volumes suggest different units of phase. Give --phase-units.")
        except Refusal as refusal:
            raise Refusal(f"{self.part.sources[0]}: {refusal}") from None
        self._unit = unit
        volumes -= unit.zero
        volumes *= math.tau / unit.cycle


def _filled(sources: deque[_OpenPart], target: np.ndarray) -> Iterator[tuple[_OpenPart, np.ndarray]]:
    while len(target):
        source = sources[0]
        volumes, target = target[: source.volumes_left], target[source.volumes_left :]
        source.fill(volumes)
        if not source.volumes_left:
            sources.popleft()
        yield source, volumes
