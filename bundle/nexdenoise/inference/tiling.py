"""Run a network on parts of a volume, with the result of running it on the whole."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from monai.inferers import SlidingWindowInferer
from monai.networks import eval_mode
from monai.utils import ensure_tuple_rep
from torch import Tensor

from nexdenoise.inference.devices import free_gpu_bytes, placed, window_device
from nexdenoise.inference.precision import FastInferer
from nexdenoise.inference.streaming import can_stream, stream

OnProgress = Callable[[int, int], None]
# A large scan's windows may take as much memory as aligning its repeats did. Smaller ones would be mostly halo.
_BYTES_PER_VOXEL_OF_THE_SCAN, _MOST_CPU_BYTES = 48, 2**31
_MOST_GPU_BYTES = 2**35  # keeps a window's features within what 32-bit kernels can index
_SLAB_VOXELS_PER_THREAD = 2**17  # thinner slabs leave threads waiting
_MOST_WINDOWS = 16  # along one axis
_HALO_WEIGHT = 1e-6  # not 0, since at the volume's faces a halo is all there is


class Split(NamedTuple):
    """Equal windows that span one axis exactly. Lengths are in voxels."""

    windows: int
    length: int
    stride: int
    halo: int

    @property
    def overlap(self) -> float:
        """The overlap as a fraction. The half voxel makes up for MONAI's rounding the stride down."""
        return max(0, 1 - (self.stride + 0.5) / self.length)

    def weights(self) -> Tensor:
        weights = torch.full((self.length,), _HALO_WEIGHT)
        weights[self.halo : self.length - self.halo] = 1
        return weights


def axis_splits(size: int, halo: int, grid: int) -> list[Split]:
    """The ways to split an axis. Strides are multiples of `grid`, the network's downsampling, and at least a halo."""
    strides = {count: (size - 2 * halo) // count // grid * grid for count in range(2, _MOST_WINDOWS + 1)}
    several = [Split(n, size - (n - 1) * stride, stride, halo) for n, stride in strides.items() if stride >= halo]
    return [Split(1, size, size, 0), *several]


def plan_windows(
    shape: Sequence[int], halo: int, grid: int, most_voxels: float, longest: Sequence[int], depth: float = math.inf
) -> tuple[Split, ...]:
    """The split of each axis that computes the fewest voxels. If no window is small enough, the smallest.

    Only `depth` voxels along x count towards `most_voxels`, since a streamed window is never all in memory.
    """
    options = []
    for size, limit in zip(shape, longest, strict=True):
        splits = axis_splits(size, halo, grid)
        limit = max(limit, min(split.length for split in splits))
        options.append([split for split in splits if split.length <= limit])

    def cost(plan: tuple[Split, ...]) -> tuple[float, int]:
        in_memory = min(plan[0].length, depth) * _voxels(plan[1:])
        return max(in_memory, most_voxels), _voxels(plan) * _windows(plan)

    return min(itertools.product(*options), key=cost)


def slab_thickness(shape: Sequence[int], thinnest: int, depth: float, most_voxels: float, is_cpu: bool) -> int:
    """For streaming a window of this (x, y, z) `shape`: a multiple of `thinnest`, or all of x.

    The `thinnest` slabs take the memory of a window that is `depth` voxels long. A GPU is fastest with as few slabs as
    fit, and a CPU with thin ones.
    """
    length, plane = shape[0], shape[1] * shape[2]
    planes_that_fit = most_voxels / plane
    thickness = length if length <= planes_that_fit else min(length - 1, thinnest * planes_that_fit / depth)
    if is_cpu:
        thickness = min(thickness, _SLAB_VOXELS_PER_THREAD * torch.get_num_threads() / plane)
    return length if thickness == length else max(1, int(thickness / thinnest)) * thinnest


def _voxels(plan: Sequence[Split]) -> int:
    return math.prod(split.length for split in plan)


def _windows(plan: Sequence[Split]) -> int:
    return math.prod(split.windows for split in plan)


class HaloInferer(SlidingWindowInferer):
    """MONAI's sliding-window inferer without seams: windows overlap by a halo, in which their output is discarded.

    The halo is the network's receptive radius, so the overlap and the blending cannot be set. The shipped networks are
    streamed through each window in slabs, as in streaming.py, so for them nearly every scan is one window.

    Args:
        roi_size: the largest window along each axis; -1 for any.
        gibibytes: the working memory on a CPU. A large scan or a wide halo gets more. On a GPU it is what is free,
            halved after each out-of-memory error.
        reduced_precision: use bfloat16 where the hardware has it.
        sw_batch_size, sw_device, device, progress: as in MONAI. The network goes to `sw_device` with the parts.
    """

    def __init__(
        self,
        roi_size: Sequence[int] | int = -1,
        gibibytes: float = 1.1,
        reduced_precision: bool = True,
        sw_batch_size: int = 1,
        sw_device: torch.device | str | None = None,
        device: torch.device | str | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(roi_size, sw_batch_size, sw_device=sw_device, device=device, progress=progress)
        self.gibibytes = gibibytes
        self.forward = FastInferer(reduced_precision)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, on_window: OnProgress | None = None, *_: Any, **__: Any) -> Tensor:
        shape, device = inputs.shape[2:], window_device(self.sw_device, inputs.device)
        limits = zip(ensure_tuple_rep(self.roi_size, 3), shape, strict=True)
        longest = [limit if limit > 0 else size for limit, size in limits]
        with placed(network, device), eval_mode(network):  # also in the midst of training, where fine-tuning judges it
            radius, grid, is_streamed = network.receptive_radius, network.grid, can_stream(network)
            thinnest = max(2, grid)  # even, for Winograd's pairs of planes
            depth = radius * thinnest / grid if is_streamed else math.inf
            most_voxels, failed = self._most_voxels(shape.numel(), network, device), None
            while True:
                plan = plan_windows(shape, radius, grid, most_voxels, longest, depth)
                window = [split.length for split in plan]
                thickness = window[0]
                if is_streamed:
                    thickness = slab_thickness(window, thinnest, depth, most_voxels, device.type == "cpu")
                if (plan, thickness) == failed:
                    raise torch.OutOfMemoryError("even the smallest parts do not fit")
                try:
                    return self._slide(inputs, network, plan, thickness, device, on_window)
                except torch.OutOfMemoryError:
                    most_voxels, failed = min(most_voxels, _voxels(plan)) / 2, (plan, thickness)

    def _most_voxels(self, voxels: int, network: Any, device: torch.device) -> float:
        each = network.bytes_per_voxel * self.sw_batch_size / (2 if self.forward.reduces(device) else 1)
        if device.type == "cuda":
            return min(0.8 * free_gpu_bytes(device) / each, _MOST_GPU_BYTES / network.bytes_per_voxel)
        memory = max(self.gibibytes * 2**30, min(_BYTES_PER_VOXEL_OF_THE_SCAN * voxels, _MOST_CPU_BYTES))
        return max(memory / each, (3 * network.receptive_radius) ** 3)  # smaller windows would be nearly all halo

    def _slide(
        self,
        inputs: Tensor,
        network: Any,
        plan: Sequence[Split],
        thickness: int,
        device: torch.device,
        on_window: OnProgress | None,
    ) -> Tensor:
        home, done = self.device or inputs.device, itertools.count(1)
        total = math.ceil(len(inputs) * _windows(plan) / self.sw_batch_size) * math.ceil(plan[0].length / thickness)

        def predict(batch: Tensor) -> Tensor:
            slabs, outputs = batch.split(thickness, 2), []
            with self.forward.settings(device):
                for output in stream(network, slabs, device) if len(slabs) > 1 else [network(batch.to(device))]:
                    outputs.append(output.to(home, torch.float32))
                    if on_window is not None:
                        on_window(next(done), total)
            return torch.cat(outputs, 2)

        if _windows(plan) == 1 and len(inputs) <= self.sw_batch_size:
            return predict(inputs)
        windows = copy.copy(self)  # threads may share this inferer
        windows.roi_size, windows.overlap = [split.length for split in plan], [split.overlap for split in plan]
        x, y, z = (split.weights().to(home) for split in plan)
        windows.roi_weight_map, windows.sw_device = x[:, None, None] * y[:, None] * z, home
        output = SlidingWindowInferer.__call__(windows, inputs, predict)
        assert isinstance(output, Tensor)
        return output
