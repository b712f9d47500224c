"""Small series with no noise, as (x, y, z, volume)."""

import numpy as np
from scipy import ndimage, stats


def diffusion(anatomy, b_values):
    """Bright tissue has fibres, and the rest is isotropic. Each volume has its own direction."""
    rng = np.random.default_rng(0)
    fibres = ndimage.gaussian_filter(rng.normal(size=(*anatomy.shape, 3)), (3, 3, 3, 0))
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    cosines = fibres @ stats.uniform_direction(3).rvs(len(b_values), random_state=rng).T
    share = np.clip((anatomy - 0.2) / 0.2, 0, 1)[..., None]
    return anatomy[..., None] * np.exp(-b_values / 1000 * (share * (0.3 + 1.4 * cosines**2) + (1 - share) * 0.85))


def spin_labelling(anatomy, suppression, fluctuation, pairs=12):
    """An M0, then control and label in turn. `suppression` is the share of the static signal that is left."""
    slow = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*anatomy.shape, 2 * pairs)), (3, 3, 1, 1))
    static = suppression * (1 + fluctuation * slow / slow.std())
    volumes = anatomy[..., None] * (static + 0.01 * (np.arange(2 * pairs) % 2 == 0))
    return np.concatenate([anatomy[..., None], volumes], -1)
