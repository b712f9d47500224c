"""Sort the frames of a stack into volumes, by position and by the headers' repeat numbers, and describe each."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nexdenoise.errors import Refusal
from nexdenoise.io.base.acquisition import partition_count, shared_settings, time_step
from nexdenoise.io.base.parts import LPS_TO_RAS, Grid, Part, grouped, size_text
from nexdenoise.io.base.series_kinds import WEIGHTINGS, SeriesKind, first_kind
from nexdenoise.io.base.vendor_words import USUAL_PHASE_UNITS
from nexdenoise.io.formats.dicom.fields import series_fields
from nexdenoise.io.formats.dicom.frames import Frame
from nexdenoise.io.formats.dicom.stacks import by_position, by_result
from nexdenoise.options import Options

Volume = tuple[Frame, ...]  # its slices, in order


def make_parts(frames: Sequence[Frame], options: Options) -> list[Part]:
    """One part for each volume of each component, in the order of acquisition."""
    parts: list[Part] = []
    order: dict[Volume, tuple[Any, ...]] = {}
    for of_result in by_result(frames).values():
        kind = first_kind(frame.kind for frame in of_result)
        is_in_order = bool(kind or frames[0].is_noise or options.each or options.series or options.as_repeats)
        keys = _sort_keys(of_result, is_in_order)
        for volumes in grouped(sorted(keys, key=keys.__getitem__), lambda volume: volume[0].component).values():
            parts += _parts(volumes, kind)
        order |= keys
    return sorted(parts, key=lambda part: order[part.header])


def _sort_keys(frames: Sequence[Frame], trust_instance_order: bool) -> dict[Volume, tuple[Any, ...]]:
    """The volumes of one result, with keys that sort them. The components of a volume share one, to stay in step."""
    keys = {}
    for number, alike in enumerate(grouped(frames, _weighting).values()):
        by_rank: dict[int, tuple[Any, ...]] = {}
        for of_component in grouped(alike, lambda frame: frame.component).values():
            for rank, volume in enumerate(_volumes(of_component, trust_instance_order)):
                first = volume[0]
                echo, phase = (first.contrast.get(name, 0) for name in ("echo time", "cardiac phase"))
                key = echo, first.repeat, phase, first.acquisition, first.instance, first.index, number, rank
                keys[volume] = by_rank.setdefault(rank, key)
    return keys


def _weighting(frame: Frame) -> tuple[object, ...]:
    """Its diffusion weighting, labelling and cardiac phase."""
    return tuple(map(frame.contrast.get, WEIGHTINGS))


def _volumes(frames: Sequence[Frame], trust_instance_order: bool) -> Iterator[Volume]:
    """The repeats of one component and weighting, in the order of acquisition."""
    for _, repeat in sorted(grouped(frames, lambda frame: frame.repeat).items()):
        # Acquisition numbers can differ within a volume, so they only put the frames at each place in order.
        places = [sorted(place, key=lambda frame: (frame.acquisition, frame.instance)) for place in by_position(repeat)]
        fewest, most = min(places, key=len), max(places, key=len)
        if len(most) > len(fewest) == statistics.median_low(map(len, places)) and (twins := _twins(most)):
            raise Refusal(
                f"{twins[0].path}: at the same slice as {twins[1].path} but different, while other slices have only "
                "one image. Remove the wrong one, or export the whole series again."
            )
        if len(fewest) != len(most):
            raise Refusal(
                f"{fewest[0].path}: {len(fewest)} image(s) at this slice and {len(most)} at another, so a slice is "
                "missing or doubled, or the repeats are on different grids. Export the whole series again."
            )
        if not trust_instance_order and (place := next(filter(_twins, places), None)):
            raise Refusal(
                f"{place[0].path}: {len(place)} images at this slice, and the headers do not say they are repeats. "
                "Give --as-repeats if they are, or --series if they differ."
            )
        yield from zip(*places, strict=True)


def _twins(place: list[Frame]) -> list[Frame]:
    """The frames at one position that have the same acquisition number and time, if there are any."""
    return next((same for same in grouped(place, lambda frame: frame.acquisition).values() if len(same) > 1), [])


def _parts(volumes: Sequence[Volume], kind: SeriesKind | None) -> Iterator[Part]:
    """Describe the volumes of one result and component, which are in order."""
    firsts = [volume[0] for volume in volumes]
    triggers = [frame.parameters.trigger_time or 0 for frame in firsts]
    times = triggers if any(triggers) else [frame.acquisition[1] for frame in firsts]
    step, fields = time_step(times, firsts[0].parameters.time_step), partial(series_fields, volumes[:2])
    has_directions = any("diffusion direction" in frame.contrast for frame in firsts)
    repeats = Counter(map(_weighting, firsts))
    for first, frames in zip(firsts, volumes, strict=True):
        grid, stated = _grid(frames), first.parameters
        x, y, z = stated.acquired_matrix
        if stated.is_2d is False:
            z = partition_count(len(frames), grid.spacing[2], stated.slice_thickness, first.slice_resolution) or z
        # For an unweighted volume, some vendors give no b-value, and GE can give that of the highest shell.
        is_unweighted = first.vendor == "ge" and has_directions and "diffusion direction" not in first.contrast
        b_value = None if kind is not SeriesKind.DIFFUSION else 0.0 if is_unweighted else stated.b_value or 0.0
        acquisition_number = first.acquisition[0] if repeats[_weighting(first)] > 1 else None
        yield Part(
            first.component,
            grid,
            1,
            tuple(dict.fromkeys(frame.path for frame in frames)),
            partial(_slices, frames),
            "dicom",
            frames,
            patient=first.series.patient,
            # Philips's two scales differ by orders of magnitude, so parts and repeats must all be on the same one.
            contrast=shared_settings([frame.contrast for frame in frames])
            | {"scaling tags": "kept" if first.scaling.is_philips_precise else "absent"},
            series=kind if len(volumes) > 1 else None,
            fields=fields,
            repeat_number=first.repeat[0] or first.repeat[1] or acquisition_number,
            stated_units=first.scaling.phase_units,
            usual_units=USUAL_PHASE_UNITS.get(first.vendor, ()),
            is_uniform=first.is_uniform,
            is_noise=first.is_noise,
            label=first.label,
            remark=first.remark,
            agent=first.agent,
            acquisitions=(replace(stated, acquired_matrix=(x, y, z), time_step=step, b_value=b_value),),
        )


def _grid(frames: Sequence[Frame]) -> Grid:
    """The grid of one volume. Slices that do not belong together are refused."""
    first = frames[0]
    if len({(frame.scaling.is_philips_precise, frame.scaling.phase_units) for frame in frames}) > 1:
        raise Refusal(f"{first.path}: only some slices of its series have kept their scaling tags. Export it again.")
    for frame in frames:
        if frame.series.patient != first.series.patient:
            raise Refusal(
                f"{frame.path}: from another patient than {first.path}. Give each patient a folder of their own."
            )
        if frame.shape != first.shape or not np.allclose(frame.spacing, first.spacing, rtol=1e-3):
            sizes = (f"{size_text(one.shape)} of {size_text(tuple(one.spacing))} mm" for one in (frame, first))
            raise Refusal(
                f"{frame.path}: not on the grid of the other slices ({' against '.join(sizes)}). Export it again."
            )
    affine = np.eye(4)
    affine[:3, :2] = first.orientation.T * first.spacing[::-1]
    affine[:3, 2] = _slice_step(frames)
    affine[:3, 3] = first.position
    return Grid((first.shape[1], first.shape[0], len(frames)), LPS_TO_RAS @ affine)


def _slice_step(frames: Sequence[Frame]) -> np.ndarray:
    first = frames[0]
    if len(frames) == 1:
        return np.cross(*first.orientation) * (first.slice_spacing or first.parameters.slice_thickness or 1)
    positions = np.array([frame.position for frame in frames])
    step = (positions[-1] - positions[0]) / (len(frames) - 1)
    length = float(np.linalg.norm(step))
    stray = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(frames)), axis=1).max()
    # Every other slice missing leaves even gaps, which only the stated spacing shows up.
    too_far = first.slice_spacing and length > 1.5 * max(first.slice_spacing, first.parameters.slice_thickness or 0)
    if too_far or stray > max(0.1 * min(length, *first.spacing), 0.06):
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        raise Refusal(
            f"{frames[gaps.argmax()].path}: the next slice is {gaps.max():.3g} mm away, where the spacing is "
            f"{first.slice_spacing or gaps.min():.3g} mm, so a slice is missing or out of line. Export all slices."
        )
    # Half or fewer are taken for one of several stacks, or for a deliberate selection.
    if first.planned_slices and first.planned_slices / 2 < len(frames) < first.planned_slices:
        raise Refusal(
            f"{first.path}: its series has {len(frames)} of the {first.planned_slices} slices that the header lists, "
            "so a slice is missing at one end. Export the whole series."
        )
    return step


def _slices(frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    decoded, stored = None, np.empty((0, 0))
    for frame in frames:
        if decoded != (frame.pixels, frame.index):  # the tiles of a mosaic share a stored frame
            decoded, stored = (frame.pixels, frame.index), frame.pixels.frame(frame.index)
        (top, left), (rows, columns) = frame.tile, frame.shape
        plane = stored[top : top + rows, left : left + columns][:: -1 if frame.is_mirrored else 1]
        yield (plane * frame.scaling.slope + frame.scaling.intercept).T
