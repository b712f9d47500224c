"""Voxel-by-voxel arithmetic on large volumes."""

from collections.abc import Callable

from torch import Tensor

_SLAB_VOXELS = 2**18


def voxelwise(function: Callable[..., Tensor], *volumes: Tensor, out: Tensor | None = None) -> Tensor:
    """`function(*volumes)`, a slab at a time, so that its intermediate results stay small and in the CPU's cache.

    `function` must not mix voxels. The last three axes are space, and `out` may be one of `volumes`.
    """
    length, rows, columns = volumes[0].shape[-3:]
    step = length if volumes[0].is_cuda else max(1, _SLAB_VOXELS // (rows * columns))
    for start in range(0, length, step):
        slab = function(*(volume[..., start : start + step, :, :] for volume in volumes))
        if out is None:
            if step >= length:
                return slab
            out = slab.new_empty((*slab.shape[:-3], length, rows, columns))
        out[..., start : start + step, :, :] = slab
    assert out is not None
    return out
