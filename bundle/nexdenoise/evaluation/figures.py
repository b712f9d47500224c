"""Pictures of volumes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nexdenoise.io.atomic import atomic_path

PLANES = ("sagittal", "coronal", "axial")  # normal to the x, y and z of RAS+
_LEFT_AND_TOP = ("AS", "RS", "RA")  # radiological views


def save_three_planes(
    volumes: Mapping[str, np.ndarray], spacing: Sequence[float], at: Sequence[int], white: float, path: Path
) -> None:
    """A PNG with a column for each RAS+ volume and a row for each plane through the voxel `at`, in one window."""
    figure = Figure(figsize=(3 * len(volumes), 9.3), layout="constrained")
    grid = figure.subplots(3, len(volumes), squeeze=False)
    for normal, row in enumerate(grid):
        across, up = (step for axis, step in enumerate(spacing) if axis != normal)
        row[0].set_ylabel(PLANES[normal])
        for axes, (title, volume) in zip(row, volumes.items(), strict=True):
            plane = volume.take(at[normal], normal).T[:, ::-1]
            axes.imshow(plane, cmap="gray", vmin=0, vmax=white, origin="lower", aspect=up / across)
            axes.set(xticks=[], yticks=[], title=title if normal == 0 else "")
            left, top = tuple(_LEFT_AND_TOP[normal])
            axes.text(0.02, 0.5, left, color="gold", transform=axes.transAxes)
            axes.text(0.49, 0.94, top, color="gold", transform=axes.transAxes)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
