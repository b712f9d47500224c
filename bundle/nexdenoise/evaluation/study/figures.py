"""The paper's figures: the noise map, and every method's slice with its difference from the reference."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from torch import Tensor

from nexdenoise.evaluation.figures import PLANES, show_plane
from nexdenoise.evaluation.study.cases import Case
from nexdenoise.io import atomic_path
from nexdenoise.physics.filters import sample
from nexdenoise.physics.image_quality import psnr, ssim
from nexdenoise.physics.noise.averaging import combine_repeats

_COLUMNS = 6


def save_noise_map(case: Case, known_as: str, path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    grid = figure.subplots(3, 4)
    top = float(sample(case.sigma).quantile(0.995))
    first, second = case.repeats
    columns = {
        "Repeat 1": (first.abs(), "gray", 0, 1.2),
        "Half the difference, real part": ((first - second).real / 2, "gray", -3 * top, 3 * top),
        "σ from the two repeats": (combine_repeats(case.repeats).noise.sigma, "viridis", 0, top),
        f"σ, {known_as}": (case.sigma, "viridis", 0, top),
    }
    for normal, row in enumerate(grid):
        row[0].set_ylabel(PLANES[normal])
        for axes, (title, (volume, colours, low, high)) in zip(row, columns.items(), strict=True):
            plane = _middle(volume, normal).squeeze(normal).numpy()
            shown = show_plane(axes, plane, normal, case.spacing, cmap=colours, vmin=low, vmax=high)
            axes.set_title(title if normal == 0 else "", size=10)
    figure.colorbar(shown, ax=grid, shrink=0.5, label="σ of the average, over the bright end")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=90)


def save_slices(case: Case, results: Mapping[str, Tensor], normal: int, path: Path) -> None:
    """The middle slice of one plane. All images share one window, and so do all differences."""
    known_as, whole = next(iter(case.references.items()))
    peak, reference = float(whole.max()), _middle(whole, normal)
    white, limit = float(sample(whole).quantile(0.995)), 2 * float(case.sigma[whole > 0].median())
    blocks = len(results) // _COLUMNS + 1
    figure = Figure(figsize=(2.1 * _COLUMNS + 1, 4.7 * blocks), layout="constrained")
    figure.suptitle(f"{PLANES[normal].capitalize()}: each image, its PSNR in dB / SSIM, and its difference below")
    grid = figure.subplots(2 * blocks, _COLUMNS)
    for axes in grid.flat:
        axes.set_axis_off()
    show_plane(grid[0, 0], reference.squeeze(normal).numpy(), normal, case.spacing, cmap="gray", vmin=0, vmax=white)
    grid[0, 0].set_title(f"Reference:\n{known_as}", size=9)
    for place, (name, volume) in enumerate(results.items(), 1):
        above, below = grid[2 * (place // _COLUMNS) :, place % _COLUMNS][:2]
        image = _middle(volume, normal)
        scores = f"{psnr(image, reference, peak):.2f} / {ssim(image, reference, peak):.3f}"
        above.set_title(f"{fill(name.replace('`', ''), 28)}\n{scores}", size=9)
        plane, difference = image.squeeze(normal).numpy(), (image - reference).squeeze(normal).numpy()
        show_plane(above, plane, normal, case.spacing, cmap="gray", vmin=0, vmax=white)
        shown = show_plane(below, difference, normal, case.spacing, cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.colorbar(shown, ax=grid, shrink=0.4, label="difference, over the bright end")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=80)


def _middle(volume: Tensor, normal: int) -> Tensor:
    return volume.narrow(normal, volume.shape[normal] // 2, 1)
