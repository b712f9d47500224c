"""Split a series into stacks of one orientation and contrast, and join the stacks that are parts of one image."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import contrast_difference, shared_settings, sortable, variant_names
from nexdenoise.io.base.parts import Component, grouped, natural_key
from nexdenoise.io.base.series_kinds import WEIGHTINGS, SeriesKind, first_kind
from nexdenoise.io.formats.dicom.frames import Frame

_SAME_PLACE = 0.01  # millimetres
_SAME_TIME = 2.0  # seconds by which the series of one acquisition may differ
_NEARBY_SERIES = 3
# Settings that change within a series of this kind, with the weighting, the heartbeat or the delay after labelling.
_WITHIN: dict[SeriesKind | None, tuple[str, ...]] = {
    SeriesKind.DIFFUSION: ("sequence", "repetition time"),
    SeriesKind.ASL: ("sequence", "repetition time", "inversion time"),
    SeriesKind.CINE: ("repetition time",),
    SeriesKind.FMRI: ("repetition time",),
}

_Key = tuple[tuple[str, Any], ...]


@dataclass(eq=False)
class Stack:
    """The frames of one orientation and contrast, with all their repeats and components."""

    frames: list[Frame]
    orientation: str  # stack1, stack2, … in a series that has several
    name: str  # the same, followed by its contrast if there are several: stack1_e2

    @property
    def components(self) -> set[Component]:
        return {frame.component for frame in self.frames}


def by_position(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The frames at each place, in order along the slices' normal."""
    normal = np.cross(*frames[0].orientation)
    places: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: frame.position @ normal):
        if not places or (frame.position - places[-1][0].position) @ normal > _SAME_PLACE:
            places.append([])
        places[-1].append(frame)
    return places


def by_orientation(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Groups of parallel frames."""
    groups: list[list[Frame]] = []
    for frame in frames:
        group = next((group for group in groups if _parallel(group[0], frame)), None)
        if group is None:
            groups.append(group := [])
        group.append(frame)
    return sorted(groups, key=lambda group: group[0].orientation.round(2).tolist())


def is_localizer(groups: list[list[Frame]]) -> bool:
    """Whether the stacks of a series lie in three planes."""
    normals = [np.cross(*group[0].orientation) for group in groups]
    return len(groups) == 3 and all(abs(one @ other) < 0.5 for one, other in itertools.combinations(normals, 2))


def are_separate_stacks(groups: list[list[Frame]]) -> bool:
    """Whether orientations were planned side by side, as on a spine, and are not a stray slice or a tilted repeat."""
    same_repeats = len({frozenset((frame.component, frame.repeat) for frame in group) for group in groups}) == 1
    places = [by_position(group) for group in groups]
    centres = [np.mean([frame.position for frame in group], axis=0) for group in groups]
    extents = [np.linalg.norm(stack[-1][0].position - stack[0][0].position) for stack in places]
    apart = all(np.linalg.norm(one - other) > min(extents) / 2 for one, other in itertools.combinations(centres, 2))
    return same_repeats and apart and min(map(len, places)) > 1


def by_result(frames: Sequence[Frame]) -> dict[str, list[Frame]]:
    """Split frames by echo, inversion time or image type, each of which gets a result, and name those: e1, c1, ….

    A setting that differs only between slices does not split them.
    """
    ignored = {*WEIGHTINGS, *_WITHIN.get(first_kind(frame.kind for frame in frames), ())}
    settings = {}
    for frame in frames:
        own = frame.contrast | {"image type": frame.image_type, "polarity": int(frame.is_mirrored)}
        settings[frame] = {name: value for name, value in own.items() if name not in ignored}
    components = [by_position(group) for group in grouped(frames, lambda frame: frame.component).values()]
    varying: set[str] = set()
    for place in itertools.chain(*components):
        stated = [settings[frame] for frame in place]
        varying |= {name for one in stated for name in one} - set(shared_settings(stated))
    keys = {frame: tuple((name, settings[frame].get(name)) for name in sorted(varying)) for frame in frames}
    for places in components:
        _match_by_rank(places, keys)
    groups = grouped(frames, keys.__getitem__)
    names = variant_names([dict(key) for key in groups])
    return dict(sorted(zip(names, groups.values(), strict=True), key=lambda item: natural_key(item[0])))


def _match_by_rank(places: list[list[Frame]], keys: dict[Frame, _Key]) -> None:
    """Match contrasts by their rank at each slice, where cardiac gating makes their times differ between slices."""
    ranked = [
        sorted({keys[frame] for frame in place}, key=lambda key: [sortable(value) for _, value in key])
        for place in places
    ]
    fullest = max(ranked, key=len)
    if all(set(own) <= set(fullest) for own in ranked):
        return
    for place, own in zip(places, ranked, strict=True):
        if len(own) < len(fullest):
            raise Refusal(
                f"{place[0].path}: {len(own)} contrast(s) at this slice and {len(fullest)} at another, so an image is "
                "missing. Export the whole series again."
            )
        keys.update({frame: fullest[own.index(keys[frame])] for frame in place})


def make_stacks(planes: list[list[Frame]], each: bool) -> list[Stack]:
    """The stacks of one series, from its groups of parallel frames. With `each`, contrasts stay together.

    Each frame is told which result of its series it goes to, so that no two DICOM results look alike.
    """
    stacks = []
    for number, plane in enumerate(planes, 1):
        orientation = f"stack{number}" if len(planes) > 1 else ""
        for contrast, frames in ({"": plane} if each else by_result(plane)).items():
            stacks.append(Stack(frames, orientation, f"{orientation}_{contrast}".strip("_")))
    shared = set.intersection(*(set(stack.frames[0].image_type) for stack in stacks))
    for number, stack in enumerate(stacks):
        label = " ".join(word for word in stack.frames[0].image_type if word not in shared) or stack.name
        has_real_image = stack.components == {Component.MAGNITUDE, Component.REAL}
        for frame in stack.frames:
            frame.label, frame.result_number = label, number
            if has_real_image and frame.component is Component.REAL:
                frame.label, frame.result_number = f"{label} real".strip(), number + len(stacks)
    return stacks


def join_parts(stacks: list[Stack]) -> list[Stack]:
    """Siemens and GE save phase, real and imaginary images as series of their own, mostly right after the magnitude."""
    stacks = sorted(stacks, key=lambda stack: stack.frames[0].series_number)
    for earlier_only in (True, False):
        for stack in [stack for stack in stacks if Component.MAGNITUDE not in stack.components]:
            number = stack.frames[0].series_number
            hosts = [host for host in stacks if _same_acquisition(host, stack)]
            hosts = [host for host in hosts if host.frames[0].series_number <= number or not earlier_only]
            if hosts:
                min(hosts, key=lambda host: abs(host.frames[0].series_number - number)).frames += stack.frames
                stacks.remove(stack)
    return stacks


def _parallel(one: Frame, other: Frame) -> bool:
    return bool(np.abs(one.orientation - other.orientation).max() < 1e-3)


def _same_acquisition(host: Stack, stack: Stack) -> bool:
    """Whether two stacks are components of one image. Positions are ignored, so that missing slices get refused."""
    one, other = host.frames[0], stack.frames[0]
    same_study = (one.series.patient, one.series.study) == (other.series.patient, other.series.study)
    if one.series == other.series or not same_study or one.is_noise != other.is_noise:
        return False
    if one.repeat[0] or other.repeat[0] or not _parallel(one, other) or host.components & stack.components:
        return False
    if contrast_difference(*(shared_settings([frame.contrast for frame in each.frames]) for each in (host, stack))):
        return False
    times = [np.unique([frame.acquisition[1] for frame in each.frames]) for each in (host, stack)]
    if min(times[0][0], times[1][0]) < 0:
        return abs(one.series_number - other.series_number) <= _NEARBY_SERIES
    return bool(times[0][0] - _SAME_TIME <= times[1][-1] and times[1][0] - _SAME_TIME <= times[0][-1])
