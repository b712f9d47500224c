import numpy as np
import pytest
import torch
from scans import acquire, as_tensor, gentle_phase, knee

from nexdenoise.physics.complex_parts import join_complex, split_complex
from nexdenoise.physics.noise.averaging import combine_repeats, repeat_weights
from nexdenoise.physics.phase.smooth import align_phase, smooth_phase
from nexdenoise.physics.phase.unsteady import equalise_phases

CLEAN = knee()
TISSUE = CLEAN > 0.15
X, Y, Z = np.indices(CLEAN.shape)
PHASES = {
    "gentle": gentle_phase(CLEAN.shape),
    "steep": 2.5 * X - 1.3 * Z + gentle_phase(CLEAN.shape),
    "new in every slice": np.random.default_rng(0).uniform(-3, 3, 48)[Z] + 0.05 * X * np.cos(Z),
    "new in every row": np.random.default_rng(0).uniform(-3, 3, 48)[X],
    "jitter between slices": np.random.default_rng(0).normal(0, 0.3, 48)[Z],
}


def align_phases(pair):
    align_phase(pair[1], pair[0])
    equalise_phases(pair, pair != 0, False)
    return pair


@pytest.mark.parametrize("kind", PHASES)
def test_the_real_part_keeps_the_signal_once_the_smooth_phase_is_out(kind):
    image = as_tensor(acquire(CLEAN, 1, 0.06, PHASES[kind]))[0]
    real = (image * smooth_phase(image, torch.full(image.shape, 0.06)).conj()).real.numpy()
    assert real[TISSUE].mean() == pytest.approx(CLEAN[TISSUE].mean(), rel=0.05 if "jitter" in kind else 0.02)


@pytest.mark.parametrize("kind", PHASES)
@pytest.mark.parametrize("sigma", [0.004, 0.08])
def test_drift_neither_cancels_signal_nor_counts_as_noise(kind, sigma):
    repeats = as_tensor(acquire(CLEAN, 2, sigma, np.stack([PHASES["gentle"], PHASES[kind] + 2], -1)))
    combined = combine_repeats(align_phases(repeats))
    steady = np.abs(acquire(CLEAN, 2, sigma).mean(-1))
    assert combined.values.abs().numpy()[TISSUE].mean() == pytest.approx(steady[TISSUE].mean(), rel=0.015)
    assert np.median(combined.noise.sigma.numpy()[TISSUE]) == pytest.approx(sigma / 2**0.5, rel=0.06)


def test_alignment_does_not_line_up_pure_noise():
    noise = torch.randn(2, 40, 40, 40, dtype=torch.complex64)
    expected = float(noise.mean(0).abs().mean())
    assert float(align_phases(noise).mean(0).abs().mean()) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("count", [2, 5])
def test_the_noise_map_follows_the_true_one_and_ignores_a_zeroed_background(count):
    sigma = 0.03 * np.exp(X / 48)
    repeats = as_tensor(acquire(CLEAN, count, sigma) * TISSUE[..., None])
    combined = combine_repeats(repeats, torch.from_numpy(TISSUE))
    error = np.abs(combined.noise.sigma.numpy() / sigma * count**0.5 - 1)[TISSUE]
    assert np.percentile(error, 95) < 0.08
    assert combined.noise.sample.numpy()[TISSUE].std() == pytest.approx(1, rel=0.05)


def test_a_noisier_repeat_weighs_less():
    repeats = torch.randn(2, 32, 32, 32) * torch.tensor([1.0, 2.0]).view(2, 1, 1, 1)
    assert repeat_weights(repeats).tolist() == pytest.approx([0.8, 0.2], abs=0.02)


def test_channels_are_real_then_imaginary_for_each_repeat():
    repeats = torch.tensor([1 + 2j, 3 + 4j]).view(2, 1, 1, 1)
    assert split_complex(repeats).flatten().tolist() == [1, 2, 3, 4]
    assert torch.equal(join_complex(split_complex(repeats)), repeats)


def test_a_few_slices_each_keep_their_own_phase():
    phase = torch.tensor([0.0, 0.7, 0.2, -0.4]).expand(40, 40, 4)
    image = torch.polar(torch.ones(()), phase) + 0.2 * torch.randn(40, 40, 4, dtype=torch.complex64)
    error = smooth_phase(image, torch.full(image.shape, 0.2 / 2**0.5)).angle() - phase
    assert error.square().mean().sqrt() < 0.025
