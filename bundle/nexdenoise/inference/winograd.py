"""3³ convolutions on a CPU with fewer multiplications (Lavin and Gray, 2016), and the same result.

A convolution is a product of polynomials. So tiles of voxels and the kernels are evaluated at a few points, where only
their channels are left to mix, and the outputs are interpolated from the products. In float32, tiles of 8³ give 6³
outputs for an eleventh of the multiplications. In bfloat16, four planes give two for two thirds of them.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

Convolution = Callable[[Tensor], Tensor]

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; these round least, about 1e-5 of the output
_TILE, _STRIDE = 8, 6
_FEWEST_TILES = 64  # to repay the transform of the kernels; one step along x should have as many
_THICKEST_STEP = 4  # tiles
_BREAK_EVEN, _BREAK_EVEN_OF_PAIRS = 12, 64  # channels


def tiles_are_faster(weight: Tensor, shape: Sequence[int]) -> bool:
    """Than the direct convolution, for (x, y, z). Transforms cost by the channels' sum, and save by their product."""
    (outputs, inputs), (x, y, z) = weight.shape[:2], (size / _STRIDE for size in shape)
    # A step takes six times its own memory, so it must be a small part of the volume.
    is_large = x >= _THICKEST_STEP and x * y * z >= _FEWEST_TILES and min(y, z) >= 0.5
    return is_large and inputs * outputs >= _BREAK_EVEN * (inputs + outputs)


def pairs_are_faster(weight: Tensor) -> bool:
    """Than the direct convolution in bfloat16."""
    return min(weight.shape[:2]) >= _BREAK_EVEN_OF_PAIRS


def by_tiles(weight: Tensor, bias: Tensor | None, shape: Sequence[int], padding: int) -> Convolution:
    """`conv3d(…, weight, bias, padding=(padding, 1, 1))` in float32, for results of this (x, y, z) `shape` or thinner.

    The result has its channels last in memory.
    """
    (outputs, inputs), (x, y, z) = weight.shape[:2], shape
    stride, tiles_y, tiles_z = math.ceil(x / math.ceil(x / _STRIDE)), math.ceil(y / _STRIDE), math.ceil(z / _STRIDE)
    tiles_x = min(_THICKEST_STEP, math.ceil(_FEWEST_TILES / (tiles_y * tiles_z)), math.ceil(x / stride))
    thickness, points, planes = stride * tiles_x, stride + 2, (stride + 2) * tiles_x
    (into_x, out_of_x), (into_y, out_of_y), (into_z, out_of_z) = map(
        _transforms, (thickness, y, z), (stride, _STRIDE, _STRIDE)
    )
    # Each step's order lets it reread from the cache. Between them, all tiles' values at one point lie together.
    evaluate_y = _sparse_product(into_y[..., 1:-1], (planes, y), (0, 2, 1))
    evaluate_z = _sparse_product(into_z[..., 1:-1], (points, tiles_x * tiles_y, _TILE, z), (0, 2, 3, 1, 4))
    interpolate_z = _sparse_product(out_of_z, (points, _TILE, _TILE, tiles_x * tiles_y, tiles_z), (0, 2, 1, 3), (2, 4))
    interpolate_y = _sparse_product(out_of_y, (planes, tiles_y, _TILE), (0, 1), (2, 1))
    kernels = _evaluated_kernels(weight, (points, _TILE, _TILE))

    def convolve(batch: Tensor) -> Tensor:
        result = batch.new_empty(len(batch), batch.shape[2] - 2 + 2 * padding, y, z, outputs)
        for volume, convolved in zip(batch.permute(0, 2, 3, 4, 1).contiguous(), result, strict=True):
            for start in range(0, len(convolved), thickness):
                source = volume[max(0, start - padding) : start - padding + thickness + 2]
                target = convolved[start : start + thickness]
                slab = into_x.flatten(0, 1).narrow(1, int(start < padding), len(source)) @ source.flatten(1)
                slab = evaluate_z(evaluate_y(slab)).view(len(kernels), -1, inputs) @ kernels
                slab = interpolate_y(interpolate_z(slab)).view(planes, -1)
                torch.mm(out_of_x[: len(target)], slab, out=target.flatten(1))
                if bias is not None:
                    target += bias
        return result.permute(0, 4, 1, 2, 3)

    return convolve


def by_pairs(weight: Tensor, bias: Tensor | None) -> Convolution:
    """`conv3d(…, weight, bias, padding=(0, 1, 1))` in bfloat16: each pair of planes from four 2D convolutions."""
    front, middle, back = weight.unbind(2)
    kernels = (front, (front + middle + back) / 2, (front - middle + back) / 2, back)
    leading, summing, opposing, trailing = (
        one.to(torch.bfloat16, memory_format=torch.channels_last) for one in kernels
    )

    def convolve(batch: Tensor) -> Tensor:
        count, _, x, y, z = batch.shape
        result = leading.new_empty(count, x - 2, y, z, len(weight)).movedim(4, 1)
        for start in range(0, x - 2, 2):
            before, even, odd, *after = batch[:, :, start : start + 4].unbind(2)
            shared = functional.conv2d(even + odd, summing, bias, padding=1)
            opposed = functional.conv2d(odd - even, opposing, padding=1)
            first = functional.conv2d(before - odd, leading, padding=1).add_(opposed)
            torch.add(first, shared, out=result[:, :, start])
            if after:
                second = functional.conv2d(after[0] - even, trailing, padding=1).sub_(opposed)
                torch.add(second, shared, out=result[:, :, start + 1])
        return result

    return convolve


def _powers(count: int, points: int) -> Tensor:
    """From a polynomial's `count` coefficients to its values at so many points."""
    finite = torch.tensor(_POINTS[: points - 1], dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count)[-1:]])


def _evaluated_kernels(weight: Tensor, points: Sequence[int]) -> Tensor:
    """(point, input, output), for so many `points` along each axis."""
    kernels = weight.permute(2, 3, 4, 1, 0)
    for axis in range(3):
        kernels = _powers(3, points[axis]).float() @ kernels.reshape(math.prod(points[:axis]), 3, -1)
    return kernels.view(-1, weight.shape[1], len(weight))


def _transforms(size: int, stride: int) -> tuple[Tensor, Tensor]:
    """Along one axis: (point, tile, voxel of the padded line) to evaluate, and (voxel, point × tile) to interpolate."""
    tiles, points = math.ceil(size / stride), stride + 2
    voxels = torch.eye(stride * tiles + 2, size + 2).unfold(0, points, stride)
    into = torch.einsum("ip,tvi->ptv", _powers(points, points).inverse().round(decimals=12).float(), voxels)
    out_of = torch.einsum("pi,tvi->vpt", _powers(stride, points).float(), voxels[:, :size, :stride])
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
