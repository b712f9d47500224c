import nibabel as nib
import numpy as np
import pytest
from bundles import pipeline_of
from scans import acquire, acquire_each, gain_db, knee, rms, sum_of_squares

from nexdenoise import denoise
from nexdenoise.scan import Scan

CLEAN = knee((40, 40, 32))


def resampled(repeats, spacing, **settings):
    scan = Scan(np.ascontiguousarray(np.moveaxis(repeats, -1, 0)), np.diag([spacing] * 3 + [1]))
    return pipeline_of("inference", "inference_resampled", **settings).denoise(scan)


@pytest.mark.parametrize("spacing", [0.6, 0.8])
@pytest.mark.parametrize("model", ["default", "paper"])
def test_it_returns_to_the_inputs_grid(spacing, model):
    noisy = acquire(CLEAN)
    image, _ = resampled(noisy, spacing, model=model)
    assert not np.allclose(image, denoise(noisy, model=model), atol=0.01)
    assert gain_db(np.abs(noisy.mean(-1)), image, CLEAN) > 1.5


@pytest.mark.parametrize("spacing", [0.6, 0.8])
def test_a_measured_floor_goes(spacing, tmp_path):
    noise = sum_of_squares(0 * CLEAN, 8, 0.04, seed=1)
    nib.save(nib.Nifti1Image(noise, np.diag([spacing] * 3 + [1])), tmp_path / "noise.nii")
    image, findings = resampled(sum_of_squares(CLEAN, 8, 0.04), spacing, noise_scan=str(tmp_path / "noise.nii"))
    assert findings.noise.coils == pytest.approx(8, rel=0.25)
    assert (image - CLEAN)[CLEAN > 0.1].mean() == pytest.approx(0, abs=0.01)


def test_a_phase_in_every_slice_does_not_darken_the_tissue():
    phase = np.broadcast_to(np.random.default_rng(0).uniform(0, 6.3, CLEAN.shape[2]), CLEAN.shape)
    image, _ = resampled(acquire(CLEAN, 2, 0.05, phase), 0.5)
    assert image[CLEAN > 0.1].mean() == pytest.approx(CLEAN[CLEAN > 0.1].mean(), rel=0.01)


def test_the_edge_of_a_mask_does_not_ring():
    inside = np.linalg.norm(np.indices(CLEAN.shape).T - (20, 20, 16), axis=-1).T < 12
    noisy = np.abs(acquire(CLEAN, 2, 0.01)) * inside[..., None]
    assert gain_db(noisy.mean(-1), resampled(noisy, 0.8)[0], CLEAN * inside) > 0


def test_sigma_that_is_given_overrules():
    noisy = np.abs(acquire(CLEAN, 1, 0.05))
    image, findings = resampled(noisy, 0.8, sigma=0.005)
    assert findings.noise.sigma == pytest.approx(0.005, rel=0.01)
    assert rms(image - noisy[..., 0]) < 0.01


def test_a_series_is_resampled_too():
    noisy = np.abs(acquire_each([CLEAN, CLEAN / 2]))
    images, _ = resampled(noisy, 0.8, series=True)
    assert not np.allclose(images[1], denoise(noisy, series=True)[..., 1], atol=0.01)
    assert gain_db(noisy[..., 1], images[1], CLEAN / 2) > 5
