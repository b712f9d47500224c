"""Find the rigid motion between two magnitude volumes, by robust least squares from coarse voxels to fine ones."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.complex_parts import TINY
from nexdenoise.physics.filters import average_to, blur, blur_variance, sample
from nexdenoise.physics.tissue import tissue_of

_COARSEST = 20  # voxels along the longest axis
_MOST_VOXELS = 2_500_000  # at the finest level
_POINTS, _FEWEST_POINTS = 50_000, 3000  # in all, and for a slice
_WIDTH = 1.0  # of each level's blur, in its voxels
_SHORTEST_AXIS = 8  # along a shorter one, motion is not measured
_MOST_STEPS, _SETTLED = 30, 0.003  # voxels a step
_LEAST_OVERLAP = 0.3
_WELL_INSIDE = 0.8  # the share of a blurred voxel that is not zeroed
_CLEARLY_BETTER = 0.15  # the share by which one pose's misfit must be below another's
# The misfit that a motion must remove: in the noise variances of one independent point, and as a share of all.
_SIGNIFICANT, _LEAST_EXPLAINED, _EXPLAINED_PER_VOXEL = 40.0, 0.02, 0.15
_LEAST_EXPLAINED_BY_A_SLICE = 0.3  # it has so little anatomy that motion through it can look like motion within it


@dataclass(frozen=True)
class Motion:
    """The second volume has at `rotation @ p + shift` what the first has at p, in mm from their centre.

    There is one motion for the whole volume, or one within each slice along the last axis.
    """

    rotation: Tensor  # (1 or slice, 3, 3)
    shift: Tensor  # (1 or slice, 3)
    millimetres: float  # root mean square over the tissue, as are `voxels`
    voxels: float
    degrees: float
    across_slices: float = 0.0  # the part of `voxels` along the last axis


def find_motion(first: Tensor, second: Tensor, spacing: Sequence[float], within_slices: bool) -> Motion | None:
    """The rigid motion of the second (x, y, z) magnitude from the first, or None if none stands out from the noise.

    `spacing` is the voxel size in mm. With `within_slices`, each slice along the last axis moves only in its plane.
    """
    pyramid = _Pyramid(first, second, spacing, within_slices)
    if not pyramid.shapes or not (within_slices or any(pyramid.level(end).shows_motion() for end in (-1, 0))):
        return None
    levels = [pyramid.level(index) for index in range(len(pyramid.shapes))]
    finest, still = levels[-1], torch.eye(4, device=first.device).repeat(len(levels[0].places), 1, 1)
    pose, far = (levels[0].fit(start, together=True) for start in (still, levels[0].best_shift()))
    # Along a featureless axis, any far pose is as good as the near one.
    if levels[0].misfit(far, pose).sum() < (1 - _CLEARLY_BETTER) * levels[0].misfit(pose, far).sum():
        pose = far
    for level in levels[1:]:
        pose = level.fit(pose, together=True)
    for axis in range(3):  # along an axis without features, such as a cylinder's, the fit drifts for no gain
        nearer = pose.clone()
        nearer[:, axis, 3] = 0
        if (
            abs(pose[0, axis, 3]) > finest.step[axis]
            and not finest.is_better(pose, nearer, _CLEARLY_BETTER, together=True).all()
        ):
            pose = nearer
    # True motion of several voxels removes much of the misfit. A fit misled by unequal noise floors removes little.
    least = min(max(_LEAST_EXPLAINED, _EXPLAINED_PER_VOXEL * _rms(finest.displacement(pose) / finest.step)), 0.25)
    if not finest.is_better(pose, still, least, together=True).all():
        pose = still
    if len(pose) > 1:
        own = pose
        for level in levels[-3:]:
            own = level.fit(own, together=False)
        pose = own.where(finest.is_better(own, pose, _LEAST_EXPLAINED_BY_A_SLICE, together=False)[:, None, None], pose)
    if torch.equal(pose, still):
        return None
    rotation, shift = pose[:, :3, :3], pose[:, :3, 3]
    displacement = finest.displacement(pose)
    angles = torch.linalg.matrix_norm(rotation - still[:, :3, :3]).div(8**0.5).clamp_max(1).asin() * 2
    millimetres, voxels = (displacement / unit for unit in (1, displacement.new_tensor(spacing)))
    return Motion(
        rotation, shift, _rms(millimetres), _rms(voxels), math.degrees(_rms(angles[:, None])), _rms(voxels[:, 2:])
    )


def about_their_middle(motions: Sequence[Motion | None]) -> list[Motion]:
    """Small motions from the first repeat, or None for none, as motions from the mean position of all."""
    found = [motion for motion in motions if motion is not None]
    still = Motion(torch.eye(3).to(found[0].shift).expand_as(found[0].rotation), 0 * found[0].shift, 0, 0, 0)
    poses = [motion or still for motion in motions]
    turn = torch.stack(torch.broadcast_tensors(*(pose.rotation for pose in poses))).mean(0) - still.rotation
    shift = torch.stack(torch.broadcast_tensors(*(pose.shift for pose in poses))).mean(0)
    return [replace(pose, rotation=pose.rotation - turn, shift=pose.shift - shift) for pose in poses]


def _rms(vectors: Tensor) -> float:
    return float(vectors.square().sum(-1).mean().sqrt())


def _positions(index: Tensor, shape: Sequence[int]) -> Tensor:
    """(…, 3) from flat indices. `torch.unravel_index` would spend half a second on importing SymPy."""
    return torch.stack([index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)], -1)


class _Pyramid:
    """The two volumes at several voxel sizes, from coarse to fine. A level is made when it is first needed."""

    def __init__(self, first: Tensor, second: Tensor, spacing: Sequence[float], within_slices: bool) -> None:
        self.free = [
            size >= _SHORTEST_AXIS and not (within_slices and axis == 2) for axis, size in enumerate(first.shape)
        ]
        self.extents = [size * step for size, step in zip(first.shape, spacing, strict=True)]
        self.within_slices, self.levels = within_slices, dict[int, _Level]()
        self.shapes: list[list[int]] = []
        if not any(self.free):
            return
        longest, millimetres = max(itertools.compress(self.extents, self.free)), min(spacing)
        while not self.shapes or millimetres < math.sqrt(2) * longest / _COARSEST:
            shape = [
                min(size, max(_SHORTEST_AXIS, round(extent / millimetres))) if is_free else size
                for size, extent, is_free in zip(first.shape, self.extents, self.free, strict=True)
            ]
            if math.prod(shape) <= _MOST_VOXELS or millimetres > longest / _COARSEST:
                self.shapes.insert(0, shape)
                millimetres *= 1.5
            millimetres *= 4 / 3
        pair = torch.stack([first, second])
        self.filled = None if pair.count_nonzero() == pair.numel() else average_to((pair != 0).float(), self.shapes[-1])
        self.pair = average_to(pair, self.shapes[-1])

    def level(self, index: int) -> "_Level":
        if (index := index % len(self.shapes)) not in self.levels:
            pair, filled = (
                one if one is None else average_to(one, self.shapes[index]) for one in (self.pair, self.filled)
            )
            self.levels[index] = _Level(pair, filled, self.extents, self.free, self.within_slices)  # type: ignore[arg-type]
        return self.levels[index]


class _Level:
    """One level of the pyramid: two blurred volumes, compared where the first has its steepest gradients.

    A pose is a (batch, 4, 4) rigid transform in mm. The batch is the slices if they move apart, and else one volume.
    """

    def __init__(
        self, pair: Tensor, filled: Tensor | None, extents: Sequence[float], free: Sequence[bool], within_slices: bool
    ) -> None:
        widths = (_WIDTH * free[0], _WIDTH * free[1], _WIDTH * free[2])
        steps = [extent / size for extent, size in zip(extents, pair.shape[1:], strict=True)]
        pair, usable = blur(pair, widths), torch.ones_like(pair, dtype=torch.bool)
        if filled is not None:  # the edge of a mask or of zeroed slices need not have moved with the anatomy
            filled = blur(filled, widths)
            pair, usable = pair / (filled + TINY) * (filled > 0.05), filled > _WELL_INSIDE
        self.anatomy, self.within_slices = pair[0], within_slices
        pair, usable = self._as_batch(pair), self._as_batch(usable)
        self.first, self.second, shape = pair[0], pair[1].where(usable[1], torch.nan), pair.shape[2:]
        margins = [
            1.5 * _WIDTH * is_free * (size >= 2 * _SHORTEST_AXIS) for size, is_free in zip(shape, free, strict=True)
        ]
        self.step, self.free, self.size, self.margin = pair.new_tensor([steps, free, shape, margins])

        # The candidates are spread evenly, and lie far enough inside to have neighbours.
        borders = [math.ceil(margin + is_free) for margin, is_free in zip(margins, free, strict=True)]
        index = torch.arange(shape.numel(), device=pair.device).view(shape)
        index = index[tuple(slice(border, size - border) for border, size in zip(borders, shape, strict=True))]
        count, inner = max(_FEWEST_POINTS, _POINTS // len(self.first)), index.numel()
        index, flat = sample(index, 3 * count), self.first.flatten(1)
        density, strides = len(index) / inner, [shape[1] * shape[2] * free[0], shape[2] * free[1], int(free[2])]
        gradient = torch.stack([flat[:, index + stride] - flat[:, index - stride] for stride in strides], -1)
        gradient *= usable[0].flatten(1)[:, index, None] / (2 * self.step)
        steepest = gradient.square().sum(-1).topk(min(count, len(index)), sorted=False).indices
        gradient, self.index = gradient.take_along_dim(steepest[..., None], 1), index[steepest]
        self.places = (_positions(self.index, shape) - (self.size - 1) / 2) * self.step
        self.values = self._at_points(self.first.where(usable[0], torch.nan))
        turns = torch.linalg.cross(self.places, gradient) * self.free.roll(1) * self.free.roll(2)
        # A change of gain or of the noise floor is no motion.
        self.brightness = torch.stack([self.values.nan_to_num(), torch.ones_like(self.values)], -1)
        self.columns = torch.cat([gradient, turns, self.brightness], -1)
        self.independent = min(1.0, blur_variance(shape, widths) / density)  # share of the points

    def shows_motion(self) -> bool:
        """Whether a small motion, to first order, explains even half as much as one that counts would have to."""
        difference = self.values - self._at_points(self.second)
        weights = (1 + (difference / _outlier_scale(difference, True)).square()).reciprocal().nan_to_num()
        terms = torch.cat([self.columns, difference.nan_to_num()[..., None]], -1)[0].double()
        products = ((terms * weights[0, :, None]).T @ terms).cpu()
        # What is left of the difference once the brightness is fitted, and once the motion is too.
        still, moved = (
            products[8, 8] - products[8, at:8] @ products[at:8, at:8].pinverse(1e-12) @ products[at:8, 8]
            for at in (6, 0)
        )
        points = self.values.shape[1] * self.independent
        return bool(still - moved > still * max(_LEAST_EXPLAINED, _SIGNIFICANT / (_SIGNIFICANT + points)) / 2)

    def displacement(self, pose: Tensor) -> Tensor:
        """Of each point in the tissue, in mm."""
        in_tissue = self._at_points(self._as_batch(tissue_of(self.anatomy)))
        return (self.places @ pose[:, :3, :3].mT + pose[:, None, :3, 3] - self.places)[in_tissue | ~in_tissue.any()]

    def _as_batch(self, volumes: Tensor) -> Tensor:
        return volumes.movedim(-1, -3)[..., None] if self.within_slices else volumes.unsqueeze(-4)

    def _at_points(self, batch: Tensor) -> Tensor:
        return batch.flatten(1).gather(1, self.index)

    def best_shift(self) -> Tensor:
        """The pose at the peak of the cross-correlation, for motion beyond the reach of small steps."""
        first, second = (volume.nan_to_num() for volume in (self.first, self.second))
        first, second = (torch.fft.fftn(volume - volume.mean(), dim=(1, 2, 3)) for volume in (first, second))
        correlation = torch.fft.ifftn((second * first.conj()).sum(0)).real
        peak = _positions(correlation.argmax(), correlation.shape)
        pose = torch.eye(4, device=peak.device).repeat(len(self.first), 1, 1)
        pose[:, :3, 3] = ((peak + self.size // 2) % self.size - self.size // 2) * self.step * self.free
        return pose

    def fit(self, pose: Tensor, together: bool) -> Tensor:
        """Refine a pose by inverse compositional Gauss–Newton steps, for all slices `together` or for each.

        Only the first volume's gradients are used, so interpolation of the second's noise does not bias the result.
        """
        brightness = torch.zeros_like(self.brightness[:, 0])
        for _ in range(_MOST_STEPS):
            difference = self._difference(pose) - (self.brightness @ brightness[..., None])[..., 0]
            weights = (1 + (difference / _outlier_scale(difference, together)).square()).reciprocal().nan_to_num()
            update = _least_squares(self.columns, difference.nan_to_num(), weights, together).expand(len(pose), -1)
            shift, turn, brighter = update.split([3, 3, 2], -1)
            generator = torch.zeros_like(pose)
            generator[:, :3, :3] = torch.linalg.cross(torch.eye(3, device=pose.device)[None], turn[:, None])
            generator[:, :3, 3] = shift
            pose, brightness = pose @ torch.linalg.matrix_exp(generator), brightness + brighter
            if max((shift / self.step).abs().max(), turn.abs().max() * self.size.max() / 3) < _SETTLED:
                break
        return pose

    def misfit(self, pose: Tensor, rival: Tensor, together: bool = True) -> Tensor:
        """For each slice, the robust squared difference at the points that both poses cover."""
        differences = torch.stack([self._difference(pose), self._difference(rival)])
        covered = differences.isfinite().all(0)
        for difference in differences:
            gain = _least_squares(self.brightness, difference.nan_to_num(), covered.float(), together)
            difference.sub_((self.brightness @ gain[..., None])[..., 0]).masked_fill_(~covered, torch.nan)
            # The gain scales the first volume's noise too, so a pose that only lowers the contrast would seem better.
            difference /= (1 - gain[:, :1]).clamp(0.7, 1)
        scale = torch.minimum(*(_outlier_scale(difference, together) for difference in differences))
        misfit = (differences[0] / scale).square().log1p().nansum(1)
        overlap = self._difference(pose).isfinite().sum() / self.values.isfinite().sum()
        return misfit if overlap > _LEAST_OVERLAP else misfit + torch.inf

    def is_better(self, pose: Tensor, rival: Tensor, least_share: float, together: bool) -> Tensor:
        """Whether `pose` has a lower misfit than its `rival`, both significantly and by `least_share` of it."""
        ours, theirs = self.misfit(pose, rival, together), self.misfit(rival, pose, together)
        points = self.values.shape[1] * self.independent
        if together:
            ours, theirs, points = ours.sum(), theirs.sum(), points * len(ours)
        return 1 - ours / (theirs + TINY) > max(least_share, _SIGNIFICANT / (_SIGNIFICANT + points))

    def _difference(self, pose: Tensor) -> Tensor:
        """First less second, and NaN where either has no value."""
        voxels = (self.places @ pose[:, :3, :3].mT + pose[:, None, :3, 3]) / self.step
        grid = (2 * voxels / self.size).flip(-1)[:, None, None]
        moved = functional.grid_sample(self.second[:, None], grid, "bilinear", "border", align_corners=False)
        covered = (voxels.abs() <= (self.size - 1) / 2 - self.margin + 0.01).all(-1)
        return (self.values - moved.flatten(1)).where(covered, torch.nan)


def _outlier_scale(difference: Tensor, together: bool) -> Tensor:
    """About 3 σ, for Cauchy's weights."""
    sizes = difference[:, ::4].abs()
    return 4.5 * (sizes.nanmedian() if together else sizes.nanmedian(1, keepdim=True).values) + 1e-6


def _least_squares(columns: Tensor, target: Tensor, weights: Tensor, together: bool) -> Tensor:
    weighted = (columns * weights[..., None]).mT
    normal, projected = (weighted @ columns).double(), (weighted @ target[..., None]).double()
    if together:
        normal, projected = normal.sum(0, keepdim=True), projected.sum(0, keepdim=True)
    normal += torch.diag_embed(1e-4 * normal.diagonal(dim1=1, dim2=2) + 1e-12)
    return torch.linalg.solve(normal, projected)[..., 0].float()
