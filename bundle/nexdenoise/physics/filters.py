"""Separable filters as matrix products, which on a CPU are several times faster than 3D convolutions."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.weak import WeakIdKeyDictionary

Widths = tuple[float, float, float]  # the σ of a Gaussian along each axis, in voxels
_BAND_ROWS = 32
_SHORTEST_ROW, _MOST_TAPS = 32, 25  # where sums of rows beat a dense product, as measured
_SLAB_VALUES = 2**21
# For as long as a matrix lives, its forms for other devices and types. Copying them each time would stall a GPU.
MATRIX_FORMS = WeakIdKeyDictionary()


def apply_separable(volume: Tensor, matrices: Sequence[Tensor | None], reach: int | None = None) -> Tensor:
    """Multiply each of the last three axes of a real or complex `volume` by a matrix.

    Args:
        volume: (…, x, y, z).
        matrices: (out, in) for each axis, or None to leave it alone.
        reach: promises square matrices that are zero further than this from the diagonal. On a CPU, that keeps the
            cost per voxel the same for volumes of any size, and saves a copy of large ones.
    """
    parts, reach = 2 if volume.is_complex() else 1, reach if volume.is_cpu else None
    if volume.is_complex():  # as real numbers, interleaved along the last axis
        volume = torch.view_as_real(volume.resolve_conj()).flatten(-2)
    x, y, z = (_form_for(volume, matrix, own) for matrix, own in zip(matrices, (1, 1, parts), strict=True))

    def within_planes(planes: Tensor) -> Tensor:
        return _apply_along(_apply_along(planes, y, -2, reach), z, -1, reach and reach * parts)

    volume = _apply_along(volume, x, -3, reach)
    if reach is None or x is None or volume.numel() <= _SLAB_VALUES:
        volume = within_planes(volume)
    else:  # it is a new tensor by now, and a large one
        step = math.ceil(volume.shape[-3] * _SLAB_VALUES / volume.numel())
        for start in range(0, volume.shape[-3], step):
            slab = volume[..., start : start + step, :, :]
            slab.copy_(within_planes(slab))
    return torch.view_as_complex(volume.unflatten(-1, (-1, 2)).contiguous()) if parts == 2 else volume


def _apply_to_copy(volume: Tensor, matrices: Sequence[Tensor | None], reach: int | None = None) -> Tensor:
    """As `apply_separable`, but always a new tensor, since callers go on in place."""
    return volume.clone() if all(matrix is None for matrix in matrices) else apply_separable(volume, matrices, reach)


def _form_for(volume: Tensor, matrix: Tensor | None, parts: int) -> Tensor | None:
    """The matrix with the volume's device and type, for so many interleaved `parts`."""
    if matrix is None or (form := (volume.device, volume.dtype, parts)) == (matrix.device, matrix.dtype, 1):
        return matrix
    forms = MATRIX_FORMS.setdefault(matrix, {})
    if form not in forms:
        forms[form] = torch.kron(matrix.contiguous(), torch.eye(parts).to(matrix)).to(volume)
    return forms[form]


def _apply_along(volume: Tensor, matrix: Tensor | None, axis: int, reach: int | None) -> Tensor:
    if matrix is None:
        return volume
    shape, (rows, columns) = list(volume.shape), matrix.shape
    lines = volume.reshape(math.prod(shape[:axis]), columns, -1)
    shape[axis] = rows
    if volume.is_cpu and lines.shape[2] >= _SHORTEST_ROW and columns >= 2 * _BAND_ROWS:
        taps = int(matrix.count_nonzero(1).max())
        if taps <= min(_MOST_TAPS, columns / 4):
            return _sums_of_rows(lines, matrix, taps).view(shape)
    if reach is None or rows <= 3 * _BAND_ROWS:
        return (lines[..., 0] @ matrix.T if axis == -1 else matrix.expand(len(lines), -1, -1) @ lines).reshape(shape)
    result = torch.empty_like(lines)
    for start in range(0, rows, _BAND_ROWS):
        band = slice(start, start + _BAND_ROWS)
        near = slice(max(0, start - reach), band.stop + reach)
        if axis == -1:
            result[:, band, 0].addmm_(lines[:, near, 0], matrix[band, near].T, beta=0)
        else:
            result[:, band] = matrix[band, near] @ lines[:, near]
    return result.reshape(shape)


def _sums_of_rows(lines: Tensor, matrix: Tensor, taps: int) -> Tensor:
    """`matrix @ lines`, flattened to rows, without the products of zeros."""
    columns = matrix.abs().topk(taps).indices
    terms = torch.arange(len(lines), dtype=torch.int32).view(-1, 1, 1) * lines.shape[1] + columns.int()
    weights = matrix.gather(1, columns).repeat(len(lines), 1)
    return functional.embedding_bag(terms.view(-1, taps), lines.flatten(0, 1), mode="sum", per_sample_weights=weights)


@lru_cache(maxsize=256)
def _gaussian_matrix(size: int, width: float) -> Tensor | None:
    if width == 0 or size == 1:
        return None
    distance = (torch.arange(size)[:, None] - torch.arange(size)).abs() / width
    weights = torch.exp(-0.5 * distance.square()) * (distance <= 3)
    return weights / weights.sum(1, keepdim=True)


def _gaussian_matrices(shape: Sequence[int], widths: float | Widths) -> list[Tensor | None]:
    per_axis = widths if isinstance(widths, tuple) else (widths,) * 3
    return [_gaussian_matrix(size, width) for size, width in zip(shape[-3:], per_axis, strict=True)]


def blur(volume: Tensor, widths: float | Widths, inside: Tensor | None = None) -> Tensor:
    """The Gaussian mean of (…, x, y, z), with σ `widths` in voxels. Only voxels `inside` the mask count."""
    if inside is not None:
        return blur(volume * inside, widths).div_(blur(inside.float(), widths).clamp_min_(1e-12))
    reach = math.ceil(3 * (max(widths) if isinstance(widths, tuple) else widths))
    return _apply_to_copy(volume, _gaussian_matrices(volume.shape, widths), reach)


def blur_variance(shape: Sequence[int], widths: float | Widths) -> float:
    """The typical variance that `blur` leaves of white noise of variance 1."""
    return math.prod(float(m.square().sum(1).mean()) for m in _gaussian_matrices(shape, widths) if m is not None)


def blur_variances(volume: Tensor, width: float) -> Tensor:
    """As `blur_variance`, for each voxel. It is higher at the faces, where fewer voxels are averaged."""
    matrices = [_variances_left(size, width) for size in volume.shape[-3:]]
    return apply_separable(volume.new_ones((1, 1, 1)), matrices)


@lru_cache(maxsize=64)
def _variances_left(size: int, width: float) -> Tensor:
    matrix = _gaussian_matrix(size, width)
    return torch.ones(size, 1) if matrix is None else matrix.square().sum(1, keepdim=True)


@lru_cache(maxsize=512)
def cosine_basis(size: int) -> Tensor:
    """The orthonormal DCT-II, (frequency, position)."""
    index = torch.arange(size, dtype=torch.float64)
    basis = torch.cos(math.pi / size * index[:, None] * (index + 0.5)) * math.sqrt(2 / size)
    basis[0] /= math.sqrt(2)
    return basis.float()


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Band-limited interpolation over the same field of view, by zero-filling or cropping k-space.

    The cosine transform stands in for the Fourier transform so that opposite faces do not wrap into each other.
    """
    matrices: list[Tensor | None] = []
    for old, new in zip(volume.shape[-3:], shape, strict=True):
        kept = min(old, new)
        same = old == new
        matrices.append(None if same else cosine_basis(new)[:kept].T @ cosine_basis(old)[:kept] * math.sqrt(new / old))
    return apply_separable(volume, matrices)


def average_to(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """(…, x, y, z) on a grid of `shape`, whose larger voxels each take the mean of what they cover."""
    return _apply_to_copy(volume, list(map(_averaging_matrix, volume.shape[-3:], shape)))


@lru_cache(maxsize=256)
def _averaging_matrix(old: int, new: int) -> Tensor | None:
    edges, starts = torch.linspace(0, old, new + 1)[:, None], torch.arange(old)
    overlaps = (torch.minimum(edges[1:], starts + 1) - torch.maximum(edges[:-1], starts)).clamp(0)
    return None if old == new else overlaps * new / old


def spread_out(cells: Tensor, shape: Sequence[int]) -> Tensor:
    """A coarse (x, y, z) map on a finer grid of `shape`, by trilinear interpolation."""
    return _apply_to_copy(cells, list(map(_interpolating_matrix, cells.shape, shape)))


@lru_cache(maxsize=256)
def _interpolating_matrix(old: int, new: int) -> Tensor | None:
    return None if old == new else functional.interpolate(torch.eye(old)[None], new, mode="linear")[0].T.contiguous()


def halve(volume: Tensor) -> Tensor:
    """The means of 2×2 voxels within each slice, on which wide blurs cost a quarter."""
    # With the slices as channels, the pooling is vectorised.
    sides = [min(2, size) for size in volume.shape[:2]]
    return functional.avg_pool2d(volume[None].movedim(-1, 1), sides, ceil_mode=True)[0].movedim(0, -1)


def unhalve(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `halve`, onto an (x, y, z) grid: each value fills its 2×2 voxels."""
    rows, columns, slices = volume.shape
    doubled = volume[:, None, :, None].expand(rows, 2, columns, 2, slices).reshape(2 * rows, 2 * columns, slices)
    return doubled[: shape[0], : shape[1]].contiguous()


def blur_halved(halved: Tensor, widths: Widths) -> Tensor:
    """`blur` for the output of `halve`. The `widths` are in the voxels of the full grid."""
    return blur(halved, (widths[0] / 2, widths[1] / 2, widths[2]))


def low_pass_matrix(size: int, cutoff: float, softness: float) -> Tensor:
    """A scanner's k-space window: zero from `cutoff` (1 is Nyquist), with an edge `softness` of the cutoff wide."""
    frequency = torch.arange(size) / size / cutoff
    window = torch.sin(math.pi / 2 * ((1 - frequency) / max(softness, 1e-3)).clamp(0, 1)).square()
    return cosine_basis(size).T @ (window[:, None] * cosine_basis(size))


def sample(volume: Tensor, count: int = 200_000) -> Tensor:
    """About `count` evenly spread voxels of (…, x, y, z), as (…, voxel), for statistics of large volumes."""
    flat = volume.flatten(-3)
    step = max(1, flat.shape[-1] // count)
    while math.gcd(step, flat.shape[-1]) > 1:  # a step that divides an axis would visit only some planes
        step += 1
    return flat[..., ::step]
