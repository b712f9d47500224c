"""Bring the repeats onto the first one."""

import functools
from dataclasses import replace

import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.findings import RepeatChange
from nexdenoise.physics.complex_parts import modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.model import Coverage, trusted_mean
from nexdenoise.physics.phase.smooth import align_phase, drift_degrees, smooth_phase
from nexdenoise.physics.phase.unsteady import settle_phases
from nexdenoise.physics.repeats.agreement import Agreement, consensus, measured_voxels, without_spikes
from nexdenoise.physics.repeats.registration import Motion, about_their_middle, find_motion
from nexdenoise.physics.repeats.shears import still_covered, undo_motion
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.steps.refusals import refuse_copies, refuse_mirrored, refuse_unlike
from nexdenoise.steps.stages import Repeats

_LEAST_MOTION = 0.1  # voxels; less takes about 1% from the average's finest detail
_MOST_ACROSS_SLICES = 0.25  # of the spacing of 2D slices
_SMALL_MOTION = 0.5  # voxels. If all moved less, they meet in the middle, where their plain average lies.


class AlignRepeats(Transform):
    """Correct each repeat's motion and phase, and replace its spoilt voxels by the mean of the other repeats."""

    def __call__(self, repeats: Repeats) -> Repeats:
        if len(repeats.values) == 1:
            return repeats
        refuse_copies(repeats)
        work = _Alignment(repeats)
        motions, is_resampled = work.correct_motion()
        work.judge_agreement(motions)
        drifts, as_magnitudes = work.correct_phase()
        values, trusted = work.values, work.trusted
        if repeats.frame.measured is not None:  # what is zero in every repeat stays so, whatever has moved there
            values, trusted = values.mul_(repeats.frame.measured), trusted.logical_and_(repeats.frame.measured)
        measured = functools.reduce(torch.logical_or, trusted)
        left_out = [float((measured & ~own).count_nonzero() / measured.count_nonzero()) for own in trusted]
        if any(left_out):
            voxelwise(lambda slab, own: slab.where(own, trusted_mean(slab, own)), values, trusted, out=values)
        sizes = [(motion.millimetres, motion.degrees) if motion else (0.0, 0.0) for motion in motions]
        rows = zip(repeats.numbers, sizes, is_resampled, drifts, left_out, strict=True)
        return replace(
            repeats,
            values=values,
            frame=replace(repeats.frame, measured=None if measured.all() else measured),
            coverage=Coverage(trusted if any(left_out) else None, as_magnitudes),
            changes=tuple(RepeatChange(number, *size, *rest) for number, size, *rest in rows),  # type: ignore[arg-type]
        )


class _Alignment:
    """One copy of the repeats, which each stage changes in place.

    A voxel of a repeat is `trusted` while it is neither empty, spoilt nor off the grid. It is `usable` in a pair that
    trusts it twice, and `measured` if any repeat is trusted there.
    """

    def __init__(self, scan: Repeats) -> None:
        self.scan, self.values, self.trusted = scan, scan.values.clone(), measured_voxels(scan.values)
        self.trusted &= without_spikes(scan.values)  # they would mislead the registration, and ring when moved
        self.offset = -float(scan.values.min()) if scan.is_signed else 0.0

    def magnitude(self, index: int) -> Tensor:
        values = self.values[index] + self.offset if self.offset else self.values[index]
        return voxelwise(lambda value, own: modulus(value).mul_(own), values, self.trusted[index])

    def correct_motion(self) -> tuple[list[Motion | None], list[bool]]:
        """Each repeat's motion from the first, and whether it was resampled."""
        first, scan = self.magnitude(0), self.scan
        motions = [None, *(self._motion_of(index, first) for index in range(1, len(self.values)))]
        del first
        moves = [motion if motion and motion.voxels >= _LEAST_MOTION else None for motion in motions]
        is_small = not scan.is_part and all(move.voxels < _SMALL_MOTION for move in moves if move)
        if is_small and any(moves):
            moves = list(about_their_middle(motions))
        moved = {index: move for index, move in enumerate(moves) if move is not None}
        for index, move in moved.items():
            self._move_back(index, move, stays_covered=is_small)
        if moved and self.values.is_complex():  # they were moved without their smooth phase, and take the first's
            phasor = smooth_phase(scan.values[0])
            for index in moved:
                self.values[index] *= phasor
        return motions, [move is not None for move in moves]

    def _motion_of(self, index: int, first: Tensor) -> Motion | None:
        other, scan = self.magnitude(index), self.scan
        motion = find_motion(first, other, scan.spacing, within_slices=False)
        if not scan.has_2d_slices:
            return motion
        if motion is None or motion.across_slices < _MOST_ACROSS_SLICES:
            return find_motion(first, other, scan.spacing, within_slices=True)
        if scan.may_be_3d:
            return motion
        raise Refusal(
            f"volume {scan.numbers[index]} moved {motion.across_slices * scan.spacing[2]:.1f} mm through its thick "
            "slices, which cannot be corrected and would blur the average. Leave it out, or use --series or --each."
        )

    def _move_back(self, index: int, motion: Motion, stays_covered: bool) -> None:
        repeat, measured, spacing = self.values[index], self.trusted[index], self.scan.spacing
        if not measured.all():  # a step down to zero would ring
            repeat.copy_(repeat.where(measured, blur(repeat, 1.5, measured)))
        if not stays_covered:
            measured.copy_(still_covered(measured, motion, spacing))
        if repeat.is_complex():  # phase that is steep, or new in every slice, would cancel signal between voxels
            repeat *= smooth_phase(repeat).conj_physical_()
        repeat.copy_(undo_motion(repeat, motion, spacing)).mul_(measured)
        if not (repeat.is_complex() or self.scan.is_signed):
            repeat.clamp_min_(0)

    def judge_agreement(self, motions: list[Motion | None]) -> None:
        """Stop trusting spoilt voxels, and refuse volumes that differ too much to be repeats."""
        first, spoilt, judge = self.magnitude(0), torch.ones_like(self.trusted), None
        for index, motion in enumerate(motions[1:], 1):
            other, usable = self.magnitude(index), self.trusted[0] & self.trusted[index]
            agreement = Agreement(first, other, usable, self.scan.has_2d_slices)
            disputed, suspect = agreement.compare(first, other, usable)
            faults = agreement.spoilt(first, other, usable, suspect)
            judge = judge or (agreement if len(motions) > 2 and disputed.any() else None)
            del agreement
            usable &= ~(faults[0] | faults[1])
            refuse_mirrored(first, other, usable, index, self.scan)
            refuse_unlike(
                first, other, usable, disputed | suspect, motion.millimetres if motion else 0, index, self.scan
            )
            spoilt[0] &= faults[0]
            spoilt[index] = faults[1]
        self.trusted &= ~spoilt
        if len(motions) == 2:
            self.trusted[1] &= ~(disputed & self.trusted[0])
        elif judge is not None:
            self._outvote(judge)

    def _outvote(self, judge: Agreement) -> None:
        magnitudes = torch.stack([self.magnitude(index) for index in range(len(self.values))])
        majority = consensus(magnitudes, self.trusted)
        for index in reversed(range(len(magnitudes))):  # so that the last one left is the earliest
            has_rival = self.trusted.sum(0, dtype=torch.uint8) > 1
            self.trusted[index] &= ~(judge.compare(magnitudes[index], majority, self.trusted[index])[0] & has_rival)

    def correct_phase(self) -> tuple[list[float | None], Tensor | None]:
        """Each repeat's drift from the first, and where their phases could not be followed."""
        drifts: list[float | None] = [None] * len(self.values)
        if not self.values.is_complex():
            return drifts, None
        reference, known = self.values[0], self.trusted[0]
        for index, (repeat, own) in enumerate(zip(self.values[1:], self.trusted[1:], strict=True), 1):
            align_phase(repeat, reference)
            drifts[index] = drift_degrees(self.scan.values[index], repeat)
            if index < len(drifts) - 1 and (own & ~known).any():  # where the first is spoilt, the next one leads
                reference, known = reference.where(known, repeat), known | own
        return drifts, settle_phases(self.values, self.trusted, self.scan.has_2d_slices)
