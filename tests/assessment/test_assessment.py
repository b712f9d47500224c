from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scans import acquire, as_tensor, gain_db, knee, sum_of_squares
from scipy import ndimage, stats

from nexdenoise.assessment.assess import assess
from nexdenoise.assessment.gain import estimate_gain
from nexdenoise.assessment.report.page import render_report
from nexdenoise.assessment.risk import Risk, RiskProbe
from nexdenoise.inference import load_pipeline
from nexdenoise.physics.filters import blur, low_pass_matrix
from nexdenoise.physics.noise.rician import rician_mean, rician_variance
from nexdenoise.scan import Scan
from nexdenoise.simulation import fields

CLEAN = knee((80, 80, 64)) + 0.1  # with less tissue, the gain of 5 repeats is too uncertain to be given


@pytest.fixture(scope="module")
def pipeline():
    return load_pipeline()


def simulated(count, cutoff=None):
    """Repeats in units of 1000, and the σ of their average."""
    sigma, factors = 0.07 * fields.random_noise_map(CLEAN.shape), torch.linspace(0.85, 1.15, count)
    window = [cutoff and low_pass_matrix(size, cutoff, 0.3) for size in CLEAN.shape]
    repeats = fields.noisy_repeats(torch.from_numpy(CLEAN) * np.exp(1j), sigma, factors, window)
    return 1000 * repeats.numpy(), 1000 * sigma.numpy() * float(factors.norm()) / count


def test_rician_moments_are_scipys():
    snr = np.array([0.0, 0.5, 2, 6])
    assert rician_mean(torch.from_numpy(snr)).numpy() == pytest.approx(stats.rice.mean(snr), abs=0.01)
    assert rician_variance(torch.from_numpy(snr)).numpy() == pytest.approx(stats.rice.var(snr), abs=0.03)


@pytest.mark.parametrize("part", [np.asarray, np.abs])
@pytest.mark.parametrize(("count", "cutoff"), [(1, None), (2, None), (2, 0.85), (5, None)])
def test_the_noise_map_and_the_gain_match_the_truth(pipeline, part, count, cutoff):
    repeats, sigma = simulated(count, cutoff)
    found = assess(pipeline, Scan(part(repeats), np.eye(4)))
    assert np.median(np.abs(found.noise_map / sigma - 1)) < 0.1
    if count == 1:
        assert found.gain is None
        assert "one repeat" in found.why_no_gain
    else:
        tissue = ndimage.gaussian_filter(1000 * CLEAN, 1) > 3 * sigma * (count**0.5 if part is np.abs else 1)
        true = gain_db(found.average[tissue], found.image[tissue], 1000 * CLEAN[tissue])
        assert found.gain.decibels == pytest.approx(true, abs=1)
        assert found.gain.equivalent_repeats == pytest.approx(count * 10 ** (true / 10), rel=0.3)


def test_the_noise_map_and_the_gain_allow_for_many_coils():
    clean = np.pad(CLEAN, ((12, 12), (12, 12), (0, 0)))
    found = assess(load_pipeline(coils=8), Scan(as_tensor(sum_of_squares(clean, 8, 0.04, 2)).numpy(), np.eye(4)))
    tissue = ndimage.gaussian_filter(clean, 1) > 3 * 8**0.25 * 0.04
    assert np.median(found.noise_map) == pytest.approx(0.04 / 2**0.5, rel=0.1)
    assert found.gain.decibels == pytest.approx(
        gain_db(*(one[tissue] for one in (found.average, found.image, clean))), abs=1
    )


@pytest.mark.parametrize("width", [0.0, 0.5, 3.0])
def test_the_risk_estimate_sees_both_noise_and_blur(pipeline, width):
    repeats, clean = as_tensor(acquire(CLEAN, 2, 0.05, np.ones(CLEAN.shape))), torch.from_numpy(CLEAN)
    repeats = pipeline.align(Scan(repeats.numpy(), np.eye(4)))
    probe, clean = RiskProbe(repeats, pipeline.run_aligned(repeats)), clean / repeats.frame.scale

    def smooth(repeats):
        return blur(repeats.values.mean(0), width).abs()

    true = (smooth(repeats) - clean)[probe.tissue].square().mean()
    assert float(probe(smooth).denoised.mean()) == pytest.approx(float(true), rel=0.2)


def test_no_gain_is_claimed_where_there_is_only_noise(pipeline):
    found = assess(pipeline, Scan(np.moveaxis(acquire(np.zeros((24, 24, 24))), -1, 0), np.eye(4)))
    assert found.gain is None
    assert "Too little tissue" in found.why_no_gain


def test_uneven_differences_between_repeats_are_named_as_the_reason(pipeline):
    clean = knee((40, 40, 32)) + 0.1
    sigma = np.full(clean.shape, 0.01)
    sigma[16:24, 14:26, 10:22] = 0.1  # as a pulsing vessel would
    found = assess(pipeline, Scan(np.moveaxis(acquire(clean, 2, sigma), -1, 0), np.eye(4)))
    assert found.gain is None
    assert "times as much as in typical tissue" in found.why_no_gain


@pytest.mark.parametrize(
    ("errors", "clear_voxels", "reason"),
    [
        (torch.full((5000,), -1.0), 5000, "below zero"),
        (torch.ones(100), 5000, "only 100 are in every repeat"),
        (torch.linspace(-0.1, 0.1, 60_000), 60_000, "error that is left is too small"),
    ],
)
def test_other_reasons_for_no_gain(errors, clear_voxels, reason):
    ones = torch.ones_like(errors)
    probe = SimpleNamespace(clear_voxels=clear_voxels, sigma=ones, tissue=ones.bool())
    gain, why = estimate_gain(probe, Risk(errors, ones, ones), 2)
    assert gain is None and reason in why


def test_at_strength_0_two_repeats_are_not_said_to_be_one():
    found = assess(load_pipeline(strength=0), Scan(np.moveaxis(acquire(knee((16, 16, 12))), -1, 0), np.eye(4)))
    assert found.gain is None and "strength 0" in found.why_no_gain


def test_a_series_has_a_report_and_no_gain(pipeline):
    volumes = np.stack(
        [acquire(knee((24, 24, 16)) * decay, 1, 0.05, seed=seed)[..., 0] for seed, decay in enumerate((1, 0.7, 0.4))]
    )
    scan = Scan(np.abs(volumes), np.eye(4), contrasts=(0, 1, 2))
    found = assess(pipeline, scan)
    page = render_report(scan, found, pipeline.provenance).decode()
    assert found.gain is None and "These volumes are different images" in page and "one repeat" not in page
    assert found.findings.noise.sigma == pytest.approx(0.05, rel=0.25)


def test_drift_and_small_motion_are_reported_on_the_scans_own_axes(pipeline):
    moved = ndimage.shift(CLEAN, (0.3, 0, 0), mode="nearest")
    repeats = np.stack([acquire(CLEAN, 1, 0.02)[..., 0], acquire(moved, 1, 0.02, seed=1)[..., 0] * np.exp(0.5j)])
    scan = Scan(repeats.astype(np.complex64), np.diag([2, 1.4, 1.4, 1]))
    found = assess(pipeline, scan, with_gain=False)
    assert found.findings.changes[1].drift_degrees == pytest.approx(np.degrees(0.5), abs=1)
    assert found.findings.changes[1].millimetres == pytest.approx(0.6, abs=0.1)
    assert found.noise_map.shape == CLEAN.shape
    np.testing.assert_array_equal(found.image, pipeline(scan))
