"""Pictures of volumes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from torch import Tensor

from nexdenoise.io import atomic_path

PLANES = ("sagittal", "coronal", "axial")  # normal to the x, y and z of RAS+
_LEFT_AND_TOP = ("AS", "RS", "RA")  # radiological views


def show_plane(axes: Axes, plane: Tensor, normal: int, spacing: Sequence[float], *window: Any) -> AxesImage:
    """Draw an RAS+ slice, one voxel thick along `normal`. `window` is its colour map, lowest and highest value."""
    across, up = (step for axis, step in enumerate(spacing) if axis != normal)
    image, (colours, low, high) = plane.squeeze(normal).numpy().T[:, ::-1], window
    shown = axes.imshow(image, colours, vmin=low, vmax=high, origin="lower", aspect=up / across)
    axes.set(xticks=[], yticks=[])
    left, top = tuple(_LEFT_AND_TOP[normal])
    axes.text(0.02, 0.5, left, color="gold", transform=axes.transAxes)
    axes.text(0.5, 0.98, top, color="gold", transform=axes.transAxes, ha="center", va="top")
    return shown


def save_three_planes(
    columns: Mapping[str, tuple[Tensor, str, float, float]],
    spacing: Sequence[float],
    at: Sequence[int],
    path: Path,
    scale_label: str = "",
) -> None:
    """Write a PNG with a row for each plane through the voxel `at`.

    Args:
        columns: by its title, each column's (x, y, z) volume in RAS+, its colour map, and its lowest and highest value.
        spacing: the voxel size in mm.
        scale_label: if given, the last column gets a colour bar with this label.
    """
    figure = Figure(figsize=(3 * len(columns), 9.3), layout="constrained")
    grid = figure.subplots(3, len(columns), squeeze=False)
    for normal, row in enumerate(grid):
        row[0].set_ylabel(PLANES[normal])
        for axes, (title, (volume, *window)) in zip(row, columns.items(), strict=True):
            shown = show_plane(axes, volume.narrow(normal, at[normal], 1), normal, spacing, *window)
            axes.set_title(title if normal == 0 else "")
    if scale_label:
        figure.colorbar(shown, ax=grid, shrink=0.5, label=scale_label)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=100)
