"""Principal components, the refit and the test for one contrast. Volumes are in units of their noise."""

import numpy as np
import pytest
import torch
from scans import knee, rms
from series_phantoms import diffusion, spin_labelling

from nexdenoise.physics.series import components, refit, time_series

SHAPE = (32, 32, 12)
ANATOMY = knee(SHAPE)
IMAGES = 20 * torch.from_numpy(
    np.stack([np.roll(ANATOMY, (shift, shift, shift // 3), (0, 1, 2)) for shift in (0, 11, 22)])
)


def noisy(clean):
    return clean + torch.randn(clean.shape)


def volumes_of(series):
    return torch.from_numpy(series).float().movedim(-1, 0)


def test_principal_axes_are_a_rotation_that_keeps_the_energy():
    volumes = noisy(IMAGES)
    energies, axes = components.principal_axes(volumes)
    torch.testing.assert_close(axes @ axes.T, torch.eye(3), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        components.project(axes, volumes).square().sum((1, 2, 3)).double(), energies, rtol=1e-4, atol=0
    )
    assert energies[0] > energies[1] > energies[2]


def test_as_many_axes_hold_signal_as_the_series_has_patterns():
    clean = components.project(torch.randn(24, 5), torch.cat([IMAGES, IMAGES[:2].flip(3)]))
    axes = components.axes_with_signal(noisy(clean), clean[0].numel(), 1.0)
    assert len(axes) == 5
    assert rms(components.project(axes.T @ axes, clean) - clean) < 0.1


def test_a_small_activation_gets_an_axis_although_the_whole_scans_noise_drowns_it():
    clean, is_on = components.project(torch.randn(40, 3), IMAGES), torch.arange(40) // 5 % 2 - 0.5
    clean[:, 12:16, 12:16, 4:8] += 1.2 * is_on.view(-1, 1, 1, 1)
    axes = components.axes_with_signal(noisy(clean), clean[0].numel(), 1.0)
    assert (axes @ is_on).norm() > 0.7 * is_on.norm()


def test_the_sparsest_mixture_parts_images_that_were_blended():
    blend = torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
    rotation = components.sparsest_mixture(components.project(blend, noisy(IMAGES[:2])))
    assert (rotation @ blend).abs().amax(1).min() > 0.98


def test_only_unrelated_volumes_are_of_full_rank():
    assert components.is_full_rank(noisy(IMAGES))
    assert not components.is_full_rank(noisy(IMAGES[:1] * torch.tensor([1, 0.7, 0.5]).view(3, 1, 1, 1)))


def test_the_refit_undoes_shrinkage_and_brings_back_little_noise():
    axes = torch.linalg.qr(torch.randn(16, 3)).Q.T
    clean = components.project(axes.T, IMAGES)
    result = refit.refitted(noisy(clean), axes, 0.8 * IMAGES, 1.0)
    assert (result * clean).sum() / clean.square().sum() == pytest.approx(1, abs=0.01)
    assert rms(result - clean) < 0.2


def relaxation(times, constant):
    return np.exp(-times / (constant * (1.5 - 0.5 * ANATOMY[..., None])))


@pytest.mark.parametrize(
    ("series", "is_one"),
    [
        (ANATOMY[..., None] * np.linspace(1, 1.03, 20), True),
        (np.stack([np.roll(ANATOMY, index // 15, 0) for index in range(20)], -1), True),
        (spin_labelling(ANATOMY, 1, 0.01), True),
        (spin_labelling(ANATOMY, 0.05, 0.05), True),
        (diffusion(ANATOMY, np.full(20, 1000)), False),
        (diffusion(ANATOMY, np.array([0] + [700] * 12)), False),
        (ANATOMY[..., None] * relaxation(np.arange(2, 14), 70), False),
        (ANATOMY[..., None] * relaxation(np.r_[100, 10:165:5], 1500), False),
        (ANATOMY[..., None] * abs(1 - 2 * relaxation(np.linspace(20, 5000, 40), 400)), False),
    ],
    ids=[
        "drift",
        "motion",
        "ASL",
        "suppressed ASL",
        "one shell",
        "one b0",
        "close echoes",
        "spin echoes",
        "inversion times",
    ],
)
def test_only_fmri_and_asl_have_one_contrast(series, is_one):
    assert time_series.has_one_contrast(volumes_of(series)) == is_one


def test_the_more_a_denoised_series_fluctuates_the_more_noise_it_keeps():
    series = [IMAGES[0] + size * torch.randn(20, 1, 1, 1) for size in (0, 0.3, 3)]
    still, some, much = (time_series.share_to_leave(noisy(one), one) for one in series)
    assert 0.3 < still < some < much < 1
