"""Estimate smooth phase, and remove the drift of phase between repeats."""

import functools
import math

import torch
from torch import Tensor

from nexdenoise.physics.complex_parts import TINY, modulus, power, unit
from nexdenoise.physics.filters import Widths, blur, blur_variance, sample
from nexdenoise.physics.noise.estimators import rough_sigma
from nexdenoise.physics.slabs import voxelwise
from nexdenoise.physics.tissue import median_in_tissue
from nexdenoise.scan import FEW_SLICES

_SIGNIFICANT = 3.0**2  # in noise variances
_MEDIAN_OF_SQUARED_NORMAL = 0.455
_COHERENT = 0.6  # the correlation of phase across slices, over that within them, from which slices agree


def smooth_phase(image: Tensor, sigma: Tensor | None = None) -> Tensor:
    """Unit phasors that follow the phase of a complex (x, y, z) `image`, but not its noise.

    `sigma` is the map of the noise in one component. By default one value is estimated.
    """
    if sigma is None:
        sigma = (1.5 * rough_sigma(modulus(image))).expand(image.shape)
    flat, ramps, slice_axis, coherent = _without_ramps(image.clone())
    stages = [(2.0, 2.0, 2.0), (1.0, 1.0, 1.0)] if coherent else [_in_plane(w, slice_axis) for w in (3, 1.2)]
    return _turn(_follow(flat, sigma, stages), ramps)


def wide_phase(image: Tensor) -> Tensor:
    """As `smooth_phase`, but so smooth that local fields, as around a vein, stay in the image."""
    flat, ramps, slice_axis, coherent = _without_ramps(image.clone())
    return _turn(unit(_mean_of_others(flat, (3.0, 3.0, 3.0) if coherent else _in_plane(4.0, slice_axis))), ramps)


def closer_phase(image: Tensor, smooth: Tensor) -> Tensor:
    """Refine the phasors `smooth` within each slice of the last axis, where phase changes quickly across slices."""
    return unit(_mean_of_others(image * smooth.conj(), _in_plane(4.0, 2))).mul_(smooth)


def align_phase(repeat: Tensor, first: Tensor) -> None:
    """Rotate a complex (x, y, z) `repeat`, in place, onto the phase of `first`, where their difference is smooth."""
    sigma = blur(voxelwise(lambda a, b: (modulus(a) - modulus(b)).square_() * (a * b != 0), first, repeat), 3.0)
    # The σ of the product of the two. Magnitudes do not depend on the drift, but in air their difference has only
    # half of the noise's power, hence the factor 0.7 in place of 0.5.
    voxelwise(lambda v, a, b: (power(a).add_(power(b)) * v * 0.7).sqrt_(), sigma, first, repeat, out=sigma)
    flat, ramps, slice_axis, coherent = _without_ramps(voxelwise(lambda a, b: a * b.conj(), first, repeat))
    widest = (5.0, 5.0, 5.0) if coherent else _in_plane(8.0, slice_axis)
    stages = [widest, _in_plane(2.5, slice_axis)]
    _turn(repeat, ramps)
    # The smoothest part is removed first, since a mean is biased where phase curves or tissue ends. Then each slice's
    # own offset is, since the phase of 2D slices jitters even where they agree.
    in_plane = [axis for axis in range(3) if axis != slice_axis]
    _move_phase(_mean_of_others(flat, widest), flat, repeat)
    _move_phase(flat.sum(in_plane, keepdim=True), flat, repeat)
    repeat *= _follow(flat, sigma, stages)


def _move_phase(estimate: Tensor, source: Tensor, target: Tensor) -> None:
    """Take the phase of `estimate` out of `source` and put it into `target`. All three change."""
    target *= estimate.add_(1e-15).sgn_()
    source *= estimate.conj_physical_()


def drift_degrees(before: Tensor, after: Tensor) -> float:
    """The median angle, over the tissue, between a complex (x, y, z) image `before` and `after` its alignment."""
    turn = sample(before, 20_000) * sample(after, 20_000).conj()
    turn = turn.cpu()[None, None]
    return math.degrees(median_in_tissue(turn.angle().abs(), turn.abs().sqrt()))


def denoised_phase(image: Tensor, smooth: Tensor, sigma: Tensor) -> Tensor:
    """Unit phasors: `smooth` where the complex `image` departs from it only by noise, and elsewhere the image's own.

    All are (x, y, z), and `sigma` is the noise of one component.
    """

    def blend(image: Tensor, smooth: Tensor, departure: Tensor, around: Tensor) -> Tensor:
        return _blend(image * smooth.conj(), torch.maximum(around / 2, departure / _SIGNIFICANT)).mul_(smooth)

    departure = voxelwise(lambda z, u, s: _departure(z * u.conj()) / s.square(), image, smooth, sigma)
    return voxelwise(blend, image, smooth, departure, blur(departure, 1.0))


def _in_plane(width: float, slice_axis: int) -> Widths:
    return (width * (slice_axis != 0), width * (slice_axis != 1), width * (slice_axis != 2))


def _without_ramps(field: Tensor) -> tuple[Tensor, list[Tensor], int, bool]:
    """Take the linear phase out of `field`, in place.

    Returns:
        The field; the ramps, as factors; the axis along which neighbours agree least in phase, which is taken for
        that of the slices; and whether they agree along it at all. If not, each slice's own ramp is out too.
    """
    flat, correlations = field.flatten(), field.new_zeros(3)
    for axis, size in enumerate(field.shape):
        if size > 1:
            step = field.shape[axis + 1 :].numel()  # pairs that wrap around a line's end are few, and harmless
            correlations[axis] = torch.vdot(flat[:-step], flat[step:]) * size / (size - 1)
    ramps = [_ramp(field, axis, slope) for axis, slope in enumerate(correlations.angle())]
    _turn(field, [ramp.conj() for ramp in ramps])
    agreement = correlations.abs().tolist()
    is_thin = min(field.shape) < FEW_SLICES  # nearly all slices are then at a face, where a mean across them is biased
    slice_axis = field.shape.index(min(field.shape)) if is_thin else agreement.index(min(agreement))
    if not is_thin and min(agreement) > _COHERENT * max(agreement):
        return field, ramps, slice_axis, True
    own = _ramps_of_slices(field, slice_axis)
    return _turn(field, [ramp.conj() for ramp in own]), ramps + own, slice_axis, False


def _ramps_of_slices(field: Tensor, slice_axis: int) -> list[Tensor]:
    """From the peak of each slice's spectrum, for those slices that it makes clearly smoother."""
    rows, columns = in_plane = [axis for axis in range(3) if axis != slice_axis]
    peaks = torch.stack([power(torch.fft.fft2(plane)).argmax() for plane in field.unbind(slice_axis)])
    peaks = peaks.view([-1 if axis == slice_axis else 1 for axis in range(3)])
    lines = {rows: peaks // field.shape[columns], columns: peaks % field.shape[columns]}
    ramps = [_ramp(field, axis, math.tau * line / field.shape[axis]) for axis, line in lines.items()]
    before, after = (
        power(blur(candidate, _in_plane(4.0, slice_axis))).sum(in_plane, keepdim=True)
        for candidate in (field, _turn(field.clone(), [ramp.conj() for ramp in ramps]))
    )
    return [ramp.where(after > 1.02 * before, 1) for ramp in ramps]


def _ramp(field: Tensor, axis: int, slope: Tensor) -> Tensor:
    """Phasors that turn by `slope` radians a voxel."""
    place = torch.arange(field.shape[axis], device=field.device).view([-1 if own == axis else 1 for own in range(3)])
    return torch.exp(1j * slope * place)


def _turn(field: Tensor, phasors: list[Tensor]) -> Tensor:
    return functools.reduce(Tensor.mul_, phasors, field)


def _follow(field: Tensor, sigma: Tensor, stages: list[Widths]) -> Tensor:
    """Start from the widest mean's phase; each narrower mean corrects it only where it disagrees significantly."""
    phasor = blur(field, stages[0]) if all(stages[0]) else _mean_of_others(field, stages[0])
    voxelwise(unit, phasor, out=phasor)
    for widths in stages[1:]:
        _correct(phasor, blur(field, widths), sigma, blur_variance(field.shape, widths))
    return phasor


def _mean_of_others(field: Tensor, widths: Widths) -> Tensor:
    """A Gaussian mean without the voxel itself, whose own share would otherwise turn its noise into signal."""
    own_share = math.prod(1 / (math.sqrt(math.tau) * width) for width in widths if width)
    return blur(field, widths).sub_(field, alpha=own_share)


def _correct(phasor: Tensor, mean: Tensor, sigma: Tensor, variance_kept: float) -> None:
    """Move `phasor`, in place, towards the phase of a narrower `mean`, where that differs by more than its noise."""
    # Correlated noise averages down more slowly than white noise.
    seen = _departure(sample(mean, 20_000) * sample(phasor, 20_000).conj()) / (sample(sigma, 20_000).square() + TINY)
    least = _SIGNIFICANT * (seen.median() / _MEDIAN_OF_SQUARED_NORMAL).clamp(variance_kept, 4 * variance_kept)

    def corrected(phasor: Tensor, mean: Tensor, sigma: Tensor) -> Tensor:
        turned = mean * phasor.conj()
        threshold = sigma.square().mul_(least).add_(TINY)
        evidence = _departure(turned).div_(threshold)
        few = (evidence > 1).nonzero(as_tuple=True)
        phasor[few] *= _blend(turned[few], evidence[few])
        return phasor

    voxelwise(corrected, phasor, mean, sigma, out=phasor)


def _departure(turned: Tensor) -> Tensor:
    """The squared distance from the positive real axis."""
    return turned.real.clamp_max(0).square_().addcmul_(turned.imag, turned.imag)


def _blend(turned: Tensor, evidence: Tensor) -> Tensor:
    """Phasors that are 1 up to an `evidence` of 1, and tend to `turned`'s own phase beyond."""
    own = 1 - evidence.clamp_min(1).reciprocal_()
    return unit(torch.complex(torch.lerp(modulus(turned), turned.real, own), turned.imag * own))
