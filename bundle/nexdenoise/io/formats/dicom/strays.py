"""Find images that lie in a series without being part of its volumes: duplicates and planning images."""

import filecmp
import hashlib
import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.parts import grouped
from nexdenoise.io.formats.dicom.frames import Frame
from nexdenoise.io.formats.dicom.pixels import Pixels
from nexdenoise.io.formats.dicom.stacks import by_orientation, by_position, is_localizer

_FEWEST_SLICES = 3  # in a stack, for a lone image beside it to count as a planning image
_MOST_LOCALIZER_SLICES = 9  # in one of its three planes
_NEARLY_PARALLEL, _ACROSS = math.cos(math.radians(10)), math.cos(math.radians(60))


def copies(frames: Sequence[Frame]) -> list[Frame]:
    """The frames with the position, settings, time and values of an earlier one. Few values need to be read."""
    groups = grouped((frame for frame in frames if not frame.pixels.fault), _slot).values()
    usual = min(statistics.multimode(map(len, groups)), default=1)
    digest = cache(_digest)  # the tiles of a mosaic share a stored frame
    found = []
    for group in groups:
        # An archive may number a copy anew. It then shows as one image too many at its place.
        numbered = grouped(group, lambda frame: (frame.instance, frame.index)).values()
        for suspects in [group] if len(group) > usual else numbered:
            found += _copies_among(suspects, digest)
    return found


def _slot(frame: Frame) -> tuple[object, ...]:
    place = (*frame.position.round(2), *frame.orientation.round(3).ravel(), *frame.spacing.round(3), frame.shape)
    image = (frame.component, frame.image_type, frame.scaling, *frame.contrast.items())
    return place, image, frame.repeat, frame.acquisition


def _copies_among(suspects: list[Frame], digest: Callable[[Pixels, int], bytes]) -> list[Frame]:
    first, *others = suspects
    if all(one.index == first.index and filecmp.cmp(first.path, one.path, shallow=False) for one in others):
        return others
    alike = grouped(suspects, lambda frame: digest(frame.pixels, frame.index)).values()
    for one, *rivals in grouped((same[0] for same in alike), lambda one: (one.uid, one.instance, one.index)).values():
        if rivals and one.uid:
            raise Refusal(
                f"{one.path}: by its header the same image as {rivals[0].path}, but their values differ. "
                "Remove the wrong one, or export the series again."
            )
    return [copy for _, *same in alike for copy in same]


def _digest(pixels: Pixels, index: int) -> bytes:
    return hashlib.sha256(pixels.frame(index).astype(float).tobytes()).digest()


def planning_images(frames: Sequence[Frame]) -> list[Frame]:
    """The frames that are alone in their plane, size or type and fill no gap in the stack, or a few that cross it."""
    planes = by_orientation(frames)
    groups = [by_position(group) for plane in planes for group in grouped(plane, _layout).values()]
    stack = max(groups, key=len)
    if len(stack) < _FEWEST_SLICES or (is_localizer(planes) and len(stack) <= _MOST_LOCALIZER_SLICES):
        return []
    slices = [place[0] for place in stack]
    lone = [frame for places in groups if len(places) == 1 for frame in places[0] if not _may_belong(frame, slices)]
    few = [places for places in groups if 1 < len(places) <= min(_FEWEST_SLICES, len(stack) // 4)]
    across = [frame for places in few for place in places for frame in place if _alignment(frame, slices[0]) < _ACROSS]
    return lone + across


def _alignment(one: Frame, other: Frame) -> float:
    """The cosine of the angle between their planes."""
    return float(abs(np.cross(*one.orientation) @ np.cross(*other.orientation)))


def _layout(frame: Frame) -> tuple[object, ...]:
    return frame.shape, *frame.spacing.round(2), frame.image_type, *map(frame.contrast.get, ("echo time", "sequence"))


def _may_belong(frame: Frame, slices: list[Frame]) -> bool:
    """Whether a lone frame is nearly parallel to the stack and fits it in size or position."""
    if _alignment(frame, slices[0]) < _NEARLY_PARALLEL:
        return False
    normal = np.cross(*slices[0].orientation)
    heights = np.array([one.position @ normal for one in slices])
    steps = np.abs(heights - frame.position @ normal).min() / np.diff(heights).min()
    return _layout(frame) == _layout(slices[0]) or bool(abs(steps - 1) < 0.1)
