"""What one run of the pipeline gives: the image, and all that was found on the way."""

import statistics
from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from nexdenoise.findings import Findings, NoiseFindings
from nexdenoise.physics.complex_parts import join_complex, modulus
from nexdenoise.physics.filters import blur
from nexdenoise.physics.noise.estimators import filled_in
from nexdenoise.physics.noise.zero_filling import map_on_grid
from nexdenoise.physics.tissue import median_in_tissue
from nexdenoise.steps import Context


@dataclass(frozen=True)
class Result:
    """`image`, `average` and `noise_map` are in the scan's units: (x, y, z), or (volume, x, y, z) for a series.

    Attributes:
        pred: as the last step of `postprocessing` left it.
        context: as the steps left it.
    """

    pred: Tensor
    context: Context

    @property
    def working_image(self) -> Tensor:
        """The (x, y, z) result of repeats, in their working frame."""
        assert self.context.result is not None
        return self.context.result[0]

    @property
    def tensor(self) -> Tensor:
        """`image` as a tensor."""
        image = torch.as_tensor(self.pred).as_subclass(Tensor).cpu()
        return self._shaped(join_complex(image.float()) if self.working_image.is_complex() else image)

    @property
    def image(self) -> np.ndarray:
        return self.tensor.numpy()

    @property
    def average(self) -> np.ndarray:
        """The image at strength 0."""
        average = self.context.average
        average = modulus(average) if average.is_complex() and not self.working_image.is_complex() else average
        return self._shaped(self.context.frame.restore(average)).cpu().numpy()

    @property
    def noise_map(self) -> np.ndarray:
        """σ of one component of the average."""
        maps = torch.stack([self.working_sigma(volume) for volume in range(len(self.context.average))])
        return self._shaped(self.context.frame.restore(maps, keep_background=False)).cpu().numpy()

    def working_sigma(self, volume: int = 0) -> Tensor:
        """One volume of `noise_map`, in the working frame."""
        measured = self.context.measured
        sigma = filled_in(measured.noise.component_sigma(volume) * self._unweighting, measured.inside)
        return blur(map_on_grid(sigma, self.working_image.shape), 0.8) if self.context.is_zero_filled else sigma

    @property
    def findings(self) -> Findings:
        context, frame = self.context, self.context.frame
        measured, noise = context.measured, context.measured.noise
        sigma = replace(noise, factors=None).component_sigma()
        typical = median_in_tissue(sigma, measured.volumes[0], measured.inside) * self._unweighting * frame.scale
        factors = [1.0] if noise.factors is None else noise.factors.flatten().tolist()
        sigmas = [typical * factor * count**0.5 for factor, count in zip(factors, context.counts, strict=True)]
        found = NoiseFindings(
            volume_sigmas=tuple(sigmas),
            sigma=statistics.median_low(sigmas),
            source=context.source,
            coils=noise.coils if context.is_magnitude else None,
            is_signed=frame.is_signed,
            acquired_matrix=tuple(frame.to_scan_axes(sigma).shape) if context.is_zero_filled else None,
            background=frame.background and frame.background[1],
            noise_left=context.noise_left,
        )
        affine = self.pred.affine.numpy() if isinstance(self.pred, MetaTensor) else frame.affine
        return Findings(context.changes, found, affine)

    @property
    def _unweighting(self) -> float:
        """The noise of the repeats' plain average over that of their weighted one."""
        weights = self.context.measured.noise.weights
        return sum(1 / weight for weight in weights) ** 0.5 / len(weights)

    def _shaped(self, volumes: Tensor) -> Tensor:
        return volumes if self.context.is_series else volumes[0]
