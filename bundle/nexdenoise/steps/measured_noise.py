"""Take the noise from what was measured or given, where there is any such thing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from nexdenoise.errors import Refusal
from nexdenoise.findings import NoiseSource
from nexdenoise.io import read_noise_scan, size_text
from nexdenoise.options import MAX_COILS, files_of
from nexdenoise.physics.complex_parts import TINY, modulus
from nexdenoise.physics.filters import blur, sample
from nexdenoise.physics.noise.estimators import POOLING_WIDTH, filled_in, rough_sigma, sigma_and_coils_of_noise
from nexdenoise.physics.noise.floor import darkest_over_floor
from nexdenoise.physics.noise.model import SIGMA_FLOOR
from nexdenoise.physics.tissue import is_masked, tissue_of
from nexdenoise.scan import Scan
from nexdenoise.steps.chain import Data
from nexdenoise.steps.context import KnownNoise, Repeats

_LARGEST_SIGMA = 2.0  # times the 99th percentile, which noise alone takes to about σ or more
_SMOOTH_MAP, _ROUGHEST_MAP = 0.03, 0.15  # the median change by a blur. Noise of 64 coils has 0.04, and of one 0.35.
_LIKE_A_FLOOR = 2.2  # times the scan's noise: a map that is not smooth and so high is the noise of many coils
_FEWEST_COILS = 1.2  # a measurement of fewer is one of a single coil, within its error
_FEWEST_VALUES = 500  # of noise, which give σ within about 5%
_SHARED_DETAIL = (-0.25, 0.5)  # the correlation of true noise with the scan's detail. Both have the g-factor's edges.
_MOST_TISSUE = 0.02  # of a noise mask's voxels
_DARKEST = 0.75  # of the measured floor. A scan whose darkest parts lie further below it has another scaling.
_AIR_BELOW_FLOOR = 0.15  # divided by √N: the fraction by which the darkest parts of true air lie below its floor


@dataclass(frozen=True)
class MeasureNoise(Transform):
    """Add what is known of the noise to the Repeats in `image`. With no argument, that is what came with the `scan`.

    Args:
        sigma: of one component of one repeat, in the scan's units: a number, an (x, y, z) array or an image file.
        coils: the number N of a root sum of squares.
        noise_scan: volumes with no excitation on the scan's grid: files, or an array of (x, y, z) or (x, y, z, volume).
        noise_mask: not 0 in the voxels that hold only noise: an image file or an (x, y, z) array.
    """

    sigma: Any = None
    coils: float | None = None
    noise_scan: Any = None
    noise_mask: Any = None

    def __call__(self, data: Data) -> Data:
        repeats, scan = data["image"], data["scan"]
        if not repeats.is_magnitude and (self.coils or 1) > 1:
            raise Refusal("--coils is for a sum of squares, and this image is complex or signed. Leave it out.")
        known = KnownNoise(coils=self.coils)
        if self.sigma is not None:
            known = KnownNoise(NoiseSource.GIVEN, _given_sigma(self.sigma, repeats, scan.volume_index), self.coils)
        elif self.noise_mask is not None:
            known = self._from_mask(repeats)
        elif self.noise_scan is not None or scan.noise_volumes is not None:
            known = self._from_noise_scan(repeats, scan)
        elif scan.sigma is not None and max(repeats.counts) == 1:
            sigma = _on_grid(scan.sigma[None], scan.affine, repeats, "the σ map of the reconstruction")[0]
            known = KnownNoise(NoiseSource.RECONSTRUCTION, _usable_sigma(sigma / repeats.frame.scale))
        return {**data, "image": replace(repeats, known_noise=known)}

    def _from_noise_scan(self, repeats: Repeats, scan: Scan) -> KnownNoise:
        name, volumes, affine = "its noise scan", scan.noise_volumes, scan.affine
        if self.noise_scan is not None:
            name, volumes, affine = _read(self.noise_scan, "noise_scan", repeats)
        assert volumes is not None
        noise = _on_grid(volumes, affine, repeats, name).nan_to_num_(0, 0, 0).div_(repeats.frame.scale)
        inside = ~is_masked((noise == 0).all(0))
        sigma, coils = self._measure(noise, inside, repeats, name)
        shared = _shared_detail(modulus(noise).mean(0), modulus(repeats.values).mean(0), inside)
        if not _SHARED_DETAIL[0] < shared < _SHARED_DETAIL[1]:
            raise Refusal(f"{name}: it shows the scan's anatomy. Give volumes that were acquired with no excitation.")
        return KnownNoise(NoiseSource.NOISE_SCAN, sigma, coils)

    def _from_mask(self, repeats: Repeats) -> KnownNoise:
        name, values = _real_images(self.noise_mask, "noise_mask", repeats)
        if repeats.changes:
            raise Refusal(f"{name}: --noise-mask cannot be used with so many repeats. Give --noise-scan or --sigma.")
        mask = (values.nan_to_num() != 0).all(0)
        mask &= ~is_masked((repeats.values == 0).all(0))
        smooth = blur(modulus(repeats.values).mean(0), 1.0, repeats.frame.measured)
        # Air is told by its darkness too, as under a high floor everything passes for tissue.
        is_tissue = tissue_of(smooth) & (smooth > 2 * sample(smooth).quantile(0.05))
        core = mask & (blur(mask.float(), 1.0) > 0.9)  # the blur above spreads tissue into the edge of an exact mask
        if (share := float(is_tissue[core if core.any() else mask].float().mean())) > _MOST_TISSUE:
            raise Refusal(f"{name}: {share:.0%} of it lies on tissue. Give a mask that is 1 in air and 0 elsewhere.")
        return KnownNoise(NoiseSource.NOISE_MASK, *self._measure(repeats.values, mask, repeats, name), mask)

    def _measure(self, noise: Tensor, inside: Tensor, repeats: Repeats, name: str) -> tuple[Tensor, float]:
        """The σ map and the number of coils, if they can be those of the scan."""
        if (count := len(noise) * int(inside.count_nonzero())) < _FEWEST_VALUES:
            raise Refusal(f"{name}: it gives {count} values of noise, zeros aside. Give at least {_FEWEST_VALUES}.")
        is_gaussian = not noise.is_complex() and bool((noise[:, inside] < 0).float().mean() > 0.25)
        sigma, coils = sigma_and_coils_of_noise(noise, inside, repeats.frame.spacing, 0.5 if is_gaussian else None)
        if coils > 1.5 * MAX_COILS or (coils > 2 and not repeats.is_magnitude):
            raise Refusal(
                f"{name}: its values vary too little to be this scan's noise. Give noise alone, with no signal."
            )
        wanted = self.coils or (min(coils, MAX_COILS) if coils >= _FEWEST_COILS and repeats.is_magnitude else 1.0)
        if not is_gaussian:  # keep the measured power, which complex noise has in one coil whatever the scan has
            sigma = sigma * (coils / (1 if noise.is_complex() else wanted)) ** 0.5
        sigma = _usable_sigma(sigma)
        # Volumes of a series that the scanner averaged more often have a lower floor, so the highest one counts.
        magnitude = modulus(repeats.values[sample(repeats.values, 20_000).abs().quantile(0.02, 1).argmax()])
        darkest = 1.0 if repeats.frame.is_signed else darkest_over_floor(magnitude, sigma, wanted, magnitude > 0)
        if darkest < _DARKEST:
            raise Refusal(
                f"{name}: its noise floor is brighter than parts of the scan, so it holds signal or has another "
                "scaling. Give noise alone, in the scan's units."
            )
        # A floor above the scan's darkest parts would erase tissue, so it is lowered onto them.
        return sigma * min(1, darkest / (1 - _AIR_BELOW_FLOOR / wanted**0.5)), wanted


def _given_sigma(sigma: Any, repeats: Repeats, volume: int | None) -> Tensor:
    if not files_of(sigma) and np.ndim(sigma) == 0:
        sigma = np.broadcast_to(sigma, repeats.frame.to_scan_axes(repeats.values[0]).shape)
    name, maps = _real_images(sigma, "sigma", repeats)
    if len(maps) > 1 and not repeats.contrasts and (volume is None or volume >= len(maps)):
        raise Refusal(f"{name}: it has {len(maps)} volumes. Give one σ map, or give a noise image as --noise-scan.")
    # Of a series' maps, the one with the median level will do, since EstimateNoise finds each volume's level.
    given = maps[
        volume if volume is not None and len(maps) > 1 else sample(maps).nan_to_num().mean(1).median(0).indices
    ]
    known = given.nan_to_num_(0, 0, -1).div_(repeats.frame.scale) > 0
    change, level = (
        sample(one)[sample(known)].median() for one in ((blur(given, 1.0, known) / given - 1).abs_(), given)
    )
    if change > (_SMOOTH_MAP if level > _LIKE_A_FLOOR * rough_sigma(repeats.values[0]) else _ROUGHEST_MAP):
        raise Refusal(
            f"{name}: it varies from voxel to voxel as noise does, so it is no σ map. "
            "Give a noise image as --noise-scan; if it is a map, smooth it first."
        )
    if (given < 0).any() or not known.any():
        raise Refusal(f"{name}: σ must be positive. Give the standard deviation of the noise, in the image's units.")
    if level > _LARGEST_SIGMA:
        reach = f"{repeats.frame.scale:.3g}"
        raise Refusal(f"{name}: σ is far above the image's values, which reach about {reach}. Use its units.")
    return _usable_sigma(given)


def _usable_sigma(sigma: Tensor) -> Tensor:
    return filled_in(sigma, None if (sigma > 0).all() else sigma > 0).clamp_min(SIGMA_FLOOR)


def _read(given: Any, name: str, repeats: Repeats) -> tuple[str, np.ndarray, np.ndarray]:
    """Its name for refusals, its (volume, x, y, z) and their affine. An array is taken to lie where the scan does."""
    if files := files_of(given):
        found = read_noise_scan(files)
        return str(files[0]), found.repeats, found.affine
    array = np.asarray(given)
    return name, np.moveaxis(array, -1, 0) if array.ndim == 4 else array[None], repeats.frame.affine


def _real_images(given: Any, name: str, repeats: Repeats) -> tuple[str, Tensor]:
    """Its name for refusals, and (volume, x, y, z) in the working frame's axes."""
    name, volumes, affine = _read(given, name, repeats)
    if np.iscomplexobj(volumes):
        raise Refusal(f"{name}: expected a real image, and it is complex. Give noise as --noise-scan.")
    return name, _on_grid(volumes, affine, repeats, name)


def _on_grid(volumes: np.ndarray, affine: np.ndarray, repeats: Repeats, name: str) -> Tensor:
    """A copy of (volume, x, y, z) with the working frame's axes and device, if they lie on the scan's grid."""
    frame, shape = repeats.frame, tuple(repeats.frame.to_scan_axes(repeats.values[0]).shape)
    if volumes.shape[1:] != shape or not np.allclose(affine, frame.affine, atol=0.01 * min(frame.spacing)):
        raise Refusal(
            f"{name}: it is not on the scan's grid of {size_text(shape)} voxels. "
            "Give an image with the scan's matrix, position and voxel size."
        )
    values = torch.from_numpy(volumes.astype(np.complex64 if np.iscomplexobj(volumes) else np.float32))
    return frame.to_working_axes(values).to(repeats.values.device).contiguous()


def _shared_detail(noise: Tensor, image: Tensor, inside: Tensor) -> float:
    """The correlation between the detail of two magnitudes."""
    first, second = (
        sample((blur(one, 0.8, inside) - blur(one, POOLING_WIDTH, inside)) * inside) for one in (noise, image)
    )
    return float(first @ second / (first.norm() * second.norm() + TINY))
