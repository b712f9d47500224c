"""More repeats than fit in memory: align them a group at a time, and sum the odd and the even ones."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch

from nexdenoise.findings import RepeatChange
from nexdenoise.physics.noise.model import Coverage
from nexdenoise.scan import Scan
from nexdenoise.steps.stages import Repeats


def fold_into_two(groups: Iterable[Scan], align: Callable[[Scan, tuple[int, ...]], Repeats]) -> Repeats:
    """`align` gets each group behind the very first repeat, and their numbers."""
    changes: list[RepeatChange] = []
    for scan in groups:
        numbers = tuple(range(len(changes) + 1, len(changes) + 1 + len(scan.repeats)))
        if not changes:
            first, group = scan.repeats[:1].copy(), align(scan, numbers)
            frame, sums = group.frame, torch.zeros_like(group.values[:2])
            counts, as_magnitudes = torch.zeros_like(sums.real), torch.zeros_like(sums[0].real)
        else:
            group = align(replace(scan, repeats=np.concatenate([first, scan.repeats])), (1, *numbers))
        if group.frame.invalid is not None:
            invalid = group.frame.invalid if frame.invalid is None else group.frame.invalid | frame.invalid
            frame = replace(frame, invalid=invalid)
        if group.coverage.as_magnitudes is not None:
            as_magnitudes += group.coverage.as_magnitudes * len(numbers)
        for index, number in enumerate(numbers, len(group.values) - len(numbers)):
            trusted = group.trusted[index]
            sums[number % 2].add_(group.values[index] * trusted, alpha=group.frame.scale / frame.scale)
            counts[number % 2] += trusted
        changes += group.changes[-len(numbers) :]
        group = replace(group, values=sums, coverage=Coverage())  # frees the group before the next is read
        del scan
    trusted, unsteady = counts > 0, as_magnitudes > len(changes) / 2
    halves = sums.div_(counts.clamp_min_(1)).where(trusted, sums.flip(0))
    return replace(
        group,
        values=halves,
        numbers=(1, 2),
        frame=replace(frame, measured=trusted.any(0)),
        coverage=Coverage(trusted, unsteady if unsteady.any() else None, len(changes) / 2),
        changes=tuple(changes),
    )
