"""Split each scan into training and validation parts, and cut pairs of patches from the former."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from nexdenoise.assessment.risk import RiskProbe
from nexdenoise.errors import Refusal
from nexdenoise.inference import Pipeline
from nexdenoise.io import FoundScan
from nexdenoise.networks import NoiseUNet
from nexdenoise.physics.noise.averaging import ALL_VALID, combine_repeats, first_of_two
from nexdenoise.physics.noise.floor import expected_magnitude
from nexdenoise.physics.phase.smooth import denoised_phase
from nexdenoise.physics.phase.unsteady import background_phase
from nexdenoise.physics.tissue import brightest_box
from nexdenoise.simulation.fields import chance, uniform
from nexdenoise.steps.context import KnownNoise
from nexdenoise.steps.zero_filling import to_acquired_grid
from nexdenoise.training.datasets import on_disk

_HELD_OUT_SHARE = 0.2
_LONGEST_HELD_OUT = 96  # voxels along any axis, so that validation takes seconds
_LEAST_TISSUE = 2000  # voxels, for validation
_PATCH_VOXELS = 32**3


@dataclass
class Piece:
    repeats: Tensor  # (repeat, x, y, z), aligned and scaled
    bias: Tensor | None  # the Rician bias of one magnitude repeat
    is_gaussian: bool  # as in NoiseModel


@dataclass
class SplitScans:
    pieces: list[Piece] = field(default_factory=list)
    held_out: list[RiskProbe] = field(default_factory=list)


def split_scans(scans: Sequence[FoundScan], pipeline: Pipeline, scratch_dir: str | Path) -> SplitScans:
    """Hold out a slab of each scan, a fifth of its longest axis, where it has most tissue.

    The `pipeline` aligns the repeats. The training parts are kept in temporary files in `scratch_dir`.
    """
    split = SplitScans()
    for found in scans:
        try:
            aligned = pipeline.align(found.load())
        except Refusal as refusal:
            source = str(found.sources[0])
            raise Refusal(str(refusal) if source in str(refusal) else f"{source}: {refusal}") from None
        result = pipeline.run_aligned(aligned)
        if result.context.is_zero_filled:  # learn on the grid that the network will see
            aligned = replace(to_acquired_grid(aligned, result.context.measured.values.shape), zero_filled=None)
            result = pipeline.run_aligned(aligned)
        repeats, pilot, noise, bias = aligned.values, result.working_image, result.context.measured.noise, None
        if not (repeats.is_complex() or noise.is_gaussian):
            bias = on_disk((expected_magnitude(pilot, noise.floor_sigma(), 1) - pilot).cpu(), scratch_dir)
        axis, box = _held_out_box(pilot.abs())
        # A voxel that some repeat lacks has no independent target, so it counts as not measured.
        repeats = repeats * aligned.valid.all(0)
        values = repeats[:, *box].contiguous()
        if values[0].numel() >= _LEAST_TISSUE:
            frame = replace(aligned.frame, measured=(values != 0).any(0), invalid=None)
            held = replace(aligned, values=values, frame=frame, validity=ALL_VALID, known_noise=KnownNoise())
            split.held_out.append(RiskProbe(held, pipeline.run_aligned(held)))
        repeats = on_disk(repeats.cpu(), scratch_dir)
        for part in (slice(0, box[axis].start), slice(box[axis].stop, None)):
            rest = (..., part, *[slice(None)] * (2 - axis))
            if repeats[rest].shape[axis + 1] >= 8:
                split.pieces.append(Piece(repeats[rest], None if bias is None else bias[rest], noise.is_gaussian))
    split.held_out = [held for held in split.held_out if held.tissue.sum() >= _LEAST_TISSUE]
    if not split.held_out or not split.pieces:
        raise Refusal(
            f"{scans[0].sources[0]}: too little tissue stands clear of the noise to judge new weights by. "
            "Give larger scans, or scans with more signal."
        )
    return split


def _held_out_box(image: Tensor) -> tuple[int, list[slice]]:
    longest = max(range(3), key=lambda axis: image.shape[axis])
    sides = [math.ceil(size * _HELD_OUT_SHARE) if axis == longest else size for axis, size in enumerate(image.shape)]
    return longest, brightest_box(image, [min(side, _LONGEST_HELD_OUT) for side in sides])


class RepeatPairs(Dataset):
    """Random patches: all repeats but one go in, and that one is the target. Its noise cannot be predicted."""

    def __init__(self, scans: SplitScans, network: NoiseUNet, count: int = 1000) -> None:
        self.pieces, self.network, self.count = scans.pieces, network, count
        self.sizes = torch.tensor([float(piece.repeats[0].numel()) for piece in self.pieces])
        # One shape for all, so that patches can be batched.
        smallest = [min(piece.repeats.shape[axis] for piece in self.pieces) for axis in (1, 2, 3)]
        side = math.isqrt(_PATCH_VOXELS // min(32, smallest[2]))
        self.shape = [min(side, smallest[0]), min(side, smallest[1]), min(32, smallest[2])]

    def __len__(self) -> int:
        return self.count

    @torch.no_grad()
    def __getitem__(self, index: int) -> dict[str, Any]:
        repeats, bias, is_gaussian = self._cut()
        inside = (repeats != 0).any(0)
        target, given = repeats[-1], repeats[:-1]
        image = first_of_two(repeats, inside) if len(given) == 1 else combine_repeats(given, inside)
        image, sigma = replace(image, noise=replace(image.noise, is_gaussian=is_gaussian)), image.noise.sigma
        channels, start = self.network.encode(image)
        if target.is_complex():
            target = (
                target * denoised_phase(image.values, background_phase(image.values, sigma)[0], sigma).conj()
            ).real
        correction = ((target - bias - start.values) / sigma).clamp(-50, 50)
        return {"image": channels, "label": torch.stack([correction, inside.float()])}

    def _cut(self) -> tuple[Tensor, Tensor, bool]:
        for _ in range(5):  # most of a volume is air
            piece = self.pieces[int(torch.multinomial(self.sizes, 1))]
            starts = [
                int(torch.randint(n - m + 1, ())) for n, m in zip(piece.repeats.shape[1:], self.shape, strict=True)
            ]
            box = [slice(start, start + size) for start, size in zip(starts, self.shape, strict=True)]
            repeats = piece.repeats[:, *box]
            if repeats[0].abs().mean() > uniform(0, 0.3):
                break
        bias = torch.zeros(self.shape) if piece.bias is None else piece.bias[*box]
        # Flipping all three axes at once is the only flip that keeps every noise spectrum.
        mirrored = [-3, -2, -1] if chance(0.5) else []
        device = self.network.device
        shuffled = repeats[torch.randperm(len(repeats))]
        return shuffled.flip(mirrored).to(device), bias.flip(mirrored).to(device), piece.is_gaussian
