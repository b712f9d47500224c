"""The paper's figures: the noise map, and every method's slice with its difference from the reference."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from torch import Tensor

from nexdenoise.evaluation.figures import PLANES, save_three_planes, show_plane
from nexdenoise.evaluation.study.cases import Case
from nexdenoise.io import atomic_path
from nexdenoise.physics.filters import sample
from nexdenoise.physics.image_quality import psnr, ssim
from nexdenoise.physics.noise.averaging import combine_repeats

_COLUMNS = 6


def save_noise_map(case: Case, known_as: str, path: Path) -> None:
    """Compare σ as the pipeline estimates it with the case's own, which is titled `known_as`."""
    top = float(sample(case.sigma).quantile(0.995))
    first, second = case.repeats
    columns = {
        "Repeat 1": (first.abs(), "gray", 0, 1.2),
        "Half the difference, real part": ((first - second).real / 2, "gray", -3 * top, 3 * top),
        "σ from the two repeats": (combine_repeats(case.repeats).noise.sigma, "viridis", 0, top),
        f"σ, {known_as}": (case.sigma, "viridis", 0, top),
    }
    middle = [size // 2 for size in case.sigma.shape]
    save_three_planes(columns, case.spacing, middle, path, "σ of the average, over the 99th percentile")


def save_slices(case: Case, results: Mapping[str, Tensor], normal: int, path: Path) -> None:
    """Each of the `results` in its middle slice along `normal`. Images share one window, and so do differences."""
    known_as, whole = next(iter(case.references.items()))
    peak, reference = float(whole.max()), _middle(whole, normal)
    white, limit = float(sample(whole).quantile(0.995)), 2 * float(case.sigma[whole > 0].median())
    blocks = len(results) // _COLUMNS + 1
    figure = Figure(figsize=(2.1 * _COLUMNS + 1, 4.7 * blocks), layout="constrained")
    figure.suptitle(f"{PLANES[normal].capitalize()}: each image, its PSNR in dB / SSIM, and its difference below")
    grid = figure.subplots(2 * blocks, _COLUMNS)
    for axes in grid.flat:
        axes.set_axis_off()
    show_plane(grid[0, 0], reference, normal, case.spacing, "gray", 0, white)
    grid[0, 0].set_title(f"Reference:\n{known_as}", size=9)
    for place, (name, volume) in enumerate(results.items(), 1):
        above, below = grid[2 * (place // _COLUMNS) :, place % _COLUMNS][:2]
        image = _middle(volume, normal)
        scores = f"{psnr(image, reference, peak):.2f} / {ssim(image, reference, peak):.3f}"
        above.set_title(f"{fill(name.replace('`', ''), 28)}\n{scores}", size=9)
        show_plane(above, image, normal, case.spacing, "gray", 0, white)
        shown = show_plane(below, image - reference, normal, case.spacing, "RdBu_r", -limit, limit)
    figure.colorbar(shown, ax=grid, shrink=0.4, label="difference, over the 99th percentile")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=80)


def _middle(volume: Tensor, normal: int) -> Tensor:
    return volume.narrow(normal, volume.shape[normal] // 2, 1)
