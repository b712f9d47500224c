"""The paper's figures: the noise map, and every method's slice with its difference from the reference."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from nibabel.orientations import io_orientation
from torch import Tensor

from nexdenoise.evaluation.cases import to_ras
from nexdenoise.evaluation.figures import PLANES, save_three_planes, show_plane
from nexdenoise.io import atomic_path
from nexdenoise.physics.filters import sample
from nexdenoise.physics.image_quality import psnr, ssim
from nexdenoise.physics.noise.averaging import combine_repeats
from nexdenoise.training.datasets import Item

_COLUMNS = 6


def save_noise_map(case: Item, known_as: str, path: Path) -> None:
    """Compare σ as the pipeline estimates it with the case's own, which is titled `known_as`."""
    first, second, sigma = (to_ras(volume, case) for volume in (*case["image"], case["sigma"]))
    top = float(sample(sigma).quantile(0.995))
    columns = {
        "Repeat 1": (first.abs(), "gray", 0, 1.2),
        "Half the difference, real part": ((first - second).real / 2, "gray", -3 * top, 3 * top),
        "σ from the two repeats": (to_ras(combine_repeats(case["image"]).noise.sigma, case), "viridis", 0, top),
        f"σ, {known_as}": (sigma, "viridis", 0, top),
    }
    middle = [size // 2 for size in sigma.shape]
    save_three_planes(columns, _ras_spacing(case), middle, path, "σ of the average, over the 99th percentile")


def save_slices(case: Item, results: Mapping[str, Tensor], normal: int, path: Path) -> None:
    """Each of the `results` in its middle slice along `normal`. Images share one window, and so do differences."""
    known_as, whole = next(iter(case["references"].items()))
    peak, reference, spacing = float(whole.max()), _middle(whole, case, normal), _ras_spacing(case)
    white, limit = float(sample(whole).quantile(0.995)), 2 * float(case["sigma"][whole > 0].median())
    blocks = len(results) // _COLUMNS + 1
    figure = Figure(figsize=(2.1 * _COLUMNS + 1, 4.7 * blocks), layout="constrained")
    figure.suptitle(f"{PLANES[normal].capitalize()}: each image, its PSNR in dB / SSIM, and its difference below")
    grid = figure.subplots(2 * blocks, _COLUMNS)
    for axes in grid.flat:
        axes.set_axis_off()
    show_plane(grid[0, 0], reference, normal, spacing, "gray", 0, white)
    grid[0, 0].set_title(f"Reference:\n{known_as}", size=9)
    for place, (name, volume) in enumerate(results.items(), 1):
        above, below = grid[2 * (place // _COLUMNS) :, place % _COLUMNS][:2]
        image = _middle(volume, case, normal)
        scores = f"{psnr(image, reference, peak):.2f} / {ssim(image, reference, peak):.3f}"
        above.set_title(f"{fill(name.replace('`', ''), 28)}\n{scores}", size=9)
        show_plane(above, image, normal, spacing, "gray", 0, white)
        shown = show_plane(below, image - reference, normal, spacing, "RdBu_r", -limit, limit)
    figure.colorbar(shown, ax=grid, shrink=0.4, label="difference, over the 99th percentile")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=80)


def _middle(volume: Tensor, case: Item, normal: int) -> Tensor:
    volume = to_ras(volume, case)
    return volume.narrow(normal, volume.shape[normal] // 2, 1)


def _ras_spacing(case: Item) -> list[float]:
    return [case["spacing"][axis] for axis in io_orientation(case["affine"])[:, 0].argsort()]
