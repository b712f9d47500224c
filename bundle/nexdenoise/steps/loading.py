"""The first step: from files or a Scan to a MetaTensor that MONAI's own transforms can take."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from nexdenoise.findings import RepeatChange
from nexdenoise.io import FoundScan, read_scan
from nexdenoise.options import DEFAULT_OPTIONS, Options, files_of
from nexdenoise.physics.complex_parts import split_complex
from nexdenoise.physics.noise.averaging import Validity
from nexdenoise.scan import GROUP_SIZE, Scan
from nexdenoise.steps.alignment import align_repeats
from nexdenoise.steps.chain import Data
from nexdenoise.steps.working_frame import to_working_frame


@dataclass(frozen=True)
class LoadScan(Transform):
    """Read `image`: a path, several paths, a FoundScan or a Scan.

    `image` becomes a real MetaTensor of (channel, x, y, z) in the scanner's units. Each volume is one channel. If it
    is complex it is two, real and imaginary, since MONAI's transforms drop an imaginary part. `scan` gets the Scan
    without its voxels. More than 16 repeats are aligned as they are read, and become two averages.
    With `series`, the volumes at a path are a series even if their files do not say so.
    """

    series: bool = False

    def __call__(self, data: Data) -> Data:
        source = data["image"]
        if isinstance(source, FoundScan) and source.is_long:
            scan, alignment = _odd_and_even(source.load_groups(GROUP_SIZE))
        else:
            scan, alignment = load(source, Options(series=bool(self.series))), {}
        volumes = torch.from_numpy(scan.repeats)
        # A copy either way, so that no later transform can change the caller's array.
        image = MetaTensor(split_complex(volumes) if scan.is_complex else volumes.clone(), torch.as_tensor(scan.affine))
        return {**data, **alignment, "image": image, "scan": scan.without_voxels()}


def load(source: Scan | FoundScan | str | Path | list, options: Options = DEFAULT_OPTIONS) -> Scan:
    """All of a scan, in memory. The `options` say how to read paths."""
    if isinstance(source, Scan | FoundScan):
        return source.load() if isinstance(source, FoundScan) else source
    return read_scan(files_of(source), options)


def _odd_and_even(groups: Iterable[Scan]) -> tuple[Scan, Data]:
    """Align each group onto the very first repeat, and average the odd and the even repeats."""
    changes: list[RepeatChange] = []
    first: list[np.ndarray] = []
    for scan in groups:
        numbers = tuple(range(len(changes) + 1, len(changes) + 1 + len(scan.repeats)))
        given = np.concatenate([*first, scan.repeats]) if changes else scan.repeats
        first = first or [scan.repeats[:1].copy()]
        group = to_working_frame(torch.from_numpy(given), scan)
        group = align_repeats(replace(group, numbers=(1, *numbers)[-len(given) :]), onto_first=True)
        if not changes:
            sums = group.frame.to_scan_axes(torch.zeros_like(group.values[:2]))
            counts, phase_lost = torch.zeros_like(sums.real), torch.zeros_like(sums[0].real)
        for index, number in enumerate(numbers, len(given) - len(numbers)):
            valid = group.frame.to_scan_axes(group.valid[index] | ~group.valid.any(0))
            sums[number % 2] += group.frame.restore(group.values[index]) * valid
            counts[number % 2] += valid
        if group.validity.phase_lost is not None:
            phase_lost += group.frame.to_scan_axes(group.validity.phase_lost) * len(numbers)
        changes += group.changes[-len(numbers) :]
        scan = scan.without_voxels()
        del group, given  # before the next group is read
    lost = phase_lost > len(changes) / 2
    found = {"validity": Validity(None, lost if lost.any() else None, len(changes) / 2), "changes": tuple(changes)}
    return replace(scan, repeats=sums.div_(counts.clamp_min_(1)).numpy()), found
