"""Real noise: some of a scanner's repeats go in, and the mean of the others is the reference."""

from pathlib import Path

import numpy as np
from case import Case, read
from scipy import ndimage


def from_repeats(name: str, path: Path, count: int) -> Case:
    image = read(path)
    data = np.asarray(image.dataobj)
    data = data if np.iscomplexobj(data) else data.astype(np.float32)
    values = np.abs(data)
    variance = values.var(-1, ddof=1)
    smooth = ndimage.gaussian_filter(values.mean(-1), (2, 2, 0))
    peak = float(np.percentile(smooth, 99))
    mask = (smooth > 0.3 * peak) & (variance < 50 * ndimage.median_filter(variance, (7, 7, 1)))
    phases = None
    if np.iscomplexobj(data):  # the phase that peers are told comes from the input alone
        phases = np.exp(1j * np.angle(ndimage.gaussian_filter(data[..., :count], (3, 3, 0, 0))))
        values = np.sqrt(np.clip(values**2 - variance[mask].mean(), 0, None))  # less the Rician bias
    return Case(
        name=f"real/{name}",
        repeats=data[..., :count],
        spacing=tuple(map(float, image.header.get_zooms()[:3])),
        reference=values[..., count:].mean(-1),
        peak=peak,
        sigma=np.sqrt(ndimage.gaussian_filter(variance, (4, 4, 1)) / count) + 1e-3 * peak,
        phases=phases,
        mask=mask,
        reference_variance=float(variance[mask].mean() / (data.shape[-1] - count)),
    )
