"""Fit a smooth field to weighted observations. Unlike a blur, it carries slopes on into places that have none."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nexdenoise.physics.filters import apply_separable

_SPANS = 6  # between knots, along an axis
_SCALES = ((4.0, 0.2), (1.5, 0.04), (0.01, 0.01))  # of the prior: lengths in knots, and standard deviations


class SmoothFit:
    """A Gaussian process for the logarithm of a coil's sensitivity, as cubic B-splines; in float64, on the CPU."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.spans = [min(_SPANS, math.ceil(size / 2)) for size in shape]
        self.splines = self._splines(shape)
        self.pairs = [(one[:, None] * one).flatten(0, 1) for one in self.splines]
        knots = torch.cartesian_prod(*(torch.arange(len(one)).double() for one in self.splines))
        distance = torch.cdist(knots, knots)
        prior = 1 + sum(spread**2 * torch.exp(-0.5 * (distance / length) ** 2) for length, spread in _SCALES)
        self.precision = torch.linalg.inv(prior)

    def _splines(self, shape: Sequence[int]) -> list[Tensor]:
        """For each axis, (knot, place)."""
        splines = []
        for size, spans in zip(shape, self.spans, strict=True):
            away = ((torch.arange(size).double() + 0.5) / size * spans - torch.arange(-1, spans + 2)[:, None]).abs()
            splines.append(((2 - away).clamp_min(0) ** 3 - 4 * (1 - away).clamp_min(0) ** 3) / 6)
        return splines

    def coefficients(self, weighted_values: Sequence[Tensor], weights: Tensor) -> Tensor:
        """For each set of values. `weights` are their inverse variances."""
        x, y, z = counts = [len(one) for one in self.splines]
        normal = apply_separable(weights, self.pairs).view(x, x, y, y, z, z).permute(0, 2, 4, 1, 3, 5)
        system = normal.reshape(self.precision.shape) + self.precision
        sums = apply_separable(torch.stack(list(weighted_values)), self.splines).flatten(1)
        return torch.linalg.solve(system, sums.T).T.unflatten(1, counts)

    def field(self, coefficients: Tensor, shape: Sequence[int]) -> Tensor:
        """On any grid over the same field of view."""
        return apply_separable(coefficients, [one.T.to(coefficients) for one in self._splines(shape)])
