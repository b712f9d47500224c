"""GE series whose headers do not say which image is which, so that only the order of acquisition does."""

from collections.abc import Sequence
from dataclasses import replace

from nexdenoise.io.base.parts import Component, grouped
from nexdenoise.io.formats.dicom.frames import Frame
from nexdenoise.io.formats.dicom.stacks import by_position

_NO_ECHO_TIME = "its files give only the first echo's time, so the later echoes' results have none."


def field_map_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The map in Hz of a B0 mapping: the first of each slice's two images, of which the second is the magnitude."""
    if not frames[0].is_ge_field_map:
        return []
    if marked := [frame for frame in frames if frame.component is Component.PHASE]:
        return marked
    places = by_position(frames)
    firsts = [min(place, key=lambda frame: frame.instance) for place in places]
    is_first_volume = len(frames) > len(places) or max(frame.instance for frame in firsts) <= len(places)
    return firsts if is_first_volume else []


def number_echoes(frames: Sequence[Frame]) -> None:
    """Number the echoes of research multi-echo EPI, which are all marked as the first."""
    count = frames[0].ge_echoes
    if count == 1 or len({(frame.contrast.get("echo"), frame.contrast.get("echo time")) for frame in frames}) > 1:
        return
    trains = [
        sorted(train, key=lambda frame: frame.ge_order)
        for place in by_position(frames)
        for train in grouped(place, lambda frame: (frame.component, frame.repeat)).values()
    ]
    if all(len(train) % count for train in trains):  # one echo alone, or the attribute means something else
        return
    for train in trains:
        for index, frame in enumerate(train):
            frame.contrast, frame.remark = frame.contrast | {"echo": index % count + 1}, _NO_ECHO_TIME
            if index % count:
                frame.parameters = replace(frame.parameters, echo_time=None)
