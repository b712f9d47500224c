"""Principal components across the volumes of a series, (volume, x, y, z), whose noise has σ = 1."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional

from nexdenoise.physics.filters import blur, blur_variances, sample

_SLAB = 2**22  # values that are converted to float64 at a time
_LEAST_EXCESS = 1.02  # of a component's variance over the most that noise gives one (Marchenko and Pastur, 1967)
_FEWEST, MOST_COMPONENTS, _MOST_LOCAL = 3, 20, 4  # components that the network denoises
_ANGLES, _SWEEPS, _MOST_DETAILS = 17, 2, 15_000  # the effort of the search for a rotation
_KNEE = 4.0  # σ², from which a larger wavelet coefficient costs little more
_LEAST_GAIN = 0.3  # of cost, times the root of the number of coefficients; noise alone gains less by a rotation
_COST_OF_NOISE, _FAINT = 0.194, 0.02  # the mean cost of noise alone, and the least excess that counts as detail
_NO_SAVING = 0.95  # of the cost
_SIGNIFICANT = 4.5  # standard deviations


def principal_axes(volumes: Tensor) -> tuple[Tensor, Tensor]:
    """For (volume, …): each principal component's energy, and its (component, volume) weights. Strongest first."""
    products = torch.zeros(len(volumes), len(volumes), dtype=torch.float64, device=volumes.device)
    for part in volumes.flatten(1).split(max(1, _SLAB // len(volumes)), 1):
        products.addmm_(precise := part.double(), precise.T)  # the noise may lie 10⁴ below the signal
    energies, axes = torch.linalg.eigh(products)
    return energies.flip(0), axes.T.flip(0).to(volumes)


def project(axes: Tensor, volumes: Tensor) -> Tensor:
    """The (component, …) that the (component, volume) weights `axes` make of (volume, …)."""
    return torch.tensordot(axes, volumes, 1)


def axes_with_signal(volumes: Tensor, voxels: int, correlation: float) -> Tensor:
    """The (component, volume) weights of the components that hold more than noise, in the whole scan or in a spot.

    Args:
        volumes: (volume, x, y, z), in units of σ.
        voxels: how many were measured.
        correlation: how many voxels are worth one independent voxel.
    """
    energies, axes = principal_axes(volumes)
    noise = (
        min(voxels, float(energies[len(energies) * 3 // 4])) * (1 + math.sqrt(len(axes) * correlation / voxels)) ** 2
    )
    count = min(max(int((energies > _LEAST_EXCESS * noise).sum()), _FEWEST), MOST_COMPONENTS)
    if len(axes) > count + 1 and volumes.any():
        axes = torch.cat([axes[:count], _local_axes(volumes, axes[count:]) @ axes[count:]])
    return axes


def sparsest_mixture(components: Tensor) -> Tensor:
    """The rotation of (component, x, y, z) that leaves their detail in the fewest places, where it is easiest to keep.

    Principal components blend volumes that have little in common, such as those before and after a movement. The
    rotation is an orthogonal (component, component) matrix, found for one pair of components at a time.
    """
    details = _details(components)
    rotation = torch.eye(len(components)).to(details)
    angles = torch.linspace(-math.pi / 4, math.pi / 4, _ANGLES)[:-1]
    turns = torch.stack([angles.cos(), angles.sin(), -angles.sin(), angles.cos()], 1).view(-1, 2, 2).to(details)
    for pair in _SWEEPS * [list(pair) for pair in itertools.combinations(range(len(components)), 2)]:
        costs = _cost(turns @ details[pair]).sum((1, 2))
        if costs.min() < costs[_ANGLES // 2] - _LEAST_GAIN * math.sqrt(details.shape[1]):
            turn = turns[costs.argmin()]
            details[pair], rotation[pair] = turn @ details[pair], turn @ rotation[pair]
    return rotation


def is_full_rank(volumes: Tensor) -> bool:
    """Whether the volumes have detail, and no mixture of them holds it more sparsely than they do themselves."""
    components = project(principal_axes(volumes)[1], volumes)
    mixed = project(sparsest_mixture(components), components)
    after, before = (float(_cost(_details(one)).mean()) - _COST_OF_NOISE for one in (mixed, volumes))
    return before > _FAINT and after > _NO_SAVING * before


def _cost(details: Tensor) -> Tensor:
    """A measure of how many wavelet coefficients are large: the lower, the sparser."""
    return details.square().div_(_KNEE).log1p_()


def _details(components: Tensor) -> Tensor:
    """(component, place): Haar coefficients of two scales."""
    found = []
    for _ in range(2):
        bands = components[:, None]
        for axis in (2, 3, 4):
            if (pairs := bands.shape[axis] // 2) > 0:
                first, second = bands.narrow(axis, 0, 2 * pairs).unflatten(axis, (pairs, 2)).unbind(axis + 1)
                bands = torch.cat([first + second, first - second], 1) * 0.5**0.5
        components = bands[:, 0]
        found.append(sample(bands[:, 1:].flatten(1)[:, None, None], _MOST_DETAILS))
    return torch.cat(found, 1)


def _local_axes(volumes: Tensor, weak: Tensor) -> Tensor:
    """Mixtures of the `weak` axes that hold a local change, such as an activation, too small to show in the whole."""
    pooled = functional.avg_pool3d(volumes, [min(2, size) for size in volumes.shape[1:]], ceil_mode=True)
    smooth = blur(project(weak, pooled), 0.6)
    energy, is_measured = smooth.square().mean(0), pooled.any(0)
    # Noise is stronger at the faces, where fewer voxels are averaged.
    expected = blur_variances(energy, 0.6)
    expected *= (energy / expected)[is_measured].median() / (1 - 2 / (9 * len(weak))) ** 3
    limit = (1 - 2 / (9 * len(weak)) + _SIGNIFICANT * math.sqrt(2 / (9 * len(weak)))) ** 3  # Wilson and Hilferty
    changed = (smooth / expected.sqrt())[:, energy > limit * expected]
    energies, axes = principal_axes(changed)
    noise = limit * (math.sqrt(3 * changed.shape[1]) + math.sqrt(len(weak))) ** 2 / 3
    return axes[: min(int((energies > noise).sum()), _MOST_LOCAL)]
