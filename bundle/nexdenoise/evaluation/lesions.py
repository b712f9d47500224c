"""Put small lesions into anatomy, and measure what a denoiser leaves of them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

SHAPES = ("1 voxel", "2 voxels", "3 voxels", "5 voxels", "sheet")
CONTRASTS = (1, 2, 3, 5)  # in σ of the repeats' average
FALSE_ALARMS = 0.05
_BOX = 9  # voxels around a site that hold the lesion and its surround
_REGION = 12

# From (x, y, z, repeat) complex repeats and their true unit phasors to a magnitude. Only an oracle uses the phasors.
Method = Callable[[np.ndarray, np.ndarray], np.ndarray]
Box = tuple[slice, ...]


def template(shape: str, normal: int = 0) -> np.ndarray:
    """A ball of that width, or a disc one voxel thick and seven across that faces along the axis `normal`."""
    offsets = np.indices((_BOX,) * 3) - _BOX // 2
    if shape == "sheet":
        return (offsets[normal] == 0) & (np.square(offsets).sum(0) <= 3.5**2)
    width = int(shape[0])
    return np.square(offsets - (0.5 if width % 2 == 0 else 0)).sum(0) <= (width / 2) ** 2


def response(patch: np.ndarray, lesion: np.ndarray) -> float:
    """A model observer that knows the `lesion`'s mask: its mean in `patch`, less that of the voxels around it."""
    return float(patch[lesion].mean() - patch[ndimage.binary_dilation(lesion) & ~lesion].mean())


def _boxes(shape: tuple[int, ...], side: int, step: int) -> Iterator[Box]:
    for corner in itertools.product(*(range(0, size - side + 1, step) for size in shape)):
        yield tuple(slice(start, start + side) for start in corner)


@dataclass
class Tally:
    """One method's results."""

    kept: dict[tuple[str, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    detected: dict[tuple[str, int], list[bool]] = field(default_factory=lambda: defaultdict(list))
    regional_bias: list[float] = field(default_factory=list)


class LesionTrial:
    """Two complex repeats of clean volumes, scaled to about 1, whose average has noise of `sigma`."""

    def __init__(self, methods: Mapping[str, Method], sigma: float = 0.06, seed: int = 0) -> None:
        self.methods, self.sigma, self.random = methods, sigma, np.random.default_rng(seed)
        self.tallies = {name: Tally() for name in methods}

    def add(self, clean: np.ndarray, phasor: np.ndarray, draws: int) -> int:
        """Score `draws` sets of lesions in the (x, y, z) magnitude `clean` with its phase. Returns their number."""
        noise = self.random.standard_normal((*clean.shape, 2, 2)) @ [1, 1j] * self.sigma * 2**0.5

        def run(signal: np.ndarray) -> dict[str, np.ndarray]:
            repeats = ((signal * phasor)[..., None] + noise).astype(np.complex64)
            return {name: method(repeats, phasor) for name, method in self.methods.items()}

        # Bright enough throughout for the darkest lesion.
        sites = [box for box in _boxes(clean.shape, _BOX, _BOX) if clean[box][1:-1, 1:-1, 1:-1].mean() > 6 * self.sigma]
        if len(sites) < 1 / FALSE_ALARMS:
            return 0
        healthy = run(clean)
        limits = {name: self._limits(image, sites) for name, image in healthy.items()}
        for box in _boxes(clean.shape, _REGION, _REGION):
            if clean[box].mean() > 3 * self.sigma:
                for name, image in healthy.items():
                    self.tallies[name].regional_bias.append(float(image[box].mean() / clean[box].mean() - 1))
        kinds = list(itertools.product(SHAPES, CONTRASTS, (-1, 1)))
        for _ in range(draws):
            placed, diseased = [], clean.copy()
            for box, index in zip(sites, self.random.permutation(max(len(sites), len(kinds))), strict=False):
                shape, contrast, sign = kinds[index % len(kinds)]
                normal = int(self.random.integers(2))
                diseased[box] = (clean[box] + sign * contrast * self.sigma * template(shape, normal)).clip(0)
                placed.append((box, shape, normal, contrast, sign))
            for name, image in run(diseased).items():
                for box, shape, normal, contrast, sign in placed:
                    lesion, tally = template(shape, normal), self.tallies[name]
                    # The same noise with and without the lesion leaves only the lesion's own effect.
                    change, true = (
                        a[box][lesion].sum() - b[box][lesion].sum()
                        for a, b in ((image, healthy[name]), (diseased, clean))
                    )
                    tally.kept[shape, contrast].append(float(change / true) if true else 1.0)
                    tally.detected[shape, contrast].append(
                        sign * response(image[box], lesion) > limits[name][shape, normal, sign]
                    )
        return draws * len(sites)

    @staticmethod
    def _limits(healthy: np.ndarray, sites: list[Box]) -> dict[tuple[str, int, int], float]:
        """The response that only FALSE_ALARMS of the sites exceed when they hold no lesion."""
        limits = {}
        for shape, normal in itertools.product(SHAPES, (0, 1)):
            lesion = template(shape, normal)
            responses = np.array([response(healthy[box], lesion) for box in sites])
            for sign in (-1, 1):
                limits[shape, normal, sign] = float(np.quantile(sign * responses, 1 - FALSE_ALARMS))
        return limits
