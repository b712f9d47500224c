"""Register the repeats of an image to each other, and match their phase."""

import functools
from dataclasses import replace

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.findings import RepeatChange
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.averaging import Validity, mean_of_valid
from nexdenoise.physics.phase.smooth import align_phase, drift_degrees, smooth_phase
from nexdenoise.physics.phase.unsteady import equalise_phases
from nexdenoise.physics.repeats.comparison import Comparison
from nexdenoise.physics.repeats.faults import corrupted_slices, measured_voxels, spikes
from nexdenoise.physics.repeats.registration import Motion, about_their_middle, find_motion
from nexdenoise.physics.repeats.shears import still_covered, undo_motion
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.scan import repeats_of_each
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import Repeats
from nexdenoise.steps.repeat_checks import refuse_copies, refuse_mirrored, refuse_unlike

_LEAST_MOTION = 0.1  # voxels; less takes about 1% from the average's finest detail
_MOST_ACROSS_SLICES = 0.25  # of the spacing of 2D slices
_SMALL_MOTION = 0.5  # voxels. If all moved less, they go to their mean position, where their plain average lies.


class AlignRepeats(Transform):
    """Align the Repeats in `image`, as `align_repeats` does. In a series, each contrast's become their mean."""

    def __call__(self, data: Data) -> Data:
        repeats: Repeats = data["image"]
        if repeats.changes:  # LoadScan aligned them, and left zeros where the odd or the even ones have no value
            valid = repeats.values != 0
            values = repeats.values.where(valid, repeats.values.flip(0))
            return {**data, "image": replace(repeats, values=values, validity=replace(repeats.validity, valid=valid))}
        return {**data, "image": _average_each_contrast(repeats) if repeats.contrasts else align_repeats(repeats)}


def align_repeats(repeats: Repeats, onto_first: bool = False) -> Repeats:
    """Correct each repeat's rigid motion and phase, and replace its corrupted voxels by the mean of the others.

    With `onto_first`, the first repeat stays in place even if the motion is small.

    Raises:
        Refusal: the volumes are not repeats of one image.
    """
    if len(repeats.values) == 1:
        return repeats
    refuse_copies(repeats)
    work = _Alignment(repeats)
    motions, is_resampled = work.correct_motion(onto_first)
    work.compare(motions)
    drifts, phase_lost = work.correct_phase()
    values, valid = work.values, work.valid
    if repeats.frame.measured is not None:  # what is zero in every repeat stays so, whatever has moved there
        values, valid = values.mul_(repeats.frame.measured), valid.logical_and_(repeats.frame.measured)
    measured = functools.reduce(torch.logical_or, valid)
    total, *own = torch.stack([mask.count_nonzero() for mask in (measured, *valid)]).tolist()
    left_out = [1 - count / max(total, 1) for count in own]
    if any(left_out):
        voxelwise(lambda slab, own: slab.where(own, mean_of_valid(slab, own)), values, valid, out=values)
    sizes = [(motion.millimetres, motion.degrees) if motion else (0.0, 0.0) for motion in motions]
    rows = zip(repeats.numbers, sizes, is_resampled, drifts, left_out, strict=True)
    return replace(
        repeats,
        values=values,
        frame=replace(repeats.frame, measured=None if total == measured.numel() else measured),
        validity=Validity(valid if any(left_out) else None, phase_lost),
        changes=tuple(RepeatChange(number, *size, *rest) for number, size, *rest in rows),  # type: ignore[arg-type]
    )


def _average_each_contrast(series: Repeats) -> Repeats:
    members = repeats_of_each(series.contrasts)
    if len(members) == len(series.contrasts):
        return series
    means, frame = series.values.new_empty((len(members), *series.values.shape[1:])), series.frame
    changes: list[RepeatChange] = []
    for mean, indices in zip(means, members, strict=True):
        aligned = align_repeats(replace(series, values=series.values[indices], numbers=tuple(i + 1 for i in indices)))
        mean.copy_(aligned.values.mean(0))
        changes += aligned.changes
    if frame.invalid is not None:
        frame = replace(frame, invalid=torch.stack([frame.invalid[indices].any(0) for indices in members]))
    return replace(series, values=means, frame=frame, changes=tuple(changes))


class _Alignment:
    """One copy of the repeats, which each method changes in place to save memory.

    A voxel of a repeat is `valid` while it is neither empty, corrupted nor off the grid.
    """

    def __init__(self, scan: Repeats) -> None:
        self.scan, self.values, self.valid = scan, scan.values.clone(), measured_voxels(scan.values)
        if (found := spikes(scan.values)) is not None:  # they would mislead the registration, and ring when moved
            self.valid &= ~found
        self.offset = -float(scan.values.min()) if scan.frame.is_signed else 0.0
        self._magnitudes: dict[int, Tensor] = {}

    def magnitude(self, index: int) -> Tensor:
        """One repeat's magnitude, 0 where it is not valid. Those of the first two are cached until they change."""
        if index in self._magnitudes:
            return self._magnitudes[index]
        values = self.values[index] + self.offset if self.offset else self.values[index]
        magnitude = voxelwise(lambda value, own: modulus(value).mul_(own), values, self.valid[index])
        return self._magnitudes.setdefault(index, magnitude) if index < 2 else magnitude

    def correct_motion(self, onto_first: bool) -> tuple[list[Motion | None], list[bool]]:
        """Each repeat's motion from the first, and whether it was resampled."""
        motions = [None, *map(self._motion_of, range(1, len(self.values)))]
        moves = [motion if motion and motion.voxels >= _LEAST_MOTION else None for motion in motions]
        is_small = not onto_first and all(move.voxels < _SMALL_MOTION for move in moves if move)
        if is_small and any(moves):
            moves = list(about_their_middle(motions))
        moved = {index: move for index, move in enumerate(moves) if move is not None}
        for index, move in moved.items():
            self._magnitudes.clear()
            self._move_back(index, move, keeps_edge_voxels=is_small)
        if moved and self.values.is_complex():  # they were moved without their smooth phase, and take the first's
            phasor = smooth_phase(self.scan.values[0])
            for index in moved:
                self.values[index] *= phasor
        return motions, [move is not None for move in moves]

    def _motion_of(self, index: int) -> Motion | None:
        first, other, scan, spacing = self.magnitude(0), self.magnitude(index), self.scan, self.scan.frame.spacing
        motion = find_motion(first, other, spacing, within_slices=False)
        if not scan.has_2d_slices:
            return motion
        if motion is None or motion.across_slices < _MOST_ACROSS_SLICES:
            return find_motion(first, other, spacing, within_slices=True)
        if scan.may_be_3d:
            return motion
        raise Refusal(
            f"volume {scan.numbers[index]} moved {motion.across_slices * spacing[2]:.1f} mm through its thick "
            "slices, which cannot be corrected and would blur the average. Leave it out, or use --series or --each."
        )

    def _move_back(self, index: int, motion: Motion, keeps_edge_voxels: bool) -> None:
        repeat, valid, spacing = self.values[index], self.valid[index], self.scan.frame.spacing
        if not valid.all():  # fill the gaps, whose edges would cause Gibbs ringing
            repeat.copy_(repeat.where(valid, blur(repeat, 1.5, valid)))
        if not keeps_edge_voxels:
            valid.copy_(still_covered(valid, motion, spacing))
        if repeat.is_complex():  # phase that is steep, or new in every slice, would cancel signal between voxels
            repeat *= smooth_phase(repeat).conj_physical_()
        repeat.copy_(undo_motion(repeat, motion, spacing)).mul_(valid)

    def compare(self, motions: list[Motion | None]) -> None:
        """Leave out corrupted slices and what a majority outvotes, and refuse volumes that are no repeats."""
        scan, first, outliers = self.scan, self.magnitude(0), []
        for index, motion in enumerate(motions[1:], 1):
            other, usable = self.magnitude(index), self.valid[0] & self.valid[index]
            for which, axis, at in corrupted_slices(first, other, usable, [2] if scan.has_2d_slices else [0, 1, 2]):
                self.valid[(0, index)[which]].select(axis, at).logical_and_(~usable.select(axis, at))
            usable &= self.valid[0] & self.valid[index]
            refuse_mirrored(first, other, usable, index, scan)
            comparison = Comparison(first, other, usable, scan.frame.spacing, scan.has_2d_slices)
            refuse_unlike(comparison, motion.millimetres if motion else 0, index, scan)
            if len(motions) > 2:
                outliers.append(comparison.outliers() & usable)
        self._magnitudes.clear()
        if outliers:  # a minority that differs from the first is left out; if all others differ, the first is
            differing, voters = sum(outliers), self.valid.sum(0, dtype=torch.uint8)
            self.valid[1:] &= ~(torch.stack(outliers) & (2 * differing < voters))
            self.valid[0] &= ~((differing == voters - 1) & (voters > 2))

    def correct_phase(self) -> tuple[list[float | None], Tensor | None]:
        """Each repeat's phase drift from the first in degrees, and where their phases could not be followed."""
        drifts: list[float | None] = [None] * len(self.values)
        if not self.values.is_complex():
            return drifts, None
        reference, known = self.values[0], self.valid[0]
        for index, (repeat, own) in enumerate(zip(self.values[1:], self.valid[1:], strict=True), 1):
            align_phase(repeat, reference)
            drifts[index] = drift_degrees(self.scan.values[index], repeat)
            # Where the first is not valid, the next is the reference.
            if index < len(drifts) - 1 and (own & ~known).any():
                reference, known = reference.where(known, repeat), known | own
        return drifts, equalise_phases(self.values, self.valid, self.scan.has_2d_slices)
