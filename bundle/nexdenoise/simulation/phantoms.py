"""Generated noise-free (x, y, z) volumes, scaled to about 1, and other contrasts of a given anatomy."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nexdenoise.physics.filters import blur
from nexdenoise.simulation.fields import chance, coordinates, log_uniform, smooth_field, uniform


def knee_phantom(shape: Sequence[int] = (96, 96, 96)) -> Tensor:
    """A fat-suppressed proton-density knee. The axes run to the right, the front and the head."""
    size = max(shape)
    x, y, z = (
        2 * axis / length + 0.025 * smooth_field(shape, size / 4)
        for axis, length in zip(coordinates(shape), shape, strict=True)
    )
    fibres = smooth_field(shape, (2.0, 2.0, 14.0))
    trabeculae = smooth_field(shape, 1.6)

    def depth(centre: Sequence[float], radii: Sequence[float]) -> Tensor:
        """About the distance below an ellipsoid's surface."""
        terms = [((axis - at) / radius).square() for axis, at, radius in zip((x, y, z), centre, radii, strict=True)]
        return (1 - torch.stack(terms).sum(0).sqrt()) * min(radii)

    leg = depth((0, 0, 0), (0.86, 0.88, 9))
    condyles = torch.maximum(*(depth((side, 0, 0.3), (0.26, 0.38, 0.26)) for side in (-0.23, 0.23)))
    femur = torch.maximum(condyles, depth((0, 0.06, 1.0), (0.27, 0.24, 0.75)))
    plateau = torch.maximum(depth((0, 0, -0.2), (0.5, 0.36, 0.3)), depth((0, 0.04, -0.9), (0.24, 0.22, 0.75)))
    tibia = torch.minimum(plateau, -0.1 - z)
    bone = torch.stack([femur, tibia, depth((0, 0.6, 0.38), (0.22, 0.1, 0.22))]).amax(0)
    joint = depth((0, 0.12, 0.14), (0.6, 0.56, 0.36))
    rim = ((x.abs() - 0.23).square() + (0.75 * y).square()).sqrt()
    meniscus = torch.minimum(0.45 * (rim - 0.14) - (z + 0.02).abs(), 0.3 - rim)
    ligament = 0.045 - (x.square() + (y + 0.9 * z).square()).sqrt() - (z.abs() > 0.25).float()
    layers: list[tuple[Tensor, Tensor | float]] = [
        (leg, 0.2 + 0.03 * smooth_field(shape, 3.0)),  # fat
        (leg - 0.1, 0.42 + 0.04 * fibres - 0.14 * torch.exp(-(smooth_field(shape, (18, 18, 70)) / 0.12).square())),
        (joint, 0.26 + 0.03 * smooth_field(shape, 4.0)),  # fat pad
        (torch.minimum(joint - 0.04, bone + 0.13), 1.0),  # fluid
        (torch.minimum(joint, bone + 0.06), 0.66),  # cartilage
        (meniscus, 0.1),
        (ligament, 0.16 + 0.04 * fibres),
        (bone, 0.05),  # cortex
        (bone - 0.025, 0.22 + 0.035 * trabeculae),  # marrow
    ]
    image = torch.zeros(tuple(shape))
    for inside, value in layers:
        image += torch.sigmoid(inside * size * 2) * (value - image)
    return (image * torch.exp(0.08 * smooth_field(shape, size / 2))).clamp_min(0)


def shapes_phantom(side: int = 128, count: int = 500) -> Tensor:
    """Overlapping ellipsoids, boxes, rods and sheets of all sizes: sharp edges and flat regions with no noise."""
    image = torch.full((side,) * 3, uniform(0, 0.5))
    texture = smooth_field(image.shape, log_uniform(2, 8))
    for radius in sorted((log_uniform(2, side / 3) for _ in range(count)), reverse=True)[count // 12 :]:
        centre = torch.randint(side, (3,)).tolist()
        box = tuple(slice(max(0, at - int(1.5 * radius) - 1), at + int(1.5 * radius) + 2) for at in centre)
        region = image[box]
        rotation = torch.eye(3) if chance(0.2) else torch.linalg.qr(torch.randn(3, 3))[0]
        radii = torch.tensor([radius * (uniform(0.5, 1) if chance(0.7) else uniform(0.03, 0.3)) for _ in range(3)])
        axes = [torch.arange(side)[along] - float(at) for along, at in zip(box, centre, strict=True)]
        local = torch.stack(torch.meshgrid(axes, indexing="ij"), -1) @ rotation
        outside = (local.abs() - radii).amax(-1) if chance(0.3) else ((local / radii).norm(dim=-1) - 1) * radii.min()
        value = 0.0 if chance(0.15) else uniform(0.05, 1.1)
        filling = value * (1 + (log_uniform(0.01, 0.2) if chance(0.5) else 0) * texture[box])
        region += torch.sigmoid(-outside * uniform(3, 8)).round(decimals=4) * (filling - region)
    return image.clamp_min(0)


def add_small_features(clean: Tensor, contrast: float) -> Tensor:
    """Add seven bright or dark spots and thin sheets, of 1 to 5 times `contrast`, to the tissue of (..., x, y, z)."""
    x, y, z = coordinates(clean.shape[-3:])
    change = torch.zeros_like(clean)
    for _ in range(7):
        dx, dy, dz = (axis - uniform(-0.5, 0.5) * axis.numel() for axis in (x, y, z))
        distance = (dx.square() + dy.square() + dz.square()).sqrt()
        if chance(0.65):
            inside = uniform(0.5, 2.8) - distance
        else:
            normal = torch.nn.functional.normalize(torch.randn(3) ** 3, dim=0)  # often near an axis
            off_plane = (normal[0] * dx + normal[1] * dy + normal[2] * dz).abs()
            inside = torch.minimum(uniform(0.4, 0.9) - off_plane, uniform(2.5, 9) - distance)
        change += (inside + 0.5).clamp(0, 1) * contrast * uniform(1, 5) * (1 if chance(0.5) else -1)
    return (clean + change * (clean > 0.08)).clamp_min(0)


def without_own_noise(magnitude: Tensor) -> Tensor:
    """Blur away a real scan's noise and zero its background, then restore sharp edges and a fine texture."""
    smooth, steps = (blur(magnitude, uniform(0.6, 1.1)) - uniform(0.02, 0.1)).clamp_min(0), uniform(10, 40)
    for _ in range(int(uniform(0, 4))):
        smooth = smooth - torch.sin(steps * smooth) / steps
    lengths = [log_uniform(1.5, 4) * (uniform(1, 6) if chance(0.2) else 1) for _ in range(3)]
    return smooth * torch.exp(log_uniform(0.01, 0.2) * smooth_field(smooth.shape, lengths))


def signed_view(magnitude: Tensor) -> Tensor:
    """What a real part, an imaginary part, a subtraction or a principal component may show of this anatomy."""
    if chance(0.15):
        return magnitude * (1 if chance(0.6) else -1)
    if chance(0.06):
        return torch.zeros_like(magnitude)
    smooth = blur(magnitude, uniform(0.3, 0.8))  # the steps below would amplify the scan's own noise
    view = magnitude * torch.cos(uniform(1.5, 7) * smooth + uniform(0, 2 * math.pi))  # each tissue has its own value
    if chance(0.2):  # a high-pass filtered phase
        view = 2 * (view - blur(view, uniform(1.5, 5)))
    elif chance(0.25):  # motion
        view = sum((uniform(-2, 2) * _backward_difference(smooth, axis) for axis in range(3)), torch.zeros(()))
    elif chance(0.15):  # a few spots, such as of activation
        view = add_small_features(torch.ones_like(view), 0.15) - 1
    if chance(0.4):
        view = view * smooth_field(view.shape, log_uniform(3, 30))
    return view * (log_uniform(0.05, 1) if chance(0.6) else 1)


def _backward_difference(volume: Tensor, axis: int) -> Tensor:
    return volume.diff(dim=axis, prepend=volume.narrow(axis, 0, 1))
