"""Move a volume rigidly, by shears (Paeth, 1986) that each slide lines along themselves in k-space.

Sliding only turns the phase of each frequency. So nothing is blurred, and noise keeps its σ and, if white, stays white.
"""

import math
from collections.abc import Sequence

import scipy  # it loads a part on first use
import torch
from torch import Tensor

from nexdenoise.physics.repeats.registration import Motion

_FADE = 6  # voxels over which the mirrored margin fades, so that the ends of a line meet without ringing
_NEGLIGIBLE = 0.01  # voxels
_CHUNK_VOXELS = 2**20


def undo_motion(volume: Tensor, motion: Motion, spacing: Sequence[float]) -> Tensor:
    """The second (x, y, z) volume of `motion` on the first one's grid, with `spacing` in mm. Its faces are mirrored."""
    return _slide_all(volume, _shears(motion, spacing), mirror=True)


def still_covered(measured: Tensor, motion: Motion, spacing: Sequence[float]) -> Tensor:
    """Where the result of `undo_motion` comes from voxels of the (x, y, z) mask `measured`."""
    return _slide_all(measured.float(), _shears(motion, spacing), mirror=False) > 0.7


# The axis to slide along, the axis that the distance grows with, and for each slice: voxels a voxel, and voxels.
Shear = tuple[int, int, Tensor, Tensor]


def _shears(motion: Motion, spacing: Sequence[float]) -> list[Shear]:
    """Three for each of the turns about z, y and x. Each axis's first shear also does its shift."""
    rotation, shears = motion.rotation, []
    angles = {
        (0, 1): torch.atan2(rotation[:, 1, 0], rotation[:, 0, 0]),
        (2, 0): -rotation[:, 2, 0].clamp(-1, 1).asin(),
        (1, 2): torch.atan2(rotation[:, 2, 1], rotation[:, 2, 2]),
    }
    left = motion.shift.clone()  # mm, in the terms of the shears so far
    for (one, other), angle in angles.items():
        outer = (one, other, -torch.tan(angle / 2))
        for along, across, slope in (outer, (other, one, torch.sin(angle)), outer):
            shift = left[:, along] - slope * left[:, across]
            left[:, along] = 0
            shears.append((along, across, slope * spacing[across] / spacing[along], shift / spacing[along]))
    return shears


def _slide_all(volume: Tensor, shears: list[Shear], mirror: bool) -> Tensor:
    shape = volume.shape
    reaches = [float((slope.abs() * shape[across] / 2 + shift.abs()).max()) for _, across, slope, shift in shears]
    needed = [(shear, reach) for shear, reach in zip(shears, reaches, strict=True) if reach > _NEGLIGIBLE]
    margins = [0, 0, 0]
    for axis, size in enumerate(shape):
        if travel := sum(reach for shear, reach in needed if shear[0] == axis):
            length = scipy.fft.next_fast_len(size + math.ceil(min(travel, size)) + 3 * _FADE, real=True)
            margins[axis] = (length - size) // 2
            volume = _extend(volume, axis, margins[axis], length, mirror)
    for (along, across, slope, shift), _ in needed:
        lines = torch.arange(volume.shape[across], device=volume.device) - margins[across] - (shape[across] - 1) / 2
        _slide(volume, along, _along(lines, across) * slope + shift)
    return volume[tuple(slice(margin, margin + size) for margin, size in zip(margins, shape, strict=True))]


def _along(line: Tensor, axis: int) -> Tensor:
    return line.view([-1 if other == axis else 1 for other in range(3)])


def _extend(volume: Tensor, axis: int, before: int, length: int, mirror: bool) -> Tensor:
    size, place = volume.shape[axis], torch.arange(length, device=volume.device)
    folded = (place - before) % (2 * size)
    if mirror:
        weight = torch.sin(math.pi / 2 * (torch.minimum(place, length - 1 - place) / _FADE).clamp_max(1)).square()
    else:
        weight = (place >= before) & (place < before + size)
    return volume.index_select(axis, torch.minimum(folded, 2 * size - 1 - folded)).mul_(_along(weight, axis))


def _slide(volume: Tensor, axis: int, distance: Tensor) -> None:
    """In place, each voxel takes the value that lies `distance` further along `axis`."""
    size, is_complex = volume.shape[axis], volume.is_complex()
    forward, back = (torch.fft.fft, torch.fft.ifft) if is_complex else (torch.fft.rfft, torch.fft.irfft)
    frequency = _along((torch.fft.fftfreq if is_complex else torch.fft.rfftfreq)(size, device=volume.device), axis)
    split = int(axis == 0)
    step = max(1, _CHUNK_VOXELS * volume.shape[split] // volume.numel())
    for start in range(0, volume.shape[split], step):
        count = min(step, volume.shape[split] - start)
        chunk = volume.narrow(split, start, count)
        angle = math.tau * frequency * (distance.narrow(split, start, count) if distance.shape[split] > 1 else distance)
        chunk.copy_(back(forward(chunk, dim=axis).mul_(torch.polar(torch.ones_like(angle), angle)), size, dim=axis))
