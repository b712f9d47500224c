"""Find the band of k-space that was acquired, and move between its grid and that of a zero-filled image."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY, modulus, power
from nexdenoise.physics.filters import apply_separable, blur, sample
from nexdenoise.physics.tissue import brightest_box, tissue_of

_SHORTEST_AXIS, _SMALLEST_GRID = 24, 12
_LARGEST_SAMPLE = 64  # planes
_NARROWEST, _WIDEST = 0.2, 0.85  # of the grid's band; a smaller change is not worth making
# A frequency is the band's edge if the power at 0.8 of it exceeds all power beyond it by a factor of 12, or of 4 if a
# header names it. Anatomy alone falls by a factor of 2 or 3.
_INSIDE, _EDGE, _STATED_EDGE = 0.8, 12.0, 4.0
_SHARP_STEP, _FLAT = 2.5, 1.6  # ratios of power over two lines
_PLATEAU = 12.0  # the most that power falls from 0.4 to 0.8 of an edge
# Stray noise beyond the band, in σ². Taking the magnitude causes it in air; rounding and soft windows, anywhere.
_STRAY_IN_AIR, _STRAY_ANYWHERE = 0.56, (0.04, 0.3)


def acquired_shape(image: Tensor, stated: Sequence[int | None] = (None, None, None)) -> tuple[int, ...]:
    """The matrix that was acquired: the smallest grid that holds the image's band of k-space.

    Partial Fourier leaves one side of k-space whole, and with it the grid.

    Args:
        image: (x, y, z), real or complex.
        stated: the matrix in a header, which counts only if the spectrum bears it out.
    """
    # All lines show the same band, so a slab will do for the two longest axes, and another for the third.
    order, shape = sorted(range(3), key=lambda axis: image.shape[axis]), list(image.shape)
    is_one_slab = min(shape) <= _LARGEST_SAMPLE
    magnitude = modulus(image)
    for thin, axes in [(order[0], order)] if is_one_slab else [(order[0], order[1:]), (order[2], order[:1])]:
        sides = [_LARGEST_SAMPLE if axis == thin else size for axis, size in enumerate(image.shape)]
        slab = image[*brightest_box(magnitude, sides)]
        noise, found = _noise_of_tissue(slab), list(shape)
        for axis in axes:
            if shape[axis] >= _SHORTEST_AXIS:
                found[axis] = _acquired_size(noise, slab, axis, stated[axis])
        band = [size * kept // whole for size, kept, whole in zip(slab.shape, found, image.shape, strict=True)]
        if found != shape and _is_empty_beyond(noise, band):
            shape = found
    return tuple(shape)


def _noise_of_tissue(image: Tensor) -> Tensor:
    """The high-passed tissue, scaled to an even strength so that edges do not outweigh the noise.

    The air of a magnitude is left out, since taking the magnitude spreads its noise beyond the band.
    """
    detail = image - blur(image, 2.5)
    window = image != 0
    if not image.is_complex():
        window &= tissue_of(blur(image.abs(), 1.5))
    for axis, size in enumerate(image.shape):
        if size >= _SHORTEST_AXIS:  # a cropped image does not wrap around smoothly
            window.narrow(axis, 0, 3).fill_(False)
            window.narrow(axis, size - 3, 3).fill_(False)
    window = blur(window.float(), 2.0).pow_(4)
    return detail * window / blur(power(detail), 3.0).add_(TINY).sqrt_()


def _spectrum(volume: Tensor, axis: int) -> Tensor:
    """Power by the distance from the centre of k-space, in lines."""
    lines = power(torch.fft.fft(volume, dim=axis)).mean([other for other in range(3) if other != axis]).cpu()
    return (lines + lines.flip(0).roll(1))[: len(lines) // 2 + 1]


def _acquired_size(detail: Tensor, image: Tensor, axis: int, stated: int | None) -> int:
    """Along one axis, from where the spectrum of the tissue's noise, `detail`, falls off."""
    noise, size = _spectrum(detail, axis), image.shape[axis]
    lines, beyond = torch.arange(len(noise)), noise.flip(0).cummax(0).values.flip(0)
    inside, middle = noise[(lines * _INSIDE).long()], noise[(lines * _INSIDE / 2).long()]
    fall = (inside > middle / _PLATEAU) * inside / (beyond + TINY)  # smooth anatomy falls steeply too, but all the way
    smallest, largest = max(_SMALLEST_GRID, math.ceil(_NARROWEST * size)), int(_WIDEST * size)
    edges = lines[(lines >= smallest / 2) & (fall > _EDGE)].tolist()
    found = _exact_size(noise, _spectrum(image, axis), edges[0]) if edges else size
    if stated and smallest <= stated <= min(largest, found) and fall[stated // 2 + 1 :][:2].max() > _STATED_EDGE:
        return stated
    return max(found, smallest) if found <= largest else size


def _exact_size(noise: Tensor, whole: Tensor, edge: int) -> int:
    """The matrix near an `edge` of the noise's spectrum. Masking the tissue blurs that, but not the whole image's."""
    lines = torch.arange(int(_INSIDE * edge), min(edge + 1, len(whole) - 3))
    has_ended = whole[lines + 1] < _FLAT * whole[lines + 3] + 0.01 * whole[lines - 1]
    is_on_plateau = whole[lines - 1] > whole[(lines * _INSIDE).long()] / _STATED_EDGE
    steps = has_ended * is_on_plateau * whole[lines - 1] / (whole[lines + 1] + TINY)
    if len(steps) and steps.max() > _SHARP_STEP:
        return 2 * int(lines[steps.argmax()])
    halfway = int((noise[:edge] > noise[int(_INSIDE * edge)] / 2).nonzero().max())
    return 2 * (2 * edge - halfway)  # a window that fades goes on as far again


def _is_empty_beyond(noise: Tensor, shape: Sequence[int]) -> bool:
    """Whether most of k-space holds more within the band than beyond it, as it does not if only anatomy ends there."""
    x, y, z = (torch.fft.fftfreq(size).abs() <= kept / size / 2 for size, kept in zip(noise.shape, shape, strict=True))
    within, spectrum = (x[:, None, None] & y[:, None] & z).to(noise.device), power(torch.fft.fftn(noise))
    return bool(within.all() or spectrum[within].median() > _STATED_EDGE * spectrum[~within].median())


@lru_cache(maxsize=16)
def _fourier_matrix(old: int, new: int) -> Tensor:
    """The values at `new` evenly spaced places of the band-limited, periodic curve through `old` ones."""
    distance = (torch.arange(new, dtype=torch.float64)[:, None] / new - torch.arange(old) / old) * math.pi
    denominator = old * (distance.sin() if old % 2 else distance.tan())
    return torch.where(distance.abs() < 1e-7, 1, torch.sin(old * distance) / denominator).float()


def on_grid(volume: Tensor, shape: Sequence[int], inside: Tensor | None = None) -> Tensor:
    """Interpolate (…, x, y, z) to `shape`, as zero-filling does. Voxels that are not `inside` are filled in first.

    A coarser grid takes samples without filtering, so that the noise of a magnitude keeps its distribution.
    """
    volume = _continued(volume, inside)
    sizes = zip(volume.shape[-3:], shape, strict=True)
    return apply_separable(volume, [None if old == new else _fourier_matrix(old, new) for old, new in sizes])


def _continued(volume: Tensor, inside: Tensor | None) -> Tensor:
    """A step down to a zeroed background would ring."""
    if inside is None:
        return volume
    return volume.where(inside, blur(volume * inside, 2.0) / blur(inside.float(), 2.0).add_(0.02))


def map_on_grid(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """As `on_grid` for a mask or a smooth map, by the nearest voxel."""
    for axis, new in zip((-3, -2, -1), shape, strict=True):
        if (old := volume.shape[axis]) != new:
            nearest = (torch.arange(new, device=volume.device) * (old / new)).round().long().clamp_max(old - 1)
            volume = volume.index_select(axis, nearest)
    return volume


def more_than_noise(missed: Tensor, sigma: Tensor, over_air: Tensor) -> Tensor:
    """Of what the acquired grid `missed` of an image, the part that exceeds stray noise. It changes in place.

    All are (x, y, z). `over_air` is the power of the signal over that of air.
    """
    strength = blur(power(missed), 1.0).div_(sigma.square()).add_(TINY)
    anywhere = (2 * sample(strength).quantile(0.1)).clamp(*_STRAY_ANYWHERE)
    return missed.mul_(functional.relu(1 - (_STRAY_IN_AIR / (1 + over_air / 2) + anywhere) / strength))
