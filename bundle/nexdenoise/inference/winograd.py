"""3³ convolutions on a CPU with fewer multiplications (Lavin and Gray, 2016), and the same result.

A convolution is a product of polynomials. So tiles of voxels and the kernels are evaluated at a few points, where only
their channels are left to mix, and the outputs are interpolated from the products. In float32, tiles of 8³ give 6³
outputs for an eleventh of the multiplications. In bfloat16, four planes give two for two thirds of them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; these round least, about 1e-5 of the output
_TILE, _STRIDE = 8, 6
_FEWEST_TILES = 64  # to repay the transform of the kernels; a slab should have as many
_THICKEST_SLAB = 4  # tiles
_BREAK_EVEN, _BREAK_EVEN_OF_PAIRS = 12, 64  # channels


def is_faster(batch: Tensor, weight: Tensor) -> bool:
    """Than the direct convolution. The transforms cost by the sum of the channels, and save by their product."""
    (outputs, inputs), (x, y, z) = weight.shape[:2], (size / _STRIDE for size in batch.shape[2:])
    # A slab takes six times its own memory, so it must be a small part of the volume.
    is_large = x >= _THICKEST_SLAB and x * y * z >= _FEWEST_TILES and min(y, z) >= 0.5
    return is_large and inputs * outputs >= _BREAK_EVEN * (inputs + outputs)


def convolve(batch: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv3d(batch, weight, bias, padding=1)`, with the channels last in memory. It works a slab at a time."""
    count, inputs, x, y, z = batch.shape
    outputs, tiles_y, tiles_z = len(weight), math.ceil(y / _STRIDE), math.ceil(z / _STRIDE)
    tiles_x = min(_THICKEST_SLAB, math.ceil(_FEWEST_TILES / (tiles_y * tiles_z)))
    thickness, planes = _STRIDE * tiles_x, _TILE * tiles_x
    (into_x, out_of_x), (into_y, out_of_y), (into_z, out_of_z) = map(_transforms, (thickness, y, z))
    # Each step's order lets it reread from the cache. Between them, all tiles' values at one point lie together.
    evaluate_y = _sparse_product(into_y[..., 1:-1], (planes, y), (0, 2, 1))
    evaluate_z = _sparse_product(into_z[..., 1:-1], (_TILE, tiles_x * tiles_y, _TILE, z), (0, 2, 3, 1, 4))
    interpolate_z = _sparse_product(out_of_z, (_TILE, _TILE, _TILE, tiles_x * tiles_y, tiles_z), (0, 2, 1, 3), (2, 4))
    interpolate_y = _sparse_product(out_of_y, (planes, tiles_y, _TILE), (0, 1), (2, 1))
    kernels = _evaluated_kernels(weight)

    result = batch.new_empty(count, x, y, z, outputs)
    for volume, convolved in zip(batch.permute(0, 2, 3, 4, 1).contiguous(), result, strict=True):
        for start in range(0, x, thickness):
            source, target = volume[max(0, start - 1) : start + thickness + 1], convolved[start : start + thickness]
            slab = into_x.flatten(0, 1).narrow(1, int(start == 0), len(source)) @ source.flatten(1)
            slab = evaluate_z(evaluate_y(slab)).view(_TILE**3, -1, inputs) @ kernels
            torch.mm(
                out_of_x[: len(target)], interpolate_y(interpolate_z(slab)).view(planes, -1), out=target.flatten(1)
            )
            if bias is not None:
                target += bias
    return result.permute(0, 4, 1, 2, 3)


def pair_kernels(weight: Tensor) -> list[Tensor]:
    """The four 2D kernels for `convolve_pairs`, in autocast's precision. Empty if a direct convolution is faster."""
    if min(weight.shape[:2]) < _BREAK_EVEN_OF_PAIRS:
        return []
    first, second, third = weight.unbind(2)
    kernels = (first, (first + second + third) / 2, (first - second + third) / 2, third)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    return [kernel.to(dtype, memory_format=torch.channels_last) for kernel in kernels]


def convolve_pairs(planes: list[Tensor], kernels: list[Tensor], bias: Tensor | None) -> Tensor:
    """`conv3d(stack(planes, 2), weight, bias, padding=(0, 1, 1))` for an even number of (batch, channel, y, z)."""
    batch, _, y, z = planes[0].shape
    result = planes[0].new_empty(batch, len(planes) - 2, y, z, len(kernels[0])).movedim(4, 1)
    for start in range(0, len(planes) - 2, 2):
        before, even, odd, after = planes[start : start + 4]
        shared = functional.conv2d(even + odd, kernels[1], bias, padding=1)
        opposed = functional.conv2d(odd - even, kernels[2], padding=1)
        first = functional.conv2d(before - odd, kernels[0], padding=1).add_(opposed)
        second = functional.conv2d(after - even, kernels[3], padding=1).sub_(opposed)
        torch.add(first, shared, out=result[:, :, start])
        torch.add(second, shared, out=result[:, :, start + 1])
    return result


def _powers(count: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count)[-1:]])


def _evaluated_kernels(weight: Tensor) -> Tensor:
    """(point, input, output)."""
    kernels, powers = weight.permute(2, 3, 4, 1, 0), _powers(3).float()
    for axis in range(3):
        kernels = powers @ kernels.reshape(_TILE**axis, 3, -1)
    return kernels.view(_TILE**3, weight.shape[1], len(weight))


def _transforms(size: int) -> tuple[Tensor, Tensor]:
    """Along one axis: (point, tile, voxel of the padded line) to evaluate, and (voxel, point × tile) to interpolate."""
    tiles = math.ceil(size / _STRIDE)
    voxels = torch.eye(_STRIDE * tiles + 2, size + 2).unfold(0, _TILE, _STRIDE)
    into = torch.einsum("ip,tvi->ptv", _powers(_TILE).inverse().round(decimals=12).float(), voxels)
    out_of = torch.einsum("pi,tvi->vpt", _powers(_STRIDE).float(), voxels[:, :size, :_STRIDE])
    return into, out_of.flatten(1)


def _sparse_product(
    matrix: Tensor, shape: tuple[int, ...], order: tuple[int, ...], summed: tuple[int, ...] = (-1,)
) -> Callable[[Tensor], Tensor]:
    """Multiplies a stack of rows of this `shape` by `matrix`, whose last axis runs over the `summed` ones.

    The axes that remain, followed by the matrix's own, come out in this `order`.
    """
    rows = torch.arange(math.prod(shape), dtype=torch.int32).view(shape)
    rows = rows.movedim(summed, tuple(range(-len(summed), 0))).flatten(-len(summed))
    columns = matrix.abs().topk(int(matrix.count_nonzero(-1).max())).indices
    bags = torch.broadcast_tensors(rows[..., columns], matrix.gather(-1, columns))
    terms, weights = (part.permute(*order, -1).flatten(0, -2).contiguous() for part in bags)
    # Weighted sums of rows are what this kernel does, and it rearranges them for nothing.
    return lambda stack: functional.embedding_bag(
        terms, stack.view(math.prod(shape), -1), mode="sum", per_sample_weights=weights
    )
