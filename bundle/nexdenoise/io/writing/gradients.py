"""The .bval and .bvec files of a diffusion result."""

from collections.abc import Sequence

import numpy as np

from nexdenoise.io.base.bids import gradient_axes
from nexdenoise.scan import Acquisition


def gradient_files(acquisitions: Sequence[Acquisition], affine: np.ndarray) -> dict[str, str]:
    """The text of the .bval and the .bvec file, by extension, as far as the volumes' weightings are known."""
    b_values, directions = [one.b_value for one in acquisitions], [one.diffusion_direction for one in acquisitions]
    files = {}
    if b_values and None not in b_values:
        files[".bval"] = _rows(np.array([b_values]))
    if any(directions) or (files and not any(b_values)):
        vectors = np.array([direction or (0, 0, 0) for direction in directions])
        files[".bvec"] = _rows(np.linalg.solve(gradient_axes(affine), vectors.T))
    return files


def _rows(table: np.ndarray) -> str:
    return "".join(" ".join(f"{value:.9g}" for value in row) + "\n" for row in table.round(8) + 0.0)
